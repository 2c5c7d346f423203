"""Leading eigenpairs of a positive semi-definite operator, by block Lanczos with thick restarts.

A product with the operator is a pass over X, which is memory-bound and so costs the same for 16
vectors as for one. A block method therefore needs a fraction of ARPACK's passes. The block is
wider than the number of requested pairs, so that it finds every copy of a repeated eigenvalue.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcakernel_fast._engine.matrices import (
    Eigenpairs,
    compute_eigenpairs,
    compute_qr,
    multiply,
    multiply_transposed,
)
from pcakernel_fast._random import make_internal_generator

type Operator = Callable[[np.ndarray], np.ndarray]

_ANGLE_TOLERANCE = 1e-8  # for a vector's residual divided by the gap to the nearest other value
_RESIDUAL_TOLERANCE = 1e-11  # relative residual at which a pair is accepted even with no gap
_GAP_TOLERANCE = 1e-6  # relative error allowed in the gap below the last value
_ROUNDING_RESIDUAL = 2e-14  # residual due to rounding, relative to the operator's norm
_MIN_EXTRAPOLATION_PASSES = 5  # fewer passes do not determine the convergence rate


class PassLimit(NamedTuple):
    """Stop at `max_passes` or, with `extrapolate`, once the rate shows that it is too few."""

    max_passes: float
    extrapolate: bool


def choose_block_width(count: int) -> int:
    """Return a block size for `count` pairs and the next value, in whole vector registers."""
    return max(16, (count + 8) // 8 * 8)


def _project_out(block: np.ndarray, basis: np.ndarray, n_threads: int) -> np.ndarray:
    if basis.shape[1] == 0:
        return block
    return block - multiply(basis, multiply_transposed(basis, block, n_threads), n_threads)


def _orthonormalize_block(block: np.ndarray, bases: list[np.ndarray], n_threads: int) -> np.ndarray:
    # Twice, since the first round may cancel nearly all of a column.
    for _ in range(2):
        for basis in bases:
            block = _project_out(block, basis, n_threads)
        block = compute_qr(block)[0]
    return block


def _compute_log_error(
    values: np.ndarray, residuals: np.ndarray, count: int, noise: float
) -> float:
    """Return the log of the largest ratio of a requested pair's residual to its tolerance."""
    steps = -np.diff(values, prepend=np.inf, append=0).clip(max=0)
    gaps = np.minimum(steps[:-1], steps[1:])
    tolerances = _ANGLE_TOLERANCE * gaps + _RESIDUAL_TOLERANCE * np.abs(values) + noise
    return float(np.log((residuals[:count] / tolerances[:count]).max() + 1e-300))


def _has_next_value_converged(
    history: list[np.ndarray], residuals: np.ndarray, count: int, noise: float
) -> bool:
    """Return whether the value after the requested ones is accurate enough for the eigengap.

    It is often at the edge of the noise spectrum, where the residual falls far more slowly than the
    value's error. That error falls at least as 1 / k^2 in k passes, so it is under k last steps.
    """
    values, error = history[-1], residuals[count]
    if len(history) >= _MIN_EXTRAPOLATION_PASSES:
        error = min(error, len(history) * abs(values[count] - history[-2][count]))
    gap = values[count - 1] - values[count]
    return error <= _GAP_TOLERANCE * gap + _RESIDUAL_TOLERANCE * values[count] + noise


def run_block_lanczos(
    operator: Operator,
    size: int,
    width: int,
    count_requested: Callable[[np.ndarray], int],
    limit: PassLimit,
    n_threads: int,
    deflated: Eigenpairs | None = None,
    initial_vectors: np.ndarray | None = None,
) -> tuple[Eigenpairs, bool]:
    """Return the `width` leading Ritz pairs of an operator of norm about 1, and if they converged.

    `count_requested(values)` pairs must converge. The iteration stops early once that exceeds the
    block, or at `limit`. It stays orthogonal to the `deflated` pairs.
    """
    rng = make_internal_generator("lanczos")
    locked = np.empty((size, 0)) if deflated is None else deflated.vectors
    dimension = size - locked.shape[1]
    width = min(width, dimension)
    capacity = min(dimension, max(5 * width, min(192, size // 6)))
    basis, images = np.empty((2, size, capacity))
    projected = np.zeros((capacity, capacity))
    block = rng.standard_normal((size, width))
    if initial_vectors is not None:
        block[:, : initial_vectors.shape[1]] = initial_vectors[:, :width]
    used = 0
    history: list[np.ndarray] = []
    log_errors: list[float] = []

    while True:
        bases = [locked, basis[:, :used]]
        block = _orthonormalize_block(block[:, : capacity - used], bases, n_threads)
        image = _project_out(operator(block), locked, n_threads)
        added = slice(used, used + block.shape[1])
        used = added.stop
        basis[:, added], images[:, added] = block, image
        projected[added, :used] = multiply_transposed(basis[:, :used], image, n_threads).T
        restarts = capacity < dimension and used + width > capacity
        values, rotation = compute_eigenpairs(
            projected[:used, :used], capacity // 2 if restarts else width + 1
        )
        leading = rotation[:, :width]
        pairs = Eigenpairs(values[:width], multiply(basis[:, :used], leading, n_threads))
        block = multiply(images[:, :used], leading, n_threads) - pairs.vectors * pairs.values
        residuals = np.sqrt(np.einsum("ik,ik->k", block, block))

        count = count_requested(pairs.values)
        # After deflation, the product's rounding scales with singular values, not their squares.
        norm = values[0] if deflated is None else np.sqrt(deflated.values[0] * abs(values[0]))
        noise = _ROUNDING_RESIDUAL * norm + 1e-300
        history.append(pairs.values)
        # The gaps are then so small that the margin in `noise` would cost the vectors digits.
        vector_noise = noise if deflated is None else noise / 100
        log_errors.append(_compute_log_error(values, residuals, count, vector_noise))
        if used == dimension:
            return pairs, count < width or width == dimension
        if count < width and log_errors[-1] <= 0:
            if _has_next_value_converged(history, residuals, count, noise):
                return pairs, True
        elif len(history) >= _MIN_EXTRAPOLATION_PASSES:
            # Convergence accelerates as the basis grows, so the gain of two passes counts as one.
            is_slow = log_errors[-1] > (log_errors[-3] - log_errors[-1]) * limit.max_passes
            if count >= width or (is_slow and limit.extrapolate):
                return pairs, False
        if len(history) >= limit.max_passes:
            return pairs, False

        if restarts:
            for vectors in (basis, images):
                vectors[:, : len(values)] = multiply(vectors[:, :used], rotation, n_threads)
            used = len(values)
            projected[:used, :used] = np.diag(values)
        # The perturbation gives a new direction where a residual is 0 or repeats another.
        block /= np.maximum(residuals, 1e-300)
        block += rng.uniform(-1e-12, 1e-12, block.shape)
