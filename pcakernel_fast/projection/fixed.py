"""Projection on a basis that is known in advance."""

from typing import Any

import numpy as np

from pcakernel_fast._engine.matrices import multiply
from pcakernel_fast._validation import as_finite_array
from pcakernel_fast.projection.base import Projector
from pcakernel_fast.projection.completion import Completion
from pcakernel_fast.projection.imputer import Imputer
from pcakernel_fast.projection.quadrature import compute_quadrature_weights
from pcakernel_fast.projection.subspace import Subspace

_ORTHONORMALITY_TOLERANCE = 1e-6  # accepts a basis that was stored as float32


class FixedProjector(Projector):
    """Project on a known orthonormal basis.

    An estimator with this projector gives Biau and Mas's pseudo-estimate. `fit` learns nothing
    from the samples, and only checks them. The scores of a row with NaN are the least-squares fit
    to its observed entries.

    Parameters
    ----------
    components : array-like of shape (n_components, n_features)
        The basis, one vector a row: orthonormal to 1e-6, in the inner product of `grid` if given.
    mean : array-like of shape (n_features,), optional
        The origin of the subspace. The default is 0.
    grid : array-like or tuple of array-likes, optional
        Sampling points, as for `PCAProjector`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        A copy of the basis.
    mean_ : ndarray of shape (n_features,)
        The origin.
    n_components_ : int
        The number of basis vectors.

    Examples
    --------
    >>> from pcakernel_fast import FixedProjector
    >>> projector = FixedProjector([[0.6, 0.8]]).fit([[0, 0]])
    >>> projector.transform([[3, 4]])
    array([[5.]])
    """

    def __init__(self, components: Any, mean: Any = None, *, grid: Any = None) -> None:
        self.components = components
        self.mean = mean
        self.grid = grid

    def _check_components(self) -> np.ndarray:
        basis = np.array(as_finite_array(self.components, "components"), ndmin=2)
        if basis.ndim != 2 or not 0 < len(basis) <= basis.shape[1]:
            raise ValueError(
                "components must have shape (n_components, n_features) with "
                f"1 <= n_components <= n_features, not {basis.shape}"
            )
        return basis

    def _get_fixed_count(self) -> int:
        return len(self._check_components())

    def _fit(
        self,
        completion: Completion,
        weights: np.ndarray | None,
        n_threads: int | None,
        *,
        max_passes: int | None = None,
        standalone: bool = False,
    ) -> None:
        basis = self._check_components()
        count, width = basis.shape
        if completion.column_count != width:
            raise ValueError(
                f"X has {completion.column_count} features, but components has {width}"
            )
        mean = np.zeros(width) if self.mean is None else as_finite_array(self.mean, "mean").copy()
        if mean.shape != (width,):
            raise ValueError(f"mean must have shape ({width},), not {mean.shape}")
        quadrature = compute_quadrature_weights(self.grid, width)
        with np.errstate(over="ignore", invalid="ignore"):
            analysis = (basis * quadrature).T
            error = np.abs(multiply(basis, analysis) - np.eye(count)).max()
        if not error <= _ORTHONORMALITY_TOLERANCE:
            inner_product = "" if self.grid is None else " under the trapezoid rule on grid"
            raise ValueError(
                f"components must be orthonormal{inner_product}, but their inner products are "
                f"off by up to {error:.2g}"
            )
        if standalone:  # An estimator checks the values when it computes their scores.
            completion.check_values()
        self._set_subspace(Subspace(mean, basis, analysis, np.ones(count), quadrature))
        self._imputer = Imputer.from_basis(mean, basis, quadrature)
