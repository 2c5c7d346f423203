"""Smoothed derivatives of sampled curves, as one linear map.

Each curve is fitted by a quintic spline f that minimises, with the grid scaled to [0, 1],

    mean of (x_j - f(t_j))^2  +  smoothing^6 * integral of f'''(t)^2.

In a suitable orthonormal basis of the samples (Demmler and Reinsch's) that fit only shrinks each
coefficient. The basis does not depend on the smoothing, so the moments of the coefficients can be
accumulated first, in blocks, and the smoothing chosen from them afterwards.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgejsv
from scipy.special import chdtri

from pcakernel_fast._engine.matrices import compute_qr

_MAX_COEFFICIENTS = 512
_PENALIZED_ORDER = 3
_KNOT_DECIMALS = 14  # points that agree to this many, as fractions of the span, have one knot
_SVD_TOLERANCE = 1e-9  # below this fraction of the first, a plain SVD gives an inaccurate amplitude
_STEPS_PER_DECADE = 40  # of the candidates for `smoothing`
# A grid is clustered below this value of the finest width times the number of coefficients, which
# is about 0.3 on an even grid.
_CLUSTERING_THRESHOLD = 0.1
_MIN_RELATIVE_ENERGY = 1e-26  # smaller energies are rounding error


class Derivative(NamedTuple):
    """A derivative on one grid. The first columns of each matrix belong to the polynomials."""

    basis: np.ndarray  # orthonormal columns
    slopes: np.ndarray  # the derivative of each, on the grid, times its amplitude
    amplitudes: np.ndarray  # of the other columns: the root mean square that unit penalty allows
    smoothing: float | None  # None: choose it from the data

    def differentiate_basis(self, energies: np.ndarray) -> np.ndarray:
        """Return the smoothed derivative of each basis vector, given its coefficient's energy."""
        free = len(energies) - len(self.amplitudes)
        smoothing = self.smoothing
        if smoothing is None:
            smoothing = self._estimate_smoothing(energies[free:])
        penalty = min(smoothing, 1e6) ** (2 * _PENALIZED_ORDER)
        gains = self.amplitudes / (self.amplitudes**2 + penalty)
        return self.slopes * np.concatenate([np.ones(free), gains])

    def _estimate_smoothing(self, energies: np.ndarray) -> float:
        """Maximise the restricted likelihood of smooth curves plus white noise (Wahba's GML).

        It is more stable than cross-validation, whose occasional undersmoothing ruins a derivative.
        """
        if len(energies) < 2 or energies.max() <= 0:
            return 0.0
        finest = self.amplitudes.min() ** (1 / _PENALIZED_ORDER)
        # A tenth of the finest width that the grid resolves is as good as interpolation.
        candidates = 2 * 10 ** np.arange(0, np.log10(finest / 20), -1 / _STEPS_PER_DECADE)[::-1]
        penalties = candidates[:, None] ** (2 * _PENALIZED_ORDER)
        removed = penalties / (self.amplitudes**2 + penalties)
        energies = energies.clip(0) / energies.max()
        if finest * len(energies) < _CLUSTERING_THRESHOLD:
            removed = removed[: _find_max_smoothing(removed, energies) + 1]
        losses = np.log(removed @ energies) - np.log(removed).mean(axis=1)
        return float(candidates[losses.argmin()])


def _find_max_smoothing(removed: np.ndarray, energies: np.ndarray) -> int:
    """Return the candidate of least risk (Mallows's Cp) under the most noise that is plausible.

    The likelihood expects curves that are equally rough everywhere. So it takes a feature for
    noise if that lies only where the points cluster, as a decay does on a logarithmic grid.
    """
    # The roughest coefficients bound the noise, with this confidence even for a single curve.
    bounds = energies[::-1].cumsum() / chdtri(np.arange(len(energies)) + 1, 0.9999)
    noise = max(bounds[1:].min(), _MIN_RELATIVE_ENERGY)
    return int((removed**2 @ energies + 2 * noise * (1 - removed).sum(axis=1)).argmin())


class _Splines:
    """The B-splines of the fit, and those of each of its derivatives."""

    def __init__(self, points: np.ndarray) -> None:
        chosen = np.linspace(0, len(points) - 1, _MAX_COEFFICIENTS).round().astype(int)
        sites = np.unique(np.sort(points)[chosen].round(_KNOT_DECIMALS))
        self.degree = min(5, len(sites) - 1)
        self.breaks = np.concatenate([[0], sites[3:-3], [1]])

    def _get_knots(self, order: int) -> np.ndarray:
        return np.pad(self.breaks, self.degree - order, mode="edge")

    def build_design_matrix(self, points: np.ndarray, order: int = 0) -> Any:
        """Return the sparse matrix that evaluates a derivative from its own coefficients."""
        return BSpline.design_matrix(points, self._get_knots(order), self.degree - order)

    def _compute_knot_steps(self, order: int) -> np.ndarray:
        knots, degree = self._get_knots(order), self.degree - order
        return (knots[degree + 1 : -1] - knots[1 : -degree - 1])[:, None] / degree

    def differentiate(self, coefficients: np.ndarray, times: int) -> np.ndarray:
        for order in range(times):
            coefficients = np.diff(coefficients, axis=0) / self._compute_knot_steps(order)
        return coefficients

    def integrate(self, coefficients: np.ndarray, orders: range) -> np.ndarray:
        """Return the integrals, with a constant as a new first column for each of `orders`."""
        for order in reversed(orders):
            coefficients = np.pad(
                (coefficients * self._compute_knot_steps(order)).cumsum(axis=0), (1, 0)
            )
            coefficients[:, 0] = 1
        return coefficients

    def compute_penalty_root(self) -> np.ndarray:
        """Return R such that |R c| is the L2 norm of the third derivative with coefficients c."""
        if self.degree < _PENALIZED_ORDER:
            return np.empty((0, 0))
        nodes, weights = np.polynomial.legendre.leggauss(self.degree - _PENALIZED_ORDER + 1)
        halves = np.diff(self.breaks)[:, None] / 2
        points = (self.breaks[:-1, None] + halves * (nodes + 1)).ravel()
        values = self.build_design_matrix(points, _PENALIZED_ORDER).multiply(
            np.sqrt(halves * weights).reshape(-1, 1)
        )
        return np.linalg.cholesky((values.T @ values).toarray()).T


def _compute_graded_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending singular values and right vectors, accurate for any row scaling."""
    values, _, right, scales, _, _ = dgejsv(matrix, joba=2, jobu=3, jobv=0, jobr=0, jobp=0)
    return values[::-1] * (scales[0] / scales[1]), right[:, ::-1]


@lru_cache(maxsize=2)
def _compute_basis(grid_bytes: bytes, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grid = np.frombuffer(grid_bytes)
    span = np.ptp(grid)
    points = (grid - grid.min()) / span
    splines = _Splines(points)
    if splines.degree < order:
        raise ValueError(f"derivative={order} needs a grid of {order + 1} points further apart")
    free, penalty = min(_PENALIZED_ORDER, splines.degree + 1), splines.compute_penalty_root()
    frame, sampling = compute_qr(splines.build_design_matrix(points).toarray())

    # The columns are 1, t, t^2 / 2 and then splines of unit penalty. The derivative removes the
    # first `order` of them; they are left out, since a large baseline would not cancel exactly.
    slopes = splines.integrate(np.linalg.inv(penalty), range(order, free))
    basis, triangle = compute_qr(sampling @ splines.integrate(slopes, range(order)))
    basis, triangle, free = basis[:, order:], triangle[order:, order:], free - order
    left, sizes, right = np.linalg.svd(triangle[free:, free:])
    basis[:, free:] = basis[:, free:] @ left
    inverse = np.linalg.inv(triangle[:free, :free])
    slopes[:, :free] = slopes[:, :free] @ inverse
    slopes[:, free:] = (slopes[:, free:] - slopes[:, :free] @ triangle[:free, free:]) @ right.T

    # Integration resolves the smooth columns only. Where points cluster, it leaves a span of rough
    # ones, which differentiation resolves.
    count = int((sizes < _SVD_TOLERANCE * sizes[:1]).sum())
    if count:
        rough = solve_triangular(sampling, basis[:, -count:])
        norms, mix = _compute_graded_svd(penalty @ splines.differentiate(rough, _PENALIZED_ORDER))
        basis[:, -count:], sizes[-count:] = basis[:, -count:] @ mix, 1 / norms
        slopes[:, -count:] = splines.differentiate(rough @ mix, order) / norms
    root = np.sqrt(len(points))
    slopes[:, free:] /= root
    return (
        frame @ basis,
        splines.build_design_matrix(points, order) @ (slopes / span**order),
        sizes / root,
    )


def create_derivative(grid: np.ndarray, order: int, smoothing: float | None) -> Derivative:
    """Return the derivative of that order on `grid`."""
    if len(grid) <= order:
        raise ValueError(
            f"derivative={order} needs curves of at least {order + 1} points, but X has "
            f"{len(grid)} feature(s)"
        )
    return Derivative(*_compute_basis(grid.tobytes(), order), smoothing)
