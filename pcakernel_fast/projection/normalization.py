"""The standard normal variate (SNV): each row is centered, and scaled to variance 1."""

import numpy as np

from pcakernel_fast._sample_sources.partitions import diagnose_values

_CONSTANT_TOLERANCE = 1e-14  # a smaller deviation, relative to the row's magnitude, is rounding


def _standardize_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the SNV of `rows`, and their standard deviations: infinite for a constant row."""
    magnitudes = np.maximum(rows.max(axis=1), -rows.min(axis=1))[:, None]
    if not np.isfinite(magnitudes).all():
        raise diagnose_values(rows)
    # A power of two is exact, and keeps the squares from overflowing or underflowing.
    exponents = np.frexp(magnitudes)[1]
    result = np.ldexp(rows, -exponents, order="C")
    result -= result.mean(axis=1, keepdims=True)
    deviations = np.sqrt(np.einsum("ij,ij->i", result, result) / rows.shape[1])[:, None]
    deviations[deviations <= _CONSTANT_TOLERANCE] = np.inf
    result /= deviations
    return result, np.ldexp(deviations, exponents)


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return the SNV of dense float64 `rows`. A constant row becomes 0."""
    return _standardize_rows(rows)[0]


def pull_back_through_normalization(rows: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Convert `gradients` of shape (m, k, d) by the SNV of `rows` into gradients by `rows`."""
    normalized, deviations = (values[:, None] for values in _standardize_rows(rows))
    along_row = (gradients * normalized).mean(axis=2, keepdims=True) * normalized
    return (gradients - gradients.mean(axis=2, keepdims=True) - along_row) / deviations
