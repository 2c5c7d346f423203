"""The local mean absolute residual, as a product of factors of one or two features each."""

import numpy as np

from pcakernel_fast._local_regression.uncertainty.features import Coordinates
from pcakernel_fast._local_regression.uncertainty.grid import FOLD_COUNT, Grid, Response, Sample
from pcakernel_fast._local_regression.uncertainty.inputs import Floats
from pcakernel_fast._local_regression.uncertainty.weighted import compute_mean, winsorize_sizes

_MAX_STAGE_COUNT = 6
# Keeps the scale of a region without noise above the rounding error of its residuals.
_MIN_RELATIVE_SCALE = 1e-4


class ScaleModel:
    """Fits each factor to the ratios of `sizes` to the product of the previous factors.

    Attributes
    ----------
    held_out_scales : (m,)
        The scale at each row of `sample`, from factors that were fitted without its fold.
    """

    def __init__(self, sample: Sample, sizes: Floats) -> None:
        weights = sample.weights
        self._base = compute_mean(winsorize_sizes(sizes, weights), weights)
        self._log_factors: dict[tuple[int, ...], Floats] = {}
        # Row 0 is the model of all rows, and row 1 + f the one without fold f.
        is_used = np.arange(-1, FOLD_COUNT)[:, None] != sample.folds
        ratios = sizes / self._base + _MIN_RELATIVE_SCALE
        log_scales = np.zeros(is_used.shape)
        for _ in range(_MAX_STAGE_COUNT):
            values = ratios * np.exp(-log_scales)
            values = np.minimum(values, winsorize_sizes(values[0], weights).max())
            grid = Response(sample, values[0]).select_grid()
            if not grid.keys:
                break
            tables = np.log(sample.fit_subset_means(grid, values, is_used))
            log_scales += grid.interpolate(tables, sample.coordinates)
            self._log_factors[grid.keys] = self._log_factors.get(grid.keys, 0) + tables[0]
        held_out = log_scales[1 + sample.folds, np.arange(len(sizes))]
        # The features were selected on the held-out rows, which makes those look too predictable.
        optimism = 1 + len(self.keys) / weights.sum()
        self.held_out_scales = self._base * np.exp(held_out) / optimism

    @property
    def keys(self) -> list[int]:
        """The features on which the scale depends."""
        return [key for keys in self._log_factors for key in keys]

    def compute_scales(self, coordinates: Coordinates) -> Floats | float:
        """Return the scale at each query, or one number if it is constant."""
        logs = (
            Grid(keys).interpolate(table, coordinates) for keys, table in self._log_factors.items()
        )
        return self._base * np.exp(sum(logs))
