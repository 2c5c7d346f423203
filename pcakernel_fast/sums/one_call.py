"""`kernel_sum`: a tree that is built for one sum."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._sample_sources import is_dask_array, is_dask_frame
from pcakernel_fast.sums.kernels import Kernel, as_kernel
from pcakernel_fast.sums.points import Points
from pcakernel_fast.sums.tree import KernelTree, QueriesLike
lazy from pcakernel_fast.sums.dask_sums import sum_lazily

# Ordering a point takes as long as measuring it from about this many queries.
_MAX_UNORDERED_QUERIES = 16


def kernel_sum(
    points: ArrayLike,
    queries: QueriesLike,
    bandwidth: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    point_bandwidths: ArrayLike | None = None,
    period: ArrayLike | None = None,
    kernel: str | Kernel = "epanechnikov",
    rtol: float = 1e-10,
    n_threads: int | None = None,
) -> NDArray[np.float64]:
    """Sum ``w K(|q - x| / h)`` over the points, for each query.

    Parameters
    ----------
    points, queries, bandwidth, weights, point_bandwidths, period, kernel, rtol, n_threads
        See `KernelTree`, which is worth keeping for more than one call. If `points` or `queries`
        is a Dask array or frame, the result is a Dask array.

    Returns
    -------
    ndarray of shape (m,) or (m, k)

    Examples
    --------
    >>> from pcakernel_fast import kernel_sum
    >>> kernel_sum([0, 1, 3], None, 2)
    array([0.75, 0.75, 0.  ])
    """
    if any(is_dask_array(values) or is_dask_frame(values) for values in (points, queries)):
        arguments = points, queries, bandwidth, weights, point_bandwidths, period, n_threads
        return sum_lazily(*arguments, {"kernel": kernel, "rtol": rtol})
    shape: tuple[int, ...] = getattr(queries, "shape", ())
    is_ordered = len(shape) != 2 or shape[0] > _MAX_UNORDERED_QUERIES
    geometry = Points(
        points,
        resolve_threads(n_threads),
        period=period,
        point_bandwidths=point_bandwidths,
        is_ordered=is_ordered,
        # A Gauss transform may not need the order.
        deferral="borrow" if as_kernel(kernel).name == "gaussian" else "never",
    )
    tree = KernelTree._from_points(geometry, weights, n_threads)
    return tree.sum(queries, bandwidth, kernel=kernel, rtol=rtol)
