"""The regressor's standard errors, intervals, quantiles and conditional distributions."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from pcakernel_fast import PCAKernelRegressor


def make_data(row_count, seed, distribution="normal", X=None):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, size=(row_count, 2)) * [2, 1] if X is None else X
    noise = {
        "normal": rng.normal(size=row_count),
        "heavy": rng.standard_t(3, size=row_count),
        "skewed": rng.exponential(size=row_count) - 1,
    }[distribution]
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + (0.1 + 0.2 * (X[:, 0] + 2)) * noise


def is_covered(model, X, y, coverage=0.9):
    lower, upper = model.predict_interval(X, coverage)
    return (lower <= y) & (y <= upper)


@pytest.fixture(scope="module")
def model():
    return PCAKernelRegressor().fit(*make_data(3000, 0, "skewed"))


@pytest.mark.parametrize(
    ("distribution", "params"),
    [
        ("normal", {}),
        ("heavy", {}),
        ("skewed", dict(bandwidth=0.2)),
        ("normal", dict(n_neighbors=3, degree=0)),
    ],
)
def test_intervals_cover_at_low_and_high_noise(distribution, params):
    model = PCAKernelRegressor(**params).fit(*make_data(3000, 0, distribution))
    X, y = make_data(6000, 1, distribution)
    is_low, is_high = X[:, 0] < -1, X[:, 0] > 1
    for coverage in (0.5, 0.9):
        covered = is_covered(model, X, y, coverage)
        assert covered.mean() == pytest.approx(coverage, abs=0.03)
        assert covered[is_low].mean() == pytest.approx(coverage, abs=0.06)
        assert covered[is_high].mean() == pytest.approx(coverage, abs=0.06)
        lower, upper = model.predict_interval(X, coverage)
        assert (upper - lower)[is_high].mean() > 2.5 * (upper - lower)[is_low].mean()
        assert_allclose((lower + upper) / 2, model.predict(X), atol=1e-12)


def test_intervals_cover_with_40_rows():
    coverages = [
        is_covered(PCAKernelRegressor().fit(*make_data(40, seed)), *make_data(400, 100 + seed))
        for seed in range(25)
    ]
    assert np.mean(coverages) == pytest.approx(0.905, abs=0.03)


@pytest.mark.parametrize("params", [{}, dict(n_components=3, bandwidth=12, degree=1, ridge=0.01)])
def test_intervals_cover_with_more_columns_than_rows(params):
    coverages = []
    for rng in map(np.random.default_rng, range(4)):
        factors = rng.normal(size=(500, 3))
        X = factors @ rng.normal(0, 0.2, (3, 1000)) + rng.normal(size=(500, 1000))
        y = factors[:, 0] + 0.1 * rng.normal(size=500)
        model = PCAKernelRegressor(**params).fit(X[:150], y[:150])
        coverages.append(is_covered(model, X[150:], y[150:]))
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("params", [{}, dict(n_components=2, n_neighbors=40)])
@pytest.mark.parametrize(
    ("column_count", "thickness", "is_rotated"),
    [(12, 0.01, False), (12, 0.01, True), (30, 0, True)],
)
def test_intervals_cover_rows_off_the_subspace(params, column_count, thickness, is_rotated):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(3000, column_count))
    X[:2000, 2:] *= thickness
    y = X[:, 0] + X[:, 2:].sum(axis=1) / 4 + 0.1 * rng.normal(size=3000)
    if is_rotated:
        X = X @ np.linalg.qr(rng.normal(size=(column_count, column_count))).Q
    covered = is_covered(PCAKernelRegressor(**params).fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    assert covered[:1000].mean() == pytest.approx(0.9, abs=0.04)
    assert covered[1000:].mean() > 0.85


def test_intervals_cover_rows_with_missing_cells():
    X, y = make_data(6000, 0)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    covered = is_covered(PCAKernelRegressor().fit(X[:3000], y[:3000]), X[3000:], y[3000:])
    is_incomplete = np.isnan(X[3000:]).any(axis=1)
    for rows in (is_incomplete, ~is_incomplete):
        assert covered[rows].mean() == pytest.approx(0.9, abs=0.04)


def test_intervals_on_one_hot_inputs_have_the_width_of_each_category():
    rng = np.random.default_rng(3)
    categories, deviations = rng.integers(12, size=3000), 0.1 * (1 + np.arange(12) % 3)
    y = categories + deviations[categories] * rng.normal(size=3000)
    lower, upper = PCAKernelRegressor().fit(np.eye(12)[categories], y).predict_interval(np.eye(12))
    assert_allclose(upper - lower, 2 * 1.645 * deviations, rtol=0.25)


def test_results_stay_within_the_bounds_of_percentages():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(3000, 2))
    y = np.clip(50 + 40 * X[:, 0] + 15 * rng.normal(size=3000), 0, 100)
    model = PCAKernelRegressor().fit(X[:1500], y[:1500])
    for values in (model.predict_quantiles(3 * X, [0, 0.5, 1]), model.predict_interval(3 * X)):
        assert (np.min(values), np.max(values)) == (0, 100)
    assert 0.88 < is_covered(model, X[1500:], y[1500:]).mean() < 0.95


@pytest.mark.parametrize("params", [dict(degree=0), dict(degree=1, ridge=0.01)])
def test_standard_errors_match_the_deviation_over_new_noise(params):
    queries, X = make_data(60, 999)[0], make_data(1500, 0)[0]
    model = PCAKernelRegressor(None, bandwidth=0.35, **params)
    runs = [model.fit(*make_data(1500, seed, X=X)).predict(queries, True) for seed in range(1, 31)]
    estimates, errors = np.transpose(runs, (1, 0, 2))
    covered = np.abs(estimates - estimates.mean(axis=0)) <= 1.96 * errors
    assert covered.mean() == pytest.approx(0.95, abs=0.025)
    assert np.median(errors / estimates.std(axis=0, ddof=1)) == pytest.approx(1, abs=0.12)


def test_quantiles_follow_skewed_noise_and_invert_the_cdf(model):
    X, y = make_data(4000, 1, "skewed")
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    quantiles = model.predict_quantiles(X, levels)
    assert_allclose((y[:, None] <= quantiles).mean(axis=0), levels, atol=0.03)
    assert_array_equal(model.predict_quantiles(X, 0.5), quantiles[:, 2])
    for level, values in zip(levels, quantiles.T, strict=True):
        assert_allclose(model.predict_cdf(X, values), level)
    assert np.mean(model.predict_mode(X) < quantiles[:, 2]) > 0.95


def test_pdf_and_mode_resolve_two_modes():
    rng = np.random.default_rng(5)
    x = rng.uniform(-2, 2, 3000)
    y = np.sin(x) + rng.choice([-1, 2], 3000, p=[0.7, 0.3]) + 0.2 * rng.normal(size=3000)
    model, queries = PCAKernelRegressor().fit(x[:, None], y), np.linspace(-1.5, 1.5, 30)[:, None]
    centers = np.sin(queries[:, 0])
    assert np.median(np.abs(model.predict_mode(queries) - (centers - 1))) < 0.12
    densities = [np.median(model.predict_pdf(queries, centers + shift)) for shift in (-1, 0.5, 2)]
    assert_allclose(densities, [1.4, 0, 0.6], rtol=0.35, atol=0.02)
    assert model.predict_cdf(queries, centers + 0.5).mean() == pytest.approx(0.7, abs=0.03)


def test_outputs_keep_their_own_units():
    X, y = make_data(300, 0)
    model = PCAKernelRegressor().fit(X, np.column_stack([y, 1e6 * y + 3]))
    errors = model.predict(X, return_std=True)[1]
    lower, upper = model.predict_interval(X)
    quantiles = model.predict_quantiles(X, [0.1, 0.5, 0.9])
    assert quantiles.shape == (300, 2, 3)
    for spread in (errors, upper - lower, np.diff(quantiles)):
        assert_allclose(spread[:, 1], 1e6 * spread[:, 0], rtol=1e-6)
    with pytest.raises(ValueError, match="predict_mode needs a model with one output"):
        model.predict_mode(X)


def test_dask_arrays_and_pickles_give_the_same_results(model):
    X, y = make_data(100, 1)
    lazy_X, restored = da.from_array(X, chunks=(30, 2)), pickle.loads(pickle.dumps(model))
    expected = model.predict_cdf(X, y)
    for values in (y, y.tolist(), da.from_array(y, chunks=45)):
        assert_allclose(model.predict_cdf(lazy_X, values).compute(), expected)
    assert_allclose(model.predict_interval(lazy_X)[1].compute(), model.predict_interval(X)[1])
    assert_array_equal(restored.predict_cdf(X, y), expected)


def test_whole_weights_give_the_intervals_of_repeated_rows():
    X, y = make_data(400, 0)
    counts = np.random.default_rng(6).integers(0, 4, 400)
    weighted = PCAKernelRegressor().fit(X, y, counts)
    repeated = PCAKernelRegressor().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict_interval(X), repeated.predict_interval(X), atol=1e-5)


def test_too_few_rows_give_infinite_intervals_or_an_error():
    X, y = make_data(5, 0)
    lower, upper = PCAKernelRegressor().fit(X, y).predict_interval(X, 0.9)
    assert np.isneginf(lower).all()
    assert np.isposinf(upper).all()
    with pytest.raises(ValueError, match="too few"):
        PCAKernelRegressor().fit(X[:1], y[:1]).predict(X, return_std=True)


@pytest.mark.parametrize(("on_empty", "has_estimate"), [("nearest", True), ("nan", False)])
def test_empty_balls_follow_on_empty(on_empty, has_estimate):
    queries = [[0, 0], [50, 50]]
    model = PCAKernelRegressor(2, bandwidth=0.5, on_empty=on_empty).fit(*make_data(300, 0))
    for values in (
        model.predict(queries, True)[1],
        model.predict_interval(queries)[0],
        model.predict_pdf(queries, 0),
    ):
        assert np.isfinite(values).tolist() == [True, has_estimate]


@pytest.mark.parametrize("level", [-0.1, 1.5, np.nan, "0.9", None, []])
def test_invalid_levels_raise(model, level):
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval([[0, 0]], level)
    with pytest.raises((ValueError, TypeError), match="quantiles"):
        model.predict_quantiles([[0, 0]], level)


@pytest.mark.parametrize("y", [[1.0], [1, 2, 3], [[1, 2], [3, 4]], [0, np.nan], "a", None])
def test_invalid_target_values_raise(model, y):
    with pytest.raises((ValueError, TypeError), match=r"\by\b"):
        model.predict_cdf(np.zeros((2, 2)), y)


def test_infinite_target_values_are_the_ends_of_the_distribution(model):
    assert model.predict_cdf(np.zeros((2, 2)), [-np.inf, np.inf]) == pytest.approx([0, 1])
    assert not model.predict_pdf(np.zeros((2, 2)), [-np.inf, np.inf]).any()


def test_methods_raise_before_fit():
    with pytest.raises(NotFittedError):
        PCAKernelRegressor().predict_mode([[0]])
