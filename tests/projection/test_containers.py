"""Data frames, third-party dtypes, and the scikit-learn conventions for columns and state."""

import pickle
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_array_equal

from pcakernel_fast import KernelTree, PCAKernelRegressor, PCAProjector, kernel_sum

X = np.round(np.random.default_rng(0).normal(size=(40, 3)) * [8, 4, 2])
NAMES = ["pressure", "altitude", "voltage"]
FRAME_TYPES = pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
ENTRY_POINTS = pytest.mark.parametrize(
    "call",
    [
        KernelTree,
        PCAProjector(1).fit,
        lambda X: PCAKernelRegressor(None, bandwidth=1.0).fit(X, np.arange(len(X))),
    ],
)


def make_columns(**replacements):
    return dict(zip(NAMES, X.T, strict=True)) | replacements


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "int4"])
def test_third_party_dtypes_are_converted(name):
    samples = X.clip(-7, 7).astype(getattr(ml_dtypes, name))
    values = samples.astype(np.float64)
    assert_array_equal(PCAProjector().fit_transform(samples), PCAProjector().fit_transform(values))
    assert_array_equal(kernel_sum(samples, samples, 3), kernel_sum(values, values, 3))


@FRAME_TYPES
def test_mixed_numeric_columns(make_frame):
    frame = make_frame(make_columns(pressure=X[:, 0].astype(np.int64), voltage=X[:, 2] > 0))
    expected = PCAProjector(2).fit_transform(np.c_[X[:, :2], X[:, 2] > 0])
    projector = PCAProjector(2).fit(frame)
    assert_array_equal(projector.transform(frame), expected)
    assert list(projector.feature_names_in_) == NAMES


@FRAME_TYPES
@ENTRY_POINTS
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["low", "high"] * 20, "'altitude' .* sklearn.preprocessing.OneHotEncoder"),
        (np.arange(40).astype("M8[ms]"), "'altitude' .* sklearn.preprocessing"),
        (2**53 + np.arange(40), r"'altitude' .* 2\*\*53"),
    ],
)
def test_errors_name_the_column(make_frame, call, values, message):
    with pytest.raises(ValueError, match=message):
        call(make_frame(make_columns(altitude=values)))


@FRAME_TYPES
@pytest.mark.parametrize("n_components", [None, 2])
def test_infinity_is_reported_with_its_column(make_frame, n_components):
    frame = make_frame(make_columns(altitude=np.r_[np.inf, np.zeros(39)]))
    model = PCAKernelRegressor(n_components, bandwidth=1.0).fit(make_frame(make_columns()), X[:, 0])
    for call in (model.predict, lambda rows: model.fit(rows, X[:, 0])):
        with pytest.raises(ValueError, match="infinity in column 'altitude'"):
            call(frame)


@ENTRY_POINTS
@pytest.mark.parametrize(
    ("container", "message"),
    [
        (pd.DataFrame({"level": pd.Categorical([1, 2, 1])}), "'level' .*OneHotEncoder"),
        (pd.DataFrame({"time": [2**53 + 1, None, 0]}, dtype="Int64"), r"'time' .* 2\*\*53"),
        (pd.DataFrame({"time": [2**53 + 1, 0, 1]}), r"'time' .* 2\*\*53"),
        (pd.DataFrame({"time": [2**70 + 1, 0, 1]}), r"'time' .* 2\*\*53"),
        ([[2**53 + 1, 0.5], [0, 1.5]], r"2\*\*53"),
        (np.array([[2**53 + 1], [0]], object), r"2\*\*53"),
        (pd.DataFrame({"mixed": [1.0, "a", 2]}), "'mixed'"),
        (pd.DataFrame({"phase": [1j, 0, 1]}), "'phase'"),
        (pl.DataFrame({"time": [2**70 + 1, 0, 1]}, {"time": pl.Int128}), r"'time' .* 2\*\*53"),
        (pl.DataFrame({"nested": [[1], [2], [3]]}), "'nested'"),
    ],
)
def test_library_specific_dtypes_are_rejected(call, container, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(container)


@pytest.mark.parametrize(
    "labels", [[850, 900, 950], [0.5, 1.5, 2.5], pd.date_range("2020", periods=3)]
)
def test_reordered_labels_that_are_not_strings_are_rejected(labels):
    frame = pd.DataFrame(X, columns=labels)
    projector = pickle.loads(pickle.dumps(PCAProjector(2).fit(frame)))
    assert_array_equal(projector.transform(frame), projector.transform(X))
    with pytest.raises(ValueError, match="same order"):
        projector.transform(frame.iloc[:, ::-1])
    assert projector.fit(X).transform(frame.iloc[:, ::-1]).shape == (40, 2)


@pytest.mark.parametrize("estimator", [PCAProjector(), PCAKernelRegressor(2, bandwidth=9.0)])
def test_metadata_requests_are_stored_without_scikit_learn_classes(estimator):
    with sklearn.config_context(enable_metadata_routing=True):
        stored = pickle.dumps(estimator.set_fit_request(sample_weight="exposure").fit(X, X[:, 0]))
        loaded = sklearn.clone(pickle.loads(stored))
        assert loaded.get_metadata_routing().fit.requests["sample_weight"] == "exposure"
    assert b"sklearn" not in stored


def test_sizeof_counts_the_fitted_arrays():
    rows = np.tile(X, (500, 1)) + np.linspace(0, 1, 20_000)[:, None]
    model = PCAKernelRegressor(2, bandwidth=1.0).fit(rows, rows[:, 0])
    assert 1 <= sys.getsizeof(model) / (8 * 3 * len(rows)) < 5
