import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine.traversal import Batch

def sum_grid(batch: Batch, bandwidths: NDArray[np.float64]) -> NDArray[np.float64]: ...
