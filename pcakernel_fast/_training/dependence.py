"""Infer groups of dependent rows, which validation must leave out together.

Near-duplicates show as a gap in a row's sorted neighbor distances d[1], d[2], ... For independent
rows of intrinsic dimension m, the statistic m j log(d[j + 1] / d[j]) is standard exponential.

Serial dependence shows as a variogram that rises gradually with the lag between rows. Its medians
ignore the boundaries in a table that is sorted by class or cluster.

Both are decided on a sample, and all rows are labelled only if it shows dependence.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._training.duplicates import (
    FloatArray,
    IndexArray,
    Records,
    collapse_duplicates,
    join_copies,
    join_groups,
    label_components,
    select_evenly,
)
from pcakernel_fast.sums import KernelTree, LeftOut

_MIN_ROWS = 16
# The gap test reads this many neighbors of this many rows, in a cell of limited size.
_NEIGHBOR_COUNT, _GAP_SAMPLE_SIZE, _MAX_CELL_SIZE = 64, 96, 16_384
# A gap needs this statistic, and a row fraction far above the 1% that reach it by chance.
_MIN_GAP_STATISTIC, _MIN_GAP_FRACTION, _MIN_GAP_ROWS = 7.0, 0.12, 8
# It also needs a distance ratio, which is larger where the targets do not confirm the gap.
_MIN_GAP_RATIO, _WIDE_GAP_RATIO = 2.5, 10.0
# Larger groups are clusters that new rows also come from, unless they are many and equal in size.
_MAX_GROUP_SIZE = 10
# Neighbor indices held at once.
_BATCH_SIZE = 1 << 20

_SPREAD_SAMPLE_SIZE = 256

_MIN_SERIES_LENGTH, _VARIOGRAM_SAMPLE_SIZE = 50, 1024
# Adjacent rows are dependent if their squared distance is below this fraction of the sill.
_MAX_NUGGET_FRACTION = 0.6
# Block length in correlation lengths, and the number of blocks that limits it.
_BLOCK_LENGTH, _MIN_BLOCK_COUNT = 32, 10


class _Gaps(NamedTuple):
    """The gaps in the neighbor distances of a sample of points."""

    row_fraction: float  # of the sample that has a gap
    radius: float  # an upper bound for the distance within a group
    max_size: int  # and for the size of a group
    min_log_ratio: float  # a lower bound for the gap around a group
    is_wide: bool
    are_repeats: bool  # False for clusters and lattice sites, which new rows also come from


def infer_groups(
    scores: FloatArray,
    targets: NDArray | None = None,
    groups: IndexArray | None = None,
    *,
    records: Records | None = None,
    n_threads: int | None = None,
) -> IndexArray | None:
    """Label dependent rows with a common group index, or return None for independent rows.

    The rows are in the caller's order. Explicit `groups` overrule the inference. Groups that hold
    copies of one record are merged; copies alone are left to `records`.
    """
    if records is None:
        records = collapse_duplicates(scores, targets)
    if groups is None and len(records.rows) >= _MIN_ROWS:
        groups = _find_near_duplicates(scores, targets, records, n_threads)
        blocks = _find_serial_blocks(scores, targets, records.labels if groups is None else groups)
        if blocks is not None:
            groups = blocks if groups is None else join_groups(blocks, groups)
    return None if groups is None else join_copies(records, groups)


def _find_near_duplicates(
    scores: FloatArray, targets: NDArray | None, records: Records, n_threads: int | None
) -> IndexArray | None:
    """Label the rows by their group of near-duplicates, if the table has such groups."""
    cell = _select_central_cell(scores, records.rows)
    points, gaps = scores, _detect_gaps(scores[cell], n_threads)
    if targets is not None and targets.dtype.kind == "f" and (gaps is None or gaps.are_repeats):
        gaps = gaps if gaps and gaps.is_wide else None
        # Equal targets confirm a gap that is narrow, or absent in one dimension.
        columns = targets.reshape(len(scores), -1)
        sample = records.rows[select_evenly(len(records.rows), _SPREAD_SAMPLE_SIZE)]
        spreads = _compute_spreads(columns[sample]) * np.sqrt(columns.shape[1])
        factors = _compute_spreads(scores[sample]).max() / np.where(spreads > 0, spreads, np.inf)
        joint_cell = np.hstack([scores[cell], columns[cell] * factors])
        joint_gaps = _detect_gaps(joint_cell, n_threads)
        input_fraction = gaps.row_fraction if gaps else 0
        if joint_gaps and joint_gaps.are_repeats and joint_gaps.row_fraction > input_fraction:
            points, gaps = np.hstack([scores, columns * factors]), joint_gaps
    if gaps is None or not gaps.are_repeats:
        return None
    labels = _link_repeats(points[records.rows], gaps, n_threads)
    return labels[records.labels] if np.bincount(labels).max() <= len(labels) / 4 else None


def _compute_spreads(sample: FloatArray) -> FloatArray:
    """Return the range of the central 80% of each column."""
    ordered = np.sort(sample, axis=0)
    return ordered[-1 - len(ordered) // 10] - ordered[len(ordered) // 10]


def _select_central_cell(scores: FloatArray, rows: IndexArray) -> IndexArray:
    """Return the `rows` in a box. Unlike a random sample, it keeps near-duplicates together."""
    for index in range(8):
        if len(rows) <= _MAX_CELL_SIZE:
            break
        values = scores[rows, index % scores.shape[1]]
        lower, upper = np.quantile(values[select_evenly(len(values), 1024)], [1 / 3, 2 / 3])
        rows = rows[(lower <= values) & (values <= upper)]
    return rows[:_MAX_CELL_SIZE]


def _compute_log_distances(distances: FloatArray) -> FloatArray:
    return np.log(np.maximum(distances, 1e-9 * distances[:, -1:] + np.finfo(np.float64).tiny))


def _detect_gaps(points: FloatArray, n_threads: int | None) -> _Gaps | None:
    """Test a sample of the `points` for gaps in their neighbor distances."""
    tree = KernelTree(points, n_threads=n_threads)
    queries = LeftOut(select_evenly(len(points), _GAP_SAMPLE_SIZE))
    neighbor_count = min(_NEIGHBOR_COUNT, len(points) // 2)
    distances = tree.nearest(queries, neighbor_count, n_threads=n_threads)[0]
    gaps = _summarize_gaps(distances, points.shape)
    if gaps and not gaps.are_repeats and gaps.max_size >= _MIN_ROWS:
        # Clusters can hold near-duplicates too.
        inner_gaps = _summarize_gaps(distances[:, : gaps.max_size // 2], points.shape)
        if inner_gaps and inner_gaps.are_repeats and inner_gaps.row_fraction > 0.5:
            return inner_gaps
    return gaps


def _summarize_gaps(distances: FloatArray, shape: tuple[int, ...]) -> _Gaps | None:
    """Describe the gaps in the rows of `distances`, among points of this `shape`."""
    neighbor_count = distances.shape[1]
    log_distances = _compute_log_distances(distances)
    ranks = np.arange(1, neighbor_count)
    # Each gap is judged by the dimension beyond it: the growth of the count with the distance.
    outer = np.minimum(ranks, neighbor_count // 2 - 1)
    growth = (log_distances[:, -1:] - log_distances[:, outer]) / np.log(
        neighbor_count / (outer + 1)
    )
    dimensions = 1 / np.maximum(growth, 1 / shape[1])
    log_ratios = np.diff(log_distances)
    statistics = dimensions * ranks * log_ratios
    rows, indices = _select_gaps(statistics, log_ratios / np.log(_MIN_GAP_RATIO), dimensions)
    if not len(rows):
        return None
    sizes = indices + 2
    size = np.median(sizes)
    are_equal = np.mean(sizes == size) >= 0.5
    # For randomly placed groups this dispersion is 1.57 / dimension or more, and on a lattice 0.
    dispersion = np.ptp(np.quantile(log_distances[rows, indices + 1], [0.25, 0.75]))
    dimension = np.median(dimensions[rows, indices])
    is_lattice = dispersion * dimension < 0.4
    # Wide sites, as for one-hot columns beside a real one, blur the distance between them.
    log_ratio = np.median(log_ratios[rows, indices])
    is_narrow = log_ratio < np.log(_WIDE_GAP_RATIO)
    is_lattice |= is_narrow and dispersion < 0.1 and not are_equal
    group_count = shape[0] / size
    if are_equal:
        are_small = size <= _MAX_GROUP_SIZE or group_count >= 3 * size
    else:
        are_small = size <= _MAX_GROUP_SIZE / 2 or (
            size <= _MAX_GROUP_SIZE and group_count >= 8 * size
        )
    # Where few rows have near-duplicates, being close is no evidence without a wide gap.
    # In one or two dimensions, few rows show a gap even if all have near-duplicates.
    is_minority = len(rows) < len(distances) / 2 and not is_narrow and dimension > 2.5
    return _Gaps(
        row_fraction=len(rows) / len(distances),
        radius=2 * float(np.quantile(distances[rows, indices], 0.9)),
        max_size=min(int(np.quantile(sizes, 0.9)) + 1, neighbor_count),
        min_log_ratio=min(log_ratio / 2, np.log(_WIDE_GAP_RATIO)) if is_minority else 0.0,
        is_wide=not is_narrow,
        are_repeats=bool(are_small and not is_lattice),
    )


def _select_gaps(
    statistics: FloatArray, widths: FloatArray, dimensions: FloatArray
) -> tuple[IndexArray, IndexArray]:
    """Return the rows that have a gap and its index in each; none, if chance explains them.

    `widths` are the log ratios of distances, relative to that of a wide enough gap.
    """
    row_count = len(statistics)
    # In many dimensions a narrower gap is evidence too, if most rows have one.
    for min_widths, min_fraction in (np.clip(2 / dimensions, 0.25, 1), 0.5), (1, _MIN_GAP_FRACTION):
        wide_statistics = np.where(widths >= min_widths, statistics, 0)
        rows = np.flatnonzero(wide_statistics.max(axis=1) > _MIN_GAP_STATISTIC)
        if len(rows) >= max(_MIN_GAP_ROWS, min_fraction * row_count):
            return rows, wide_statistics[rows].argmax(axis=1)
    # So is a weak gap, if many rows have it at the same rank.
    is_gap = (statistics > _MIN_GAP_STATISTIC / 2) & (widths >= 1 / 6)
    index = is_gap.sum(axis=0).argmax()
    rows = np.flatnonzero(is_gap[:, index])
    if len(rows) < max(_MIN_ROWS, row_count / 4):
        rows = rows[:0]
    return rows, np.full(len(rows), index)


def _link_repeats(points: FloatArray, gaps: _Gaps, n_threads: int | None) -> IndexArray:
    """Link the points that lie before each other's widest gap, and label the components."""
    tree = KernelTree(points, n_threads=n_threads)
    count = len(points)
    ranks = np.arange(1, gaps.max_size)
    edges = []
    for rows in np.array_split(np.arange(count), 1 + count * gaps.max_size // _BATCH_SIZE):
        distances, neighbors = tree.nearest(LeftOut(rows), gaps.max_size, n_threads=n_threads)
        log_ratios = np.diff(_compute_log_distances(distances))
        is_gap = (distances[:, :-1] <= gaps.radius) & (log_ratios >= gaps.min_log_ratio)
        gap_ranks = np.where(is_gap, ranks * log_ratios, -1).argmax(axis=1) + 1
        is_linked = ranks <= (gap_ranks * is_gap.any(axis=1))[:, np.newaxis]
        ends = np.repeat(rows, is_linked.sum(axis=1)), neighbors[:, :-1][is_linked]
        edges.append(np.minimum(*ends) * count + np.maximum(*ends))
    keys = np.sort(np.concatenate(edges))
    mutual_keys: IndexArray = keys[1:][keys[1:] == keys[:-1]]
    return label_components(mutual_keys // count, mutual_keys % count, count)


def _find_serial_blocks(
    scores: FloatArray, targets: NDArray | None, unit_labels: IndexArray
) -> IndexArray | None:
    """Label the rows by contiguous block, if adjacent rows are dependent."""
    # A run of duplicates is one step of the series, as a row with a whole-number weight is.
    is_step = np.append(True, unit_labels[1:] != unit_labels[:-1])
    rows = np.flatnonzero(is_step)
    if len(rows) < _MIN_SERIES_LENGTH:
        return None
    classes = None if targets is None or targets.dtype.kind == "f" else targets
    correlation_length = _estimate_correlation_length(scores, classes, rows)
    if correlation_length is None:
        return None
    block_count = max(_MIN_BLOCK_COUNT, len(rows) // (_BLOCK_LENGTH * correlation_length))
    return (np.cumsum(is_step) - 1) * block_count // len(rows)


def _estimate_correlation_length(
    scores: FloatArray, classes: NDArray | None, rows: IndexArray
) -> int | None:
    """Return the lag at which the variogram of `rows` is halfway to its sill, or None."""
    # An irrational stride cannot resonate with a period of the series.
    phases = np.arange(1, _VARIOGRAM_SAMPLE_SIZE + 1) * (np.sqrt(5) - 1) / 2 % 1
    starts = (phases * (len(rows) - 1)).astype(np.intp)
    sample = scores[rows[starts]]
    steps = scores[rows[starts + 1]] - sample
    # A sorted column moves in one direction, apart from its resets.
    is_unsorted = np.abs(np.sign(steps).sum(axis=0)) < 0.8 * np.count_nonzero(steps, axis=0)
    scale = np.abs(steps[:, is_unsorted]).max(initial=0)
    if not scale or _is_regular_design(steps):
        return None
    if classes is not None:
        sums = np.zeros((int(classes.max()) + 1, scores.shape[1]))
        np.add.at(sums, classes[rows[starts]], sample)
        counts = np.bincount(classes[rows[starts]], minlength=len(sums))
        class_means = sums / np.maximum(counts, 1)[:, np.newaxis]

    def take_residuals(positions: IndexArray) -> FloatArray:
        chosen = rows[positions]
        if classes is None:
            return scores[chosen]
        labels = classes[chosen]
        return scores[chosen] - class_means[labels]

    def compute_semivariance(first: IndexArray, second: IndexArray) -> float:
        differences = take_residuals(first) - take_residuals(second)
        differences = differences[:, is_unsorted] / scale
        return float(np.median(np.einsum("ij,ij->i", differences, differences)))

    nugget = compute_semivariance(starts, starts + 1)
    sill = compute_semivariance(starts, np.sort(starts))
    # With few rows the medians are noisy, and the bound tightens.
    if nugget >= _MAX_NUGGET_FRACTION * sill * (1 - 3 / np.sqrt(len(rows))):
        return None
    lags = 2 ** np.arange(int(np.log2(len(rows))))
    lag_starts = (phases * (len(rows) - lags[:, np.newaxis])).astype(np.intp)
    lag_ends = lag_starts + lags[:, np.newaxis]
    variogram = np.array(list(map(compute_semivariance, lag_starts, lag_ends, strict=True)))
    is_past_half = variogram >= (nugget + sill) / 2
    half_index = int(is_past_half.argmax()) if is_past_half.any() else len(lags) - 1
    # Within a cluster of a sorted table the variogram is flat.
    if variogram[max(2, half_index - 3)] - nugget < min(nugget, 0.04 * (sill - nugget)):
        return None
    # Sorted rows decorrelate late too, but unlike a random walk not in proportion to the lag.
    is_diffusive = variogram[2] > 2 * nugget and (variogram[2:] <= 8 * variogram[:-2]).all()
    return int(lags[half_index]) if is_diffusive or 40 * lags[half_index] <= len(rows) else None


def _is_regular_design(steps: FloatArray) -> bool:
    """Return whether about half of the steps are one vector, as in a factorial design."""
    keys = np.sort(np.einsum("ij,j->i", steps, np.sqrt(np.arange(2, steps.shape[1] + 2))))
    span = int(0.4 * len(keys))
    is_equal = np.abs(keys[span:] - keys[:-span]) < 1e-4 * np.abs(keys[span:])
    return bool(is_equal.any())
