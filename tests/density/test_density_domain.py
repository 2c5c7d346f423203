"""Bounds, periods, metrics and the distribution function, against direct sums over images."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist

from pcakernel_fast import PCAKernelDensity, PCAProjector
from pcakernel_fast._density_estimation import distribution, domain
from pcakernel_fast.sums import as_kernel
from pcakernel_fast.sums.kernels import NAMES

EDGES = {
    "open": (-np.inf, np.inf),
    "lower": (0, np.inf),
    "upper": (-np.inf, 1),
    "both": (0, 1),
    "periodic": (-np.inf, np.inf),
}


def list_images(value, kind):
    shifts = np.arange(-9, 10)
    return {
        "open": [value],
        "lower": [value, -value],
        "upper": [value, 2 - value],
        "both": np.r_[value + 2 * shifts, 2 * shifts - value],
        "periodic": value + shifts,
    }[kind]


def make_midpoints(lower, upper, count):
    return lower + (upper - lower) * (np.arange(count) + 0.5) / count


@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(list(EDGES)), min_size=1, max_size=2),
    st.sampled_from(["gaussian", "epanechnikov", "tricube"]),
    st.sampled_from([0.05, 0.2, 0.6]),
    st.booleans(),
    st.booleans(),
)
def test_options_match_a_direct_sum(seed, kinds, kernel, bandwidth, is_adaptive, is_grouped):
    rng, dim = np.random.default_rng(seed), len(kinds)
    X, queries, weights = rng.random((12, dim)) ** 2, rng.random((6, dim)), rng.random(12) + 0.1
    metric = np.diag(rng.uniform(1, 2, dim)) + rng.uniform(-0.4, 0.4, (dim, dim))
    groups = np.arange(12) // (3 if is_grouped else 1)
    model = PCAKernelDensity(
        None,
        bandwidth=bandwidth,
        kernel=kernel,
        metric=metric,
        adaptive=is_adaptive,
        bounds=np.transpose([EDGES[kind] for kind in kinds]),
        period=[1 if kind == "periodic" else np.inf for kind in kinds],
    ).fit(X, sample_weight=weights, groups=groups)
    owners, parts, factors = model._model_.mixture.components
    assert_allclose(np.bincount(owners, parts) / parts.sum(), weights / weights.sum())
    widths, profile = bandwidth * (factors if is_adaptive else 1), as_kernel(kernel)
    volumes = widths**dim * np.exp(profile.log_normalizer(dim)) / abs(np.linalg.det(metric))

    def compute_density(query, is_used):
        images = np.array(list(itertools.product(*map(list_images, query, kinds, strict=True))))
        values = profile(cdist(images @ metric, X[owners] @ metric) / widths).sum(axis=0)
        return np.average(values / volumes, weights=parts * is_used)

    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.pdf(queries), [compute_density(q, True) for q in queries], rtol=1e-8)
    expected = [compute_density(x, groups[owners] != g) for x, g in zip(X, groups, strict=True)]
    assert_allclose(np.exp(model.loo_score_samples()), expected, rtol=1e-8)


def test_blocks_of_images_do_not_change_the_result(monkeypatch):
    X = np.random.default_rng(0).random((200, 3))
    model = PCAKernelDensity(bandwidth=0.2, kernel="gaussian", bounds=(0, 1)).fit(X)
    expected = model.pdf(X)
    monkeypatch.setattr(domain, "_BLOCK_VALUES", 2000)
    assert_allclose(model.pdf(X), expected, rtol=1e-9)


def test_reflection_doubles_the_far_tail():
    model = PCAKernelDensity(bandwidth=1, kernel="gaussian", bounds=(0, np.inf)).fit([[0]])
    assert model.score([[50]]) == pytest.approx(stats.halfnorm.logpdf(50))


@pytest.mark.parametrize("n_components", ["auto", None, 2])
def test_bounded_density_is_normalized_and_sampled_exactly(n_components):
    rng = np.random.default_rng(0)
    shared = rng.random((600, 1))
    X = (shared * 0.7 + 0.3 * rng.random((600, 2))) ** 2 * [1, 50]
    model = PCAKernelDensity(n_components, bounds=(0, [1, 50])).fit(X)
    grid = np.stack(np.meshgrid(make_midpoints(0, 1, 300), make_midpoints(0, 50, 300)), axis=-1)
    masses = model.pdf(grid.reshape(-1, 2)).reshape(4, 75, 4, 75).sum(axis=(1, 3)).T * 50 / 300**2
    assert masses.sum() == pytest.approx(1, abs=5e-3)
    counts = np.histogramdd(model.sample(40_000, 0), 4, [(0, 1), (0, 50)])[0]
    assert counts.sum() == 40_000
    assert_allclose(counts / 40_000, masses, atol=0.008)
    assert_array_equal(model.pdf([[-1e-9, 1], [0.5, 50.1]]), 0)


@pytest.mark.parametrize(("law", "upper"), [(stats.uniform(), 1), (stats.expon(), np.inf)])
def test_density_has_no_dip_at_the_edge(law, upper):
    model = PCAKernelDensity(bounds=(0, upper)).fit(law.rvs((3000, 1), random_state=0))
    assert model.pdf([[0]])[0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("origin", [0, -np.pi])
def test_periodic_density_joins_the_ends(origin):
    law = stats.vonmises(4, origin)
    X = (law.rvs((1500, 1), random_state=0) - origin) % (2 * np.pi) + origin
    model = PCAKernelDensity(None, period=2 * np.pi).fit(X)
    grid = make_midpoints(-10, -10 + 2 * np.pi, 400)
    assert np.abs(model.pdf(grid[:, None]) - law.pdf(grid)).sum() < 0.08 * law.pdf(grid).sum()
    assert model.pdf(grid[:, None]).mean() * 2 * np.pi == pytest.approx(1)
    draws = model.sample(2000, 0)
    assert origin <= draws.min() and draws.max() <= origin + 2 * np.pi
    assert stats.kstest(model.cdf(draws), "uniform").pvalue > 1e-3


def test_metric_gives_a_bandwidth_for_each_column():
    rng, widths = np.random.default_rng(0), np.array([0.5, 300.0])
    X = rng.normal(size=(50, 2)) * [1, 1000]
    expected = stats.norm.pdf(X[:, None], X, widths).prod(axis=2).mean(axis=1)
    wide = np.diag(1 / widths) @ np.linalg.qr(rng.normal(size=(4, 2)))[0].T
    for metric, n_components in itertools.product([1 / widths, wide], ["auto", None, 2]):
        model = PCAKernelDensity(n_components, bandwidth=1, kernel="gaussian", metric=metric)
        assert_allclose(model.fit(X).pdf(X), expected)


@pytest.mark.parametrize("n_components", [1, None])
@pytest.mark.parametrize("row_count", [1, 40, 3000])
def test_gaussian_cdf_matches_the_closed_form(n_components, row_count):
    X = stats.cauchy.rvs(size=(row_count, 1), random_state=0)
    queries = np.r_[X[:30] + 0.1, [[-1e9], [1e9]]]
    model = PCAKernelDensity(n_components, bandwidth=0.3, kernel="gaussian").fit(X)
    assert_allclose(model.cdf(queries), stats.norm.cdf(queries, X.T, 0.3).mean(axis=1), atol=1e-9)


@pytest.mark.parametrize(("max_kernels", "tolerance"), [(8192, 1e-12), (1, 1e-6)])
def test_epanechnikov_cdf_matches_the_closed_form(monkeypatch, max_kernels, tolerance):
    monkeypatch.setattr(distribution, "_MAX_RESOLVED_KERNELS", max_kernels)
    X = np.r_[np.random.default_rng(0).normal(size=(3000, 1)), np.full((1000, 1), 0.123)]
    offsets = np.clip((X[:50] - X.T) / 0.4, -1, 1)
    expected = (0.5 + 0.75 * offsets - 0.25 * offsets**3).mean(axis=1)
    assert_allclose(PCAKernelDensity(bandwidth=0.4).fit(X).cdf(X[:50]), expected, atol=tolerance)


@pytest.mark.parametrize("kernel", NAMES)
def test_adaptive_bounded_cdf_integrates_the_pdf(kernel):
    X = stats.beta.rvs(1, 3, size=(100, 1), random_state=0)
    model = PCAKernelDensity(bandwidth=0.1, kernel=kernel, adaptive=True, bounds=(0, 1)).fit(X)
    integrals = np.cumsum(model.pdf(make_midpoints(0, 1, 10_000)[:, None])) / 10_000
    assert_allclose(model.cdf(np.c_[1:11] / 10), integrals[999::1000], atol=1e-4)
    assert_array_equal(model.cdf([[-1], [0], [1], [2]]), [0, 0, 1, 1])
    assert stats.kstest(model.cdf(model.sample(1000, 0)), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *[({"bounds": value}, "bounds") for value in (0, (0,), (1, 0), (0, np.nan), "01")],
        *[({"period": value, "n_components": None}, "period") for value in (0, np.nan, [1] * 3)],
        ({"bounds": (0, [1, 1, 1])}, "bounds.*2 columns"),
        ({"bounds": (0.5, 1)}, "column 1, outside bounds|column 0, outside bounds"),
        ({"bounds": (0, 1), "n_components": 1}, "bounds.*n_components=1"),
        ({"bounds": (0, 1), "projector": PCAProjector(2)}, "bounds.*projector"),
        ({"bounds": (0, 1), "bandwidth": 1e6}, "bandwidth.*bounds"),
        ({"period": 1}, "period.*n_components"),
        ({"period": 1, "bounds": (0, 1), "n_components": None}, "bounds and a period"),
    ],
)
def test_invalid_domains_are_refused(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PCAKernelDensity(**parameters).fit(np.random.default_rng(0).random((30, 2)))


def test_cdf_needs_one_column():
    with pytest.raises(ValueError, match="one column"):
        PCAKernelDensity(1, bandwidth=1).fit(np.eye(2)).cdf(np.eye(2))
