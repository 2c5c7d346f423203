"""Local means of non-negative responses on a grid over at most two features.

Rows are binned once for each fold, so that cross-validating a bandwidth costs nothing per row. One
loss serves all responses: the Poisson deviance, which for class indicators is the log loss.
"""

from functools import cache, reduce
from itertools import batched, combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._local_regression.uncertainty.features import PREDICTION_KEY, Coordinates
from pcakernel_fast._local_regression.uncertainty.inputs import Floats, Indices

FOLD_COUNT = 5
# These three are indexed by the number of features. Bandwidths are in cells.
_AXIS_SIZES = (1, 64, 16)
_BANDWIDTHS = ((1.0,), (20.0, 11.0, 6.0, 3.2, 1.6, 0.7), (4.0, 2.2, 1.2, 0.7))
_SCREENING_AXIS_SIZES = ((), (4, 16, 64), (2, 4, 8))
_SCREENED_FEATURE_COUNT = 3
_MIN_WINDOW_COUNT = 10
_KERNEL_CUTOFF = 6
_MIN_VARIANCE = 1e-9
_TINY = 1e-30


class Grid(NamedTuple):
    """A regular grid over the features `keys`, with a Gaussian smoother. It may have no feature."""

    keys: tuple[int, ...] = ()
    bandwidth_index: int = 0

    @property
    def axis_size(self) -> int:
        return _AXIS_SIZES[len(self.keys)]

    @property
    def cell_count(self) -> int:
        return self.axis_size ** len(self.keys)

    def find_cells(self, coordinates: Coordinates, row_count: int) -> Indices:
        """Return the flat index of each row's nearest cell."""
        cells = np.zeros(row_count, dtype=np.intp)
        for key in self.keys:
            cells *= self.axis_size
            cells += (coordinates[key] * (self.axis_size - 1) + 0.5).astype(np.intp)
        return cells

    def interpolate(self, tables: Floats, coordinates: Coordinates) -> Floats:
        """Interpolate the (..., cells) `tables` multilinearly, giving (..., rows)."""
        corners: list[Any] = [0]
        fractions = []
        for axis, key in enumerate(self.keys):
            positions = coordinates[key] * (self.axis_size - 1)
            indices = np.minimum(positions.astype(np.intp), self.axis_size - 2)
            fractions.append(positions - indices)
            stride = self.axis_size ** (len(self.keys) - 1 - axis)
            corners = [corner + (indices + step) * stride for corner in corners for step in (0, 1)]
        values = [tables.take(corner, axis=-1) for corner in corners]
        for fraction in reversed(fractions):
            values = [
                left + fraction * (right - left) for left, right in batched(values, 2, strict=True)
            ]
        return values[0]


class Sample:
    """The calibration rows. The weights count independent observations."""

    def __init__(self, coordinates: Coordinates, folds: Indices, weights: Floats) -> None:
        self.coordinates, self.folds, self.weights = coordinates, folds, weights
        self._bins: dict[tuple[int, ...], tuple[Indices, Floats]] = {}

    def take(self, rows: NDArray[np.bool_]) -> Sample:
        """Return the selected rows."""
        if rows.all():
            return self
        coordinates = {key: column[rows] for key, column in self.coordinates.items()}
        return Sample(coordinates, self.folds[rows], self.weights[rows])

    def get_bins(self, grid: Grid) -> tuple[Indices, Floats]:
        """Return the cell of each row, and the total weight of each cell."""
        if grid.keys not in self._bins:
            cells = grid.find_cells(self.coordinates, len(self.folds))
            self._bins[grid.keys] = cells, np.bincount(cells, self.weights, grid.cell_count)
        return self._bins[grid.keys]

    def fit_subset_means(self, grid: Grid, values: Floats, is_used: NDArray[np.bool_]) -> Floats:
        """Return the (j, cells) local means of each of the (j, rows) `values`, where `is_used`."""
        cells = self.get_bins(grid)[0]
        # Equal totals give the prior the same influence in each subset.
        weights = self.weights * is_used
        weights *= self.weights.sum() / (weights.sum(axis=1, keepdims=True) + _TINY)
        sums, counts = (
            np.array([np.bincount(cells, row, grid.cell_count) for row in rows])
            for rows in (weights * values, weights)
        )
        return _smooth(sums, counts, sums[0].sum() / counts[0].sum(), _get_kernel(grid))


class Response:
    """Each row of `sample` adds its weight times its value to one of `channel_count` channels."""

    def __init__(
        self,
        sample: Sample,
        values: Floats | float = 1.0,
        channels: Indices | None = None,
        channel_count: int = 1,
    ) -> None:
        self._sample, self._channel_count = sample, channel_count
        self._channels = np.zeros_like(sample.folds) if channels is None else channels
        self._weighted_values = sample.weights * values
        self._means, squares = (
            np.bincount(self._channels, terms, channel_count)[:, None] / sample.weights.sum()
            for terms in (self._weighted_values, self._weighted_values * values)
        )
        self._variances = np.maximum(squares - self._means**2, 0)

    def fit_means(self, grid: Grid) -> Floats:
        """Return the (channels, cells) local means."""
        sums, counts = self._tabulate(grid)
        return _smooth(sums.sum(axis=0), counts.sum(axis=0), self._means, _get_kernel(grid))

    def fit_held_out_means(self, grid: Grid) -> Floats:
        """Return the (folds, channels, cells) local means, each without its fold."""
        sums, counts = map(_sum_other_folds, self._tabulate(grid))
        return _smooth(sums, counts, self._means, _get_kernel(grid))

    def select_grid(self) -> Grid:
        """Return the grid of least held-out loss, which has no feature if none is significant."""
        keys = list(self._sample.coordinates)
        if self._variances.max() < _MIN_VARIANCE:
            return Grid()
        singles = self._rank_grids([Grid((key,)) for key in keys])[:_SCREENED_FEATURE_COUNT]
        # An interaction may have no marginal effect, so the leading scores are paired too.
        # The prediction is not: given a score, its held-out value reveals the residual.
        paired_keys = set(keys[:_SCREENED_FEATURE_COUNT]).union(*singles) - {PREDICTION_KEY}
        pairs = self._rank_grids([Grid(pair) for pair in combinations(sorted(paired_keys), 2)])
        candidates = [(), *singles, *pairs[:1]]
        return min(map(self._select_bandwidth, candidates))[1]

    def _tabulate(self, grid: Grid) -> tuple[Floats, Floats]:
        """Return the (folds, channels, cells) sums and the (folds, 1, cells) total weights."""
        sample, size = self._sample, grid.cell_count
        bins = sample.folds * size + sample.get_bins(grid)[0]
        counts = np.bincount(bins, sample.weights, FOLD_COUNT * size).reshape(FOLD_COUNT, 1, size)
        sums = self._sum_by_bin(bins, FOLD_COUNT * size).reshape(-1, FOLD_COUNT, size)
        return sums.swapaxes(0, 1), counts

    def _sum_by_bin(self, bins: Indices, bin_count: int) -> Floats:
        """Return the (channels, bins) sums."""
        if self._channel_count > 1:
            bins = self._channels * bin_count + bins
        sums = np.bincount(bins, self._weighted_values, self._channel_count * bin_count)
        return sums.reshape(-1, bin_count)

    def _rank_grids(self, grids: list[Grid]) -> list[tuple[int, ...]]:
        """Return the keys of grids of one dimension, by decreasing evidence of a dependence.

        The evidence is the largest standardized chi-squared statistic over several resolutions.
        """
        if not grids:
            return []
        bins = [self._sample.get_bins(grid) for grid in grids]
        sums = np.array([self._sum_by_bin(cells, len(totals)) for cells, totals in bins])
        counts = np.array([[totals] for _, totals in bins])
        deviations = (sums - counts * self._means) / np.sqrt(self._variances + _MIN_VARIANCE)
        evidence = []
        for merge in _get_merge_matrices(len(grids[0].keys)):
            merged_counts = counts @ merge
            degrees = np.count_nonzero(merged_counts, axis=(1, 2)) * self._channel_count
            statistics = np.sum((deviations @ merge) ** 2 / (merged_counts + _TINY), axis=(1, 2))
            evidence.append((statistics - degrees) / np.sqrt(degrees))
        # Features that bin the rows alike must tie, whatever the rounding error.
        order = np.argsort(-np.max(evidence, axis=0).round(6), kind="stable")
        return [grids[index].keys for index in order]

    def _select_bandwidth(self, keys: tuple[int, ...]) -> tuple[float, Grid]:
        """Return the least penalized loss on the grid over `keys`, and the grid that has it."""
        sums, counts = self._tabulate(Grid(keys))
        other_sums, other_counts = _sum_other_folds(sums), _sum_other_folds(counts)
        # A prior that had seen the held-out fold would favor the grids that rely on it most.
        means = (other_sums.sum(-1, keepdims=True) + self._means) / (
            other_counts.sum(-1, keepdims=True) + 1
        )
        if not keys:
            return float(_compute_losses(sums, counts, means)), Grid()
        kernels = _get_kernels(len(keys))
        means = _smooth(other_sums, other_counts, means, kernels[:, None])
        losses = _compute_losses(sums, counts, means)
        # The winner among windows of very few rows would be chosen by chance.
        window_fractions = kernels.sum(axis=2).mean(axis=1) / kernels.shape[-1]
        losses[counts.sum() * window_fractions ** len(keys) < _MIN_WINDOW_COUNT] = np.inf
        # Without a dependence, the gain's standard deviation is proportional to this.
        deviation = np.linalg.norm(self._variances / (self._means + _TINY))
        # The best of many features gains the logarithm of their number by chance.
        penalty = len(keys) * (1 + np.log(len(self._sample.coordinates))) * deviation
        return losses.min() + penalty, Grid(keys, int(losses.argmin()))


def _compute_losses(sums: Floats, counts: Floats, means: Floats) -> Floats:
    """Return the Poisson losses of the (..., folds, channels, cells) `means`."""
    return np.sum(counts * means - sums * np.log(means + _TINY), axis=(-3, -2, -1))


def _sum_other_folds(table: Floats) -> Floats:
    return np.maximum(table.sum(axis=0) - table, 0)


@cache
def _get_kernels(feature_count: int) -> Floats:
    """Return the (bandwidths, axis size, axis size) smoothing matrices of one axis."""
    indices = np.arange(_AXIS_SIZES[feature_count])
    distances = (indices[:, None] - indices) / np.reshape(_BANDWIDTHS[feature_count], (-1, 1, 1))
    return np.where(np.abs(distances) < _KERNEL_CUTOFF, np.exp(-(distances**2) / 2), 0)


def _get_kernel(grid: Grid) -> Floats:
    return _get_kernels(len(grid.keys))[grid.bandwidth_index]


@cache
def _get_merge_matrices(feature_count: int) -> list[Floats]:
    """Return the (cells, merged cells) matrices that coarsen a grid for screening."""
    matrices = []
    for size in _SCREENING_AXIS_SIZES[feature_count]:
        matrix = np.repeat(np.eye(size), _AXIS_SIZES[feature_count] // size, axis=0)
        factors: list[Any] = [matrix] * feature_count
        matrices.append(reduce(np.kron, factors))
    return matrices


def _smooth(sums: Floats, counts: Floats, prior_means: Floats, kernel: Floats) -> Floats:
    """Return local means, shrunk toward `prior_means` by one observation."""

    def convolve(table: Floats) -> Floats:
        size = kernel.shape[-1]
        if table.shape[-1] == size:
            return table @ kernel
        square = table.reshape(*table.shape[:-1], size, size)
        square = kernel[..., None, :, :] @ square @ kernel[..., None, :, :]
        return square.reshape(*square.shape[:-2], -1)

    local_sums = convolve(sums) + prior_means
    means = local_sums / (convolve(counts) + 1)
    # The ratio of the observed to the fitted sums removes the leading term of the smoothing bias.
    return means * local_sums / (convolve(counts * means) + prior_means + _TINY)
