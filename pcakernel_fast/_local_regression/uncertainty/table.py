"""A table of distributions with piecewise-linear distribution functions on shared knots."""

import numpy as np

from pcakernel_fast._local_regression.uncertainty.inputs import Floats, Indices


class DistributionTable:
    """Row r has the probability `masses[r, j]` between `knots[j]` and `knots[j + 1]`.

    In the methods, `rows` is broadcast against the other argument, and NaN propagates.
    """

    def __init__(self, knots: Floats, masses: Floats) -> None:
        self._knots = knots
        cumulative = np.cumsum(masses, axis=1)
        self._densities = masses / cumulative[:, -1:] / np.diff(knots)
        self._cumulative = np.insert(cumulative / cumulative[:, -1:], 0, 0, axis=1)
        # With the rows offset from each other, one sorted search inverts any of them.
        self._offset_levels = (self._cumulative + 2 * np.arange(len(masses))[:, None]).ravel()
        self._tiled_knots = np.tile(knots, len(masses))

    def compute_cdf(self, rows: Indices, values: Floats) -> Floats:
        """Return the probability of at most `values`."""
        values = np.clip(values, self._knots[0], self._knots[-1])
        bins = self._find_bins(values)
        partial = self._densities[rows, bins] * (values - self._knots[bins])
        return np.minimum(self._cumulative[rows, bins] + partial, self._cumulative[rows, bins + 1])

    def compute_pdf(self, rows: Indices, values: Floats) -> Floats:
        """Return the density at `values`."""
        is_inside = (self._knots[0] <= values) & (values <= self._knots[-1])
        return self._densities[rows, self._find_bins(values)] * is_inside

    def compute_quantiles(self, rows: Indices, levels: Floats | float) -> Floats:
        """Return the quantiles at `levels`, which are clipped to [0, 1]."""
        return np.interp(np.clip(levels, 0, 1) + 2 * rows, self._offset_levels, self._tiled_knots)

    def find_modes(self) -> Floats:
        """Return the center of each row's densest bin."""
        bins = self._densities.argmax(axis=1)
        return (self._knots[bins] + self._knots[bins + 1]) / 2

    def fold_at_zero(self) -> DistributionTable:
        """Return the distributions of the absolute value."""
        knots = np.union1d(np.abs(self._knots), 0)
        rows = np.arange(len(self._cumulative))[:, None]
        cumulative = self.compute_cdf(rows, knots) - self.compute_cdf(rows, -knots)
        return DistributionTable(knots, np.maximum(np.diff(cumulative), 0))

    def _find_bins(self, values: Floats) -> Indices:
        return np.searchsorted(self._knots[1:-1], values, side="right")
