"""Find the training rows that would hide each other, and so must not serve as reference points.

A cluster of outliers larger than a neighborhood looks dense from inside. On a scale that holds
more than the `contamination` fraction of the data, it is still far from the other rows.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast._training.extreme_values import AUTOMATIC_GAP_FACTOR, find_training_limits
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection.column_moments import Limits
from pcakernel_fast.sums import KernelTree

# A set of rows is rare up to this multiple of `contamination`, which allows for sampling error.
_RARE_MULTIPLE, _MAX_RARE_FRACTION = 1.25, 0.3
# An edge value occurs in this many distinct rows of a sample, this many deviations from the rest.
_MIN_EDGE_COUNT, _MIN_EDGE_GAP = 5, 0.25
# A row's remoteness is its distance to the anchor of this rank.
_ANCHOR_RANK, _MAX_ANCHORS = 32, 8192
# A gap is this ratio of remoteness over this ratio of cumulative weight. The ratio is multiplied
# by exp(_SMALL_COUNT_PENALTY / count) for `count` rows, since the last few rows spread by chance.
_GAP_RATIO, _GAP_WIDTH, _SMALL_COUNT_PENALTY = 1.3, 1.25, 1.5


def find_rare_codes(
    training: TrainingSet, contamination: float
) -> tuple[Limits | None, NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the limits, and masks of the columns with frequent codes and rows with rare ones.

    No extreme cell may shape the embedding. A rare one makes its row an outlier, while a frequent
    one is part of the normal data, and counts as unobserved in queries too.
    """
    lower, upper, has_extremes = find_training_limits(training, AUTOMATIC_GAP_FACTOR)
    if not has_extremes.any():
        return None, has_extremes, np.zeros(training.kept_count, dtype=bool)
    lower, upper = np.where(has_extremes, lower, -np.inf), np.where(has_extremes, upper, np.inf)
    columns = np.flatnonzero(has_extremes)
    mark_cells = partial(_mark_extreme_cells, columns, lower[columns], upper[columns])
    is_extreme = training.source.gather(mark_cells)[training.kept]
    fractions = np.average(is_extreme, axis=0, weights=training.weights)
    is_rare = fractions <= compute_rare_fraction(contamination)
    if np.average(is_extreme[:, is_rare].any(axis=1), weights=training.weights) > 0.5:
        is_rare[:] = False
    has_extremes[columns[is_rare]] = False
    return (lower, upper), has_extremes, is_extreme[:, is_rare].any(axis=1)


def find_rare_edge_values(training: TrainingSet, contamination: float) -> NDArray[np.bool_]:
    """Mark the rows that share a column's minimum or maximum, if it is rare and stands apart.

    Among many columns, such a value adds too little to a row's remoteness to open a gap.
    """
    sample = training.sample_rows()
    row_keys = np.einsum("ij,j->i", np.nan_to_num(sample), np.sqrt(np.arange(sample.shape[1]) + 2))
    sample = sample[np.unique(row_keys, return_index=True)[1]]
    max_fraction = compute_rare_fraction(contamination)
    edges = np.stack([np.fmin.reduce(sample), np.fmax.reduce(sample)])
    is_at_edge = sample == edges[:, np.newaxis]
    counts = is_at_edge.sum(axis=1)
    is_candidate = (counts >= _MIN_EDGE_COUNT) & (counts <= 2 * max_fraction * len(sample))
    for side, column in np.argwhere(is_candidate).tolist():
        values = np.unique(sample[np.isfinite(sample[:, column]), column])
        variance = training.compute_column_moments()[1][column]
        is_candidate[side, column] = _is_wide_edge_step(np.diff(values), -side, variance)
    sides, columns = np.nonzero(is_candidate)
    # Many such values together are ordinary, as in one-hot columns.
    if 0 < is_at_edge[sides, :, columns].any(axis=0).mean() <= 2 * max_fraction:
        mark_rows = partial(_mark_rows_with_values, columns, edges[sides, columns])
        has_value = training.source.gather(mark_rows)[training.kept]
        if np.average(has_value, weights=training.weights) <= max_fraction:
            return has_value
    return np.zeros(training.kept_count, dtype=bool)


def find_remote_clusters(
    points: FloatArray,
    weights: FloatArray,
    observation_counts: FloatArray,
    contamination: float,
    min_count: float,
    n_threads: int | None,
) -> NDArray[np.bool_]:
    """Mark the rare `points` beyond a gap in remoteness, if they hold `min_count` observations."""
    rare_fraction = compute_rare_fraction(contamination)
    # The anchors are a systematic sample. No rare cluster holds enough of them to reach the rank.
    anchor_count = min(round(_ANCHOR_RANK / (1.6 * rare_fraction)), _MAX_ANCHORS)
    cumulative = np.cumsum(weights)
    positions = (np.arange(anchor_count) + 0.5**0.5) * (cumulative[-1] / anchor_count)
    anchors = KernelTree(points[cumulative.searchsorted(positions)], n_threads=n_threads)
    remoteness = anchors.neighbor_radius(points, _ANCHOR_RANK, n_threads=n_threads)

    order = np.argsort(-remoteness)
    fractions = np.cumsum(weights[order]) / cumulative[-1]
    outer = order[: fractions.searchsorted(rare_fraction * (1 + 1e-9))]
    inner = order[fractions.searchsorted(_GAP_WIDTH * fractions[: len(outer)] * (1 + 1e-9))]
    counts = np.cumsum(observation_counts[outer])
    min_ratios = _GAP_RATIO * np.exp(_SMALL_COUNT_PENALTY / counts)
    is_gap = (counts >= min_count) & (remoteness[outer] > min_ratios * remoteness[inner])
    return remoteness >= remoteness[outer[is_gap]].min(initial=np.inf)


def compute_rare_fraction(contamination: float) -> float:
    """Return the fraction of the weight up to which a set of rows is rare."""
    return min(_RARE_MULTIPLE * contamination, _MAX_RARE_FRACTION)


def _is_wide_edge_step(steps: FloatArray, index: int, variance: float) -> bool:
    """Return whether the step at `index` is wide, and not the regular step of a lattice."""
    if not len(steps) or steps[index] <= _MIN_EDGE_GAP * np.sqrt(variance):
        return False
    return len(steps) == 1 or bool(steps[index] > 1.5 * np.median(steps))


def _mark_rows_with_values(
    columns: NDArray[np.intp], values: FloatArray, rows: FloatArray
) -> NDArray[np.bool_]:
    return (rows[:, columns] == values).any(axis=1)


def _mark_extreme_cells(
    columns: NDArray[np.intp], lower: FloatArray, upper: FloatArray, rows: FloatArray
) -> NDArray[np.bool_]:
    values = rows[:, columns]
    return (values < lower) | (values > upper)
