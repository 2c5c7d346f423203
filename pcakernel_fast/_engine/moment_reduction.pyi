import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine.traversal import Batch

def compute_products(batch: Batch, power: int) -> NDArray[np.float64]: ...
