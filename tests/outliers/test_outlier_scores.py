"""The rows that the outlier score ranks as abnormal, and the columns that it attributes it to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from pcakernel_fast import FixedProjector, PCAKernelOutlierDetector, PCAProjector
from pcakernel_fast.sums.kernels import NAMES


def draw_normal(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def test_scores_match_a_direct_computation():
    X, queries = draw_normal(80, 12), 2 * draw_normal(30, 12, 1)
    model = PCAKernelOutlierDetector(projector=FixedProjector(np.eye(12)[:3]), n_neighbors=6).fit(X)

    def compute_sizes(rows, skip):
        distances = cdist(rows[:, :3], X[:, :3])
        nearest = distances.argsort(axis=1)[:, skip : skip + 6]
        distances = np.take_along_axis(distances, nearest, axis=1)
        weights = 1 - (distances / (1.05 * distances[:, -1:])) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        margins = distances[:, -1:] - distances
        return (
            (weights * distances).sum(axis=1),
            margins / margins.sum(axis=1, keepdims=True),
            nearest,
        )

    reference_sizes = compute_sizes(X, 1)[0]
    query_sizes, weights, nearest = compute_sizes(queries, 0)
    isolation = query_sizes / np.sqrt(
        np.prod((reference_sizes / np.median(reference_sizes))[nearest] ** weights, axis=1)
    )
    expected = -np.log(np.hypot(isolation, np.linalg.norm(queries[:, 3:], axis=1)))
    assert_allclose(model.score_samples(queries), expected, atol=1e-5)


@pytest.mark.parametrize("n_components", [1, "auto"])
def test_point_off_a_line_is_an_outlier(n_components):
    line = np.column_stack([np.linspace(-1, 1, 21), np.zeros(21)])
    model = PCAKernelOutlierDetector(n_components).fit(line)
    assert model.predict([[0, 0], [0.33, 0], [0, 100], [0, 0.05]]).tolist() == [1, 1, -1, -1]


@pytest.mark.parametrize("kernel", NAMES)
def test_scores_are_finite_and_decrease_with_distance(kernel):
    X = draw_normal(300, 5) * [5, 3, 0.1, 0.1, 0.1]
    model = PCAKernelOutlierDetector(2, kernel=kernel).fit(X)
    assert np.isfinite(model.score_samples(X)).all()
    for direction in [*np.eye(5), *draw_normal(5, 5)]:
        scores = model.score_samples(
            np.outer(np.append(np.arange(20, 100, 0.2), np.geomspace(100, 1e30)), direction)
        )
        assert np.isfinite(scores).all()
        assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("column_count", [10, 60])
def test_small_residual_from_a_low_noise_subspace_is_flagged(column_count):
    basis = np.linalg.qr(draw_normal(column_count, column_count))[0]
    X = 10 * draw_normal(700, 4, 1) @ basis[:4] + 0.01 * draw_normal(700, column_count, 2)
    model = PCAKernelOutlierDetector().fit(X[:500])
    assert (model.predict(X[500:] + 0.5 * basis[5]) == -1).all()


def test_sparse_cluster_is_not_an_outlier_as_a_whole():
    X = np.vstack([0.1 * draw_normal(500, 2), 20 + draw_normal(500, 2, 1)])
    assert PCAKernelOutlierDetector().fit(X).predict([[20, 20], [0, 1]]).tolist() == [1, -1]


@pytest.mark.parametrize("extreme", [1e4, 1e30])
def test_extreme_outlier_does_not_mask_a_moderate_one(extreme):
    X = draw_normal(300, 4) * [10, 10, 1, 1]
    X[0], X[1] = [extreme, 0, 0, 0], [0, 0, 0, 12]
    assert PCAKernelOutlierDetector().fit_predict(X)[:2].tolist() == [-1, -1]


@pytest.mark.parametrize(("scale", "shift"), [(0.001, 5), (1e-170, 0), (1e100, 0)])
def test_units_and_row_order_do_not_matter(scale, shift):
    X, queries = draw_normal(120, 40), draw_normal(50, 40, 1)
    model = PCAKernelOutlierDetector("auto" if scale > 1e-150 else None)
    expected = model.fit(X).decision_function(queries)
    transformed = model.fit(X[::-1] * scale + shift)
    assert_allclose(transformed.decision_function(queries * scale + shift), expected, atol=1e-6)


def test_weights_shape_the_density():
    X = np.vstack([draw_normal(200, 2), draw_normal(200, 2) + np.array([20, 0])])
    model = PCAKernelOutlierDetector().fit(X, sample_weight=np.repeat([1, 0.01], 200))
    heavy, light = model.score_samples([[0, 0], [20, 0]])
    assert heavy > light + 0.5


def test_constant_rows_are_inliers():
    model = PCAKernelOutlierDetector().fit(np.full((40, 3), 0.1))
    assert model.predict([[0.1, 0.1, 0.1], [0.1, 0.1, 0.2]]).tolist() == [1, -1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_components": None},
        {"n_components": 0.8, "n_neighbors": 1},
        {"n_components": 200},
        {"projector": PCAProjector(3, whiten=True)},
        {"projector": PCAProjector(grid=np.linspace(0, 1, 80) ** 2)},
    ],
)
def test_best_params_give_the_same_model(settings):
    X = draw_normal(60, 80).cumsum(axis=1)
    model = PCAKernelOutlierDetector(**settings).fit(X[:50])
    refitted = PCAKernelOutlierDetector(**model.best_params_).fit(X[:50])
    assert_allclose(refitted.decision_function(X[50:]), model.decision_function(X[50:]), atol=1e-6)


@pytest.mark.parametrize(
    ("column_count", "code", "count"),
    [(1, -999, 50), (8, -999, 50), (8, 1e30, 3), (8, 1e30, 55), (4, -6, 40), (100, -20, 30)],
)
def test_shared_code_is_flagged_and_masks_no_other_outlier(column_count, code, count):
    X = draw_normal(1000, column_count)
    X[:count, 0] = code
    model = PCAKernelOutlierDetector()
    assert (model.fit_predict(X)[:count] == -1).all()
    queries = draw_normal(20, column_count, 1)
    queries[:, 0] = code
    assert (model.predict(queries) == -1).all()
    queries[:, 0] = 15
    assert model.p_values(queries).max() < (count + 10) / 1000


def test_tight_cluster_of_outliers_is_flagged():
    X = draw_normal(1000, 5)
    X[:45] = 4 + 0.01 * X[:45]
    assert (PCAKernelOutlierDetector().fit_predict(X)[:45] == -1).all()


def test_frequent_code_is_an_unobserved_cell():
    X, queries = draw_normal(500, 4), draw_normal(50, 4, 1)
    X[::4, 0] = queries[::4, 0] = np.nan
    expected = PCAKernelOutlierDetector().fit(X).decision_function(queries)
    model = PCAKernelOutlierDetector().fit(np.nan_to_num(X, nan=-999))
    assert_allclose(model.decision_function(np.nan_to_num(queries, nan=-999)), expected, atol=1e-6)


@pytest.mark.parametrize("count", [2, 10, 45])
@pytest.mark.parametrize("other_column_count", [0, 3, 30])
def test_rare_value_of_a_two_valued_column_is_flagged(count, other_column_count):
    X = np.c_[np.where(np.arange(1000) < count, 40, 3), 1e4 * draw_normal(1000, other_column_count)]
    labels = PCAKernelOutlierDetector().fit_predict(X)
    assert (labels[:count] == -1).all()
    assert np.count_nonzero(labels == -1) == (50 if other_column_count else count)


def test_fault_in_a_small_unit_is_flagged_beside_a_timestamp():
    X = np.c_[1.7e9 + 60 * np.arange(1200), 20 + 0.1 * draw_normal(1200, 3)]
    is_training = np.arange(1200) % 6 > 0
    faulty = X[~is_training] + [0, 0, 1, 0]
    model = PCAKernelOutlierDetector().fit(X[is_training])
    assert (model.predict(faulty) == -1).all()
    assert (model.compute_feature_contributions(faulty).argmax(axis=1) == 2).all()


def test_automatic_metric_is_euclidean_for_a_shared_unit_or_explicit_settings():
    curves, table = draw_normal(200, 50).cumsum(axis=1), draw_normal(200, 50) * np.tile([1, 9], 25)
    counts = np.random.default_rng(0).poisson(1 / np.arange(1, 51), (200, 50))
    for X in (curves, counts, draw_normal(200, 5)):
        assert PCAKernelOutlierDetector().fit(X).metric_ is None
    assert PCAKernelOutlierDetector(3).fit(table).metric_ is None
    assert_allclose(PCAKernelOutlierDetector().fit(table).metric_ * table.std(axis=0), 1, rtol=0.15)


@pytest.mark.parametrize("n_components", [None, 2])
@pytest.mark.parametrize("metric", [np.array([1, 5, 0.1, 2]), draw_normal(4, 3)])
def test_metric_equals_transformed_rows(n_components, metric):
    X, queries = draw_normal(150, 4), draw_normal(30, 4, 1)
    matrix = np.diag(metric) if metric.ndim == 1 else metric
    expected = PCAKernelOutlierDetector(n_components, metric="euclidean").fit(X @ matrix)
    model = PCAKernelOutlierDetector(n_components, metric=metric).fit(X)
    assert_allclose(model.decision_function(queries), expected.decision_function(queries @ matrix))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_components": None},
        {"n_components": 3},
        {"n_components": None, "metric": np.eye(40) + 0.01 * draw_normal(40, 40)},
        {"metric": np.eye(40) + 0.01 * draw_normal(40, 40)},
        {"projector": PCAProjector(5, whiten=True)},
        {"projector": PCAProjector(grid=np.linspace(0, 1, 40), normalize="snv")},
        {"projector": PCAProjector(grid=np.linspace(0, 1, 40), derivative=1)},
    ],
)
def test_contributions_locate_a_spike(settings):
    basis = np.cos(np.outer(np.arange(1, 4), np.linspace(0, 3, 40)))
    X = draw_normal(320, 3) @ basis + 0.01 * draw_normal(320, 40, 1)
    X[299:, 17] += 5
    X[-1, 30] = np.nan
    model = PCAKernelOutlierDetector(**settings).fit(X[:300])
    contributions = model.compute_feature_contributions(X)
    assert contributions.min() >= 0
    assert_allclose(contributions.sum(axis=1), 1)
    tolerance = 3 if getattr(model.projector, "derivative", 0) else 0
    assert np.abs(contributions[299:].argmax(axis=1) - 17).max() <= tolerance
    assert contributions[-1, 30] == 0


def test_contributions_of_a_row_between_clusters_and_of_a_constant_row():
    X = 0.1 * draw_normal(400, 3)
    X[:, 1] += np.arange(400) % 2
    model = PCAKernelOutlierDetector(metric="euclidean").fit(X)
    assert model.compute_feature_contributions([[0, 0.5, 0]])[0, 1] > 0.9
    assert_allclose(model.fit(np.ones((20, 3))).compute_feature_contributions([[1, 1, 1]]), 1 / 3)
