"""Every solver gives the result of an SVD."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from threadpoolctl import ThreadpoolController, threadpool_info

from pcakernel_fast import PCAProjector
from pcakernel_fast._engine import matrices
from pcakernel_fast._training.embedding import fit_embedding
from pcakernel_fast._training.training_set import check_training_set
from pcakernel_fast.projection import eigen, passes, solvers
from projection_oracle import compute_subspace_distance, compute_svd_pca, make_samples

RANK = 330
SPECTRA = {
    "flat": np.linspace(1, 0.7, RANK),
    "slow": np.arange(1, RANK + 1) ** -0.25,
    "fast": 0.5 ** np.arange(RANK),
    "spikes": np.r_[np.linspace(9, 5, 6), np.linspace(1, 0.9, RANK - 6)],
    "steep": np.r_[1, 0.5, 1e-2, 2e-5, 1e-5, 0.9e-5, np.linspace(5e-6, 1e-6, RANK - 6)],
    "repeated": np.r_[np.ones(6), np.linspace(0.5, 0.1, RANK - 6)],
}


@pytest.fixture(params=["covariance", "gram", "tall passes", "wide passes"])
def shape(request, monkeypatch):
    """A small shape, with the thresholds moved so that it takes the named solver."""
    if "passes" in request.param:
        monkeypatch.setattr(eigen, "_MAX_EXPLICIT_SIZE", 0)
        monkeypatch.setattr(eigen, "_MIN_PASSES", 2)
        monkeypatch.setattr(eigen, "_MIN_MEMORY_BUDGET_BYTES", 0)
    return (400, 340) if request.param in ("covariance", "tall passes") else (340, 400)


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_known_spectrum(shape, spectrum):
    deviations = SPECTRA[spectrum]
    X, axes = make_samples(*shape, deviations)
    fitted = PCAProjector(6).fit(X + 3)
    values = deviations**2
    assert compute_subspace_distance(fitted.components_, axes[:6]) < 2e-8
    assert_allclose(fitted.components_ @ fitted.components_.T, np.eye(6), atol=1e-12)
    assert_allclose(fitted.eigenvalues_, values[:6], rtol=1e-9)
    assert_allclose(fitted.explained_variance_ratio_, values[:6] / values.sum(), rtol=1e-9)
    assert_allclose(fitted.eigengap_, values[5] - values[6], rtol=1e-6)


@pytest.mark.parametrize("count", [3, 25])
def test_eigenvalues_without_a_gap(shape, count):
    deviations = np.r_[np.ones(40), np.linspace(0.9, 0.1, 200)]
    X, axes = make_samples(*shape, deviations)
    fitted = PCAProjector(count).fit(X)
    assert_allclose(fitted.eigenvalues_, np.ones(count), rtol=1e-10)
    assert compute_subspace_distance(fitted.components_, axes[:40]) < 1e-7
    assert fitted.eigengap_ == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.95, 1.0])
def test_fraction_of_the_variance(shape, fraction):
    values = SPECTRA["slow"] ** 2
    fitted = PCAProjector(fraction).fit(make_samples(*shape, SPECTRA["slow"])[0])
    count = min(RANK, np.searchsorted(values.cumsum(), fraction * values.sum()) + 1)
    assert_allclose(fitted.eigenvalues_, values[:count], rtol=1e-9)


def test_components_past_the_rank_are_dropped(shape):
    X, _ = make_samples(*shape, [1, 0.1, 2e-6, 5e-7])
    assert_allclose(PCAProjector(10).fit(X).eigenvalues_, [1, 0.01, 4e-12], rtol=1e-8)


@pytest.mark.parametrize("size", [(200, 100), (200, 400)])
def test_subspace_down_to_the_rank(size):
    X, axes = make_samples(*size, 0.8 ** np.arange(100))
    assert compute_subspace_distance(PCAProjector(1.0).fit(X).components_, axes[:62]) < 1e-8


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("deviations", [[1, 1e-2, 1e-5], [1e-3, 1e-4, 1e-5]])
def test_offset_costs_no_precision(shape, deviations, weighted):
    X = make_samples(*shape, deviations)[0] + 1e9
    weights = np.random.default_rng(1).random(len(X)) if weighted else None
    _, values, axes = compute_svd_pca(X - 1e9, weights)
    fitted = PCAProjector(3).fit(X, sample_weight=weights)
    assert compute_subspace_distance(fitted.components_, axes[:3]) < 1e-8
    assert_allclose(fitted.eigenvalues_, values[:3], rtol=1e-9)


def test_constant_data_keep_one_component(shape):
    X = np.full(shape, 0.1)
    fitted = PCAProjector(3, whiten=True).fit(X)
    assert_array_equal(fitted.eigenvalues_, [0])
    assert_array_equal(fitted.transform(X), np.zeros((len(X), 1)))


@pytest.mark.parametrize("center", [True, False])
def test_weights_and_grid(shape, center):
    rng = np.random.default_rng(1)
    X = make_samples(*shape, SPECTRA["slow"])[0] + 0.1
    weights, grid = rng.integers(0, 4, len(X)), np.sort(rng.random(shape[1]))
    quadrature = np.gradient(grid) * np.r_[0.5, np.ones(len(grid) - 2), 0.5]
    mean, values, axes = compute_svd_pca(X, weights, quadrature, center)
    fitted = PCAProjector(4, grid=grid, center=center).fit(X, sample_weight=weights)
    assert_allclose(fitted.mean_, mean, atol=1e-14)
    assert_allclose(fitted.eigenvalues_, values[:4], rtol=1e-10)
    assert compute_subspace_distance(fitted.components_ * np.sqrt(quadrature), axes[:4]) < 1e-7


@pytest.mark.parametrize("scale", [1e-120, 1e140])
def test_any_scale(shape, scale):
    X, axes = make_samples(*shape, SPECTRA["steep"][:20])
    assert compute_subspace_distance(PCAProjector(5).fit(X * scale).components_, axes[:5]) < 1e-7


def test_threads_dtype_and_order_give_identical_bits(shape):
    X = (make_samples(*shape, SPECTRA["slow"])[0] * 20 + 128).astype(np.uint8)
    first = fit_embedding(check_training_set(X, None, None, 1), 5)
    for same in (X.astype(np.float32), np.asfortranarray(X, dtype=">f8")):
        other = fit_embedding(check_training_set(same, None, None, 3), 5)
        assert_array_equal(other.linear_map, first.linear_map)


@given(
    n=st.integers(1, 300),
    d=st.integers(1, 40) | st.integers(395, 420),
    count=st.integers(1, 20),
    offset=st.sampled_from([0, 1e4, 1e9]),
    weighted=st.booleans(),
)
def test_any_small_shape(n, d, count, offset, weighted):
    rng = np.random.default_rng([n, d])
    X = rng.standard_normal((n, d)) * 0.9 ** np.arange(d) + offset
    weights = rng.random(n) if weighted else None
    _, values, _ = compute_svd_pca(X, weights)
    kept = max(1, min(count, (values > 1e-12 * values[0]).sum()))
    fitted = PCAProjector(count).fit(X, sample_weight=weights)
    assert_allclose(fitted.eigenvalues_, values[:kept], rtol=1e-8)


def test_signs_match_scikit_learn():
    X = make_samples(200, 30, SPECTRA["slow"][:30])[0]
    assert_allclose(
        PCAProjector(8).fit_transform(X), PCA(8, svd_solver="full").fit_transform(X), atol=1e-10
    )


def test_large_data_take_few_passes_and_no_copy(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 128, (2200, 2100), dtype=np.uint8)
    X[::2, :500] += 100
    X[::3, 500:900] += 100
    X[::5, 900:1200] += 100
    calls = []
    multiply = passes.WeightedRows.multiply_second_moment
    monkeypatch.setattr(
        passes.WeightedRows,
        "multiply_second_moment",
        lambda *args: calls.append(1) or multiply(*args),
    )
    tracemalloc.start()
    PCAProjector(2).fit(X).residual(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < len(calls) <= 8
    assert peak < X.size * 8 / 2


def test_sorted_rows_and_one_extreme_row():
    X = np.sort(np.random.default_rng(0).standard_exponential((150_000, 3)), axis=0) ** [1, 3, 8]
    assert_allclose(PCAProjector(2).fit(X).eigenvalues_, compute_svd_pca(X)[1][:2], rtol=1e-8)
    X[5_000] = 1e30
    assert_allclose(PCAProjector(2).fit(X).eigenvalues_, compute_svd_pca(X)[1][:1], rtol=1e-10)


def test_long_factorization_runs_in_a_background_thread(monkeypatch):
    X = make_samples(60, 20, SPECTRA["slow"][:20])[0]
    expected = PCAProjector(4).fit(X).components_
    monkeypatch.setattr(matrices, "_MIN_BACKGROUND_WORK", 0)
    assert_allclose(PCAProjector(4).fit(X).components_, expected, atol=1e-13)


def test_concurrent_and_interrupted_fits_leave_state_unchanged(monkeypatch):
    X = make_samples(300, 80, SPECTRA["slow"][:80])[0]
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        fitted, *others = pool.map(lambda _: PCAProjector(3).fit(X), range(16))
    scores = fitted.transform(X)
    assert_array_equal(others[-1].transform(X), scores)

    def raise_interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(solvers, "solve_explicit", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(X[:, :9])
    assert_array_equal(fitted.transform(X), scores)
    assert threadpool_info() == before


def test_fit_sets_no_blas_limit(monkeypatch):
    def reject_limit(*args):
        pytest.fail("a fit changed a process-wide limit")

    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        monkeypatch.setattr(type(library), "set_num_threads", reject_limit)
    X = make_samples(60, 40, SPECTRA["slow"][:40])[0]
    assert PCAProjector(3, derivative=1).fit(X).n_components_ == 3


def test_long_factorization_works_after_the_main_thread_exits():
    source = """
import threading
import numpy as np
from pcakernel_fast import PCAProjector
from pcakernel_fast._engine import matrices

def fit_projector():
    threading.main_thread().join()
    print(PCAProjector(2).fit(np.eye(5)).n_components_)

matrices._MIN_BACKGROUND_WORK = 0
threading.Thread(target=fit_projector).start()
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", source], text=True).strip() == "2"
