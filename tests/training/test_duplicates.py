"""Equal rows collapse into records, which are copies or values that recur by nature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pcakernel_fast._training.duplicates import (
    collapse_duplicates,
    join_copies,
    label_equal_rows,
    split_records,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def is_same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def label_copies(scores, targets=None, groups=None):
    return join_copies(collapse_duplicates(scores, targets), groups)


@pytest.mark.parametrize("scale", [1e-170, 1.0, 1e30, [1e18, 1e-3, 1.0]])
def test_labels_are_lexicographic_ranks_in_any_units(rng, scale):
    rows = rng.integers(-3, 4, (2000, 3))
    expected = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    assert_array_equal(label_equal_rows(rows * np.array(scale)), expected)


def test_labels_tolerate_only_rounding_error():
    rows = np.array([[1.0, 2.0], [np.nextafter(1, 2), 2.0], [1 + 1e-9, 2.0], [1e30, 0], [1e30, 1]])
    assert label_equal_rows(rows).tolist() == [0, 0, 1, 2, 3]


@given(st.integers(0, 2**32), st.integers(1, 80), st.sampled_from([0, 1, 6]), st.booleans())
def test_whole_weights_equal_shuffled_repeated_rows(seed, row_count, decimals, has_targets):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(row_count, 2)).round(decimals), rng.normal(size=row_count).round()
    counts = rng.integers(1, 12, row_count)
    source = rng.permutation(np.repeat(np.arange(row_count), counts))
    weighted = collapse_duplicates(X, y if has_targets else None, counts.astype(float))
    repeated = collapse_duplicates(X[source], y[source] if has_targets else None)
    assert_array_equal(weighted.labels[source], repeated.labels)
    assert_array_equal(weighted.weights, repeated.weights)
    assert_array_equal(weighted.observation_weights, repeated.observation_weights)


@pytest.mark.parametrize(
    "counts",
    [[2] * 100, [3] * 100, np.arange(400) % 20 + 1, [9] + [10] * 399, [25] * 100, [4] * 16],
)
def test_repeated_continuous_rows_are_copies(rng, counts):
    X, y = rng.normal(size=(len(counts), 2)), rng.normal(size=len(counts))
    source = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    for targets in (None, y[source], (y[source] > 0).astype(int)):
        assert is_same_partition(label_copies(X[source], targets), source)


@pytest.mark.parametrize("column_count", [1, 3])
@pytest.mark.parametrize("counts", [[1, 100], [700, 1300]])
def test_large_whole_weights_on_continuous_rows_are_copies(rng, counts, column_count):
    X, weights = rng.normal(size=(400, column_count)), np.repeat(counts, [300, 100]).astype(float)
    assert not collapse_duplicates(X, None, weights).is_recurring.any()


@pytest.mark.parametrize("value_count", [2, 10, 100])
def test_few_values_with_large_counts_recur(rng, value_count):
    x = rng.integers(value_count, size=(2000, 1)).astype(float)
    for y in (None, x[:, 0] % 2, rng.integers(2, size=2000), rng.normal(size=2000)):
        assert label_copies(x, y) is None


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda rng: rng.poisson(4, (1000, 3)) @ rng.normal(size=(3, 3)), id="counts"),
        pytest.param(lambda rng: rng.integers(2, size=(40, 5)) * 1.0, id="binary"),
        pytest.param(lambda rng: rng.normal(size=(1000, 1)).round(2), id="rounded"),
        pytest.param(lambda rng: np.log(rng.lognormal(3, 0.7, (3000, 1)).round()), id="log counts"),
    ],
)
@pytest.mark.parametrize("repetitions", [1, 3])
def test_lattice_values_recur_once_for_each_repetition_of_the_table(rng, draw, repetitions):
    records = collapse_duplicates(np.tile(draw(rng), (repetitions, 1)))
    assert records.is_recurring.any()
    assert_allclose(records.observation_weights, repetitions)


def test_bootstrap_sample_of_a_sparse_lattice_is_copies(rng):
    source = rng.integers(1000, size=1000)
    assert is_same_partition(label_copies(rng.integers(9, size=(1000, 8))[source] * 1.0), source)


def test_oversampled_class_is_copies(rng):
    source = np.append(np.arange(20).repeat(49), np.arange(20, 1000))
    X = rng.normal(size=(1000, 2))
    assert is_same_partition(label_copies(X[source], (source < 20).astype(int)), source)


def test_point_mass_among_distinct_rows_recurs(rng):
    X = rng.normal(size=(1000, 2))
    X[:100] = 0
    assert label_copies(X, X[:, 0]) is None


def test_uniform_design_recurs_unless_continuous_targets_repeat(rng):
    source = np.repeat(np.arange(100), 10)
    x = 0.1 * source[:, None]
    assert label_copies(x, rng.integers(3, size=100)[source]) is None
    assert label_copies(x, rng.normal(size=1000)) is None
    assert is_same_partition(label_copies(x, rng.normal(size=100)[source]), source)


def test_copies_join_groups():
    x = np.append(np.arange(39.0) ** 3, 0)[:, None]
    groups = np.arange(40) // 4
    assert is_same_partition(label_copies(x, None, groups), groups % 9)
    assert_array_equal(label_copies(x[:39], None, groups[:39]), groups[:39])


def test_recurring_record_splits_by_group():
    x, groups = np.arange(60.0)[:, None] % 2, np.arange(60) // 20
    records = split_records(collapse_duplicates(x), groups)
    assert groups[records.rows].tolist() == [0, 1, 2, 0, 1, 2]
    assert records.weights.tolist() == [10] * 6
    assert records.observation_weights.tolist() == [1] * 6
