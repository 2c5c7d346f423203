"""The time of the regressor: the default job beside LightGBM, LOWESS, and predictions."""

import lightgbm
import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

from harness import THREADS, Peer, load_dataset, make_close_check
from pcakernel_fast import PCAKernelRegressor, PCAProjector


def split_dataset(name):
    """Return up to 20,000 shuffled training rows with their targets, and 10,000 queries."""
    data = load_dataset(name)
    X = scale(data["X"]) if name == "casp" else data["X"]
    order = np.random.default_rng(0).permutation(len(X))
    return X[order[:20_000]].astype(float), data["y"][order[:20_000]], X[order[-10_000:]]


def make_job(kind, row_count, column_count, seed):
    """Return simulated rows with a "sparse", "linear" or "latent" target."""
    rng, law = np.random.default_rng(seed), np.random.default_rng(100)
    X = rng.normal(size=(row_count, column_count))
    if kind == "sparse":
        signal, noise = np.cos(2 * X[:, 0]) + np.tanh(X[:, column_count // 2]) * X[:, -1], 0.5
    elif kind == "linear":
        slopes = law.normal(size=column_count) / np.sqrt(column_count)
        signal, noise = X @ slopes + 0.1 * np.sin(X[:, 0]), 1.0
    else:
        factors = rng.normal(size=(row_count, 4))
        X = factors @ law.normal(size=(4, column_count)) + 0.1 * X
        signal, noise = np.sin(factors[:, 0]) * factors[:, 1] + np.abs(factors[:, 2:]).sum(1), 0.3
    return X, signal + noise * rng.normal(size=row_count)


@pytest.mark.parametrize(
    ("kind", "row_count", "column_count"),
    [
        *[("sparse", 5000, 1), ("sparse", 5000, 10), ("sparse", 5000, 100)],
        *[("linear", 5000, 10), ("latent", 5000, 30)],
        *[("sparse", 40_000, 10), ("linear", 40_000, 100), ("latent", 40_000, 30)],
        *[("sparse", 400_000, 1), ("sparse", 400_000, 10), ("linear", 400_000, 100)],
        ("latent", 400_000, 30),
    ],
)
def test_default_job(bench, kind, row_count, column_count):
    (X, y), (queries, truth) = (make_job(kind, row_count, column_count, seed) for seed in (1, 2))
    errors = {}

    def run_ours():
        model = PCAKernelRegressor().fit(X, y)
        errors["ours"] = np.mean((model.predict(queries) - truth) ** 2)
        model.predict_interval(queries)

    def run_peer():
        model = lightgbm.LGBMRegressor(verbose=-1, n_jobs=THREADS).fit(X, y)
        errors["peer"] = np.mean((model.predict(queries) - truth) ** 2)

    case = f"{kind}, {row_count:,} x {column_count}"
    bench.compare("Default job", case, run_ours, {"LightGBM": run_peer}, check=None, at_most=2)
    ratio = errors["ours"] / errors["peer"]
    bench.record("Default job's error", case, ratio, "x", at_most=1, against="LightGBM")


@pytest.mark.parametrize("row_count", [1000, 10_000, 100_000])
def test_lowess(bench, row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    y = np.sin(x) + 0.3 * rng.standard_t(3, row_count)
    model = PCAKernelRegressor(
        None, n_neighbors=row_count // 4, kernel="tricube", degree=1, ridge=0, robust_iterations=3
    )
    bench.compare(
        "LOWESS",
        f"n = {row_count:,}",
        lambda: model.fit(x[:, None], y).predict(x[:, None]),
        {"statsmodels, delta 1%": lambda: lowess(y, x, 0.25, 3, 0.1, return_sorted=False)},
        check=make_close_check(0, 0.02),
        at_least=1,
    )


@pytest.mark.parametrize(
    ("n", "dim", "bandwidth"),
    [(2000, 2, 0.5), (20_000, 3, 0.3), (20_000, 3, 1.0), (20_000, 6, 0.7)],
)
def test_local_linear(bench, n, dim, bandwidth):
    X, y, queries = split_dataset("casp")
    pca = PCAProjector(dim).fit(X)
    scores, y, queries = pca.transform(X[:n]), y[:n], pca.transform(queries)
    # Far from the data the peer's pseudo-inverse and our local mean differ by design.
    queries = queries[np.argsort(np.linalg.norm(queries, axis=1))[:8000]]
    queries = np.random.default_rng(0).permutation(queries)[:2000]
    ours = PCAKernelRegressor(None, bandwidth=bandwidth, kernel="gaussian", degree=1, ridge=0)
    ours.fit(scores, y)
    peer_model = KernelReg(y, scores, "c" * dim, "ll", bw=[bandwidth] * dim, rng=0)
    peer = Peer(
        lambda: peer_model.fit(queries[:100])[0],
        scale=20,
        check=lambda actual, expected: make_close_check(1e-6, 1e-6)(actual[:100], expected),
    )
    bench.compare(
        "Local linear predict",
        f"casp, n = {n:,}, D = {dim}, Gaussian h = {bandwidth}",
        lambda: ours.predict(queries),
        {"statsmodels KernelReg": peer},
        check=None,
        at_least=200,
    )


@pytest.mark.parametrize(("name", "bandwidth"), [("tecator", 1.0), ("casp", 0.3)])
def test_one_row(bench, name, bandwidth):
    X, y, _ = split_dataset(name)
    ours = PCAKernelRegressor(3, bandwidth=bandwidth, kernel="naive").fit(X, y)
    peer_model = make_pipeline(PCA(3), RadiusNeighborsRegressor(bandwidth)).fit(X, y)
    row = X[:1]
    bench.compare(
        "Predict one row",
        f"{name}, {X.shape[0]:,} x {X.shape[1]}",
        lambda: ours.predict(row),
        {"scikit-learn PCA + radius": lambda: peer_model.predict(row)},
        check=make_close_check(1e-9),
        at_least=10,
    )
