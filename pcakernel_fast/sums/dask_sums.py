"""Kernel sums with Dask points, queries or both. Sums add over the chunks of points."""

import math
from functools import partial
from operator import add
from typing import Any

import dask.array as da
import numpy as np
from dask.sizeof import sizeof

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._engine.tree import MAX_MAGNITUDE
from pcakernel_fast._sample_sources import is_dask_array, is_dask_frame
from pcakernel_fast._sample_sources.dask_source import convert_dask_frame
from pcakernel_fast._sample_sources.dask_tasks import (
    broadcast_value,
    create_task,
    map_chunks,
    rechunk_by_rows,
    reduce_tasks,
    resolve_shape,
)
from pcakernel_fast._validation import as_finite_array
from pcakernel_fast.sums.points import Points, check_period
from pcakernel_fast.sums.queries import LeftOut
from pcakernel_fast.sums.tree import KernelTree


@sizeof.register(KernelTree)
def _estimate_tree_bytes(tree: KernelTree) -> int:
    # Workers spill to disk by this figure. Nodes and the order add about as much as the values.
    return 16 * tree.n_points * (1 + tree.dim + int(np.prod(tree._column_shape)))


def _as_dask_array(values: Any, name: str) -> da.Array:
    if is_dask_array(values):
        return values
    return da.from_array(as_finite_array(values, name, exact=name == "queries").copy(), name=False)


def _as_query_rows(queries: Any, dim: int) -> da.Array:
    array = _as_dask_array(queries, "queries")
    if array.ndim == 1 and dim == 1:
        array = array[:, None]
    elif array.ndim < 2 and (dim == 1 or resolve_shape(array).size in (0, dim)):
        array = resolve_shape(array).rechunk(-1).reshape(-1, dim)
    array = rechunk_by_rows(array, "queries")
    if array.shape[1] != dim:
        raise ValueError(
            f"queries must have the shape (m, {dim}), as wide as the points, got {array.shape}"
        )
    return array


def _align_chunks(values: Any, name: str, rows: da.Array, max_ndim: int) -> da.Array:
    """Return `values`, which have an entry for each of `rows`, in the same chunks."""
    array = resolve_shape(_as_dask_array(values, name))
    if not 0 < array.ndim <= max_ndim or len(array) != len(rows) or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have {len(rows)} entries, got the shape {array.shape}")
    return array.rechunk((rows.chunks[0], *array.shape[1:]), method="tasks")


def _align_bandwidths(bandwidth: Any, queries: da.Array) -> tuple[Any, da.Array]:
    """Return one number or a vector in the queries' chunks, and the queries with those known."""
    if not is_dask_array(bandwidth) or bandwidth.ndim == 0:
        bandwidth = as_finite_array(bandwidth, "bandwidth")
        if (bandwidth <= 0).any():
            raise ValueError(f"bandwidth must be positive, got {bandwidth.min()}")
        if bandwidth.ndim == 0:
            return float(bandwidth), queries
    queries = resolve_shape(queries)
    return _align_chunks(bandwidth, "bandwidth", queries, 1), queries


def _build_tree(
    points: Any, weights: Any, point_bandwidths: Any, period: Any, n_threads: int | None
) -> KernelTree:
    return KernelTree(
        points, weights, point_bandwidths=point_bandwidths, period=period, n_threads=n_threads
    )


def _split_like_points(
    values: Any, name: str, points: da.Array, max_ndim: int
) -> tuple[list[Any], tuple[int, ...]]:
    """Return the delayed chunk of `values` for each chunk of `points`, and the shape of a row."""
    if values is None:
        return [None] * points.numblocks[0], ()
    array = _align_chunks(values, name, points, max_ndim)
    return list(array.to_delayed().flat), array.shape[1:]


def _sum_chunk(
    tree: KernelTree, queries: Any, bandwidth: Any, options: dict[str, Any]
) -> np.ndarray:
    # A tree takes its scale from its points, but one chunk's may be unlike the others'. The
    # smallest scale that the bandwidth needs suits every chunk.
    points, n_threads = tree._points, tree._n_threads
    min_bandwidth = float(np.min(bandwidth, initial=1))
    if points.scale != 1 or min_bandwidth < points.min_bandwidth:
        scale = 2.0 ** max(
            0, 2 - math.frexp(min_bandwidth * points.bandwidth_unit * MAX_MAGNITUDE)[1]
        )
        points = Points(
            tree.points,
            resolve_threads(n_threads),
            period=points.period,
            point_bandwidths=points.point_bandwidths,
            scale=scale,
        )
        tree = KernelTree._from_points(
            points, tree.weights if tree._weighted.is_weighted else None, n_threads
        )
    return tree.sum(queries, bandwidth, **options)


def _sum_over_chunks(
    points: da.Array,
    queries: Any,
    bandwidth: Any,
    weights: Any,
    point_bandwidths: Any,
    period: Any,
    n_threads: int | None,
    options: dict[str, Any],
) -> da.Array:
    points = resolve_shape(
        rechunk_by_rows(points[:, None] if points.ndim == 1 else points, "points")
    )
    if len(points) == 0:
        raise ValueError("points must have at least one row")
    left_out = queries is None
    bandwidth, queries = _align_bandwidths(
        bandwidth, points if left_out else _as_query_rows(queries, points.shape[1])
    )
    KernelTree([0.0], n_threads=n_threads).sum([], 1.0, **options)  # Validates the options.

    point_chunks = points.to_delayed().ravel()
    weight_chunks, column_shape = _split_like_points(weights, "weights", points, 2)
    factor_chunks, _ = _split_like_points(point_bandwidths, "point_bandwidths", points, 1)
    shared_arguments = check_period(period, points.shape[1]), n_threads
    trees = {
        index: create_task(
            _build_tree,
            point_chunks[index],
            weight_chunks[index],
            factor_chunks[index],
            *shared_arguments,
        )
        for index, size in enumerate(points.chunks[0])
        if size
    }
    query_chunks = point_chunks if left_out else queries.to_delayed().ravel()
    radii = bandwidth.to_delayed() if is_dask_array(bandwidth) else [bandwidth] * len(query_chunks)
    shared_options, sums = broadcast_value(options), []
    for query_index, (chunk, radius) in enumerate(zip(query_chunks, radii, strict=True)):
        parts = [
            create_task(
                _sum_chunk,
                tree,
                None if left_out and index == query_index else chunk,
                radius,
                shared_options,
            )
            for index, tree in trees.items()
        ]
        sums.append(
            da.from_delayed(
                reduce_tasks(add, parts), (queries.chunks[0][query_index], *column_shape), float
            )
        )
    return da.concatenate(sums)


def sum_lazily(
    points: Any,
    queries: Any,
    bandwidth: Any,
    weights: Any,
    point_bandwidths: Any,
    period: Any,
    n_threads: int | None,
    options: dict[str, Any],
) -> Any:
    """Return `kernel_sum` as a Dask array, chunked like the queries."""
    if isinstance(queries, LeftOut):
        raise TypeError("queries must be an array or None when points is a Dask array")
    if is_dask_frame(points):
        points = convert_dask_frame(points, "points")
    if is_dask_frame(queries):
        queries = convert_dask_frame(queries, "queries")
    if is_dask_array(points):
        return _sum_over_chunks(
            points, queries, bandwidth, weights, point_bandwidths, period, n_threads, options
        )
    tree = _build_tree(points, weights, point_bandwidths, period, n_threads)
    bandwidth, rows = _align_bandwidths(bandwidth, _as_query_rows(queries, tree.dim))
    if is_dask_array(bandwidth):
        return map_chunks(partial(tree.sum, **options), rows, bandwidth)
    return map_chunks(partial(tree.sum, bandwidth=bandwidth, **options), rows)
