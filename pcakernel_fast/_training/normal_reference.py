"""The bandwidth that follows from the covariance of the scores, without a search."""

import numpy as np

from pcakernel_fast._engine.matrices import multiply_transposed, run_lapack
from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast.sums import Kernel

# Directions with less variance than this, relative to the largest, hold only rounding error.
_RANK_CUTOFF = 1e-12


def compute_effective_size(row_count: int, weights: FloatArray | None) -> float:
    """Return (sum w)^2 / sum w^2, which is `row_count` for equal weights."""
    return float(row_count if weights is None else weights.sum() ** 2 / np.square(weights).sum())


def make_no_spread_error(row_count: int) -> ValueError:
    """Return the error for scores that are all equal, which suggest no bandwidth."""
    return ValueError(
        f"cannot choose a bandwidth: X has no spread (n_samples={row_count}, all equal); "
        "pass a number as bandwidth"
    )


def compute_normal_reference(
    scores: FloatArray,
    kernel: Kernel,
    weights: FloatArray | None = None,
    counts: FloatArray | None = None,
) -> float:
    """Return the AMISE-optimal bandwidth for a normal law with the covariance S of `scores`.

    It solves h^(D + 4) = D R(K) / (n var(K)^2 C), where R(K) is the integral of the squared
    normalized kernel and C = (2 tr S^-2 + (tr S^-1)^2) / (4 (4 pi)^(D/2) sqrt(det S)) that of
    the law's squared Laplacian. Directions without variance would give h = 0, so D is the rank.
    `counts` are the `weights` as whole numbers of repetitions, if they are such.
    """
    centered = scores - scores[0]  # exactly zero for equal rows, which a mean would not give
    unit = max(centered.max(), -centered.min())
    if unit == 0:
        raise make_no_spread_error(len(scores))
    centered /= unit
    centered -= np.average(centered, axis=0, weights=weights)
    centered *= np.sqrt(1 / len(scores) if weights is None else weights[:, None] / weights.sum())
    tall = centered if centered.shape[0] >= centered.shape[1] else centered.T
    variances = run_lapack(np.linalg.eigvalsh, multiply_transposed(tall, tall))
    largest = variances[-1]
    variances = variances[variances > _RANK_CUTOFF * largest] / largest

    dim = len(variances)
    size = compute_effective_size(len(scores), weights) if counts is None else counts.sum()
    log_roughness = kernel.log_moment(dim, 2) - kernel.log_moment(dim) - kernel.log_normalizer(dim)
    log_curvature = (
        np.log((2 * np.sum(variances**-2) + np.sum(1 / variances) ** 2) / 4)
        - (dim * np.log(4 * np.pi) + np.log(variances).sum()) / 2
    )
    log_power = np.log(dim / size) + log_roughness - 2 * kernel.log_variance(dim) - log_curvature
    return float(unit * np.sqrt(largest) * np.exp(log_power / (dim + 4)))
