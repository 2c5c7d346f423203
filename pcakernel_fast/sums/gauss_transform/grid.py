"""The Gauss transform for one bandwidth: the blocks that it covers, its sums and error bounds."""

import itertools
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine import gauss_transform as engine
from pcakernel_fast.sums.gauss_transform import costs
from pcakernel_fast.sums.gauss_transform.schemes import (
    Scheme,
    compute_coefficients,
    compute_error_table,
)

type Floats = NDArray[np.float64]
# For each axis, the power of (x - q) / bandwidth that multiplies the terms of a sum.
type Degrees = tuple[int, ...]

# Slots of blocks that are not sorted. They index the end of the array of error bounds.
_UNCOVERED = -1
_ISOLATED = -2  # a block of queries with no point in it or in its neighbours

# The memory limit of a grid, for each point and query. Beyond its range, cell indices overflow.
_MAX_BYTES_PER_ROW = 256
_MAX_BYTES_RANGE = 1 << 28, 1 << 33


@cache
def make_offsets(first: int, last: int, dim: int) -> NDArray[np.int64]:
    """Return all integer vectors with entries from `first` to `last`, in row-major order."""
    return np.array(list(itertools.product(range(first, last + 1), repeat=dim)), np.int64)


def _assign_slots(is_selected: NDArray[np.bool_]) -> NDArray[np.int32]:
    return np.where(is_selected, is_selected.cumsum() - 1, _UNCOVERED).astype(np.int32)


class Grid:
    """A sparse grid that covers the blocks of queries for which it is faster than the tree."""

    def __init__(
        self,
        points: Floats,
        queries: Floats,
        bandwidth: float,
        scheme: Scheme,
        tree_cost: costs.TreeCost,
        n_threads: int,
    ) -> None:
        self._scheme, self._dim = scheme, points.shape[1]
        row_count = len(points) + len(queries)
        self._max_bytes = int(np.clip(_MAX_BYTES_PER_ROW * row_count, *_MAX_BYTES_RANGE))
        # Each thread holds a window. The plan itself must not depend on the thread count.
        self._n_threads = min(n_threads, self._max_bytes // (8 * scheme.window_side**self._dim))
        width, side_bits = scheme.cell_width * bandwidth, scheme.block_side.bit_length() - 1
        self.cell_radius = 0.501 * width * self._dim**0.5
        self._sources = engine.Cells(points, width, side_bits, True, n_threads)
        self._queries = engine.Cells(queries, width, side_bits, False, n_threads)

        blocks = self._queries.table.blocks
        neighbors = self._sources.table.find_neighbors(blocks, make_offsets(-1, 1, self._dim))
        # Coordinates are clamped into the outermost blocks, where distances mean nothing.
        in_range = ((blocks > 1) & (blocks < (engine.MAX_CELL >> side_bits) - 1)).all(axis=1)
        is_isolated = in_range & (neighbors.max(axis=1) < 0)
        is_covered = self._select_blocks(neighbors, in_range & ~is_isolated, tree_cost)
        is_needed = self._mark_sources(neighbors[is_covered])
        self.is_empty = not is_covered.any()

        query_slots, source_slots = _assign_slots(is_covered), _assign_slots(is_needed)
        query_slots[is_isolated] = _ISOLATED
        self._queries.sort(query_slots)
        self._neighbor_slots = np.append(source_slots, np.int32(-1))[neighbors[is_covered]]
        # Each sorted point or query is paired with its cell.
        self.pair_count = int(
            self._queries.block_sizes[is_covered].sum() + self._sources.block_sizes[is_needed].sum()
        )
        if not self.is_empty:
            self._sources.sort(source_slots)
            self._source_tiles = self._tiles.find_neighbors(
                self._sources.table.blocks[is_needed], make_offsets(0, 1, self._dim)
            )

    def _mark_sources(self, neighbors: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Return whether each block of points is among `neighbors`."""
        is_marked = np.zeros(len(self._sources.block_sizes), bool)
        is_marked[neighbors[neighbors >= 0]] = True
        return is_marked

    def _select_blocks(
        self, neighbors: NDArray[np.int32], is_allowed: NDArray[np.bool_], tree_cost: costs.TreeCost
    ) -> NDArray[np.bool_]:
        """Return the blocks of queries that gain the most, within the memory limit."""
        scheme, dim = self._scheme, self._dim
        query_counts, point_counts = self._queries.block_sizes, self._sources.block_sizes
        nearby_counts = np.append(point_counts, 0)[neighbors]
        # The sampled pairs are distributed over the blocks by the points in and around each.
        own_counts = nearby_counts[:, neighbors.shape[1] // 2]
        pair_counts = own_counts + 4 * nearby_counts.mean(axis=1)
        if pair_counts.any():
            pair_counts *= tree_cost.pair_count / np.average(pair_counts, weights=query_counts)
        pair_counts = np.maximum(pair_counts, tree_cost.min_pair_count)
        gather_costs = costs.estimate_block_costs(scheme, dim, query_counts)
        tree_costs = tree_cost.per_pair * query_counts * pair_counts * is_allowed

        # Spreading costs about as much again as gathering.
        min_speedup, corners = 2, make_offsets(0, 1, dim)
        while (is_covered := tree_costs > min_speedup * gather_costs).any():
            blocks = self._queries.table.blocks[is_covered, np.newaxis] + corners
            self._tiles = engine.BlockTable(blocks.reshape(-1, dim))
            self._grid_size = len(self._tiles.blocks) * scheme.tile_side**dim
            if 8 * self._grid_size <= self._max_bytes:
                break
            min_speedup *= 2
        point_counts = point_counts[self._mark_sources(neighbors[is_covered])]
        spread_cost = costs.estimate_block_costs(scheme, dim, point_counts).sum()
        return np.asarray(
            is_covered & (spread_cost < (tree_costs - gather_costs)[is_covered].sum())
        )

    def count_cells(self) -> int:
        """Return the occupied cells of points and of queries that a pass visits."""
        sides = () if self.is_empty else (self._sources, self._queries)
        return sum(int(np.count_nonzero(cells.compute_masses(None))) for cells in sides)

    def compute_cell_centres(self) -> Floats:
        """Return the centres of the occupied cells, which `find_points` selects from."""
        return self._sources.compute_centres(np.flatnonzero(self._sources.compute_masses(None)))

    def find_points(self, is_selected: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return the points in the selected cells, and those that have no cell."""
        by_code = self._sources.compute_masses(None) > 0
        by_code[by_code] = is_selected
        return self._sources.find_points(by_code)

    def add_sums(self, weights: Floats | None, factors: dict[Degrees, float], out: Floats) -> None:
        """For each item of `factors`, add the sums times the factor to the next row of `out`."""
        if self.is_empty:
            return
        scheme, n_threads = self._scheme, self._n_threads
        matrix = compute_coefficients(scheme, 0)
        tiles = engine.spread(
            self._sources, weights, scheme, matrix, self._grid_size, self._source_tiles, n_threads
        )
        indices = self._tiles.row_indices.reshape(-1, 2**self._dim)
        for (degrees, factor), row in zip(factors.items(), out, strict=True):
            matrices = np.array([compute_coefficients(scheme, degree).T for degree in degrees])
            matrices[0] *= factor
            engine.gather(self._queries, scheme, matrices, tiles, indices, row, n_threads)

    def add_error_bounds(self, abs_weights: Floats | None, max_degree: int, out: Floats) -> None:
        """Add a bound on the error of the points within the cutoff to `out`, or else infinity."""
        scheme, dim = self._scheme, self._dim
        bounds = np.zeros(len(self._neighbor_slots) * scheme.block_side**dim + 2)
        if not self.is_empty:
            masses = self._sources.compute_masses(abs_weights).reshape(
                -1, *[scheme.block_side] * dim
            )
            masses = masses.transpose(0, *range(dim, 0, -1)).ravel()
            table = compute_error_table(scheme, max_degree)
            engine.bound_errors(
                self._queries, masses, self._neighbor_slots, *table, bounds, self._n_threads
            )
        bounds[_UNCOVERED] = np.inf
        self._queries.add_cell_values(bounds, out)
