"""`NoiseModel`: fits the scale, shape and limit probabilities of each output, and applies them."""

from dataclasses import replace

import numpy as np

from pcakernel_fast._local_regression.uncertainty.distribution import ConditionalDistribution
from pcakernel_fast._local_regression.uncertainty.extrapolation import InputRegion, ScoreRegion
from pcakernel_fast._local_regression.uncertainty.features import InputFeatures, OutputFeatures
from pcakernel_fast._local_regression.uncertainty.grid import FOLD_COUNT, Response, Sample
from pcakernel_fast._local_regression.uncertainty.inputs import (
    Calibration,
    Estimates,
    Floats,
    Indices,
)
from pcakernel_fast._local_regression.uncertainty.limits import TargetLimits
from pcakernel_fast._local_regression.uncertainty.scale import ScaleModel
from pcakernel_fast._local_regression.uncertainty.shape import ShapeModel
from pcakernel_fast._local_regression.uncertainty.weighted import (
    compute_mean,
    compute_spread,
    winsorize_sizes,
)
from pcakernel_fast._random import make_internal_generator

_MIN_SCALE = 1e-290
_MIN_RESIDUAL_CAP = 4


class TooFewRowsError(ValueError):
    """The training set has too few held-out residuals to estimate the noise."""


class NoiseModel:
    """Standard errors and conditional distributions, in the units of y, for k outputs.

    A query's result does not depend on the other queries, and is NaN where its estimate is.
    """

    def __init__(self, calibration: Calibration, limits: TargetLimits) -> None:
        calibration = _prepare_calibration(calibration)
        self._effective_count = calibration.weights.sum()
        self.output_count = calibration.targets.shape[1]
        folds = _assign_folds(calibration)
        inputs = InputFeatures(calibration.estimates, calibration.weights, folds)
        score_deviations = inputs.standard_deviations[: calibration.score_count]
        self._score_region = ScoreRegion(calibration, score_deviations)
        self._input_region = InputRegion(calibration)
        self._outputs = [
            _OutputModel(calibration, inputs, folds, output, lower, upper)
            for output, (lower, upper) in enumerate(zip(*limits, strict=True))
        ]

    def compute_standard_errors(self, estimates: Estimates) -> Floats:
        """Return the (m, k) standard errors of the predictions."""
        return np.stack([model.compute_standard_errors(estimates) for model in self._outputs], 1)

    def compute_intervals(self, estimates: Estimates, coverage: float) -> tuple[Floats, Floats]:
        """Return the (m, k) lower and upper ends of intervals for a new observation."""
        # n residuals cannot bound a new one with a probability above n / (n + 1).
        is_bounded = coverage * (1 + 1 / self._effective_count) <= 1 + 1e-12
        intervals = [
            distribution.compute_intervals(coverage)
            if is_bounded
            else distribution.compute_support()
            for distribution in self.build_distributions(estimates)
        ]
        lower, upper = np.stack(intervals, axis=2)
        return lower, upper

    def compute_quantiles(self, estimates: Estimates, levels: Floats) -> Floats:
        """Return the (m, k, levels) quantiles of a new observation."""
        distributions = self.build_distributions(estimates)
        return np.stack([each.compute_quantiles(levels[:, None]).T for each in distributions], 1)

    def build_distributions(self, estimates: Estimates) -> list[ConditionalDistribution]:
        """Return the conditional distributions of each output."""
        distances = (
            self._score_region.compute_distances(estimates),
            *self._input_region.compute_distances(estimates),
        )
        return [model.build_distribution(estimates, *distances) for model in self._outputs]


class _OutputModel:
    """The noise of one output."""

    def __init__(
        self,
        calibration: Calibration,
        inputs: InputFeatures,
        folds: Indices,
        output: int,
        lower: float,
        upper: float,
    ) -> None:
        self._output, self._lower, self._upper = output, lower, upper
        estimates, weights = calibration.estimates, calibration.weights
        targets = calibration.targets[:, output]
        residuals = targets - estimates.predictions[:, output]
        residuals /= np.sqrt(1 + estimates.variance_factors)
        # Each setting that was selected on these rows made their residuals smaller by about 1 / n.
        residuals *= 1 + calibration.selected_count / calibration.effective_count

        self._spread = compute_spread(targets, weights)
        magnitude = compute_mean(winsorize_sizes(np.abs(targets), weights), weights)
        rounding_error = np.finfo(float).eps * magnitude + _MIN_SCALE
        sizes = np.abs(residuals) + rounding_error
        capped = winsorize_sizes(sizes, weights)
        signed = np.sign(residuals) * capped / capped.max()
        self._features = OutputFeatures(inputs, calibration, output, signed, weights)
        sample = Sample(self._features.coordinates, folds, weights)

        self._scale = ScaleModel(sample, sizes)
        standardized = residuals / self._scale.held_out_scales
        # The cap grows with n, so that it bounds one row's effect but keeps heavy tails.
        cap = max(_MIN_RESIDUAL_CAP, np.sqrt(weights.sum()) / 3)
        self._deviation = np.sqrt(compute_mean(np.minimum(np.abs(standardized), cap) ** 2, weights))

        classes = np.select([targets <= lower, targets >= upper], [0, 1], 2)
        response = Response(sample, 1.0, classes, 3)
        self._limit_grid = response.select_grid()
        masses = response.fit_means(self._limit_grid)
        self._limit_masses = masses[:2] / masses.sum(axis=0)

        # If every target is on a limit, the shape has no mass and any rows can define it.
        is_interior = classes == classes.max()
        self._shape = ShapeModel(sample.take(is_interior), standardized[is_interior])

    def compute_standard_errors(self, estimates: Estimates) -> Floats:
        coordinates = self._features.transform(estimates, self._scale.keys)
        scales = self._scale.compute_scales(coordinates)
        return self._deviation * scales * np.sqrt(estimates.variance_factors)

    def build_distribution(
        self,
        estimates: Estimates,
        score_distances: Floats,
        relative_input_distances: Floats | float,
        input_distances: Floats | float,
    ) -> ConditionalDistribution:
        keys = [*self._scale.keys, *self._shape.grid.keys, *self._limit_grid.keys]
        coordinates = self._features.transform(estimates, keys)
        scales = self._scale.compute_scales(coordinates) * np.sqrt(1 + estimates.variance_factors)
        widening = scales * relative_input_distances
        widening = widening.clip(max=self._spread * input_distances)
        scales += widening.clip(min=self._spread * score_distances)
        centers = estimates.predictions[:, self._output]
        limit_cells = self._limit_grid.find_cells(coordinates, len(centers))
        return ConditionalDistribution(
            centers,
            np.where(np.isnan(centers), np.nan, scales),
            self._shape,
            self._shape.grid.find_cells(coordinates, len(centers)),
            self._lower,
            self._upper,
            *self._limit_masses.take(limit_cells, axis=1),
        )


def _prepare_calibration(calibration: Calibration) -> Calibration:
    """Drop the rows without an estimate, and make the weights count independent observations."""
    estimates = calibration.estimates
    is_valid = ~np.isnan(estimates.predictions[:, 0] + estimates.variance_factors)
    groups = np.arange(len(is_valid)) if calibration.groups is None else calibration.groups
    labels, groups = np.unique_inverse(groups[is_valid])
    if len(labels) < 2:
        raise TooFewRowsError(
            "too few training rows to estimate the noise: at least 2 independent rows or groups "
            f"must have a held-out prediction, but {len(labels)} do"
        )
    weights = calibration.weights[is_valid] / calibration.weights[is_valid].sum()
    count = min(calibration.effective_count, 1 / np.sum(weights**2))
    return replace(
        calibration,
        estimates=estimates.take(is_valid),
        targets=calibration.targets[is_valid],
        weights=count * weights,
        groups=groups,
    )


def _assign_folds(calibration: Calibration) -> Indices:
    """Assign whole groups to random folds, independently of the order of the rows."""
    groups = np.asarray(calibration.groups)
    columns = (calibration.estimates.features[:, 0], calibration.targets[:, 0])
    order = np.lexsort(columns)
    first_positions = np.unique(groups[order], return_index=True)[1]
    folds = np.empty(len(first_positions), dtype=np.intp)
    permutation = make_internal_generator("noise folds").permutation(len(folds))
    folds[np.argsort(first_positions)] = permutation % FOLD_COUNT
    return folds[groups]
