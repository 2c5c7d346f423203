"""The density's contract as a scikit-learn estimator."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from pcakernel_fast import FixedProjector, PCAKernelDensity, PCAProjector
from pcakernel_fast.estimators import base

X = np.random.default_rng(0).integers(0, 200, (60, 4)).astype(float)
X.flags.writeable = False


@parametrize_with_checks([PCAKernelDensity()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_components", ["auto", None])
def test_any_form_of_input(n_components):
    expected = PCAKernelDensity(n_components).fit(X).score_samples(X)
    typed = [X.astype(dtype) for dtype in (">f8", "f2", "u1", object)]
    for form in [
        *typed,
        X.tolist(),
        sparse.csr_array(X),
        np.asfortranarray(X),
        pd.DataFrame(X),
        pl.DataFrame(X),
    ]:
        assert_allclose(
            PCAKernelDensity(n_components).fit(form).score_samples(form), expected, atol=1e-8
        )
    assert np.isfinite(PCAKernelDensity(n_components).fit(X > 99).score_samples(X > 99)).all()


@pytest.mark.parametrize("n_components", ["auto", None])
@pytest.mark.parametrize(
    "invalid",
    [
        np.where(X[3, 1] == X, np.nan, X),
        np.where(X[3, 1] == X, np.inf, X),
        np.ma.masked_equal(X, X[3, 1]),
        pd.DataFrame(X, dtype="Float64").mask(X[3, 1] == X),
        X + 1j,
        X[0],
        X * 1e300,
    ],
    ids=["nan", "inf", "masked", "NA", "complex", "1-D", "overflow"],
)
def test_invalid_rows_change_nothing(n_components, invalid):
    model = PCAKernelDensity(n_components).fit(X)
    before = pickle.dumps(model)
    for call in (model.fit, model.score_samples):
        with pytest.raises((ValueError, TypeError), match="X"):
            call(invalid)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", v) for v in (0, 1.5, True, "all", [1, 2], np.nan)],
        *[("bandwidth", v) for v in (0, np.inf, None, 1e200, "scott", [], [1, -1], [[1]])],
        *[("rtol", v) for v in (0, 1e-14, "0")],
        ("kernel", "round"),
        *[("metric", v) for v in ("learned", [1, 2], np.zeros(4))],
        ("projector", "pca"),
        ("n_threads", 0),
        ("verbose", "yes"),
    ],
)
def test_invalid_parameters_are_named(name, value):
    model = PCAKernelDensity(**{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.score_samples(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("sample_weight", v) for v in (np.zeros(60), -np.ones(60), np.ones(59), [np.nan] * 60)],
        *[("groups", [*range(59), last]) for last in (np.nan, None, pd.NA)],
        ("groups", np.arange(59)),
    ],
)
def test_invalid_fit_arguments_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        PCAKernelDensity().fit(X, **{name: value})


@pytest.mark.parametrize("projector", [PCAProjector(2), FixedProjector(np.eye(4)[:2])])
def test_a_projector_that_fixes_the_count(projector):
    assert PCAKernelDensity(2, projector=projector).fit(X).n_components_ == 2
    assert not hasattr(projector, "components_")
    for other in (3, 0.5, None):
        with pytest.raises(ValueError, match="n_components"):
            PCAKernelDensity(other, projector=projector).fit(X)


def test_feature_names():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = PCAKernelDensity().fit(frame)
    with pytest.raises(ValueError, match="feature names"):
        model.score_samples(frame[list("badc")])
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_an_interrupted_fit_changes_nothing(monkeypatch):
    model = PCAKernelDensity().fit(X)
    before = pickle.dumps(model)

    def raise_interrupt(self, **chosen):
        raise KeyboardInterrupt

    monkeypatch.setattr(base.KernelEstimator, "_build_best_params", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2])
    assert pickle.dumps(model) == before


def test_the_model_owns_its_state():
    rows, weights = X.copy(), np.arange(60.0)
    model = PCAKernelDensity(None).fit(rows, sample_weight=weights)
    expected = model.score_samples(X)
    rows[:] = weights[:] = 1
    assert_array_equal(model.set_params(kernel="gaussian").score_samples(X), expected)


def test_memory_mapped_model(tmp_path):
    model = PCAKernelDensity().fit(X)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.score_samples(X), model.score_samples(X))
    with pytest.raises(ValueError, match="format"):
        PCAKernelDensity().__setstate__({**model.__getstate__(), "_format": 10**6})


def test_batches_threads_and_progress(monkeypatch, capsys):
    model = PCAKernelDensity().fit(X)
    expected = model.score_samples(X)
    assert model.score_samples(X[:0]).shape == (0,)
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(model.score_samples, [X] * 8):
            assert_array_equal(scores, expected)
    assert not capsys.readouterr().err

    thread_count = threading.active_count()
    monkeypatch.setattr(base, "_BATCH_ENTRIES", 30)
    assert_allclose(PCAKernelDensity(verbose=True).fit(X).score_samples(X), expected)
    assert "60/60" in capsys.readouterr().err
    assert threading.active_count() == thread_count
