"""Collapse equal rows into distinct records, and tell copies from values that recur by nature.

A row that is predicted from its own copy makes the smallest bandwidth look best, so validation
leaves all copies out together. But where the data take few values or fill a lattice, new rows
repeat the training rows too, and equal rows are separate observations.

Everything here is a function of the distinct records and their counts. It therefore does not
depend on the row order, and whole-number weights give exactly what repeated rows give.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pcakernel_fast.sums import KernelTree, LeftOut

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]

# Projection leaves rounding error in proportion to a row's magnitude. The second tolerance, in
# proportion to a column's range, keeps one huge column from hiding differences in the others.
_ROW_TOLERANCE, _COLUMN_TOLERANCE = 2.0**-42, 2.0**-24
# Up to this many distinct inputs are levels, if their mean count is at least _MIN_LEVEL_COUNT.
_MAX_LEVELS, _MIN_LEVEL_COUNT = 32, 4
# A record with this multiple of the median count is a candidate point mass.
_POINT_MASS_RATIO = 8
# Inputs are replicated if more than this fraction of them occur with several targets.
_MIN_REPLICATED_FRACTION = 0.05
_LATTICE_SAMPLE_SIZE = 256
# Relative difference up to which two lattice steps are equal; it allows for float32 input.
_STEP_TOLERANCE = 1e-4


class Records(NamedTuple):
    """The distinct rows of a table, in lexicographic order of scores and then targets."""

    labels: IndexArray  # (n,) the record of each row
    rows: IndexArray  # (r,) the first row of each record
    weights: FloatArray  # (r,) the total weight
    observation_weights: FloatArray  # (r,) the part of it that validation leaves out at once

    @property
    def observation_counts(self) -> FloatArray:
        """The number of observations in each record."""
        return np.rint(self.weights / self.observation_weights)

    @property
    def is_recurring(self) -> NDArray[np.bool_]:
        """Whether each record holds more than one observation."""
        return self.observation_weights < self.weights * (1 - 1e-9)


def label_equal_rows(scores: FloatArray) -> IndexArray:
    """Label the rows 0, 1, ... in lexicographic order, equal up to rounding error or distinct."""
    order = np.argsort(scores[:, 0])
    is_first = np.zeros(len(scores), dtype=bool)
    is_first[0] = True
    # Positions in `order` whose rows agree with another row in all columns so far.
    tied = np.arange(len(scores))
    for index, column in enumerate(scores.T):
        rows = order[tied]
        values = column[rows]
        is_same_run = ~is_first[tied[1:]]
        if index and (is_same_run & (values[1:] < values[:-1])).any():
            permutation = _sort_within_runs(values, is_first[tied])
            order[tied] = rows = rows[permutation]
            values = values[permutation]
        steps = np.diff(values)
        if index and not steps[is_same_run].any():
            continue
        is_different = steps > _COLUMN_TOLERANCE * np.ptp(column if index else values)
        close = np.flatnonzero(is_same_run & ~is_different & (steps > 0))
        magnitudes = np.abs(scores[rows[close]]).max(axis=1)
        is_different[close] = steps[close] > _ROW_TOLERANCE * magnitudes
        is_first[tied[1:]] |= is_different
        tied = np.flatnonzero(~(is_first & np.append(is_first[1:], True)))
        if not len(tied):
            break
    labels = np.empty(len(scores), dtype=np.intp)
    labels[order] = np.cumsum(is_first) - 1
    return labels


def collapse_duplicates(
    scores: FloatArray, targets: NDArray | None = None, weights: FloatArray | None = None
) -> Records:
    """Return the records of rows that agree in `scores` and `targets`.

    `targets` holds real values of shape (n,) or (n, k), or integer class indices. `weights` are
    positive, and count as repetitions if they are all whole numbers.
    """
    row_count = len(scores)
    labels = input_labels = label_equal_rows(scores)
    if targets is not None and input_labels.max() + 1 < row_count:
        for column in targets.reshape(row_count, -1).T:
            labels = renumber_labels(labels * row_count + renumber_labels(column))
    rows = find_first_rows(labels)
    total_weights = np.bincount(labels, weights).astype(np.float64)
    is_whole = weights is not None and weights.sum() < 2**53 and not (weights % 1).any()
    counts = total_weights.astype(np.int64) if is_whole else np.bincount(labels)
    if counts.max() == 1:
        return Records(labels, rows, total_weights, total_weights)
    record_targets = None if targets is None else targets[rows]
    observation_counts = _count_observations(
        scores, rows, input_labels[rows], record_targets, counts
    )
    return Records(labels, rows, total_weights, total_weights / observation_counts)


def split_records(
    records: Records, groups: IndexArray | None, weights: FloatArray | None = None
) -> Records:
    """Split each recurring record by group, given the row `weights` that it was built from."""
    if groups is None or not records.is_recurring.any():
        return records
    row_groups = np.where(records.is_recurring[records.labels], groups, 0)
    labels = renumber_labels(records.labels * (groups.max() + 1) + row_groups)
    rows = find_first_rows(labels)
    total_weights = np.bincount(labels, weights).astype(np.float64)
    observation_weights = records.observation_weights[records.labels[rows]]
    return Records(labels, rows, total_weights, np.minimum(observation_weights, total_weights))


def join_copies(records: Records, groups: IndexArray | None = None) -> IndexArray | None:
    """Label the rows so that copies, and rows of one group, share a label; None if none do."""
    row_count = len(records.labels)
    if len(records.rows) == row_count:
        return groups
    is_recurring = records.is_recurring[records.labels]
    copies = renumber_labels(
        records.labels * row_count + np.where(is_recurring, np.arange(row_count), 0)
    )
    if copies.max() + 1 == row_count:
        return groups
    return copies if groups is None else join_groups(groups, copies)


def join_groups(groups: IndexArray, other_groups: IndexArray) -> IndexArray:
    """Merge the `groups` that share a label of `other_groups`, unless most rows would merge."""
    row_count = len(groups)
    joined = label_components(groups, row_count + other_groups, 2 * row_count)[groups]
    # Links by chance can chain all groups into one, which would leave nothing to validate on.
    return renumber_labels(joined) if np.bincount(joined).max() <= row_count / 2 else groups


def label_components(sources: IndexArray, destinations: IndexArray, node_count: int) -> IndexArray:
    """Label the connected components of the undirected graph with these edges."""
    graph = coo_array((np.ones(len(sources)), (sources, destinations)), shape=(node_count,) * 2)
    return connected_components(graph, directed=False)[1].astype(np.intp)


def renumber_labels(values: NDArray) -> IndexArray:
    """Replace each value by its rank among the distinct values."""
    return np.unique(values, return_inverse=True)[1]


def find_first_rows(labels: IndexArray) -> IndexArray:
    """Return the index of the first row of each label."""
    rows = np.full(labels.max() + 1, len(labels))
    np.minimum.at(rows, labels, np.arange(len(labels)))
    return rows


def select_evenly(count: int, max_count: int) -> IndexArray:
    """Return up to `max_count` evenly spaced indices below `count`."""
    size = min(count, max_count)
    return (2 * np.arange(size) + 1) * count // (2 * size)


def _sort_within_runs(values: FloatArray, is_first: NDArray[np.bool_]) -> IndexArray:
    # Two sorts on single keys are vectorized, and several times as fast as np.lexsort.
    ranks = np.empty(len(values), dtype=np.intp)
    ranks[np.argsort(values)] = np.arange(len(values))
    return np.argsort(np.cumsum(is_first) * len(values) + ranks)


def _count_observations(
    scores: FloatArray,
    rows: IndexArray,
    input_labels: IndexArray,
    targets: NDArray | None,
    counts: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Return the number of independent observations in each record: 1 for copies."""
    input_counts = np.bincount(input_labels, counts)
    input_rows = rows[find_first_rows(input_labels)]
    # The whole table may have been entered several times.
    reduced_counts = counts // np.gcd.reduce(counts)
    is_replicated = np.mean(np.bincount(input_labels) > 1) > _MIN_REPLICATED_FRACTION
    is_real = targets is not None and targets.dtype.kind == "f"
    # Continuous targets never agree by chance, so equal ones are copies or free of noise.
    is_continuous = targets is not None and is_real and _is_continuous(targets)

    if is_replicated and not is_continuous:
        return counts if len(counts) <= _MAX_LEVELS else reduced_counts
    if not is_replicated:
        if _are_levels(input_counts):
            return counts
        is_balanced_design = not is_continuous and counts.min() == counts.max() >= _MIN_LEVEL_COUNT
        candidate_counts = counts if is_balanced_design else reduced_counts
        min_mean_count = _MIN_LEVEL_COUNT if is_continuous else 1
        if candidate_counts.mean() > min_mean_count - 1e-9 and _is_filled_lattice(
            scores[input_rows], input_counts
        ):
            return candidate_counts

    # Oversampling repeats a whole class, so a count is compared with those of its own class.
    classes = np.zeros_like(counts) if targets is None or is_real else renumber_labels(targets)
    is_point_mass = counts >= _POINT_MASS_RATIO * _compute_class_medians(counts, classes)
    mass_counts = counts[is_point_mass]
    if len(mass_counts) and (
        _are_levels(mass_counts) or _is_filled_lattice(scores[rows[is_point_mass]], mass_counts)
    ):
        return np.where(is_point_mass, reduced_counts, 1)
    return np.ones_like(counts)


def _is_continuous(targets: FloatArray) -> bool:
    columns = targets.reshape(len(targets), -1).T
    return any(len(np.unique(column)) > 0.9 * len(column) for column in columns)


def _are_levels(counts: NDArray) -> bool:
    return len(counts) <= _MAX_LEVELS and counts.mean() >= max(_MIN_LEVEL_COUNT, len(counts) / 2)


def _is_filled_lattice(points: FloatArray, counts: NDArray) -> bool:
    """Return whether most repetitions are of points with a neighbor one lattice step away."""
    if len(points) < 3 or counts.max() == 1:
        return False
    # Each point is sampled in proportion to its repetitions.
    cumulative = np.cumsum(counts - 1)
    positions = select_evenly(int(cumulative[-1]), _LATTICE_SAMPLE_SIZE)
    sample, repetitions = np.unique(cumulative.searchsorted(positions, "right"), return_counts=True)
    queries = np.union1d(sample, select_evenly(len(points), _LATTICE_SAMPLE_SIZE))
    distances, neighbors = KernelTree(points, n_threads=1).nearest(LeftOut(queries), 2, n_threads=1)
    steps = distances[:, 0]

    # Mutual neighbors share their distance on any data, so each pair counts once.
    lower, upper = np.sort([queries, neighbors[:, 0]], axis=0)
    pairs = lower * len(points) + upper
    pair_steps = np.sort(steps[np.unique(pairs, return_index=True)[1]])
    match_counts = pair_steps.searchsorted(steps * (1 + _STEP_TOLERANCE), "right")
    match_counts -= pair_steps.searchsorted(steps * (1 - _STEP_TOLERANCE))
    is_on_lattice = match_counts >= max(2, len(pair_steps) / 6)
    # A diagonal step, sqrt(2) times as long, shows that the adjacent sites are empty.
    is_on_lattice &= steps < 1.4 * np.quantile(steps, 0.02)
    if points.shape[1] == 1 and len(points) > 16:
        # A transformed lattice has unequal steps, but adjacent ones are alike.
        is_on_lattice |= steps > 0.85 * distances[:, 1]
    return bool(np.average(is_on_lattice[queries.searchsorted(sample)], weights=repetitions) > 0.5)


def _compute_class_medians(counts: NDArray[np.int64], classes: NDArray) -> NDArray[np.int64]:
    """Return, for each count, the lower median of the counts in its class."""
    sizes = np.bincount(classes)
    return counts[np.lexsort((counts, classes))][sizes.cumsum() - 1 - sizes // 2][classes]
