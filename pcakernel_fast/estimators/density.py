"""The PCA-kernel density estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import DensityMixin

from pcakernel_fast._density_estimation.domain import check_domain
from pcakernel_fast._density_estimation.fitting import Settings, fit_density
from pcakernel_fast._density_estimation.model import DensityModel
from pcakernel_fast._random import Seed, random_generator
from pcakernel_fast._serialization import State
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast._validation import check_positive_int, check_real_number, is_auto
from pcakernel_fast.estimators.base import KernelEstimator
from pcakernel_fast.estimators.parameters import (
    check_bandwidth,
    check_positive_float,
    check_single_components,
    resolve_metric,
)
from pcakernel_fast.projection import Projector
from pcakernel_fast.sums import Kernel, as_kernel
from pcakernel_fast.sums.result_size import check_result_size

# 16 GiB of float64 values.
_MAX_SAMPLE_VALUES = 2**31


class PCAKernelDensity(DensityMixin, KernelEstimator):
    """Kernel density of the rows of X, or of their leading principal component scores.

    If no dimension is dropped, as by default for up to 5 columns, this is the density of X in its
    own units. Otherwise it is a density of the scores, which does not see how far a row lies from
    the subspace: to find rows that do not belong, use `PCAKernelOutlierDetector`.

    Parameters
    ----------
    n_components : int, float, "auto" or None, default="auto"
        A count, a fraction of the variance, or None for no projection. "auto" keeps every
        dimension of up to 5 columns. Of more columns it keeps 95% of the variance (or the fraction
        that `projector` names), and at most 5 components.
    bandwidth : float, list of float, "auto" or "normal_reference", default="auto"
        The support radius of a compact kernel, or the standard deviation of the Gaussian. "auto"
        maximizes the held-out likelihood, and a list does so among its entries.
        "normal_reference" is the best bandwidth for normal data.
    kernel : str or Kernel, default="auto"
        "auto" is the Gaussian if `bandwidth` is "auto", and otherwise the Epanechnikov kernel.
    metric : "auto", "euclidean", "standardized" or array-like, default="auto"
        With an array L, distances are those of ``X @ L``; a 1-D array is the diagonal of L. "auto"
        follows the spread and correlation of the data if `bandwidth` is "auto", `n_components` is
        "auto" or None, and no dimension is dropped. Otherwise it is Euclidean.
    adaptive : bool, float or "auto", default="auto"
        Whether each training row has its own bandwidth, wider where rows are sparse. A number from
        0 to 1 sets the sensitivity. "auto" is chosen from the data if `bandwidth` is "auto", and
        is otherwise False.
    bounds : (lower, upper), optional
        Each is a number, or one for each column; infinite means open. The density is 0 outside and
        integrates to 1 inside. No dimension may be dropped.
    period : float or array-like of shape (d,), optional
        The period of all columns or of each, with inf for none. It needs ``n_components=None``.
    rtol : float, default=1e-10
        The relative error allowed with an unbounded kernel; at least 1e-13.
    projector : PCAProjector or FixedProjector, optional
        How to project, for curves on a grid or a known basis. It is cloned, and the density is
        that of its scores.
    n_threads : int, optional
        By default, all the cores that this process may use.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    projector_ : PCAProjector, FixedProjector or None
    n_components_ : int
    metric_ : ndarray or None
        The L in use, or None for the Euclidean metric.
    bandwidth_ : float
        With adaptive bandwidths, their geometric mean.
    adaptive_ : float
        The sensitivity; 0 if all rows have one bandwidth.
    n_neighbors_ : None
    best_params_ : dict
        Parameters that give this model without a search.
    cv_results_ : dict of ndarray
        Each "bandwidth" tried with the chosen metric and sensitivity, and its "error", a negative
        mean held-out log density. Both are empty if there was no search.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    Examples
    --------
    >>> density = PCAKernelDensity(None, bandwidth=2.0).fit([[0], [1], [3]])
    >>> density.pdf([[0], [3], [9]]).round(5).tolist()
    [0.21875, 0.125, 0.0]
    """

    _stored_kind = "density"
    _allows_nan = False

    _model_: DensityModel

    def __init__(
        self,
        n_components: int | float | str | None = "auto",
        *,
        bandwidth: float | str | ArrayLike = "auto",
        kernel: str | Kernel = "auto",
        metric: str | ArrayLike = "auto",
        adaptive: bool | float | str = "auto",
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        period: ArrayLike | None = None,
        rtol: float = 1e-10,
        projector: Projector | None = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.metric = metric
        self.adaptive = adaptive
        self.bounds = bounds
        self.period = period
        self.rtol = rtol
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
        """Fit the density, and choose the settings that are "auto".

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : ignored
        sample_weight : array-like of shape (n,), optional
            Whole numbers count as repeated rows. Otherwise only ratios matter.
        groups : array-like of shape (n,), optional
            Labels of related rows, which validation leaves out together. By default they are
            inferred.

        Returns
        -------
        self
        """
        return self._fit_atomically(X, sample_weight, groups)

    def _fit(self, training: TrainingSet, *args: Any) -> None:
        settings = self._check_settings(training)
        with self._open_progress_bar(1, "fit") as bar:
            fit = fit_density(training, settings)
            bar.update()
        self._set_embedding(fit.embedding)
        self._model_, self._uses_columns_ = fit.model, fit.uses_columns
        self.bandwidth_, self.adaptive_ = fit.model.bandwidth, fit.sensitivity
        self.n_neighbors_ = None
        self._plot_rows_ = training.sample_rows() if self.n_features_in_ <= 2 else None
        self.cv_results_ = {
            "bandwidth": np.array(list(fit.errors)),
            "error": np.array(list(fit.errors.values())),
        }
        self.best_params_ = self._build_best_params(
            bandwidth=self.bandwidth_,
            kernel=settings.kernel.name if is_auto(self.kernel) else self.kernel,
            adaptive=self.adaptive_ or False,
        )

    def _check_settings(self, training: TrainingSet) -> Settings:
        n_components = check_single_components(self.n_components, self.projector)
        bandwidth, kernel = check_bandwidth(self.bandwidth), self.kernel
        if is_auto(kernel):
            kernel = "gaussian" if bandwidth == "auto" else "epanechnikov"
        rtol = check_positive_float(self.rtol, "rtol")
        if not 1e-13 <= rtol < 1:
            raise ValueError(f"rtol must be at least 1e-13 and below 1, not {self.rtol!r}")
        if self.period is not None and n_components is not None:
            raise ValueError(f"period needs n_components=None, not {self.n_components!r}")
        training.require_complete(type(self).__name__)
        return Settings(
            n_components,
            self.projector,
            resolve_metric(self, training, supervised=False),
            bandwidth,
            _list_sensitivities(self.adaptive, bandwidth == "auto"),
            as_kernel(kernel),
            rtol,
            check_domain(self.bounds, self.period, training.source.shape[1]),
        )

    def score_samples(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the log density at each row of X.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
            Minus infinity where the density is 0.
        """
        return self._map_points(X, self._compute_log_density)

    def pdf(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the density at each row of X.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        with np.errstate(over="ignore", under="ignore"):
            return np.exp(self.score_samples(X))

    def cdf(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the distribution function of a density that was fitted to one column.

        Parameters
        ----------
        X : array-like of shape (m, 1)

        Returns
        -------
        ndarray of shape (m,)
        """
        self._check_fitted()
        if self.n_features_in_ != 1 or self.n_components_ != 1:
            raise ValueError(f"cdf needs X with one column, but fit had {self.n_features_in_}")
        evaluate = self._model_.distribution_function.evaluate
        probabilities = self._map_points(X, lambda points: evaluate(points[:, 0], self.n_threads))
        is_reversed = not self._uses_columns_ and self._embedding_.linear_map.item() < 0
        return 1 - probabilities if is_reversed else probabilities

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the total log density of the rows of X.

        Parameters
        ----------
        X : array-like of shape (m, d)
        y : ignored

        Returns
        -------
        float
        """
        return float(self.score_samples(X).sum())

    def loo_score_samples(self) -> NDArray[np.float64]:
        """Return the log density at each training row, estimated without that row.

        If `fit` was given groups, the row's whole group is left out. The projection, the metric
        and the bandwidths are not refitted.

        Returns
        -------
        ndarray of shape (n,)
        """
        self._check_fitted()
        return self._model_.compute_held_out_log_density(self.n_threads)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> NDArray[np.float64]:
        """Draw rows from the density.

        Parameters
        ----------
        n_samples : int, default=1
            The result may hold at most 2**31 values.
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        ndarray of shape (n_samples, d)
            If dimensions were dropped, the rows lie in the subspace.
        """
        self._check_fitted()
        count = check_positive_int(n_samples, "n_samples")
        if count > (max_count := _MAX_SAMPLE_VALUES // self.n_features_in_):
            raise ValueError(
                f"n_samples must be at most {max_count:,} for {self.n_features_in_} columns, "
                f"not {count}: draw in several calls"
            )
        check_result_size(32 * count * self.n_features_in_, "the sample", "lower n_samples")
        model = self._model_
        points = model.mixture.draw_samples(count, model.bandwidth, random_generator(random_state))
        return points if self._uses_columns_ else self._embedding_.inverse_transform(points)

    def _map_points(self, X: Any, function: Any) -> Any:
        """Apply `function` to the queries `X`, in the space of the model."""
        self._check_fitted()
        if not self._uses_columns_:
            return self._map_scores(X, function)
        identity = Embedding.from_projector(None, self.n_features_in_)  # It checks the values.
        return self._map_rows(X, lambda rows: function(identity.transform(rows, self.n_threads)))

    def _compute_log_density(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._model_.compute_log_density(points, self.n_threads)

    def _get_plot_sample(self) -> tuple[NDArray[np.float64], None, NDArray[np.float64] | None]:
        """Return the scores of training rows, no targets, and the rows if they are stored."""
        rows, points = self._plot_rows_, self._model_.mixture.points
        if rows is not None or self._uses_columns_:
            points = self._embedding_.transform(points if rows is None else rows, self.n_threads)
        return points, None, rows

    def _evaluate_scores(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the density of the scores."""
        if not self._uses_columns_:
            return np.exp(self._compute_log_density(scores))
        log_determinant = np.log(np.linalg.svdvals(self._embedding_.linear_map)).sum()
        rows = self._embedding_.inverse_transform(scores)
        return np.exp(self._compute_log_density(rows) - log_determinant)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        state.pop("_kernel_", None)
        if (model := state.pop("_model_", None)) is not None:
            state["model"] = model.to_state()
        return state

    def _restore_state(self, state: State) -> None:
        model = state.pop("model", None)
        super()._restore_state(state)
        if model is not None:
            self._model_ = DensityModel.from_state(model)


def _list_sensitivities(adaptive: Any, is_searched: bool) -> list[float]:
    """Return the sensitivities that the parameter `adaptive` allows."""
    if is_auto(adaptive):
        return [0.0, 0.25, 0.5, 0.75, 1.0] if is_searched else [0.0]
    if isinstance(adaptive, bool | np.bool_):
        return [0.25, 0.5, 0.75, 1.0] if adaptive and is_searched else [0.5 * bool(adaptive)]
    if isinstance(adaptive, str) or not 0 <= check_real_number(adaptive, "adaptive") <= 1:
        raise ValueError(
            f'adaptive must be True, False, "auto" or a number from 0 to 1, not {adaptive!r}'
        )
    return [float(adaptive)]
