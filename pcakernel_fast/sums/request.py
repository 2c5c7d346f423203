"""One call's validated queries, bandwidth and kernel, and the reductions that they run."""

from typing import Any

import numpy as np

from pcakernel_fast._engine.moment_reduction import compute_products
from pcakernel_fast._engine.neighbor_reduction import find_nearest
from pcakernel_fast._engine.sum_reduction import MIN_RTOL, compute_sums
from pcakernel_fast._engine.traversal import Batch
from pcakernel_fast._validation import check_real_number
from pcakernel_fast.sums.kernels import Kernel, as_kernel
from pcakernel_fast.sums.points import Floats, Indices
from pcakernel_fast.sums.queries import check_bandwidth, check_queries, create_batch
from pcakernel_fast.sums.result_size import check_result_size
from pcakernel_fast.sums.weighted_points import WeightedPoints

# Gradients and moments multiply the truncated tail by up to the squared scaled distance.
POLYNOMIAL_NATS = 4


class Request:
    """A batch of the engine that is ready for any reduction."""

    def __init__(
        self,
        weighted: WeightedPoints,
        queries: Any,
        bandwidth: Any,
        kernel: str | Kernel,
        rtol: float,
        n_threads: int | None,
    ) -> None:
        self.weighted, self.points, self.n_threads = weighted, weighted.points, n_threads
        self.kernel = as_kernel(kernel)
        self.rtol = rtol if type(rtol) is float else check_real_number(rtol, "rtol")
        if not MIN_RTOL <= self.rtol < 1:
            raise ValueError(f"rtol must be at least {MIN_RTOL} and below 1, got {rtol}")
        self.queries = check_queries(queries, self.points)
        self._batch: Batch | None = None
        self.set_bandwidth(bandwidth)
        self._prepare_queries()

    def _prepare_queries(self) -> None:
        """Reject invalid coordinates, which ordering them finds at no extra cost."""
        self._batch = self._create_batch()

    def _create_batch(self) -> Batch:
        batch = create_batch(self.weighted.tree, self.points, self.queries, self.n_threads)
        batch.set_kernel(self.kernel.name, self.kernel.table, self.rtol)
        batch.set_bandwidth(self.bandwidth)
        return batch

    @property
    def batch(self) -> Batch:
        """The engine's ordered queries."""
        if self._batch is None:
            self._batch = self._create_batch()
        return self._batch

    def set_bandwidth(self, bandwidth: Any) -> None:
        """Validate `bandwidth`, and use it from now on."""
        self.bandwidth = check_bandwidth(bandwidth, self.queries.size, self.points)
        if self._batch is not None:
            self._batch.set_bandwidth(self.bandwidth)

    def get_work(self) -> dict[str, int]:
        """Return the work counters of the last reduction."""
        return self.batch.get_work()

    def take(self, indices: Indices) -> Request:
        """Return the request for the queries at `indices`."""
        bandwidth = self.bandwidth if isinstance(self.bandwidth, float) else self.bandwidth[indices]
        return self.derive_request(self.weighted, self.queries.take(indices), bandwidth)

    def derive_request(self, weighted: WeightedPoints, queries: Any, bandwidth: Any) -> Request:
        """Return a request with the same kernel, tolerance and thread count."""
        return Request(weighted, queries, bandwidth, self.kernel, self.rtol, self.n_threads)

    def compute_sums(self) -> Floats:
        """Return the sums, with the shape (m, k)."""
        return compute_sums(self.batch).reshape(-1, len(self.weighted.abs_totals))

    def transform_sums(self, relative_cost: float) -> Floats | None:
        """Return the sums if a transform is faster than `relative_cost` times a traversal."""
        return None

    def compute_gradients(self) -> Floats:
        """Return the gradients of the sums, with the shape (m, k, D)."""
        self.truncate_tails(rescale=False)
        slopes = self._compute_products(0)[:, 1:].swapaxes(1, 2)
        bandwidth = np.reshape(self.bandwidth, (-1, 1, 1)) * self.points.bandwidth_unit
        return np.divide(slopes, bandwidth, order="C")

    def compute_local_moments(self, power: int, rescale: bool) -> Floats:
        """Return the local moments, with the shape (m, 1 + D, D + k)."""
        self.truncate_tails(rescale, slice(1))
        moments = self._compute_products(power)
        if (unit := self.points.bandwidth_unit) != 1:
            # The engine divides offsets by the bandwidth times this unit.
            moments[:, 1:] *= unit
            moments[:, :, 1 : 1 + self.points.dim] *= unit
        return moments

    def check_product_size(self, power: int) -> None:
        """Reject local moments, or gradients for power 0, that cannot fit in memory."""
        size, dim = self.queries.size, self.points.dim
        byte_count = 8 * size * (1 + dim) * (len(self.weighted.abs_totals) + (dim if power else 0))
        check_result_size(byte_count, "the result", "pass fewer queries at a time")

    def _compute_products(self, power: int) -> Floats:
        self.check_product_size(power)
        return compute_products(self.batch, power)

    def rescale_terms(self) -> Floats | float:
        """Divide each query's terms by its largest kernel value, and return that value's log."""
        if self.kernel.compact:
            return 0.0
        squares, _ = self._find_nearest()
        self.batch.set_tails(squares, None)
        return self._compute_log_kernel(squares)

    def truncate_tails(self, rescale: bool, columns: slice = slice(None)) -> None:
        """Set the cutoffs in advance, for reductions that cannot lower them as they run."""
        if self.kernel.compact:
            return
        squares, nats = self.find_tail_lengths(columns)
        nats += POLYNOMIAL_NATS
        if rescale:
            self.batch.set_tails(squares, nats)
        else:
            self.batch.set_tails(None, nats - self._compute_log_kernel(squares))

    def find_tail_lengths(self, columns: slice = slice(None)) -> tuple[Floats, Floats]:
        """Return the nearest points' squared distances, and each tail's length in nats from there.

        The nearest point's term is a lower bound of sum |w| K. The tail ends where the total
        weight would add less than half `rtol` of that.
        """
        squares, rows = self._find_nearest()
        totals = self.weighted.abs_totals[columns]
        nearest = np.abs(self.weighted.gather_weights(rows)[:, columns])
        with np.errstate(divide="ignore", over="ignore"):
            ratio = np.max(totals[totals > 0] / nearest[:, totals > 0], axis=1, initial=1)
            return squares, np.log(ratio * (2 / self.rtol))

    def _find_nearest(self) -> tuple[Floats, Indices]:
        squares, rows = find_nearest(self.batch, 1, is_scaled=True)
        squares[rows < 0] = 0
        return squares, rows

    def _compute_log_kernel(self, squares: Floats) -> Floats:
        """Return log K at squared distances in the tree's scale."""
        bandwidth = self.bandwidth * (self.points.scale * self.points.bandwidth_unit)
        with np.errstate(over="ignore"):
            return self.kernel._compute_log_tail(squares / bandwidth**2)
