"""Large Gaussian requests: the Gauss transform where it is certified, and the tree elsewhere."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast.sums.gauss_transform import costs
from pcakernel_fast.sums.gauss_transform.grid import Degrees
from pcakernel_fast.sums.gauss_transform.transform import (
    MAX_DIM,
    MAX_ROW_COUNT,
    Problem,
    Transform,
    create_transform,
)
from pcakernel_fast.sums.kernels import Kernel, as_kernel
from pcakernel_fast.sums.points import Floats, Indices
from pcakernel_fast.sums.queries import check_queries, check_query_values
from pcakernel_fast.sums.request import Request
from pcakernel_fast.sums.subset import restrict_request
from pcakernel_fast.sums.weighted_points import WeightedPoints

# With fewer queries, visiting every pair costs less than sorting the points into cells.
_MIN_QUERY_COUNT = 32
# The tree's cost for each further sum over the same pairs, relative to the first.
_EXTRA_SUM_COST = 0.15
# The tree's costs for a gradient and for local moments, relative to a sum.
_GRADIENT_COST = 6
_MOMENT_COST = 2.5


def create_request(
    weighted: WeightedPoints,
    queries: Any,
    bandwidth: Any,
    kernel: str | Kernel,
    rtol: float,
    n_threads: int | None,
) -> Request:
    """Return a request that considers the Gauss transform if its kernel and size allow one."""
    points, kernel = weighted.points, as_kernel(kernel)
    queries = check_queries(queries, points)
    is_candidate = (
        kernel.name == "gaussian"
        and queries.size >= _MIN_QUERY_COUNT
        and points.dim <= MAX_DIM
        and costs.PAIR_COST * queries.size * points.count > 2 * costs.SETUP_COSTS[points.dim]
        and queries.size + points.count <= MAX_ROW_COUNT
    )
    request_type = GaussianRequest if is_candidate else Request
    return request_type(weighted, queries, bandwidth, kernel, rtol, n_threads)


class GaussianRequest(Request):
    """A request that orders its queries and points for the tree only if the tree is needed."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._log_factors: Floats | float | None = None
        self._work: dict[str, int] | None = None

    def _prepare_queries(self) -> None:
        check_query_values(self.queries, self.points, resolve_threads(self.n_threads))

    def rescale_terms(self) -> Floats | float:
        """Divide each query's terms by its largest kernel value, and return that value's log."""
        self._log_factors = super().rescale_terms()
        return self._log_factors

    def get_work(self) -> dict[str, int]:
        """Return the counters of the last reduction."""
        return self._work or super().get_work()

    def compute_sums(self) -> Floats:
        """Return the sums, with the shape (m, k)."""
        sums = self.transform_sums(1)
        return super().compute_sums() if sums is None else sums

    def transform_sums(self, relative_cost: float) -> Floats | None:
        """Return the sums if a transform is faster than `relative_cost` times a traversal."""
        degrees = [(0,) * self.points.dim]
        sums = self._transform_columns(degrees, Request.compute_sums, relative_cost)
        return None if sums is None else sums[:, :, 0]

    def compute_gradients(self) -> Floats:
        """Return the gradients of the sums, with the shape (m, k, D)."""
        self.check_product_size(0)
        degrees = _make_linear_degrees(self.points.dim)
        gradients = self._transform_columns(degrees, Request.compute_gradients, _GRADIENT_COST)
        return super().compute_gradients() if gradients is None else gradients

    def _transform_columns(
        self, degrees: list[Degrees], reduce: Callable[[Request], Floats], relative_cost: float
    ) -> Floats | None:
        """Return the sums, or the gradients if `degrees` has their entries: (m, k, 1 or D)."""
        column_count, has_gradients = len(self.weighted.abs_totals), len(degrees) > 1
        weights = self.weighted.get_weights() if self.weighted.is_weighted else None
        tree_cost = relative_cost * (1 + _EXTRA_SUM_COST * (column_count - 1))
        pass_count = column_count * (1 + len(degrees)) / 2
        if weights is not None:
            pass_count += np.count_nonzero((weights < 0).any(axis=0))
        transform = self._create_transform(1, int(has_gradients), tree_cost / pass_count)
        if transform is None:
            return None

        columns, is_certified = [], np.empty((column_count, self.queries.size), bool)
        for column in range(column_count):
            values = None if weights is None else np.ascontiguousarray(weights[:, column])
            sums, is_certified[column] = transform.compute_certified_sums(values, degrees, -1)
            columns.append(sums[1:].T / self.bandwidth if has_gradients else sums.T)
        result = columns[0][:, np.newaxis] if column_count == 1 else np.stack(columns, axis=1)
        self._apply_rescaling(result, 1)

        # One traversal serves all columns. Where only some fail, as with classes far from a query,
        # the tree of each has just its own points.
        is_shared = ~is_certified.any(axis=0)
        if self._log_factors is not None:
            is_shared = ~is_certified.all(axis=0)
        if len(rows := np.flatnonzero(is_shared)):
            values = self._reduce_on_tree(transform, rows, slice(None), reduce)
            result[rows] = values.reshape(len(rows), column_count, -1)
        for column in range(column_count) if column_count > 1 else ():
            if len(rows := np.flatnonzero(~is_certified[column] & ~is_shared)):
                values = self._reduce_on_tree(transform, rows, slice(column, column + 1), reduce)
                result[rows, column] = values.reshape(len(rows), -1)
        return result

    def compute_local_moments(self, power: int, rescale: bool) -> Floats:
        """Return the local moments, with the shape (m, 1 + D, D + k)."""
        dim, response_count = self.points.dim, len(self.weighted.abs_totals) - 1
        self.check_product_size(power)
        linear = _make_linear_degrees(dim)
        entries = list(itertools.combinations_with_replacement(range(1 + dim), 2))
        degrees = [tuple(np.add(linear[i], linear[j]).tolist()) for i, j in entries]
        sum_count = len(degrees) + response_count * len(linear)
        tree_cost = _MOMENT_COST * (1 + _EXTRA_SUM_COST * response_count)
        pass_count = (1 + response_count + sum_count) / 2
        transform = self._create_transform(power, 2, tree_cost / pass_count)
        if transform is None:
            return super().compute_local_moments(power, rescale)

        columns = self.weighted.get_weights()
        moments = np.empty((self.queries.size, 1 + dim, 1 + dim + response_count))
        with np.errstate(over="ignore", invalid="ignore"):
            weights = columns[:, 0] ** power
            responses = [weights * response for response in columns.T[1:]]
        sums, is_certified = transform.compute_certified_sums(weights, degrees, 1)
        for (i, j), values in zip(entries, sums, strict=True):
            moments[:, i, j] = moments[:, j, i] = values
        for index, products in enumerate(responses):
            moments[:, :, 1 + dim + index] = transform.compute_sums(products, linear, 1).T
        # K^2 is the Gaussian with the bandwidth h / sqrt(2), which is the unit of its offsets.
        moments[:, 1:] /= power**0.5
        moments[:, :, 1 : 1 + dim] /= power**0.5
        if rescale:
            self.rescale_terms()
            self._apply_rescaling(moments, power)

        def reduce(request: Request) -> Floats:
            return request.compute_local_moments(power, rescale)

        rows = np.flatnonzero(~(is_certified & np.isfinite(moments[:, 0]).all(axis=1)))
        if len(rows):
            moments[rows] = self._reduce_on_tree(transform, rows, slice(None), reduce)
        return moments

    def _create_transform(
        self, power: int, max_degree: int, relative_cost: float
    ) -> Transform | None:
        """Return a transform for K^power, given the tree's cost relative to one of its passes."""
        self._work = None
        if not isinstance(self.bandwidth, float):
            return None
        points, queries = self.points, self.queries
        rows = slice(None) if queries.rows is None else queries.rows
        labels = None
        if queries.point_labels is not None and queries.labels is not None:
            labels = queries.point_labels, queries.labels
        coordinates = points.get_coordinates()
        problem = Problem(
            coordinates,
            coordinates[rows] if queries.coordinates is None else queries.coordinates,
            self.bandwidth / power**0.5,
            points.point_bandwidths,
            points.period,
            rows if queries.coordinates is None and labels is None else None,
            labels,
        )
        n_threads = resolve_threads(self.n_threads)
        build_cost = costs.BUILD_COST_PER_POINT * points.count * points.is_borrowed
        tree_cost = costs.TreeCost(costs.PAIR_COST * relative_cost, build_cost)
        transform = create_transform(problem, self.rtol, max_degree, tree_cost, n_threads)
        if transform is not None:
            pair_count, cell_count = transform.count_work()
            self._work = {
                "pairs": pair_count,
                "nodes": cell_count,
                "summarised": cell_count,
                "sieved": 0,
            }
        return transform

    def _apply_rescaling(self, values: Floats, power: int) -> None:
        if self._log_factors is not None:
            # No query is certified whose largest kernel value is below the limit.
            exponents = np.minimum(-power * np.reshape(self._log_factors, (-1, 1, 1)), 700)
            with np.errstate(over="ignore"):
                values *= np.exp(exponents)

    def _reduce_on_tree(
        self,
        transform: Transform,
        rows: Indices,
        columns: slice,
        reduce: Callable[[Request], Floats],
    ) -> Floats:
        """Return the tree's result for the queries at `rows`, and add its work to the counters."""
        if self._log_factors is None:
            request = restrict_request(self, rows, columns, transform.grids[0])
        else:
            request = self.take(rows)
            request.rescale_terms()
        values, work = reduce(request), request.get_work()
        self._work = {name: count + work[name] for name, count in (self._work or {}).items()}
        return values


def _make_linear_degrees(dim: int) -> list[Degrees]:
    """Return the degrees of 1 and of the offset on each axis."""
    return [tuple(int(axis == index) for axis in range(dim)) for index in range(-1, dim)]
