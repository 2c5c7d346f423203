"""NaN, masked entries and nulls are unobserved: scores come from the observed entries."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from pcakernel_fast import FixedProjector, PCAProjector
from pcakernel_fast.projection.imputer import Imputer
from projection_oracle import compute_subspace_distance

GRID = np.linspace(0, 1, 60)


def make_curves(row_count, noise=0.0, seed=0):
    """Return smooth curves of rank 5."""
    rng = np.random.default_rng(seed)
    basis = np.sin(np.pi * np.outer(np.arange(1, 6), GRID))
    curves = (rng.normal(size=(row_count, 5)) / np.arange(1, 6)) @ basis + 3 * GRID
    return curves + noise * rng.normal(size=curves.shape)


def add_gaps(curves, length=12):
    """Return `curves` with a run of NaN in every row."""
    starts = np.random.default_rng(1).integers(-length, curves.shape[1], (len(curves), 1))
    offsets = np.arange(curves.shape[1]) - starts
    return np.where((offsets >= 0) & (offsets < length), np.nan, curves)


@given(
    column_count=st.integers(2, 40), rank=st.integers(1, 20), fraction=st.sampled_from([0.1, 0.8])
)
def test_imputer_gives_conditional_moments(column_count, rank, fraction):
    rng = np.random.default_rng([column_count, rank])
    axes, noise = rng.normal(size=(rank, column_count)), rng.uniform(0.1, 2, column_count)
    covariance, mean = axes.T @ axes + np.diag(noise), rng.normal(size=column_count)
    imputer = Imputer(mean, covariance.diagonal(), axes, np.r_[np.ones(rank), 0], rank)
    rows = rng.normal(size=(40, column_count))
    rows[rng.random(rows.shape) < fraction] = np.nan
    filled, variances = rows.copy(), np.zeros_like(rows)
    imputer.fill_rows(filled, 2, variances)
    for row, actual, variance in zip(rows, filled, variances, strict=True):
        missing, observed = np.isnan(row), ~np.isnan(row)
        cross = covariance[observed][:, missing]
        slopes = np.linalg.solve(covariance[observed][:, observed], cross)
        assert_allclose(actual[missing], mean[missing] + (row - mean)[observed] @ slopes, atol=1e-9)
        assert_allclose(variance[missing], covariance.diagonal()[missing] - (cross * slopes).sum(0))
        assert_array_equal(actual[observed], row[observed])


@pytest.mark.parametrize("has_training_gaps", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grid": GRID, "whiten": True},
        {"center": False},
        {"derivative": 1, "smoothing": 0.02},
        {"normalize": "snv"},
        {"metric": np.linspace(1, 3, 60)},
        {"metric": np.random.default_rng(2).normal(size=(60, 8))},
    ],
)
def test_curves_with_gaps_keep_their_scores(options, has_training_gaps):
    training, queries = make_curves(300, 1e-3), make_curves(50, 1e-3, seed=3)
    expected = PCAProjector(2, **options).fit(training).transform(queries)
    projector = PCAProjector(2, **options).fit(
        add_gaps(training) if has_training_gaps else training
    )
    actual = projector.transform(add_gaps(queries))
    assert (
        np.abs(actual * np.sign(actual[0] / expected[0]) - expected).max() < 0.02 * expected.std()
    )


@pytest.mark.parametrize("shape", [(400, 10), (400, 100), (120, 600)])
def test_low_rank_matrix_is_recovered(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])) + 100
    expected = PCAProjector(3).fit(X)
    actual = PCAProjector(3).fit(np.where(rng.random(shape) < 0.2, np.nan, X))
    assert compute_subspace_distance(actual.components_, expected.components_) < 1e-3
    assert_allclose(actual.eigenvalues_, expected.eigenvalues_, rtol=1e-2)


def test_independent_columns_gain_no_correlation():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((2000, 10)) < 0.4, np.nan, rng.normal(size=(2000, 10)))
    assert PCAProjector(1).fit(X).eigenvalues_[0] < 1


@pytest.mark.parametrize("grid", [None, GRID**2])
def test_fixed_projector_fits_observed_entries_by_least_squares(grid):
    curves = make_curves(20, 0.1)
    basis = PCAProjector(3, grid=grid).fit(curves).components_
    roots = np.ones(60) if grid is None else np.sqrt(np.convolve(np.diff(grid), [0.5, 0.5]))
    rows = add_gaps(curves)
    projector = FixedProjector(basis, GRID, grid=grid).fit(rows)
    scores, residuals = projector.transform(rows), projector.residual(rows)
    for row, score, residual in zip(rows, scores, residuals, strict=True):
        observed = ~np.isnan(row)
        solution = np.linalg.lstsq((basis * roots).T[observed], ((row - GRID) * roots)[observed])
        assert_allclose(score, solution[0], atol=1e-5)
        assert_allclose(residual**2, solution[1], rtol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: np.ma.masked_array(np.nan_to_num(X, nan=np.inf), np.isnan(X)),
        lambda X: list(np.ma.masked_array(np.nan_to_num(X).astype(int), np.isnan(X))),
        lambda X: np.where(np.isnan(X), None, X).tolist(),
        lambda X: np.where(np.isnan(X), pd.NA, X),
        lambda X: pd.DataFrame(np.where(np.isnan(X), pd.NA, X)),
        lambda X: pd.DataFrame(X).astype("Int64"),
        lambda X: pd.DataFrame(X).astype("float64[pyarrow]"),
        lambda X: pl.DataFrame(X).fill_nan(None).cast(pl.Int32),
        lambda X: pa.Table.from_pandas(pd.DataFrame(X)),
        lambda X: np.asfortranarray(X, ">f4"),
        csr_array,
    ],
)
def test_every_notation_gives_the_same_result(convert):
    X = add_gaps(np.round(10 * make_curves(40)))
    expected = PCAProjector(3).fit_transform(X)
    assert_allclose(PCAProjector(3).fit_transform(convert(X)), expected, atol=1e-8)


def test_scores_do_not_depend_on_the_batch_and_survive_pickling():
    X = add_gaps(make_curves(100, 0.1))
    original, projector = X.copy(), PCAProjector(3).fit(X)
    scores = projector.transform(X)
    assert_array_equal(pickle.loads(pickle.dumps(projector)).transform(X[7:8]), scores[7:8])
    assert_allclose(scores.var(axis=0), projector.eigenvalues_)
    assert_array_equal(X, original)


def test_whole_weights_repeat_incomplete_rows():
    X, counts = add_gaps(make_curves(240, 0.1)), np.arange(240) % 3
    weighted = PCAProjector(3).fit(X, sample_weight=counts)
    repeated = PCAProjector(3).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-7)


@pytest.mark.parametrize("row_count", [1, 2, 30])
def test_empty_rows_and_columns(row_count):
    X = make_curves(row_count)
    X[:, 4], X[:, 5] = np.nan, 7.0
    X[1:2] = np.nan
    projector = PCAProjector(2).fit(X)
    assert_allclose(projector.transform(np.full((1, 60), np.nan)), 0, atol=1e-2)
    assert_allclose(projector.mean_[4:6], [0, 7])
    assert not PCAProjector().fit_transform(np.full((row_count, 3), np.nan)).any()


def test_partial_fit_imputes_each_batch():
    X = make_curves(400, 1e-3)
    projector = PCAProjector(2)
    for batch in np.split(add_gaps(X), 2):
        projector.partial_fit(batch)
    assert_allclose(projector.transform(add_gaps(X)), PCAProjector(2).fit_transform(X), atol=0.1)


@pytest.mark.parametrize("row_count", [1, 100])
def test_partial_fit_imputes_a_column_that_a_batch_lacks(row_count):
    X = make_curves(200 + row_count) + 100
    batch = np.where(np.arange(60) == 30, np.nan, X[200:])
    assert_allclose(PCAProjector(2).partial_fit(X[:200]).partial_fit(batch).mean_, X.mean(axis=0))
    with pytest.raises(ValueError, match="index 30 is all NaN"):
        PCAProjector(2).partial_fit(batch)


def test_rare_values_outside_the_row_sample_do_not_dominate():
    rng = np.random.default_rng(0)
    rare = (rng.random((4000, 200)) < 5e-4) * 1.0
    X = np.c_[make_curves(4000, 0.1), rare]
    incomplete = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    expected = PCAProjector(2).fit_transform(X)
    assert np.abs(PCAProjector(2).fit_transform(incomplete) - expected).max() < expected.std() / 4
