"""The interface of a sample source, and the source that preprocesses the blocks of another."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pcakernel_fast._sample_sources.partitions import (
    ColumnError,
    Partition,
    densify,
    map_blocks,
    split_rows,
)
from pcakernel_fast._validation import compute_if_lazy

type Reducer = Callable[[Any, np.ndarray | None], Any]
type Combiner = Callable[[Any, Any], Any]


class SampleSource:
    """The rows of a matrix.

    A mapped function takes rows, and the same rows of each `aligned` vector. It returns an array
    with one entry per row, or a tuple or dict of such arrays. It must accept zero rows, and must
    not write to its arguments. A reducer takes rows and their weights, which may be None.
    """

    shape: tuple[int, int]
    nbytes: float
    name: str
    column_labels: list[Any] | None
    is_sparse = False
    is_lazy = False

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Return the rows at `indices` as a new dense float64 array."""
        raise NotImplementedError

    def map_partitions(self, function: Callable[..., Any], *aligned: Any) -> Any:
        """Apply `function` to each partition and join the results, lazily for Dask."""
        raise NotImplementedError

    def reduce_partitions(
        self, function: Reducer, combine: Combiner, weights: np.ndarray | None = None
    ) -> Any:
        """Apply `function` to each partition, and combine the results in a fixed order."""
        raise NotImplementedError

    def gather_partitions(self, function: Callable[..., Any]) -> Any:
        """Return the result of `map_partitions` in memory."""
        return self.map_partitions(function)

    def map(self, function: Callable[..., Any], *aligned: Any) -> Any:
        """Apply `function` to each dense block and join the results, lazily for Dask."""
        return self.map_partitions(partial(map_blocks, function), *aligned)

    def gather(self, function: Callable[[np.ndarray], Any]) -> Any:
        """Return the result of `map` in memory."""
        return self.gather_partitions(partial(map_blocks, function))

    def reduce(
        self, function: Reducer, combine: Combiner, weights: np.ndarray | None = None
    ) -> Any:
        """Apply `function` to each dense block, and combine the results in a fixed order."""
        return self.reduce_partitions(partial(_reduce_blocks, function, combine), combine, weights)

    def transform(
        self, function: Callable[[np.ndarray], np.ndarray], column_count: int | None = None
    ) -> SampleSource:
        """Return the source whose blocks are `function` of these, with `column_count` columns."""
        return TransformedSource(self, function, column_count)

    def _check_aligned(self, values: Any) -> Any:
        if len(values) != len(self):
            raise ValueError(
                f"{self.name} and y have inconsistent numbers of samples: {len(self)} and "
                f"{len(values)}"
            )
        return values if self.is_lazy else compute_if_lazy(values)


def call_with_labels(
    name: str, labels: list[Any] | None, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Return `function(*arguments)`. A `ColumnError` gets the source's name and column label."""
    try:
        return function(*arguments)
    except ColumnError as error:
        problem, column, _ = error.args
        error.args = (problem, column if labels is None else labels[column], name)
        raise


def _reduce_blocks(
    function: Reducer, combine: Combiner, partition: Partition, weights: np.ndarray | None
) -> Any:
    results = (
        function(densify(partition[rows]), None if weights is None else weights[rows])
        for rows in split_rows(*partition.shape)
    )
    return reduce(combine, results)


def _call_on_transformed(
    transform: Callable[[np.ndarray], np.ndarray],
    function: Callable[..., Any],
    block: np.ndarray,
    *arguments: Any,
) -> Any:
    return function(transform(block), *arguments)


class TransformedSource(SampleSource):
    """A source whose partitions are computed from the blocks of another, on every pass."""

    def __init__(
        self,
        source: SampleSource,
        function: Callable[[np.ndarray], np.ndarray],
        column_count: int | None,
    ) -> None:
        self._source, self._function = source, function
        self.shape = (source.shape[0], column_count or source.shape[1])
        self.name, self.nbytes, self.is_lazy = source.name, source.nbytes, source.is_lazy
        self.column_labels = source.column_labels if column_count is None else None

    def _compose(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_call_on_transformed, self._function, function)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._function(self._source.take(indices))

    def map_partitions(self, function: Callable[..., Any], *aligned: Any) -> Any:
        return self._source.map(self._compose(function), *aligned)

    def gather_partitions(self, function: Callable[..., Any]) -> Any:
        return self._source.gather(self._compose(function))

    def reduce_partitions(
        self, function: Reducer, combine: Combiner, weights: np.ndarray | None = None
    ) -> Any:
        return self._source.reduce(self._compose(function), combine, weights)
