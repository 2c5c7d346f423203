"""The default density against SciPy, KDEpy and statsmodels: its error, and its time."""

import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from KDEpy.bw_selection import improved_sheather_jones
from scipy import stats
from statsmodels.nonparametric.kernel_density import KDEMultivariate

from density_laws import MARRON_WAND, SKEWED_AND_BOUNDED
from harness import Peer, load_dataset, measure_best_time
from pcakernel_fast import PCAKernelDensity

TABLES = [
    *("airfoil", "casp", "concrete", "covertype", "elevators", "energy"),
    *("gas", "kin40k", "letter", "pol", "pumadyn32nm", "shuttle"),
]
# A row counts at most this many nats below the median row, so that no single row decides a mean.
MAX_ROW_LOSS = 20
# statsmodels loops over the rows in Python, so it is compared on the small size only.
SMALL_ROW_COUNT, LARGE_ROW_COUNT = 200, 2000


def fit_gaussian(X, bandwidths):
    """Return the exact Gaussian estimate with a peer's bandwidth for each column."""
    metric = 1 / np.abs(np.atleast_1d(bandwidths))
    return (
        PCAKernelDensity(None, bandwidth=1, kernel="gaussian", metric=metric).fit(X).score_samples
    )


def fit_scipy(X):
    estimate = stats.gaussian_kde(X.T)
    return lambda queries: estimate.logpdf(queries.T)


def fit_kdepy(X):
    return fit_gaussian(X, [improved_sheather_jones(column[:, None]) for column in X.T])


def fit_statsmodels(X):
    # On columns with many ties its bandwidth tends to 0, and its optimizer runs for minutes.
    if len(X) > SMALL_ROW_COUNT or min(len(np.unique(column)) for column in X.T) < 0.9 * len(X):
        return None
    return fit_gaussian(X, KDEMultivariate(X, "c" * X.shape[1], bw="cv_ml", rng=0).bw)


def fit_default(X, **parameters):
    return PCAKernelDensity(**parameters).fit(X).score_samples


PEERS = {"SciPy": fit_scipy, "KDEpy ISJ": fit_kdepy, "statsmodels cv_ml": fit_statsmodels}


def fit_peer(name, X):
    """Return the peer's log density function, or None if it cannot fit `X`."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return PEERS[name](X)
        except ValueError:
            return None


def compute_mean_log_density(log_density):
    return np.maximum(log_density, np.median(log_density) - MAX_ROW_LOSS).mean()


def measure_errors(law, row_count, rng):
    """Return the integrated squared error and the held-out loss of each estimator, by name."""
    X, queries = law.sample((row_count, 1), rng=rng), law.sample((2000, 1), rng=rng)
    lower, upper = law.icdf([1e-4, 0.999])
    edges = np.linspace(1.25 * lower - 0.25 * upper, 1.25 * upper - 0.25 * lower, 3001)
    expected, grid = np.diff(law.cdf(edges)) / np.diff(edges), (edges[1:] + edges[:-1]) / 2
    estimates = {name: fit_peer(name, X) for name in PEERS} | {"default": fit_default(X)}
    if np.isfinite(law.support()).any():
        estimates["bounds"] = fit_default(X, bounds=law.support())
    return {
        name: (
            np.square(np.exp(estimate(grid[:, None])) - expected).sum() * (edges[1] - edges[0]),
            law.logpdf(queries).mean() - compute_mean_log_density(estimate(queries)),
        )
        for name, estimate in estimates.items()
        if estimate is not None
    }


@pytest.mark.parametrize(
    ("family", "laws", "repeats"),
    [
        ("Marron-Wand mixtures", MARRON_WAND, 2),
        ("skewed and bounded laws", SKEWED_AND_BOUNDED, 2),
        ("normal law", {"normal": MARRON_WAND["normal"]}, 12),
    ],
    ids=["marron_wand", "skewed", "normal"],
)
@pytest.mark.parametrize("row_count", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
def test_error_on_known_densities(bench, family, laws, repeats, row_count):
    rng = np.random.default_rng(2027)
    errors = [measure_errors(law, row_count, rng) for law in laws.values() for _ in range(repeats)]

    def average_by_law(name):
        values = [one.get(name, (np.nan, np.nan)) for one in errors]
        return np.nanmean(np.reshape(values, (len(laws), repeats, 2)), axis=1).T

    for ours, peer in [*(("default", name) for name in PEERS), ("bounds", "default")]:
        if not any({ours, peer} <= one.keys() for one in errors):
            continue
        (our_error, our_loss), (peer_error, peer_loss) = average_by_law(ours), average_by_law(peer)
        record = partial(bench.record, case=f"{family}, n = {row_count:,}, {ours}", against=peer)
        ratio = np.exp(np.log(our_error / peer_error).mean())
        limit = 1 if len(laws) > 1 else 1.25
        record("Density: integrated squared error", value=ratio, unit="x the error", at_most=limit)
        record("Density: held-out log-likelihood", value=np.mean(peer_loss - our_loss), unit="nats")


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("row_count", [SMALL_ROW_COUNT, LARGE_ROW_COUNT])
def test_log_likelihood_on_real_columns(bench, dim, row_count):
    rng, gains = np.random.default_rng([2027, dim]), defaultdict(list)
    for table in TABLES * 2:
        X = load_dataset(table)["X"]
        columns = rng.choice(min(X.shape[1], 10), dim, replace=False)
        X = X[rng.permutation(len(X))[: row_count + 500]][:, columns].astype(float)
        # On rounded values the likelihood grows without bound as a bandwidth tends to 0, unless
        # each test value is spread over its rounding step.
        steps = [np.diff(np.unique(column)).min(initial=np.ptp(column)) for column in X.T]
        X, recorded = np.split(X, [min(row_count, len(X) * 2 // 3)])
        offsets = np.random.default_rng(0).uniform(-0.5, 0.5, recorded.shape) * steps
        model = PCAKernelDensity().fit(X)
        if model.n_components_ < dim:
            continue
        for name in PEERS:
            if (estimate := fit_peer(name, X)) is None:
                continue
            for form, queries in (("as recorded", recorded), ("dequantized", recorded + offsets)):
                logs = model.score_samples(queries), estimate(queries)
                gains[form, name].append(np.subtract(*map(compute_mean_log_density, logs)))
    for (form, name), values in sorted(gains.items()):
        bench.record(
            "Density: held-out log-likelihood",
            f"{dim} real column(s), n <= {row_count:,}, {form}",
            np.mean(values),
            "nats",
            at_least=0.3 if name == "SciPy" else 0,
            against=name,
            note=f"median {np.median(values):.2f} over {len(values)} draws of columns",
        )


def draw_rows(law, row_count, dim):
    """Return normal rows, which get one bandwidth, or lognormal ones, which get adaptive ones."""
    X = np.random.default_rng(0).normal(size=(2, row_count, dim))
    return X if law == "normal" else np.exp(X)


@pytest.mark.parametrize("law", ["normal", "lognormal"])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_default_job(bench, dim, law):
    X, queries = draw_rows(law, 100_000, dim)

    def check(ours, theirs):
        assert (
            compute_mean_log_density(ours[:200]) > compute_mean_log_density(np.log(theirs)) - 0.02
        )

    bench.compare(
        "Density: default fit and score_samples",
        f"{law}, n = m = 100,000, D = {dim}",
        lambda: fit_default(X)(queries),
        {"SciPy gaussian_kde": Peer(lambda: stats.gaussian_kde(X.T)(queries[:200].T), 500)},
        check=check,
        at_least=100,
    )


@pytest.mark.parametrize("law", ["normal", "lognormal"])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_default_job_grows_linearly(bench, dim, law):
    X, queries = draw_rows(law, 1_000_000, dim)
    small, large = (
        measure_best_time(lambda count=count: fit_default(X[:count])(queries[:count]))
        for count in (100_000, 1_000_000)
    )
    bench.record(
        "Density: default fit and score_samples",
        f"{law}, n = m = 1,000,000, D = {dim}",
        large / small,
        "x the time",
        at_most=14,
        against="n = m = 100,000",
        note=f"{large:.2f} s",
    )
