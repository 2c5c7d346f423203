"""Global regressions that give metric learning its start, where local fits have too few rows."""

import numpy as np

from pcakernel_fast._engine.matrices import compute_eigenpairs, multiply, multiply_transposed
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._model_selection.validation import Dataset
from pcakernel_fast._random import make_internal_generator

# More outputs than this are mixed at random into as many columns.
_MAX_OUTPUTS = 32
# Second-order terms cost a matrix product for each output.
_MAX_QUADRATIC_OUTPUTS, _MAX_QUADRATIC_COLUMNS = 4, 512
_RIDGE_GRID = np.logspace(1, -11, 25)
_MIN_EIGENVALUE_RATIO = 1e-13
_BIN_COUNT = 8


class GlobalFits:
    """Weighted regressions of the targets of `dataset` on features of its rows."""

    def __init__(self, dataset: Dataset) -> None:
        targets, self._n_threads = dataset.targets, dataset.n_threads
        weights = targets.compute_loss_weights(dataset.weights)
        self._weights = weights / weights.sum()
        self._effective_count = 1 / np.square(self._weights).sum()
        mixing = (
            np.diag(np.ones(targets.output_count))
            if targets.output_count <= _MAX_OUTPUTS
            else (
                make_internal_generator("outputs").normal(size=(targets.output_count, _MAX_OUTPUTS))
            )
        )
        if targets.has_labels:
            responses = mixing[targets.data]
        else:
            responses = multiply(targets.data * targets.loss_factors, mixing)
        responses = self._center(responses)
        self._responses = responses / (
            np.sqrt(self._weights @ np.square(responses).sum(axis=1)) or 1
        )

    def fit_ridge(self, features: Floats) -> Floats:
        """Return the (features, outputs) coefficients of least leave-one-out error."""
        roots = np.sqrt(self._weights)[:, None]
        design, responses = self._center(features) * roots, self._responses * roots
        if design.shape[1] > len(design):
            # The smaller Gram matrix gives the same axes, as combinations of the rows.
            gram = multiply_transposed(design.T, design.T, self._n_threads)
            values, vectors = compute_eigenpairs(gram)
            count = max(1, np.count_nonzero(values > _MIN_EIGENVALUE_RATIO * values[0]))
            values = np.maximum(values[:count], 1e-100)
            axes = multiply_transposed(design, vectors[:, :count], self._n_threads)
            axes /= np.sqrt(values)
        else:
            values, axes = compute_eigenpairs(multiply_transposed(design, design, self._n_threads))
            values = np.maximum(values, 0)
        rotated = multiply(design, axes, self._n_threads)
        products = multiply_transposed(rotated, responses, self._n_threads)
        inverses = 1 / (values[:, None] + (values[0] or 1) * _RIDGE_GRID)
        # The error on some rows suffices to choose the ridge.
        rows = slice(None, None, 1 + len(features) // 1000)
        leverages = multiply(np.square(rotated[rows]), inverses) + self._weights[rows, None]
        coefficients = inverses[:, :, None] * products[:, None]
        fitted = multiply(rotated[rows], coefficients.reshape(len(values), -1))
        residuals = responses[rows, None] - fitted.reshape(*leverages.shape, -1)
        errors = (np.square(residuals).sum(axis=2) / np.maximum(1 - leverages, 1e-12) ** 2).sum(0)
        return multiply(axes, coefficients[:, errors.argmin()])

    def find_curved_directions(self, scores: Floats) -> Floats:
        """Return the principal Hessian directions (Li, 1992) of uncorrelated `scores`.

        Only those beyond the spectrum of pure noise are kept, each scaled by its excess.
        """
        scores = self._center(scores)
        spreads = np.sqrt(np.einsum("i,ij->j", self._weights, np.square(scores))) + 1e-100
        edge = 2.3 * np.sqrt(scores.shape[1])
        directions = [np.empty((scores.shape[1], 0))]
        for z_scores in self._compute_interactions(scores / spreads):
            values, axes = compute_eigenpairs(z_scores)
            excess = np.maximum(np.square(values) - edge**2, 0) / self._effective_count
            directions.append((axes * np.sqrt(excess / 2) / spreads[:, None])[:, excess > 0])
        return np.hstack(directions)

    def compute_relevance(self, columns: Floats) -> Floats:
        """Return the variance fraction that each standardised column explains beyond chance.

        A column counts by itself, through bin means, and in products with one other column.
        """
        column_count = columns.shape[1]
        bins = np.clip(columns * (_BIN_COUNT / 4) + _BIN_COUNT / 2, 0, _BIN_COUNT - 1).astype(
            np.int8
        )
        weighted = np.column_stack([self._weights, self._responses * self._weights[:, None]])
        explained = np.zeros(column_count)
        for index in range(_BIN_COUNT):
            sums = multiply_transposed(bins == index, weighted, self._n_threads)
            explained += np.square(sums[:, 1:]).sum(axis=1) / np.maximum(sums[:, 0], 1e-300)
        log_count = np.log(column_count + 1)
        relevance = np.maximum(explained * self._effective_count - _BIN_COUNT - 3 * log_count, 0)
        for z_scores in (
            self._compute_interactions(columns) if column_count <= _MAX_QUADRATIC_COLUMNS else ()
        ):
            relevance += np.maximum(np.square(z_scores) - 5 * log_count, 0).max(axis=1)
        return relevance / self._effective_count

    def _compute_interactions(self, columns: Floats) -> list[Floats]:
        """Return, for some outputs, the z-score of the correlation with each product of columns."""
        matrices = []
        for response in self._responses.T[:_MAX_QUADRATIC_OUTPUTS]:
            weights = self._weights * response
            products = multiply_transposed(columns * weights[:, None], columns, self._n_threads)
            variances = np.einsum("i,ij,ij->j", np.square(weights), columns, columns) + 1e-300
            scales = np.sqrt(variances / np.sqrt(np.square(weights).sum() + 1e-300))
            matrices.append(products / scales / scales[:, None])
        return matrices

    def _center(self, values: Floats) -> Floats:
        return values - np.einsum("i,ij->j", self._weights, values)
