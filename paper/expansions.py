"""Expected values at a finite n, derived from the true distribution without sampling curves.

The paper gives limits. These textbook formulas distinguish slow convergence from a defect.
"""

import math
from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from scipy.stats import qmc

from pcakernel_fast import Kernel
from pcakernel_fast.theory import kernel_moment


def compute_cramer_rate(sample, level):
    """Return I, where the mean of n draws deviates to `level` with probability near e^(-nI)."""

    def compute_chernoff_exponent(tilt):
        return logsumexp(tilt * (sample - level)) - np.log(len(sample))

    return -minimize_scalar(compute_chernoff_exponent).fun


def predict_projector_error(eigenvalues, dim, n):
    """Return the mean squared Hilbert-Schmidt error, to first order, for independent scores."""
    kept, rest = eigenvalues[:dim, None], eigenvalues[dim:]
    return 2 / n * np.sum(kept * rest / (kept - rest) ** 2)


def compute_ball_probability(truth, at, h):
    """Return F_x(h) at each row of `at`."""
    dim = at.shape[1]
    return _compute_ball_volume(dim, h) * _evaluate_in_balls(truth.density, at, h).mean(axis=1)


def predict_pseudo_estimate_errors(truth, at, n, h, noise):
    """Return the mean squared errors of the Epanechnikov regression and density, over `at`.

    The density's is exact, up to the quadrature. The regression's treats the ratio Z / S as linear
    in the sums, which holds once a ball has many rows.
    """
    dim = at.shape[1]
    kernel = Kernel()(np.linalg.norm(_sample_unit_ball(dim), axis=1))
    f, r = _evaluate_in_balls(truth.density, at, h), _evaluate_in_balls(truth.regression, at, h)

    def smooth(values):
        return values @ kernel / kernel.sum()

    volume = _compute_ball_volume(dim, h) * kernel_moment("epanechnikov", dim)
    mean_f = smooth(f)
    variance_f = (smooth(f * kernel) / volume - mean_f**2) / n
    mean_r = smooth(f * r) / mean_f
    scatter = (r - mean_r[:, None]) ** 2 + noise**2
    variance_r = smooth(f * kernel * scatter) / (n * volume * mean_f**2)
    return (
        np.mean((mean_r - truth.regression(at)) ** 2 + variance_r),
        np.mean((mean_f - truth.density(at)) ** 2 + variance_f),
    )


def _compute_ball_volume(dim, h):
    return (math.sqrt(math.pi) * h) ** dim / math.gamma(dim / 2 + 1)


def _evaluate_in_balls(function, at, h):
    """Evaluate `function` at quadrature points in the ball around each row of `at`."""
    points = at[:, None] + h * _sample_unit_ball(at.shape[1])
    return function(points.reshape(-1, at.shape[1])).reshape(len(at), -1)


@cache
def _sample_unit_ball(dim):
    """Return evenly spread points of the ball, in opposite pairs so that odd terms cancel."""
    cube = 2 * qmc.Sobol(dim, seed=0).random_base2(8 + dim) - 1
    inside = cube[np.linalg.norm(cube, axis=1) <= 1]
    return np.vstack([inside, -inside])
