"""Seeded generators of curves whose basis, density and regression function are known."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Bunch

from pcakernel_fast._random import Seed, random_generator
from pcakernel_fast._validation import as_finite_array, check_positive_int, check_real_number
from pcakernel_fast.projection.quadrature import check_grid, compute_quadrature_weights

__all__ = ["make_curves", "make_spectra"]

type Array = NDArray[np.float64]

_DEFAULT_TAIL_LENGTH = 12
_MAX_VALUE_COUNT = 2**35  # 256 GiB of float64
# Centre and width of each absorption peak, on a grid scaled to [0, 1].
_PEAKS = np.array([[0.4, 0.05], [0.5, 0.08], [0.7, 0.06]])


def make_curves(
    n_samples: int = 100,
    *,
    n_components: int = 3,
    grid: int | ArrayLike = 50,
    eigenvalues: ArrayLike | None = None,
    noise: float = 0.1,
    random_state: Seed = None,
) -> Bunch:
    """Draw bounded curves with a known principal basis, and a response to their leading scores.

    The curves have mean 0 and independent scores on a cosine basis. With u a score over its
    standard deviation, the first D scores have a density proportional to ``(9 - u**2)**3`` on
    [-3, 3], and the others are uniform. The mean response is ``2 + sum(sin(u_j + j)) / D``, for j
    from 1 to D. So the data meet the conditions of Biau and Mas, with twice differentiable targets.

    Parameters
    ----------
    n_samples : int, default=100
        The number of curves.
    n_components : int, default=3
        D, the number of leading scores that the response depends on.
    grid : int or array-like of shape (d,), default=50
        The sampling points, or a count of equally spaced ones on [0, 1].
    eigenvalues : array-like of shape (k,), optional
        The variances of the scores: positive, non-increasing, with D <= k <= d. By default the
        first D fall from 1 by a factor of 0.9 each, the next is half the last of those, and up to
        11 more fall by 0.7 each.
    noise : float, default=0.1
        The standard deviation of the uniform noise in `y`.
    random_state : int, Generator or RandomState, optional
        Seeds the sample. The distribution does not depend on it.

    Returns
    -------
    Bunch
        A dict, with attribute access, of:

        - ``X``, ``y``: the curves, (n_samples, d), and their responses.
        - ``grid``: the sampling points.
        - ``basis``: (k, d), orthonormal under the trapezoid rule on the grid.
        - ``eigenvalues``, ``scores``: (k,) and (n_samples, k), with ``X = scores @ basis``.
        - ``regression``, ``density``: the true mean response and the density of the first D
          scores. Each takes scores of shape (m, D) or wider, and returns shape (m,).

    Examples
    --------
    >>> from pcakernel_fast.datasets import make_curves
    >>> data = make_curves(200, noise=0, random_state=0)
    >>> data.X.shape, data.basis.shape
    ((200, 50), (15, 50))
    >>> bool((data.y == data.regression(data.scores)).all())
    True
    """
    n_samples, dim = (
        check_positive_int(n_samples, "n_samples"),
        check_positive_int(n_components, "n_components"),
    )
    points, noise = _resolve_grid(grid, n_samples), _check_noise(noise)
    if dim > len(points):
        raise ValueError(f"n_components is {dim}, but grid has only {len(points)} points")
    variances = _resolve_eigenvalues(eigenvalues, dim, len(points))
    rng = random_generator(random_state)

    scores = _draw_unit_noise(rng, (n_samples, len(variances)))
    scores[:, :dim] = 6 * rng.beta(4, 4, (n_samples, dim)) - 3
    scores *= np.sqrt(variances)
    basis = _build_cosine_basis(points, len(variances))
    regression, density = (
        partial(_evaluate_at_scores, function, np.sqrt(variances[:dim]))
        for function in (_compute_mean_response, _compute_density)
    )
    return Bunch(
        X=scores @ basis,
        y=regression(scores) + noise * _draw_unit_noise(rng, n_samples),
        grid=points,
        basis=basis,
        eigenvalues=variances,
        scores=scores,
        regression=regression,
        density=density,
    )


def make_spectra(
    n_samples: int = 100,
    *,
    grid: int | ArrayLike = 100,
    noise: float = 0.1,
    random_state: Seed = None,
) -> Bunch:
    """Draw spectra of three overlapping peaks, on baselines that vary far more than they do.

    Each peak's height is uniform on [0, 1]. A spectrum adds a random straight line, which a second
    derivative removes, and white noise of standard deviation 0.002. With a and b the first two
    heights, the mean response is ``10 a / (0.5 + a + b)``.

    Parameters
    ----------
    n_samples : int, default=100
        The number of spectra.
    grid : int or array-like of shape (d,), default=100
        The sampling points, or a count of equally spaced ones on [0, 1].
    noise : float, default=0.1
        The standard deviation of the uniform noise in `y`.
    random_state : int, Generator or RandomState, optional
        Seeds the sample. The distribution does not depend on it.

    Returns
    -------
    Bunch
        A dict, with attribute access, of:

        - ``X``, ``y``: the spectra, (n_samples, d), and their responses.
        - ``grid``: the sampling points.
        - ``peaks``, ``heights``: (3, d), which are not orthogonal, and (n_samples, 3).
        - ``mean_response``: `y` without its noise.

    Examples
    --------
    >>> from pcakernel_fast.datasets import make_spectra
    >>> make_spectra(20, random_state=0).X.shape
    (20, 100)
    """
    n_samples = check_positive_int(n_samples, "n_samples")
    points, noise = _resolve_grid(grid, n_samples), _check_noise(noise)
    rng, t = random_generator(random_state), _scale_to_unit_interval(points)
    peaks = np.exp(-0.5 * ((t - _PEAKS[:, :1]) / _PEAKS[:, 1:]) ** 2)
    heights = rng.random((n_samples, len(peaks)))
    baselines = rng.uniform([0, -3], [10, 3], (n_samples, 2)) @ [np.ones_like(t), t]
    mean_response = 10 * heights[:, 0] / (0.5 + heights[:, 0] + heights[:, 1])
    return Bunch(
        X=heights @ peaks + baselines + 0.002 * _draw_unit_noise(rng, baselines.shape),
        y=mean_response + noise * _draw_unit_noise(rng, n_samples),
        grid=points,
        peaks=peaks,
        heights=heights,
        mean_response=mean_response,
    )


def _resolve_grid(grid: Any, n_samples: int) -> Array:
    is_count = np.ndim(grid) == 0
    point_count = check_positive_int(grid, "grid") if is_count else np.size(grid)
    if n_samples * point_count > _MAX_VALUE_COUNT:
        raise ValueError(
            f"n_samples={n_samples} on a grid of {point_count} points exceeds the limit of "
            f"{_MAX_VALUE_COUNT:,} values"
        )
    points = np.linspace(0, 1, point_count) if is_count else as_finite_array(grid, "grid")
    return check_grid(points, points.size)[0].copy()


def _scale_to_unit_interval(points: Array) -> Array:
    return (points - points.min()) / np.ptp(points)


def _check_noise(noise: Any) -> float:
    if not 0 <= check_real_number(noise, "noise") < np.inf:
        raise ValueError(f"noise must be finite and at least 0, not {noise!r}")
    return float(noise)


def _draw_unit_noise(rng: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
    """Return bounded noise of variance 1."""
    return rng.uniform(-np.sqrt(3), np.sqrt(3), shape)


def _resolve_eigenvalues(eigenvalues: Any, dim: int, n_points: int) -> Array:
    if eigenvalues is None:
        leading = 0.9 ** np.arange(dim)
        return np.append(leading, leading[-1] / 2 * 0.7 ** np.arange(_DEFAULT_TAIL_LENGTH))[
            :n_points
        ]
    values = as_finite_array(eigenvalues, "eigenvalues").copy()
    if values.ndim != 1 or not dim <= len(values) <= n_points:
        raise ValueError(
            f"eigenvalues must list from n_components={dim} to {n_points} values, the number of "
            f"grid points; got shape {values.shape}"
        )
    if values.min() <= 0 or (np.diff(values) > 0).any():
        raise ValueError("eigenvalues must be positive and non-increasing")
    return values


def _build_cosine_basis(points: Array, count: int) -> Array:
    """Return cosines of increasing frequency, made orthonormal if the grid is non-uniform."""
    root_weights = np.sqrt(compute_quadrature_weights(points, len(points)))
    cosines = np.cos(np.pi * np.outer(_scale_to_unit_interval(points), np.arange(count)))
    q, r = np.linalg.qr(cosines * root_weights[:, None])
    return np.ascontiguousarray((q * np.copysign(1, np.diag(r))).T / root_weights)


def _evaluate_at_scores(
    function: Callable[[Array, Array], Array], scales: Array, scores: ArrayLike
) -> Array:
    values, dim = as_finite_array(scores, "scores"), len(scales)
    if values.ndim != 2 or values.shape[1] < dim:
        raise ValueError(f"scores must have shape (m, {dim}) or wider, not {values.shape}")
    return function(values[:, :dim] / scales, scales)


def _compute_mean_response(u: Array, scales: Array) -> Array:
    return 2 + np.sin(u + np.arange(1, len(scales) + 1)).mean(axis=1)


def _compute_density(u: Array, scales: Array) -> Array:
    inside = 1 - (u.clip(-3, 3) / 3) ** 2
    return np.prod(35 / 96 * inside**3 / scales, axis=1)
