"""A sparse matrix gives the result of its dense form, which is never built."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pcakernel_fast import FixedProjector, PCAProjector
from pcakernel_fast._engine.linear_algebra import multiply_sparse
from pcakernel_fast.projection import eigen


def make_sparse(shape, density=0.05):
    """Return a CSR array whose columns have decreasing scales."""
    matrix = scipy.sparse.random_array(shape, density=density, format="csr", rng=0)
    matrix.data *= 1 / np.sqrt(1 + matrix.indices)
    return matrix


def assert_matches_dense(projector, matrix, weights=None, atol=1e-7):
    dense = matrix.toarray()
    projector.fit(dense, sample_weight=weights)
    expected = projector.transform(dense), projector.residual(dense), projector.mean_
    projector.fit(matrix, sample_weight=weights)
    actual = projector.transform(matrix), projector.residual(matrix), projector.mean_
    for actual_values, expected_values in zip(actual, expected, strict=True):
        assert_allclose(actual_values, expected_values, atol=atol)


@given(
    row_count=st.integers(0, 60) | st.just(6000),
    column_count=st.integers(1, 90),
    vector_count=st.integers(1, 70),
    index_dtype=st.sampled_from([np.int32, np.int64]),
)
def test_products_match_scipy(row_count, column_count, vector_count, index_dtype):
    matrix = make_sparse((row_count, column_count), 0.3)
    matrix.indices = matrix.indices.astype(index_dtype)
    for transposed, operand in ((False, matrix), (True, matrix.T)):
        vectors = np.random.default_rng(0).normal(size=(operand.shape[1], vector_count))
        product = multiply_sparse(matrix, vectors, transposed, 1)
        assert_allclose(product, operand @ vectors, atol=1e-11)
        assert_array_equal(multiply_sparse(matrix, vectors, transposed, 3), product)


@pytest.mark.parametrize("shape", [(300, 40), (1500, 900), (80, 700), (780, 900)])
@pytest.mark.parametrize("variant", ["plain", "weights", "uncentered", "whitened", "offset"])
def test_every_solver_matches_dense(shape, variant):
    matrix, weights = make_sparse(shape), None
    if variant == "weights":
        weights = np.arange(shape[0]) % 3
    if variant == "offset":
        column = 1e7 + 0.1 * np.random.default_rng(1).normal(size=(shape[0], 1))
        matrix = scipy.sparse.hstack([matrix, column])
    options = {"center": variant != "uncentered", "whiten": variant == "whitened"}
    assert_matches_dense(PCAProjector(4, **options), matrix, weights, atol=1e-6)


@pytest.mark.parametrize(
    "projector",
    [
        PCAProjector(0.6),
        PCAProjector(3, normalize="snv"),
        PCAProjector(3, derivative=1, smoothing=0.01),
        PCAProjector(3, metric=np.arange(40) % 3),
        PCAProjector(3, metric=np.random.default_rng(0).normal(size=(40, 6))),
        FixedProjector(np.eye(40, dtype=np.float32)[:3], np.ones(40)),
    ],
)
def test_options_match_dense(projector):
    assert_matches_dense(projector, make_sparse((200, 40), 0.2))


@pytest.mark.parametrize("name", ["csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_formats_and_dtypes(name, dtype):
    matrix = (make_sparse((30, 8), 0.3) * 50).astype(dtype)
    assert_matches_dense(PCAProjector(2), getattr(scipy.sparse, f"{name}_matrix")(matrix))


def test_duplicate_entries_are_summed_in_a_copy():
    arrays = ([1.0, 2, 3, 4], [1, 1, 2, 0], [0, 2, 4, 4])
    matrix = scipy.sparse.csr_array(arrays, shape=(3, 3))
    assert_matches_dense(PCAProjector(2), matrix)
    assert_array_equal(matrix.indices, arrays[1])


def test_index_out_of_range_is_rejected():
    matrix = make_sparse((30, 8), 0.3)
    matrix.indices[0] = 1000
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        PCAProjector(2).fit(matrix)


@pytest.mark.parametrize("shape", [(5, 3), (5, 300), (900, 800)])
def test_all_zero_matrix(shape):
    assert not PCAProjector(2).fit_transform(scipy.sparse.csr_array(shape)).any()


@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize("shape", [(20_000, 5_000), (5_000, 20_000)])
def test_large_matrix_is_not_densified(shape, has_nan):
    matrix = make_sparse(shape, 0.002)
    matrix.data /= 1 + matrix.indices
    matrix.data[:: 5000 if has_nan else matrix.nnz + 1] = np.nan if has_nan else 1
    tracemalloc.start()
    PCAProjector(2).fit(matrix).transform(matrix)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * shape[0] * shape[1] / 4


def test_covariance_too_large_is_rejected(monkeypatch):
    monkeypatch.setattr(eigen, "_MAX_PASSES", 1)
    with pytest.raises(ValueError, match=r"sparse matrix .* fewer n_components"):
        PCAProjector(500).fit(scipy.sparse.eye_array(9000))
