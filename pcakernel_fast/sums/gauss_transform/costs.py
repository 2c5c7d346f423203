"""Estimates of time, which choose between the Gauss transform and the tree.

They are in nanoseconds of one core of an AMD EPYC (Zen 5). Only their ratios matter, and no result
depends on them beyond `rtol`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._random import make_internal_generator
from pcakernel_fast.sums.gauss_transform.schemes import Scheme

PAIR_COST = 0.5
# The part of a build that is saved even if some queries then need a tree.
BUILD_COST_PER_POINT = 10.0
DIRECT_PAIR_COST = 0.6
# By dimension: of planning a grid, and of the tree for the queries that it leaves out.
SETUP_COSTS = {1: 6e5, 2: 2e6, 3: 3e6, 4: 3e6}
_SORT_COST = 8.0
_MULTIPLY_ADD_COST = 1 / 40
_WINDOW_VALUE_COSTS = {1: 0.3, 2: 0.3, 3: 0.3, 4: 10.0}  # the largest windows exceed the caches
_TASK_COST = 500.0

_SAMPLED_QUERY_COUNT = 64
_MIN_SAMPLED_POINT_COUNT = 64
_MAX_SAMPLED_POINT_COUNT = 1024


class TreeCost(NamedTuple):
    """The tree's costs, divided by the passes that the transform would need."""

    per_pair: float
    build: float = 0  # of a tree that would serve only this call
    pair_count: float = 0  # of the average query
    min_pair_count: float = 0  # of any query


def compute_cutoff(rtol: float) -> float:
    """Return the typical distance, in bandwidths, up to which the tree visits points."""
    return float(np.sqrt(2 * np.log(1000 / rtol)))


@cache
def _draw_sample_positions() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    generator = make_internal_generator("gauss transform")
    return generator.random(_MAX_SAMPLED_POINT_COUNT), generator.random(_SAMPLED_QUERY_COUNT)


def estimate_pair_count(
    points: NDArray[np.float64], queries: NDArray[np.float64], radii: NDArray[np.float64] | float
) -> float:
    """Return the mean number of points whose radius covers a query, from a sample."""
    point_count = min(max(len(points) // 256, _MIN_SAMPLED_POINT_COUNT), _MAX_SAMPLED_POINT_COUNT)
    point_fractions, query_fractions = _draw_sample_positions()
    point_rows = (point_fractions[:point_count] * len(points)).astype(np.intp)
    query_rows = (query_fractions * len(queries)).astype(np.intp)
    radii = np.broadcast_to(radii, len(points))[point_rows]
    with np.errstate(over="ignore"):
        squares = sum(
            (np.subtract.outer(queries[query_rows, axis], points[point_rows, axis]) / radii) ** 2
            for axis in range(points.shape[1])
        )
    return float(np.mean(squares <= 1) * len(points))


def estimate_point_cost(scheme: Scheme, dim: int) -> float:
    """Return the cost of spreading one point, or of gathering at one query."""
    return float(_SORT_COST + _MULTIPLY_ADD_COST * scheme.term_count**dim)


def estimate_block_costs(
    scheme: Scheme, dim: int, sizes: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the cost of one pass over blocks with these numbers of points."""
    costs = sizes * estimate_point_cost(scheme, dim)
    costs += _TASK_COST + _WINDOW_VALUE_COSTS[dim] * scheme.window_side**dim
    for level in range(dim):
        tensor_size = scheme.window_side**level * scheme.term_count ** (dim - level)
        tensor_counts = np.minimum(sizes, scheme.block_side ** (dim - level))
        costs += tensor_counts * (_MULTIPLY_ADD_COST * tensor_size * scheme.node_count)
    return costs
