"""The regressor's and classifier's contract with scikit-learn, and unusual input."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from pcakernel_fast import FixedProjector, PCAKernelClassifier, PCAKernelRegressor, PCAProjector

X = np.random.default_rng(0).integers(-9, 10, size=(80, 4)) / 4
Y = (X[:, 0] + X[:, 1] > 0).astype(int)

both_estimators = pytest.mark.parametrize(
    "estimator_class", [PCAKernelRegressor, PCAKernelClassifier]
)


def compute_outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@parametrize_with_checks([PCAKernelRegressor(), PCAKernelClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@both_estimators
@pytest.mark.parametrize("params", [dict(bandwidth=1.0), dict(n_neighbors=6, degree=0)])
def test_whole_weights_equal_repeated_rows(estimator_class, params):
    for estimator, check in estimator_checks_generator(estimator_class(2, **params)):
        if "sample_weight_equivalence" in repr(check):
            check(estimator)


@both_estimators
def test_pipelines_and_parallel_model_selection(estimator_class):
    pipeline = make_pipeline(StandardScaler(), estimator_class())
    scores = cross_val_score(pipeline, X, Y, cv=3, n_jobs=2)
    assert_allclose(scores, cross_val_score(pipeline, X, Y, cv=3))
    search = GridSearchCV(
        estimator_class(projector=PCAProjector()), {"projector__whiten": [False, True]}, cv=2
    )
    assert search.set_params(n_jobs=2).fit(X, Y).best_score_ > 0.5


@both_estimators
def test_pickles_hold_plain_data(estimator_class, tmp_path):
    model = estimator_class().fit(X, Y, np.arange(80) % 3, np.arange(80) // 2)
    assert b"Tree" not in pickle.dumps(model)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(compute_outputs(loaded, X), compute_outputs(model, X))
    assert_array_equal(loaded.loo_predict(), model.loo_predict())


def test_queries_from_many_threads_agree_and_change_nothing():
    model = PCAKernelRegressor().fit(X, Y)
    before = pickle.dumps(model)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.predict_interval, [X] * 8))
    assert_array_equal(results, [results[0]] * 8)
    assert pickle.dumps(model) == before


@both_estimators
@pytest.mark.parametrize("n_components", ["auto", None])
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float16),
    ],
)
def test_any_container_gives_the_same_model(estimator_class, n_components, convert):
    expected = compute_outputs(estimator_class(n_components).fit(X, Y), X)
    model = estimator_class(n_components).fit(convert(X), Y.tolist())
    assert_allclose(compute_outputs(model, convert(X)), expected, atol=1e-8)


@both_estimators
def test_the_model_does_not_share_the_callers_arrays(estimator_class):
    rows, y, weights = X.copy(), Y.astype(float), np.linspace(0.5, 1, 80)
    model = estimator_class(None).fit(rows, y, weights)
    expected = compute_outputs(model, X)
    rows[:], y[:], weights[:] = 0, 0, 1
    assert_array_equal(compute_outputs(pickle.loads(pickle.dumps(model)), X), expected)


@both_estimators
@pytest.mark.parametrize(
    "params", [{}, dict(degree=1), dict(kernel="gaussian"), dict(n_neighbors=1)]
)
@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X[:1], [1]),
        (X[:2], [0, 1]),
        (X[[0, 0]], [1, 1]),
        (np.ones((80, 3)), Y),
        (X, np.ones(80)),
        (X > 0, Y > 0),
        (np.vstack([X, np.full(4, 1e30)]), [*Y, 1]),
    ],
)
def test_degenerate_data(estimator_class, params, rows, y):
    model = estimator_class(**params).fit(rows, y)
    actual = compute_outputs(model, rows)
    assert -0.25 <= actual.min() <= actual.max() <= 1.25
    assert np.isfinite(pd.DataFrame(model.neighborhood(rows))).all(axis=None)
    if np.ptp(np.array(y, dtype=float)) == 0:
        assert_array_equal(model.predict(rows), y)


@both_estimators
@pytest.mark.parametrize("params", [{}, dict(bandwidth=1.0), dict(n_neighbors=9, degree=1)])
def test_no_queries(estimator_class, params):
    model = estimator_class(**params).fit(X, np.arange(80) % 20)
    assert len(model.predict(X[:0])) == len(model.neighborhood(X[:0]).radius) == 0
    if estimator_class is PCAKernelRegressor:
        assert model.predict(X[:0], return_std=True)[1].shape == (0,)
        assert model.predict_interval(X[:0])[0].shape == (0,)
        assert model.predict_quantiles(X[:0], [0.1, 0.9]).shape == (0, 2)


@both_estimators
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("bandwidth", bad) for bad in (0, -1.0, np.nan, "wide", [], None)],
        *[("n_neighbors", bad) for bad in (0, 2.5, 81, [3, 81], "auto", True)],
        *[("degree", bad) for bad in (3, -1, 0.5, "linear", None)],
        *[("ridge", bad) for bad in (-1, np.inf, np.nan, "big", [])],
        *[("n_components", bad) for bad in (0, 1.5, "all")],
        *[("metric", bad) for bad in ("cosine", [1, 2], np.zeros(3))],
        *[("period", bad) for bad in (0, [1, 2], 6.0)],
        ("clean_data", "yes"),
        ("on_empty", "skip"),
        ("kernel", "box"),
        ("n_threads", 0),
    ],
)
def test_invalid_parameter_is_named_and_keeps_fitted_state(estimator_class, name, value):
    model = estimator_class(2, bandwidth=2.0).fit(X, Y)
    valid, expected = model.get_params(), compute_outputs(model, X)
    with pytest.raises((ValueError, TypeError), match=name):
        model.set_params(**{name: value}).fit(X[:, :3], 1 - Y)
    assert_array_equal(compute_outputs(model.set_params(**valid), X), expected)


@both_estimators
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sample_weight", np.zeros(80)),
        ("sample_weight", -np.ones(80)),
        ("groups", np.zeros(80)),
        ("groups", np.arange(79)),
        ("y", np.ma.masked_equal(Y, 0)),
        ("y", pd.array([pd.NA, *Y[1:]])),
        ("y", Y[1:]),
        ("y", 1),
        ("X", np.where(X == 0, np.inf, X)),
    ],
)
def test_invalid_data_are_named(estimator_class, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        estimator_class().fit(**{"X": X, "y": Y, name: value})


@both_estimators
def test_reordered_columns_and_unfitted_use_are_refused(estimator_class):
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="order"):
        estimator_class().fit(frame, Y).predict(frame[list("badc")])
    with pytest.raises(NotFittedError):
        estimator_class().loo_predict()


def test_a_projector_fixes_the_count():
    basis = FixedProjector(np.eye(4)[:2])
    model = PCAKernelRegressor(n_neighbors=[5, 20], projector=basis).fit(X, Y)
    assert model.n_components_ == 2
    expected = PCAKernelRegressor(**model.best_params_ | {"projector": None, "n_components": None})
    assert_allclose(model.predict(X), expected.fit(X[:, :2], Y).predict(X[:, :2]))


def test_very_wide_rows_limit_the_degree():
    wide = np.random.default_rng(0).normal(size=(20, 600))
    assert PCAKernelRegressor(None, metric="euclidean").fit(wide, wide[:, 0]).degree_ == 0
    with pytest.raises(ValueError, match="degree"):
        PCAKernelRegressor(None, metric="euclidean", degree=1).fit(wide, wide[:, 0])
    with pytest.raises(ValueError, match="degree=2 take at most 30"):
        PCAKernelRegressor(None, bandwidth=9, degree=2, ridge=1).fit(wide[:, :31], wide[:, 0])


def test_progress_shows_only_when_asked(capsys):
    PCAKernelRegressor().fit(X, Y).predict(X)
    assert capsys.readouterr() == ("", "")
    PCAKernelRegressor(verbose=True).fit(X, Y).predict(X)
    shown = capsys.readouterr().err
    assert "fit" in shown and "predict" in shown
