"""The source of one partition: an array, a memory map or a sparse matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pcakernel_fast._sample_sources.base import Combiner, Reducer, SampleSource, call_with_labels
from pcakernel_fast._sample_sources.partitions import Partition, densify, is_sparse, split_rows

# A larger preprocessed matrix is recomputed on every pass, since X may not fit in memory.
_MAX_CACHED_ENTRIES = 1 << 25  # 256 MB


class MemorySource(SampleSource):
    """The rows of `matrix`, which is read in place."""

    def __init__(
        self, matrix: Partition, name: str = "X", column_labels: list[Any] | None = None
    ) -> None:
        self.matrix, self.name, self.column_labels = matrix, name, column_labels
        self.shape, self.is_sparse = matrix.shape, is_sparse(matrix)
        self.nbytes = (
            matrix.data.nbytes + matrix.indices.nbytes if self.is_sparse else matrix.nbytes
        )

    def take(self, indices: np.ndarray) -> np.ndarray:
        return densify(self.matrix[np.asarray(indices, np.intp)])

    def map_partitions(self, function: Callable[..., Any], *aligned: Any) -> Any:
        vectors = map(self._check_aligned, aligned)
        return call_with_labels(self.name, self.column_labels, function, self.matrix, *vectors)

    def reduce_partitions(
        self, function: Reducer, combine: Combiner, weights: np.ndarray | None = None
    ) -> Any:
        return call_with_labels(self.name, self.column_labels, function, self.matrix, weights)

    def transform(
        self, function: Callable[[np.ndarray], np.ndarray], column_count: int | None = None
    ) -> SampleSource:
        lazy_source = super().transform(function, column_count)
        if self.is_sparse or len(self) * lazy_source.shape[1] > _MAX_CACHED_ENTRIES:
            return lazy_source

        def transform_matrix(matrix: np.ndarray) -> np.ndarray:
            result = np.empty(lazy_source.shape)
            for rows in split_rows(*matrix.shape):
                result[rows] = function(densify(matrix[rows]))
            return result

        matrix = self.map_partitions(transform_matrix)
        return MemorySource(matrix, self.name, lazy_source.column_labels)
