"""Learn a linear map of features under which local fits predict well.

Two updates alternate with passes of local linear fits at left-out rows. The first multiplies the
map by a power of the mean outer product of the local slopes (Xia, Tong, Li and Zhu, 2002), and so
finds the directions that matter. The second descends the gradient of the left-out loss, and so
stretches the directions in which the target bends. Each update is kept while it lowers that loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pcakernel_fast._engine.matrices import compute_eigenpairs, multiply, multiply_transposed
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._model_selection.validation import Dataset
from pcakernel_fast.sums import as_kernel

_RIDGES = np.array([0.01, 1.0, 0.3, 0.1, 0.03, 3e-3, 1e-3, 1e-4])
_MIN_NEIGHBORS, _NEIGHBORS_PER_DIM = 40, 6
_NARROW_BALL_RATIO, _MIN_GRADIENT_NEIGHBORS = 5, 20
_SLOPE_EXPONENT = 0.25
_MAX_SLOPE_STEPS, _MAX_GRADIENT_STEPS = 4, 6
_MAX_GRADIENT_DIM = 24
# The largest change of a log scale in one gradient step.
_GRADIENT_STEP = 0.5
# The fraction of the loss that a step must save for another to follow.
_MIN_GAIN = 0.01
# Directions with less than this fraction of the largest variance are dropped.
_MIN_VARIANCE_RATIO = 1e-4
# Pruning scales the columns beyond a fraction of them, if the loss grows by less than a tolerance.
_PRUNED_FRACTION, _PRUNING_SCALE, _PRUNING_TOLERANCE = 0.5, 0.25, 0.005
# Gradient steps without that gain, each of which shortens the next.
_MAX_FAILURE_COUNT = 1
# Slopes held at once.
_MAX_SLOPE_VALUES = 1 << 21


@dataclass(frozen=True)
class _Measurement:
    """One pass of left-out fits under `matrix`: the least loss, with its count and ridge.

    `statistics` holds the slopes' mean outer product, or the z-scores of the loss's gradient.
    """

    matrix: Floats
    loss: float
    count: int
    ridge: float
    statistics: Floats


def compute_covariance(features: Floats, dataset: Dataset) -> Floats:
    """Return the weighted covariance of the `features` of the dataset's rows."""
    weights = dataset.weights / dataset.weights.sum()
    centered = (features - np.einsum("i,ij->j", weights, features)) * np.sqrt(weights)[:, None]
    return multiply_transposed(centered, centered, dataset.n_threads)


def rotate_to_principal_axes(
    covariance: Floats, matrix: Floats, min_ratio: float = _MIN_VARIANCE_RATIO
) -> Floats:
    """Return `matrix` rotated so that the scores are uncorrelated, with a total variance of 1."""
    variances, axes = compute_eigenpairs(multiply_transposed(matrix, multiply(covariance, matrix)))
    if not variances[0] > 0:
        return np.eye(len(matrix), 1)
    count = max(1, np.count_nonzero(variances > min_ratio * variances[0]))
    return multiply(matrix, axes[:, :count]) / np.sqrt(variances.sum())


def _count_neighbors(dim: int) -> int:
    return max(_MIN_NEIGHBORS, _NEIGHBORS_PER_DIM * dim)


class MetricLearner:
    """Improves maps of the `features` of `dataset`, from fits at `query_count` of its rows."""

    def __init__(self, dataset: Dataset, features: Floats, query_count: int) -> None:
        self._dataset = replace(dataset, kernel=as_kernel("epanechnikov"))
        self.features = features
        self._covariance = compute_covariance(features, dataset)
        max_count = _MAX_SLOPE_VALUES // (8 * dataset.targets.output_count)
        self._rows, self._weights = dataset.sample_rows(min(query_count, max_count), "metric")

    def rotate(self, matrix: Floats) -> Floats:
        """Return `rotate_to_principal_axes` of `matrix` on these features."""
        return rotate_to_principal_axes(self._covariance, matrix)

    def learn(self, matrix: Floats, is_diagonal: bool) -> Floats:
        """Return an improvement of `matrix`. If `is_diagonal`, only its columns' scales change."""
        best = self._measure_slopes(matrix)
        for step in range(_MAX_SLOPE_STEPS):
            previous = best
            candidate = self._measure_slopes(self._follow_slopes(best, is_diagonal))
            # The first step is always taken, since its gain may show only after the second.
            if step == 0 or candidate.loss < best.loss:
                best = self._prune(candidate) if step else candidate
            if step and not best.loss < (1 - _MIN_GAIN) * previous.loss:
                break
        return self._refine(best, is_diagonal)

    def _prune(self, start: _Measurement) -> _Measurement:
        """Shrink the last columns while that costs no accuracy, and drop those that vanish."""
        best, count = start, _count_neighbors(start.matrix.shape[1])
        kept_count = start.matrix.shape[1]
        while kept_count > 1:
            kept_count = max(1, min(int(_PRUNED_FRACTION * kept_count), best.matrix.shape[1] - 1))
            matrix = best.matrix.copy()
            matrix[:, kept_count:] *= _PRUNING_SCALE
            candidate = self._measure_slopes(self._drop_small_columns(matrix), count)
            if candidate.loss > (1 + _PRUNING_TOLERANCE) * min(start.loss, best.loss):
                break
            best = candidate
        return best

    def _refine(self, start: _Measurement, is_diagonal: bool) -> Floats:
        """Return the matrix after steps down the gradient of the left-out loss."""
        if not 1 < start.matrix.shape[1] <= _MAX_GRADIENT_DIM:
            return start.matrix
        count = max(start.count, _MIN_GRADIENT_NEIGHBORS)
        current = best = self._measure_gradient(start.matrix, count, start.ridge)
        failure_count = 0
        for _ in range(_MAX_GRADIENT_STEPS):
            step = _GRADIENT_STEP / (1 + failure_count)
            matrix = self._descend_gradient(current, step, is_diagonal)
            current = self._measure_gradient(matrix, count, current.ridge)
            failure_count += not current.loss < (1 - _MIN_GAIN) * best.loss
            best = min(best, current, key=lambda result: result.loss)
            if failure_count > _MAX_FAILURE_COUNT:
                break
        return best.matrix

    def _follow_slopes(self, start: _Measurement, is_diagonal: bool) -> Floats:
        products = start.statistics
        if not products.trace() > 0:
            return start.matrix
        if is_diagonal:
            scales = (products.diagonal() / products.trace()) ** _SLOPE_EXPONENT
            return self._drop_small_columns(start.matrix * scales)
        values, axes = compute_eigenpairs(products / products.trace())
        return self.rotate(multiply(start.matrix, axes) * np.maximum(values, 0) ** _SLOPE_EXPONENT)

    def _descend_gradient(self, start: _Measurement, step: float, is_diagonal: bool) -> Floats:
        # Entries differ in size by orders of magnitude, so each moves by its significance alone.
        direction = -np.tanh(start.statistics / 2)
        if is_diagonal:
            return start.matrix * np.exp(step * direction.diagonal())
        values, axes = compute_eigenpairs(direction)
        scales = np.exp(step * values / max(1.0, np.abs(values).max()))
        return multiply(start.matrix, multiply(axes * scales, axes.T))

    def _drop_small_columns(self, matrix: Floats) -> Floats:
        variances = np.einsum("ij,ij->j", matrix, multiply(self._covariance, matrix))
        order = np.argsort(-variances, kind="stable")
        count = max(1, np.count_nonzero(variances > _MIN_VARIANCE_RATIO * variances.max()))
        return matrix[:, order[:count]] / np.sqrt(variances.sum() or 1)

    def _measure_slopes(self, matrix: Floats, count: int | None = None) -> _Measurement:
        dim, targets = matrix.shape[1], self._dataset.targets
        count = count or _count_neighbors(dim)
        fit = self._prepare_fits(matrix, count)
        # Slopes need wide balls, but where the noise is low, a narrow one shows the better metric.
        counts = [count, count // _NARROW_BALL_RATIO]
        results = fit(counts[0], _RIDGES, ["estimates", "slopes"])
        losses = np.array([results["losses"], fit(counts[1], _RIDGES, [])["losses"]])
        slopes = results["slopes"] * np.sqrt(self._weights)[:, None, None]
        if not targets.has_labels:
            slopes *= targets.loss_factors[:, None]
        products = multiply_transposed(slopes.reshape(-1, dim), slopes.reshape(-1, dim))
        row, column = np.unravel_index(losses.argmin(), losses.shape)
        return _Measurement(matrix, losses.min(), counts[row], _RIDGES[column], products)

    def _measure_gradient(self, matrix: Floats, count: int, ridge: float) -> _Measurement:
        ridges = np.array([ridge, *_RIDGES[ridge != _RIDGES]])
        fit = self._prepare_fits(matrix, count)
        results = fit(count, ridges, ["estimates", "metric_gradients"])
        losses, gradients = results["losses"], results["metric_gradients"]
        gradients *= self._weights[:, None, None]
        norms = np.sqrt(np.einsum("ijk,ijk->jk", gradients, gradients))
        z_scores = gradients.sum(axis=0) / np.maximum(norms, 1e-300)
        return _Measurement(matrix, losses.min(), count, ridges[losses.argmin()], z_scores)

    def _prepare_fits(self, matrix: Floats, max_count: int) -> Callable[..., dict[str, Floats]]:
        """Return a function that fits with up to `max_count` neighbours, from one search."""
        dataset = self._dataset
        scores = multiply(self.features, matrix, dataset.n_threads)
        smoother = dataset.create_smoother(scores)
        queries = Queries(scores[self._rows], self._rows, dataset.groups)
        lists = smoother.find_neighbors(queries, max_count + 1, dataset.n_threads)
        last_indices = np.maximum(np.count_nonzero(lists.indices >= 0, axis=1) - 1, 0)[:, None]

        def fit(count: int, ridges: Floats, names: list[str]) -> dict[str, Floats]:
            # Ties at the last distance may be cut: these fits only guide the next update.
            radii = np.take_along_axis(lists.distances, np.minimum(count, last_indices), axis=1)
            radii = np.where(radii < np.inf, 1.001 * radii + 1e-100, -1.0)
            results = smoother.allocate_results(len(queries), 1, len(ridges), ["losses", *names])
            smoother.fit_lists(queries, lists, radii, 1, ridges, dataset.n_threads, results)
            losses = np.einsum("i,ikl->kl", self._weights, np.fmax(results["losses"][:, 0], 0))
            return results | {"losses": losses.min(axis=1)}

        return fit
