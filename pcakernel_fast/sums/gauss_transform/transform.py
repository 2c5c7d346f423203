"""A Gauss transform with point bandwidths, periods and excluded points, and its certification.

The transform is a signed sum of terms. Each distinct point bandwidth has one, over its points and
their periodic images. The points that queries exclude are subtracted by further terms. Sums and
error bounds are added over the terms, and only the totals are compared with `rtol`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine.gauss_transform import BlockTable
from pcakernel_fast._engine.tree import wrap_points
from pcakernel_fast.sums.gauss_transform import costs
from pcakernel_fast.sums.gauss_transform.dense_line import DenseLine, create_dense_line
from pcakernel_fast.sums.gauss_transform.direct import DirectSum
from pcakernel_fast.sums.gauss_transform.grid import Degrees, Floats, Grid
from pcakernel_fast.sums.gauss_transform.schemes import Scheme, bound_tail, select_scheme

type Indices = NDArray[np.int64]
type AnyGrid = Grid | DenseLine
type Groups = NDArray[np.int32]

MAX_DIM = 4
# The engine indexes points and cells with 32 bits.
MAX_ROW_COUNT = 1 << 28

# Each distinct point bandwidth holds its own order of the queries in memory.
_MAX_LEVEL_COUNT = 64
_LEVEL_SAMPLE_SIZE = 1024
# The rounding error of subtracting excluded points, relative to their sum |w| K.
_CANCELLATION_ERROR = 3e-14
# Terms underflow below this, in the kernel alone or in its product with the weight.
_UNDERFLOW_ERROR = 1e-300
# Lengths beyond this or its inverse would overflow in the positions of cells.
_MIN_RADIUS = 1e-290
# Larger weights could overflow in the products with the polynomials' coefficients.
_MAX_TOTAL_WEIGHT = 1e290


class Problem(NamedTuple):
    """The geometry of a Gaussian sum."""

    points: Floats
    queries: Floats
    bandwidth: float
    point_bandwidths: Floats | None = None
    period: Floats | None = None
    # A query excludes the point with its own index, or else the points with its label.
    own_rows: Indices | slice | None = None
    labels: tuple[Indices, Indices] | None = None  # of the points, and of the queries


class _Term(NamedTuple):
    method: AnyGrid | DirectSum
    point_rows: Indices | slice
    point_bandwidth: float
    query_rows: Indices | slice = slice(None)


def _number_values(values: NDArray[np.int64] | Floats) -> Groups:
    """Return 0, 1, ... for the distinct values, in their order of appearance."""
    return BlockTable(values.view(np.int64).reshape(-1, 1)).row_indices


def _add_periodic_images(
    points: Floats, period: Floats, margin: float
) -> tuple[Floats, NDArray[np.intp]]:
    """Return wrapped `points` with their images up to `margin` outside, and the row of each."""
    rows = np.arange(len(points))
    for axis in np.flatnonzero(period < np.inf):
        indices = np.flatnonzero(np.abs(points[:, axis]) >= period[axis] / 2 - margin)
        images = points[indices]
        images[:, axis] -= np.copysign(period[axis], images[:, axis])
        points, rows = np.concatenate([points, images]), np.concatenate([rows, rows[indices]])
    return points, rows


def _split_levels(factors: Floats | None, max_count: float) -> list[tuple[float, Indices | slice]]:
    """Return each distinct point bandwidth with its rows, or nothing if there are too many."""
    if factors is None:
        return [(1.0, slice(None))] if max_count >= 1 else []
    if len(np.unique(factors[:: len(factors) // _LEVEL_SAMPLE_SIZE + 1])) > max_count:
        return []
    levels = _number_values(factors)
    if (count := levels.max() + 1) > _MAX_LEVEL_COUNT:
        return []
    level_rows = (np.flatnonzero(levels == level) for level in range(count))
    return [(float(factors[rows[0]]), rows) for rows in level_rows]


def create_transform(
    problem: Problem, rtol: float, max_degree: int, tree_cost: costs.TreeCost, n_threads: int
) -> Transform | None:
    """Return a transform, or None if a tree with these costs is expected to be faster."""
    points, queries, bandwidth, factors, period, *_ = problem
    radii = costs.compute_cutoff(rtol) * bandwidth * (1.0 if factors is None else factors)
    if not _MIN_RADIUS < np.min(radii) <= np.max(radii) < 1 / _MIN_RADIUS:
        return None
    if period is not None:
        # A grid adds the images of a point, of which only the nearest may be significant.
        if 2.3 * np.max(radii) > period.min():
            return None
        points, queries = wrap_points(points, period), wrap_points(queries, period)
    pair_count = costs.estimate_pair_count(points, queries, radii)
    scheme = select_scheme(points.shape[1], rtol, max_degree) if pair_count else None
    if scheme is None:
        return None
    point_cost = costs.estimate_point_cost(scheme, points.shape[1])
    budget = tree_cost.per_pair * pair_count * len(queries) - point_cost * len(points)
    budget += tree_cost.build
    level_cost = point_cost * len(queries) + costs.SETUP_COSTS[points.shape[1]]
    levels = _split_levels(factors, min(budget / level_cost, _MAX_LEVEL_COUNT))
    if not levels:
        return None
    # If one term does not cover a query, the tree repeats the work of all terms.
    tree_cost = tree_cost._replace(pair_count=pair_count)
    if len(levels) > 1 or problem.labels is not None:
        tree_cost = tree_cost._replace(min_pair_count=pair_count)
    problem = problem._replace(points=points, queries=queries)
    transform = Transform(problem, levels, scheme, rtol, tree_cost, n_threads)
    return None if all(grid.is_empty for grid in transform.grids) else transform


class Transform:
    """The terms of a `Problem`, ready for any weights. Periodic coordinates must be wrapped."""

    def __init__(
        self,
        problem: Problem,
        levels: list[tuple[float, Indices | slice]],
        scheme: Scheme,
        rtol: float,
        tree_cost: costs.TreeCost,
        n_threads: int,
    ) -> None:
        self._problem, self._scheme, self._rtol = problem, scheme, rtol
        self._tree_cost, self._n_threads = tree_cost, n_threads
        self._terms: list[_Term] = []
        self._excluded_terms: list[_Term] = []
        # Omitted points, and images other than the nearest, are at least this many bandwidths away.
        self._cutoff = scheme.cutoff
        point_count, dim = problem.points.shape
        groups = None if problem.labels is None else _number_values(np.concatenate(problem.labels))
        for factor, rows in levels:
            points, bandwidth = problem.points[rows], problem.bandwidth * factor
            if problem.period is not None:
                margin = min(scheme.cutoff * bandwidth, problem.period.min() / 2)
                self._cutoff = min(self._cutoff, margin / bandwidth)
                points, indices = _add_periodic_images(points, problem.period, margin)
                rows = np.arange(point_count)[rows][indices]
            method: AnyGrid | DirectSum
            if len(points) * costs.DIRECT_PAIR_COST < costs.estimate_point_cost(scheme, dim):
                method = DirectSum(points, problem.queries, bandwidth, None, n_threads)
            else:
                method = self._create_grid(points, problem.queries, bandwidth)
            self._terms.append(_Term(method, rows, factor))
            if groups is not None:
                self._excluded_terms += self._create_group_terms(
                    points, np.arange(point_count)[rows], factor, *np.split(groups, [point_count])
                )

    def _create_grid(self, points: Floats, queries: Floats, bandwidth: float) -> AnyGrid:
        arguments = points, queries, bandwidth, self._scheme
        line = create_dense_line(*arguments, self._rtol, self._n_threads)
        return line or Grid(*arguments, self._tree_cost, self._n_threads)

    def _create_group_terms(
        self, points: Floats, rows: Indices, factor: float, point_groups: Groups, groups: Groups
    ) -> Iterator[_Term]:
        """Yield terms for each query's own group: a grid if the group is large, else pairs."""
        queries, bandwidth = self._problem.queries, self._problem.bandwidth * factor
        point_groups, query_counts = point_groups[rows], np.bincount(groups)
        point_counts = np.bincount(point_groups, minlength=len(query_counts))[: len(query_counts)]
        grid_costs = costs.SETUP_COSTS[points.shape[1]] + costs.estimate_block_costs(
            self._scheme, points.shape[1], np.array([point_counts, query_counts], float)
        ).sum(axis=0)
        is_large = costs.DIRECT_PAIR_COST * point_counts * query_counts > 8 * grid_costs
        for group in np.flatnonzero(is_large):
            is_member, query_rows = point_groups == group, np.flatnonzero(groups == group)
            grid = self._create_grid(points[is_member], queries[query_rows], bandwidth)
            yield _Term(grid, rows[is_member], factor, query_rows)
        query_rows = np.flatnonzero(~is_large[groups])
        if len(query_rows):
            pair_groups = point_groups, groups[query_rows]
            direct = DirectSum(points, queries[query_rows], bandwidth, pair_groups, self._n_threads)
            yield _Term(direct, rows, factor, query_rows)

    @property
    def grids(self) -> list[AnyGrid]:
        """The grids of the terms that are added."""
        return [term.method for term in self._terms if not isinstance(term.method, DirectSum)]

    def count_work(self) -> tuple[int, int]:
        """Return the pairs of a point and a cell or query that a pass visits, and the cells."""
        methods = [term.method for term in self._terms + self._excluded_terms]
        cell_count = sum(
            method.count_cells() for method in methods if not isinstance(method, DirectSum)
        )
        return sum(method.pair_count for method in methods), cell_count

    def compute_sums(
        self, weights: Floats | None, degrees: Sequence[Degrees], exponent: int = 0
    ) -> Floats:
        """Return the sums of w K times the product of (u b^exponent)^degree over the axes.

        Here u = (x - q) / (h b). The result has a row for each item of `degrees`.
        """
        sums = self._sum_terms(self._terms, weights, degrees, exponent)
        if self._has_exclusions:
            sums -= self._sum_excluded(weights, degrees, exponent)
        return sums

    def compute_certified_sums(
        self, weights: Floats | None, degrees: Sequence[Degrees], exponent: int
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return `compute_sums`, and whether each query's errors are within rtol * sum |w| K.

        The first item of `degrees` must be all zeros.
        """
        query_count, max_degree = len(self._problem.queries), int(np.max(degrees))
        abs_weights = weights if weights is None or weights.min() >= 0 else np.abs(weights)
        mass = len(self._problem.points) if abs_weights is None else float(abs_weights.sum())
        if not 0 < mass < _MAX_TOTAL_WEIGHT:
            return np.zeros((len(degrees), query_count)), np.full(query_count, mass == 0)

        # A point may count once for each image, in a term that is added and in one that is not.
        floor = 2 ** (len(degrees[0]) + 1) * mass * bound_tail(self._cutoff, max_degree)
        floor += _UNDERFLOW_ERROR * max(mass, 1)
        bounds = np.full(query_count, floor)
        for method, rows, _, query_rows in self._terms + self._excluded_terms:
            if not isinstance(method, DirectSum):
                term_bounds = bounds[query_rows]
                method.add_error_bounds(_take_rows(abs_weights, rows), max_degree, term_bounds)
                bounds[query_rows] = term_bounds

        # Without negative weights, the first sum is itself sum |w| K.
        abs_degrees = degrees if abs_weights is weights else degrees[:1]
        abs_sums = self._sum_terms(self._terms, abs_weights, abs_degrees, exponent)
        if self._has_exclusions:
            excluded = self._sum_excluded(abs_weights, abs_degrees, exponent)
            abs_sums -= excluded
            bounds += _CANCELLATION_ERROR * excluded[0]
        bounds *= (1 + self._rtol) / self._rtol
        is_certified = bounds <= abs_sums[0]
        if abs_weights is weights:
            return abs_sums, is_certified
        return self.compute_sums(weights, degrees, exponent), is_certified

    @property
    def _has_exclusions(self) -> bool:
        return self._problem.own_rows is not None or self._problem.labels is not None

    def _sum_terms(
        self, terms: list[_Term], weights: Floats | None, degrees: Sequence[Degrees], exponent: int
    ) -> Floats:
        sums = np.zeros((len(degrees), len(self._problem.queries)))
        for method, rows, factor, query_rows in terms:
            factors = {item: factor ** (exponent * sum(item)) for item in degrees}
            term_sums = np.ascontiguousarray(sums[:, query_rows])
            method.add_sums(_take_rows(weights, rows), factors, term_sums)
            sums[:, query_rows] = term_sums
        return sums

    def _sum_excluded(
        self, weights: Floats | None, degrees: Sequence[Degrees], exponent: int
    ) -> Floats:
        sums = self._sum_terms(self._excluded_terms, weights, degrees, exponent)
        if (rows := self._problem.own_rows) is not None:
            sums[[not any(item) for item in degrees]] = 1 if weights is None else weights[rows]
        return sums


def _take_rows(weights: Floats | None, rows: Indices | slice) -> Floats | None:
    return weights if weights is None or isinstance(rows, slice) else weights[rows]
