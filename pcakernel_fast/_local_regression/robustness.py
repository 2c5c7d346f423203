"""Cleveland's (1979) reweighting of residuals, which makes local regression resist outliers."""

from dataclasses import replace
from typing import Any

import numpy as np

from pcakernel_fast._local_regression.model import LocalModel
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.smoother import Radius
from pcakernel_fast._local_regression.targets import Floats

# A residual of this many times the median one gets no weight.
_CUTOFF = 6
# Weights stay positive, so that a ball of rejected rows still has an estimate.
_MIN_FACTOR = 1e-30


def compute_robustness_factors(
    model: LocalModel, iteration_count: int, n_threads: int | None
) -> Floats:
    """Return the bisquare factor of each row's weight after `iteration_count` fits."""
    smoother, targets = model.smoother, model.smoother.targets
    queries, factors = Queries(smoother.scores), np.ones(len(smoother.scores))
    # The balls do not depend on the weights, so their radii are found once.
    if model.radius.n_neighbors is not None:
        radii: Any = smoother.compute_radii(queries, model.radius, n_threads)
        model = replace(model, radius=Radius(radii, None))
    for iteration in range(iteration_count):
        if iteration:
            model = replace(model, smoother=smoother.reweight(smoother.weights * factors))
        residuals = model.fit_at(queries, n_threads)["estimates"] - targets.data
        sizes = np.sqrt(np.square(residuals * targets.loss_factors).sum(axis=1))
        # Where most rows are fitted exactly, only rounding error is left to scale by.
        scale = max(_compute_median(sizes, smoother.weights), 1e-10)
        factors = np.maximum(1 - np.square(np.minimum(sizes / (_CUTOFF * scale), 1)), 0) ** 2
        factors = np.maximum(factors, _MIN_FACTOR)
    return factors


def _compute_median(values: Floats, weights: Floats) -> float:
    if weights.min() == weights.max():
        return float(np.median(values))
    # The mean of the lower and the upper median is the median of the repeated rows.
    levels = [0.5 - 1e-12, 0.5 + 1e-12]
    return float(np.quantile(values, levels, weights=weights, method="inverted_cdf").mean())
