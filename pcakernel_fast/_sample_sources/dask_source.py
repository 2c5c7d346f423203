"""The source of a Dask array or data frame. Each chunk is checked as a matrix in memory is."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from pcakernel_fast._sample_sources.base import Combiner, Reducer, SampleSource, call_with_labels
from pcakernel_fast._sample_sources.conversion import as_partition
from pcakernel_fast._sample_sources.dask_tasks import (
    broadcast_value,
    create_task,
    map_chunks,
    rechunk_by_rows,
    reduce_tasks,
    resolve_shape,
)
from pcakernel_fast._sample_sources.partitions import densify


def _process_chunk(
    name: str, labels: list[Any] | None, function: Callable[..., Any], chunk: Any, *arguments: Any
) -> Any:
    return call_with_labels(name, labels, function, as_partition(chunk, name), *arguments)


def _take_rows(chunk: Any, indices: np.ndarray, name: str) -> np.ndarray:
    return densify(as_partition(chunk, name)[indices])


def _convert_frame_partition(frame: Any, name: str) -> np.ndarray:
    return densify(as_partition(frame, name))


def convert_dask_frame(frame: Any, name: str) -> da.Array:
    """Return a Dask data frame as an array with a chunk for each partition, of unknown size."""
    meta = _convert_frame_partition(frame._meta, name)
    return frame.map_partitions(_convert_frame_partition, name, meta=meta)


def create_dask_source(X: Any, name: str, lazy: bool) -> DaskSource:
    """Return the source of a Dask array or data frame. Unless `lazy`, its rows are counted."""
    labels = None
    if not isinstance(X, da.Array):
        X, labels = convert_dask_frame(X, name), list(X.columns)
    return DaskSource(rechunk_by_rows(X if lazy else resolve_shape(X), name), name, labels)


class DaskSource(SampleSource):
    """The rows of a Dask array that is chunked by rows."""

    is_lazy = True

    def __init__(self, array: da.Array, name: str, column_labels: list[Any] | None) -> None:
        self._array, self.name, self.column_labels = array, name, column_labels
        self.shape, self.nbytes = array.shape, array.nbytes

    def _iterate_chunks(self) -> Iterator[tuple[Delayed, tuple[int, int]]]:
        bounds = pairwise(accumulate(self._array.chunks[0], initial=0))
        return zip(self._array.to_delayed().flat, bounds, strict=True)

    def take(self, indices: np.ndarray) -> np.ndarray:
        indices = np.asarray(indices, np.intp)
        tasks, positions = [], []
        for chunk, (start, stop) in self._iterate_chunks():
            selected = np.flatnonzero((start <= indices) & (indices < stop))
            if len(selected):
                tasks.append(create_task(_take_rows, chunk, indices[selected] - start, self.name))
                positions.append(selected)
        rows = np.empty((len(indices), self.shape[1]))
        for selected, part in zip(positions, dask.compute(*tasks), strict=True):
            rows[selected] = part
        return rows

    def map_partitions(self, function: Callable[..., Any], *aligned: Any) -> Any:
        if aligned and np.isnan(self.shape[0]):
            source = DaskSource(resolve_shape(self._array), self.name, self.column_labels)
            return source.map_partitions(function, *aligned)
        vectors = [
            self._check_aligned(resolve_shape(da.asarray(values))).rechunk(self._array.chunks[:1])
            for values in aligned
        ]
        function = partial(_process_chunk, self.name, self.column_labels, function)
        return map_chunks(function, self._array, *vectors)

    def gather_partitions(self, function: Callable[..., Any]) -> Any:
        return dask.compute(self.map_partitions(function))[0]

    def reduce_partitions(
        self, function: Reducer, combine: Combiner, weights: np.ndarray | None = None
    ) -> Any:
        shared = (self.name, broadcast_value(self.column_labels), broadcast_value(function))
        tasks = [
            create_task(
                _process_chunk, *shared, chunk, None if weights is None else weights[start:stop]
            )
            for chunk, (start, stop) in self._iterate_chunks()
        ]
        return reduce_tasks(combine, tasks).compute()
