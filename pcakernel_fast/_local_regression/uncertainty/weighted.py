"""Weighted statistics that treat a row of weight 2 like two equal rows."""

from typing import Any

import numpy as np

from pcakernel_fast._local_regression.uncertainty.inputs import Floats

_WINSORIZED_FRACTION = 0.01
# Small samples winsorize more, so that one extreme residual is always capped.
_MIN_WINSORIZED_COUNT = 1.5


def compute_quantiles(values: Floats, weights: Floats, levels: Any) -> Floats:
    """Return quantiles that interpolate between the midpoints of the distinct values' weights."""
    if weights.min() == weights.max():  # Sorting is several times faster without the indices.
        values, cumulative = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        values, cumulative = values[order], weights[order].cumsum()
    is_last = np.append(values[1:] != values[:-1], True)
    cumulative = cumulative[is_last] / cumulative[-1]
    midpoints = cumulative - np.diff(cumulative, prepend=0) / 2
    return np.interp(levels, midpoints, values[is_last])


def compute_mean(values: Floats, weights: Floats) -> float:
    """Return the weighted mean, without a BLAS call."""
    return np.einsum("i,i->", values, weights) / weights.sum()


def winsorize_sizes(sizes: Floats, weights: Floats) -> Floats:
    """Cap the largest of the positive `sizes`. `weights` count independent observations."""
    fraction = max(_WINSORIZED_FRACTION, _MIN_WINSORIZED_COUNT / weights.sum())
    level = max(1 - fraction, 0.5)
    return np.minimum(sizes, compute_quantiles(sizes, weights, level))


def compute_spread(values: Floats, weights: Floats) -> float:
    """Return the winsorized mean absolute deviation from the median."""
    deviations = np.abs(values - compute_quantiles(values, weights, 0.5))
    return compute_mean(winsorize_sizes(deviations, weights), weights)
