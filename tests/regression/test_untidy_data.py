"""Default fits on dependent rows, missing and extreme values, bounds and repeated levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from pcakernel_fast import PCAKernelClassifier, PCAKernelRegressor
from regression_data import compute_coverage, compute_error, make_sample

TEST = make_sample(3000, seed=1)


@pytest.mark.parametrize("jitter", [0, 1e-6, 1e-2])
def test_repeated_rows_change_neither_error_nor_coverage(jitter):
    X, y = make_sample(400)
    rng = np.random.default_rng(2)
    rows = rng.permutation(np.repeat(np.arange(400), 3))
    once = PCAKernelRegressor().fit(X, y)
    repeated = PCAKernelRegressor().fit(X[rows] + jitter * rng.normal(size=(1200, 6)), y[rows])
    assert compute_error(repeated, *TEST) < 1.2 * compute_error(once, *TEST)
    assert compute_coverage(repeated, *TEST) == pytest.approx(0.9, abs=0.045)
    if not jitter:
        errors = [model.predict(TEST[0], return_std=True)[1] for model in (once, repeated)]
        assert_allclose(*errors, rtol=1e-6)


def test_autocorrelated_rows_keep_coverage():
    noise = np.random.default_rng(0).normal(size=(14_000, 7))
    series = lfilter([np.sqrt(1 - 0.93**2)], [1, -0.93], noise, axis=0)
    X, y = series[:, :6], np.sin(2 * series[:, 0]) + series[:, 6]
    model = PCAKernelRegressor().fit(X[100:4000], y[100:4000])
    assert compute_coverage(model, X[4000:], y[4000:]) > 0.83


def test_data_from_seed_zero_are_validated_on_whole_range():
    rng = np.random.default_rng(0)
    x, test_x = rng.random((40_000, 1)), rng.random((4000, 1))
    y, test_y = (t[:, 0] ** 2 + (1.05 - t[:, 0]) * rng.normal(size=len(t)) for t in (x, test_x))
    model = PCAKernelRegressor().fit(x, y)
    assert compute_coverage(model, test_x, test_y) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("code", [np.nan, 1e30, -9999])
def test_missing_cells_do_not_flatten_model(code):
    X, y = make_sample(1500)
    expected = compute_error(PCAKernelRegressor().fit(X, y), *TEST)
    X[np.random.default_rng(3).random(X.shape) < 0.02] = code
    model = PCAKernelRegressor().fit(X, y)
    assert compute_error(model, *TEST) < 1.2 * expected
    assert PCAKernelClassifier().fit(X, y > 0).score(TEST[0], TEST[1] > 0) > 0.84
    # A cell that y does not depend on hardly matters in a query.
    queries = TEST[0].copy()
    queries[:, 4] = code
    assert compute_error(model, queries, TEST[1]) < 1.25 * expected


def test_extreme_row_stays_out_of_explicit_pca():
    X, y = make_sample(500)
    expected = PCAKernelRegressor(2, bandwidth=1.0).fit(X[1:], y[1:]).predict(TEST[0])
    X[0, 3] = 1e30
    assert_allclose(PCAKernelRegressor(2, bandwidth=1.0).fit(X, y).predict(TEST[0]), expected)


@pytest.mark.parametrize("value", [60, 1e6])
@pytest.mark.parametrize("is_linear", [False, True])
def test_mistyped_target_does_not_change_fit(value, is_linear):
    (X, y), (test_X, test_y) = make_sample(600), TEST
    if is_linear:
        y, test_y = y - np.sin(X[:, 0]), test_y - np.sin(test_X[:, 0])
    expected = compute_error(PCAKernelRegressor().fit(X, y), test_X, test_y)
    y[11] = value
    model = PCAKernelRegressor().fit(X, y)
    assert compute_error(model, test_X, test_y) < 1.15 * expected
    assert np.median(np.diff(model.predict_interval(test_X), axis=0)) < 1.4


def test_predictions_respect_bounds_that_targets_lie_on():
    X, y = make_sample(800)
    assert np.ptp(PCAKernelRegressor().fit(X, y > 0).predict(2 * TEST[0])) == 1
    assert PCAKernelRegressor().fit(X, np.maximum(y, 0)).predict(2 * TEST[0]).min() == 0


@pytest.mark.parametrize("count", [20, 1000])
def test_each_level_gets_its_own_mean_or_class(count):
    rng = np.random.default_rng(0)
    levels, means = np.arange(6.0)[:, None], np.array([0, 5, -3, 8, 1, 6])
    X, y = levels.repeat(count, axis=0), means.repeat(count)
    for target in (y, y + 0.1 * rng.normal(size=len(y))):
        actual = PCAKernelRegressor().fit(X, target).predict(levels)
        assert_allclose(actual, target.reshape(6, -1).mean(axis=1), atol=0.02)
    for labels in (y <= 2, np.where(rng.random(len(y)) < 0.1, y > 2, y <= 2)):
        assert_array_equal(PCAKernelClassifier().fit(X, labels).predict(levels), means <= 2)


def test_fit_interpolates_between_levels():
    rng = np.random.default_rng(0)
    doses = np.array([0.0, 1, 2, 10, 50])
    X, queries = doses.repeat(60)[:, None], np.linspace(0, 50, 101)
    model = PCAKernelRegressor().fit(X, np.log1p(X[:, 0]) + 0.1 * rng.normal(size=300))
    expected = np.interp(queries, doses, np.log1p(doses))
    assert_allclose(model.predict(queries[:, None]), expected, atol=0.06)

    grid = np.stack(np.meshgrid(np.arange(4.0), np.arange(3.0)), axis=-1).reshape(-1, 2)
    X, queries = grid.repeat(30, axis=0), rng.uniform(0, [3, 2], (200, 2))
    model = PCAKernelRegressor().fit(X, X[:, 0] ** 2 + 3 * X[:, 1] + 0.1 * rng.normal(size=360))
    assert_allclose(model.predict(queries), queries[:, 0] ** 2 + 3 * queries[:, 1], atol=0.4)
