"""The conditional distributions of one output at a batch of queries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcakernel_fast._local_regression.uncertainty.inputs import Floats, Indices
from pcakernel_fast._local_regression.uncertainty.shape import ShapeModel

_MIN_MASS = 1e-12


@dataclass(frozen=True)
class ConditionalDistribution:
    """Point masses at the two limits, and a location-scale distribution truncated to them.

    The arrays have one entry for each query. Every result is NaN where `centers` or `scales` is.
    """

    centers: Floats
    scales: Floats
    shape: ShapeModel
    cells: Indices
    lower: float
    upper: float
    lower_masses: Floats
    upper_masses: Floats

    def compute_cdf(self, values: Floats) -> Floats:
        """Return the probability of at most `values`."""
        start, length = self._truncation
        fractions = np.clip((self._compute_shape_cdf(values) - start) / length, 0, 1)
        cdf = np.minimum(self.lower_masses + self._interior_masses * fractions, 1)
        return np.maximum(cdf * (values >= self.lower), values >= self.upper)

    def compute_pdf(self, values: Floats) -> Floats:
        """Return the density of the continuous part at `values`."""
        densities = self.shape.smoothed_table.compute_pdf(self.cells, self._standardize(values))
        is_inside = (self.lower <= values) & (values <= self.upper)
        return densities * is_inside * self._interior_masses / self._truncation[1] / self.scales

    def compute_quantiles(self, levels: Floats | float) -> Floats:
        """Return the quantiles at `levels`, which are broadcast against the queries."""
        start, length = self._truncation
        fractions = (levels - self.lower_masses) / np.maximum(self._interior_masses, _MIN_MASS)
        offsets = self.shape.smoothed_table.compute_quantiles(
            self.cells, start + length * fractions
        )
        if self.lower > -np.inf:
            offsets[fractions <= 0] = -np.inf
        if self.upper < np.inf:
            offsets[fractions >= 1] = np.inf
        return self._restore(offsets)

    def compute_modes(self) -> Floats:
        """Return the densest value, or a limit with more mass than one scale around that value."""
        modes = self._restore(self.shape.smoothed_table.find_modes()[self.cells])
        left, right = (self._compute_shape_cdf(modes + step * self.scales) for step in (-0.5, 0.5))
        masses = self._interior_masses * np.minimum((right - left) / self._truncation[1], 1)
        limits = np.where(self.lower_masses >= self.upper_masses, self.lower, self.upper)
        return np.where(np.maximum(self.lower_masses, self.upper_masses) > masses, limits, modes)

    def compute_intervals(self, coverage: float) -> Floats:
        """Return the (2, m) shortest intervals that are centered or that end at a limit.

        They contain the center, and a new observation with probability `coverage`.
        """
        levels = coverage / np.maximum(self._interior_masses, _MIN_MASS)
        radii = self.shape.absolute_table.compute_quantiles(self.cells, levels)
        radii[levels >= 1] = np.inf
        intervals = self._restore(np.array([-radii, radii]))
        centers = self._restore(0.0)
        for limit, level in ((self.lower, coverage), (self.upper, 1 - coverage)):
            if np.isfinite(limit):
                ends = np.array(
                    [np.full_like(centers, limit), centers, self.compute_quantiles(level)]
                )
                candidates = np.array([ends.min(axis=0), ends.max(axis=0)])
                is_shorter = np.diff(candidates, axis=0) < np.diff(intervals, axis=0)
                intervals = np.where(is_shorter, candidates, intervals)
        return intervals

    def compute_support(self) -> Floats:
        """Return the (2, m) limits."""
        return self._restore(np.array([[-np.inf], [np.inf]]))

    @cached_property
    def _interior_masses(self) -> Floats:
        return np.maximum(1 - self.lower_masses - self.upper_masses, 0)

    @cached_property
    def _truncation(self) -> tuple[Floats | float, Floats | float]:
        """The shape's probabilities below the lower limit and between the limits."""
        start = self._compute_shape_cdf(self.lower) if self.lower > -np.inf else 0.0
        stop = self._compute_shape_cdf(self.upper) if self.upper < np.inf else 1.0
        return start, np.maximum(stop - start, _MIN_MASS)

    def _compute_shape_cdf(self, values: Floats | float) -> Floats:
        return self.shape.smoothed_table.compute_cdf(self.cells, self._standardize(values))

    def _standardize(self, values: Floats | float) -> Floats:
        with np.errstate(over="ignore"):
            return (values - self.centers) / self.scales

    def _restore(self, offsets: Floats | float) -> Floats:
        return np.clip(self.centers + self.scales * offsets, self.lower, self.upper)
