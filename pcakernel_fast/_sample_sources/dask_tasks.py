"""Dask graphs over chunks of whole rows: a lazy map and a tree reduction.

Tasks run the in-memory code. All that they need is in the graph, so the scheduler can recompute
whatever a lost worker held.
"""

import pickle
from collections.abc import Callable, Sequence
from functools import cache, reduce
from threading import Lock
from typing import Any
from uuid import uuid4

import cloudpickle
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from threadpoolctl import ThreadpoolController

from pcakernel_fast._validation import as_real_array

_FAN_IN = 4  # results that one task of a reduction holds at once


def resolve_shape(array: da.Array) -> da.Array:
    """Return `array` with known chunk sizes, which takes a pass if it has been filtered."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def rechunk_by_rows(array: da.Array, name: str) -> Any:
    """Check that `array` is a real matrix, and return it with no row split between chunks."""
    if array.ndim == 2 and np.isnan(array.shape[1]):
        array = resolve_shape(array)
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(f"{name} must be a 2-D array with at least 1 column, not {array.shape}")
    if array.dtype.kind != "O":
        as_real_array(np.empty(0, array.dtype), name)
    if array.numblocks[1] == 1:
        return array
    # Joining columns enlarges the chunks, so the rows are split again if their count is known.
    row_chunks = {0: "auto"} if array.shape[0] > 0 and array.dtype.kind != "O" else {}
    return array.rechunk({**row_chunks, 1: -1}, method="tasks")


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def run_task(*call: Any) -> Any:
    """Call a function with arguments, any of which may come from `broadcast_value`.

    The default thread count is 1 meanwhile, since Dask runs a task on each core.
    """
    with _get_openmp_controller().limit(limits=1):
        function, *arguments = (
            item.load() if isinstance(item, BroadcastArgument) else item for item in call
        )
        return function(*arguments)


def create_task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Return the delayed `run_task` of a call."""
    name = f"{function.__name__.strip('_')}-{uuid4().hex}"
    return delayed(run_task)(function, *arguments, dask_key_name=name)


class BroadcastArgument:
    """A pickled value that is transferred without a copy, and unpickled once on each worker.

    Forwarding an unpickled model would pickle it again, which may exceed a worker's memory.
    """

    def __init__(self, header: bytes, buffers: list[np.ndarray]) -> None:
        self._header, self._buffers = header, buffers
        self._lock = Lock()
        self._loaded: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return BroadcastArgument, (self._header, self._buffers)

    def __sizeof__(self) -> int:
        return len(self._header) + sum(buffer.nbytes for buffer in self._buffers)

    def load(self) -> Any:
        """Return the value, whose arrays are views of the buffers."""
        with self._lock:
            if not self._loaded:
                self._loaded.append(pickle.loads(self._header, buffers=self._buffers))
        return self._loaded[0]


def broadcast_value(value: Any) -> Delayed:
    """Return a copy of `value` as one node of the graph, which each worker fetches once.

    It is copied now, so that a later change to `value` cannot affect a lazy result.
    """
    buffers: list[pickle.PickleBuffer] = []
    header = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    argument = BroadcastArgument(header, [np.array(buffer.raw()) for buffer in buffers])
    return delayed(argument, name=f"model-{uuid4().hex}", traverse=False)


def reduce_tasks(combine: Callable[[Any, Any], Any], tasks: Sequence[Delayed]) -> Delayed:
    """Combine results in a tree whose shape does not depend on the order of completion."""
    while len(tasks) > 1:
        groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
        tasks = [delayed(reduce)(combine, group) for group in groups]
    return tasks[0]


def _apply_to_chunk(function: BroadcastArgument, chunks: list[Any], *aligned: np.ndarray) -> Any:
    return run_task(function, chunks[0], *aligned)


def _select_output(result: Any, key: Any) -> np.ndarray:
    return result if key is None else result[key]


def map_chunks(function: Callable[..., Any], rows: da.Array, *aligned: da.Array) -> Any:
    """Apply `function` lazily to each chunk of whole `rows`, and of vectors chunked like them.

    `function` returns an array with one entry per row, or a tuple or dict of such arrays; the
    result is the same, of Dask arrays. It runs on zero rows at once, which checks its settings.
    """
    template = function(np.empty((0, rows.shape[1])), *(np.empty(0) for _ in aligned))
    arguments = [broadcast_value(function), None, rows, "ij"]
    arguments += [argument for vector in aligned for argument in (vector, "i")]
    results = da.blockwise(_apply_to_chunk, "i", *arguments, meta=np.empty(0, object))

    def build_output(key: Any) -> da.Array:
        meta = _select_output(template, key)
        axes = dict(zip("klmn", meta.shape[1:], strict=False))
        index = "i" + "".join(axes)
        return da.blockwise(
            _select_output, index, results, "i", key, None, new_axes=axes, meta=meta
        )

    if isinstance(template, tuple):
        return tuple(build_output(key) for key in range(len(template)))
    if isinstance(template, dict):
        return {key: build_output(key) for key in template}
    return build_output(None)
