"""Sparse and incomplete samples through the estimators' shared fit and query paths."""

import multiprocessing
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.base import clone

import pcakernel_fast as pk
from pcakernel_fast.estimators.progress import ProgressBar

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 6)) * (RNG.random((200, 6)) < 0.6) * 0.8 ** np.arange(6)
INCOMPLETE = np.where(RNG.random(X.shape) < 0.05, np.nan, X)
Y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=200)
CASES = {
    "regressor": (pk.PCAKernelRegressor(), Y, "predict"),
    "classifier": (pk.PCAKernelClassifier(), Y > 0, "predict_proba"),
    "density": (pk.PCAKernelDensity(), None, "score_samples"),
    "detector": (pk.PCAKernelOutlierDetector(), None, "score_samples"),
}


@pytest.mark.parametrize("options", [{}, {"n_components": 3, "metric": "standardized"}])
@pytest.mark.parametrize("name", CASES)
def test_sparse_samples_give_the_dense_result(name, options):
    template, y, method = CASES[name]
    rows = X if name == "density" else INCOMPLETE
    model, targets = clone(template).set_params(**options), None if y is None else y[:150]
    expected, actual = (
        getattr(model.fit(samples[:150], targets), method)(samples[150:])
        for samples in (rows, scipy.sparse.csr_array(rows))
    )
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["regressor", "density", "detector"])
def test_wide_sparse_samples_are_not_densified(name):
    template, y, method = CASES[name]
    rows = scipy.sparse.random_array((4000, 10_000), density=0.002, format="csr", rng=0)
    rows.data /= 1 + rows.indices
    targets = None if y is None else np.resize(y, 4000)
    tracemalloc.start()
    getattr(clone(template).fit(rows, targets), method)(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 4000 * 10_000


def test_density_rejects_nan_in_fit_and_in_queries():
    model = pk.PCAKernelDensity(2, bandwidth=1.0).fit(X)
    for method in (model.fit, model.score_samples):
        with pytest.raises(ValueError, match="NaN in column 0"):
            method(INCOMPLETE)


def test_progress_bars_create_no_multiprocessing_lock(monkeypatch, capsys):
    monkeypatch.setattr(multiprocessing, "RLock", lambda: pytest.fail("fixes the start method"))
    pk.PCAKernelRegressor(2, bandwidth=1.0, verbose=True).fit(X, Y).predict(X)
    assert "predict" in capsys.readouterr().err
    assert not hasattr(ProgressBar.get_lock(), "mp_lock")
