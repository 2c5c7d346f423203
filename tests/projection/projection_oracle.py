"""PCA by a plain SVD, and data with a chosen spectrum."""

import numpy as np


def compute_svd_pca(X, weights=None, quadrature=1.0, center=True):
    """Return the mean, all eigenvalues, and the components times sqrt(quadrature)."""
    X = np.asarray(X, dtype=np.float64)
    normalized = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=np.float64)
    normalized = normalized / normalized.sum()
    origin = X[normalized.argmax()]
    offset = normalized @ (X - origin) if center else -origin
    rows = (X - origin - offset) * np.sqrt(normalized)[:, None] * np.sqrt(quadrature)
    _, singular, axes = np.linalg.svd(rows, full_matrices=False)
    return origin + offset, singular**2, axes


def make_samples(n, d, deviations, seed=0):
    """Return centered rows with exactly these standard deviations along the returned axes."""
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((n, len(deviations)))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0] * np.sqrt(n)
    axes = np.linalg.qr(rng.standard_normal((d, len(deviations))))[0].T
    return (scores * deviations) @ axes, axes


def compute_subspace_distance(a, b):
    """Return the sine of the largest angle between the spans of two sets of orthonormal rows."""
    return np.linalg.norm(a - (a @ b.T) @ b, 2)
