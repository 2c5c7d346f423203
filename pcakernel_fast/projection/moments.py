"""Centered moments of a partition, and the merging of those of two partitions.

Rows are centered before they are squared, so an offset costs no precision.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pcakernel_fast._engine.linear_algebra import Samples, compute_cross_products
from pcakernel_fast._sample_sources.partitions import (
    Partition,
    check_finite,
    densify,
    diagnose_values,
    is_sparse,
    split_rows,
)
from pcakernel_fast.projection.column_moments import measure_columns

_ORIGIN_ROWS = 15
_MIN_SQUARABLE = 1e-140  # the variance of smaller values may underflow to 0


class Moments(NamedTuple):
    """The total weight, mean and covariance (divisor: the weight) of some rows.

    The mean is kept as `origin + offset`, with the origin among the data. Rounding it to one
    number would add an error of one ulp of the data to every merge.
    """

    log_weight: float
    origin: np.ndarray
    offset: np.ndarray
    covariance: np.ndarray  # d x d, or only its diagonal
    varies: bool  # whether any two rows differ, even if the covariance underflows

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def mean_error(self) -> np.ndarray:
        """The exact mean minus the rounded one."""
        return (self.origin - self.mean) + self.offset

    @property
    def variances(self) -> np.ndarray:
        return self.covariance.diagonal() if self.covariance.ndim == 2 else self.covariance


def normalize_weights(weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights scaled to sum to 1, and the log of their sum, without overflow."""
    largest = weights.max()
    normalized = weights / largest
    total = normalized.sum()
    normalized /= total
    return normalized, float(np.log(largest) + np.log(total))


def fill_lower_triangle(matrix: np.ndarray) -> np.ndarray:
    """Mirror the upper triangle in place, by strips, so that no second matrix is needed."""
    for start in range(0, len(matrix), 128):
        strip = slice(start, start + 128)
        matrix[strip.stop :, strip] = matrix[strip, strip.stop :].T
        matrix[strip, strip] = np.triu(matrix[strip, strip]) + np.triu(matrix[strip, strip], 1).T
    return matrix


def add_outer_product(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add `outer(left, right)` to a square matrix, or to a matrix's diagonal, in place."""
    if matrix.ndim == 1:
        matrix += left * right
        return
    for rows in split_rows(len(matrix), 32 * len(matrix)):
        matrix[rows] += np.outer(left[rows], right)


def _choose_origin(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the median of a few rows: near the mean, and exact for a constant column."""
    levels = (np.arange(_ORIGIN_ROWS) + 0.5) / _ORIGIN_ROWS
    if weights is None:
        rows = (levels * len(X)).astype(np.intp)
    else:
        rows = np.searchsorted(weights.cumsum(), levels)
    return np.sort(X[rows], axis=0)[_ORIGIN_ROWS // 2].astype(np.float64)


def _compute_sparse_moments(
    X: Partition, weights: np.ndarray | None, full: bool, n_threads: int
) -> Moments | None:
    check_finite(X)
    if full:
        parts = (
            compute_moments(
                densify(X[rows]), None if weights is None else weights[rows], True, n_threads
            )
            for rows in split_rows(*X.shape)
        )
        return reduce(merge_moments, parts)
    normalized, log_weight = normalize_weights(np.ones(X.shape[0]) if weights is None else weights)
    _, means, variances = measure_columns(X, normalized).remove_rounding_error()
    varies = variances.any() or 0 < np.abs(X.data).max(initial=0) < _MIN_SQUARABLE
    return Moments(log_weight, means, np.zeros_like(means), variances, bool(varies))


@np.errstate(over="ignore", invalid="ignore")
def compute_moments(
    X: Partition, weights: np.ndarray | None, full: bool, n_threads: int
) -> Moments | None:
    """Return the moments of the rows of `X`, or None if their total weight is 0.

    Unless `full`, only the diagonal of the covariance is computed.
    """
    row_count = X.shape[0]
    if row_count == 0 or (weights is not None and not weights.any()):
        check_finite(X)
        return None
    if is_sparse(X):
        return _compute_sparse_moments(X, weights, full, n_threads)
    row_scale, divisor, log_weight = None, row_count, float(np.log(row_count))
    if weights is not None:
        weights, log_weight = normalize_weights(weights)
        row_scale, divisor = np.sqrt(weights), 1
    ones = Samples(np.broadcast_to(1.0, (row_count, 1)), None, None, row_scale)

    def accumulate_about(origin: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = Samples(X, origin, None, row_scale)
        product, sums, squares = compute_cross_products(rows, rows if full else ones, n_threads)
        if not np.isfinite(squares.sum()):
            raise diagnose_values(X)
        if row_scale is not None:
            sums = (compute_cross_products(rows, ones, n_threads)[0] if full else product)[:, 0]
        return sums / divisor, squares / divisor, fill_lower_triangle(product) if full else squares

    origin = _choose_origin(X, weights)
    offset, squares, covariance = accumulate_about(origin)
    if (offset**2 > 0.99 * squares).any():
        # The origin is 10 deviations from the mean, and the correction below would cancel.
        origin = origin + offset
        offset, squares, covariance = accumulate_about(origin)
    covariance /= divisor
    add_outer_product(covariance, -offset, offset)

    varies = squares.any()
    if not varies:
        magnified = Samples(X, origin, np.full(X.shape[1], 1e170), row_scale)
        varies = (compute_cross_products(magnified, ones, n_threads)[2] > 0).any()
    return Moments(log_weight, origin, offset, covariance, bool(varies))


@np.errstate(over="ignore", invalid="ignore")
def merge_moments(first: Moments | None, second: Moments | None) -> Moments | None:
    """Return the moments of two sets of rows together (Chan, Golub and LeVeque's update)."""
    if first is None or second is None:
        return first or second
    if second.log_weight > first.log_weight:
        first, second = second, first
    fraction = float(expit(second.log_weight - first.log_weight))
    step = (second.origin - first.origin) + (second.offset - first.offset)
    covariance = second.covariance - first.covariance
    covariance *= fraction
    covariance += first.covariance
    add_outer_product(covariance, fraction * (1 - fraction) * step, step)
    return Moments(
        float(np.logaddexp(first.log_weight, second.log_weight)),
        first.origin,
        first.offset + fraction * step,
        covariance,
        bool(first.varies or second.varies or step.any()),
    )
