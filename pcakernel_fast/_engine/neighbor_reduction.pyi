import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine.traversal import Batch

MAX_LIST_LENGTH: int

def find_nearest(
    batch: Batch, k: int, is_scaled: bool
) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...
def search_radii(batch: Batch, k: int) -> NDArray[np.float64]: ...
def bisect_radii(
    batch: Batch, k: int, sorted_coordinates: NDArray[np.float64]
) -> NDArray[np.float64]: ...
def estimate_brackets(batch: Batch, low_rank: int, high_rank: int) -> NDArray[np.float64]: ...
def select_radii(
    batch: Batch, k: int, brackets: NDArray[np.float64], capacity: int
) -> NDArray[np.float64]: ...
