"""Piecewise polynomial tables, which let a user's kernel run in the compiled loop.

A table has shape (degree + 1, pieces), lowest power first. The pieces split [0, 1] equally, and
each holds a polynomial in s = v * pieces - piece - 1/2, so |s| <= 1/2. Values are clamped at 0.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-10
MAX_DEGREE = 12
# Cheapest first: one piece needs no look-up, 16 fit in vector registers, more are read from memory.
PIECE_COUNTS = (1, 16, 256, 4096)

_EPS = float(np.finfo(np.float64).eps)
_ROUNDING = 1e-13  # How far a formula's own rounding may take it from 0 or 1.
_PROBES_PER_PIECE = 2 * MAX_DEGREE + 1


def evaluate_table(table: NDArray[np.float64], v: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the table's values at `v`, which must lie in [0, 1]."""
    pieces = table.shape[1]
    piece = np.minimum((v * pieces).astype(np.intp), pieces - 1)
    s = v * pieces - piece - 0.5
    values = table[-1, piece]
    for coefficients in table[-2::-1]:
        values = values * s + coefficients[piece]
    return np.maximum(values, 0.0)


def build_table(f: Callable[[Any], Any]) -> NDArray[np.float64]:
    """Return the cheapest table within `TOLERANCE` of `f`, or raise with the reason."""
    if not callable(f):
        raise TypeError(f"f must be a function on [0, 1], not {type(f).__name__}")
    at_zero, nearby, _ = _sample_function(f, np.array([0.0, 1e-5, 1.0]))
    if abs(at_zero - 1) > _ROUNDING:
        if abs(nearby - at_zero) > 0.1 * nearby > 0.01:
            raise ValueError(
                f"f is {nearby:.3g} at v = 1e-5 but {at_zero:.3g} at v = 1e-100, and must tend "
                "to K(0) = 1: if the formula cancels digits near 0, as 1 - cos(v) does, rewrite it"
            )
        advice = "divide f by that value" if at_zero > _ROUNDING else "f cannot be scaled to that"
        raise ValueError(f"f(0) is {at_zero:.15g}, but a kernel has K(0) = 1: {advice}")

    # Every table is tested at the probes of the finest, so a coarse one cannot miss a spike.
    angles = np.pi * (np.arange(_PROBES_PER_PIECE) + 0.5) / _PROBES_PER_PIECE
    probes = _compute_piece_nodes(-np.cos(angles) / 2, PIECE_COUNTS[-1]).ravel(order="F")
    expected = _sample_function(f, probes)

    def compute_errors(table: NDArray[np.float64], step: int = 1) -> NDArray[np.float64]:
        return np.abs(evaluate_table(table, probes[::step]) - expected[::step])

    def is_accurate(table: NDArray[np.float64]) -> bool:
        # Half the tolerance is kept for the gaps between probes. A sparse pass rejects quickly.
        return all(compute_errors(table, step).max() <= TOLERANCE / 2 for step in (97, 1))

    for pieces in PIECE_COUNTS:
        best = _interpolate_function(f, MAX_DEGREE, pieces)
        if is_accurate(best):
            lower_degree_tables = (
                _interpolate_function(f, degree, pieces) for degree in range(1, MAX_DEGREE)
            )
            return next(filter(is_accurate, lower_degree_tables), best)
    best_errors = compute_errors(best)
    if best_errors.max() <= _ROUNDING * expected.max():
        raise ValueError(
            f"f is too large to tabulate within {TOLERANCE:g}: it reaches {expected.max():.3g}, "
            f"where rounding alone is off by {best_errors.max():.1e}"
        )
    raise ValueError(
        f"f is not smooth enough to tabulate within {TOLERANCE:g}: the finest table is off by "
        f"{best_errors.max():.1e} near v = {probes[best_errors.argmax()]:.4f}. Look there "
        "for a jump, a kink, an infinite slope, or arithmetic in less than double precision"
    )


def _compute_piece_nodes(offsets: NDArray[np.float64], pieces: int) -> NDArray[np.float64]:
    """Return the v of each offset s (rows) in each piece (columns)."""
    return (offsets[:, None] + 0.5 + np.arange(pieces)) / pieces


def _interpolate_function(f: Callable[[Any], Any], degree: int, pieces: int) -> NDArray[np.float64]:
    # Chebyshev-Lobatto nodes include the ends, so the pieces join and K(0) and K(1) are kept.
    nodes = -np.cos(np.pi * np.arange(degree + 1) / degree) / 2
    values = _sample_function(f, _compute_piece_nodes(nodes, pieces).ravel()).reshape(
        degree + 1, pieces
    )
    table = np.linalg.solve(np.vander(nodes, increasing=True), values)
    if values[-1, -1] <= _ROUNDING:
        # A neighbour on the edge must weigh exactly 0, or it would fill an otherwise empty ball.
        # Tilt the last piece down by more than the rounding of v and of Horner's rule, and the
        # clamp does the rest.
        terms = table[:, -1] * 0.5 ** np.arange(degree + 1)
        slope = 2 * pieces * (np.arange(degree + 1) @ terms)
        tilt = max(terms.sum(), 0.0) + _EPS * (2 * degree * np.abs(terms).sum() + 16 * abs(slope))
        table[:2, -1] -= tilt / 2, tilt
    return np.ascontiguousarray(table)


def _sample_function(f: Callable[[Any], Any], v: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return f at each `v`, whether `f` takes arrays or single numbers, and check the values."""
    # The ends are taken as limits, since formulas such as sin(v) / v cannot be evaluated there.
    v = np.clip(v, 1e-100, 1 - _EPS / 2)
    with np.errstate(all="ignore"):
        try:
            values = np.asarray(f(v.copy()))
            vectorised = values.shape == v.shape
        except TypeError, ValueError, AttributeError:
            vectorised = False
        if not vectorised:
            values = np.array([f(one) for one in v.tolist()])
    if values.shape != v.shape or values.dtype.kind not in "biuf":
        raise TypeError("f must return one real number for each v")
    values = values.astype(np.float64)
    bad = ~np.isfinite(values) | (values < -_ROUNDING)
    if bad.any():
        first = bad.argmax()
        raise ValueError(
            f"f must be finite and non-negative on [0, 1], but f({round(v[first], 6):g}) is "
            f"{values[first]:g}"
        )
    return values
