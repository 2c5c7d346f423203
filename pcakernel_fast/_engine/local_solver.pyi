from typing import Any

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.float64]
type _Indices = NDArray[np.intp]

CLASS_LOSS_COUNT: int

class LocalReport:
    def __init__(
        self,
        ridges: _Floats,
        loss_terms: _Floats,
        has_labels: bool,
        truth: np.ndarray | None,
        results: dict[str, _Floats],
    ) -> None: ...

def fit_moments(report: LocalReport, moments: _Floats, n_threads: int) -> None: ...
def fit_lists(
    report: LocalReport,
    points: _Floats,
    periods: _Floats | None,
    weights: _Floats,
    noise_scales: _Floats,
    targets: np.ndarray,
    queries: _Floats,
    radii: _Floats,
    starts: _Indices,
    indices: _Indices,
    entries: _Floats,
    kernel: Any,
    degree: int,
    n_threads: int,
) -> None: ...
