"""Robust iterations, against a direct implementation and against statsmodels."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.nonparametric.smoothers_lowess import lowess

from local_oracle import compute_smoother_matrices
from pcakernel_fast import PCAKernelRegressor

OPTIONS = dict(kernel="tricube", degree=1, ridge=0)


def make_contaminated_sample(row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    return x[:, None], np.sin(x) + 0.2 * rng.normal(size=row_count) + 5 * (
        rng.random(row_count) < 0.05
    )


@pytest.mark.parametrize("iteration_count", [1, 3])
def test_robust_fit_matches_direct_reweighting(iteration_count):
    X, y = make_contaminated_sample(200)
    weights = np.ones(200)
    for _ in range(iteration_count + 1):
        expected = compute_smoother_matrices(X, X, weights, n_neighbors=50, **OPTIONS)[0] @ y
        residuals = np.abs(y - expected)
        weights = np.maximum(1 - (residuals / (6 * np.median(residuals))) ** 2, 0) ** 2
    model = PCAKernelRegressor(None, n_neighbors=50, robust_iterations=iteration_count, **OPTIONS)
    assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-8)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_robust_fit_matches_statsmodels():
    X, y = make_contaminated_sample(2000)
    model = PCAKernelRegressor(None, n_neighbors=400, robust_iterations=3, **OPTIONS).fit(X, y)
    # statsmodels ends each ball at its last row, and not halfway to the next.
    expected = lowess(y, X[:, 0], frac=0.2, it=3, return_sorted=False)
    assert_allclose(model.predict(X), expected, atol=5e-3)


def test_robust_fit_counts_whole_weights_as_rows():
    X, y = make_contaminated_sample(100)
    counts = np.random.default_rng(1).integers(4, size=100)
    model = PCAKernelRegressor(None, n_neighbors=40, robust_iterations=2, **OPTIONS)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    assert_allclose(model.fit(X, y, counts).predict(X), expected, atol=1e-8)


def test_exact_fit_rejects_only_outlier():
    X = np.arange(50.0)[:, None]
    y = np.where(X[:, 0] == 20, 500, 2 * X[:, 0])
    model = PCAKernelRegressor(None, n_neighbors=15, robust_iterations=4, **OPTIONS).fit(X, y)
    assert_allclose(model.predict(X), 2 * X[:, 0], atol=1e-6)


@pytest.mark.parametrize("count", [-1, 1.5, True, 10**9])
def test_invalid_iteration_count_is_refused(count):
    with pytest.raises(ValueError, match="robust_iterations"):
        PCAKernelRegressor(robust_iterations=count).fit(*make_contaminated_sample(20))
