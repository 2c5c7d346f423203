"""The local distribution of the standardized residuals, whose mean absolute value is about 1."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from pcakernel_fast._local_regression.uncertainty.grid import Response, Sample
from pcakernel_fast._local_regression.uncertainty.inputs import Floats
from pcakernel_fast._local_regression.uncertainty.table import DistributionTable
from pcakernel_fast._local_regression.uncertainty.weighted import compute_quantiles

# The grid is selected by the likelihood of these few classes, which has less variance.
_CLASS_LEVELS = (0.04, 0.14, 0.3, 0.5, 0.7, 0.86, 0.96)
_BIN_LEVELS = np.sin(np.linspace(0, np.pi / 2, 65)) ** 2  # Denser in the tails.
# Bins beyond each extreme residual, of doubling width and halving probability.
_TAIL_OFFSETS = np.cumsum(0.25 * 2.0 ** np.arange(7))
_TAIL_MASSES = 0.5 ** np.arange(1, 8)
_DECIMALS = 9
_MAX_RESIDUAL = 1e12
_BANDWIDTHS = 0.6 ** np.arange(8)
# A bin's bandwidth is at most this multiple of the width of the adjacent probability window.
_MAX_BANDWIDTH_RATIO = 4
_WINDOW_MASS = 0.1
_KERNEL_CUTOFF = 30
_MIN_MASS = 1e-9
_UNIFORM_KNOT_COUNT = 65


class ShapeModel:
    """A histogram of `residuals` for each cell of `grid`.

    A new residual exceeds all n observed ones with probability 1 / (n + 1), as in conformal
    prediction, so the histograms have tails of that mass.
    """

    def __init__(self, sample: Sample, residuals: Floats) -> None:
        weights = sample.weights
        residuals = np.clip(residuals, -_MAX_RESIDUAL, _MAX_RESIDUAL).round(_DECIMALS)
        classes = np.searchsorted(compute_quantiles(residuals, weights, _CLASS_LEVELS), residuals)
        self.grid = Response(sample, 1.0, classes, len(_CLASS_LEVELS) + 1).select_grid()

        edges = np.unique(compute_quantiles(residuals, weights, _BIN_LEVELS).round(_DECIMALS))
        edges = np.insert(edges, 0, edges[0] - 10.0**-_DECIMALS * max(1, abs(edges[0])))
        bins = np.searchsorted(edges[1:-1], residuals) + len(_TAIL_OFFSETS)
        self._edges = np.r_[edges[0] - _TAIL_OFFSETS[::-1], edges, edges[-1] + _TAIL_OFFSETS]
        self._sample, self._bins = sample, bins
        self._response = Response(sample, 1.0, bins, len(self._edges) - 1)
        self._masses = self._add_tails(self._response.fit_means(self.grid))

    @cached_property
    def absolute_table(self) -> DistributionTable:
        """The distribution of the absolute value. It is not smoothed, which would widen it."""
        return DistributionTable(self._edges, self._masses).fold_at_zero()

    @cached_property
    def smoothed_table(self) -> DistributionTable:
        """The histograms after kernel smoothing, with the bandwidth of best held-out likelihood."""
        sample = self._sample
        indices = sample.folds, sample.get_bins(self.grid)[0], self._bins
        held_out = self._add_tails(self._response.fit_held_out_means(self.grid))

        def compute_loss(bandwidth: float) -> float:
            masses = held_out @ self._compute_transitions(bandwidth, self._edges)
            return -np.sum(sample.weights * np.log(masses[indices] + np.finfo(float).tiny))

        bandwidth = min(_BANDWIDTHS, key=compute_loss)
        # Bins of equal probability are wide between two modes, where uniform knots add resolution.
        lower, upper = np.interp([0.01, 0.99], self._pooled_cdf, self._edges)
        uniform_knots = np.linspace(lower - 1, upper + 1, _UNIFORM_KNOT_COUNT)
        knots = np.union1d(self._edges, uniform_knots.round(_DECIMALS))
        masses = np.einsum("cb,bk->ck", self._masses, self._compute_transitions(bandwidth, knots))
        return DistributionTable(knots, masses)

    @cached_property
    def _pooled_cdf(self) -> Floats:
        masses = np.bincount(self._bins, self._sample.weights, len(self._edges) - 1)
        return np.r_[0, masses.cumsum() / masses.sum()]

    def _add_tails(self, means: Floats) -> Floats:
        """Convert (..., bins, cells) means to (..., cells, bins) probabilities with tails."""
        masses = np.swapaxes(means, -1, -2)
        masses = masses / masses.sum(axis=-1, keepdims=True)
        tail = _TAIL_MASSES / (2 * self._sample.weights.sum())
        masses[..., : len(tail)], masses[..., -len(tail) :] = tail[::-1], tail
        return masses

    def _compute_transitions(self, bandwidth: float, knots: Floats) -> Floats:
        """Return the fraction of each bin's mass that smoothing moves between adjacent `knots`."""
        edges, cdf = self._edges, self._pooled_cdf
        centers, levels = (edges[1:] + edges[:-1]) / 2, (cdf[1:] + cdf[:-1]) / 2
        windows = np.minimum(
            np.interp(levels + _WINDOW_MASS, cdf, edges, right=np.inf) - centers,
            centers - np.interp(levels - _WINDOW_MASS, cdf, edges, left=-np.inf),
        )
        # The cap preserves a point mass, such as the zero residuals of a region without noise.
        bandwidths = np.minimum(bandwidth, _MAX_BANDWIDTH_RATIO * windows)
        # Data sharpening: half a mean-shift step cancels the widening that smoothing causes.
        offsets = centers - centers[:, None]
        weights = np.diff(cdf) * np.exp(
            -0.5 * np.minimum(np.abs(offsets) / bandwidths[:, None], _KERNEL_CUTOFF) ** 2
        )
        centers = centers + (weights * offsets).sum(axis=1) / (weights.sum(axis=1) + _MIN_MASS) / 2
        deviations = np.hypot(bandwidths, np.diff(edges) / np.sqrt(12))
        fractions = np.diff(ndtr((knots - centers[:, None]) / deviations[:, None]))
        return fractions / fractions.sum(axis=1, keepdims=True)
