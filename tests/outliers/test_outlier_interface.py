"""The detector as a scikit-learn estimator: input forms, validation and state."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from pcakernel_fast import FixedProjector, PCAKernelOutlierDetector, PCAProjector

X = np.random.default_rng(0).integers(0, [200, 200, 20, 5], (60, 4)).astype(float)
X.flags.writeable = False
METHODS = ["score_samples", "p_values", "predict", "compute_feature_contributions"]


def compute_outputs(model, rows):
    return np.column_stack([np.asarray(getattr(model, name)(rows)) for name in METHODS])


@parametrize_with_checks([PCAKernelOutlierDetector()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_components", ["auto", 2, None])
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(">f8"),
        lambda X: X.astype("f2"),
        lambda X: X.astype("u1"),
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        pytest.param(pl.DataFrame, marks=pytest.mark.filterwarnings("ignore:X does not have")),
        sparse.csr_array,
        sparse.coo_matrix,
        lambda X: da.from_array(X, chunks=(25, 2)),
    ],
)
def test_every_input_form_gives_the_same_model(n_components, convert):
    expected = compute_outputs(PCAKernelOutlierDetector(n_components).fit(X[:50]), X)
    model = PCAKernelOutlierDetector(n_components).fit(convert(X[:50]))
    assert_allclose(compute_outputs(model, convert(X)), expected, atol=1e-7)
    assert_allclose(compute_outputs(model, X), expected, atol=1e-7)


def test_masked_entries_and_pandas_na_are_nan():
    is_missing = X % 17 == 3
    rows = np.where(is_missing, np.nan, X)
    expected = compute_outputs(PCAKernelOutlierDetector().fit(rows), rows)
    for form in (
        np.ma.array(X, mask=is_missing),
        pd.DataFrame(X, dtype="Float64").mask(is_missing),
    ):
        assert_allclose(compute_outputs(PCAKernelOutlierDetector().fit(form), form), expected)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**32),
    table=st.sampled_from([(1, 0, -999), (1, 9, 0), (3, 9, np.nan), (3, 9, -999), (40, 9, 0)]),
    has_groups=st.booleans(),
    n_components=st.sampled_from(["auto", 2, None]),
)
def test_whole_weights_equal_repeated_rows(seed, table, has_groups, n_components):
    rng, (column_count, decimals, cell) = np.random.default_rng(seed), table
    rows = rng.normal(size=(90, column_count)).round(decimals) * rng.integers(1, 9, column_count)
    rows[rng.integers(90, size=2), 0] = cell
    counts, groups = rng.integers(4, size=80), rng.integers(12, size=80)
    # On a lattice, a projection's rounding error would select among tied neighbors.
    model = PCAKernelOutlierDetector(n_components if decimals else None)
    weighted, repeated = (
        model.fit(
            rows[indices], sample_weight=weights, groups=groups[indices] if has_groups else None
        ).decision_function(rows)
        for indices, weights in [(np.arange(80), counts), (np.repeat(np.arange(80), counts), None)]
    )
    assert_allclose(weighted, repeated, atol=1e-6)


@pytest.mark.parametrize("n_components", ["auto", None])
@pytest.mark.parametrize(
    "invalid",
    [np.where(X[3, 1] == X, np.inf, X), X + 1j, X[0], X * 1e300],
    ids=["infinity", "complex", "1-D", "overflow"],
)
def test_invalid_rows_leave_the_model_unchanged(n_components, invalid):
    model = PCAKernelOutlierDetector(n_components).fit(X)
    before = pickle.dumps(model)
    for call in (model.fit, model.score_samples, model.compute_feature_contributions):
        with pytest.raises((ValueError, TypeError), match="X"):
            call(invalid)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in (0, 1.5, True, "all", [1, 2], np.nan)],
        *[("contamination", value) for value in (0, 0.6, "auto", 5e-324)],
        *[("n_neighbors", value) for value in (0, 60, 2.5, None, [3])],
        *[("metric", value) for value in ("learned", "cosine", [1, 2], [1, 1, 1, np.nan])],
        ("kernel", "round"),
        ("projector", "pca"),
        ("n_threads", 0),
        ("verbose", "yes"),
    ],
)
def test_invalid_parameters_are_named(name, value):
    model = PCAKernelOutlierDetector(**{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.score_samples(X)


@pytest.mark.parametrize("projector", [PCAProjector(2), FixedProjector(np.eye(4)[:2])])
def test_projector_fixes_the_component_count(projector):
    assert PCAKernelOutlierDetector(projector=projector).fit(X).n_components_ == 2
    with pytest.raises(ValueError, match="n_components"):
        PCAKernelOutlierDetector(3, projector=projector).fit(X)


@pytest.mark.parametrize("shape", [(300, 6), (1000, 1100)])
def test_best_params_reproduce_an_automatic_model_with_a_code(shape):
    rows = np.random.default_rng(0).normal(size=shape) * np.resize([1, 100], shape[1])
    rows[:9, 0] = -999
    model = PCAKernelOutlierDetector().fit(rows)
    refitted = PCAKernelOutlierDetector(**model.best_params_).fit(rows)
    assert_allclose(refitted.left_out_scores_, model.left_out_scores_)


def test_model_owns_its_state():
    rows, weights = X.copy(), np.arange(60.0)
    model = PCAKernelOutlierDetector(None, metric="euclidean").fit(rows, sample_weight=weights)
    expected = compute_outputs(model, X + 1)
    rows[:] = weights[:] = 1
    assert_array_equal(compute_outputs(model.set_params(kernel="gaussian"), X + 1), expected)


def test_empty_concurrent_and_verbose_calls(capsys):
    model = PCAKernelOutlierDetector().fit(X[:50])
    expected = compute_outputs(model, X)
    assert compute_outputs(model, X[:0]).shape == (0, 7)
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(compute_outputs, [model] * 8, [X] * 8):
            assert_array_equal(outputs, expected)
    assert not capsys.readouterr().err
    assert_array_equal(compute_outputs(model.set_params(verbose=True).fit(X[:50]), X), expected)
    assert "60/60" in capsys.readouterr().err
