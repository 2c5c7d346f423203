import numpy as np
from numpy.typing import NDArray

MAX_MAGNITUDE: float

def compute_max_magnitude(values: NDArray[np.float64], n_threads: int) -> float: ...
def wrap_points(
    points: NDArray[np.float64], periods: NDArray[np.float64]
) -> NDArray[np.float64]: ...

class Geometry:
    order: NDArray[np.int64]
    def __init__(
        self,
        points: NDArray[np.float64],
        keys: NDArray[np.float64] | None,
        magnitude: float,
        scale: float,
        periods: NDArray[np.float64] | None,
        point_bandwidths: NDArray[np.float64] | None,
        bandwidth_unit: float,
        n_threads: int,
    ) -> None: ...
    def gather_points(self, positions: NDArray[np.int64]) -> NDArray[np.float64]: ...

class Tree:
    geometry: Geometry
    abs_totals: NDArray[np.float64]
    def __init__(
        self, geometry: Geometry, rows: NDArray[np.float64] | None, n_threads: int
    ) -> None: ...
    def gather_weights(self, positions: NDArray[np.int64]) -> NDArray[np.float64]: ...
