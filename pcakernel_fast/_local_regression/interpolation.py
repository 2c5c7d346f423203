"""Piecewise linear interpolation between the mean targets at the distinct training inputs."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
lazy from scipy.interpolate import LinearNDInterpolator, make_interp_spline
lazy from scipy.spatial import QhullError

from pcakernel_fast._local_regression.smoother import Smoother
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._training.duplicates import find_first_rows, label_equal_rows

# A triangulation grows exponentially with the dimension.
MAX_INTERPOLATION_DIM = 3


class LevelInterpolator:
    """`smoother` has one row for each distinct input, with the mean of its targets."""

    def __init__(self, source: Smoother) -> None:
        labels = label_equal_rows(source.scores)
        weights = np.bincount(labels, source.weights).astype(np.float64)
        means = np.zeros((len(weights), source.targets.output_count))
        if source.targets.has_labels:
            np.add.at(means, (labels, source.targets.data), source.weights)
        else:
            np.add.at(means, labels, source.targets.data * source.weights[:, None])
        means /= weights[:, None]
        levels = source.scores[find_first_rows(labels)]
        targets = replace(source.targets, data=means)
        self.smoother = Smoother(levels, targets, weights, source.kernel)
        self._function = None
        if source.dim == 1 and len(levels) > 1:
            spline = make_interp_spline(levels[:, 0], means, k=1)
            self._function = lambda scores: spline(scores[:, 0], extrapolate=False)
        elif source.dim > 1:
            # Levels that span no volume have no simplex.
            with suppress(QhullError):
                self._function = LinearNDInterpolator(levels, means)

    def fill(self, scores: Floats, estimates: Floats) -> None:
        """Overwrite the `estimates` of the queries that lie within the levels' convex hull."""
        if self._function is not None:
            values = self._function(scores)
            np.copyto(estimates, values, where=~np.isnan(values))
