"""Groups are inferred for near-duplicates and series, and for no independent rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import signal
from sklearn.metrics import adjusted_rand_score

from pcakernel_fast._training.dependence import infer_groups


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


def make_regression(rng, row_count, column_count=6):
    X = rng.normal(size=(row_count, column_count)) * 0.7 ** np.arange(column_count)
    return X, np.sin(2 * X[:, 0]) + 0.5 * rng.normal(size=row_count)


def make_series(rng, row_count, column_count, correlation):
    return signal.lfilter([1], [1, -correlation], rng.normal(size=(row_count, column_count)), 0)


def make_grid(*sizes):
    return np.indices(sizes).reshape(len(sizes), -1).T * 0.1


def make_clusters(rng, cluster_count, size, spread):
    labels = np.sort(rng.integers(cluster_count, size=cluster_count * size))
    return rng.normal(size=(cluster_count, 4))[labels] + rng.normal(0, spread, (len(labels), 4))


def rotate_columns(rng, X):
    return X @ np.linalg.qr(rng.normal(size=(X.shape[1],) * 2))[0]


@pytest.mark.parametrize("jitter", [1e-7, 1e-2])
@pytest.mark.parametrize(
    "sizes", [[2] * 300, [3] * 20, [20] * 100, np.arange(300) % 6 + 1, [1, 1, 1, 2] * 200]
)
def test_near_duplicates_are_grouped(rng, sizes, jitter):
    X, y = make_regression(rng, len(sizes))
    source = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = X[source] + jitter * rng.normal(size=(len(source), 6))
    for targets in (None, y[source], (y[source] > 0).astype(int)):
        assert adjusted_rand_score(infer_groups(X, targets), source) > 0.95


def test_targets_reveal_near_duplicates_in_one_column(rng):
    x, y = make_regression(rng, 300, 1)
    source = rng.permutation(np.arange(900) // 3)
    groups = infer_groups(x[source] + 3e-3 * rng.normal(size=(900, 1)), y[source])
    assert adjusted_rand_score(groups, source) > 0.8


def test_near_duplicates_are_found_in_a_large_table():
    rng = np.random.default_rng(0)
    source = rng.permutation(np.arange(40_000) // 2)
    X = rng.normal(size=(20_000, 3))[source] + 1e-5 * rng.normal(size=(40_000, 3))
    assert adjusted_rand_score(infer_groups(X), source) > 0.99


@pytest.mark.parametrize(
    ("column_count", "correlation", "noise"),
    [(8, 0.95, 0), (8, 0.7, 0), (1, 0.95, 0), (8, 0.98, 2), (5, 1, 0)],
)
def test_series_is_cut_into_contiguous_blocks(rng, column_count, correlation, noise):
    X = make_series(rng, 3000, column_count, correlation)
    groups = infer_groups(X + noise * rng.normal(size=X.shape))
    assert set(np.diff(groups)) == {0, 1}
    assert 100 <= np.bincount(groups).min() <= 300


def test_series_is_found_beside_a_timestamp_and_within_sorted_classes(rng):
    X, classes = make_series(rng, 3000, 4, 0.9), np.arange(3000) // 1000
    assert infer_groups(np.c_[1.7e9 + 60 * np.arange(3000), X]) is not None
    assert infer_groups(X + 30 * classes[:, None], classes) is not None


def test_repeated_rows_of_a_series_keep_their_blocks(rng):
    X = make_series(rng, 2000, 4, 0.9)
    source = np.repeat(np.arange(2000), rng.integers(1, 4, 2000))
    assert_array_equal(infer_groups(X[source]), infer_groups(X)[source])


@pytest.mark.parametrize("shape", [(20, 1), (200, 2), (1000, 1), (2000, 8)])
def test_sorted_independent_rows_have_no_groups(rng, shape):
    X, y = make_regression(rng, *shape)
    for order in (np.arange(len(y)), np.argsort(X[:, 0]), np.argsort(y)):
        assert infer_groups(rotate_columns(rng, X[order]), y[order]) is None


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda rng: make_clusters(rng, 8, 150, 0.01), id="large clusters"),
        pytest.param(lambda rng: make_clusters(rng, 40, 30, 0.02), id="small clusters"),
        pytest.param(lambda rng: make_grid(40, 40), id="grid"),
        pytest.param(lambda rng: make_grid(*[3] * 6), id="factorial design"),
        pytest.param(
            lambda rng: make_grid(15, 15).repeat(4, 0) + rng.normal(0, 1e-3, (900, 2)),
            id="jittered grid",
        ),
        pytest.param(lambda rng: rng.poisson(4, (1000, 3)), id="counts"),
        pytest.param(lambda rng: rng.standard_cauchy((500, 2)), id="heavy tails"),
        pytest.param(
            lambda rng: np.c_[rng.random(600), np.eye(60)[rng.integers(60, size=600)]], id="one-hot"
        ),
    ],
)
def test_clusters_and_designs_have_no_groups(rng, draw):
    X = rotate_columns(rng, draw(rng))
    assert infer_groups(X) is None
    assert infer_groups(X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=len(X))) is None


def test_explicit_groups_overrule_the_inference(rng):
    groups = np.arange(1000) % 7
    assert_array_equal(infer_groups(make_series(rng, 1000, 4, 0.9), None, groups), groups)


@pytest.mark.parametrize("name", ["energy", "airfoil", "gas", "letter", "pol"])
def test_shuffled_real_tables_have_no_groups(real_data, name):
    arrays = real_data(name)
    rows = np.random.default_rng(0).permutation(len(arrays["y"]))[:3000]
    X, y = arrays["X"][rows].astype(float), arrays["y"][rows]
    y = np.unique(y, return_inverse=True)[1] if name == "letter" else y.astype(float)
    assert infer_groups(X / X.std(axis=0), y) is None


def test_few_near_duplicates_in_a_real_table_group_few_rows(real_data):
    arrays = real_data("concrete")
    rows = np.random.default_rng(0).permutation(1030)[:700]
    X, y = arrays["X"][rows].astype(float), arrays["y"][rows].astype(float)
    groups = infer_groups(X / X.std(axis=0), y)
    assert groups is None or len(np.unique(groups)) > 550
