"""Logs of kernel sums that never underflow.

A plain sum is used wherever it is large enough to have lost no term. The others are recomputed
over bands of points with comparable weights, relative to each band's nearest point.
"""

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast.sums.points import Floats
from pcakernel_fast.sums.request import Request
from pcakernel_fast.sums.weighted_points import WeightedPoints

# Terms underflow below 1e-308 in weight times kernel, or in the kernel alone. That cannot affect
# a sum above this fraction of the total weight (or of 1).
_MIN_ACCURATE_FRACTION = 1e-280
# The powers of two that one band's weights may span.
_BAND_BITS = 512


def describe_weights(weights: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Return each column's minimum, and whether a compact kernel's terms may underflow in it."""
    if weights.min() < 0:
        raise ValueError("log_sum needs weights >= 0, but the tree has negative weights")
    # Such a kernel's values are 0 or over 1e-50.
    return weights.min(axis=0), np.asarray(((weights > 0) & (weights < 1e-200)).any(axis=0))


def compute_log_sums(
    request: Request, min_weights: Floats, has_tiny_weights: NDArray[np.bool_]
) -> Floats:
    """Return the logs, with the shape (m, k), given the results of `describe_weights`."""
    sums, totals = request.compute_sums(), request.weighted.abs_totals
    if sums.size and sums.min() >= _MIN_ACCURATE_FRACTION * max(*totals.tolist(), 1):
        return np.log(sums)
    with np.errstate(divide="ignore"):
        logs = np.log(sums)
    for column, total in enumerate(totals):
        if total == 0 or (request.kernel.compact and not has_tiny_weights[column]):
            continue
        rows = np.flatnonzero(sums[:, column] < _MIN_ACCURATE_FRACTION * max(total, 1))
        if rows.size:
            logs[rows, column] = _sum_weight_bands(request.take(rows), column, min_weights[column])
    return logs


def _sum_weight_bands(request: Request, column: int, min_weight: float) -> Floats:
    if min_weight > 2.0**-_BAND_BITS * max(request.weighted.abs_totals[column], 1):
        return _compute_rescaled_logs(request, column)
    points, n_threads = request.points, resolve_threads(request.n_threads)
    weights = request.weighted.get_weights()[:, column]
    queries = request.queries.to_coordinates(points)
    bands = np.frexp(weights)[1] // _BAND_BITS
    logs = np.full(queries.size, -np.inf)
    for band in np.unique(bands[weights > 0]):
        rows = np.flatnonzero((bands == band) & (weights > 0))
        max_weight = weights[rows].max()
        band_weights = weights[rows] / max_weight
        subset = WeightedPoints(points.select_rows(rows, n_threads), band_weights, n_threads)
        labels = None if queries.point_labels is None else queries.point_labels[rows]
        band_request = request.derive_request(
            subset, queries._replace(point_labels=labels), request.bandwidth
        )
        logs = np.logaddexp(logs, _compute_rescaled_logs(band_request, 0) + np.log(max_weight))
    return logs


def _compute_rescaled_logs(request: Request, column: int) -> Floats:
    log_factors = request.rescale_terms()
    with np.errstate(divide="ignore"):
        return np.log(request.compute_sums()[:, column]) + log_factors
