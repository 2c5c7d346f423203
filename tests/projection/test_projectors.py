"""The projectors as transformers: known answers, inputs of every kind, and stored state."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from pcakernel_fast import FixedProjector, PCAProjector
from projection_oracle import compute_svd_pca, make_samples

X = make_samples(50, 6, [5, 4, 3, 2, 1, 0.5])[0] + 10
PROJECTOR_TYPES = pytest.mark.parametrize(
    "make_projector",
    [lambda: PCAProjector(2), lambda: FixedProjector(np.eye(2, 6))],
    ids=["pca", "fixed"],
)


@estimator_checks.parametrize_with_checks([PCAProjector(), PCAProjector(2, whiten=True)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_scikit_learn_frame_checks(check):
    check("PCAProjector", PCAProjector(2))


def test_offset_float32():
    cross = np.tile([[3, 0], [-3, 0], [0, 1], [0, -1]], (25, 1))
    fitted = PCAProjector(2).fit((cross + 10_000).astype(np.float32))
    assert_allclose(fitted.eigenvalues_, [4.5, 0.5], rtol=1e-14)
    assert PCAProjector(0.9).fit(cross).n_components_ == 1


def test_three_rows_of_the_identity():
    scores = PCAProjector(3).fit_transform(np.eye(3, 1000))
    assert scores.shape == (3, 2)
    assert_allclose(np.linalg.norm(scores - np.roll(scores, 1, axis=0), axis=1), np.sqrt(2))


def test_residual_off_a_line():
    fitted = PCAProjector(1).fit(np.c_[np.linspace(-1, 1, 21), np.zeros(21)])
    assert_array_equal(fitted.residual([[0, 0], [0, 100]]), [0, 100])


def test_small_residual_of_a_large_sample():
    fitted = FixedProjector([[0.6, 0.8, 0]]).fit(np.ones((1, 3)))
    assert_allclose(fitted.residual([[3e4, 4e4, 1e-5]]), 1e-5, rtol=1e-9)


def test_canadian_temperatures(real_data):
    fitted = PCAProjector(1).fit(real_data("canadian_weather")["X"])
    assert np.sqrt(35 * fitted.eigenvalues_[0]) == pytest.approx(728.9945, abs=1e-4)


@pytest.mark.parametrize("whiten", [False, True])
def test_scores_reconstruction_and_residual(whiten):
    fitted = PCAProjector(3, whiten=whiten).fit(X)
    scores = fitted.transform(X)
    assert_allclose(scores.var(axis=0), 1 if whiten else [25, 16, 9])
    axes = compute_svd_pca(X)[2][:3]
    assert_allclose(fitted.inverse_transform(scores), (X - 10) @ axes.T @ axes + 10)
    assert_allclose(
        fitted.residual(X), np.linalg.norm(X - fitted.inverse_transform(scores), axis=1)
    )


@given(
    d=st.integers(1, 30) | st.integers(505, 1100), count=st.integers(1, 35), n=st.integers(1, 70)
)
def test_a_row_has_the_same_bits_in_any_batch(d, count, n):
    rng = np.random.default_rng([d, count])
    basis = np.linalg.qr(rng.standard_normal((d, count)))[0].T
    samples, mean = rng.standard_normal((n, d)), rng.standard_normal(d)
    fitted = FixedProjector(basis, mean).fit(samples)
    scores, residuals = fitted._subspace.project(samples, 3, residuals=True)
    assert_allclose(scores, (samples - mean) @ basis.T, atol=1e-12)
    assert_allclose(residuals, np.linalg.norm(samples - mean - scores @ basis, axis=1), atol=1e-12)
    single_row = fitted._subspace.project(np.asfortranarray(samples)[-1:], 1, residuals=True)
    assert_array_equal(single_row[0], scores[-1:])
    assert_array_equal(single_row[1], residuals[-1:])
    assert_array_equal(fitted._truncate(1).transform(samples), scores[:, :1])


def make_unaligned(values):
    record = np.zeros(values.shape, dtype="u1, f8")
    record["f1"] = values
    return record["f1"]


@pytest.mark.parametrize(
    "convert",
    [
        *(
            lambda a, t=t: a.astype(t)
            for t in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "g", "O"]
        ),
        *(lambda a, t=t: a.astype(t) for t in [">i2", ">u4", ">f2", ">f4", ">f8"]),
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        np.asfortranarray,
        np.ma.array,
        np.ndarray.tolist,
        make_unaligned,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).astype({0: "Int64", 1: "float32"}),
        pl.DataFrame,
    ],
)
def test_any_container_gives_the_same_bits(convert):
    clean = np.round(X * 4)
    expected = PCAProjector(3).fit_transform(clean)
    assert_array_equal(PCAProjector(3).fit_transform(convert(clean)), expected)


@pytest.mark.parametrize(
    "values",
    [
        np.array([[0, 1, 255]], dtype=np.uint8).view(bool),
        np.array([[-6e-8, 65504, -1.5]], dtype=np.float16),
        np.array([[-128, 127, -1]], dtype=np.int8),
        np.array([[2**64 - 2048, 2**63, 0]], dtype=np.uint64),
    ],
)
def test_extreme_values_of_a_dtype(values):
    assert_array_equal(FixedProjector(np.eye(3)).fit_transform(values), values.astype(float))


def replace_last_entry(value, dtype=float):
    invalid = X.astype(dtype)
    invalid[-1, -1] = value
    return invalid


@PROJECTOR_TYPES
@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (replace_last_entry(-np.inf, "f2"), "X contains infinity in column 5"),
        (np.where(np.eye(50, 6), np.nan, replace_last_entry(np.inf)), "X contains infinity"),
        (scipy.sparse.csr_array(replace_last_entry(np.inf)), "X contains infinity in column 5"),
        (X + 1j, "X must"),
        (X.astype(str), "X must"),
        (X.astype(int).astype("M8[s]"), "X must"),
        (X[0], "X must be a 2-D"),
        (X[None], "X must be a 2-D"),
    ],
)
def test_invalid_samples_leave_the_model_unchanged(make_projector, invalid, message):
    fitted = make_projector().fit(X)
    before = pickle.dumps(fitted)
    for method in (fitted.fit, fitted.transform, fitted.residual):
        with pytest.raises((ValueError, TypeError), match=message):
            method(invalid)
    assert pickle.dumps(fitted) == before


@PROJECTOR_TYPES
def test_shapes_and_order_of_calls(make_projector):
    with pytest.raises(NotFittedError):
        make_projector().residual(X)
    with pytest.raises(ValueError, match="0 samples"):
        make_projector().fit(X[:0])
    fitted = make_projector().fit(X)
    assert fitted.transform(X[:0]).shape == (0, 2)
    assert fitted.residual(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="5 features"):
        fitted.transform(X[:, :5])
    with pytest.raises(ValueError, match="6 columns"):
        fitted.inverse_transform(X)


@PROJECTOR_TYPES
def test_reordered_columns_are_rejected(make_projector):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    fitted = make_projector().set_output(transform="pandas").fit(frame)
    assert list(fitted.transform(frame)) == list(fitted.get_feature_names_out())
    with pytest.raises(ValueError, match="same order"):
        fitted.residual(frame[list("bacdef")])


@pytest.mark.parametrize("shape", [(50, 6), (3, 300)])
@pytest.mark.parametrize(("scale", "message"), [(1e-170, "too little"), (1e160, "too large")])
def test_variances_beyond_float64(shape, scale, message):
    with pytest.raises(ValueError, match=message):
        PCAProjector().fit(np.random.default_rng(0).random(shape) * scale)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_components", v) for v in (0, -1, 1.5, 0.0, np.nan, True, None, "auto", [2])),
        *(("derivative", v) for v in (3, -1, 1.0, None)),
        *(("smoothing", v) for v in (-1, np.nan, np.inf, "much", None)),
        ("center", "no"),
        ("whiten", None),
    ],
)
def test_invalid_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        PCAProjector(**{name: value}).fit(X)


@pytest.mark.parametrize(
    "weights", [np.zeros(50), -np.ones(50), np.ones(49), np.full(50, np.nan), np.ones((50, 1)), "a"]
)
def test_invalid_weights(weights):
    with pytest.raises((ValueError, TypeError), match="sample_weight"):
        PCAProjector().fit(X, sample_weight=weights)


@pytest.mark.parametrize("scale", [1, 1e-310, 1e307])
def test_whole_weights_repeat_rows_at_any_scale(scale):
    counts = np.arange(50) % 3
    extreme = np.where(counts[:, None] == 0, 1e300, X)
    weighted = PCAProjector(3).fit(extreme, sample_weight=counts * scale)
    repeated = PCAProjector(3).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-11)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"components": 2 * np.eye(2, 6)}, "orthonormal"),
        ({"components": np.eye(2, 6), "grid": np.arange(6)}, "orthonormal under"),
        ({"components": np.eye(2, 5)}, "components has 5"),
        ({"components": np.eye(6, 2)}, "components must have shape"),
        ({"components": np.full((1, 6), np.nan)}, "components"),
        ({"components": np.eye(2, 6), "mean": [0, 0]}, "mean"),
    ],
)
def test_invalid_fixed_basis(arguments, message):
    with pytest.raises(ValueError, match=message):
        FixedProjector(**arguments).fit(X)


def test_fixed_projector_keeps_its_own_copy():
    basis, mean = np.eye(2, 6), np.ones(6)
    fitted = FixedProjector(basis, mean).fit(X)
    basis[:], mean[:] = 0, 0
    assert_array_equal(fitted.transform(X), X[:, :2] - 1)


def test_truncation_equals_a_smaller_fit():
    truncated, small = PCAProjector(5).fit(X)._truncate(2), PCAProjector(2).fit(X)
    assert truncated.get_params() == small.get_params()
    assert truncated.eigengap_ == pytest.approx(small.eigengap_)
    assert_allclose(truncated.residual(X), small.residual(X))


@pytest.mark.parametrize(
    "projector", [PCAProjector(2), PCAProjector(2, derivative=1), FixedProjector(np.eye(2, 6))]
)
def test_joblib_round_trip_with_memory_maps(projector, tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    joblib.dump(projector.fit(mapped), tmp_path / "projector")
    loaded = joblib.load(tmp_path / "projector", mmap_mode="r")
    assert_array_equal(loaded.transform(mapped), projector.transform(X))
    assert_array_equal(loaded.residual(mapped), projector.residual(X))
    with pytest.raises(ValueError, match="upgrade"):
        loaded.__setstate__({**projector.__getstate__(), "_format": 999})
