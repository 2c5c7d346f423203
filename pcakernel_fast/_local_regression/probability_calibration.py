"""Calibration of class probabilities: p -> (factor p + smoothing)^exponent, normalised.

Smoothing removes exact zeros. The exponent undoes the flattening by a wide ball, or the noise of a
narrow one. Only a rare class has a factor other than 1: where it is separable, a ball that suits
the other classes dilutes it. The order of the other classes does not change.
"""

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import minimize

from pcakernel_fast._local_regression.targets import Floats

# The logarithms of the exponent and of the smoothing lie within these bounds.
_LOG_BOUNDS = np.log([(0.3, 20.0), (1e-6, 5.0)])
_MAX_LOG_FACTOR = 12.0
# Where the data cannot tell, a factor's logarithm stays within about this distance of 0.
_LOG_FACTOR_SCALE = 2.0
# More rare classes than this share one factor.
_MAX_FACTOR_COUNT = 32

type ProbabilityCalibration = tuple[float, float, tuple[float, ...]]


def calibrate_probabilities(
    probabilities: Floats, rarities: Floats, calibration: ProbabilityCalibration
) -> Floats:
    """Return the calibrated (m, classes) `probabilities`.

    `rarities` divide the smoothing. They are infinite for a class without weight, which keeps 0.
    """
    exponent, smoothing, factors = calibration
    values = probabilities * factors + smoothing / rarities
    values = (values / values.max(axis=1, keepdims=True)) ** exponent
    return values / values.sum(axis=1, keepdims=True)


def fit_probability_calibration(
    probabilities: Floats,
    labels: NDArray[np.intp],
    weights: Floats,
    priors: Floats,
    rarities: Floats,
) -> ProbabilityCalibration:
    """Return the calibration of least log loss on held-out `probabilities`."""
    weights, is_present = weights / weights.sum(), priors > 0
    # As in Platt's scaling, one imaginary row of a random class keeps separable data finite.
    row_weight = np.median(weights)
    expected = np.outer(weights, priors) * row_weight
    expected[np.arange(len(labels)), labels] += weights
    expected, probabilities = expected[:, is_present], probabilities[:, is_present]
    row_totals, rarities = expected.sum(axis=1), rarities[is_present]
    # The parameter of each class's factor; 0 stands for a fixed factor of 1.
    indices = np.minimum(np.cumsum(rarities > 1), _MAX_FACTOR_COUNT) * (rarities > 1)
    penalty = row_weight / _LOG_FACTOR_SCALE**2

    def compute_loss_and_gradient(logs: Floats) -> tuple[float, Floats]:
        exponent, smoothing = np.exp(logs[:2])
        scaled = probabilities * np.exp(np.append(0, logs[2:]))[indices]
        values = scaled + smoothing / rarities
        log_values = np.log(values / values.max(axis=1, keepdims=True))
        powers = np.exp(exponent * log_values)
        totals = powers.sum(axis=1)
        residuals = exponent * (powers * (row_totals / totals)[:, None] - expected)
        loss = (row_totals * np.log(totals)).sum() - exponent * (expected * log_values).sum()
        factor_slopes = (residuals * scaled / values).sum(axis=0)
        gradient = np.array([(residuals * log_values).sum(), -factor_slopes.sum()])
        factor_gradient = np.bincount(indices, factor_slopes)[1:] + penalty * logs[2:]
        loss += penalty * np.square(logs[2:]).sum() / 2
        return loss / row_weight**0.5, np.append(gradient, factor_gradient) / row_weight**0.5

    start = np.append(np.log([1.5, 0.05]), np.zeros(indices.max()))
    bounds = [*_LOG_BOUNDS, *[(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)] * indices.max()]
    result = minimize(compute_loss_and_gradient, start, jac=True, method="SLSQP", bounds=bounds)
    # Rounding keeps the result independent of the last bits of the input.
    exponent, smoothing, *values = np.exp(result.x.round(2)).tolist()
    factors = np.ones(len(priors))
    factors[is_present] = np.append(1, values)[indices]
    return exponent, smoothing, tuple(factors.tolist())
