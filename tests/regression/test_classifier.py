"""Labels, class weights and valid probabilities."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import log_loss, roc_auc_score

from pcakernel_fast import PCAKernelClassifier

X, LABELS = make_blobs([100, 40, 10], n_features=4, cluster_std=5, random_state=0)


def test_digits():
    X, y = load_digits(return_X_y=True)
    assert PCAKernelClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.97


@pytest.mark.parametrize(
    "wrap", [np.array, list, pd.Series, pd.Categorical, pl.Series, lambda y: y.astype(object)]
)
def test_labels_may_be_strings(wrap):
    names = np.array(["ash", "elm", "oak"])
    expected = PCAKernelClassifier().fit(X, LABELS)
    model = PCAKernelClassifier().fit(X, wrap(names[LABELS]))
    assert_array_equal(model.predict(X), names[expected.predict(X)])
    assert_array_equal(model.loo_predict(), names[expected.loo_predict()])


@pytest.mark.parametrize(
    "y",
    [
        [0, 1, np.nan],
        ["a", "b", None],
        ["a", "b", np.nan],
        pd.array(["a", "b", pd.NA]),
        pd.array([0, 1, pd.NA]),
        np.array(["a", 1, 2], dtype=object),
        np.ma.masked_equal([0, 1, 2], 2),
        [0.5, 1.5, 2.5],
        [[0, 1], [1, 0], [1, 1]],
        [0, 1],
    ],
)
def test_bad_labels_are_refused(y):
    with pytest.raises(ValueError, match=r"\by\b|label"):
        PCAKernelClassifier().fit(X[:3], y)


@pytest.mark.parametrize("on_empty", ["nearest", "zero"])
@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
@pytest.mark.parametrize("degree", [0, 1])
def test_probabilities_are_valid(on_empty, kernel, degree):
    model = PCAKernelClassifier(
        3, bandwidth=5, degree=degree, ridge=0, kernel=kernel, on_empty=on_empty
    )
    probabilities = model.fit(X, LABELS).predict_proba(np.concatenate([X, 3 * X, 1e6 * X]))
    assert probabilities.min() >= 0 and probabilities.max() <= 1
    assert_allclose(probabilities.sum(axis=1), 1)


def test_nan_has_no_label():
    model = PCAKernelClassifier(3, bandwidth=5, on_empty="nan").fit(X, LABELS)
    assert np.isnan(model.predict_proba(X[:1] + 1e3)).all()
    with pytest.raises(ValueError, match="on_empty"):
        model.predict(X[:1] + 1e3)


@pytest.mark.parametrize(
    ("class_weight", "factors"),
    [("balanced", [1, 2.5, 10]), ({2: 4}, [1, 1, 4]), ({0: 1, 1: 0, 2: 1}, [1, 0, 1])],
)
def test_class_weights_are_sample_weights(class_weight, factors):
    model = PCAKernelClassifier(class_weight=class_weight).fit(X, LABELS)
    expected = PCAKernelClassifier().fit(X, LABELS, np.array(factors)[LABELS])
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("bad", ["even", [1, 2, 3], {0: -1}, {0: np.nan}, {"oak": 2}])
def test_bad_class_weights_are_refused(bad):
    with pytest.raises(ValueError, match="class_weight"):
        PCAKernelClassifier(class_weight=bad).fit(X, LABELS)


def test_class_of_weight_zero_keeps_its_column():
    for params in ({}, dict(n_components=2, bandwidth=9.0)):
        model = PCAKernelClassifier(**params).fit(X, LABELS, sample_weight=LABELS != 1)
        assert_array_equal(model.classes_, [0, 1, 2])
        assert_array_equal(model.predict_proba(X)[:, 1], 0)


def test_probabilities_are_calibrated_and_reproducible():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(5000, 4))
    expected = np.exp(3 * np.sin(X @ rng.normal(size=(4, 5)) / 2))
    expected /= expected.sum(axis=1, keepdims=True)
    y = np.argmax(expected.cumsum(axis=1) > rng.random((5000, 1)), axis=1)
    model = PCAKernelClassifier().fit(X[:1500], y[:1500])
    actual = model.predict_proba(X[1500:])
    assert actual.min() > 0
    assert log_loss(y[1500:], actual) < 1.12 * log_loss(y[1500:], expected[1500:])
    reproduced = PCAKernelClassifier(**model.best_params_).fit(X[:1500], y[:1500])
    assert_allclose(reproduced.predict_proba(X[1500:]), actual, atol=1e-9)
    uncalibrated = reproduced.set_params(calibration=None).fit(X[:1500], y[:1500])
    assert_array_equal(uncalibrated.predict(X[1500:]), model.predict(X[1500:]))


@pytest.mark.parametrize("calibration", ["platt", (1, 0.1), (0, 0.1, [1, 1, 1]), (1, 0.1, [1, 1])])
def test_invalid_calibration_is_refused(calibration):
    with pytest.raises(ValueError, match="calibration"):
        PCAKernelClassifier(calibration=calibration).fit(X, LABELS)


@pytest.mark.parametrize("center", [(0, 4.5, 0), (0, -3, 3)])
def test_separable_rare_class_is_predicted(center):
    def make_classes(row_count, rare_count):
        X = rng.normal(size=(row_count, 3))
        y = (X[:, 0] + 2 * rng.normal(size=row_count) > 0).astype(int)
        X[:rare_count], y[:rare_count] = center + 0.2 * rng.normal(size=(rare_count, 3)), 2
        return X, y

    rng = np.random.default_rng(5)
    model = PCAKernelClassifier().fit(*make_classes(6000, 12))
    assert model.score(*make_classes(300, 300)) > 0.9
    assert model.score(*make_classes(3000, 0)) > 0.61  # The Bayes accuracy is 0.648.


def test_overlapping_rare_class_is_ranked_near_bayes_bound():
    offset, test_y, deficits = np.array([0, 1.0, 0, 2.0]), np.repeat([0, 1], 1000), []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        y = (rng.random(3000) < 0.01).astype(int)
        X, test_X = (rng.normal(size=(len(one), 4)) + np.outer(one, offset) for one in (y, test_y))
        scores = PCAKernelClassifier().fit(X, y).predict_proba(test_X)[:, 1]
        deficits.append(roc_auc_score(test_y, test_X @ offset) - roc_auc_score(test_y, scores))
    assert np.mean(deficits) < 0.035


def test_many_classes_take_no_column_each_and_a_rare_one_is_kept():
    X = np.random.default_rng(0).uniform(size=(40_000, 2))
    y = (X[:, 0] * 37).astype(int) * 27 + (X[:, 1] * 27).astype(int)
    X[:3], y[:3] = 2 + X[:3] / 1000, 999
    tracemalloc.start()
    try:
        model = PCAKernelClassifier().fit(X, y)
        accuracy = model.score(X[:10_000], y[:10_000])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40_000 * 1000 * 8 / 2
    assert accuracy > 0.85
    probabilities = model.predict_proba(X[:3])
    assert probabilities.shape == (3, 1000)
    assert_array_equal(probabilities.argmax(axis=1), 999)
