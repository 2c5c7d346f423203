"""Small regressions with known answers, and values that other software computed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pcakernel_fast import PCAKernelRegressor, PCAProjector


def as_column(values):
    return np.array(values, dtype=float)[:, None]


def fit_regressor(x, y, sample_weight=None, **params):
    return PCAKernelRegressor(None, **{"degree": 0, **params}).fit(as_column(x), y, sample_weight)


@pytest.mark.parametrize(
    ("x", "y", "params", "query", "expected"),
    [
        ([0, 1, 2], [0, 3, 9], dict(bandwidth=1, kernel="naive"), 1, 4),
        ([0, 1, 2], [1, 2, 3], dict(bandwidth=1), 10, 3),
        ([0, 1, 2], [1, 2, 3], dict(bandwidth=1, on_empty="nan"), 10, np.nan),
        ([0, 1, 2], [1, 2, 3], dict(bandwidth=1, on_empty="zero"), 10, 0),
        ([0, 5], [1, 2], dict(bandwidth=1, on_empty="nan"), 1, np.nan),
        ([0, 5], [1, 2], dict(bandwidth=1, on_empty="nan"), 0, 1),
        ([0, 1, 3], [10, 20, 30], dict(bandwidth=2, sample_weight=[2, 1, 1]), 0.5, 40 / 3),
        ([0, 0.5, 10], [0, 1, 100], dict(bandwidth=1, kernel="tricube"), 0, 343 / 855),
        ([0, 1, 2], [1, 3, 5], dict(bandwidth=3, degree=1, ridge=0), 0, 1),
        ([0, 1, 2], [1, 3, 5], dict(bandwidth=3), 0, 58 / 22),
        ([0, 10], [1, 5], dict(bandwidth=1, degree=1), 0.2, 1),
        ([0, 10], [1, 5], dict(bandwidth=1, degree=1, ridge=0), 0.2, 1),
        ([0, 1, 2], [10, 20, 30], dict(n_neighbors=1), 10, 30),
        ([0, 1, 2], [10, 20, 30], dict(n_neighbors=1, bandwidth=1.5, kernel="naive"), 2, 25),
        ([0, 1, 2], [10, 20, 30], dict(bandwidth=0.01, kernel="gaussian"), 1000, 30),
    ],
)
def test_known_answer(x, y, params, query, expected):
    prediction = fit_regressor(x, y, **params).predict([[query]])
    assert prediction.dtype == np.float64
    assert_allclose(prediction, [expected], rtol=1e-12)


def test_an_empty_ball_can_raise():
    model = fit_regressor([0, 1, 2], [1, 2, 3], bandwidth=1, on_empty="raise")
    assert_allclose(model.predict([[1]]), [2])
    with pytest.raises(ValueError, match="on_empty"):
        model.predict([[1], [10]])


def test_loo_predict():
    assert_allclose(
        fit_regressor([0, 1, 2, 3], [0, 1, 4, 9], bandwidth=1.5).loo_predict(), [1, 2, 5, 4]
    )


def test_loo_predict_leaves_groups_out_and_covers_removed_rows():
    model = PCAKernelRegressor(None, bandwidth=9, kernel="naive")
    model.fit(as_column([0, 1, 2, 3, 4]), [1, 3, 100, 5, 9], [1, 1, 0, 1, 1], list("aabcc"))
    assert_allclose(model.loo_predict(), [7, 7, 4.5, 2, 2])


@pytest.mark.parametrize("x", [[-1, 1, 1, -1, 5], [0, 0, 0, 0, 5]])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_tied_neighbours_all_count_in_any_order(x, count):
    y = np.array([1.0, 2, 4, 9, 100])
    for order in np.random.default_rng(0).permuted(np.tile(np.arange(5), (5, 1)), axis=1):
        model = fit_regressor(np.array(x)[order], y[order], n_neighbors=count)
        assert_allclose(model.predict([[0]]), [4])


def test_neighborhood():
    X = np.column_stack([[0, 1, 3], np.zeros(3)])
    actual = PCAKernelRegressor(1, bandwidth=2).fit(X, [1, 2, 3]).neighborhood([[0, 0], [10, 7]])
    assert_array_equal(actual["count"], [2, 0])
    assert_allclose(actual.effective_size, [1.75**2 / (1 + 0.75**2), 0])
    assert_allclose(actual.nearest_distance, [0, 7], atol=1e-12)
    assert_allclose(actual.radius, [2, 2])
    assert_allclose(actual.residual, [0, 7], atol=1e-7)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (
            dict(kernel="gaussian", bandwidth=1),
            "18.245093 22.976695 9.429236 16.852003 16.568529 8.520466 14.943808 15.344949 "
            "8.646862 16.576900",
        ),
        (
            dict(kernel="naive", n_neighbors=3),
            "20.4 24.166667 10.9 20.466667 16.9 5.433333 14.4 11.966667 9.033333 19.633333",
        ),
    ],
)
def test_tecator_agrees_with_fda_usc(real_data, params, expected):
    data = real_data("tecator")
    model = PCAKernelRegressor(100, projector=PCAProjector(grid=data["grid"]), degree=0, **params)
    model.fit(data["X"][:100], data["y"][:100])
    assert_allclose(model.predict(data["X"][100:110]), np.array(expected.split(), float), atol=1e-5)


def test_cps71_agrees_with_np(real_data):
    data = real_data("cps71")
    model = PCAKernelRegressor(None, bandwidth=2.8053, kernel="gaussian", degree=1, ridge=0)
    residuals = data["y"] - model.fit(data["X"], data["y"]).predict(data["X"])
    assert np.sqrt(np.mean(residuals**2)) == pytest.approx(0.5215, abs=5e-5)


def test_tecator_second_derivative_is_accurate(real_data):
    data = real_data("tecator")
    X, y = data["X"], data["y"]
    model = PCAKernelRegressor(projector=PCAProjector(grid=data["grid"], derivative=2))
    assert np.mean((model.fit(X[:160], y[:160]).predict(X[160:]) - y[160:]) ** 2) <= 1.0
