"""The outlier detector's ranking, calibration and speed, with default arguments."""

from functools import partial

import numpy as np
import pytest
from scipy import signal
from scipy.special import logsumexp
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import pairwise_distances_chunked, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

from harness import load_dataset
from pcakernel_fast import PCAKernelOutlierDetector

TEST_ROW_COUNTS = {"fashion": 2500, "letter": 3000, "shuttle": 5000}
SEED_COUNT = 8


def generate_one_class_tasks(name):
    """Yield training rows of one class, test rows of all classes, and a mask of the novel ones."""
    arrays = load_dataset(name)
    X, y = arrays["X"], arrays["y"]
    order = np.random.default_rng(1).permutation(len(X))
    train, test = order[: int(0.8 * len(X))], order[-TEST_ROW_COUNTS[name] :]
    classes, counts = np.unique(y, return_counts=True)
    for label in [classes[counts.argmax()]] if name == "shuttle" else classes:
        yield X[train[y[train] == label]].astype(float), X[test].astype(float), y[test] != label


def score_with_pca_and_density(train, test):
    """Score as the better of PCA to 5 or 32 components and a Gaussian density by Scott's rule.

    The sum is direct: `KernelDensity` estimates the same, slowly and with errors in the tails.
    """
    pca = PCA(min(32, train.shape[1]), svd_solver="covariance_eigh").fit(train)
    train, test = pca.transform(train), pca.transform(test)
    for count in (5, train.shape[1]):
        variance = pca.explained_variance_[:count].mean() * len(train) ** (-2 / (count + 4))
        chunks = pairwise_distances_chunked(
            test[:, :count], train[:, :count], squared=True, working_memory=16
        )
        yield np.concatenate([logsumexp(chunk / (-2 * variance), axis=1) for chunk in chunks])


PEERS = {
    "LocalOutlierFactor": lambda train, test: [
        LocalOutlierFactor(novelty=True, n_jobs=2).fit(train).score_samples(test)
    ],
    "IsolationForest": lambda train, test: [
        IsolationForest(random_state=0).fit(train).score_samples(test)
    ],
    "PCA + kernel density": score_with_pca_and_density,
}


@pytest.fixture(scope="module")
def aurocs():
    """Return each method's AUROC, by data set, for the tests that have run."""
    return {}


@pytest.mark.parametrize("name", TEST_ROW_COUNTS)
def test_ranking(bench, aurocs, name):
    ours, peer_results, alarms = [], {peer: [] for peer in PEERS}, []
    for train, test, is_novel in generate_one_class_tasks(name):
        margins = PCAKernelOutlierDetector().fit(train).decision_function(test)
        ours.append(roc_auc_score(is_novel, -margins))
        alarms.extend(margins[~is_novel] < 0)
        for peer, run in PEERS.items():
            peer_results[peer].append(
                [roc_auc_score(is_novel, -scores) for scores in run(train, test)]
            )
    means = {peer: np.mean(values, axis=0).max() for peer, values in peer_results.items()}
    aurocs[name] = {"ours": np.mean(ours), **means}
    note = ", ".join(f"{peer} {value:.4f}" for peer, value in means.items())
    minimum = round(max(means.values()) - 0.01, 4)
    bench.record("Outliers: one-class AUROC", name, np.mean(ours), "", at_least=minimum, note=note)
    bench.record(
        "Outliers: new inliers flagged", name, 100 * np.mean(alarms), "%", at_least=4, at_most=6
    )


def test_mean_ranking(bench, aurocs):
    if len(aurocs) < len(TEST_ROW_COUNTS):
        pytest.skip("needs every data set's ranking")
    means = {
        method: np.mean([row[method] for row in aurocs.values()]) for method in ("ours", *PEERS)
    }
    best = max(PEERS, key=means.get)
    minimum = round(means[best], 4)
    bench.record(
        "Outliers: one-class AUROC", "mean", means["ours"], "", at_least=minimum, against=best
    )


def draw_normal(rng, row_count, column_count=8):
    return rng.normal(size=(row_count, column_count)) / np.sqrt(np.arange(1, column_count + 1))


def draw_series(rng, row_count, column_count=8):
    noise = draw_normal(rng, row_count + 200, column_count)
    return signal.lfilter([1], [1, -0.95], noise, axis=0)[200:]


def draw_windows(rng, row_count):
    return np.lib.stride_tricks.sliding_window_view(draw_series(rng, row_count, 1)[:, 0], 20)


def draw_clusters(rng, row_count):
    centers = draw_normal(np.random.default_rng(99), 25)
    return centers[rng.integers(25, size=row_count)] + 0.01 * draw_normal(rng, row_count)


def draw_table(rng, row_count):
    timestamps, incomes = rng.uniform(1.7e9, 1.8e9, row_count), rng.lognormal(10, 1, row_count)
    return np.c_[timestamps, incomes, rng.integers(2, size=row_count), draw_normal(rng, row_count)]


def draw_with_cells(rng, row_count, value):
    return np.where(rng.random((row_count, 8)) < 0.1, value, draw_normal(rng, row_count))


def add_scans(rng, X):
    return rng.permutation(X[:500].repeat(3, axis=0) + 0.01 * draw_normal(rng, 1500))


# Each kind has a distribution, and optionally a change to its training rows.
DATA_KINDS = {
    "independent rows": (draw_normal,),
    "99 rows of 500 columns": (partial(draw_normal, column_count=500), lambda rng, X: X[:99]),
    "rows sorted by a column": (draw_normal, lambda rng, X: X[X[:, 0].argsort()]),
    "three scans of each row": (draw_normal, add_scans),
    "float32 copies": (draw_normal, lambda rng, X: np.r_[X, X.astype(np.float32)]),
    "autocorrelated rows": (draw_series,),
    "sliding windows": (draw_windows,),
    "tight clusters": (draw_clusters,),
    "timestamp, income and small units": (draw_table,),
    "counts": (lambda rng, row_count: rng.poisson(4, (row_count, 3)),),
    "binary columns": (lambda rng, row_count: rng.random((row_count, 10)) < 0.4,),
    "NaN in 10% of cells": (partial(draw_with_cells, value=np.nan),),
    "-999 in 10% of cells": (partial(draw_with_cells, value=-999),),
}


def measure_alarm_rate(seed, draw, modify=lambda rng, X: X):
    rng = np.random.default_rng(seed)
    detector = PCAKernelOutlierDetector().fit(modify(rng, draw(rng, 1500)))
    return 100 * np.mean(detector.predict(draw(rng, 5000)) == -1)


@pytest.mark.parametrize("kind", DATA_KINDS)
def test_false_alarm_rate(bench, kind):
    rates = [measure_alarm_rate(seed, *DATA_KINDS[kind]) for seed in range(SEED_COUNT)]
    note = f"{min(rates):.1f} to {max(rates):.1f} over {SEED_COUNT} seeds"
    job = "Outliers: new inliers flagged"
    bench.record(job, kind, np.mean(rates), "%", at_least=3, at_most=7, note=note)


def test_wide_fit_speed(bench):
    X = np.random.default_rng(0).normal(size=(2000, 3000))

    def check(scores, peer_scores):
        assert np.corrcoef(scores, peer_scores)[0, 1] > 0.3

    bench.compare(
        "Outliers: fit",
        "2,000 x 3,000",
        lambda: PCAKernelOutlierDetector().fit(X).left_out_scores_,
        {
            "LocalOutlierFactor": lambda: (
                LocalOutlierFactor(n_jobs=2).fit(X).negative_outlier_factor_
            )
        },
        check=check,
        at_least=0.5,
    )


def test_fit_and_score_speed(bench):
    train, test = np.split(load_dataset("fashion")["X"].astype(np.float32), [60_000])

    def check(ours, peer_results):
        assert np.corrcoef(ours, peer_results)[0, 1] > 0.3

    bench.compare(
        "Outliers: fit and score",
        "Fashion-MNIST, 60,000 + 10,000 rows",
        lambda: PCAKernelOutlierDetector().fit(train).score_samples(test),
        {"LocalOutlierFactor": lambda: PEERS["LocalOutlierFactor"](train, test)[0]},
        check=check,
        at_least=5,
    )
