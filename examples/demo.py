"""A million-point density beside FINUFFT, then the estimators on real data beside scikit-learn.

    python examples/demo.py [photo | digits | tecator | covertype | fashion]

Both sides get the same number of components and the same bandwidth, and are timed from raw rows
to results. A last run lets the regressor choose every setting itself.
"""

import argparse
import time
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import load_sample_image
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from sklearn.neighbors import KernelDensity, RadiusNeighborsRegressor
from sklearn.pipeline import make_pipeline

from finufft_sum import sum_with_finufft
from pcakernel_fast import KernelTree, PCAKernelDensity, PCAKernelRegressor, PCAProjector
from real_data import read_dataset


@dataclass
class Task:
    title: str
    X: np.ndarray
    y: np.ndarray
    n_train: int
    n_components: int
    n_neighbors: int


def sample_rows(X, y, size):
    rows = np.random.default_rng(0).permutation(len(X))[:size]
    return X[rows], y[rows]


def load_photo():
    grey = load_sample_image("china.jpg").mean(axis=2)
    patches = np.lib.stride_tricks.sliding_window_view(grey, (5, 5)).reshape(-1, 25)
    X, y = sample_rows(np.delete(patches, 12, axis=1), patches[:, 12], 110_000)
    return Task("A photo: each pixel from the 24 around it", X, y, 100_000, 5, 300)


def load_digits():
    images = read_dataset("digits")["X"]
    X, y = sample_rows(images, images[:, 36], len(images))
    return Task("Digits: a central pixel from the other 63", np.delete(X, 36, 1), y, 1400, 10, 20)


def load_tecator():
    data = read_dataset("tecator")
    slopes = np.diff(data["X"], axis=1)
    return Task("Tecator: fat content from a spectrum's slope", slopes, data["y"], 160, 3, 10)


def load_covertype():
    rows = read_dataset("covertype")["X"]
    X, y = sample_rows(rows[:, 1:], rows[:, 0], 250_000)
    return Task("Covertype: elevation from the other 53 columns", X, y, 200_000, 3, 300)


def load_fashion():
    data = read_dataset("fashion")
    footwear = np.isin(data["y"], (5, 7, 9)).astype(float)
    return Task("Fashion-MNIST: the chance of footwear", data["X"], footwear, 60_000, 8, 300)


def time_call(function):
    time.sleep(0.2)  # BLAS threads keep spinning for a while after the previous step.
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def time_best_call(function):
    """Return the fastest of three calls, since the first also pays for mapping new memory."""
    return min((time_call(function) for _ in range(3)), key=lambda result: result[1])


def print_result(name, quality, seconds, remark=""):
    print(f"  {name:<16}{quality:<28}{seconds:8.3f} s  {remark}".rstrip())


def compare_large_density(count=1_000_000):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(10, 2))
    rows = centres[rng.integers(10, size=2 * count)] + 0.2 * rng.standard_t(8, (2 * count, 2))
    points, queries = np.split(rows, 2)
    h = count ** (-1 / 6)
    scale = 1 / (count * 2 * np.pi * h**2)
    print(f"Gaussian density of {count:,} clustered points in 2-D, at as many queries; h = {h:.3g}")
    ours, seconds = time_best_call(lambda: KernelTree(points).sum(queries, h, kernel="gaussian"))
    theirs, peer_seconds = time_best_call(lambda: sum_with_finufft(points, queries, h, 1e-10))
    ours, theirs = scale * ours, scale * theirs

    checked = np.append(np.arange(10), np.argpartition(ours, 10)[:10])
    squares = (cdist([query], points, "sqeuclidean") for query in queries[checked])
    exact = np.array([scale * np.exp(-row / (2 * h**2)).sum() for row in squares])
    error, peer_error = (np.abs(result[checked] / exact - 1).max() for result in (ours, theirs))
    ratio = f"{peer_seconds / seconds:.1f}x as fast"
    print_result("FINUFFT", f"relative error {peer_error:.0e}", peer_seconds)
    print_result("pcakernel_fast", f"relative error {error:.0e}", seconds, ratio)
    print(
        "  Best of three calls at 1e-10. The error is the worst of 10 random and 10 tail queries."
    )


def compare_regression(X, y, X_test, y_test, dim, h):
    print("\nRegression: fit and predict")
    model = PCAKernelRegressor(dim, bandwidth=h, on_empty="nan")
    weights = np.frompyfunc(lambda distances: 1 - (distances / h) ** 2, 1, 1)
    peer = make_pipeline(PCA(dim), RadiusNeighborsRegressor(h, weights=weights, n_jobs=-1))
    ours, seconds = time_call(lambda: model.fit(X, y).predict(X_test))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One or more samples have no neighbors")
        theirs, peer_seconds = time_call(lambda: peer.fit(X, y).predict(X_test))
    has_neighbor = ~np.isnan(ours)
    max_difference = np.abs(ours - theirs)[has_neighbor].max()
    ratio = f"{peer_seconds / seconds:.1f}x as fast"
    print_result(
        "scikit-learn",
        f"R^2 {r2_score(y_test[has_neighbor], theirs[has_neighbor]):.4f}",
        peer_seconds,
    )
    print_result(
        "pcakernel_fast",
        f"R^2 {r2_score(y_test[has_neighbor], ours[has_neighbor]):.4f}",
        seconds,
        ratio,
    )
    print(
        f"  The predictions differ by at most {max_difference:.0e}, on the "
        f"{has_neighbor.mean():.0%} of test rows that have a neighbour."
    )


def compare_density(X, X_test, dim, h):
    print(f"\nDensity of the scores: fit and evaluate at {len(X_test):,} rows")
    model = PCAKernelDensity(dim, bandwidth=h)
    peer = make_pipeline(PCA(dim), KernelDensity(bandwidth=h, kernel="epanechnikov"))
    ours, seconds = time_call(lambda: model.fit(X).score_samples(X_test))
    theirs, peer_seconds = time_call(lambda: peer.fit(X).score_samples(X_test))
    ratio = f"{peer_seconds / seconds:.1f}x as fast"
    print_result("scikit-learn", f"median log density {np.median(theirs):.4f}", peer_seconds)
    print_result("pcakernel_fast", f"median log density {np.median(ours):.4f}", seconds, ratio)


def run_default_regressor(X, y, X_test, y_test):
    print("\nRegression with every setting chosen by cross-validation, on all test rows")
    model = PCAKernelRegressor()
    predictions, seconds = time_call(lambda: model.fit(X, y).predict(X_test))
    print_result("pcakernel_fast", f"R^2 {r2_score(y_test, predictions):.4f}", seconds)
    names = "n_components", "kernel", "bandwidth", "n_neighbors", "degree"
    print("  It chose", ", ".join(f"{name}={model.best_params_[name]!r}" for name in names))


def main():
    loaders = load_photo, load_digits, load_tecator, load_covertype, load_fashion
    tasks = {load.__name__.removeprefix("load_"): load for load in loaders}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", default="photo", choices=tasks)
    try:
        task = tasks[parser.parse_args().data]()
    except OSError as error:
        parser.exit(1, f"Cannot load the data: {error}\n")
    compare_large_density()

    X, X_test = np.split(task.X.astype(float), [task.n_train])
    y, y_test = np.split(task.y.astype(float), [task.n_train])
    dim = task.n_components

    scores = PCAProjector(dim).fit_transform(X)
    h = float(np.median(KernelTree(scores).neighbor_radius(scores[:1000], task.n_neighbors)))
    print(
        f"\n{task.title}\n{len(X):,} training rows of {X.shape[1]} columns; {len(X_test):,} to test"
    )
    print(f"{dim} components; Epanechnikov kernel; h = {h:.4g}, for {task.n_neighbors} neighbours")

    compare_regression(X, y, X_test, y_test, dim, h)
    compare_density(X, X_test[:5000], dim, h)
    run_default_regressor(X, y, X_test, y_test)


if __name__ == "__main__":
    main()
