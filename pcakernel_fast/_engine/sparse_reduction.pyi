import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine.traversal import Batch

def fill_sparse_rows(
    batch: Batch, starts: NDArray[np.int64], is_int32: bool
) -> tuple[NDArray[np.float64], np.ndarray]: ...
