"""The choice of bandwidth, sensitivity and metric by held-out log-likelihood.

The search runs on a sample of bounded size. A more flexible candidate replaces a simpler one only
if its gain exceeds the noise of the comparison. For more points than the sample holds, the
bandwidth then shrinks at the asymptotic rate, and is checked on a much larger sample.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pcakernel_fast._density_estimation.adaptive import Pilot
from pcakernel_fast._density_estimation.coordinates import Coordinates
from pcakernel_fast._density_estimation.domain import Domain
from pcakernel_fast._density_estimation.observations import (
    Observations,
    Summary,
    compute_location_scale,
    compute_quantile,
)
from pcakernel_fast._density_estimation.validation import Validator, draw_sample
from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast.sums import Kernel

# Observations that choose the bandwidths and the metric, and those of the final check.
SAMPLE_SIZE, _METRIC_SAMPLE_SIZE = 4000, 1500
_CHECK_SAMPLE_SIZE, _CHECK_QUERIES = 60_000, 500
# The ratio of successive bandwidths, and the most steps in one direction.
_STEP, _MAX_STEPS = 2**0.5, 80
# The widest bandwidth, over the optimum for a normal law of the same spread.
_MAX_REFERENCE_RATIO = 1.5
# A kernel with this standard deviation, in grid steps, leaves a ripple below 1%.
_GRID_DEVIATION = 0.55
# The total log-likelihood gains this much for each unit of log bandwidth. Cross-validation errs
# mostly toward narrow bandwidths, which this prior offsets.
_SMOOTHNESS_PRIOR = 3.0
# Standard errors by which a candidate must win: on the sample, and against the extrapolation.
_SEARCH_ERRORS, _CHECK_ERRORS = 1.0, 3.0
# Nats per row that narrower kernels may lose before the check stops trying them.
_MAX_VALLEY_LOSS = 0.05
# Replaces a sensitivity of 0 where one bandwidth misses remote points or blurs a point mass.
_MIN_SENSITIVITY = 0.125
# Reflection flattens a slope at an edge, in proportion to the slope of density times squared
# bandwidth. This sensitivity cancels that in one dimension, which the likelihood hardly notices.
_EDGE_SENSITIVITY = 0.5
# The metric is refined for up to this many columns, in at most this many steps of each kind.
_MAX_REFINED_DIM, _MAX_METRIC_STEPS = 5, 6


class Candidate(NamedTuple):
    """A setting, with its log density at each validation query."""

    coordinates: Coordinates
    sensitivity: float
    bandwidth: float
    log_densities: FloatArray
    # Bandwidths that were tried, as multiples of `bandwidth`, and their errors.
    errors: dict[float, float]


def select_settings(
    summary: Summary,
    coordinates: Coordinates,
    is_metric_free: bool,
    sensitivities: list[float],
    domain: Domain | None,
    kernel: Kernel,
    n_threads: int | None,
) -> Candidate:
    """Return the best setting for all observations, among the ascending `sensitivities`."""
    if summary.point_mass_fractions.any() and len(sensitivities) > 1:
        sensitivities = [max(value, _MIN_SENSITIVITY) for value in sensitivities]
    create_search = partial(_Search, summary.observations, domain, kernel, n_threads)
    dim = len(coordinates.origin)
    if is_metric_free and 1 < dim <= _MAX_REFINED_DIM:
        search = create_search(coordinates, _METRIC_SAMPLE_SIZE)
        coordinates = search.optimize_metric(search.optimize_sensitivity(sensitivities)).coordinates
    search = create_search(coordinates, SAMPLE_SIZE)
    return search.extrapolate(
        search.optimize_sensitivity(sensitivities), is_metric_free and dim > 1
    )


class _Search:
    """The search on one sample of the observations, with a pilot in the given coordinates."""

    def __init__(
        self,
        observations: Observations,
        domain: Domain | None,
        kernel: Kernel,
        n_threads: int | None,
        coordinates: Coordinates,
        sample_size: int,
    ) -> None:
        self._observations, self._coordinates, self._domain = observations, coordinates, domain
        self._sample = sample = draw_sample(observations, sample_size)[0]
        self._dim, self._size = sample.points.shape[1], sample.compute_effective_size()
        self._deviation = float(np.exp(kernel.log_variance(self._dim) / 2))
        self._validator = Validator(
            sample, sample, np.arange(len(sample.points)), coordinates, domain, kernel, n_threads
        )
        self._pilot = Pilot(sample, coordinates, domain, n_threads)

    def _prepare(
        self, coordinates: Coordinates, sensitivity: float, bandwidth: float
    ) -> Callable[..., FloatArray]:
        levels = sensitivity * self._pilot.sample_levels if sensitivity else None
        return self._validator.prepare(coordinates, levels, bandwidth)

    def _find_grid_bandwidths(self, coordinates: Coordinates) -> FloatArray:
        """Return, for each column, the bandwidth that hides its rounding."""
        sample = self._sample
        steps = [compute_quantile(column, sample.weights, 0.5) for column in sample.resolutions.T]
        return _GRID_DEVIATION * np.array(steps) / coordinates.compute_extents() / self._deviation

    def _find_max_bandwidth(self, coordinates: Coordinates) -> float:
        scores = coordinates.transform(self._sample.points)
        spreads = [compute_location_scale(column, self._sample.weights)[1] for column in scores.T]
        reference = np.hypot.reduce(spreads) / np.sqrt(self._dim) / self._deviation
        reference *= (4 / (self._dim + 2) / self._size) ** (1 / (self._dim + 4))
        return max(_MAX_REFERENCE_RATIO * reference, self._find_grid_bandwidths(coordinates).max())

    def _optimize_bandwidth(
        self, coordinates: Coordinates, sensitivity: float, start: float
    ) -> Candidate:
        """Return the local optimum that steps from the bandwidth `start` lead to."""
        max_bandwidth = self._find_max_bandwidth(coordinates)
        start = min(start, max_bandwidth)
        max_step = np.log(max_bandwidth / start) / np.log(_STEP)
        compute_log_densities = self._prepare(coordinates, sensitivity, start)
        prior = _SMOOTHNESS_PRIOR * float(np.log(_STEP)) / self._validator.size
        values: dict[int, FloatArray] = {}

        def compute_objective(step: int) -> float:
            if step not in values:
                values[step] = compute_log_densities(start * _STEP**step)
            return self._validator.compute_mean(values[step]) + prior * step

        best = 0
        while best > -_MAX_STEPS and compute_objective(best - 1) > compute_objective(best):
            best -= 1
        while best + 1 <= max_step and compute_objective(best + 1) > compute_objective(best):
            best += 1
        below, center, above = (compute_objective(best + step) for step in (-1, 0, 1))
        curvature = 2 * center - below - above
        shift = (above - below) / (2 * curvature) if curvature > 0 else np.sign(above - below)
        shift = float(np.clip(shift, -1, min(1, max_step - best)))

        # Each query's log density is interpolated by the same parabola as the objective.
        lower, middle, upper = (values[best + step] for step in (-1, 0, 1))
        log_densities = middle + shift * (upper - lower + shift * (upper + lower - 2 * middle)) / 2
        optimum = best + shift
        errors = {
            _STEP ** (step - optimum): prior * optimum - compute_objective(step)
            for step in values
            if step <= max_step
        }
        errors[1.0] = -self._validator.compute_mean(log_densities)
        return Candidate(coordinates, sensitivity, start * _STEP**optimum, log_densities, errors)

    def _is_dense_at_edge(self) -> bool:
        """Return whether points of more than the typical density lie at a reflecting edge."""
        if self._domain is None:
            return False
        lower, upper, is_periodic = self._domain
        points = self._sample.points[self._pilot.sample_levels < 0]
        distances = np.minimum(points - lower, upper - points) / self._coordinates.compute_extents()
        return bool((distances[:, ~is_periodic] < self._pilot.radius / 4).any())

    def _is_better(self, log_densities: FloatArray, incumbent: Candidate) -> bool:
        differences = log_densities - incumbent.log_densities
        gain = self._validator.compute_lower_bound(differences, _SEARCH_ERRORS)
        return gain * self._validator.size > 1  # One nat for the free parameter, as in the AIC.

    def optimize_sensitivity(self, sensitivities: list[float]) -> Candidate:
        """Return the best of the ascending `sensitivities`, each at its own best bandwidth."""
        coordinates, start = self._coordinates, self._pilot.radius / self._deviation / 4
        if len(sensitivities) > 1 and self._is_dense_at_edge():
            sensitivities = [value for value in sensitivities if value >= _EDGE_SENSITIVITY]
        best = previous = self._optimize_bandwidth(coordinates, sensitivities[0], start)
        for sensitivity in sensitivities[1:]:
            latest = self._optimize_bandwidth(coordinates, sensitivity, previous.bandwidth)
            if self._is_better(latest.log_densities, best):
                best = latest
            elif self._validator.compute_mean(latest.log_densities - previous.log_densities) < 0:
                break
            previous = latest
        is_fixed_by_choice = best.sensitivity == 0 and len(sensitivities) > 1
        if is_fixed_by_choice and not self._validator.covers_queries(best.log_densities):
            return self._optimize_bandwidth(coordinates, _MIN_SENSITIVITY, best.bandwidth)
        return best

    def optimize_metric(self, best: Candidate) -> Candidate:
        """Return `best`, or a better candidate with another metric of the same determinant."""
        candidate = self._optimize_bandwidth(
            self._whiten_points(best.coordinates), best.sensitivity, best.bandwidth
        )
        if self._is_better(candidate.log_densities, best):
            best = candidate
        for _ in range(_MAX_METRIC_STEPS):
            coordinates = self._whiten_gradients(best)
            candidate = self._optimize_bandwidth(coordinates, best.sensitivity, best.bandwidth)
            if not self._is_better(candidate.log_densities, best):
                break
            best = candidate
        for is_column in np.eye(self._dim, dtype=bool):
            narrower = self._repeat_stretch(best, np.where(is_column, 0.5, 1))
            is_improved = narrower is not best
            best = (
                narrower if is_improved else self._repeat_stretch(best, np.where(is_column, 2.0, 1))
            )
        return best

    def _repeat_stretch(self, best: Candidate, factors: FloatArray) -> Candidate:
        """Stretch the kernels of `best` by `factors` for as long as that improves it."""
        for _ in range(_MAX_METRIC_STEPS):
            candidate = _stretch_kernels(best, factors)
            log_densities = self._prepare(*candidate[:3])(candidate.bandwidth)
            if not self._is_better(log_densities, best):
                break
            best = candidate._replace(log_densities=log_densities)
        return best

    def _whiten_points(self, coordinates: Coordinates) -> Coordinates:
        """Return coordinates in which the points, with remote ones drawn in, are uncorrelated."""
        scores, weights = coordinates.transform(self._sample.points), self._sample.weights
        lengths = np.asarray(np.hypot.reduce(scores, axis=1, initial=0))
        limit = 2 * compute_quantile(lengths[lengths > 0], weights[lengths > 0], 0.75)
        scores = scores / np.maximum(lengths, limit)[:, None]
        scores -= np.average(scores, axis=0, weights=weights)
        return coordinates.compose_power(scores, weights, -0.5, 1e-14)

    def _whiten_gradients(self, candidate: Candidate) -> Coordinates:
        """Return coordinates in which the log density is about equally steep in all directions.

        For a normal law, or a mixture of equal ones far apart, that whitens each component.
        """
        coordinates, sensitivity, bandwidth = candidate[:3]
        compute_log_densities = self._prepare(coordinates, sensitivity, bandwidth)
        levels = sensitivity * self._pilot.sample_levels[self._validator.query_owners]
        lengths = bandwidth * self._deviation * np.exp2(levels) / 2
        directions = coordinates.invert_offsets(np.eye(self._dim))
        shifted = [compute_log_densities(bandwidth, np.outer(lengths, one)) for one in directions]
        slopes = np.transpose(shifted - compute_log_densities(bandwidth))
        # A bounded weight keeps the steep slopes of isolated queries from dominating.
        squares = np.square(slopes).sum(axis=1)
        weights = self._validator.query_weights / (squares + (squares.mean() or 1))
        return coordinates.compose_power(slopes, weights, 0.5, 1e-2)

    def extrapolate(self, best: Candidate, is_metric_free: bool) -> Candidate:
        """Return `best` with its bandwidth adjusted from the sample to all observations."""
        if self._sample is self._observations:
            return best
        ratio = min(1, self._size / self._observations.compute_effective_size())
        min_factors = self._find_grid_bandwidths(best.coordinates) / best.bandwidth
        factors = np.clip(min_factors, ratio ** (1 / (self._dim + 4)), 1)
        if is_metric_free:
            return _stretch_kernels(best, factors)
        return best._replace(bandwidth=best.bandwidth * float(factors.max()))


def _stretch_kernels(candidate: Candidate, factors: FloatArray) -> Candidate:
    """Return `candidate` with its kernels stretched along each column by `factors`."""
    mean_factor = float(np.exp(np.log(factors).mean()))
    coordinates = candidate.coordinates
    matrix = (coordinates.matrix.T * (mean_factor / factors)).T
    return candidate._replace(
        coordinates=Coordinates(coordinates.origin, matrix),
        bandwidth=candidate.bandwidth * mean_factor,
    )


def check_extrapolation(
    observations: Observations,
    best: Candidate,
    levels: FloatArray | None,
    domain: Domain | None,
    kernel: Kernel,
    n_threads: int | None,
) -> float:
    """Return the bandwidth of `best`, or a narrower one that is clearly better on more data.

    That finds structure too fine for the search's sample to show.
    """
    bandwidth = best.bandwidth
    if len(observations.points) <= 2 * SAMPLE_SIZE:
        return bandwidth
    observations, indices = draw_sample(observations, _CHECK_SAMPLE_SIZE)
    levels = None if levels is None else levels[indices]
    sample, indices = draw_sample(observations, _CHECK_QUERIES)
    validator = Validator(
        observations, sample, indices, best.coordinates, domain, kernel, n_threads
    )
    compute_log_densities = validator.prepare(best.coordinates, levels, bandwidth)
    incumbent = compute_log_densities(bandwidth)
    for step in range(1, _MAX_STEPS // 2):
        log_densities = compute_log_densities(best.bandwidth / 2**step)
        differences = log_densities - incumbent
        if validator.compute_lower_bound(differences, _CHECK_ERRORS) > 0:
            bandwidth, incumbent = best.bandwidth / 2**step, log_densities
        elif validator.compute_mean(differences) < -_MAX_VALLEY_LOSS:
            break
    return bandwidth


def compare_bandwidths(
    observations: Observations,
    bandwidths: list[float],
    coordinates: Coordinates,
    levels: FloatArray | None,
    domain: Domain | None,
    kernel: Kernel,
    n_threads: int | None,
) -> tuple[float, dict[float, float]]:
    """Return the best of `bandwidths`, and the error of each on all observations."""
    sample, indices = draw_sample(observations, SAMPLE_SIZE)
    validator = Validator(observations, sample, indices, coordinates, domain, kernel, n_threads)
    scale = float(np.ptp(coordinates.transform(observations.points), axis=0).max())
    compute_log_densities = validator.prepare(coordinates, levels, float(np.median(bandwidths)))
    # Far outside the scale of the data the errors are all equal, and the nearest entry wins.
    clipped = np.clip(bandwidths, 1e-60 * scale, 1e60 * scale)
    errors = [-validator.compute_mean(compute_log_densities(one)) for one in clipped]
    distances = np.abs(np.log(bandwidths) - np.log(scale))
    return bandwidths[np.lexsort((distances, errors))[0]], dict(
        zip(bandwidths, errors, strict=True)
    )
