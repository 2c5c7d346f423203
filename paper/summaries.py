"""Means, ratios and slopes of repeated measurements, each with its standard error."""

from typing import NamedTuple

import numpy as np


class Measurement(NamedTuple):
    value: np.ndarray
    error: np.ndarray

    def select(self, index):
        return Measurement(self.value[index], self.error[index])

    def take_root(self):
        return Measurement(np.sqrt(self.value), self.error / (2 * np.sqrt(self.value)))

    def scale(self, factor):
        return Measurement(self.value * factor, self.error * factor)

    def __str__(self):
        """Show the error's first two digits if it starts with 1, and else its first."""
        digits = max(0, -int(np.floor(np.log10(self.error / 2)))) if self.error else 0
        return f"{self.value:.{digits}f} ± {self.error:.{digits}f}"


def compute_mean(repeats):
    """Average along the last axis, which NaN pads."""
    count = np.isfinite(repeats).sum(axis=-1)
    spread = np.nanstd(repeats, axis=-1, ddof=1)
    return Measurement(np.nanmean(repeats, axis=-1), spread / np.sqrt(count))


def compute_ratio(numerator, denominator):
    """Divide the means of two quantities that were measured on the same samples."""
    scale = compute_mean(denominator).value
    value = compute_mean(numerator).value / scale
    return Measurement(
        value, compute_mean(numerator - value[..., None] * denominator).error / scale
    )


def _compute_slope_weights(x):
    centred = x - np.mean(x)
    return centred / (centred @ centred)


def fit_semilog_slope(x, y):
    """Return the least-squares slope of log y against x, for independent measurements of y."""
    weights = _compute_slope_weights(x)
    return Measurement(weights @ np.log(y.value), np.linalg.norm(weights * y.error / y.value))


def fit_loglog_slope(x, y):
    """The same against log x."""
    return fit_semilog_slope(np.log(x), y)


def fit_exact_slope(x, y):
    """Return the slope of log y against log x, for each column of y."""
    return _compute_slope_weights(np.log(x)) @ np.log(y)
