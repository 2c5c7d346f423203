"""The learned metric finds what y depends on, and nothing where y is noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeCV

from pcakernel_fast import PCAKernelClassifier, PCAKernelRegressor
from regression_data import compute_coverage, compute_error, make_sample

TARGETS = {
    "columns": lambda X: np.sin(2 * X[:, 3]) + np.abs(X[:, -1]),
    "product": lambda X: X[:, 1] * X[:, -2],
    "direction": lambda X: np.square(X.sum(axis=1)) / X.shape[1],
    "linear": lambda X: X @ np.linspace(-1, 1, X.shape[1]) / 3,
}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("column_count", [8, 50])
def test_error_approaches_noise_in_any_units(name, column_count):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(5600, column_count))
    y = TARGETS[name](X) + 0.3 * rng.normal(size=5600)
    X = X * rng.lognormal(0, 3, column_count) + 100
    model = PCAKernelRegressor().fit(X[:3600], y[:3600])
    assert compute_error(model, X[3600:], y[3600:]) < 0.3**2 * (2.5 if name == "direction" else 1.4)
    assert compute_coverage(model, X[3600:], y[3600:]) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("shape", [(60, 300), (400, 30)])
def test_pure_noise_gives_flat_model_with_valid_intervals(shape):
    errors, coverages = [], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, queries = rng.normal(size=shape), rng.normal(size=(1000, shape[1]))
        model = PCAKernelRegressor().fit(X, rng.normal(size=len(X)))
        errors.append(model.predict(queries).var())
        coverages.append(compute_coverage(model, queries, rng.normal(size=1000)))
    assert np.mean(errors) < 0.02
    assert np.mean(coverages) > 0.86


def test_intervals_cover_with_more_columns_than_rows():
    coverages = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        factors = rng.normal(size=(1080, 4))
        X = factors @ rng.normal(size=(4, 200)) + 2 * rng.normal(size=(1080, 200))
        y = factors[:, 0] + 0.3 * rng.normal(size=1080)
        coverages.append(compute_coverage(PCAKernelRegressor().fit(X[:80], y[:80]), X[80:], y[80:]))
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.045)


@pytest.mark.parametrize("shape", [(900, 200), (250, 400)])
def test_linear_signal_in_all_columns_matches_ridge_regression(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0] + 1000, shape[1]))
    y = X.sum(axis=1) / np.sqrt(shape[1]) + 0.2 * rng.normal(size=len(X))
    train, test = (X[1000:], y[1000:]), (X[:1000], y[:1000])
    expected = compute_error(RidgeCV(np.logspace(-1, 3, 9)).fit(*train), *test)
    assert compute_error(PCAKernelRegressor().fit(*train), *test) < 1.3 * expected


def test_learned_metric_is_kept_where_a_wide_mean_fits_as_well():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150_000, 8))
    signal = X.sum(axis=1) / np.sqrt(8)
    model = PCAKernelRegressor().fit(X, signal + 2 * rng.normal(size=len(X)))
    assert compute_error(model, X[:1000], signal[:1000]) < 0.02


def test_learned_metric_is_an_ordinary_metric():
    X, y = make_sample(400)
    model = PCAKernelRegressor(2, metric="learned", n_neighbors=30, degree=1, ridge=0.1).fit(X, y)
    assert model.metric_.shape == (6, 2)
    expected = PCAKernelRegressor(None, n_neighbors=30, degree=1, ridge=0.1)
    expected.fit(X @ model.metric_, y)
    assert_allclose(model.predict(X), expected.predict(X @ model.metric_), atol=1e-8)


def test_gradients_and_importances_are_in_units_of_x():
    rng = np.random.default_rng(0)
    X, units = rng.normal(size=(3000, 5)), np.array([1e3, 1, 1e-3, 5, 1])
    y = X[:, 0] + X[:, 2] ** 2 + 0.05 * rng.normal(size=3000)
    model = PCAKernelRegressor().fit(X * units, y)
    expected = np.outer(np.ones(200), [1, 0, 0, 0, 0]) + np.outer(X[:200, 2], [0, 0, 2, 0, 0])
    assert np.abs(model.predict_gradient(X[:200] * units) * units - expected).mean() < 0.03
    assert_allclose(model.feature_importances_, [0.2, 0, 0.8, 0, 0], atol=0.04)
    importances = PCAKernelClassifier().fit(X * units, X[:, 2] > 0.5).feature_importances_
    assert importances[2] > 0.9 and importances.sum() == pytest.approx(1)


def test_degree_0_and_constant_targets_have_gradients():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = PCAKernelRegressor(2, bandwidth=0.3).fit(X, X @ [2, -1])
    assert_allclose(model.predict_gradient(X[:50]).mean(axis=0), [2, -1], atol=0.05)
    assert_allclose(PCAKernelRegressor().fit(X, np.ones(200)).feature_importances_, [0.5, 0.5])
    assert not hasattr(PCAKernelRegressor(), "feature_importances_")


def test_kneighbors_indexes_given_rows_under_metric():
    X, y = make_sample(300)
    X[100:110], y[100:110] = X[:10], y[:10]
    weights = np.where(np.arange(300) % 7 == 5, 0, 1.0)
    model = PCAKernelRegressor(None, metric="learned").fit(X, y, weights)
    distances, indices = model.kneighbors(X[:20], 4)
    expected = cdist(X[:20] @ model.metric_, X @ model.metric_) + np.where(weights, 0, np.inf)
    assert_allclose(distances, np.sort(expected, axis=1)[:, :4], atol=1e-9)
    assert_allclose(np.take_along_axis(expected, indices, axis=1), distances, atol=1e-9)
    assert_array_equal(model.kneighbors(X[:20], 4, return_distance=False), indices)
    with pytest.raises(ValueError, match="n_neighbors"):
        model.kneighbors(X, 300)
