"""The quantities that Biau and Mas's results are stated in, and one diagnostic built on them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from pcakernel_fast._engine.tree import MAX_MAGNITUDE
from pcakernel_fast._random import Seed, random_generator
from pcakernel_fast._sample_sources import as_source
from pcakernel_fast._validation import as_finite_array, check_positive_int
from pcakernel_fast.estimators.base import get_projector
from pcakernel_fast.projection import FixedProjector, PCAProjector, Projector
from pcakernel_fast.projection.quadrature import compute_quadrature_weights
from pcakernel_fast.sums import Kernel, KernelTree, as_kernel
from pcakernel_fast.sums.points import check_magnitude

__all__ = ["kernel_moment", "projector_distance", "projector_stability", "small_ball_probability"]

type Array = NDArray[np.float64]

_NORMS = ("operator", "hilbert-schmidt")
_MAX_RESAMPLES = 1_000_000


def kernel_moment(kernel: str | Kernel, dim: int, p: float = 1) -> float:
    """Return M_p, which is `dim` times the integral of ``v**(dim - 1) * K(v)**p``.

    For a compact kernel, this is the mean of ``K**p`` over the unit ball.

    Parameters
    ----------
    kernel : str or Kernel
        The kernel K.
    dim : int
        The dimension D.
    p : float, default=1
        A positive power.

    Returns
    -------
    float
        Infinite where an unbounded kernel's moment overflows; `Kernel.log_moment` does not.

    Examples
    --------
    >>> from pcakernel_fast.theory import kernel_moment
    >>> round(kernel_moment("epanechnikov", 3), 12)
    0.4
    """
    with np.errstate(over="ignore"):
        return float(np.exp(as_kernel(kernel).log_moment(dim, p)))


def small_ball_probability(scores: ArrayLike, at: ArrayLike, radii: ArrayLike) -> Array:
    """Return the fraction of the scores within each radius of each point: an estimate of F_x(h).

    Its slope against the radius, on log scales, is the dimension that governs the rates near x.

    Parameters
    ----------
    scores : array-like of shape (n, D) or (n,)
        Projected samples.
    at : array-like of shape (D,) or (m, D)
        The centres, as scores. For 1-D `scores`, a number or m numbers.
    radii : float or array-like of shape (b,)
        Radii of closed balls, at least 0.

    Returns
    -------
    ndarray of shape (b, m)
        Without the first axis for one radius, and without the last for one centre.

    Examples
    --------
    >>> from pcakernel_fast.theory import small_ball_probability
    >>> small_ball_probability([[0, 0], [0, 1], [3, 4], [9, 9]], [0, 0], [0.5, 1, 5])
    array([0.25, 0.5 , 0.75])
    """
    points, centres, radius_values = (
        _as_coordinates(values, name)
        for values, name in ((scores, "scores"), (at, "at"), (radii, "radii"))
    )
    if np.ndim(scores) not in (1, 2):
        raise ValueError(f"scores must have shape (n, D) or (n,), not {np.shape(scores)}")
    if radius_values.ndim > 1 or radius_values.min() < 0:
        raise ValueError("radii must be a number or a list of numbers, all at least 0")
    dim = points.size // len(points)
    if centres.ndim > 2 or (centres.shape[-1] != dim and (dim > 1 or centres.ndim == 2)):
        raise ValueError(f"at must have shape ({dim},) or (m, {dim}), not {np.shape(at)}")
    has_single_centre = np.ndim(at) < points.ndim and centres.size == dim

    # The engine needs a positive radius. Its minimum includes only duplicates of the centre.
    tree = KernelTree(points)
    radius_values = np.where(radius_values > 0, radius_values, tree._points.min_bandwidth)
    counts = tree.sum_grid(centres.reshape(-1, dim), radius_values.ravel(), kernel="naive")
    fractions = counts[:, 0] / len(points) if has_single_centre else counts / len(points)
    return fractions if np.ndim(radii) else fractions[0]


def projector_distance(a: Any, b: Any, norm: str = "operator", *, grid: Any = None) -> float:
    """Return the norm of the difference between two orthogonal projectors.

    It depends only on the two subspaces: not on signs, rotations within them, means or whitening.

    Parameters
    ----------
    a, b : projector, estimator or array-like of shape (D, d)
        A fitted `PCAProjector` or estimator, a `FixedProjector`, or independent rows that span a
        subspace. The two may differ in D.
    norm : {"operator", "hilbert-schmidt"}, default="operator"
        "operator" is the sine of the largest principal angle, and 1 if the D differ.
        "hilbert-schmidt" is the root of twice the sum of all squared sines, plus the gap in D.
    grid : array-like or tuple of array-likes, optional
        The sampling points, for two bases of curves or images. A projector supplies its own.

    Returns
    -------
    float
        The distance.

    Examples
    --------
    >>> from pcakernel_fast.theory import projector_distance
    >>> round(projector_distance([[1, 0]], [[4, 3]]), 12)
    0.6
    """
    _check_norm(norm)
    (first, first_weights), (second, second_weights) = _get_basis(a, "a"), _get_basis(b, "b")
    feature_count = first.shape[1]
    if second.shape[1] != feature_count:
        raise ValueError(f"a has {feature_count} features, but b has {second.shape[1]}")
    weight_vectors = [weights for weights in (first_weights, second_weights) if weights is not None]
    if grid is not None or not weight_vectors:
        weight_vectors.append(compute_quadrature_weights(grid, feature_count))
    # A common factor in the weights changes no angle.
    relative_weights = [weights / weights.max() for weights in weight_vectors]
    if any(
        (np.abs(other - relative_weights[0]) > 1e-6 * relative_weights[0]).any()
        for other in relative_weights[1:]
    ):
        raise ValueError("a, b and grid must share one grid, as it defines the angles")
    first = _orthonormalize(first * np.sqrt(relative_weights[0]), "a")
    second = _orthonormalize(second * np.sqrt(relative_weights[0]), "b")

    # Residuals give the sines directly. Cosines would lose every distance below 1e-8.
    cosines = first @ second.T
    residuals = first - cosines @ second, second - cosines.T @ first
    if norm == "operator":
        if len(first) != len(second):
            return 1.0
        return min(1.0, float(np.linalg.svd(residuals[0], compute_uv=False)[0]))
    return float(np.linalg.norm(np.vstack(residuals)))


def projector_stability(
    projector: Any,
    X: ArrayLike,
    *,
    n_resamples: int = 50,
    norm: str = "operator",
    random_state: Seed = 0,
) -> float:
    """Estimate by the bootstrap how far a projector fitted on X lies from the true one.

    Parameters
    ----------
    projector : PCAProjector or fitted estimator
        Its settings are used, and it is not changed. A fraction of the variance becomes the count
        that it gives on X. A `FixedProjector` does not vary, so it gives 0.
    X : array-like of shape (n, d)
        Independent samples.
    n_resamples : int, default=50
        Each costs one weighted fit, with no copy of X. At most 1,000,000.
    norm : {"operator", "hilbert-schmidt"}, default="operator"
        As for `projector_distance`.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the resamples.

    Returns
    -------
    float
        The root mean squared distance from the resampled projectors to that of X. Above about
        0.3, read it as "the data do not fix this subspace": the true distance may be larger.

    Examples
    --------
    >>> from pcakernel_fast import PCAProjector
    >>> from pcakernel_fast.datasets import make_curves
    >>> from pcakernel_fast.theory import projector_stability
    >>> data = make_curves(5000, random_state=0)
    >>> projector_stability(PCAProjector(3, grid=data.grid), data.X) < 0.05
    True
    """
    _check_norm(norm)
    n_resamples, rng = (
        check_positive_int(n_resamples, "n_resamples"),
        random_generator(random_state),
    )
    if n_resamples > _MAX_RESAMPLES:
        raise ValueError(f"n_resamples must be at most {_MAX_RESAMPLES:,}, got {n_resamples}")
    template = get_projector(projector, "projector")
    if not isinstance(template, Projector):
        raise TypeError(
            f"projector must be a projector or a fitted estimator, not {type(projector).__name__}"
        )
    rows = as_source(X)
    fitted = clone(template).fit(rows)
    if not isinstance(fitted, PCAProjector):
        return 0.0
    if len(rows) < 2:
        raise ValueError("X must have at least 2 rows to resample")
    resampled = clone(fitted).set_params(n_components=fitted.n_components_)
    distances = []
    for _ in range(n_resamples):
        counts = np.bincount(rng.integers(len(rows), size=len(rows)), minlength=len(rows))
        distances.append(projector_distance(fitted, resampled.fit(rows, None, counts), norm))
    return float(np.sqrt(np.mean(np.square(distances))))


def _check_norm(norm: Any) -> None:
    if not isinstance(norm, str) or norm not in _NORMS:
        raise ValueError(f'norm must be "operator" or "hilbert-schmidt", not {norm!r}')


def _as_coordinates(values: Any, name: str) -> Array:
    array = np.atleast_1d(as_finite_array(values, name, exact=name != "radii"))
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    check_magnitude(np.abs(array).max(), MAX_MAGNITUDE, name)
    return array


def _get_basis(value: Any, name: str) -> tuple[Array, Array | None]:
    """Return rows that span the subspace, and a projector's quadrature weights."""
    value = get_projector(value, name)
    if isinstance(value, FixedProjector) and not hasattr(value, "components_"):
        value = clone(value).fit(value._check_components())
    if isinstance(value, Projector):
        check_is_fitted(value)
        return value.components_, value._subspace.column_weights
    basis = np.atleast_2d(as_finite_array(value, name))
    if basis.ndim != 2 or not 0 < len(basis) <= basis.shape[1]:
        raise ValueError(
            f"{name} must hold one basis vector a row, with no more rows than columns; "
            f"got shape {basis.shape}"
        )
    return basis, None


def _orthonormalize(rows: Array, name: str) -> Array:
    scales = np.abs(rows).max(axis=1, keepdims=True)
    _, singular, axes = np.linalg.svd(rows / np.where(scales > 0, scales, 1), full_matrices=False)
    if singular[-1] <= 1e-12 * singular[0]:
        raise ValueError(f"the rows of {name} must be linearly independent")
    return axes
