"""The automatic choice of settings: its invariances, its record, and its reproduction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pcakernel_fast import PCAKernelClassifier, PCAKernelRegressor, PCAProjector
from pcakernel_fast.datasets import make_spectra
from regression_data import compute_error, make_sample


@pytest.mark.parametrize(
    "params",
    [
        {},
        dict(metric="euclidean"),
        dict(n_components=None),
        dict(kernel="gaussian", metric="standardized"),
        dict(n_components=2, metric="learned", n_neighbors=[10, 40]),
        dict(projector=PCAProjector(whiten=True), robust_iterations=1),
    ],
)
def test_best_params_reproduce_model_without_search(params):
    X, y = make_sample(300)
    X[3, 2], y[7] = 1e30 if "n_neighbors" not in params else 0, 500
    model = PCAKernelRegressor(**params).fit(X, y)
    reproduced = PCAKernelRegressor(**model.best_params_).fit(X, y)
    assert len(model.cv_results_["error"]) and pd.DataFrame(reproduced.cv_results_).empty
    assert_allclose(reproduced.predict(X * 2), model.predict(X * 2), atol=1e-8)


def test_results_hold_left_out_error_of_choice():
    X, y = make_sample(300)
    model = PCAKernelRegressor(metric="euclidean").fit(X, y)
    table = pd.DataFrame(model.cv_results_).query("n_rows == 300")
    error = np.mean((model.loo_predict() - y) ** 2) / y.var()
    assert np.isclose(table.error, error).any() and error < 1.1 * table.error.min()
    assert set(table.degree) == {0, 1, 2}


def test_numeric_bandwidth_gives_paper_estimate():
    model = PCAKernelRegressor(3, bandwidth=0.5).fit(*make_sample(100))
    assert (model.degree_, model.bandwidth_, model.n_neighbors_) == (0, 0.5, None)
    assert model.metric_ is None and len(model.cv_results_["error"]) == 0


@pytest.mark.parametrize(
    "params",
    [{}, dict(on_empty="nan"), dict(kernel="gaussian"), dict(bandwidth="normal_reference")],
)
@pytest.mark.parametrize(
    ("n_components", "metric", "unit"),
    [("auto", "auto", 1e-3), ("auto", "euclidean", 1e-3), (None, "euclidean", 1e-170)],
)
def test_units_of_x_do_not_matter(params, n_components, metric, unit):
    X, y = make_sample(200)
    model = PCAKernelRegressor(n_components, metric=metric, **params).fit(X, y)
    bandwidth, expected = model.bandwidth_, model.predict(X)
    moved = unit * X + 5000 * unit
    assert_allclose(model.fit(moved, y).predict(moved), expected, atol=1e-6)
    if bandwidth is not None and model.metric_ is None:
        assert model.bandwidth_ / unit == pytest.approx(bandwidth)


def test_units_of_y_do_not_matter():
    X, y = make_sample(300)
    Y = np.column_stack([y, X[:, 2] ** 2])
    expected = PCAKernelRegressor().fit(X, Y).predict(X)
    for scale, offset in [(1, 1e9), ([1e-170, 1e170], 0)]:
        model = PCAKernelRegressor().fit(X, Y * scale + offset)
        assert_allclose((model.predict(X) - offset) / scale, expected, atol=1e-4)


def test_row_order_threads_and_repetition_do_not_matter():
    X, y = make_sample(1200)
    rng = np.random.default_rng(1)
    counts = rng.integers(3, size=1200)
    weighted = PCAKernelRegressor(n_threads=2).fit(X, np.where(counts, y, 1e6), counts)
    rows = rng.permutation(np.repeat(np.arange(1200), counts))
    repeated = PCAKernelRegressor(n_threads=1).fit(X[rows], y[rows])
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-8)


@pytest.mark.parametrize("on_empty", ["nearest", "nan", "zero", "raise"])
def test_empty_balls_do_not_favor_a_radius(on_empty):
    X, y = make_sample(300, noise=0)
    model = PCAKernelRegressor(2, bandwidth=[1e-6, 5.0], degree=0, on_empty=on_empty).fit(X, y)
    assert model.bandwidth_ == 5
    if on_empty != "nearest":
        model = PCAKernelRegressor(on_empty=on_empty).fit(X, y)
        assert model.n_neighbors_ is None
        assert np.mean(model.neighborhood(make_sample(500, seed=1)[0])["count"] == 0) < 0.05


@pytest.mark.parametrize("informative_count", [10, 45])
def test_euclidean_search_reaches_weak_components(informative_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 60)) * 0.93 ** np.arange(60)
    used = slice(9, 10) if informative_count == 10 else slice(informative_count)
    scores = PCAProjector(60).fit_transform(X)[:, used]
    model = PCAKernelRegressor(metric="euclidean").fit(X, (scores / scores.std(axis=0)).sum(axis=1))
    assert model.n_components_ >= informative_count


def test_tie_goes_to_simpler_model():
    X = make_sample(50)[0]
    model = PCAKernelRegressor([1, 2, 3], n_neighbors=[2, 5]).fit(X, np.full(50, 7.0))
    assert (model.n_components_, model.n_neighbors_, model.degree_) == (1, 5, 0)


def test_far_queries_stay_near_range_of_y():
    X, y = make_sample(300, noise=0)
    queries = np.concatenate([X[:20] * factor for factor in (10, 1e3, 1e6, 1e30)])
    predictions = PCAKernelRegressor().fit(X, y).predict(queries)
    assert np.abs(predictions - (y.max() + y.min()) / 2).max() <= 0.76 * np.ptp(y)


def test_search_on_large_data_scores_bounded_rows():
    (X, y), test = make_sample(60_000), make_sample(2000, seed=1)
    model = PCAKernelRegressor().fit(X, y)
    assert model.cv_results_["n_rows"].max() <= 8192
    assert compute_error(model, *test) < 0.3**2 * 1.08


def test_search_chooses_preprocessing_of_spectra():
    data, rng = make_spectra(260, grid=60, noise=0.01, random_state=0), np.random.default_rng(0)
    # Scatter scales each curve at random, which only normalisation removes.
    X, y = data.X * rng.lognormal(0, 0.5, (260, 1)), data.heights[:, 0] / data.heights.sum(axis=1)
    projector = PCAProjector(grid=data.grid, derivative="auto", normalize="auto")
    model = PCAKernelRegressor(projector=projector).fit(X[:200], y[:200])
    assert len(set(model.cv_results_["metric"])) > 6
    assert model.projector_.derivative in (0, 1, 2) and model.projector_.normalize in (None, "snv")
    plain = PCAKernelRegressor(projector=PCAProjector(grid=data.grid), metric="euclidean")
    assert compute_error(model, X[200:], y[200:]) < compute_error(
        plain.fit(X[:200], y[:200]), X[200:], y[200:]
    )
    reproduced = PCAKernelRegressor(**model.best_params_).fit(X[:200], y[:200])
    assert_allclose(reproduced.predict(X[200:]), model.predict(X[200:]), atol=1e-8)


@pytest.mark.parametrize("estimator_class", [PCAKernelRegressor, PCAKernelClassifier])
def test_search_is_periodic(estimator_class):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(0, 24, 900), rng.normal(0, 1000, 900)])
    y = np.cos(X[:, 0] * np.pi / 12) + X[:, 1] / 2000 > 0.5
    model = estimator_class(None, period=[24, np.inf]).fit(X[:600], y[:600])
    assert_allclose(model.predict(np.add(X[600:], [48, 0])), model.predict(X[600:]), atol=1e-6)
    assert model.score(X[600:], y[600:]) > 0.85
    with pytest.raises(ValueError, match=r"period.*metric"):
        estimator_class(None, period=24, metric="learned").fit(X, y)


def test_projector_knows_column_names():
    X, y = make_sample(50)
    model = PCAKernelRegressor(2, bandwidth=1).fit(pd.DataFrame(X, columns=list("abcdef")), y)
    assert_array_equal(model.projector_.feature_names_in_, list("abcdef"))
