"""The detector's automatic metric: standardized, unless the columns evidently share a unit."""

import numpy as np

from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast._training.training_set import TrainingSet

# Spreads within this ratio of each other are left as they are.
_MAX_SIMILAR_RATIO = 2.0
# Evidence of a shared unit needs many columns, and none with a far larger spread than most.
_MIN_SHARED_COLUMNS, _MAX_SHARED_RATIO = 16, 30.0
_MIN_ADJACENT_CORRELATION, _MAX_ADJACENT_RATIO, _MAX_RANGE_RATIO = 0.3, 1.5, 5.0
_SAMPLE_SIZE = 256
# Spreads are measured without the cells beyond this many standard deviations.
_CLIP_DEVIATIONS, _MAX_CLIP_RATIO = 3.0, 2.0
# The distance to a rare value of an otherwise constant column, in spreads.
_RARE_VALUE_DISTANCE = 8.0
# The spread of a constant column, relative to its value.
_CONSTANT_SPREAD = 1e-3
# A shift of distances by less than this fraction of their standard deviation is ignored.
_NEGLIGIBLE_BIAS = 0.05


def choose_metric(training: TrainingSet) -> FloatArray | None:
    """Return a factor for each column, or None for the Euclidean metric."""
    means, variances = training.compute_column_moments()
    deviations = np.sqrt(variances)
    is_varying = variances > 0
    varying = deviations[is_varying]
    if len(varying) < 2:
        return None
    if len(varying) >= _MIN_SHARED_COLUMNS and not _has_dominant_columns(varying):
        sample = training.sample_rows(_SAMPLE_SIZE)[:, is_varying]
        if _are_curves(sample - means[is_varying], varying) or _have_common_range(sample):
            return None

    # Outliers inflate the standard deviation of the column that shows them.
    lower, upper = means + np.outer([-1, 1], _CLIP_DEVIATIONS * deviations)
    lower[~is_varying], upper[~is_varying] = -np.inf, np.inf
    clipped_means, clipped = training.with_limits((lower, upper)).compute_column_moments()
    spreads = np.maximum(np.sqrt(clipped), deviations / _MAX_CLIP_RATIO)
    # A rare value at distance s, with frequency p, moves the mean by p s; its variance is p s^2.
    shifts = np.abs(means - clipped_means)
    has_rare_value = is_varying & (clipped == 0) & (shifts > 0)
    steps = variances[has_rare_value] / shifts[has_rare_value]
    spreads[has_rare_value] = steps / _RARE_VALUE_DISTANCE

    min_spread = spreads[is_varying].min()
    if spreads.max() <= _MAX_SIMILAR_RATIO * min_spread:
        return None
    constant_spreads = _CONSTANT_SPREAD * np.where(means != 0, np.abs(means), min_spread)
    return 1 / np.where(is_varying, spreads, constant_spreads)


def estimate_scaling_bias(
    training: TrainingSet, metric: FloatArray | None, effective_count: float
) -> float:
    """Return the log of the factor by which new rows lie farther out than left-out rows.

    Columns that were standardized on n rows, by `metric` or by the caller, have a variance of about
    1 + 2 / n on new rows. That matters where d columns concentrate distances to 1 / sqrt(2 d).
    """
    column_count = training.source.shape[1]
    is_negligible = np.sqrt(2 * column_count) < _NEGLIGIBLE_BIAS * effective_count
    mixes_columns = metric is not None and metric.ndim == 2
    if is_negligible or column_count < _MIN_SHARED_COLUMNS or mixes_columns:
        return 0.0
    deviations = np.sqrt(training.compute_column_moments()[1])
    deviations = deviations if metric is None else deviations * np.abs(metric)
    if not deviations.any():
        return 0.0
    log_deviations = np.log(deviations[deviations > 0])
    # Sampling error alone would give 0.48 / sqrt(n).
    dispersion = np.median(np.abs(log_deviations - np.median(log_deviations)))
    return 1 / effective_count if dispersion * np.sqrt(effective_count) < 0.2 else 0.0


def _has_dominant_columns(deviations: FloatArray) -> bool:
    """Return whether some deviations lie far above the median one, beyond a gap."""
    upper = np.sort(deviations)[len(deviations) // 2 :]
    has_gap = (upper[1:] > _MAX_RANGE_RATIO * upper[:-1]).any()
    return bool(has_gap and upper[-1] > _MAX_SHARED_RATIO * upper[0])


def _are_curves(centered: FloatArray, deviations: FloatArray) -> bool:
    """Return whether adjacent columns are correlated and alike in spread, as pixels are too."""
    standardized = np.clip(
        np.nan_to_num(centered / deviations), -_CLIP_DEVIATIONS, _CLIP_DEVIATIONS
    )
    correlations = np.mean(standardized[:, 1:] * standardized[:, :-1], axis=0)
    return bool(
        np.median(correlations) > _MIN_ADJACENT_CORRELATION
        and np.median(np.abs(np.diff(np.log(deviations)))) < np.log(_MAX_ADJACENT_RATIO)
    )


def _have_common_range(sample: FloatArray) -> bool:
    """Return whether the columns span one range, but for many that rarely leave their minimum."""
    minima = np.fmin.reduce(sample)
    ranges = np.nan_to_num(np.fmax.reduce(sample) - minima)
    is_narrow = _MAX_RANGE_RATIO * ranges < np.quantile(ranges, 0.9)
    is_sparse = np.mean(sample == minima, axis=0) > 0.5
    if is_sparse.mean() > 0.95:
        return True
    if _MAX_RANGE_RATIO * np.median(ranges) < ranges.max():
        return False
    return not is_narrow.any() or bool(is_sparse[is_narrow].all() and is_sparse.mean() >= 0.25)
