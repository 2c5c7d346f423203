"""Codes and mistyped values are extreme; heavy tails and subpopulations are not."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pcakernel_fast import PCAProjector
from pcakernel_fast._training.extreme_values import (
    AUTOMATIC_GAP_FACTOR,
    EXPLICIT_GAP_FACTOR,
    find_extreme_targets,
    find_training_limits,
    find_value_limits,
    fit_embedding_without_extremes,
)
from pcakernel_fast._training.training_set import check_training_set


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


def mark_extreme_cells(X, gap_factor=AUTOMATIC_GAP_FACTOR):
    limits = find_value_limits(X, gap_factor)
    is_extreme = (limits.lower > X) | (limits.upper < X)
    assert_array_equal(limits.has_extremes, is_extreme.any(axis=0))
    return is_extreme


@pytest.mark.parametrize("code", [-999, 1e30])
@pytest.mark.parametrize(("row_count", "fraction"), [(60, 0.05), (2000, 0.6), (50_000, 2e-5)])
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F")])
def test_codes_are_extreme(rng, code, row_count, fraction, dtype, order):
    X = np.c_[
        rng.normal(size=row_count),
        rng.uniform(20, 70, row_count),
        rng.integers(2, size=row_count),
        rng.integers(1, 6, row_count),
    ].astype(dtype, order=order)
    X[rng.random(X.shape) < 0.01] = np.nan
    is_code = rng.random(X.shape) < fraction
    X[is_code] = code
    assert_array_equal(mark_extreme_cells(X), is_code)


def test_scattered_and_nested_extreme_values(rng):
    X = rng.normal(size=(1000, 2))
    X[:10, 0], X[:10, 1] = 1e4 * np.arange(1, 11) ** 2, np.repeat([-999, 1e30], 5)
    assert_array_equal(mark_extreme_cells(X).sum(axis=0), [10, 10])


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda rng: rng.standard_cauchy(3000), id="Cauchy"),
        pytest.param(lambda rng: rng.lognormal(0, 2, 3000), id="lognormal"),
        pytest.param(lambda rng: rng.gamma(0.1, size=3000), id="pole"),
        pytest.param(lambda rng: 1e9 * rng.random(3000) * (rng.random(3000) < 0.02), id="zeros"),
        pytest.param(lambda rng: rng.choice([3, 40], 3000, p=[0.99, 0.01]), id="two values"),
        pytest.param(lambda rng: rng.choice([0, 1, 10, 100, 1000], 3000), id="doses"),
        pytest.param(lambda rng: rng.normal(500 * (np.arange(3000) < 12)), id="subpopulation"),
        pytest.param(lambda rng: np.full(3000, np.nan), id="unobserved"),
        pytest.param(lambda rng: np.full(3000, -1.7e18), id="constant"),
    ],
)
def test_ordinary_columns_have_no_extreme_cells(rng, draw):
    assert not mark_extreme_cells(np.c_[draw(rng), rng.normal(size=3000)]).any()


def test_rarely_lit_pixel_is_not_extreme(rng):
    X = rng.integers(256, size=(500, 20), dtype=np.uint8)
    X[:, 0] = np.append(rng.integers(3, size=499), 200)
    assert not mark_extreme_cells(X).any()


def test_explicit_gap_factor_marks_only_huge_values(rng):
    X = np.c_[rng.normal(size=(500, 2)), np.zeros(500)]
    X[0] = -999, 1e30, 1e30
    assert np.argwhere(mark_extreme_cells(X, EXPLICIT_GAP_FACTOR)).tolist() == [[0, 1], [0, 2]]


def test_limits_are_tight_only_for_columns_with_extreme_cells(rng):
    X = rng.normal(size=(500, 2))
    X[0, 0] = 1e30
    upper = find_value_limits(X, AUTOMATIC_GAP_FACTOR).upper
    assert upper[0] < 100 and 1e6 < upper[1] < 1e8


@pytest.mark.parametrize(
    ("row_count", "column_count", "error"),
    [(50, 1, 1e3), (1000, 1, 1.8), (2000, 8, 100), (30_000, 2, 1e4)],
)
def test_mistyped_target_is_replaced(rng, row_count, column_count, error):
    X = rng.uniform(0, 3, (row_count, column_count))
    y = np.sin(3 * X[:, 0]) + 0.1 * rng.normal(size=row_count)
    row = np.argmin(y)
    y[row] += error
    rows, replacements = find_extreme_targets(X, y)
    assert rows.tolist() == [row]
    assert_allclose(replacements, y[row] - error, atol=0.5 if column_count < 8 else 2)


def test_only_the_mistyped_output_of_a_group_is_replaced(rng):
    groups = np.arange(1500) // 5
    x = rng.random((300, 1))[groups] + 1e-6 * rng.normal(size=(1500, 1))
    y = rng.normal(size=(300, 2))[groups]
    y[:5, 1] = 999
    rows, replacements = find_extreme_targets(x, y, groups)
    assert rows.tolist() == [0, 1, 2, 3, 4]
    assert_array_equal(replacements[:, 0], y[:5, 0])
    assert np.abs(replacements[:, 1]).max() < 4


@pytest.mark.parametrize(
    "respond",
    [
        pytest.param(lambda rng, x: rng.standard_t(2, len(x)), id="heavy tails"),
        pytest.param(lambda rng, x: rng.lognormal(0, 1.5, len(x)), id="skewed"),
        pytest.param(
            lambda rng, x: rng.gamma(1, size=len(x)) * (rng.random(len(x)) < 0.01), id="0"
        ),
        pytest.param(lambda rng, x: 1.0 * (np.arange(len(x)) < 3), id="rare events"),
        pytest.param(lambda rng, x: (x > 0) + rng.normal(0, 0.01, len(x)), id="step"),
        pytest.param(lambda rng, x: x**3 + rng.normal(0, 0.01, len(x)), id="steep"),
        pytest.param(lambda rng, x: np.zeros(len(x)), id="constant"),
    ],
)
def test_ordinary_targets_are_kept(rng, respond):
    x = rng.normal(size=1500)
    assert len(find_extreme_targets(x[:, None], respond(rng, x))[0]) == 0


@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, partial(da.from_array, chunks=(700, 2))]
)
def test_limits_of_any_source_ignore_rows_of_zero_weight(rng, convert):
    X = rng.normal(size=(3000, 3)) * (rng.random((3000, 3)) < 0.5)
    X[1, 0], X[2, 1] = -999, 1e30
    training = check_training_set(convert(X), np.arange(3000) != 2, None)
    limits = find_training_limits(training, AUTOMATIC_GAP_FACTOR)
    expected = find_value_limits(np.delete(X, 2, axis=0), AUTOMATIC_GAP_FACTOR)
    assert limits.has_extremes.tolist() == [True, False, False]
    assert_allclose(limits.lower[0], expected.lower[0])


def test_extreme_rows_are_left_out_of_the_pca_only(rng):
    X = rng.normal(size=(300, 3)) * [3, 2, 1]
    X[0, 2], X[1, 1] = 1e30, 1e12
    embedding, scores = fit_embedding_without_extremes(check_training_set(X, None, None), 2)
    expected = PCAProjector(2).fit(X[2:])
    assert_allclose(embedding.projector.components_, expected.components_, atol=1e-9)
    assert_allclose(scores, expected.transform(X), rtol=1e-6, atol=1e-9)
