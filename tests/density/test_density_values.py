"""The density for a given bandwidth, reproducedst known answers and a direct sum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from scipy.spatial.distance import cdist

from pcakernel_fast import FixedProjector, PCAKernelDensity, PCAProjector
from pcakernel_fast.sums import Kernel, as_kernel
from pcakernel_fast.sums.kernels import NAMES

KERNELS = [*NAMES, pytest.param(Kernel.from_function(lambda v: (1 - v) ** 2), id="custom")]
THREE_POINTS = [[0], [1], [3]]


def fit_unprojected(X, bandwidth, kernel="epanechnikov", **fit_arguments):
    return PCAKernelDensity(None, bandwidth=bandwidth, kernel=kernel).fit(X, **fit_arguments)


def test_three_points():
    model = fit_unprojected(THREE_POINTS, 2)
    assert_allclose(model.pdf(THREE_POINTS), [0.21875, 0.21875, 0.125])
    assert_allclose(np.exp(model.loo_score_samples()), [0.140625, 0.140625, 0])
    assert model.score(THREE_POINTS) == pytest.approx(np.log([0.21875, 0.21875, 0.125]).sum())


@pytest.mark.parametrize("unit", [1, 1e-300, 1e300])
def test_whole_weights_are_repeated_rows(unit):
    weighted = fit_unprojected(THREE_POINTS, 2, sample_weight=np.array([2, 1, 1]) * unit)
    for model in (weighted, fit_unprojected([[0], *THREE_POINTS], 2)):
        assert_allclose(model.pdf([[0], [0.5]]), [0.2578125, 0.263671875])


def test_far_tails():
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(500, 3)), 2 * rng.normal(size=(500, 3))
    distances = cdist(queries, X)
    direct = special.logsumexp(-((distances / 0.2) ** 2) / 2, axis=1)
    direct -= np.log(500 * (2 * np.pi * 0.04) ** 1.5)
    assert direct.min() < -100
    assert_allclose(
        fit_unprojected(X, 0.2, "gaussian").score_samples(queries), direct, atol=1e-9, rtol=0
    )
    assert_array_equal(
        fit_unprojected(X, 0.5).score_samples(queries) == -np.inf, distances.min(1) >= 0.5
    )


@pytest.mark.parametrize(
    ("dim", "kernel", "coordinate", "expected"),
    [
        (1, "gaussian", 50, -1250.918939),
        (512, "epanechnikov", 0, 879.755504),
        (1, "cosine", 0, -0.241564),
        (2, "cosine", 0, -0.373989),
        (3, "cosine", 0, -0.415709),
        (4, "cosine", 0, -0.380003),
    ],
)
def test_one_point(dim, kernel, coordinate, expected):
    model = fit_unprojected(np.zeros((1, dim)), 1, kernel)
    assert model.score(np.full((1, dim), coordinate)) == pytest.approx(expected, abs=1e-6)


def test_many_duplicates_of_one_point():
    assert_allclose(fit_unprojected(np.ones((100_000, 2)), 1).pdf([[1, 1]]), 2 / np.pi)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dim", [1, 2, 3, 7])
def test_total_mass_and_draws(kernel, dim):
    model = fit_unprojected(np.zeros((1, dim)), 0.7, kernel)
    radii = np.linspace(0, 0.7 if as_kernel(kernel).compact else 35, 4001)
    sphere = 2 * np.pi ** (dim / 2) / special.gamma(dim / 2) * radii ** (dim - 1)
    shells = model.pdf(np.outer(radii * (1 - 1e-10), np.eye(dim)[0])) * sphere
    within = integrate.cumulative_simpson(shells, x=radii, initial=0)
    assert within[-1] == pytest.approx(1, abs=1e-6)

    draws = model.sample(4000, random_state=0)
    lengths = np.linalg.norm(draws, axis=1)
    assert stats.kstest(np.interp(lengths, radii, within), "uniform").pvalue > 1e-3
    assert np.abs((draws / lengths[:, None]).mean(axis=0)).max() < 0.06


@given(st.integers(0, 10**6), st.integers(3, 40), st.integers(1, 4), st.booleans())
def test_leaving_out_is_refitting(seed, n, dim, grouped):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(n, dim)), rng.integers(0, 3, n) * rng.random(n)
    weights[:2] = 1, 1e-20
    groups = np.arange(n) % 3 if grouped else np.arange(n)
    model = fit_unprojected(X, 1.5, sample_weight=weights, groups=groups if grouped else None)
    expected = [
        fit_unprojected(
            X, 1.5, sample_weight=weights * ((groups != groups[i]) | (weights[i] == 0))
        ).pdf([x])
        for i, x in enumerate(X)
    ]
    assert_allclose(np.exp(model.loo_score_samples()), np.ravel(expected), atol=1e-11)


def test_one_row_cannot_be_left_out():
    with pytest.raises(ValueError, match="at least 2"):
        fit_unprojected([[0.0]], 1).loo_score_samples()


def test_projected_density_is_that_of_the_scores():
    X = np.random.default_rng(0).normal(size=(200, 6)) * [5, 4, 1, 1, 1, 1] + 100
    scores = (X - X.mean(axis=0)) @ np.linalg.svd(X - X.mean(axis=0))[2][:2].T
    model = PCAKernelDensity(2, bandwidth=2).fit(X)
    assert_allclose(model.pdf(X), fit_unprojected(scores, 2).pdf(scores))
    draws = model.sample(2000, np.random.default_rng(0))
    assert_allclose(draws.mean(axis=0), X.mean(axis=0), atol=0.4)
    assert model.projector_.residual(draws).max() < 1e-5


def test_draws_follow_weights_and_seed():
    model = fit_unprojected([[0], [10], [20]], 1, sample_weight=[3, 0, 1])
    draws = model.sample(4000, random_state=1)
    assert_allclose(np.bincount(np.rint(draws[:, 0] / 10).astype(int)), [3000, 0, 1000], rtol=0.1)
    assert_array_equal(draws, model.sample(4000, random_state=1))
    with pytest.raises(ValueError, match="random_state"):
        model.sample(1, "seed")
    with pytest.raises(ValueError, match="n_samples"):
        model.sample(10**30)


@pytest.mark.parametrize(
    ("scales", "projector", "expected"),
    [
        ([10, 10, 1, 1], None, 4),
        ([1e9, 1], None, 2),
        ([10, 0, 1], None, 2),
        ([10, 10] + [0.5] * 4, None, 2),
        ([10, 10, 1, 1], PCAProjector(), 2),
        ([1] * 20, None, 5),
        ([10, 10, 1, 1], PCAProjector(0.9999), 4),
        ([1] * 20, PCAProjector(7), 7),
        ([1] * 20, FixedProjector(np.eye(20)[:6]), 6),
    ],
)
def test_automatic_components(scales, projector, expected):
    X = np.random.default_rng(0).normal(size=(200, len(scales))) * scales
    model = PCAKernelDensity(bandwidth=9.0, projector=projector).fit(X)
    assert model.n_components_ == expected
    reproduced = PCAKernelDensity(**model.best_params_).fit(X)
    assert_allclose(reproduced.pdf(X), model.pdf(X))


@pytest.mark.parametrize(
    ("bandwidth", "expected"),
    [("auto", "gaussian"), *[(h, "epanechnikov") for h in (1, [1, 2], "normal_reference")]],
)
def test_automatic_kernel(bandwidth, expected):
    model = PCAKernelDensity(bandwidth=bandwidth).fit(THREE_POINTS)
    assert as_kernel(model.best_params_["kernel"]).name == expected
    assert np.isfinite(model.score([[100]])) == (expected == "gaussian")


@pytest.mark.parametrize("adaptive", ["yes", None, -0.1, 1.5, np.nan, [0.5]])
def test_invalid_adaptive_is_refused(adaptive):
    with pytest.raises((ValueError, TypeError), match="adaptive"):
        PCAKernelDensity(adaptive=adaptive).fit(THREE_POINTS)
