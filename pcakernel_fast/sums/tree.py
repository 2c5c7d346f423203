"""`KernelTree`: the public kernel sums."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# These import scipy.sparse, which takes longer than importing this package.
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.linalg import LinearOperator

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._engine.sum_reduction import count_neighbors
from pcakernel_fast._serialization import add_format_version, migrate_state
from pcakernel_fast._validation import as_real_array
from pcakernel_fast.sums.gaussian import create_request
from pcakernel_fast.sums.grid import check_grid, sum_grid
from pcakernel_fast.sums.kernels import Kernel
from pcakernel_fast.sums.log_sum import compute_log_sums, describe_weights
from pcakernel_fast.sums.neighbors import find_nearest, find_radii
from pcakernel_fast.sums.points import Points
from pcakernel_fast.sums.queries import LeftOut, Queries
from pcakernel_fast.sums.request import Request
from pcakernel_fast.sums.weighted_points import WeightedPoints
lazy from pcakernel_fast.sums.operator import KernelOperator
lazy from pcakernel_fast.sums.sparse import build_matrix, iterate_matrix_blocks

type QueriesLike = ArrayLike | LeftOut | Queries | None


class Work(NamedTuple):
    """The work counters of a sum."""

    pairs: int  # of a query and a point in a leaf that it visited
    nodes: int  # tested against a query
    summarised: int  # nodes added from their moments
    sieved: int  # pairs that float32 was enough to rule out


class KernelTree:
    """A ball tree over weighted points, for exact sums of ``w K(|q - x| / h)``.

    The tree copies its input and never changes, so any number of threads may query it. Large
    Gaussian sums in up to four dimensions use a fast Gauss transform, with the same accuracy.

    Parameters
    ----------
    points : array-like of shape (n, D) or (n,)
        Finite values of size at most 1e150.
    weights : array-like of shape (n,) or (n, k), optional
        Of any sign; ones by default. With k columns, each result gets a last axis of k.
    point_bandwidths : array-like of shape (n,), optional
        A positive factor b for each point, whose term becomes ``w K(|q - x| / (h b))``.
    period : float or array-like of shape (D,), optional
        The period of all axes, or of each, with ``inf`` for an open axis. Distances are to the
        nearest image. Coordinates need not be wrapped.
    n_threads : int, optional
        Threads for the build, and for methods that are given none. By default, all the cores that
        the process may use.

    Notes
    -----
    The methods share these arguments.

    queries : array-like of shape (m, D), `LeftOut` or None
        A 1-D array is m queries if D = 1, and one query otherwise. None queries at the points,
        each of which leaves its own term out.
    bandwidth : float or array-like of shape (m,)
        The h of ``K(distance / h)``. The ball is closed.
    kernel : str or Kernel, default="epanechnikov"
        See `Kernel`.
    rtol : float, default=1e-10
        For unbounded kernels, the error allowed relative to ``sum |w| K``; at least 1e-13.
        Compact kernels are exact up to rounding.
    rescale : bool, default=False
        For unbounded kernels, divide each query's terms by its largest kernel value, so that
        ratios of sums do not underflow in the far tails.

    Examples
    --------
    >>> from pcakernel_fast import KernelTree
    >>> KernelTree([0, 1, 3]).sum([0, 10], 2)
    array([1.75, 0.  ])
    """

    def __init__(
        self,
        points: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        point_bandwidths: ArrayLike | None = None,
        period: ArrayLike | None = None,
        n_threads: int | None = None,
    ) -> None:
        geometry = Points(
            points, resolve_threads(n_threads), period=period, point_bandwidths=point_bandwidths
        )
        self._initialize(geometry, weights, n_threads)

    @classmethod
    def _from_points(
        cls, points: Points, weights: ArrayLike | None, n_threads: int | None
    ) -> KernelTree:
        tree = object.__new__(cls)
        tree._initialize(points, weights, n_threads)
        return tree

    def _initialize(self, points: Points, weights: ArrayLike | None, n_threads: int | None) -> None:
        array = None if weights is None else as_real_array(weights, "weights")
        self._weighted = WeightedPoints(points, array, resolve_threads(n_threads))
        self._points, self._n_threads = points, n_threads
        self._column_shape = () if array is None else array.shape[1:]

    def with_weights(self, weights: ArrayLike | None) -> KernelTree:
        """Return a tree with other weights that shares this one's geometry.

        Parameters
        ----------
        weights : array-like of shape (n,) or (n, k), or None for ones

        Returns
        -------
        KernelTree
        """
        return self._from_points(self._points, weights, self._n_threads)

    @property
    def n_points(self) -> int:
        """The number of points."""
        return self._points.count

    @property
    def dim(self) -> int:
        """The number of coordinates of a point."""
        return self._points.dim

    @property
    def points(self) -> NDArray[np.float64]:
        """A copy of the points, of shape (n, D)."""
        return self._points.gather_rows()

    @property
    def point_bandwidths(self) -> NDArray[np.float64] | None:
        """A copy of the point bandwidths, of shape (n,), or None."""
        return copy(self._points.point_bandwidths)

    @property
    def period(self) -> NDArray[np.float64] | None:
        """A copy of the periods, of shape (D,), or None if no axis is periodic."""
        return copy(self._points.period)

    @property
    def weights(self) -> NDArray[np.float64]:
        """A copy of the weights, of shape (n,) or (n, k)."""
        return self._weighted.gather_weights().reshape(-1, *self._column_shape)

    def _create_request(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        kernel: str | Kernel,
        rtol: float,
        n_threads: int | None,
        ignores_weights: bool = False,
    ) -> Request:
        weighted = self._unweighted if ignores_weights else self._weighted
        threads = self._get_thread_count(n_threads)
        return create_request(weighted, queries, bandwidth, kernel, rtol, threads)

    @cached_property
    def _unweighted(self) -> WeightedPoints:
        is_weighted = self._weighted.is_weighted
        return WeightedPoints(self._points, None, 1) if is_weighted else self._weighted

    def _get_thread_count(self, n_threads: int | None) -> int | None:
        return self._n_threads if n_threads is None else n_threads

    def sum(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        rescale: bool = False,
        n_threads: int | None = None,
    ) -> NDArray[np.float64]:
        """Sum ``w K(|q - x| / h)`` over the points, for each query.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, rescale, n_threads
            See `KernelTree`.

        Returns
        -------
        ndarray of shape (m,) or (m, k)
            Exactly 0 for an empty ball. Unbounded kernels may underflow; `log_sum` does not.
        """
        request = self._create_request(queries, bandwidth, kernel, rtol, n_threads)
        if rescale:
            request.rescale_terms()
        sums = request.compute_sums()
        return sums if self._column_shape else sums.ravel()

    def log_sum(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        n_threads: int | None = None,
    ) -> NDArray[np.float64]:
        """Return the log of `sum` without underflow, for weights >= 0.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, n_threads
            See `KernelTree`.

        Returns
        -------
        ndarray of shape (m,) or (m, k)
            Minus infinity only where the exact sum is 0.
        """
        min_weights, has_tiny_weights = self._weight_description
        request = self._create_request(queries, bandwidth, kernel, rtol, n_threads)
        return compute_log_sums(request, min_weights, has_tiny_weights).reshape(
            -1, *self._column_shape
        )

    @cached_property
    def _weight_description(self) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        return describe_weights(
            self._weighted.get_weights()[: None if self._weighted.is_weighted else 1]
        )

    def sum_grid(
        self,
        queries: QueriesLike,
        bandwidths: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        n_threads: int | None = None,
    ) -> NDArray[np.float64]:
        """Return `sum` for several bandwidths, which share the work.

        Parameters
        ----------
        queries, kernel, rtol, n_threads
            See `KernelTree`.
        bandwidths : array-like of shape (b,), or (b, m) for one a query
            In any order.

        Returns
        -------
        ndarray of shape (b, m) or (b, m, k)
        """
        request = self._create_request(queries, self._points.min_bandwidth, kernel, rtol, n_threads)
        sums = sum_grid(request, check_grid(bandwidths, request))
        return sums.reshape(*sums.shape[:2], *self._column_shape)

    def gradient(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        n_threads: int | None = None,
    ) -> NDArray[np.float64]:
        """Return the gradient of `sum` with respect to the query.

        Jumps and kinks, at a ball's edge or centre, contribute nothing.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, n_threads
            See `KernelTree`.

        Returns
        -------
        ndarray of shape (m, D) or (m, k, D)
        """
        request = self._create_request(queries, bandwidth, kernel, rtol, n_threads)
        return request.compute_gradients().reshape(-1, *self._column_shape, self.dim)

    def local_moments(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        power: int = 1,
        rtol: float = 1e-10,
        rescale: bool = False,
        n_threads: int | None = None,
    ) -> NDArray[np.float64]:
        """Return the normal equations of local linear fits.

        The tree's first weight column is w >= 0, and its other k columns are responses y.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, rescale, n_threads
            See `KernelTree`.
        power : {1, 2}, default=1
            The power of ``w K``.

        Returns
        -------
        ndarray of shape (m, 1 + D, 1 + D + k)
            The sum of ``(w K)**power * outer([1, u], [1, u, y])``, with ``u = (x - q) / h``.
        """
        if power not in (1, 2):
            raise ValueError(f"power must be 1 or 2, got {power!r}")
        request = self._create_request(queries, bandwidth, kernel, rtol, n_threads)
        return request.compute_local_moments(power, rescale)

    def count(
        self, queries: QueriesLike, bandwidth: ArrayLike, *, n_threads: int | None = None
    ) -> NDArray[np.int64]:
        """Count the points in each query's closed ball, whatever their weights.

        With point bandwidths, these are the points with ``|q - x| <= h b``.

        Parameters
        ----------
        queries, bandwidth, n_threads
            See `KernelTree`.

        Returns
        -------
        ndarray of shape (m,)
        """
        request = self._create_request(
            queries, bandwidth, "naive", 1e-10, n_threads, ignores_weights=True
        )
        return count_neighbors(request.batch).astype(np.int64)

    def neighbor_radius(
        self, queries: QueriesLike, n_neighbors: int, *, n_threads: int | None = None
    ) -> NDArray[np.float64]:
        """Return a radius that holds each query's nearest points, and all that tie with them.

        With point bandwidths, each distance is divided by its point's, so the result is a
        `bandwidth` for `count` and `sum`.

        Parameters
        ----------
        queries, n_threads
            See `KernelTree`.
        n_neighbors : int
            The k of the k-th nearest point. Distances within a relative 1e-11 count as tied.

        Returns
        -------
        ndarray of shape (m,)
            Midway from the k-th distance to the next larger one. With no larger distance it is
            twice the k-th, or 1 if that is 0.
        """
        threads = self._get_thread_count(n_threads)
        return find_radii(self._weighted.tree, self._points, queries, n_neighbors, threads)

    def nearest(
        self, queries: QueriesLike, n_neighbors: int, *, n_threads: int | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return each query's nearest points, the nearest first. Point bandwidths are not used.

        Parameters
        ----------
        queries, n_threads
            See `KernelTree`.
        n_neighbors : int
            How many, at most n. Ties at the last distance are cut arbitrarily, but repeatably.

        Returns
        -------
        distances, indices : ndarray of shape (m, n_neighbors)
            Infinity and -1 fill the rows of queries that leave out too many points.
        """
        threads = self._get_thread_count(n_threads)
        return find_nearest(self._weighted.tree, self._points, queries, n_neighbors, threads)

    def to_sparse(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        rescale: bool = False,
        n_threads: int | None = None,
    ) -> csr_array:
        """Return the matrix of ``K(|q_i - x_j| / h)``. The weights are not used.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, rescale, n_threads
            See `KernelTree`. What an unbounded kernel's row drops is under `rtol` of its sum.

        Returns
        -------
        scipy.sparse.csr_array of shape (m, n)

        Raises
        ------
        MemoryError
            If the matrix cannot fit in memory. It is counted before it is stored.
        """
        request = self._create_request(
            queries, bandwidth, kernel, rtol, n_threads, ignores_weights=True
        )
        return build_matrix(request, rescale)

    def sparse_blocks(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        rescale: bool = False,
        n_threads: int | None = None,
    ) -> Iterator[tuple[slice, csr_array]]:
        """Yield `to_sparse` in blocks of consecutive rows, of about 25 MB each.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, rescale, n_threads
            See `KernelTree`.

        Yields
        ------
        rows : slice
        block : scipy.sparse.csr_array
        """
        request = self._create_request(
            queries, bandwidth, kernel, rtol, n_threads, ignores_weights=True
        )
        return iterate_matrix_blocks(request, rescale)

    def as_operator(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        n_threads: int | None = None,
    ) -> LinearOperator:
        """Return the matrix of `to_sparse` as an operator, with its transpose, never stored.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, n_threads
            See `KernelTree`.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator of shape (m, n)
        """
        return KernelOperator(self._create_request(queries, bandwidth, kernel, rtol, n_threads))

    def work(
        self,
        queries: QueriesLike,
        bandwidth: ArrayLike,
        *,
        kernel: str | Kernel = "epanechnikov",
        rtol: float = 1e-10,
        n_threads: int | None = None,
    ) -> Work:
        """Run `sum` and return its work counters, which show how well the tree prunes.

        Parameters
        ----------
        queries, bandwidth, kernel, rtol, n_threads
            See `KernelTree`.

        Returns
        -------
        Work
            The named tuple ``(pairs, nodes, summarised, sieved)``. A Gauss transform counts one
            pair for each point and query on its grid, and each occupied cell as a summarised node.
        """
        request = self._create_request(queries, bandwidth, kernel, rtol, n_threads)
        request.compute_sums()
        counters = request.get_work()
        return Work(*(counters[name] for name in Work._fields))

    def __repr__(self) -> str:
        return f"<KernelTree of {self.n_points:,} points in {self.dim} dimensions>"

    def __getstate__(self) -> dict[str, Any]:
        # Not the layout: that stays free to change, and is quick to build again.
        weights = self.weights if self._weighted.is_weighted else None
        return add_format_version(
            {
                "points": self.points,
                "weights": weights,
                "point_bandwidths": self.point_bandwidths,
                "period": self.period,
                "n_threads": self._n_threads,
            }
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        KernelTree.__init__(self, **migrate_state(state, "tree"))
