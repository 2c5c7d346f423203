"""The outlier detector: its parameters and public methods."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin

from pcakernel_fast._outlier_detection.contributions import compute_contributions
from pcakernel_fast._outlier_detection.fitting import Settings, fit_outlier_model
from pcakernel_fast._outlier_detection.model import OutlierModel
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast._validation import check_positive_int
from pcakernel_fast.estimators.base import KernelEstimator
from pcakernel_fast.estimators.parameters import (
    check_positive_float,
    check_single_components,
    is_auto,
    resolve_metric,
)
from pcakernel_fast.projection import Projector
from pcakernel_fast.sums import Kernel

type Array = NDArray[np.float64]


class PCAKernelOutlierDetector(OutlierMixin, KernelEstimator):
    """Find rows that lie far from the others, in the principal subspace or off it.

    The score is minus the log of a distance, which combines a row's isolation among its neighbors
    in the subspace with its residual. The threshold and the p-values come from cross-fitting:
    each training row is scored by a projection and a density that were fitted without it.

    Parameters
    ----------
    n_components : int, float, "auto" or None, default="auto"
        A count, a fraction of the variance, or None for no projection. "auto" takes up to 32
        components, at most one for every 5 rows, and leaves negligible ones to the residual.
    contamination : float, default=0.05
        The fraction of new rows from the training distribution to flag, in (0, 0.5].
    n_neighbors : int or "auto", default="auto"
        The distinct rows in a neighborhood. "auto" is the square root of their number, up to 20.
    metric : {"auto", "euclidean", "standardized"} or array-like, default="auto"
        An array L of shape (d, r), or its diagonal, makes the PCA and distances use ``X @ L``.
        "auto" standardizes the columns unless they evidently share a unit, as in curves and
        images. It is Euclidean if `n_neighbors` or the number of components is given.
    kernel : str or Kernel, default="epanechnikov"
        Weights the neighbors by their distance.
    projector : PCAProjector or FixedProjector, optional
        How to project, for curves on a grid or a known basis. It is cloned.
    n_threads : int, optional
        By default, all the cores that this process may use.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    projector_ : PCAProjector, FixedProjector or None
    n_components_ : int
    n_neighbors_ : int
    metric_ : ndarray or None
        The L in use, or None for the Euclidean metric.
    bandwidth_ : None
        Each query has its own radius.
    offset_ : float
        Rows that score below it are outliers.
    left_out_scores_ : ndarray of shape (n,)
        The score of each training row under a model that was fitted without it.
    best_params_ : dict
        Parameters that give the same model.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Examples
    --------
    >>> line = [[x / 10, 0] for x in range(-10, 11)]
    >>> PCAKernelOutlierDetector().fit(line).predict([[0, 0], [0, 100], [100, 0]]).tolist()
    [1, -1, -1]
    """

    _stored_kind = "outliers"
    _model_: OutlierModel

    def __init__(
        self,
        n_components: int | float | str | None = "auto",
        *,
        contamination: float = 0.05,
        n_neighbors: int | str = "auto",
        metric: str | ArrayLike = "auto",
        kernel: str | Kernel = "epanechnikov",
        projector: Projector | None = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.contamination = contamination
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.kernel = kernel
        self.projector = projector
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model of the inliers, and calibrate the threshold.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n, d)
            NaN is an unobserved entry.
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Whole numbers count as repeated rows; otherwise only ratios matter.
        groups : array-like of shape (n,), optional
            Labels of related rows, which are left out together. The threshold then holds for
            rows from new groups. By default they are inferred for near-duplicates and series.

        Returns
        -------
        self
        """
        return self._fit_atomically(X, sample_weight, groups)

    def fit_predict(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> NDArray[np.int64]:
        """Fit, and return the labels that ``predict(X)`` gives, without scoring X again.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for `fit`.

        Returns
        -------
        ndarray of shape (n,)
            -1 for outliers and +1 for inliers.
        """
        self.fit(X, y, sample_weight, groups)
        return np.where(self.left_out_scores_ < self.offset_, -1, 1)

    def score_samples(self, X: ArrayLike) -> Array:
        """Score each row of X: the lower, the more abnormal.

        A row equal to a training row gets the score of that row when it is left out.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
            Always finite.
        """
        return self._evaluate_model(X, OutlierModel.compute_scores)

    def decision_function(self, X: ArrayLike) -> Array:
        """Return ``score_samples(X) - offset_``, which is negative for outliers.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Return -1 for each outlier among the rows of X, and +1 for each inlier.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def p_values(self, X: ArrayLike) -> Array:
        """Return, for each row of X, the probability that a new inlier scores as low.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
            Between 1 / (n + 1) and 1.
        """
        return self._evaluate_model(X, OutlierModel.compute_p_values)

    def compute_feature_contributions(self, X: ArrayLike) -> Array:
        """Return, for each row of X, the fraction of its abnormality that each column explains.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m, d)
            Each column's fraction of the row's squared displacement from its neighbors, under
            the metric. Each row sums to 1, and an unobserved entry contributes 0.
        """
        self._check_fitted()
        return self._map_rows(
            X,
            partial(
                compute_contributions, self._model_, self._embedding_, n_threads=self.n_threads
            ),
        )

    def _evaluate_model(self, X: ArrayLike, method: Any) -> Array:
        self._check_fitted()
        function = partial(method, self._model_, n_threads=self.n_threads)
        return self._map_scores(X, function, residuals=True)

    def _fit(self, training: TrainingSet, *args: Any) -> None:
        settings = self._check_settings(training)
        with self._open_progress_bar(None, "fit", "fold") as progress_bar:
            result = fit_outlier_model(training, settings, progress_bar)
        self._set_embedding(result.embedding)
        self._model_ = result.model
        self.n_neighbors_ = result.model.reference.n_neighbors
        self.bandwidth_ = None
        self.offset_ = result.offset
        self.left_out_scores_ = result.left_out_scores
        # An explicit number of components would select the exact PCA.
        overrides = {} if result.is_pca_exact else {"n_components": "auto"}
        self.best_params_ = self._build_best_params(n_neighbors=self.n_neighbors_, **overrides)

    def _check_settings(self, training: TrainingSet) -> Settings:
        n_components = check_single_components(self.n_components, self.projector)
        contamination = check_positive_float(self.contamination, "contamination")
        if contamination > 0.5:
            raise ValueError(f"contamination must be in (0, 0.5], not {self.contamination!r}")
        n_neighbors = self.n_neighbors
        if not is_auto(n_neighbors):
            n_neighbors = check_positive_int(n_neighbors, "n_neighbors")
            if n_neighbors >= training.kept_count:
                raise ValueError(
                    f"n_neighbors={n_neighbors} must be below n_samples={training.kept_count}"
                )
        if training.groups is not None and not training.groups.any():
            raise ValueError("groups must hold at least 2 groups to calibrate on")
        metric = resolve_metric(self, training, supervised=False)
        return Settings(
            n_components, n_neighbors, metric, contamination, self._kernel_, self.projector
        )

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if (model := state.pop("_model_", None)) is not None:
            state["model"] = model.to_state()
        return state

    def _restore_state(self, state: dict[str, Any]) -> None:
        if (model := state.pop("model", None)) is not None:
            self._model_ = OutlierModel.from_state(model)
        super()._restore_state(state)
