"""Maps the features on which the noise may depend to grid coordinates in [0, 1]."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from pcakernel_fast._local_regression.uncertainty.inputs import (
    Calibration,
    Estimates,
    Floats,
    Indices,
)
from pcakernel_fast._local_regression.uncertainty.weighted import compute_mean, compute_quantiles

type Coordinates = dict[int, Floats]

_MAX_FEATURE_COUNT = 32
_KNOT_LEVELS = np.linspace(0.002, 0.998, 17)
# Differences below this fraction of a feature's range are rounding error.
_RELATIVE_RESOLUTION = 1e-7
_MAX_SERIAL_CORRELATION = 0.1
_DIRECTION_RIDGE = 0.01
_MIN_EXPLAINED_RATIO = 2
# The keys of the features that differ between outputs. The others count from 0.
PREDICTION_KEY = -1
_DIRECTION_KEY = -2


class GridAxis:
    """A monotone map to [0, 1].

    It averages the rank, which resolves dense regions, and the value, which resolves the tails.
    """

    def __init__(self, values: Floats, weights: Floats) -> None:
        knots = compute_quantiles(values, weights, _KNOT_LEVELS)
        self.lower, self.width = knots[0], knots[-1] - knots[0]
        is_distinct = np.diff(knots, prepend=-np.inf) > _RELATIVE_RESOLUTION * self.width
        coordinates = np.linspace(0, 1, len(knots)) + self.rescale(knots)
        self._knots, self._coordinates = knots[is_distinct], coordinates[is_distinct] / 2

    def rescale(self, values: Floats) -> Floats:
        """Map `values` linearly, clipped to [0, 1]."""
        return np.clip(values - self.lower, 0, self.width) / (self.width or 1)

    def transform(self, values: Floats) -> Floats:
        """Return the grid coordinates of `values`. NaN maps to 0."""
        return np.fmax(np.interp(values, self._knots, self._coordinates), 0)


class InputFeatures:
    """The features that depend on X alone, which all outputs share."""

    def __init__(self, estimates: Estimates, weights: Floats, folds: Indices) -> None:
        columns = _list_columns(estimates)
        self.axes = [GridAxis(column, weights) for column in columns]
        self.coordinates = {
            key: axis.transform(columns[key]) for key, axis in enumerate(self.axes) if axis.width
        }
        if self.axes[-1].width <= _RELATIVE_RESOLUTION * max(axis.width for axis in self.axes):
            self.coordinates.pop(len(columns) - 1, None)  # The subspace holds all rows.
        design = self._rescale_features(estimates)
        self._means = np.einsum("ji,i->j", design, weights)[:, None] / weights.sum()
        self._weights = weights
        self._fold_rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self._designs = [design[:, rows] - self._means for rows in self._fold_rows]
        self._grams = np.array(
            [
                np.einsum("ji,ki->jk", block * weights[rows], block)
                for block, rows in zip(self._designs, self._fold_rows, strict=True)
            ]
        )
        self._squares = np.diag(self._grams.sum(axis=0))
        widths = [axis.width for axis in self.axes[: len(design)]]
        self.standard_deviations = np.sqrt(self._squares / weights.sum()) * widths

    def fit_direction(self, response: Floats) -> tuple[Floats, Floats] | None:
        """Return the least-squares coefficients of `response` and its cross-fitted values.

        Return None if the fit is not significant.
        """
        response = response - compute_mean(response, self._weights)
        blocks = list(zip(self._designs, self._fold_rows, strict=True))
        weighted = self._weights * response
        products = np.array([np.einsum("ji,i->j", block, weighted[rows]) for block, rows in blocks])
        gram = self._grams.sum(axis=0) + np.diag(
            _DIRECTION_RIDGE * self._squares + np.finfo(float).eps
        )
        total = products.sum(axis=0)
        direction = np.linalg.solve(gram, total)
        # Without a dependence, the explained sum of squares is chi-squared with this mean.
        expected = len(direction) * compute_mean(response**2, self._weights)
        if len(direction) == 1 or direction @ total <= _MIN_EXPLAINED_RATIO * expected:
            return None
        fitted = np.empty(len(response))
        for fold, (block, rows) in enumerate(blocks):
            coefficients = np.linalg.solve(gram - self._grams[fold], total - products[fold])
            fitted[rows] = np.einsum("j,ji->i", coefficients, block)
        return direction, fitted

    def project_features(self, estimates: Estimates, direction: Floats) -> Floats:
        """Return the queries' values along a `direction` from `fit_direction`."""
        terms = direction[:, None] * (self._rescale_features(estimates) - self._means)
        # Summed term by term, so that a query's rounding does not depend on its batch.
        return reduce(np.add, terms)

    def _rescale_features(self, estimates: Estimates) -> Floats:
        columns = _list_columns(estimates)[:-2]
        return np.array([self.axes[key].rescale(column) for key, column in enumerate(columns)])


class OutputFeatures:
    """The input features, the prediction, and the direction in which the residuals grow.

    `residuals` are winsorized. `weights` count independent observations.
    """

    def __init__(
        self,
        inputs: InputFeatures,
        calibration: Calibration,
        output: int,
        residuals: Floats,
        weights: Floats,
    ) -> None:
        self._inputs, self._output = inputs, output
        self._axes = dict(enumerate(inputs.axes))
        self.coordinates = dict(inputs.coordinates)
        predictions = _remove_leakage(calibration, output, residuals, weights)
        if predictions is not None:
            self._add_feature(PREDICTION_KEY, predictions, weights)
        if (fit := inputs.fit_direction(np.sqrt(np.abs(residuals)))) is not None:
            self._direction = fit[0]
            self._add_feature(_DIRECTION_KEY, fit[1], weights)

    def transform(self, estimates: Estimates, keys: Iterable[int]) -> Coordinates:
        """Return the queries' grid coordinates for the features `keys`."""
        return {
            key: self._axes[key].transform(self._compute_column(estimates, key))
            for key in set(keys)
        }

    def _add_feature(self, key: int, values: Floats, weights: Floats) -> None:
        self._axes[key] = GridAxis(values, weights)
        self.coordinates[key] = self._axes[key].transform(values)

    def _compute_column(self, estimates: Estimates, key: int) -> Floats:
        if key == PREDICTION_KEY:
            return estimates.predictions[:, self._output]
        if key == _DIRECTION_KEY:
            return self._inputs.project_features(estimates, self._direction)
        return _list_columns(estimates)[key]


def _list_columns(estimates: Estimates) -> list[Floats]:
    features = estimates.features.T[:_MAX_FEATURE_COUNT]
    return [*features, estimates.nearest_distances, estimates.subspace_residuals]


def _remove_leakage(
    calibration: Calibration, output: int, residuals: Floats, weights: Floats
) -> Floats | None:
    """Return predictions whose order does not reveal the residuals, or None if there are none.

    Where the fit is constant, as at a repeated input, the held-out prediction is the mean of the
    other rows and so decreases with the row's own target. Adding the row back removes that.
    """
    estimates = calibration.estimates
    held_out = estimates.predictions[:, output]
    leverages = estimates.variance_factors / (1 + estimates.variance_factors)
    refitted = held_out + leverages * (calibration.targets[:, output] - held_out)
    max_correlation = _MAX_SERIAL_CORRELATION + 2 / np.sqrt(weights.sum())
    for predictions in (held_out, refitted):
        order = np.argsort(predictions)
        if _compute_serial_correlation(residuals, order, calibration.groups) <= max_correlation:
            return predictions
    return None


def _compute_serial_correlation(values: Floats, order: Indices, groups: Indices | None) -> float:
    """Return the correlation of consecutive `values[order]` that are in different groups."""
    first, second = order[:-1], order[1:]
    if groups is not None:
        is_independent = groups[first] != groups[second]
        first, second = first[is_independent], second[is_independent]
    centered = values - values[first].mean()
    variance = np.mean(centered[first] ** 2 + centered[second] ** 2) / 2
    return np.mean(centered[first] * centered[second]) / (variance or 1)
