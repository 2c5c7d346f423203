"""Find extreme cells of X, such as missing-value codes, and mistyped targets.

A value is extreme if a wide gap separates its deviation from all smaller ones. The gap must also
be wide for the tail below it, whose index the Hill estimator gives, so heavy tails are not extreme.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._training.duplicates import FloatArray, IndexArray, select_evenly
from pcakernel_fast._training.embedding import Embedding, fit_embedding
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection import PCAProjector, Projector
from pcakernel_fast.sums import KernelTree, LeftOut

# Ratios of deviations that make a gap. Beyond the second, a PCA loses the other rows to rounding.
AUTOMATIC_GAP_FACTOR, EXPLICIT_GAP_FACTOR = 10.0, 1e6
# A Pareto tail exceeds this multiple of its mean log excess with probability exp(-5).
_TAIL_MULTIPLE, _TAIL_SIZE = 5, 20
_SAMPLE_SIZE, _INLIER_FRACTION = 512, 0.9
# More distinct values than this are codes only if they lie apart from each other.
_MAX_CODE_COUNT = 4
# From this many columns, a value in the range of most columns is ordinary, as for a dark pixel.
_MIN_SHARED_RANGE_COLUMNS = 16
# Cells that one NumPy call reads.
_BLOCK_SIZE = 1 << 18

_TARGET_GAP_FACTOR, _TARGET_NEIGHBOR_COUNT, _MAX_TARGET_FRACTION = 3.0, 7, 0.01
# In a larger table, a target within the range of the others has no weight in a mean error.
_MAX_EXHAUSTIVE_ROWS = 20_000


class ValueLimits(NamedTuple):
    """For each column, the interval outside which a cell is extreme, and whether X had one."""

    lower: FloatArray
    upper: FloatArray
    has_extremes: NDArray[np.bool_]


def find_value_limits(X: NDArray, gap_factor: float) -> ValueLimits:
    """Return the limits of the columns of the dense array `X`, in which NaN is unobserved.

    A limit lies inside the gap for a column with extreme cells. For any other column it is so
    wide that ordinary extrapolation stays within it.
    """
    sample = X[select_evenly(len(X), _choose_sample_size(X.shape[1]))]
    return _find_limits(sample, lambda function, combine: function(X, None), gap_factor)


def find_training_limits(training: TrainingSet, gap_factor: float) -> ValueLimits:
    """Return `find_value_limits` for the rows of positive weight, from any kind of source."""
    sample = training.sample_rows(_choose_sample_size(training.source.shape[1]))
    weights = training.get_row_weights() if len(training.removed) else None
    reduce_rows = partial(training.source.reduce_partitions, weights=weights)
    return _find_limits(sample, reduce_rows, gap_factor)


def fit_embedding_without_extremes(
    training: TrainingSet,
    n_components: float | None,
    projector: Projector | None = None,
    metric: FloatArray | None = None,
) -> tuple[Embedding, FloatArray]:
    """Return the embedding and all rows' scores, with extreme rows left out of the PCA only.

    A row that is `EXPLICIT_GAP_FACTOR` times as far out as the others determines the first
    component, so the first scores show it, and X is read again only then.
    """
    excluded = np.zeros(training.kept_count, dtype=bool)
    while True:
        embedding = fit_embedding(training, n_components, projector, metric, excluded=excluded)
        scores = embedding.transform(training.source, training.n_threads)
        if not isinstance(embedding.projector, PCAProjector):
            return embedding, scores
        first_scores = scores[training.kept, 0]
        included = first_scores[~excluded]
        sample = np.sort(included[select_evenly(len(included), 2 * _SAMPLE_SIZE)])
        center = sample[len(sample) // 2]
        spread = np.quantile(np.abs(sample - center), _INLIER_FRACTION, method="lower")
        is_extreme = excluded | (np.abs(first_scores - center) > EXPLICIT_GAP_FACTOR * spread)
        if (is_extreme == excluded).all():
            return embedding, scores
        # If the inliers are all equal, the other rows hold all the variance there is.
        inliers = training.sample_rows(excluded=is_extreme)
        if not (np.fmin.reduce(inliers) < np.fmax.reduce(inliers)).any():
            return embedding, scores
        excluded = is_extreme


def _choose_sample_size(column_count: int) -> int:
    return min(max(_BLOCK_SIZE // column_count, _SAMPLE_SIZE // 16), _SAMPLE_SIZE)


def _find_limits(
    sample: NDArray, reduce_rows: Callable[..., Any], gap_factor: float
) -> ValueLimits:
    ranges = reduce_rows(_compute_column_ranges, _merge_ranges)
    sample = np.vstack([sample, ranges], dtype=np.float64)
    centers, deviations, counts = _sort_distinct_deviations(sample.T)
    spreads = deviations[np.arange(len(centers)), np.maximum(counts - 1, 0)]
    # A sample's gap is rarely narrower than the gap of all rows.
    is_suspect = _mark_gaps(deviations, counts, gap_factor / 2).any(axis=1)
    inlier_ranges = ranges.copy()
    radii = np.full(len(centers), np.inf)
    suspects = np.flatnonzero(is_suspect)
    find_values = partial(_find_distinct_values, suspects)
    distinct_values = reduce_rows(find_values, _merge_values) if len(suspects) else []
    for index, values in zip(suspects, distinct_values, strict=True):
        centers[index], radii[index] = _find_inlier_interval(values, gap_factor)
        inliers = values[np.abs(values - centers[index]) <= radii[index]]
        inlier_ranges[:, index], spreads[index] = inliers[[0, -1]], np.ptp(inliers)

    # A column of one value, with or without a code, has no scale but that of the other columns.
    fallback_spread = spreads[counts > 2].max(initial=0) or np.inf
    for index in np.flatnonzero(counts <= 2):
        centers[index] = np.fmin.reduce(np.abs(ranges[:, index]))
        spreads[index] = fallback_spread
    centers = np.nan_to_num(centers)
    with np.errstate(over="ignore"):
        radii = np.minimum(radii, EXPLICIT_GAP_FACTOR * spreads)
        radii[counts <= 2] += 2 * centers[counts <= 2]
    # Infinity is invalid, and must not become an unobserved cell.
    radii[np.isinf(ranges).any(axis=0)] = np.inf
    lower, upper = centers - radii, centers + radii
    if len(centers) >= _MIN_SHARED_RANGE_COLUMNS:
        shared_lower, shared_upper = np.median(np.nan_to_num(inlier_ranges), axis=1)
        if shared_lower < shared_upper:
            is_shared = (shared_lower <= centers) & (centers <= shared_upper)
            lower[is_shared] = np.minimum(lower[is_shared], shared_lower)
            upper[is_shared] = np.maximum(upper[is_shared], shared_upper)
    return ValueLimits(lower, upper, (ranges[0] < lower) | (ranges[1] > upper))


def find_extreme_targets(
    scores: FloatArray,
    y: FloatArray,
    groups: IndexArray | None = None,
    *,
    n_threads: int | None = None,
) -> tuple[IndexArray, FloatArray]:
    """Return the indices of the rows with a mistyped target, and replacements for `y` there.

    The rows must be distinct. A replacement is the median target of the nearest other groups.
    """
    columns = y.reshape(len(y), -1)
    rows = _select_target_candidates(columns)
    if len(y) < 2 * _TAIL_SIZE or not len(rows):
        return rows[:0], y[:0]
    tree = KernelTree(scores, n_threads=n_threads)

    def find_neighbors(indices: IndexArray) -> tuple[FloatArray, NDArray[np.int64]]:
        return tree.nearest(LeftOut(indices, groups), _TARGET_NEIGHBOR_COUNT, n_threads=n_threads)

    def compute_medians(neighbors: NDArray[np.int64]) -> FloatArray:
        return np.sort(columns[neighbors], axis=1)[:, _TARGET_NEIGHBOR_COUNT // 2]

    if len(rows) == len(y) > _SAMPLE_SIZE:
        # Where a gap above the sample's residuals exceeds the range of y, the tails suffice.
        sample = select_evenly(len(y), _SAMPLE_SIZE // 4)
        residuals = np.abs(columns[sample] - compute_medians(find_neighbors(sample)[1]))
        bounds = _TARGET_GAP_FACTOR * np.sort(residuals, axis=0)[-3]
        lower, upper = np.quantile(columns[sample], [0.1, 0.9], axis=0)
        if (bounds > upper - lower).all():
            rows = _select_target_tails(columns)

    distances, neighbors = find_neighbors(rows)
    medians = compute_medians(neighbors)
    residuals = np.abs(columns[rows] - medians)
    max_count = min(max(3, int(_MAX_TARGET_FRACTION * len(y))), len(rows) // 4)
    is_extreme = residuals > [_find_residual_limit(column, max_count) for column in residuals.T]
    found = np.flatnonzero(is_extreme.any(axis=1) & (neighbors[:, -1] >= 0))
    if not len(found):
        return found, y[:0]

    # A discontinuity, or a slope toward an isolated row, also explains a large residual.
    neighbor_radii = find_neighbors(neighbors[found].ravel())[0][:, -1].reshape(len(found), -1)
    typical_radii = np.median(neighbor_radii, axis=1)
    isolation = np.divide(
        distances[found, -1], typical_radii, out=np.ones(len(found)), where=typical_radii > 0
    )
    ordered = np.sort(columns[neighbors[found]], axis=1)
    explained = 3 * (ordered[:, -2] - ordered[:, 1]) * np.maximum(isolation, 1)[:, np.newaxis]
    is_extreme = is_extreme[found] & (residuals[found] > explained)
    replacements = np.where(is_extreme, medians[found], columns[rows[found]])
    is_kept = is_extreme.any(axis=1)
    return rows[found[is_kept]], replacements[is_kept].reshape(-1, *y.shape[1:])


def _compute_column_ranges(rows: Any, weights: FloatArray | None) -> FloatArray:
    """Return the minimum and the maximum of each column of a dense or CSR partition."""
    column_count = rows.shape[1]
    ranges = np.full((2, column_count), np.nan)
    if not isinstance(rows, np.ndarray):
        rows = rows if weights is None else rows[weights > 0]
        ranges[:, np.bincount(rows.indices, minlength=column_count) < rows.shape[0]] = 0
        np.fmin.at(ranges[0], rows.indices, rows.data)
        np.fmax.at(ranges[1], rows.indices, rows.data)
        return ranges
    # NumPy reduces long rows far faster than short ones, so several rows are laid side by side.
    width = max(1, 512 // column_count) if rows.flags.c_contiguous else 1
    block_rows = width * max(1, _BLOCK_SIZE // (width * column_count))
    for start in range(0, len(rows), block_rows):
        block = rows[start : start + block_rows]
        block = block if weights is None else block[weights[start : start + block_rows] > 0]
        split = len(block) - len(block) % width
        for bound, reduction in zip(ranges, (np.fmin, np.fmax), strict=True):
            parts = [bound, block[split:]]
            if split:
                folded = reduction.reduce(block[:split].reshape(-1, width * column_count))
                parts.append(folded.reshape(width, column_count))
            bound[:] = reduction.reduce(np.vstack(parts))
    return ranges


def _merge_ranges(first: FloatArray, second: FloatArray) -> FloatArray:
    lower, upper = np.fmin(first[0], second[0]), np.fmax(first[1], second[1])
    return np.stack([lower, upper])


def _find_distinct_values(
    indices: IndexArray, rows: Any, weights: FloatArray | None
) -> list[FloatArray]:
    """Return the sorted finite values of the columns at `indices` of a dense or CSR partition."""
    kept = slice(None) if weights is None else weights > 0
    if isinstance(rows, np.ndarray):
        columns = (rows[kept, index] for index in indices)
    else:
        matrix = rows[:, indices][kept].tocsc()
        columns = (
            values if len(values) == matrix.shape[0] else np.append(values, 0)
            for values in np.split(matrix.data, matrix.indptr[1:-1])
        )
    return [np.unique(values[np.isfinite(values)].astype(np.float64)) for values in columns]


def _merge_values(first: list[FloatArray], second: list[FloatArray]) -> list[FloatArray]:
    return list(map(np.union1d, first, second, strict=True))


def _sort_distinct_deviations(columns: FloatArray) -> tuple[FloatArray, FloatArray, IndexArray]:
    """Return the median, sorted absolute deviations and count of each row's distinct values.

    Counting each value once keeps a frequent code from becoming the median. NaN pads the result.
    """
    values = np.sort(np.where(np.isfinite(columns), columns, np.nan), axis=1)
    values[:, 1:][values[:, 1:] == values[:, :-1]] = np.nan
    values.sort(axis=1)
    counts = np.count_nonzero(values == values, axis=1)
    centers = values[np.arange(len(values)), np.maximum(counts - 1, 0) // 2]
    with np.errstate(over="ignore"):
        return centers, np.sort(np.abs(values - centers[:, np.newaxis]), axis=1), counts


def _mark_gaps(deviations: FloatArray, counts: IndexArray, gap_factor: float) -> NDArray[np.bool_]:
    """Mark the deviations, from the median one up, that the next exceeds `gap_factor` times."""
    is_upper_half = np.arange(deviations.shape[1] - 1) >= np.maximum(counts // 2, 1)[:, np.newaxis]
    return is_upper_half & (deviations[:, 1:] / gap_factor > deviations[:, :-1])


def _exceeds_tail(inliers: FloatArray, value: float) -> bool:
    """Return whether `value` is too large for the tail of the sorted deviations `inliers`."""
    tail = inliers[-1 - np.clip(len(inliers) // 4, 1, _TAIL_SIZE) :]
    log_tail = np.log(tail[tail > 0])
    mean_excess = (log_tail - log_tail[0]).sum() / max(1, len(log_tail) - 1)
    return bool(np.log(value) - log_tail[-1] > _TAIL_MULTIPLE * mean_excess)


def _find_inlier_interval(values: FloatArray, gap_factor: float) -> tuple[float, float]:
    """Return the center and radius of the inliers among the sorted distinct `values`."""
    centers, deviations, counts = _sort_distinct_deviations(values[np.newaxis])
    center = float(centers[0])
    for index in np.flatnonzero(_mark_gaps(deviations, counts, gap_factor)):
        inner, outer = deviations[0, index : index + 2].tolist()
        extremes = values[np.abs(values - center) > inner]
        is_isolated = len(extremes) <= _MAX_CODE_COUNT or (
            len(extremes) <= len(values) / 10
            and (outer > EXPLICIT_GAP_FACTOR * inner or np.median(np.diff(extremes)) > inner)
        )
        if is_isolated and _exceeds_tail(deviations[0, : index + 1], outer):
            return center, inner * min((outer / inner) ** 0.5, gap_factor)
    return center, np.inf


def _select_target_candidates(columns: FloatArray) -> IndexArray:
    """Return the rows whose residuals are needed to find the extreme targets."""
    if len(columns) <= _MAX_EXHAUSTIVE_ROWS:
        return np.arange(len(columns))
    rows = _select_target_tails(columns)
    tails = np.sort(columns[rows], axis=0)
    lower, upper = tails[len(tails) // 4], tails[-1 - len(tails) // 4]
    is_beyond = np.maximum(lower - tails[0], tails[-1] - upper) > upper - lower
    return rows if is_beyond.any() else rows[:0]


def _select_target_tails(columns: FloatArray) -> IndexArray:
    """Return the rows with the smallest and the largest targets, and a sample of the others."""
    count = _SAMPLE_SIZE // 8
    order = np.argpartition(columns, [count, -count], axis=0)
    return np.union1d(order[np.r_[:count, -count:0]], select_evenly(len(columns), count))


def _find_residual_limit(residuals: FloatArray, max_count: int) -> float:
    """Return the largest residual below a gap that up to `max_count` residuals exceed, or inf."""
    # Exact zeros, as between rare events, give no scale.
    ordered = np.sort(residuals[residuals > 0])
    for index in range(max(_TAIL_SIZE, len(ordered) - max_count), len(ordered)):
        if ordered[index] > _TARGET_GAP_FACTOR * ordered[index - 1] and _exceeds_tail(
            ordered[:index], ordered[index]
        ):
            return float(ordered[index - 1])
    return np.inf
