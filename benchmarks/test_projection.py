"""PCA against scikit-learn's solvers, in time and memory, and the whole job from raw data."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import pcakernel_fast as pk
from harness import Peer, load_dataset, measure_peak_memory, time_call
from pcakernel_fast._sample_sources import as_source
from peers import SUM_METHODS, compute_density_scale
from workloads import find_bandwidth

COUNT = 10
MB = 1e6
# Variances by rank. The last two are the hard cases for an iterative solver: no gap at all, and
# an eigengap that ends at the edge of the noise spectrum.
SPECTRA = {
    "1 / k": lambda k: 1 / k,
    "0.64^k": lambda k: 0.64**k + 1e-6,
    "flat": np.ones_like,
    "10 spikes in noise": lambda k: np.where(k <= COUNT, 900 / k, 1),
}


def make_samples(n, d, spectrum="1 / k"):
    """Return rows of independent columns. No solver gains from their lying along the axes."""
    X = np.random.default_rng(0).random((n, d))
    X *= np.sqrt(SPECTRA[spectrum](np.arange(1.0, d + 1)))
    return X


@cache
def load_fashion(dtype):
    return load_dataset("fashion")["X"].astype(dtype, copy=False)


def assert_same_subspace(ours, theirs, tolerance=1e-7):
    difference = ours.components_ - ours.components_ @ theirs.components_.T @ theirs.components_
    assert np.linalg.norm(difference, 2) < tolerance
    np.testing.assert_allclose(
        ours.explained_variance_ratio_, theirs.explained_variance_ratio_, rtol=tolerance
    )


def make_peer_fit(X, solver):
    return lambda: PCA(COUNT, svd_solver=solver, random_state=0).fit(X)


def compare_fits(bench, job, case, X, peers, target):
    def fit_ours():
        return pk.PCAProjector(COUNT).fit(X)

    pk.PCAProjector().fit(np.eye(40))  # The first fit of a process imports its solvers.
    row = bench.compare(
        job, case, fit_ours, peers, check=assert_same_subspace, at_least=target, budget=0.4
    )
    peer = peers[row.against]
    theirs = measure_peak_memory(getattr(peer, "run", peer))
    note = f"X takes {as_source(X).nbytes / MB:.0f} MB; {row.against}: {theirs / MB:.0f} MB"
    bench.record("PCA, peak memory", case, measure_peak_memory(fit_ours) / MB, "MB", note=note)


@pytest.mark.parametrize("order", "CF")
def test_tall(bench, order):
    X = np.asarray(make_samples(100_000, 100), order=order)
    peers = {"covariance_eigh": make_peer_fit(X, "covariance_eigh")}
    compare_fits(bench, "PCA, tall", f"100,000 x 100, {order} order", X, peers, 2)


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_images(bench, dtype):
    X = load_fashion(dtype)[:60_000]
    peers = {"covariance_eigh": make_peer_fit(X, "covariance_eigh")}
    compare_fits(bench, "PCA, tall", f"fashion, 60,000 x 784, {dtype}", X, peers, 1.2)


@pytest.mark.parametrize(
    ("n", "d", "spectrum"),
    [(2_000, 20_000, spectrum) for spectrum in SPECTRA] + [(20_000, 4_096, "1 / k")],
)
def test_wide_or_large(bench, n, d, spectrum):
    X = make_samples(n, d, spectrum)
    peers = {"arpack": make_peer_fit(X, "arpack")}
    if spectrum != "flat":  # There the randomized solver finds another subspace altogether.
        peers["randomized"] = Peer(
            make_peer_fit(X, "randomized"), check=partial(assert_same_subspace, tolerance=0.05)
        )
    compare_fits(bench, "PCA, wide or large", f"{n:,} x {d:,}, {spectrum}", X, peers, 2)


@pytest.mark.parametrize("spectrum", ["1 / k", "flat"])
def test_sparse(bench, spectrum):
    row_count, column_count, row_size = 100_000, 20_000, 100
    rng, stride = np.random.default_rng(0), column_count // row_size
    columns = stride * np.arange(row_size) + rng.integers(stride, size=(row_count, row_size))
    values = rng.random(columns.shape) * np.sqrt(SPECTRA[spectrum](columns + 1.0))
    starts = np.arange(0, values.size + 1, row_size, dtype=np.int32)
    X = csr_array((values.ravel(), columns.ravel().astype(np.int32), starts))
    peers = {
        "arpack": Peer(
            make_peer_fit(X, "arpack"), check=partial(assert_same_subspace, tolerance=1e-6)
        )
    }
    compare_fits(bench, "PCA, sparse", f"100,000 x 20,000 at 0.5%, {spectrum}", X, peers, 1)


def test_missing_entries(bench):
    X = load_fashion("float64")[:20_000]
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    reference = pk.PCAProjector(COUNT).fit(X)
    expected = reference.inverse_transform(reference.transform(X))
    peer = make_pipeline(SimpleImputer(), PCA(COUNT))
    for name, model in (("ours", pk.PCAProjector(COUNT)), ("SimpleImputer + PCA", peer)):
        scores, seconds = time_call(partial(model.fit_transform, incomplete))
        actual = (model[-1] if model is peer else model).inverse_transform(scores)
        error = np.sqrt(np.mean((actual - expected) ** 2) / expected.var(axis=0).mean())
        job, case = "PCA with 10% of the entries missing", f"fashion, 20,000 x 784, {name}"
        bench.record(job, f"{case}, fit + transform", seconds, "s")
        bench.record(job, f"{case}, error of the projection", 100 * error, "%")


@pytest.mark.parametrize("estimator", ["density", "regressor"])
@pytest.mark.parametrize(("d", "dim", "target"), [(100, 3, 6), (784, 3, 2), (784, 8, 2)])
def test_fit_and_predict(bench, estimator, d, dim, target):
    data = make_samples(110_000, d) if d == 100 else load_fashion("float64")
    X, queries = data[:-10_000], data[-10_000:]
    y = X[:, d // 2].copy()
    projector = pk.PCAProjector(dim).fit(X[:20_000])
    scores = projector.transform(X)
    h = find_bandwidth(scores, projector.transform(queries), 300)

    def run_density():
        model = pk.PCAKernelDensity(dim, bandwidth=h).fit(X)
        return model.pdf(queries) * compute_density_scale(scores, h, "epanechnikov")

    def run_regressor():
        return pk.PCAKernelRegressor(dim, bandwidth=h).fit(X, y).predict(queries)

    def run_pipeline(method):
        pca = PCA(dim, svd_solver="covariance_eigh")
        return SUM_METHODS[method](pca.fit_transform(X), pca.transform(queries), h, "epanechnikov")

    # mlpack takes no weights, so against the regressor the peers make only its denominator.
    methods = ["mlpack", "mlpack single-tree"] + ["NearestNeighbors brute"] * (dim > 5)
    methods = [method for method in methods if method in SUM_METHODS] or ["cKDTree"]
    bench.compare(
        "fit + predict from raw data",
        f"{estimator}, {len(X):,} x {d}, D = {dim}, 10,000 queries",
        run_density if estimator == "density" else run_regressor,
        {f"PCA + {method}": partial(run_pipeline, method) for method in methods},
        check=partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-6)
        if estimator == "density"
        else None,
        at_least=target,
        budget=0.3,
    )


# Linux counts allocations against RLIMIT_DATA, but not the pages of a file mapped for reading.
MEMORY_LIMITED_FIT = """
import resource, sys, time
import numpy as np
from pcakernel_fast import PCAProjector

resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[2]),) * 2)
X = np.load(sys.argv[1], mmap_mode="r")
try:
    np.array(X)
except MemoryError:
    start = time.perf_counter()
    projector = PCAProjector(5).fit(X)
    projector.transform(X)
    print(time.perf_counter() - start, *projector.eigenvalues_)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's RLIMIT_DATA")
def test_file_larger_than_the_memory_allowed(bench, tmp_path):
    block, copies, cap = make_samples(20_000, 256).astype(np.float32), 100, 600_000_000
    path = tmp_path / "X.npy"
    mapped = np.lib.format.open_memmap(path, "w+", np.float32, (copies * len(block), 256))
    mapped.reshape(copies, *block.shape)[:] = block
    size = mapped.nbytes
    del mapped
    try:
        output = subprocess.check_output(
            [sys.executable, "-P", "-c", MEMORY_LIMITED_FIT, path, str(cap)]
        )
    finally:
        path.unlink()
    seconds, *eigenvalues = map(float, output.split())
    exact = np.linalg.eigvalsh(np.cov(block.T, bias=True, dtype=float))[::-1]
    np.testing.assert_allclose(eigenvalues, exact[:5], rtol=1e-10)
    bench.record(
        "PCA of a memory-mapped file",
        "2,000,000 x 256, float32, fit + transform",
        seconds,
        "s",
        note=f"a {size / MB:.0f} MB file in the page cache; a cap of {cap / MB:.0f} MB",
    )
