"""Each query's nearest points, and the radius that contains them."""

import math
from typing import Any

import numpy as np

from pcakernel_fast._engine import neighbor_reduction, resolve_threads
from pcakernel_fast._engine.traversal import Batch
from pcakernel_fast._engine.tree import Tree
from pcakernel_fast._validation import check_positive_int
from pcakernel_fast.sums.points import Floats, Indices, Points
from pcakernel_fast.sums.queries import Queries, check_queries, create_batch
from pcakernel_fast.sums.result_size import check_result_size

# From this many neighbours, bracketing the k-th distance is faster than searching for it.
_MIN_BRACKETED_NEIGHBORS = 128


def find_nearest(
    tree: Tree, points: Points, queries: Any, n_neighbors: int, n_threads: int | None
) -> tuple[Floats, Indices]:
    """Return the result of `KernelTree.nearest`."""
    k = check_positive_int(n_neighbors, "n_neighbors")
    if k > points.count:
        raise ValueError(f"n_neighbors is {k}, but the tree has only {points.count} points")
    if k > neighbor_reduction.MAX_LIST_LENGTH:
        raise ValueError(
            f"n_neighbors must be at most {neighbor_reduction.MAX_LIST_LENGTH}, got {k}"
        )
    queries = check_queries(queries, points)
    check_result_size(
        16 * queries.size * k, f"the result for n_neighbors={k}", "pass fewer queries at a time"
    )
    batch = create_batch(tree, points, queries, n_threads)
    distances, indices = neighbor_reduction.find_nearest(batch, k, is_scaled=False)
    np.sqrt(distances, out=distances)
    if points.scale != 1:
        distances /= points.scale
    return distances.reshape(-1, k), indices.reshape(-1, k)


def find_radii(
    tree: Tree, points: Points, queries: Any, n_neighbors: int, n_threads: int | None
) -> Floats:
    """Return the result of `KernelTree.neighbor_radius`."""
    k = check_positive_int(n_neighbors, "n_neighbors")
    queries = check_queries(queries, points)
    available = points.count - (queries.coordinates is None)
    if k > available:
        raise ValueError(
            f"n_neighbors is {k}, but a query has only {available} points to choose from"
        )
    batch = create_batch(tree, points, queries, n_threads)
    # All three methods are exact. The faster two first prepare the points, in O(n).
    if queries.size * k < points.count:
        return neighbor_reduction.search_radii(batch, k)
    is_plain = points.period is None and points.point_bandwidths is None and queries.labels is None
    if points.dim == 1 and is_plain:
        return neighbor_reduction.bisect_radii(batch, k, points.sorted_coordinates)
    if not _MIN_BRACKETED_NEIGHBORS <= k <= points.count // 2:
        return neighbor_reduction.search_radii(batch, k)
    radii = _select_bracketed_radii(batch, points, queries, k, resolve_threads(n_threads))
    if (missed := np.flatnonzero(radii == 0)).size:
        batch = create_batch(tree, points, queries.take(missed), n_threads)
        radii[missed] = neighbor_reduction.search_radii(batch, k)
    return radii


def _select_bracketed_radii(
    batch: Batch, points: Points, queries: Queries, k: int, n_threads: int
) -> Floats:
    """Bracket each k-th distance on a sample of the points. Return 0 where the bracket misses."""
    stride = round(math.sqrt(k) / 1.5)
    # A stride in the tree's order is a stratified sample. A ball's count in it varies only through
    # the strata on its boundary, and this margin is about three standard deviations.
    rows = points.geometry.order[stride // 2 :: stride]
    rank = k / stride
    margin = 1 + 2.2 * rank ** (0.5 - 0.5 / points.dim)
    sample = points.select_rows(rows, n_threads)
    sample_batch = batch.with_tree(sample.unweighted_tree)
    if queries.point_labels is not None and queries.labels is not None:
        sample_batch.set_labels(queries.point_labels[rows], queries.labels)
    low_rank, high_rank = max(1, int(rank - margin)), math.ceil(rank + margin) + 1
    brackets = neighbor_reduction.estimate_brackets(sample_batch, low_rank, high_rank)
    brackets *= (points.bandwidth_unit / sample.bandwidth_unit) ** 2
    return neighbor_reduction.select_radii(batch, k, brackets, 2 * stride * (high_rank - low_rank))
