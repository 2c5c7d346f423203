import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine.traversal import Batch

MIN_RTOL: float

def compute_sums(batch: Batch) -> NDArray[np.float64]: ...
def count_neighbors(batch: Batch) -> NDArray[np.float64]: ...
