"""Sample matrices behind one interface: arrays, memory maps, frames, sparse matrices and Dask.

A source is a sequence of *partitions*, each a real array or a CSR matrix of whole rows in its
native storage. A matrix in memory is one partition. Code that reads through the engine takes
partitions, and so copies nothing. Other code takes *blocks*: dense float64 rows of bounded size.
"""

import sys
from typing import Any

import numpy as np

from pcakernel_fast._sample_sources.base import SampleSource
from pcakernel_fast._sample_sources.conversion import as_partition
from pcakernel_fast._sample_sources.memory_source import MemorySource
from pcakernel_fast._validation import get_column_labels
lazy from pcakernel_fast._sample_sources.dask_source import create_dask_source

__all__ = ["MemorySource", "SampleSource", "as_source", "is_dask_array", "is_dask_frame"]


def is_dask_array(value: Any) -> bool:
    """Return whether `value` is a Dask array, without importing Dask."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_dask_frame(value: Any) -> bool:
    """Return whether `value` is a Dask data frame, without importing Dask."""
    return isinstance(value, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def as_source(X: Any, name: str = "X", *, lazy: bool = False) -> SampleSource:
    """Return the source that reads the matrix `X`. A numeric array is not copied.

    The pass that reads the values checks them, so that they are read once. With `lazy`, the rows
    of a Dask collection are not counted, and `shape[0]` may be NaN.
    """
    if type(X) is np.ndarray:  # The other checks would add 10% to a one-row prediction.
        return MemorySource(as_partition(X, name), name)
    if isinstance(X, SampleSource):
        return X
    if is_dask_array(X) or is_dask_frame(X):
        return create_dask_source(X, name, lazy)
    return MemorySource(as_partition(X, name), name, get_column_labels(X))
