"""Detects the bounds of a target's range on which many observations lie, such as 0 for counts."""

from typing import NamedTuple

import numpy as np

from pcakernel_fast._local_regression.uncertainty.inputs import Floats

_MIN_TIE_COUNT = 3
# Relative to the median count of a value, so that duplicated rows do not create a limit.
_MIN_TIE_RATIO = 4


class TargetLimits(NamedTuple):
    """The limits of each output, of shape (k,). They are infinite where the range is open."""

    lower: Floats
    upper: Floats


def find_target_limits(targets: Floats, counts: Floats | None = None) -> TargetLimits:
    """Return the limits of the (n, k) `targets`, whose rows were observed `counts` times each."""
    counts = np.ones(len(targets)) if counts is None else counts
    limits = np.array([_find_column_limits(column, counts) for column in targets.T])
    return TargetLimits(limits[:, 0], limits[:, 1])


def _find_column_limits(values: Floats, counts: Floats) -> Floats:
    extremes = np.array([values.min(), values.max()])
    tie_counts = np.array([counts[values == extreme].sum() for extreme in extremes])
    # A range that ends at exactly 0 is that of a count or an amount, even if zeros are rare.
    is_zero = (extremes == 0) & (tie_counts > 1)
    is_limit = tie_counts >= _MIN_TIE_COUNT
    if is_limit.any() or is_zero.any():
        value_counts = np.bincount(np.unique_inverse(values).inverse_indices, counts)
        is_discrete = len(value_counts) ** 2 <= value_counts.sum()
        is_limit &= is_discrete | (tie_counts >= _MIN_TIE_RATIO * np.median(value_counts))
        is_limit |= is_zero & (tie_counts != np.median(value_counts))
    return np.where(is_limit, extremes, [-np.inf, np.inf])
