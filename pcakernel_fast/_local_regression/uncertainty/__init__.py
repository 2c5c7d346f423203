"""The conditional distribution of y around a regression, estimated from held-out residuals.

The model is independent of the smoother, which supplies a `Calibration` and `Estimates`:

    y = prediction + scale(x) sqrt(1 + variance_factor) z,

or y is a limit of its range, with a probability that depends on x. The scale, the distribution of
z and the probabilities of the limits are each tabulated on a grid over one or two features, which
cross-validation selects. A query therefore costs a few table lookups, whatever the training size.
"""

from pcakernel_fast._local_regression.uncertainty.inputs import Calibration, Estimates
from pcakernel_fast._local_regression.uncertainty.limits import TargetLimits, find_target_limits
from pcakernel_fast._local_regression.uncertainty.noise_model import NoiseModel, TooFewRowsError

__all__ = [
    "Calibration",
    "Estimates",
    "NoiseModel",
    "TargetLimits",
    "TooFewRowsError",
    "find_target_limits",
]
