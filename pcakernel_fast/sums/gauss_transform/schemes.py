"""The discretisations of the Gauss transform on one axis, and their errors.

Lengths are in bandwidths. With u = x - q, a scheme approximates u^degree exp(-u^2 / 2) for the
degrees 0 to 2, which covers sums, gradients and local moments.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

# An error has about 16 oscillations in a cell, so its maximum on this many Chebyshev points is
# within a tenth of the true one, for the point and again for the query.
_PROBE_COUNT = 65
_PROBE_MARGIN = 1.2
# The engine may assign a point to a cell that it misses by a rounding error.
_MAX_OFFSET = 1.001
# For the rounding of long sums, relative to the size of their terms.
_ROUNDING_ERROR = 32 * 2.0**-53
# By dimension, how far the bound for uniform points should lie below rtol. A larger margin
# certifies queries further into the tails, and is cheap in few dimensions.
_MARGINS = {1: 300, 2: 30, 3: 4, 4: 4}


@dataclass(frozen=True)
class Scheme:
    """The sizes of a discretisation."""

    term_count: int  # of the polynomials in a cell
    cell_step: int  # grid steps in a cell
    node_spacing: float
    node_count: int  # grid nodes that a cell touches

    tile_side: ClassVar[int] = 32  # grid steps in a block

    @property
    def block_side(self) -> int:
        """The cells on a block's side."""
        return self.tile_side // self.cell_step

    @property
    def window_side(self) -> int:
        """The grid nodes that a block touches, padded to whole vectors."""
        return self.tile_side + self.node_count

    @property
    def cell_width(self) -> float:
        """The side of a cell."""
        return self.cell_step * self.node_spacing

    @property
    def cutoff(self) -> float:
        """A distance within which every point is in a query's block or in a neighbour of it."""
        return 0.99 * self.tile_side * self.node_spacing


# From the fastest to the most accurate. Each spacing balances the aliasing of the trapezoidal
# rule, 2 exp(-pi^2 / (2 spacing^2)), against the errors of the polynomials and of truncation.
SCHEMES = (
    Scheme(8, 2, 0.65, 16),
    Scheme(8, 2, 0.55, 16),
    Scheme(8, 2, 0.45, 24),
    Scheme(16, 4, 0.45, 32),
    Scheme(16, 4, 0.39, 32),
    Scheme(16, 2, 0.375, 32),
)


class ErrorTable(NamedTuple):
    """Bounds on one axis, for a block's cells (columns) and those of three blocks (rows)."""

    maxima: NDArray[np.float64]  # of the exact factor and of the approximate one
    errors: NDArray[np.float64]


def bound_tail(distance: float, max_degree: int) -> float:
    """Return a bound on one term that is at least `distance` >= 2 away."""
    return float(distance**max_degree * np.exp(-(distance**2) / 2))


@cache
def compute_coefficients(scheme: Scheme, degree: int) -> NDArray[np.float64]:
    """Return the [term][node] coefficients of a cell's factors, in the offset from its centre.

    The points always use degree 0. Given x and q, a node g is normal around their midpoint with
    variance 1/4, so the query's factor alone supplies u = 2 E[g - q] and u^2 = 4 E[(g - q)^2] - 1.
    """
    nodes = (np.arange(scheme.node_count) - (scheme.node_count - 1) / 2) * scheme.node_spacing
    offsets = np.polynomial.chebyshev.chebpts1(scheme.term_count)
    differences = nodes - offsets[:, np.newaxis] * (scheme.cell_width / 2)
    factors = np.exp(-(differences**2)) * np.sqrt(scheme.node_spacing * np.sqrt(2 / np.pi))
    factors *= (1, 2 * differences, 4 * differences**2 - 1)[degree]
    return np.ascontiguousarray(np.linalg.solve(np.vander(offsets, increasing=True), factors))


@cache
def compute_error_table(scheme: Scheme, max_degree: int) -> ErrorTable:
    """Compare the scheme with the exact factors up to `max_degree`, at each distance in cells."""
    offsets = _MAX_OFFSET * np.polynomial.chebyshev.chebpts2(_PROBE_COUNT)
    powers = np.vander(offsets, scheme.term_count, increasing=True)
    point_factors = powers @ compute_coefficients(scheme, 0)
    query_factors = powers @ compute_coefficients(scheme, max_degree)
    side = scheme.block_side
    maxima, errors = np.empty((2, 2 * side))
    for distance in range(2 * side):
        first_node = distance * scheme.cell_step
        shared = query_factors[:, first_node:]
        approximate = point_factors[:, : shared.shape[1]] @ shared.T
        u = (distance + np.subtract.outer(offsets, offsets) / 2) * scheme.cell_width
        exact = u**max_degree * np.exp(-(u**2) / 2)
        maxima[distance], errors[distance] = np.abs(exact).max(), np.abs(approximate - exact).max()
    errors = _PROBE_MARGIN * errors + _ROUNDING_ERROR * maxima
    distances = np.abs(np.subtract.outer(np.arange(-side, 2 * side), np.arange(side)))
    table = ErrorTable((maxima + errors)[distances], errors[distances])
    if max_degree == 0:
        return table
    return ErrorTable(*np.maximum(table, compute_error_table(scheme, max_degree - 1)))


@cache
def _compute_uniform_bound(scheme: Scheme, dim: int, max_degree: int) -> float:
    """The error bound relative to the sum, for uniformly distributed points."""
    maximum, error = np.sum(compute_error_table(scheme, max_degree), axis=1)[:, 0] * (
        scheme.cell_width / np.sqrt(2 * np.pi)
    )
    return float(dim * error * maximum ** (dim - 1))


def select_scheme(dim: int, rtol: float, max_degree: int) -> Scheme | None:
    """Return the fastest scheme that is accurate enough, or None if there is none."""
    for scheme in SCHEMES:
        margin = 1.5 if scheme is SCHEMES[-1] else _MARGINS[dim]
        if margin * _compute_uniform_bound(scheme, dim, max_degree) <= rtol:
            return scheme
    return None
