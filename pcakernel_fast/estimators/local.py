"""What the regressor and the classifier share: the fit, diagnostics and stored state."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.regression import LocalRegression
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._model_selection.fitting import fit_local_regression
from pcakernel_fast._model_selection.options import FitOptions
from pcakernel_fast._random import make_internal_generator
from pcakernel_fast._serialization import State
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast._validation import check_positive_int, compute_if_lazy
from pcakernel_fast.estimators.base import KernelEstimator
from pcakernel_fast.projection.column_moments import mark_unobserved

# Plots draw this many columns in their own units, which fewer scores could not reconstruct.
_MAX_PLOT_COLUMNS, _MAX_PLOT_ROWS = 2, 1000


class LocalEstimator(KernelEstimator):
    """Base class of the estimators that fit the targets near each query."""

    _stored_kind = "local_regression"

    best_params_: dict[str, Any]
    _regression_: LocalRegression
    _plot_rows_: tuple[np.ndarray, Floats] | None = None

    def _fit_local(self, training: TrainingSet, y: np.ndarray, options: FitOptions) -> None:
        """Set the fitted state, given the `y` of the rows of positive weight."""
        with self._open_progress_bar(None, "fit", " settings") as bar:
            embedding, regression, self.cv_results_ = fit_local_regression(
                training, y, options, bar.update
            )
        self._set_embedding(embedding)
        self._regression_ = regression
        if embedding.n_features <= _MAX_PLOT_COLUMNS:
            self._plot_rows_ = _sample_plot_rows(training, embedding)
        self.bandwidth_, self.n_neighbors_ = regression.bandwidth, regression.n_neighbors
        self.degree_, self.ridge_ = regression.degree, regression.ridge
        self.best_params_ = self._build_best_params(
            bandwidth="auto" if self.bandwidth_ is None else self.bandwidth_,
            n_neighbors=self.n_neighbors_,
            degree=self.degree_,
            ridge=self.ridge_,
            on_empty=regression.on_empty,
            clean_data=options.cleans_data,
        )

    @property
    def feature_importances_(self) -> Floats:
        """Each column's mean squared slope times its variance, normalised to a sum of 1."""
        self._check_fitted()
        return self._regression_.compute_importances(self._embedding_, self.n_threads)

    def kneighbors(self, X: Any, n_neighbors: int = 5, return_distance: bool = True) -> Any:
        """Find the nearest training rows under the model's metric, the nearest first.

        Parameters
        ----------
        X : array-like of shape (m, d)
        n_neighbors : int
        return_distance : bool

        Returns
        -------
        distances, indices : ndarray of shape (m, n_neighbors)
            Distances are between scores. Indices are those of the X given to `fit`. Without
            `return_distance`, only the indices are returned.
        """
        count = check_positive_int(n_neighbors, "n_neighbors")
        distances, indices = self._map_scores(
            X, lambda scores: self._regression_.find_neighbors(scores, count, self.n_threads)
        )
        return (distances, indices) if return_distance else indices

    def neighborhood(self, X: Any) -> Bunch:
        """Describe the training data around each row of `X`.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        Bunch
            A dict, with attribute access, of arrays of shape (m,):

            - ``count``: training rows within the radius.
            - ``effective_size``: (sum w K)^2 / sum (w K)^2, and 0 for an empty ball.
            - ``nearest_distance``: to the nearest training row, between scores.
            - ``radius``: the bandwidth used for this row.
            - ``residual``: the distance from the row to the principal subspace.
        """

        def describe_rows(scores: Floats, residuals: Floats) -> dict[str, np.ndarray]:
            balls = self._regression_.model.describe_balls(scores, self.n_threads)
            return balls | {"residual": residuals}

        return Bunch(**self._map_scores(X, describe_rows, residuals=True))

    def _score_with(self, metric: Any, X: Any, y: Any, sample_weight: Any) -> float:
        predictions, y, sample_weight = map(compute_if_lazy, (self.predict(X), y, sample_weight))
        return float(metric(y, predictions, sample_weight=sample_weight))

    def _get_plot_sample(self) -> tuple[Floats, np.ndarray, Floats | None]:
        """Return aligned training scores and (n, k) targets, and the rows of X if it is narrow."""
        indices, columns = self._plot_rows_ or (slice(None), None)
        rows = self._regression_.rows
        return rows.scores[indices], rows.y.reshape(len(rows.y), -1)[indices], columns

    def _evaluate_scores(self, scores: Floats) -> Floats:
        """Return predictions or probabilities, with NaN where `on_empty` would raise."""
        return self._regression_.estimate(Queries(scores), self.n_threads, allows_empty=True)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if (regression := state.pop("_regression_", None)) is not None:
            state["regression"] = regression.to_state()
        return state

    def _restore_state(self, state: State) -> None:
        regression = state.pop("regression", None)
        super()._restore_state(state)
        if regression is not None:
            self._regression_ = LocalRegression.from_state(regression)


def _sample_plot_rows(training: TrainingSet, embedding: Embedding) -> tuple[np.ndarray, Floats]:
    """Return indices among the kept rows, and those rows of X with NaN in unobserved cells."""
    count = min(training.kept_count, _MAX_PLOT_ROWS)
    generator = make_internal_generator("plot rows")
    indices = np.sort(generator.choice(training.kept_count, count, replace=False))
    rows = training.source.take(np.arange(len(training.source))[training.kept][indices])
    return indices, np.where(mark_unobserved(rows, embedding.limits), np.nan, rows)


def check_target_rows(
    estimator: LocalEstimator, y: Any, check: Any, training: TrainingSet
) -> np.ndarray:
    """Return `check(y)`, which must have one row for each row of X."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    targets = check(compute_if_lazy(y))
    if len(targets) != len(training.source):
        raise ValueError(
            "X and y have inconsistent numbers of samples: "
            f"{len(training.source)} and {len(targets)}"
        )
    return targets
