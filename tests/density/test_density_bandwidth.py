"""The choice of a density's bandwidth, sensitivity and metric."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from scipy.spatial.distance import cdist

from pcakernel_fast import PCAKernelDensity, PCAProjector
from pcakernel_fast._density_estimation import mixture
from pcakernel_fast.sums.kernels import NAMES

GRID = np.linspace(-2, 2, 401)[:, None]


def draw_normal(row_count, dim=1, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, dim))


def choose_bandwidth(X, bandwidth="auto", kernel="auto", **fit_arguments):
    model = PCAKernelDensity(None, bandwidth=bandwidth, kernel=kernel, adaptive=False)
    return model.fit(X, **fit_arguments).bandwidth_


def compute_normal_error(model, scale=1.0, grid=GRID):
    return np.abs(model.pdf(grid) - scale * stats.norm.pdf(grid[:, 0])).max()


@pytest.mark.parametrize("is_grouped", [False, True])
def test_errors_are_held_out_log_likelihoods(is_grouped):
    X, bandwidths = np.random.default_rng(0).random((600, 2)), [0.06, 0.1, 0.2]
    groups = np.arange(600) // (3 if is_grouped else 1)
    is_other = groups[:, None] != groups
    model = PCAKernelDensity(bandwidth=bandwidths, kernel="gaussian").fit(X, groups=groups)
    expected = [
        np.log(2 * np.pi * h**2 * is_other[0].sum())
        - special.logsumexp(-cdist(X, X, "sqeuclidean") / (2 * h**2), axis=1, b=is_other).mean()
        for h in bandwidths
    ]
    # The floor adds about 2% of the density.
    assert_allclose(model.cv_results_["error"], np.subtract(expected, 0.025), atol=0.01)


@pytest.mark.parametrize("kernel", NAMES)
@pytest.mark.parametrize("dim", [1, 3])
def test_normal_data_get_about_the_normal_reference(kernel, dim):
    X = draw_normal(500, dim)
    ratio = choose_bandwidth(X, kernel=kernel) / choose_bandwidth(X, "normal_reference", kernel)
    assert 0.7 < ratio < 1.6


def test_normal_reference_of_unit_covariance():
    X = PCAProjector(2, whiten=True).fit_transform(draw_normal(64, 2))
    assert choose_bandwidth(X, "normal_reference") == pytest.approx(1.200937, abs=1e-6)


def test_error_is_near_that_of_the_best_bandwidth():
    grid = np.linspace(-5, 7, 600)[:, None]
    expected = (stats.norm.pdf(grid[:, 0]) + stats.norm.pdf(grid[:, 0], 4, 0.3)) / 2
    errors = []
    for seed in range(6):
        X = np.vstack([draw_normal(300, seed=seed), 4 + 0.3 * draw_normal(300, seed=seed + 9)])
        models = [PCAKernelDensity(bandwidth=h) for h in ["auto", *np.geomspace(0.1, 1, 12)]]
        errors.append([np.square(model.fit(X).pdf(grid) - expected).sum() for model in models])
    assert np.sum(errors, axis=0)[0] < 1.1 * np.min(np.array(errors)[:, 1:], axis=1).sum()


@pytest.mark.parametrize(
    "law", [stats.gamma(0.4), stats.lognorm(1.8), stats.cauchy(), stats.pareto(1), stats.t(2)]
)
def test_poles_and_heavy_tails_get_adaptive_bandwidths(law):
    X, queries = law.rvs((2, 2000, 1), random_state=0)
    model = PCAKernelDensity().fit(X)
    assert model.adaptive_ > 0
    assert np.mean(law.logpdf(queries[:, 0]) - model.score_samples(queries)) < 0.12
    assert model.score([[10 * np.abs(X).max()]]) > -60


def test_adaptive_density_in_five_dimensions_has_about_one_kernel_for_each_row():
    law = stats.multivariate_t(np.zeros(5), df=3)
    X, queries = law.rvs((2, 2000), random_state=0)
    model, fixed = (PCAKernelDensity(adaptive=value).fit(X) for value in ("auto", False))
    assert len(model._model_.mixture.components.weights) < 1.1 * len(X)
    assert model.score(queries) > fixed.score(queries)
    # The mean of the density ratio over draws from the true law is the estimate's integral.
    ratios = np.exp(model.score_samples(queries) - law.logpdf(queries))
    assert ratios.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("gap", [10, 1e6])
def test_fine_structure_is_found(gap):
    X = draw_normal(2000) + gap * np.random.default_rng(1).integers(20, size=(2000, 1))
    assert 0.25 < choose_bandwidth(X) < 0.7


def test_structure_too_fine_for_the_sample_is_found():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.integers(1500, size=(60_000, 1)) + 0.0, 0.08)
    assert choose_bandwidth(X) < 0.1


def test_search_work_grows_at_most_linearly(monkeypatch):
    counts = []
    compute_log_density = mixture.KernelMixture.compute_log_density

    def count_pairs(self, queries, *arguments):
        counts[-1] += len(self.points) * len(queries)
        return compute_log_density(self, queries, *arguments)

    monkeypatch.setattr(mixture.KernelMixture, "compute_log_density", count_pairs)
    for row_count in (10_000, 100_000):
        counts.append(0)
        assert choose_bandwidth(draw_normal(row_count)) == pytest.approx(
            1.06 * row_count**-0.2, rel=0.4
        )
    assert counts[1] < 10 * counts[0]


@pytest.mark.parametrize("scales", [[1e-3] * 3, [1e9, 1, 1e-6], [1e-170] * 3, [1e100, 1e90, 1e95]])
def test_default_density_does_not_depend_on_units(scales):
    X = np.exp(0.5 * draw_normal(300, 3) @ np.triu(np.ones((3, 3))))
    model = PCAKernelDensity(None if scales[0] < 1e-150 else "auto")
    expected = model.fit(X).score_samples(X) - np.log(scales).sum()
    assert_allclose(
        model.fit((X + 5) * scales).score_samples((X + 5) * scales), expected, atol=1e-3
    )
    assert model.n_components_ == 3


@pytest.mark.parametrize("bandwidth", ["auto", "normal_reference"])
def test_euclidean_bandwidth_scales_with_the_data(bandwidth):
    X, model = draw_normal(300, 2), PCAKernelDensity(bandwidth=bandwidth, metric="euclidean")
    expected = 0.001 * model.fit(X).bandwidth_
    assert model.fit(0.001 * X + 5).bandwidth_ == pytest.approx(expected, rel=1e-4)
    assert model.metric_ is None


@pytest.mark.parametrize("kind", ["correlated", "clusters", "crossed clusters"])
def test_metric_follows_the_local_shape(kind):
    rng = np.random.default_rng(0)
    shape = (
        np.eye(2)
        if kind == "clusters"
        else np.array([[1, 1], [0, 1e-5 if kind == "correlated" else 0.05]])
    )
    centers = np.outer(np.arange(1 if kind == "correlated" else 4), [30, -20])
    X, queries = (
        centers[rng.integers(len(centers), size=(2, 1000))] + rng.normal(size=(2, 1000, 2)) @ shape
    )
    entropy = np.log(2 * np.pi * np.e * np.linalg.det(shape) * len(centers))
    assert PCAKernelDensity().fit(X).score(queries) / 1000 > -entropy - 0.12


@pytest.mark.parametrize("dim", [1, 2, 7])
@pytest.mark.parametrize("distance", [1000, 1e30])
def test_one_remote_row_has_no_influence(dim, distance):
    X = draw_normal(300, dim) * ([1, 1] + [0.01] * 5)[:dim]
    clean = PCAKernelDensity(min(dim, 2) if dim > 5 else "auto")
    expected = clean.fit(X).score_samples(X)
    changes = clean.fit(np.vstack([X, np.eye(dim)[0] * distance])).score_samples(X) - expected
    assert np.median(np.abs(changes)) < 0.08


@pytest.mark.parametrize("dim", [1, 3])
def test_duplicates_have_no_influence(dim):
    X = draw_normal(300, dim)
    expected = choose_bandwidth(X)
    assert choose_bandwidth(np.tile(X, (30, 1))) == pytest.approx(expected, rel=0.05)
    assert choose_bandwidth(np.tile(X.round(2), (3, 1))) == pytest.approx(expected, rel=0.3)
    assert choose_bandwidth(X[np.random.default_rng(0).integers(300, size=300)]) > 0.7 * expected


@pytest.mark.parametrize("row_count", [1000, 30_000])
@pytest.mark.parametrize("step", [0.002, 0.03, 0.25, 0.7])
def test_rounded_values_give_a_smooth_density(row_count, step):
    X = np.round(draw_normal(row_count) / step) * step
    assert compute_normal_error(PCAKernelDensity().fit(X)) < 0.05


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_differences_of_rounded_values_give_a_smooth_density(dtype):
    X = np.diff(np.cumsum(draw_normal(3001), axis=0).round(1).astype(dtype), axis=0)
    assert compute_normal_error(PCAKernelDensity().fit(X)) < 0.05


@pytest.mark.parametrize("transform", [np.log, np.sqrt])
def test_transformed_counts_give_a_smooth_density(transform):
    X = np.maximum(np.exp(2.7 + 0.6 * draw_normal(3000)), 1)
    grid = np.linspace(*transform([2, 80]), 500)[:, None]
    exact, rounded = (PCAKernelDensity().fit(transform(rows)).pdf(grid) for rows in (X, X.round()))
    assert np.abs(rounded - exact).sum() < 0.1 * exact.sum()


@pytest.mark.parametrize("row_count", [2000, 30_000])
def test_one_rounded_column_gives_a_smooth_density(row_count):
    X = draw_normal(row_count, 2)
    X[:, 0] = np.round(2 * X[:, 0]) / 2
    density = PCAKernelDensity().fit(X).pdf(np.c_[GRID, 0 * GRID])
    assert_allclose(density, stats.norm.pdf(GRID[:, 0]) * stats.norm.pdf(0), atol=0.03)


@pytest.mark.parametrize("scales", [[5, 0.5], [8] + [0.5] * 6])
def test_rounding_before_the_projection(scales):
    X = draw_normal(3000, len(scales)) * scales
    exact, rounded = (PCAKernelDensity(1).fit(rows) for rows in (X, X.round()))
    assert 2 / 3 < rounded.bandwidth_ / exact.bandwidth_ < 3 / 2


def test_point_mass_is_a_narrow_peak_beside_a_smooth_density():
    model = PCAKernelDensity().fit(np.vstack([draw_normal(1500), np.zeros((1000, 1))]))
    assert compute_normal_error(model, 0.6, GRID[np.abs(GRID[:, 0]) > 0.1]) < 0.04
    assert np.diff(model.cdf([[-0.05], [0.05]]))[0] == pytest.approx(0.42, abs=0.02)


def test_point_mass_in_one_column_does_not_collapse_the_bandwidth():
    X, queries = draw_normal(2000, 2), draw_normal(1000, 2, seed=1)
    X[np.random.default_rng(2).random(2000) < 0.4, 0] = 0
    queries = queries[np.abs(queries[:, 0]) > 0.4]
    expected = np.log(0.6) + stats.norm.logpdf(queries).sum(axis=1)
    assert np.mean(expected - PCAKernelDensity().fit(X).score_samples(queries)) < 0.1


@pytest.mark.parametrize("bandwidth", ["auto", "normal_reference", [0.2, 0.5, 1]])
@pytest.mark.parametrize("decimals", [0, 9])
def test_whole_weights_are_repeated_rows(bandwidth, decimals):
    rng = np.random.default_rng(0)
    X, counts = np.exp(draw_normal(300, 2)).round(decimals), rng.integers(0, 5, 300)
    model = PCAKernelDensity(bandwidth=bandwidth)
    expected = model.fit(rng.permutation(np.repeat(X, counts, axis=0))).pdf(X)
    assert_allclose(model.fit(X, sample_weight=counts).pdf(X), expected, rtol=1e-6)


def test_skewed_whole_weights_do_not_collapse_the_bandwidth():
    X, weights = draw_normal(1000, 3), np.ceil(100 * np.exp(draw_normal(1000, seed=1)[:, 0]))
    expected = choose_bandwidth(X, sample_weight=weights / np.pi)
    assert choose_bandwidth(X, sample_weight=weights) == pytest.approx(expected, rel=0.15)


def test_frequency_table_resolves_its_modes():
    values = np.arange(0.0, 80)[:, None]
    probabilities = stats.norm.pdf(values, [30, 45], 3).mean(axis=1)
    counts = np.random.default_rng(0).poisson(1e9 * probabilities)
    model = PCAKernelDensity().fit(values, sample_weight=counts)
    expected = stats.norm.pdf(values + 0.5, [30, 45], 3).mean(axis=1)
    assert_allclose(model.pdf(values + 0.5), expected, atol=0.003)


@pytest.mark.parametrize("bandwidth", ["auto", "normal_reference"])
def test_only_the_ratios_of_other_weights_matter(bandwidth):
    X, weights = draw_normal(300, 2), np.random.default_rng(0).random(300)
    padded, padded_weights = np.vstack([X, X[:50] * 0.01]), np.append(7 * weights, np.zeros(50))
    expected = choose_bandwidth(X, bandwidth, sample_weight=weights)
    assert choose_bandwidth(padded, bandwidth, sample_weight=padded_weights) == pytest.approx(
        expected
    )


def test_dependent_rows_are_left_out_together():
    centers, groups = draw_normal(200, 2), np.repeat(np.arange(200), 4)
    X, expected = centers[groups] + 1e-4 * draw_normal(800, 2, seed=1), choose_bandwidth(centers)
    assert choose_bandwidth(X, groups=np.arange(800)) < 0.01
    assert choose_bandwidth(X, groups=groups.astype(str)) == pytest.approx(expected, rel=0.2)
    assert choose_bandwidth(X) == pytest.approx(expected, rel=0.2)
    assert choose_bandwidth(centers, groups=np.arange(200) % 5) == pytest.approx(expected, rel=0.3)
    with pytest.raises(ValueError, match="groups"):
        choose_bandwidth(X, groups=np.zeros(800))


@pytest.mark.parametrize("bandwidth", ["auto", "normal_reference", [1, 2]])
@pytest.mark.parametrize("adaptive", [False, True])
def test_degenerate_data(bandwidth, adaptive):
    model = PCAKernelDensity(None, bandwidth=bandwidth, adaptive=adaptive)
    for X in ([[5]] * 7 + [[9]], [[0, 0], [1, 1]], draw_normal(3, 600), draw_normal(100, 64)):
        assert 0 < model.fit(X).bandwidth_ < 100
        assert np.isfinite(model.score(X))
    for X in ([[5]], np.full((8, 3), 0.1)):
        with pytest.raises(ValueError, match="pass a number as bandwidth"):
            model.fit(X)
        assert np.isfinite(PCAKernelDensity(bandwidth=1, adaptive=adaptive).fit(X).score(X))


def test_lists_and_results():
    X = draw_normal(500, 2)
    assert choose_bandwidth(X, [1e-300, 0.1, 0.9, 5, 1e300]) == 0.9
    assert choose_bandwidth(X, [1e7, 1e8]) == 1e7
    assert choose_bandwidth(X, [1e-8, 1e-7]) == 1e-7
    model = PCAKernelDensity().fit(X)
    assert model.cv_results_["bandwidth"][model.cv_results_["error"].argmin()] == model.bandwidth_


@pytest.mark.parametrize(
    ("dim", "row_count", "parameters"),
    [
        (1, 9000, {"bounds": (0, np.inf)}),
        (2, 400, {}),
        (2, 400, {"n_components": None, "period": [np.inf, 3]}),
        (3, 400, {"kernel": "biweight", "metric": "standardized"}),
        (3, 400, {"n_components": 3, "bandwidth": [0.5, 1], "adaptive": True}),
        (8, 400, {}),
        (8, 400, {"projector": PCAProjector(2, whiten=True)}),
    ],
)
def test_best_params_reproduce_the_model(dim, row_count, parameters):
    X = np.exp(draw_normal(row_count, dim)).cumsum(axis=1)
    model = PCAKernelDensity(**parameters).fit(X)
    reproduced = PCAKernelDensity(**model.best_params_).fit(X)
    assert reproduced.cv_results_["error"].size == 0
    assert_allclose(reproduced.score_samples(X[:300]), model.score_samples(X[:300]), atol=1e-8)


def test_row_order_and_thread_count_do_not_matter():
    X = np.exp(draw_normal(5000, 2))
    expected = PCAKernelDensity(n_threads=1).fit(X).score_samples(X[:100])
    assert_array_equal(PCAKernelDensity(n_threads=2).fit(X).score_samples(X[:100]), expected)
    assert_allclose(PCAKernelDensity().fit(X[::-1]).score_samples(X[:100]), expected, atol=1e-6)


def test_default_beats_scipy_on_real_columns(real_data):
    X = np.random.default_rng(0).permutation(real_data("concrete")["X"][:, 1:4].astype(float))
    expected = stats.gaussian_kde(X[:700].T).logpdf(X[700:].T).mean()
    assert PCAKernelDensity().fit(X[:700]).score_samples(X[700:]).mean() > expected + 0.3
