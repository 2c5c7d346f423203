"""Widens the scale for queries outside the region that the calibration rows cover.

No residual shows the error there, so two Lipschitz assumptions bound it. Along the scores, y
changes by at most its spread over the spread of a score. Along a direction that the model ignores,
it changes by at most the noise over that direction's spread, or the residuals would be larger.
"""

import numpy as np

from pcakernel_fast._engine.matrices import compute_eigenpairs, multiply, multiply_transposed
from pcakernel_fast._local_regression.uncertainty.inputs import Calibration, Estimates, Floats
from pcakernel_fast._local_regression.uncertainty.weighted import compute_quantiles

# A query extrapolates where its distances exceed these quantiles of the training rows' distances.
_SCORE_LEVEL, _INPUT_LEVEL = 0.99, 0.999
# The least spread of a direction of the standardized input.
_MIN_INPUT_SPREAD = 1e-3


class ScoreRegion:
    """The rows that are as near to the training rows and to the subspace as training rows are."""

    def __init__(self, calibration: Calibration, score_deviations: Floats) -> None:
        estimates, weights = calibration.estimates, calibration.weights
        self._max_nearest_distance, self._max_residual = (
            compute_quantiles(distances, weights, _SCORE_LEVEL)
            for distances in (estimates.nearest_distances, estimates.subspace_residuals)
        )
        self._max_residual *= _compute_inflation(calibration, calibration.score_count)
        self._unit = np.hypot.reduce(score_deviations) / np.sqrt(len(score_deviations)) or np.inf

    def compute_distances(self, estimates: Estimates) -> Floats:
        """Return each query's distance to the region, in units of the spread of a score."""
        along = np.maximum(estimates.nearest_distances - self._max_nearest_distance, 0)
        across = np.maximum(estimates.subspace_residuals - self._max_residual, 0)
        return (along + across) / self._unit


class InputRegion:
    """An ellipsoid around the standardized input, which has the directions that a metric drops."""

    def __init__(self, calibration: Calibration) -> None:
        scores, residuals = (
            calibration.estimates.input_scores,
            calibration.estimates.input_residuals,
        )
        self._whitening = None
        # With fewer rows, the covariance is too uncertain to tell new rows from distant ones.
        if scores is None or calibration.weights.sum() < 2 * (scores.shape[1] + 1):
            return
        weights = calibration.weights / calibration.weights.sum()
        self._mean = np.einsum("i,ij->j", weights, scores)
        centered = scores - self._mean
        variances, axes = compute_eigenpairs(
            multiply_transposed(centered * weights[:, None], centered)
        )
        self._unit = np.sqrt(max(variances[0], 1))
        self._whitening = axes / np.sqrt(np.maximum(variances, _MIN_INPUT_SPREAD**2))
        inflation = _compute_inflation(calibration, scores.shape[1])
        norms = _compute_norms(multiply(centered, self._whitening))
        self._max_norm = max(inflation * float(compute_quantiles(norms, weights, _INPUT_LEVEL)), 1)
        if residuals is not None:
            limit = inflation * float(compute_quantiles(residuals, weights, _INPUT_LEVEL))
            self._max_residual = max(limit, _MIN_INPUT_SPREAD * self._unit)

    def compute_distances(self, estimates: Estimates) -> tuple[Floats | float, Floats | float]:
        """Return each query's distance to the region, in units of its radius and of a spread."""
        if self._whitening is None or estimates.input_scores is None:
            return 0.0, 0.0
        centered = estimates.input_scores - self._mean
        ratios = _compute_norms(multiply(centered, self._whitening)) / self._max_norm
        lengths = _compute_norms(centered)
        if estimates.input_residuals is not None:
            ratios = np.maximum(ratios, estimates.input_residuals / self._max_residual)
            lengths += estimates.input_residuals
        ratios = np.maximum(ratios, 1)
        return ratios - 1, lengths * (1 - 1 / ratios) / self._unit


def _compute_norms(rows: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _compute_inflation(calibration: Calibration, dimension: int) -> float:
    """Return how much farther new rows lie than those to which `dimension` axes were fitted."""
    count = calibration.effective_count
    return count / max(count - dimension - 1, 1)
