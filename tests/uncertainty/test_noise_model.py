"""The noise model alone, around a known regression function and with known noise."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from pcakernel_fast._local_regression.uncertainty import (
    Calibration,
    Estimates,
    NoiseModel,
    find_target_limits,
)
from pcakernel_fast._local_regression.uncertainty.grid import Grid
from pcakernel_fast._local_regression.uncertainty.table import DistributionTable

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])


def make_estimates(X, predictions, variance_factor=0.0):
    zeros = np.zeros(len(X))
    return Estimates((zeros + predictions)[:, None], zeros + variance_factor, X, zeros, zeros)


def fit_noise_model(estimates, y, counts=None, groups=None):
    weights = np.ones(len(y)) if counts is None else counts
    totals = weights if groups is None else np.bincount(groups, weights)
    effective_count = totals.sum() ** 2 / np.sum(totals**2)
    calibration = Calibration(estimates, y[:, None], weights, groups, 1, effective_count, 0)
    return NoiseModel(calibration, find_target_limits(y[:, None], counts))


def is_covered(model, estimates, y, coverage=0.9):
    lower, upper = model.compute_intervals(estimates, coverage)
    return (lower[:, 0] <= y) & (y <= upper[:, 0])


def sample_targets(kind, rng, row_count):
    """Return estimates with the true conditional mean, and targets."""
    X = rng.normal(size=(row_count, 3))
    x, noise = X[:, 0], rng.normal(size=row_count)
    probability = special.expit(2 * x)
    mean, y = {
        "normal": (x, x + np.exp(X[:, 1]) * noise),
        "heavy": (x, x + rng.standard_cauchy(row_count)),
        "bimodal": (2 * probability - 1, np.sign(probability - rng.random(row_count)) + noise / 8),
        "binary": (probability, rng.random(row_count) < probability),
        "counts": (np.exp(x), rng.poisson(np.exp(x))),
        "censored": (x * special.ndtr(x) + stats.norm.pdf(x), np.maximum(x + noise, 0)),
        "exact": (x, x),
        "constant": (2.0, np.full(row_count, 2.0)),
    }[kind]
    return make_estimates(X, mean), y.astype(float)


KINDS = st.sampled_from(
    ["normal", "heavy", "bimodal", "binary", "counts", "censored", "exact", "constant"]
)
ROW_COUNTS = st.sampled_from([2, 3, 7, 40, 600])
SEEDS = st.integers(0, 1000)


@pytest.mark.parametrize(
    "compute_index",
    [
        lambda X: X[:, 9],
        lambda X: np.abs(X[:, 4]),
        lambda X: np.sin(4 * X[:, 2]),
        lambda X: np.sign(X[:, 0] * X[:, 1]),
        lambda X: X.sum(axis=1) / np.sqrt(12),
    ],
    ids=["late feature", "symmetric", "oscillating", "interaction", "all features"],
)
def test_intervals_cover_in_each_region(compute_index):
    rng = np.random.default_rng(1)
    X, queries = rng.normal(size=(4000, 12)), rng.normal(size=(20_000, 12))
    y, y_test = (np.exp(compute_index(rows)) * rng.normal(size=len(rows)) for rows in (X, queries))
    covered = is_covered(
        fit_noise_model(make_estimates(X, 0), y), make_estimates(queries, 0), y_test
    )
    for region in np.split(np.argsort(compute_index(queries)), 4):
        assert covered[region].mean() == pytest.approx(0.9, abs=0.045)


def test_region_without_noise_has_narrow_intervals_that_cover():
    rng = np.random.default_rng(2)
    X, queries = rng.uniform(-1, 1, (2, 3000, 2))
    y, y_test = (5 + (rows[:, 1] > 0) * rng.normal(size=3000) for rows in (X, queries))
    model, estimates = fit_noise_model(make_estimates(X, 5), y), make_estimates(queries, 5)
    is_exact, is_noisy = queries[:, 1] < -0.2, queries[:, 1] > 0.1
    assert is_covered(model, estimates, y_test)[is_exact].all()
    assert is_covered(model, estimates, y_test)[is_noisy].mean() == pytest.approx(0.9, abs=0.03)
    assert np.ptp(model.compute_intervals(estimates, 0.9), axis=0)[is_exact].max() < 0.01


@pytest.mark.parametrize("row_count", [10, 20, 40])
def test_small_samples_reach_the_nominal_coverage_on_average(row_count):
    rng, coverages = np.random.default_rng(3), []
    for _ in range(150):
        estimates = make_estimates(rng.normal(size=(row_count, 2)), 0)
        model = fit_noise_model(estimates, rng.normal(size=row_count))
        lower, upper = model.compute_intervals(make_estimates(rng.normal(size=(50, 2)), 0), 0.9)
        coverages.append(np.mean(special.ndtr(upper) - special.ndtr(lower)))
    assert 0.885 < np.mean(coverages) < 0.935


@pytest.mark.parametrize("row_count", [100, 2000])
def test_one_huge_residual_changes_little(row_count):
    rng = np.random.default_rng(4)
    estimates = make_estimates(rng.normal(size=(row_count, 3)), 0, 0.01)
    y = rng.normal(size=row_count)
    model, corrupted = (fit_noise_model(estimates, values) for values in (y, np.r_[1e30, y[1:]]))
    for compute in (
        lambda each: each.compute_intervals(estimates, 0.9),
        lambda each: each.compute_quantiles(estimates, np.array([0.1, 0.9])),
        lambda each: each.compute_standard_errors(estimates),
    ):
        changes = np.abs(np.divide(compute(corrupted), compute(model)) - 1)
        assert changes.mean() < 0.15
        assert changes.max() < 0.5


def test_held_out_means_of_repeated_inputs_do_not_reveal_the_residuals():
    rng = np.random.default_rng(5)
    levels = np.repeat(np.arange(3), 400)
    y = levels + rng.normal(size=1200)
    sums = np.bincount(levels, y)[levels]
    X = levels[:, None] * 1.0
    model = fit_noise_model(make_estimates(X, (sums - y) / 399, 1 / 399), y)
    covered = is_covered(model, make_estimates(X, sums / 400), levels + rng.normal(size=1200))
    assert covered.mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("name", ["subspace_residuals", "nearest_distances"])
def test_intervals_widen_only_beyond_the_training_distances(name):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(1000, 1))
    estimates = replace(make_estimates(X, X[:, 0]), **{name: rng.uniform(0, 0.1, 1000)})
    model = fit_noise_model(estimates, X[:, 0] + 0.1 * rng.normal(size=1000))
    queries = replace(make_estimates(np.zeros((4, 1)), 0), **{name: np.array([0, 0.05, 1, 10])})
    radii = model.compute_intervals(queries, 0.9)[1][:, 0]
    assert_allclose(radii[:2], 0.1645, rtol=0.1)
    assert (radii[2:] > [1, 10]).all()


def test_two_modes_with_varying_probabilities():
    model = fit_noise_model(*sample_targets("bimodal", np.random.default_rng(7), 4000))
    values = np.linspace(-3, 3, 1201)
    for x in (-1, -0.4, 0.4, 1):
        probability = special.expit(2 * x)
        estimates = make_estimates(np.tile([x, 0.0, 0.0], (1201, 1)), 2 * probability - 1)
        distribution = model.build_distributions(estimates)[0]
        densities = distribution.compute_pdf(values)
        expected = stats.norm.pdf(values[:, None], [-1, 1], 1 / 8) @ [1 - probability, probability]
        assert np.trapezoid(np.abs(densities - expected), values) / 2 < 0.17
        assert distribution.compute_modes()[0] == pytest.approx(np.sign(x), abs=0.12)
        assert_allclose(
            distribution.compute_cdf(values)[::100],
            np.cumsum(densities)[::100] * 0.005,
            atol=0.02,
        )


def test_point_mass_at_a_limit_follows_the_features():
    rng = np.random.default_rng(8)
    model = fit_noise_model(*sample_targets("censored", rng, 4000))
    estimates = sample_targets("censored", rng, 1000)[0]
    distribution, x = model.build_distributions(estimates)[0], estimates.features[:, 0]
    assert np.mean(np.abs(distribution.compute_cdf(np.zeros(1)) - special.ndtr(-x))) < 0.025
    assert not distribution.compute_cdf(np.array([-1e-9])).any()
    assert not distribution.compute_modes()[x < 0].any()
    assert np.median(np.abs(distribution.compute_modes() - x)[x > 1.5]) < 0.5


@given(KINDS, ROW_COUNTS, SEEDS)
def test_results_are_ordered_within_the_limits_and_consistent(kind, row_count, seed):
    rng = np.random.default_rng(seed)
    estimates, y = sample_targets(kind, rng, row_count)
    model, queries = fit_noise_model(estimates, y), sample_targets(kind, rng, 50)[0]
    lower_limit, upper_limit = find_target_limits(y[:, None])
    distribution = model.build_distributions(queries)[0]
    quantiles = model.compute_quantiles(queries, LEVELS)[:, 0].T
    lower, upper = np.array(model.compute_intervals(queries, 0.6))[..., 0]
    centers = np.clip(queries.predictions[:, 0], lower_limit, upper_limit)
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert ((lower <= centers) & (centers <= upper)).all()
    for values in (quantiles, lower, upper, distribution.compute_modes()):
        assert (np.isfinite(values) & (lower_limit <= values) & (values <= upper_limit)).all()
    margin = 1e-12 * (1 + np.abs(quantiles))
    assert (distribution.compute_cdf(quantiles + margin) >= LEVELS[:, None] - 1e-6).all()
    assert (distribution.compute_cdf(quantiles - margin) <= LEVELS[:, None] + 1e-6).all()
    assert (distribution.compute_pdf(quantiles) >= 0).all()


@given(KINDS, ROW_COUNTS, SEEDS)
def test_counts_equal_shuffled_repeated_rows(kind, row_count, seed):
    rng = np.random.default_rng(seed)
    estimates, y = sample_targets(kind, rng, row_count)
    counts = rng.integers(1, 4, row_count)
    rows = rng.permutation(np.repeat(np.arange(row_count), counts))
    weighted = fit_noise_model(estimates, y, counts * 1.0)
    repeated = fit_noise_model(estimates.take(rows), y[rows], groups=rows)
    expected = weighted.compute_quantiles(estimates, LEVELS)
    assert_allclose(repeated.compute_quantiles(estimates, LEVELS), expected, 1e-5, 1e-7)


@given(KINDS, SEEDS, st.sampled_from([1e-170, 1e-3, 1e140]))
def test_results_scale_with_the_units(kind, seed, unit):
    estimates, y = sample_targets(kind, np.random.default_rng(seed), 300)
    scaled = replace(
        estimates, predictions=unit * estimates.predictions, features=estimates.features * unit
    )
    expected = fit_noise_model(estimates, y).compute_quantiles(estimates, LEVELS)
    actual = fit_noise_model(scaled, unit * y).compute_quantiles(scaled, LEVELS) / unit
    assert_allclose(actual, expected, 1e-5, 1e-7)


@given(KINDS, SEEDS)
def test_results_do_not_depend_on_the_batch_and_propagate_nan(kind, seed):
    estimates, y = sample_targets(kind, np.random.default_rng(seed), 600)
    model = fit_noise_model(estimates, y)
    estimates.predictions[0] = np.nan

    def compute_results(queries):
        distribution = model.build_distributions(queries)[0]
        return np.c_[
            model.compute_quantiles(queries, LEVELS)[:, 0],
            *model.compute_intervals(queries, 0.9),
            distribution.compute_cdf(np.ones(1)),
            distribution.compute_pdf(np.ones(1)),
            distribution.compute_modes(),
        ]

    results = compute_results(estimates)
    assert np.isnan(results[0]).all()
    assert not np.isnan(results[1:]).any()
    for rows in (slice(0), slice(5, 6), slice(100, 200)):
        assert_array_equal(compute_results(estimates.take(rows)), results[rows])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(40) % 2, (0, 1)),
        (np.arange(100) % 5 + 1, (1, 5)),
        (np.r_[0, 0, np.arange(1, 500)], (0, np.inf)),
        (np.minimum(np.arange(1, 120), 100), (-np.inf, 100)),
        (np.arange(100), (-np.inf, np.inf)),
        (np.repeat(np.arange(1, 100), 5), (-np.inf, np.inf)),
        (np.repeat(np.arange(100), 3), (-np.inf, np.inf)),
    ],
    ids=["binary", "ratings", "rare zeros", "censored", "distinct", "copies", "copies from zero"],
)
def test_limits_are_the_extremes_with_many_ties(values, expected):
    distinct, counts = np.unique_counts(values * 1.0)
    assert tuple(np.ravel(find_target_limits(values[:, None] * 1.0))) == expected
    assert tuple(np.ravel(find_target_limits(distinct[:, None], counts * 1.0))) == expected


def test_table_matches_scipy_histograms():
    rng = np.random.default_rng(9)
    knots, masses = np.sort(rng.normal(size=12)), rng.random((3, 11))
    table, values = DistributionTable(knots, masses), np.linspace(-4, 4, 99)
    for row in range(3):
        expected = stats.rv_histogram((masses[row], knots), density=False)
        assert_allclose(table.compute_cdf(row, values), expected.cdf(values), atol=1e-12)
        assert_allclose(table.compute_pdf(row, values), expected.pdf(values))
        assert_allclose(table.compute_quantiles(row, LEVELS), expected.ppf(LEVELS))
        radii = table.fold_at_zero().compute_quantiles(row, LEVELS)
        assert_allclose(expected.cdf(radii) - expected.cdf(-radii), LEVELS)


def test_grid_interpolation_reproduces_a_bilinear_function():
    grid, (u, v) = Grid((3, 1)), np.random.default_rng(10).random((2, 50))
    nodes = np.linspace(0, 1, grid.axis_size)
    table = np.outer(1 + nodes, 2 - 3 * nodes).ravel()
    assert_allclose(grid.interpolate(table, {3: u, 1: v}), (1 + u) * (2 - 3 * v))
