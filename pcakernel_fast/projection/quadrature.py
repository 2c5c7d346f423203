"""Trapezoid weights, which turn dot products of samples into L2 inner products of functions."""

from functools import reduce
from typing import Any

import numpy as np

from pcakernel_fast._validation import as_finite_array


def check_grid(grid: Any, n_features: int) -> list[np.ndarray]:
    """Return the axes of `grid`: one for curves, several for images and volumes."""
    has_several_axes = isinstance(grid, tuple | list) and len(grid) > 0 and np.ndim(grid[0]) > 0
    axes = [as_finite_array(axis, "grid") for axis in (grid if has_several_axes else [grid])]
    for axis in axes:
        if axis.ndim != 1 or axis.size < 2:
            raise ValueError(
                "grid must be a 1-D array of at least 2 sampling points, or a tuple of such "
                f"arrays; got shape {axis.shape}"
            )
        steps = np.diff(axis)
        if not ((steps > 0).all() or (steps < 0).all()):
            raise ValueError(
                "grid must be strictly monotone: increasing or decreasing, with no repeats"
            )
    sizes = [axis.size for axis in axes]
    if np.prod(sizes, dtype=float) != n_features:
        raise ValueError(
            f"grid has {' x '.join(map(str, sizes))} points, but each sample has {n_features}"
        )
    return axes


def compute_quadrature_weights(grid: Any, n_features: int) -> np.ndarray:
    """Return the weight of each point of `grid`, flattened in C order; ones if it is None."""
    if grid is None:
        return np.ones(n_features)
    axis_weights = [
        np.convolve(abs(np.diff(axis)), [0.5, 0.5]) for axis in check_grid(grid, n_features)
    ]
    with np.errstate(over="ignore"):
        weights = reduce(np.multiply.outer, axis_weights).ravel()
    if not 1e-60 < weights.min() <= weights.max() < 1e60:
        raise ValueError("grid has cells of a size beyond 1e-60 to 1e60: rescale it")
    return weights
