"""Sums for a grid of bandwidths: one shared traversal, and separate sums where those cost less."""

from typing import Any

import numpy as np

from pcakernel_fast._engine import grid_reduction
from pcakernel_fast._validation import as_real_array
from pcakernel_fast.sums.points import Floats, check_lengths
from pcakernel_fast.sums.request import Request
from pcakernel_fast.sums.result_size import check_result_size

_MAX_RANGE_LENGTH = 1_000_000
# A longer tail means that a nearest point has almost no weight. A sum then finds a better bound.
_MAX_SHARED_TAIL_NATS = 80
# A grid with fewer pairs than this takes about as long as planning it would.
_MIN_PLANNED_PAIRS = 100_000
_MAX_SAMPLED_QUERIES = 32
# What one more bandwidth adds to a shared traversal, relative to a traversal of its own.
_SHARED_RELATIVE_COST = 0.5
_POLYNOMIAL_KERNELS = ("naive", "epanechnikov", "biweight", "triweight")


def check_grid(bandwidths: Any, request: Request) -> Floats:
    """Return `bandwidths` as an array of the shape (b,) or (b, m)."""
    # Checked before the conversion, which would take minutes for a huge range.
    if isinstance(bandwidths, range) and bandwidths[_MAX_RANGE_LENGTH:]:
        raise ValueError(f"bandwidths is a range of more than {_MAX_RANGE_LENGTH:,} entries")
    grid, size, points = (
        as_real_array(bandwidths, "bandwidths"),
        request.queries.size,
        request.points,
    )
    if grid.ndim == 0 or len(grid) == 0 or grid.shape[1:] not in ((), (size,)):
        raise ValueError(
            f"bandwidths must have the shape (b,) or (b, {size}) with b >= 1, got {grid.shape}"
        )
    check_lengths(grid, points.min_bandwidth, points.max_bandwidth, "bandwidths")
    byte_count = 8 * len(grid) * size * len(request.weighted.abs_totals)
    check_result_size(byte_count, "the result", "pass fewer bandwidths or queries at a time")
    return grid


def sum_grid(request: Request, grid: Floats) -> Floats:
    """Return the sums for validated bandwidths, with the shape (b, m, k)."""
    transformed = {}
    for index in np.argsort(-grid).tolist() if grid.ndim == 1 else ():
        request.set_bandwidth(grid[index])
        if (values := request.transform_sums(_SHARED_RELATIVE_COST)) is None:
            break
        transformed[index] = values
    if not transformed:
        return _sum_grid_on_tree(request, grid)
    if remaining := [index for index in range(len(grid)) if index not in transformed]:
        transformed.update(zip(remaining, _sum_grid_on_tree(request, grid[remaining]), strict=True))
    return np.array([transformed[index] for index in range(len(grid))])


def _sum_grid_on_tree(request: Request, grid: Floats) -> Floats:
    is_shared = np.full(len(grid), grid.ndim == 1)
    if grid.ndim == 1:
        is_shared[select_separate_bandwidths(request, grid)] = False
    shared_sums = sum_in_one_traversal(request, grid[is_shared]) if is_shared.any() else None
    if shared_sums is not None and is_shared.all():
        return shared_sums
    sums = np.empty((len(grid), request.queries.size, len(request.weighted.abs_totals)))
    if shared_sums is None:
        is_shared[:] = False
    else:
        sums[is_shared] = shared_sums
    request.batch.set_tails(None, None)
    for index in np.flatnonzero(~is_shared):
        request.set_bandwidth(grid[index])
        sums[index] = request.compute_sums()
    return sums


def sum_in_one_traversal(request: Request, grid: Floats) -> Floats | None:
    """Return the sums, or None if no tight cutoff is known in advance."""
    if not request.kernel.compact:
        squares, nats = request.find_tail_lengths()
        if not np.all(nats < _MAX_SHARED_TAIL_NATS):
            return None
        request.batch.set_tails(squares, nats)
    shape = request.queries.size, len(grid), len(request.weighted.abs_totals)
    return grid_reduction.sum_grid(request.batch, grid).reshape(shape).swapaxes(0, 1)


def select_separate_bandwidths(request: Request, grid: Floats) -> list[int]:
    """Return the indices of the largest bandwidths, as many as cost less in a sum each.

    A shared traversal lists every neighbour, which costs several sums, and far more where a sum
    adds whole nodes. Work counters on a sample decide, so the choice is the same on every run.
    """
    size = request.queries.size
    if size * request.points.count < _MIN_PLANNED_PAIRS:
        return []
    sample_size = min(_MAX_SAMPLED_QUERIES, 1 + size // 256)
    # Steps of the golden ratio do not alias with any period in the order of the queries.
    sample = request.take(
        (np.arange(1, sample_size + 1) * 0.6180339887 % 1 * size).astype(np.int64)
    )
    descending = np.argsort(-grid, kind="stable").tolist()
    separate_cost, min_cost, best_count = 0.0, np.inf, 0
    for separate_count, index in enumerate(descending):
        sample.set_bandwidth(grid[index])
        sum_cost, shared_cost = _estimate_costs(sample, size, len(grid) - separate_count)
        # The estimates are rough, so a split must predict a clear gain.
        total_cost = separate_cost + shared_cost if separate_count else 0.75 * shared_cost
        if total_cost < min_cost:
            min_cost, best_count = total_cost, separate_count
        separate_cost += sum_cost
        if separate_cost >= min_cost:
            return descending[:best_count]
    return descending


def _estimate_costs(sample: Request, query_count: int, shared_count: int) -> tuple[float, float]:
    """Return the cost of the sample's sum, and of a traversal shared by `shared_count` bandwidths.

    The coefficients are nanoseconds on the machine that `_engine/tuning.pxd` names. Only their
    ratios matter.
    """
    sample.compute_sums()
    work, size = sample.batch.get_work(), sample.queries.size
    dim, column_count = sample.points.dim, len(sample.weighted.abs_totals)
    kernel_cost = 0.025 if sample.kernel.name in _POLYNOMIAL_KERNELS else 0.3
    sum_cost = (
        (0.02 * dim + 0.025 * column_count + kernel_cost) * work["pairs"]
        + (0.2 + 0.1 * dim) * work["nodes"]
        + (15 + 2000 / query_count) * size
    )
    list_cost = 0.4 * work["pairs"] + work["summarised_pairs"] + 8 * shared_count * size
    return sum_cost, sum_cost + list_cost * (1 + column_count) / 2
