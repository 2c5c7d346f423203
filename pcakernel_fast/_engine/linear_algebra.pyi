from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

class Samples:
    def __init__(
        self,
        X: np.ndarray,
        shift: _Floats | None = None,
        column_scale: _Floats | None = None,
        row_scale: _Floats | None = None,
        transposed: bool = False,
    ) -> None: ...

def project_rows(
    samples: Samples,
    analysis: _Floats,
    n_threads: int,
    synthesis: _Floats | None = None,
    quadrature: _Floats | None = None,
) -> tuple[_Floats, Any, bool]: ...
def compute_cross_products(
    left: Samples, right: Samples, n_threads: int
) -> tuple[_Floats, _Floats, _Floats]: ...
def multiply_sparse(matrix: Any, factor: _Floats, transposed: bool, n_threads: int) -> _Floats: ...
def sum_sparse_columns(matrix: Any, weights: _Floats, settings: _Floats) -> _Floats: ...
def triangularize(columns: _Floats) -> _Floats: ...
def tridiagonalize(matrix: _Floats) -> tuple[_Floats, _Floats]: ...
def apply_reflectors(reflectors: _Floats, offset: int, vectors: _Floats) -> None: ...
def impute_rows(
    rows: _Floats,
    mean: _Floats,
    scale: _Floats,
    factor: _Floats,
    n_threads: int,
    variances: _Floats | None = None,
) -> None: ...
