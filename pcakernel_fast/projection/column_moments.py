"""Weighted means and variances of the observed cells of each column."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pcakernel_fast._engine.linear_algebra import sum_sparse_columns
from pcakernel_fast._sample_sources import SampleSource
from pcakernel_fast._sample_sources.partitions import (
    Partition,
    densify,
    diagnose_values,
    is_sparse,
    split_rows,
)

# The lower and the upper limit of each column. A cell outside them is unobserved.
type Limits = tuple[np.ndarray, np.ndarray]

_CONSTANT_TOLERANCE = 1e-14  # a smaller standard deviation, relative to the mean, is rounding


class ColumnMoments(NamedTuple):
    """For each column: the total weight of its observed cells, and their mean and variance."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def merge(self, other: ColumnMoments) -> ColumnMoments:
        """Return the moments of two sets of rows together."""
        weights = self.weights + other.weights
        fraction = other.weights / np.where(weights > 0, weights, 1)
        step = other.means - self.means
        variances = (1 - fraction) * (self.variances + fraction * step * step)
        return ColumnMoments(
            weights, self.means + fraction * step, variances + fraction * other.variances
        )

    def remove_rounding_error(self) -> ColumnMoments:
        """Return the moments with variance 0 for columns that are constant up to rounding."""
        varies = np.sqrt(self.variances) > _CONSTANT_TOLERANCE * np.abs(self.means)
        return self._replace(variances=self.variances * varies)


def mark_unobserved(
    values: np.ndarray, limits: Limits | None, columns: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return the mask of `values`, which belong to `columns`, that are NaN or outside `limits`."""
    if limits is None:
        return np.isnan(values)
    return ~((limits[0][columns] <= values) & (values <= limits[1][columns]))


def _measure_dense(block: np.ndarray, weights: np.ndarray, limits: Limits | None) -> ColumnMoments:
    observed = ~mark_unobserved(block, limits) | np.isinf(block)
    totals = np.einsum("i,ij->j", weights, observed)
    divisors = np.where(totals > 0, totals, 1)
    deviations, means = np.where(observed, block, 0), np.zeros(block.shape[1])
    for _ in range(2):  # The second round removes the rounding error of the first.
        step = np.einsum("i,ij->j", weights, deviations) / divisors
        means += step
        deviations -= step
        deviations *= observed
    variances = np.einsum("i,ij,ij->j", weights, deviations, deviations) / divisors
    return ColumnMoments(totals, means, variances)


def _measure_sparse(matrix: Partition, weights: np.ndarray, limits: Limits | None) -> ColumnMoments:
    means = np.zeros(matrix.shape[1])
    lower, upper = limits or (means - np.inf, means + np.inf)
    includes_zero, weights = ~mark_unobserved(means, limits), np.ascontiguousarray(weights)
    for _ in range(2):  # The second round is centered on the mean of the first.
        settings = np.column_stack([means, lower, upper])
        counts, stored, observed, sums, squares = sum_sparse_columns(matrix, weights, settings)
        zero_weights = (includes_zero & (counts < len(weights))) * (weights.sum() - stored).clip(0)
        totals = zero_weights + observed
        divisors = np.where(totals > 0, totals, 1)
        step = (sums - zero_weights * means) / divisors
        variances = (squares + zero_weights * means * means) / divisors - step * step
        means += step
    return ColumnMoments(totals, means, variances.clip(0))


@np.errstate(over="ignore", invalid="ignore")
def measure_columns(
    partition: Partition, weights: np.ndarray | None, limits: Limits | None = None
) -> ColumnMoments:
    """Return the column moments of one partition, whose `weights` are at most 1."""
    row_count, width = partition.shape
    weights = np.ones(row_count) if weights is None else weights
    if is_sparse(partition):
        moments = _measure_sparse(partition, weights, limits)
    else:
        slices = split_rows(row_count, 8 * width)  # The temporaries stay in cache.
        parts = (_measure_dense(densify(partition[rows]), weights[rows], limits) for rows in slices)
        moments = reduce(ColumnMoments.merge, parts)
    if not np.isfinite(moments.variances).all():
        raise diagnose_values(partition, allow_nan=True)
    return moments


def compute_column_moments(
    source: SampleSource, weights: np.ndarray | None, limits: Limits | None = None
) -> ColumnMoments:
    """Return the column moments of `source`. A column with no observed cell has zeros."""
    weights = None if weights is None else weights / weights.max()
    measure = partial(measure_columns, limits=limits)
    return source.reduce_partitions(measure, ColumnMoments.merge, weights).remove_rounding_error()
