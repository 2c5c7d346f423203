"""Restricts a Gaussian request to the points that some of its queries need.

The queries that a Gauss transform leaves to the tree are few and lie in the tails. A tree over the
points near them is much faster to build than one over all points.
"""

import numpy as np

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._engine.gauss_transform import BlockTable
from pcakernel_fast._engine.neighbor_reduction import find_nearest
from pcakernel_fast._engine.sum_reduction import MIN_RTOL
from pcakernel_fast.sums.gauss_transform.transform import AnyGrid
from pcakernel_fast.sums.points import Floats, Indices, Points
from pcakernel_fast.sums.queries import Queries
from pcakernel_fast.sums.request import POLYNOMIAL_NATS, Request
from pcakernel_fast.sums.weighted_points import WeightedPoints

# One point in this many is searched for a lower bound of each query's sum.
_SAMPLE_STEP = 128
# Queries in one cube of this many bandwidths share a search, as those of a plot's grid do.
_MERGED_SIDE = 2.0
# The part of rtol that the omitted points may use.
_OMITTED_FRACTION = 1 / 64
# With fewer points, or fewer for each query, the selection costs more than it saves.
_MIN_POINT_COUNT = 50_000
_MIN_POINTS_PER_QUERY = 8
# In more dimensions, the tails are near most points.
_MAX_DIM = 2
# Cells and radii must stay far inside the range of the tree's coordinates.
_MAX_LENGTH = 1e100


def restrict_request(request: Request, rows: Indices, columns: slice, grid: AnyGrid) -> Request:
    """Return a request for the queries at `rows` and the weight `columns`.

    `grid` holds the cells of the request's points. The results are still within `rtol`.
    """
    points, weighted = request.points, request.weighted
    is_partial = len(weighted.abs_totals[columns]) < len(weighted.abs_totals)
    is_selective = (
        points.count >= max(_MIN_POINT_COUNT, _MIN_POINTS_PER_QUERY * len(rows))
        and points.dim <= _MAX_DIM
        and points.point_bandwidths is None
        and points.period is None
        and points.scale == 1
        and grid.cell_radius < _MAX_LENGTH
    )
    if not (is_partial or is_selective):
        return request.take(rows)

    queries = request.queries.take(rows).to_coordinates(points)
    point_rows = _find_relevant_points(request, queries, columns, grid) if is_selective else None
    if is_partial:
        point_rows = np.arange(points.count) if point_rows is None else point_rows
        point_rows = point_rows[weighted.get_weights()[point_rows, columns].any(axis=1)]
    if point_rows is None:
        return request.take(rows)
    return _select_points(request, queries, point_rows, columns)


def _find_relevant_points(
    request: Request, queries: Queries, columns: slice, grid: AnyGrid
) -> Indices | None:
    """Return points that include all significant ones, or None if no bound is found."""
    centres, displacement = _merge_queries(queries, _MERGED_SIDE * float(request.bandwidth))
    indices = range(len(request.weighted.abs_totals))[columns]
    radii: Floats = np.stack([_compute_radii(request, centres, index) for index in indices])
    radii = radii.max(axis=0)
    # A displacement moves a query's ball, and enlarges it by at most as much.
    radii = (radii + 2 * displacement + grid.cell_radius) * (1 + 1e-9)
    if not radii.max() < _MAX_LENGTH:
        return None
    n_threads = resolve_threads(request.n_threads)
    balls = Points(centres.coordinates, n_threads, point_bandwidths=radii, scale=1.0)
    cells = grid.compute_cell_centres()
    counts = Request(WeightedPoints(balls, None, n_threads), cells, 1.0, "naive", 0.5, n_threads)
    return grid.find_points(counts.compute_sums()[:, 0] > 0)


def _merge_queries(queries: Queries, side: float) -> tuple[Queries, float]:
    """Return the centres of the occupied cubes of this side, and how far a query moves."""
    coordinates = queries.coordinates
    if coordinates is None or queries.labels is not None or np.abs(coordinates).max() > 1e9 * side:
        return queries, 0.0
    cubes = BlockTable(np.rint(coordinates / side).astype(np.int64)).blocks
    return Queries(len(cubes), cubes * np.float64(side)), 0.501 * side * coordinates.shape[1] ** 0.5


def _select_points(request: Request, queries: Queries, rows: Indices, columns: slice) -> Request:
    """Return a request for `queries` on the points at `rows`, with a margin in its tolerance."""
    n_threads, weighted = resolve_threads(request.n_threads), request.weighted
    weights = weighted.gather_weights(rows)[:, columns].copy() if weighted.is_weighted else None
    subset = WeightedPoints(request.points.select_rows(rows, n_threads), weights, n_threads)
    if queries.point_labels is not None:
        queries = queries._replace(point_labels=queries.point_labels[rows])
    rtol = max(request.rtol * (1 - _OMITTED_FRACTION), MIN_RTOL)
    return Request(subset, queries, request.bandwidth, request.kernel, rtol, n_threads)


def _compute_radii(request: Request, queries: Queries, column: int) -> Floats:
    """Return distances beyond which a column's total |w| is negligible beside one sampled term."""
    total = request.weighted.abs_totals[column]
    if total == 0:
        return np.zeros(queries.size)
    column_weights = request.weighted.get_weights()[:, column]
    sample_rows = np.arange(0, len(column_weights), _SAMPLE_STEP)
    if not column_weights[sample_rows].all():
        sample_rows = np.flatnonzero(column_weights)[::_SAMPLE_STEP]
    sample = _select_points(request, queries, sample_rows, slice(column, column + 1))
    squares, rows = find_nearest(sample.batch, 1, is_scaled=True)
    weights = np.abs(sample.weighted.gather_weights(rows)[:, 0])
    nats = np.log(total) - np.log(weights) - np.log(_OMITTED_FRACTION * sample.rtol)
    radii = np.hypot(np.sqrt(squares), np.sqrt(2 * (nats + POLYNOMIAL_NATS)) * sample.bandwidth)
    return np.where(rows < 0, np.inf, radii)
