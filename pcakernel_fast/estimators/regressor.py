"""PCA-kernel regression."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._local_regression.uncertainty import Estimates, NoiseModel
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast._validation import as_finite_array, is_auto
from pcakernel_fast.estimators.local import LocalEstimator, check_target_rows
from pcakernel_fast.estimators.local_parameters import check_flag, check_local_parameters
from pcakernel_fast.estimators.uncertainty import UncertaintyMixin
from pcakernel_fast.projection import Projector
from pcakernel_fast.sums import Kernel

# Clipped predictions may pass the range of y by this fraction of its length.
_CLIP_MARGIN = 0.25
_MAX_ROBUST_ITERATIONS = 100


class PCAKernelRegressor(UncertaintyMixin, MultiOutputMixin, RegressorMixin, LocalEstimator):
    """Local polynomial regression on the leading principal components, under a chosen metric.

    Whatever is left at "auto", or given as a list, is chosen by one search on left-out rows.

    Parameters
    ----------
    n_components : int, float, list of int, "auto" or None
        A count, a share of the variance, counts to choose from, or None for no projection.
    bandwidth : float, list of float, "normal_reference" or "auto"
        The h of K(distance / h).
    n_neighbors : int, list of int or None
        Give each query the radius that takes in this many rows, and never less than a numeric
        `bandwidth`. With neither given, the search tries both kinds of radius.
    metric : "auto", "euclidean", "standardized", "learned" or array of shape (d,) or (d, r)
        The PCA and the distances use X @ metric. "auto" lets the search choose if `bandwidth`,
        `n_neighbors` and the number of components are all open, and is otherwise Euclidean.
    kernel : str or Kernel
    degree : 0, 1, 2 or "auto"
        0 is the Nadaraya-Watson estimate, 1 the local linear one, for at most 512 dimensions, and
        2 the local quadratic one, for at most 30. "auto" is 0 if `bandwidth` is a number, and is
        otherwise searched.
    ridge : float, list of float or "auto"
        Shrinks the local coefficients. It adds `ridge` times the weighted mean squared distance to
        the query, over D, to the diagonal of the local covariance. 0 is the textbook fit.
    robust_iterations : int
        Repeat the fit this many times, with Cleveland's bisquare weights of the residuals.
    period : float, array of shape (d,) or None
        The period of each column, infinite for none. It needs ``n_components=None``.
    on_empty : "nearest", "interpolate", "nan", "zero" or "raise"
        The answer where a ball holds no weight. "nearest" is the mean of the nearest rows, and
        "interpolate" is linear between the distinct inputs where they surround the query. The
        others limit an automatic search to fixed radii.
    clip : bool or "auto"
        Hold predictions within the range of y, widened by a quarter on each side. "auto" does so
        unless both `degree` and `ridge` are given.
    clean_data : bool or "auto"
        Treat extreme cells of X as unobserved, replace mistyped targets, merge equal rows, and
        clip at bounds on which many targets lie. "auto" does so if the search chooses the radius.
    projector : PCAProjector, FixedProjector or None
        For curves, derivatives, whitening or a known basis. It is cloned.
    n_threads : int or None
        None uses the cores that this process may use.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    projector_ : PCAProjector, FixedProjector or None
    metric_ : ndarray or None
        The matrix or diagonal in use, or None for the Euclidean metric.
    n_components_, degree_ : int
    bandwidth_ : float or None
    n_neighbors_ : int or None
    ridge_ : float
        0 for degree 0.
    clip_ : bool
    feature_importances_ : ndarray of shape (d,)
    best_params_ : dict
        Parameters that give this model without a search.
    cv_results_ : dict of arrays
        One row for each setting scored. Its "error" is the left-out mean squared error over the
        variance of y, averaged over outputs. Errors with the same "n_rows" can be compared.

    Examples
    --------
    >>> model = PCAKernelRegressor(None, bandwidth=1.5).fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> model.loo_predict().round(9).tolist()
    [1.0, 2.0, 5.0, 4.0]
    """

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        bandwidth: Any = "auto",
        n_neighbors: Any = None,
        metric: Any = "auto",
        kernel: str | Kernel = "epanechnikov",
        degree: Any = "auto",
        ridge: Any = "auto",
        robust_iterations: int = 0,
        period: Any = None,
        on_empty: str = "nearest",
        clip: bool | str = "auto",
        clean_data: bool | str = "auto",
        projector: Projector | None = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.kernel = kernel
        self.degree = degree
        self.ridge = ridge
        self.robust_iterations = robust_iterations
        self.period = period
        self.on_empty = on_empty
        self.clip = clip
        self.clean_data = clean_data
        self.projector = projector
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the projection, and choose the settings that were left open.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,) or (n, k)
        sample_weight : array-like of shape (n,), optional
            Whole numbers count as repeated rows. Otherwise only ratios matter.
        groups : array-like of shape (n,), optional
            Validation leaves out whole groups. By default they are inferred.

        Returns
        -------
        self
        """
        return self._fit_atomically(X, sample_weight, groups, y)

    def _fit(self, training: TrainingSet, *args: Any) -> None:
        y = check_target_rows(self, args[0], _check_responses, training)
        self.clip_ = check_flag(self.clip, "clip", is_auto(self.degree) or is_auto(self.ridge))
        count = self.robust_iterations
        if (
            isinstance(count, bool)
            or not isinstance(count, Integral)
            or count not in range(_MAX_ROBUST_ITERATIONS + 1)
        ):
            raise ValueError(
                f"robust_iterations must be an integer from 0 to {_MAX_ROBUST_ITERATIONS}, "
                f"not {count!r}"
            )
        options = replace(
            check_local_parameters(self, training),
            clip_margin=_CLIP_MARGIN if self.clip_ else np.inf,
            robust_iterations=int(count),
        )
        self._fit_local(training, y[training.kept], options)
        self.best_params_["clip"] = self.clip_

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Estimate the mean of y at each row of `X`.

        Parameters
        ----------
        X : array-like of shape (m, d)
        return_std : bool
            Also return each estimate's standard error, which leaves out the smoothing bias.

        Returns
        -------
        ndarray of shape (m,) or (m, k), or a pair of them
        """
        if not return_std:
            return self._map_scores(X, lambda scores: self._predict(Queries(scores)))
        noise_model = self._get_noise_model()

        def add_standard_errors(estimates: Estimates) -> tuple[Floats, Floats]:
            errors = noise_model.compute_standard_errors(estimates)
            return self._squeeze_outputs(estimates.predictions), self._squeeze_outputs(errors)

        return self._map_estimates(X, add_standard_errors, is_exact=True)

    def predict_gradient(self, X: Any) -> Floats:
        """Estimate the slope of the regression function by each column of `X`.

        The slopes are those of the local fits. A model of degree 0 fits a plane for them.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m, d) or (m, k, d)
        """

        def compute_gradients(rows: Floats) -> Floats:
            scores = self._embedding_.transform(rows, self.n_threads)
            slopes = self._regression_.compute_slopes(scores, self.n_threads)
            return self._squeeze_outputs(self._embedding_.pull_back_gradients(rows, slopes))

        return self._map_rows(X, compute_gradients)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination of the predictions for `X`.

        Parameters
        ----------
        X : array-like of shape (m, d)
        y : array-like of shape (m,) or (m, k)
        sample_weight : array-like of shape (m,), optional

        Returns
        -------
        float
        """
        return self._score_with(r2_score, X, y, sample_weight)

    def loo_predict(self) -> Floats:
        """Predict each training row from the others, or from the other groups.

        The projection and the settings are those fitted on all rows.

        Returns
        -------
        ndarray of shape (n,) or (n, k)
        """
        self._check_fitted()
        return self._regression_.apply_to_left_out_rows(self._predict)

    def _predict(self, queries: Queries) -> Floats:
        return self._squeeze_outputs(self._regression_.estimate(queries, self.n_threads))

    def _squeeze_outputs(self, values: Floats) -> Floats:
        return values[:, 0] if self._regression_.rows.y.ndim == 1 else values

    def _get_noise_model(self) -> NoiseModel:
        self._check_fitted()
        return self._regression_.get_noise_model(self._embedding_, self.n_threads)

    def _map_estimates(
        self, X: Any, function: Callable[..., Any], *aligned: Any, is_exact: bool = False
    ) -> Any:
        def process_rows(rows: Floats, *vectors: np.ndarray) -> Any:
            estimates = self._regression_.estimate_with_diagnostics(
                self._embedding_, rows, is_exact, self.n_threads
            )
            return function(estimates, *vectors)

        return self._map_rows(X, process_rows, *aligned)


def _check_responses(y: Any) -> Floats:
    responses = as_finite_array(y, "y")
    if responses.ndim not in (1, 2) or 0 in responses.shape[1:]:
        raise ValueError(f"y must have shape (n,) or (n, k), not {responses.shape}")
    return responses
