"""From rows, or from their summary, to principal components.

With column weights q, from a grid and a diagonal metric, the PCA is the plain PCA of the samples
times sqrt(q). With a derivative or a metric matrix, it is the PCA of coefficients in a basis.
Every matrix is divided by its trace before it is solved, so the scale of the data is irrelevant.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from pcakernel_fast._engine.matrices import (
    Eigenpairs,
    compute_qr,
    multiply,
    multiply_transposed,
)
from pcakernel_fast._sample_sources import MemorySource
from pcakernel_fast.projection.derivative import Derivative
from pcakernel_fast.projection.eigen import (
    ComponentRequest,
    refine_small_pairs,
    should_form_matrix,
    solve_explicit,
    solve_implicit,
)
from pcakernel_fast.projection.imputer import Imputer, choose_imputer_rank
from pcakernel_fast.projection.lanczos import Operator
from pcakernel_fast.projection.metric import invert_metric
from pcakernel_fast.projection.moments import Moments, add_outer_product
from pcakernel_fast.projection.passes import (
    Summary,
    WeightedRows,
    WideMatrix,
    find_offset_columns,
)

MAX_COVARIANCE_SIZE = 8192  # 512 MB, and a merge holds three such matrices
_MAX_NARROW_COLUMNS = 256  # a covariance of this size is cheap for any row count
_MIN_TOTAL_VARIANCE = 1e-280  # keeps the last eigenvalue out of the subnormal range
_OVERFLOW_MESSAGE = "X has values too large for float64 once they are squared: rescale it"


class Problem(NamedTuple):
    """A projector's checked parameters."""

    request: ComponentRequest
    center: bool
    column_weights: np.ndarray
    derivative: Derivative | None
    metric_matrix: np.ndarray | None
    n_threads: int

    @property
    def basis(self) -> np.ndarray | None:
        """The d x k matrix that maps samples to the coefficients whose PCA is computed."""
        return self.metric_matrix if self.derivative is None else self.derivative.basis

    def summarize(self, rows: WeightedRows) -> Summary:
        """Return the summary from which `solve_summary` needs no further pass."""
        return rows.summarize(self.basis is None, self.basis)


class Solution(NamedTuple):
    """The kept components, and the maps that apply them."""

    mean: np.ndarray
    total_variance: float
    ratios: np.ndarray  # of the kept components and of the next one
    components: np.ndarray
    analysis: np.ndarray  # (x - mean) @ analysis are the scores
    imputer: Imputer | None = None  # if the eigenpairs are those of the samples themselves
    # With a basis, (x - mean) @ features are orthonormal coordinates of the mapped sample, and
    # the rows of feature_axes are the components in those coordinates.
    features: np.ndarray | None = None
    feature_axes: np.ndarray | None = None


class _ColumnStatistics(NamedTuple):
    """The origin of the PCA, and each column's second moment about it."""

    mean: np.ndarray
    variances: np.ndarray
    total_variance: float


def _require_moments(summary: Summary) -> Moments:
    if summary.samples is None:
        raise ValueError("sample_weight is all zero: at least one weight must be above zero")
    return summary.samples


@np.errstate(over="ignore", invalid="ignore")
def _compute_second_moment(moments: Moments, center: bool) -> np.ndarray:
    matrix = moments.covariance.copy()
    if not center:
        add_outer_product(matrix, moments.mean, moments.mean)
    return matrix


@np.errstate(over="ignore", invalid="ignore")
def _compute_statistics(moments: Moments, problem: Problem) -> _ColumnStatistics:
    mean = moments.mean
    variances = moments.variances + (0 if problem.center else mean**2)
    total = float((variances * problem.column_weights).sum())
    if not np.isfinite(total):
        raise ValueError(_OVERFLOW_MESSAGE)
    varies = moments.varies or (not problem.center and mean.any())
    # With the total at 0, only the columns of weight 0 may vary.
    if total < _MIN_TOTAL_VARIANCE and varies and (total > 0 or problem.column_weights.all()):
        raise ValueError("X varies too little for float64 to hold its variance: rescale it")
    return _ColumnStatistics(mean if problem.center else np.zeros_like(mean), variances, total)


def _choose_signs(components: np.ndarray) -> np.ndarray:
    # The largest entry becomes positive; of several that differ by rounding, the first.
    sizes = np.abs(components)
    largest = (sizes >= (1 - 1e-9) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return np.where(components[np.arange(len(components)), largest] < 0, -1.0, 1.0)[:, None]


def _select_ratios(pairs: Eigenpairs, count: int) -> np.ndarray:
    return np.append(pairs.values, 0)[: count + 1].clip(0)


def _build_constant_pairs(size: int) -> Eigenpairs:
    """Return one arbitrary component, so that constant data still have scores."""
    return Eigenpairs(np.zeros(1), np.eye(size, 1))


def _divide_by_root(vectors: np.ndarray, column_weights: np.ndarray) -> np.ndarray:
    """Return columns of weighted coordinates as rows in the units of X."""
    return np.divide(
        vectors.T, np.sqrt(np.where(column_weights, column_weights, np.inf)), order="C"
    )


def _build_solution(
    statistics: _ColumnStatistics, pairs: Eigenpairs, problem: Problem, rows: WeightedRows | None
) -> Solution:
    mean, variances, total = statistics
    count, weights = problem.request.count_kept(pairs.values), problem.column_weights
    row_count = None
    if rows is not None:
        row_count = len(rows.source) if rows.weights is None else int((rows.weights > 0).sum())
    min_rank = choose_imputer_rank(row_count, len(mean))
    axes = _divide_by_root(pairs.vectors[:, : max(count, min_rank)], weights)
    values = _select_ratios(pairs, len(axes)) * total
    imputer = Imputer(mean, variances, axes, values, min_rank).truncate(count)
    components = axes[:count] * _choose_signs(axes[:count])
    ratios = _select_ratios(pairs, count)
    return Solution(mean, total, ratios, components, (components * weights).T, imputer)


def _create_operator(rows: WeightedRows, moments: Moments, center: bool) -> Operator:
    """Return the product with the second moment of `rows`, by a pass over them."""
    zeros = np.zeros_like(moments.origin)
    mean, error = (moments.mean, moments.mean_error) if center else (zeros, zeros)
    offset_columns = find_offset_columns(mean, moments.variances)

    def multiply_second_moment(vectors: np.ndarray) -> np.ndarray:
        product = rows.multiply_second_moment(mean, offset_columns, vectors)
        # The pass centers on the rounded mean, which adds the square of its error.
        return product - np.outer(error, np.einsum("j,jk->k", error, vectors))

    return multiply_second_moment


def _compose_operators(after: Operator, operator: Operator, before: Operator) -> Operator:
    return lambda vectors: after(operator(before(vectors)))


def _solve_matrix(
    matrix: np.ndarray, operator: Operator | None, problem: Problem
) -> tuple[float, Eigenpairs]:
    """Return the trace of `matrix`, which is overwritten, and its pairs relative to the trace."""
    total = float(matrix.trace())
    if not np.isfinite(total):
        raise ValueError(_OVERFLOW_MESSAGE)
    if total <= 0:
        return 0.0, _build_constant_pairs(len(matrix))
    matrix /= total
    pairs = solve_explicit(matrix, problem.request, problem.n_threads)
    if operator is not None:
        pairs = refine_small_pairs(
            pairs, lambda vectors: operator(vectors) / total, problem.request, problem.n_threads
        )
    return total, pairs


def _solve_coefficients(
    mean: np.ndarray, moments: Moments, problem: Problem, operator: Operator | None
) -> Solution:
    derivative, metric, weights = problem.derivative, problem.metric_matrix, problem.column_weights
    multiply_matrices = partial(multiply, n_threads=problem.n_threads)
    matrix, frame = _compute_second_moment(moments, problem.center), None
    if derivative is None:
        features = np.asarray(metric)
    else:
        slopes = derivative.differentiate_basis(matrix.diagonal())
        if metric is None:
            frame, mixing = compute_qr(np.sqrt(weights)[:, None] * slopes)
        else:
            frame, mixing = compute_qr(multiply_transposed(metric, slopes, problem.n_threads))
        features = multiply_matrices(derivative.basis, mixing.T)
        matrix = multiply_matrices(multiply_matrices(mixing, matrix), mixing.T)
    if operator is not None:
        after, before = partial(multiply_transposed, features), partial(multiply, features)
        operator = _compose_operators(after, operator, before)
    total, pairs = _solve_matrix(matrix, operator, problem)
    count = problem.request.count_kept(pairs.values)
    axes = pairs.vectors[:, :count]
    vectors = axes if frame is None else multiply_matrices(frame, axes)
    if metric is None:
        components = _divide_by_root(vectors, weights)
    else:
        components = invert_metric(metric, vectors.T)
    signs = _choose_signs(components)
    axes = axes * signs.T
    analysis, ratios = multiply_matrices(features, axes), _select_ratios(pairs, count)
    return Solution(mean, total, ratios, components * signs, analysis, None, features, axes.T)


def solve_summary(summary: Summary, problem: Problem, rows: WeightedRows | None = None) -> Solution:
    """Return the components from the result of `problem.summarize`, refined by any `rows`."""
    moments = _require_moments(summary)
    statistics = _compute_statistics(moments, problem)
    operator = None if rows is None else _create_operator(rows, moments, problem.center)
    if summary.coefficients is not None:
        return _solve_coefficients(statistics.mean, summary.coefficients, problem, operator)
    root = np.sqrt(problem.column_weights)[:, None]
    matrix = _compute_second_moment(moments, problem.center)
    matrix *= root
    matrix *= root.T
    if operator is not None:
        operator = _compose_operators(root.__mul__, operator, root.__mul__)
    total, pairs = _solve_matrix(matrix, operator, problem)
    return _build_solution(statistics._replace(total_variance=total), pairs, problem, rows)


def _check_explicit_size(rows: WeightedRows, size: int) -> None:
    """Reject a matrix that would dwarf a sparse source, or be computed for each Dask chunk."""
    if size > MAX_COVARIANCE_SIZE and (rows.source.is_lazy or rows.source.is_sparse):
        raise ValueError(
            f"X is a {'Dask array' if rows.source.is_lazy else 'sparse matrix'} of more than "
            f"{MAX_COVARIANCE_SIZE} features, too wide for the covariance matrix that this fit "
            "needs: ask for fewer n_components, as a count"
        )


def _solve_wide(
    rows: WeightedRows, source: MemorySource, statistics: _ColumnStatistics, problem: Problem
) -> Eigenpairs:
    (mean, variances, total), request, n_threads = statistics, problem.request, problem.n_threads
    scale = np.sqrt(problem.column_weights) / np.sqrt(total)
    wide = WideMatrix(source, mean, variances, scale, rows.row_scale, problem.center, n_threads)
    pairs = solve_implicit(wide.multiply_gram, len(source), request, source, n_threads)
    if pairs is None:
        _check_explicit_size(rows, len(source))
        pairs = solve_explicit(wide.compute_gram(), request, n_threads)
    values, vectors = refine_small_pairs(pairs, wide.multiply_gram, request, n_threads)
    vectors = vectors[:, : max(request.count_kept(values), choose_imputer_rank(*source.shape))]
    # Combining rows magnifies a vector's error along the larger components; QR removes that.
    return Eigenpairs(values, compute_qr(wide.multiply_transposed(vectors))[0])


def _solve_tall(
    rows: WeightedRows, moments: Moments, total_variance: float, problem: Problem
) -> Eigenpairs | None:
    request, n_threads = problem.request, problem.n_threads
    scale = np.sqrt(problem.column_weights)[:, None] / np.sqrt(total_variance)
    operator = _create_operator(rows, moments, problem.center)
    operator = _compose_operators(scale.__mul__, operator, scale.__mul__)
    pairs = solve_implicit(operator, len(scale), request, rows.source, n_threads)
    return pairs and refine_small_pairs(pairs, operator, request, n_threads)


def solve_rows(rows: WeightedRows, problem: Problem) -> tuple[Solution, Summary | None]:
    """Return the components of `rows`, and their summary if the solver computed one."""
    source = rows.source
    row_count, column_count = source.shape
    is_wide = isinstance(source, MemorySource) and column_count > max(
        row_count, _MAX_NARROW_COLUMNS
    )
    is_explicit = should_form_matrix(source, column_count, problem.request.block_width)
    if problem.basis is None and (is_wide or not is_explicit):
        moments = _require_moments(rows.summarize(full=False))
        statistics = _compute_statistics(moments, problem)
        pairs: Eigenpairs | None
        if statistics.total_variance == 0:
            pairs = _build_constant_pairs(column_count)
        elif is_wide and isinstance(source, MemorySource):
            pairs = _solve_wide(rows, source, statistics, problem)
        else:
            pairs = _solve_tall(rows, moments, statistics.total_variance, problem)
        if pairs is not None:
            return _build_solution(statistics, pairs, problem, rows), None
    _check_explicit_size(rows, column_count if problem.basis is None else problem.basis.shape[1])
    summary = problem.summarize(rows)
    return solve_summary(summary, problem, rows), summary
