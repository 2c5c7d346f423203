"""The Gauss transform in one dimension, where few cells span the data and no sort is needed."""

import math

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine import gauss_transform as engine
from pcakernel_fast.sums.gauss_transform.grid import Degrees, Floats
from pcakernel_fast.sums.gauss_transform.schemes import (
    Scheme,
    compute_coefficients,
    compute_error_table,
)

# The moments of more cells do not fit in the L2 cache.
_MAX_CELL_COUNT = 8192
_MIN_ROWS_PER_CELL = 8
# The rounding error relative to the terms: of adding a chunk's points one by one, and for each
# cell that lies between a coordinate and the origin.
_SUMMATION_ERROR = 2.0**-40
_POSITION_ERROR_PER_CELL = 2.0**-51
# How far those errors must lie below rtol, for queries in the tails to be certified.
_MIN_ROUNDING_MARGIN = 20


def create_dense_line(
    points: Floats, queries: Floats, bandwidth: float, scheme: Scheme, rtol: float, n_threads: int
) -> DenseLine | None:
    """Return a line over the range that points and queries share, or None if it is too long."""
    if points.shape[1] != 1:
        return None
    # Whatever is outside this range is beyond the cutoff of everything on the other side.
    width, margin = scheme.cell_width * bandwidth, (scheme.cutoff + 3) * bandwidth
    low = float(max(points.min(), queries.min())) - margin
    high = float(min(points.max(), queries.max())) + margin
    cell_count = (high - low) / width
    rounding_error = _SUMMATION_ERROR + _POSITION_ERROR_PER_CELL * cell_count
    if not (
        3 < cell_count < min(_MAX_CELL_COUNT, (len(points) + len(queries)) / _MIN_ROWS_PER_CELL)
        and _MIN_ROUNDING_MARGIN * rounding_error < rtol
        and math.ulp(max(-low, high)) < width / 8
    ):
        return None
    cells = low, width, math.ceil(cell_count) + 1
    return DenseLine(points, queries, cells, scheme, rounding_error, n_threads)


class DenseLine:
    """The interface of `Grid`, on `cells`: the first one's centre, their width and their count."""

    is_empty = False

    def __init__(
        self,
        points: Floats,
        queries: Floats,
        cells: tuple[float, float, int],
        scheme: Scheme,
        rounding_error: float,
        n_threads: int,
    ) -> None:
        self._sources = engine.Line(points[:, 0], *cells, n_threads)
        self._queries = engine.Line(queries[:, 0], *cells, n_threads)
        self._origin, self._width, self._cell_count = cells
        self._scheme, self._rounding_error = scheme, rounding_error
        self._last_moments: tuple[Floats | None, Floats] | None = None
        self.pair_count, self.cell_radius = len(points) + len(queries), 0.75 * self._width

    def count_cells(self) -> int:
        """Return the cells of points and of queries that a pass visits."""
        return 2 * self._cell_count

    def compute_cell_centres(self) -> Floats:
        """Return the centres of the cells that `find_points` selects from."""
        return self._origin + self._width * np.arange(1.0, self._cell_count - 1)[:, np.newaxis]

    def find_points(self, is_selected: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return the points in the selected cells, and those that have no cell."""
        return self._sources.find_points(np.concatenate([[True], is_selected, [True]]))

    def _compute_moments(self, weights: Floats | None) -> Floats:
        # The error bounds and the sums share one pass over the points.
        if self._last_moments is None or self._last_moments[0] is not weights:
            moments = self._sources.compute_moments(weights, self._scheme.term_count)
            moments[[0, -1]] = 0
            self._last_moments = weights, moments
        return self._last_moments[1]

    def add_sums(self, weights: Floats | None, factors: dict[Degrees, float], out: Floats) -> None:
        """For each item of `factors`, add the sums times the factor to the next row of `out`."""
        scheme, moments = self._scheme, self._compute_moments(weights)
        to_nodes = compute_coefficients(scheme, 0)
        for ((degree,), factor), row in zip(factors.items(), out, strict=True):
            to_terms = np.multiply(compute_coefficients(scheme, degree).T, factor, order="C")
            polynomials = engine.translate_moments(moments, to_nodes, to_terms, scheme.cell_step)
            self._queries.add_polynomials(polynomials, row)

    def add_error_bounds(self, abs_weights: Floats | None, max_degree: int, out: Floats) -> None:
        """Add a bound on the error of the points within the cutoff to `out`."""
        maxima, errors = compute_error_table(self._scheme, max_degree)
        side = self._scheme.block_side
        by_distance = (errors + self._rounding_error * maxima)[: 2 * side + 1, 0]
        bounds = np.convolve(self._compute_moments(abs_weights)[:, 0], by_distance)[side:-side]
        self._queries.add_polynomials(bounds[:, np.newaxis], out)
