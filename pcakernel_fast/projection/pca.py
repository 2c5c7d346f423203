"""Projection on the leading principal components: parameters and fitted state."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._sample_sources import SampleSource, as_source
from pcakernel_fast._serialization import State
from pcakernel_fast._validation import check_sample_weight, is_auto
from pcakernel_fast.projection.base import Projector, require_rows
from pcakernel_fast.projection.completion import Completion
from pcakernel_fast.projection.derivative import Derivative, create_derivative
from pcakernel_fast.projection.eigen import ComponentRequest
from pcakernel_fast.projection.metric import check_metric_array
from pcakernel_fast.projection.moments import Moments
from pcakernel_fast.projection.normalization import normalize_rows
from pcakernel_fast.projection.passes import Summary, WeightedRows
from pcakernel_fast.projection.quadrature import check_grid, compute_quadrature_weights
from pcakernel_fast.projection.solvers import (
    MAX_COVARIANCE_SIZE,
    Problem,
    Solution,
    solve_rows,
    solve_summary,
)
from pcakernel_fast.projection.subspace import Subspace

_MIN_IMPUTER_BATCH_ROWS = 64  # a smaller batch of partial_fit uses the previous imputer


class PCAProjector(Projector):
    """Project vectors, curves or images on their leading principal components.

    The result is that of an exact SVD of the centered data. The solver follows from the shape, is
    deterministic, and reads X in place.

    Parameters
    ----------
    n_components : int or float, default=0.95
        A count, or a fraction of the variance in (0, 1]. Components with eigenvalues below 1e-12 of
        the first are dropped. Constant data keep one component, with eigenvalue 0.
    center : bool, default=True
        If False, use the second moment about 0 in place of the covariance.
    whiten : bool, default=False
        Scale each score to variance 1.
    grid : array-like or tuple of array-likes, optional
        The sampling points of curves: evenly spaced or not, and monotone. Distances between scores
        are then L2 distances by the trapezoid rule. A tuple of grids describes images or volumes
        flattened in C order.
    derivative : {0, 1, 2, "auto"}, default=0
        Project this derivative of a smoothing spline through each curve. "auto" is valid only
        inside a regressor or a classifier, whose search then chooses.
    smoothing : "auto" or float, default="auto"
        The width over which a derivative smooths, as a fraction of the grid's span. 0 interpolates,
        and "auto" takes the width of highest likelihood for the training curves.
    normalize : {None, "snv", "auto"}, default=None
        "snv" centers each sample and scales it to variance 1 (the standard normal variate), before
        any derivative. "auto" is as for `derivative`.
    metric : array-like of shape (n_features,) or (n_features, r), optional
        A matrix L, or its diagonal. The PCA and the residuals are those of X @ L, taken after any
        normalization and derivative. A diagonal multiplies the weights of `grid`, and a matrix
        replaces them.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Orthonormal in the inner product of `grid` and `metric`. Each has its largest entry
        positive.
    mean_ : ndarray of shape (n_features,)
        The mean sample, after `normalize` and before any derivative; 0 if `center` is False.
    n_components_ : int
        The number of components kept.
    eigenvalues_ : ndarray of shape (n_components_,)
        The variance along each component, with divisor n.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Their fractions of the total variance.
    eigengap_ : float
        The last kept eigenvalue minus the next one.

    Examples
    --------
    >>> from pcakernel_fast import PCAProjector
    >>> projector = PCAProjector(1).fit([[3, 0], [-3, 0], [0, 1], [0, -1]])
    >>> projector.eigenvalues_
    array([4.5])
    >>> projector.residual([[7, 2]])
    array([2.])
    """

    eigenvalues_: np.ndarray
    explained_variance_ratio_: np.ndarray
    eigengap_: float
    _summary: Summary | None = None  # from which `partial_fit` continues

    def __init__(
        self,
        n_components: float = 0.95,
        *,
        center: bool = True,
        whiten: bool = False,
        grid: Any = None,
        derivative: int | str = 0,
        smoothing: float | str = "auto",
        normalize: str | None = None,
        metric: Any = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.whiten = whiten
        self.grid = grid
        self.derivative = derivative
        self.smoothing = smoothing
        self.normalize = normalize
        self.metric = metric

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add samples to those seen so far; the result is that of one fit on them all.

        It keeps a covariance matrix, so it takes at most 8,192 features without a derivative.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Further samples. The first batch must observe every feature at least once.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Weights >= 0, on the same scale in every call.

        Returns
        -------
        self
            The updated projector.
        """
        draft, is_first = self._copy_attributes(), not self.__sklearn_is_fitted__()
        source = as_source(X) if is_first else self._check_queries(X, lazy=False)
        if is_first:
            require_rows(source)
            draft._record_columns(X, source)
        weights = check_sample_weight(sample_weight, len(source), allow_all_zero=not is_first)
        problem = self._build_problem(source.shape[1], None)
        if problem.basis is None and source.shape[1] > MAX_COVARIANCE_SIZE:
            raise ValueError(
                f"partial_fit takes at most {MAX_COVARIANCE_SIZE} features, as it keeps their "
                f"covariance, and X has {source.shape[1]}: use fit, on a memory-mapped file if "
                "X is too large to load"
            )
        previous = Summary(None, None) if is_first else self._get_summary(problem)
        completion = self._complete_batch(source, weights)
        summary = previous.merge(
            completion.run_on_source(
                lambda rows: problem.summarize(self._prepare_rows(rows, weights, None))
            )
        )
        solution = solve_summary(summary, problem)
        draft._set_solution(solution, problem, summary)
        if solution.imputer is not None and self.normalize is None:
            draft._imputer = solution.imputer
        elif is_first or self._imputer is not None:
            draft._imputer = completion.imputer
        self.__dict__ = draft.__dict__
        return self

    def _complete_batch(self, source: SampleSource, weights: np.ndarray | None) -> Completion:
        """Return the completion of a batch, by the previous imputer if it has too little data."""
        completion = Completion(source, weights, None, None)
        previous = self.__dict__.get("_imputer")
        row_count = len(source) if weights is None else np.count_nonzero(weights)
        if previous is not None and row_count < _MIN_IMPUTER_BATCH_ROWS:
            completion.imputer = previous
        elif row_count and completion.has_unobserved_cells:
            column_weights = completion.column_moments.weights
            if not column_weights.all():
                if previous is None:
                    raise ValueError(
                        "the first batch of partial_fit must observe every column of X, but the "
                        f"column at index {column_weights.argmin()} is all NaN"
                    )
                completion.imputer = previous
        return completion

    def _get_summary(self, problem: Problem) -> Summary:
        if self._summary is None:
            raise ValueError(
                "partial_fit cannot continue from this fit, which kept no covariance matrix: "
                "use partial_fit from the first batch on"
            )
        coefficients, basis = self._summary.coefficients, problem.basis
        previous = (
            None if coefficients is None else len(coefficients.origin),
            self._subspace.is_derivative,
            self._subspace.is_normalized,
        )
        current = (
            None if basis is None else basis.shape[1],
            problem.derivative is not None,
            self.normalize is not None,
        )
        if previous != current or (
            problem.derivative is None and np.any(basis != self._subspace.features)
        ):
            raise ValueError(
                "metric, normalize and derivative cannot change between calls of partial_fit"
            )
        return self._summary

    def _get_fixed_count(self) -> int | None:
        return self._check_n_components().count

    def _check_n_components(self, max_passes: int | None = None) -> ComponentRequest:
        value = self.n_components
        if isinstance(value, Real) and not isinstance(value, bool):
            if isinstance(value, Integral) and int(value) >= 1:
                return ComponentRequest(int(value), 1.0, max_passes)
            if 0 < float(value) <= 1:
                return ComponentRequest(None, float(value))
        raise ValueError(
            "n_components must be a count >= 1 or a fraction of the variance in (0, 1], "
            f"not {value!r}"
        )

    def _check_derivative(self, column_count: int) -> Derivative | None:
        order, smoothing = self.derivative, self.smoothing
        if not isinstance(order, Integral) or isinstance(order, bool) or order not in (0, 1, 2):
            raise ValueError(f"derivative must be 0, 1 or 2, not {order!r}")
        is_number = isinstance(smoothing, Real) and not isinstance(smoothing, bool)
        if not (is_auto(smoothing) or (is_number and 0 <= float(smoothing) < np.inf)):
            raise ValueError(f"smoothing must be 'auto' or a number >= 0, not {smoothing!r}")
        if order == 0:
            return None
        indices = np.arange(column_count, dtype=np.float64)
        axes = [indices] if self.grid is None else check_grid(self.grid, column_count)
        if len(axes) > 1:
            raise ValueError("derivative is for curves, but grid has several axes")
        return create_derivative(axes[0], int(order), float(smoothing) if is_number else None)

    def _build_problem(
        self, column_count: int, n_threads: int | None, max_passes: int | None = None
    ) -> Problem:
        for name in ("center", "whiten"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}")
        for name in ("derivative", "normalize"):
            if is_auto(getattr(self, name)):
                raise ValueError(
                    f'{name}="auto" is chosen from y, so it needs the projector to be inside a '
                    "PCAKernelRegressor or a PCAKernelClassifier"
                )
        if not (
            self.normalize is None or (isinstance(self.normalize, str) and self.normalize == "snv")
        ):
            raise ValueError(f'normalize must be None, "snv" or "auto", not {self.normalize!r}')
        if self.normalize and column_count < 2:
            raise ValueError('normalize="snv" needs at least 2 features, but X has 1 feature(s)')
        request = self._check_n_components(max_passes)
        weights, metric = compute_quadrature_weights(self.grid, column_count), None
        if self.metric is not None:
            metric = check_metric_array(self.metric, column_count)
            if metric.ndim == 1:
                weights, metric = weights * metric**2, None
        derivative = self._check_derivative(column_count)
        return Problem(
            request, self.center, weights, derivative, metric, resolve_threads(n_threads)
        )

    def _prepare_rows(
        self, source: SampleSource, weights: np.ndarray | None, n_threads: int | None
    ) -> WeightedRows:
        normalized = source if self.normalize is None else source.transform(normalize_rows)
        return WeightedRows(normalized, weights, n_threads)

    def _fit(
        self,
        completion: Completion,
        weights: np.ndarray | None,
        n_threads: int | None,
        *,
        max_passes: int | None = None,
        standalone: bool = False,
    ) -> None:
        problem = self._build_problem(completion.column_count, n_threads, max_passes)

        def solve_source(source: SampleSource) -> tuple[Solution, Summary | None]:
            rows = self._prepare_rows(source, weights, n_threads)
            result = solve_rows(rows, problem)
            completion.record_moments(rows)
            return result

        solution, summary = completion.run_on_source(solve_source)
        # An estimator's projector is never continued, so it need not hold a d x d matrix.
        self._set_solution(solution, problem, summary if standalone else None)
        # Training rows must get the scores that were fitted, and so the imputer that made them.
        needs_own_model = completion.has_unobserved_cells or self.normalize is not None
        self._imputer = (not needs_own_model and solution.imputer) or completion.imputer

    def _set_solution(self, solution: Solution, problem: Problem, summary: Summary | None) -> None:
        values = solution.ratios * solution.total_variance
        self.eigenvalues_, self.explained_variance_ratio_ = values[:-1], solution.ratios[:-1]
        self.eigengap_ = float(values[-2] - values[-1])
        whiten = self.whiten and solution.total_variance > 0
        units = np.sqrt(self.eigenvalues_) if whiten else np.ones(len(self.eigenvalues_))
        self._summary = summary
        self._set_subspace(
            Subspace(
                solution.mean,
                solution.components,
                np.divide(solution.analysis, units, order="C"),
                units,
                problem.column_weights,
                solution.features,
                solution.feature_axes,
                is_derivative=problem.derivative is not None,
                is_normalized=self.normalize is not None,
            )
        )

    def _truncate(self, count: int) -> Self:
        other = super()._truncate(count)
        if count < self.n_components_:
            other.n_components = count
            other.eigenvalues_ = self.eigenvalues_[:count]
            other.explained_variance_ratio_ = self.explained_variance_ratio_[:count]
            other.eigengap_ = float(self.eigenvalues_[count - 1] - self.eigenvalues_[count])
        return other

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if summary := state.pop("_summary", None):
            state["summary"] = [moments and tuple(moments) for moments in summary]
        return state

    def _restore_state(self, state: State) -> None:
        if summary := state.pop("summary", None):
            self._summary = Summary(*(moments and Moments(*moments) for moments in summary))
        super()._restore_state(state)
