"""A metric L, under which the distance between two rows x and y is |(x - y) @ L|."""

from typing import Any

import numpy as np

from pcakernel_fast._engine.matrices import (
    compute_eigenpairs,
    compute_qr,
    multiply,
    multiply_transposed,
)
from pcakernel_fast._validation import as_finite_array

_MAX_MAGNITUDE = 1e120  # leaves room for squares, times the weights of a grid
_RANK_TOLERANCE = 1e-14  # for the squared singular values of L with normalized rows


def check_metric_array(metric: Any, column_count: int) -> np.ndarray:
    """Return a copy of a diagonal of shape (d,) or of a matrix of shape (d, r), as float64."""
    array = as_finite_array(metric, "metric").copy()
    if np.ndim(metric) not in (1, 2) or len(array) != column_count or array.size == 0:
        raise ValueError(
            f"metric must have shape ({column_count},) or ({column_count}, r), as X has "
            f"{column_count} features, not {np.shape(metric)}"
        )
    largest = np.abs(array).max()
    if not 1 / _MAX_MAGNITUDE <= largest <= _MAX_MAGNITUDE:
        raise ValueError(
            f"the largest entry of metric must have a magnitude between {1 / _MAX_MAGNITUDE:g} and "
            f"{_MAX_MAGNITUDE:g}, not {largest:g}: rescale X, or the metric"
        )
    return array


def invert_metric(metric: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return rows x for which x @ L is nearest to `points`.

    Of several solutions it returns the one with the least norm after each column of X is scaled
    by the norm of its row of L, so the result does not depend on the units of the columns.
    """
    norms = metric if metric.ndim == 1 else np.hypot.reduce(metric, axis=1, initial=0)
    norms = np.where(norms, norms, np.inf)
    if metric.ndim == 1:
        return points / norms
    basis, triangle = compute_qr(metric / norms[:, None])
    values, vectors = compute_eigenpairs(multiply_transposed(triangle.T, triangle.T))
    rank = int((values > _RANK_TOLERANCE * values[0]).sum())
    # On the range of L, a second QR decomposition solves without squaring the condition number.
    rotation, triangle = compute_qr(multiply_transposed(triangle, vectors[:, :rank]))
    inverse = np.linalg.inv(triangle).T
    coordinates = multiply(multiply(multiply(points, rotation), inverse), vectors[:, :rank].T)
    return multiply(coordinates, basis.T) / norms
