"""The training rows as distinct weighted points, with what their ties imply for validation.

Likelihood cross-validation rewards a bandwidth of 0 wherever a held-out row has an equal among
the others. Three rules prevent that. They depend only on the distinct values and their total
weights, so a frequency table and its repeated rows give the same result.

- A tied coordinate stands for an interval as wide as the gaps around it, which queries fill.
- Duplicates are held out together, but rows that rounding made equal validate each other.
- Weight far above that of all neighboring points is a point mass, and is set aside.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pcakernel_fast._training.dependence import infer_groups
from pcakernel_fast._training.duplicates import (
    FloatArray,
    IndexArray,
    Records,
    collapse_duplicates,
    split_records,
)
from pcakernel_fast.sums import KernelTree, LeftOut

# Relative differences below this are rounding errors of float64.
_RELATIVE_TOLERANCE = 2.0**-48
# In a column with ties, gaps this many times smaller than all the other gaps are arithmetic noise,
# provided that this many other gaps remain.
_NOISE_GAP_RATIO, _MIN_GRID_GAPS = 1e3, 8
# A point mass has at least this many rows, and this many times the weight of each of its nearest.
_POINT_MASS_ROWS, _POINT_MASS_RATIO, _POINT_MASS_NEIGHBORS = 8, 5, 16
# Values from which a column's median and spread are computed.
_SPREAD_SAMPLE_SIZE = 4096


class Observations(NamedTuple):
    """Distinct points in an order that does not depend on the order of the rows."""

    points: FloatArray
    weights: FloatArray  # without the point masses
    retained: FloatArray  # the part of `weights` that stays when the point is held out
    resolutions: FloatArray  # the width of the interval that each coordinate stands for
    groups: IndexArray | None

    def take(self, indices: IndexArray) -> Observations:
        """Return some of the points."""
        groups = None if self.groups is None else self.groups[indices]
        points, weights, retained, resolutions = (field[indices] for field in self[:4])
        return Observations(points, weights, retained, resolutions, groups)

    def compute_effective_size(self, by_group: bool = True) -> float:
        """Return the number of independent observations of equal weight that these are worth."""
        held_out = self.weights - self.retained
        if by_group and self.groups is not None:
            held_out = np.bincount(self.groups, held_out)[self.groups]
        return float(self.weights.sum() ** 2 / (self.weights * held_out).sum())


class Summary(NamedTuple):
    """`observations`, their relation to the rows, and the scale of each column."""

    observations: Observations
    row_labels: IndexArray  # each row's index in `observations`
    point_mass_fractions: FloatArray  # the fraction of each observation's weight set aside
    spreads: FloatArray  # positive


class _Column(NamedTuple):
    """The distinct values of a column, in ascending order."""

    codes: IndexArray  # each row's index among the values
    order: IndexArray  # sorts the rows
    values: FloatArray
    median: float
    spread: float


def compute_quantile(values: FloatArray, weights: FloatArray, level: float) -> float:
    """Return a weighted quantile that is one of `values`."""
    # The offset keeps rounding from deciding where the cumulative weight equals `level`.
    return float(np.quantile(values, level + 1e-9, weights=weights, method="inverted_cdf"))


def compute_location_scale(values: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return the median, and the standard deviation with extreme values clipped."""
    median = compute_quantile(values, weights, 0.5)
    deviations = values - median
    is_nonzero = deviations != 0
    if not is_nonzero.any():
        return median, 0.0
    unit = compute_quantile(np.abs(deviations[is_nonzero]), weights[is_nonzero], 0.75)
    clipped = np.clip(deviations, -4 * unit, 4 * unit) / unit
    clipped -= np.average(clipped, weights=weights)
    return median, unit * float(np.sqrt(np.average(clipped**2, weights=weights)))


def summarize_rows(
    rows: FloatArray,
    weights: FloatArray,
    counts: FloatArray | None,
    groups: IndexArray | None,
    min_resolutions: FloatArray | None,
    n_threads: int | None,
) -> Summary:
    """Merge equal rows, and infer groups of dependent ones.

    `counts` are the `weights` as whole numbers of repetitions, if they are such. `min_resolutions`
    is the rounding of X that a projection hides.
    """
    # Whole weights must not pass for counts unless the caller gave them as such.
    weights = weights / (weights.max() * 2) if counts is None else counts.astype(np.float64)
    columns = [_encode_column(column, weights) for column in rows.T]
    medians, spreads = np.transpose([(column.median, column.spread) for column in columns])
    spreads[spreads == 0] = spreads.max() or 1.0
    records = _collapse_rows(columns, weights)
    standardized = np.clip((rows - medians) / spreads, -1e30, 1e30)
    if len(records.rows) > 1:
        groups = infer_groups(standardized, None, groups, records=records, n_threads=n_threads)

    regular = records.weights
    row_counts = np.bincount(records.labels, counts).astype(np.int64)
    if np.any(min_resolutions):
        # A projection hides the grid that explains the ties, and mixes frequent and rare sites.
        observation_counts = row_counts // np.gcd.reduce(row_counts)
        records = records._replace(observation_weights=regular / observation_counts)
    else:
        regular = _cap_point_masses(standardized[records.rows], regular, row_counts, n_threads)
    if regular[records.is_recurring].sum() < regular.sum() / 2:
        # A few heavy rows among continuous ones would otherwise validate themselves.
        records = records._replace(observation_weights=records.weights)
    parts = split_records(records, groups, weights)
    fractions = (1 - regular / records.weights)[records.labels[parts.rows]]
    regular = parts.weights * (1 - fractions)
    retained = np.maximum(regular - parts.observation_weights, 0) * parts.is_recurring
    is_repeated = parts.is_recurring | (fractions > 0)
    resolutions = np.column_stack(
        [_find_resolutions(one, parts.rows, regular, is_repeated, len(columns)) for one in columns]
    )
    observations = Observations(
        rows.take(parts.rows, axis=0),
        regular,
        retained if groups is None else np.zeros(len(regular)),
        np.clip(resolutions, min_resolutions, spreads),
        None if groups is None else groups[parts.rows],
    )
    return Summary(observations, parts.labels, fractions, spreads)


def _encode_column(column: FloatArray, weights: FloatArray) -> _Column:
    order = np.argsort(column)
    ordered = column[order]
    gaps = np.diff(ordered)
    interquartile_range = ordered[len(ordered) * 3 // 4] - ordered[len(ordered) // 4]
    is_step = gaps > _RELATIVE_TOLERANCE * (np.abs(ordered[1:]) + interquartile_range)
    if np.count_nonzero(is_step) < len(gaps) / 2:
        steps = np.sort(gaps[is_step])[: 1 - _MIN_GRID_GAPS]
        jumps = np.flatnonzero(steps[1:] > _NOISE_GAP_RATIO * steps[:-1])
        if jumps.size:
            is_step &= gaps > steps[jumps[0]]
    codes = np.empty(len(column), dtype=np.intp)
    codes[order] = np.append(0, np.cumsum(is_step))
    values = ordered[np.append(True, is_step)]
    # A run of adjacent values is represented by its first, with the weight of all.
    stride = 1 + len(values) // _SPREAD_SAMPLE_SIZE
    totals = np.bincount(codes // stride, weights)
    return _Column(codes, order, values, *compute_location_scale(values[::stride], totals))


def _collapse_rows(columns: list[_Column], weights: FloatArray) -> Records:
    first = columns[0]
    if len(first.values) == len(weights) and weights.max() <= 1:  # Nothing repeats.
        ordered = weights[first.order]
        return Records(first.codes, first.order, ordered, ordered)
    cells = np.column_stack([_convert_to_grid_steps(one.values)[one.codes] for one in columns])
    return collapse_duplicates(cells, None, weights)


def _convert_to_grid_steps(values: FloatArray) -> FloatArray:
    """Return `values` in units of their median gap, so that a grid's cells become square."""
    gaps = np.diff(values)
    unit = np.median(gaps[:: 1 + len(gaps) // _SPREAD_SAMPLE_SIZE]) if gaps.size else 1.0
    return np.append(0, np.cumsum(np.clip(gaps, unit / 1e3, unit * 1e3) / unit))


def _find_resolutions(
    column: _Column, rows: IndexArray, weights: FloatArray, is_repeated: NDArray[np.bool_], dim: int
) -> FloatArray:
    """Return the resolution of `column` at the distinct `rows`; 0 where it has no ties."""
    if len(column.values) == 1 or (
        len(column.values) == len(column.codes) and not is_repeated.any()
    ):
        return np.zeros(len(rows))
    codes, gaps = column.codes[rows], np.diff(column.values)
    row_counts = np.bincount(codes)
    # The lower median of four gaps ignores the gap to a remote value or cluster.
    widths = ndimage.rank_filter(np.append(gaps, gaps[-1]), 1, size=4, mode="mirror")
    if dim > 1 and (is_frequent := row_counts >= _POINT_MASS_ROWS).any():
        # Rows that share a frequent coordinate lie in a hyperplane and have no density. It gets
        # the thickness of a normal-reference kernel, so that it cannot flatten every kernel.
        totals = np.bincount(codes, weights)
        footprint = np.arange(_POINT_MASS_NEIGHBORS + 1) != _POINT_MASS_NEIGHBORS // 2
        heaviest = ndimage.maximum_filter(totals, footprint=footprint, mode="constant")
        is_plane = is_frequent & (totals > _POINT_MASS_RATIO * heaviest)
        widths[is_plane] = widths[is_plane].clip(column.spread * len(rows) ** (-1 / (dim + 4)))
    return widths[codes] * (is_repeated | (row_counts[codes] > 1))


def _cap_point_masses(
    points: FloatArray, weights: FloatArray, row_counts: IndexArray, n_threads: int | None
) -> FloatArray:
    """Return `weights`, with that of each point mass lowered to its nearest neighbors' mean."""
    is_heavy = weights > _POINT_MASS_RATIO * weights.min()
    candidates = np.flatnonzero(is_heavy & (row_counts >= _POINT_MASS_ROWS))
    if not candidates.size:
        return weights
    tree = KernelTree(points, n_threads=n_threads)
    neighbor_count = min(_POINT_MASS_NEIGHBORS, len(points) - 1)
    neighbor_weights = weights[tree.nearest(LeftOut(candidates), neighbor_count)[1]]
    is_mass = weights[candidates] > _POINT_MASS_RATIO * neighbor_weights.max(axis=1)
    capped = weights.copy()
    capped[candidates[is_mass]] = neighbor_weights[is_mass, :2].mean(axis=1)
    return capped
