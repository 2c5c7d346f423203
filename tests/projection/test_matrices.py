"""The engine's products and factorizations, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pcakernel_fast._engine.matrices import (
    compute_eigenpairs,
    compute_qr,
    multiply,
    multiply_transposed,
)

SIZES = st.integers(0, 70)


@given(row_count=SIZES, depth=SIZES, column_count=SIZES)
def test_products(row_count, depth, column_count):
    rng = np.random.default_rng(depth)
    left, right = rng.normal(size=(row_count, depth)), rng.normal(size=(depth, column_count))
    assert_allclose(multiply(left, right, 2), left @ right, atol=1e-12, strict=True)
    assert_allclose(multiply_transposed(left.T, right, 2), left @ right, atol=1e-12, strict=True)


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 40)),
    rank=st.integers(0, 40),
    scale=st.sampled_from([1e-200, 1, 1e200]),
)
def test_qr_decomposition(shape, rank, scale):
    rng = np.random.default_rng(rank)
    matrix = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    basis, triangle = compute_qr(matrix * scale)
    assert_allclose(basis.T @ basis, np.eye(min(shape)), atol=1e-13)
    assert_allclose(basis @ np.triu(triangle / scale), matrix, atol=1e-12)


@pytest.mark.parametrize("count", [None, 1, 20, lambda values: int((values > 0.5).sum()) + 1])
@pytest.mark.parametrize("size", [1, 20, 33, 150])
@pytest.mark.parametrize("spectrum", ["graded", "clustered", "zero", "indefinite"])
def test_eigenpairs(spectrum, size, count):
    values = {
        "graded": 0.3 ** np.arange(size),
        "clustered": (np.arange(size) < 12) * 1.0,
        "zero": np.zeros(size),
        "indefinite": np.linspace(1, -2, size),
    }[spectrum]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    matrix = rotation * values @ rotation.T
    actual, vectors = compute_eigenpairs(np.tril(matrix), count)
    assert_allclose(actual, values[: count(values) if callable(count) else count], atol=1e-13)
    assert_allclose(matrix @ vectors, vectors * actual, atol=1e-12)
    assert_allclose(vectors.T @ vectors, np.eye(len(actual)), atol=1e-12)
