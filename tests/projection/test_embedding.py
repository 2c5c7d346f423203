"""The training set and the embedding that the four estimators share."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

from pcakernel_fast import FixedProjector, PCAKernelRegressor, PCAProjector
from pcakernel_fast._training.embedding import Embedding, fit_embedding
from pcakernel_fast._training.training_set import check_training_set
from pcakernel_fast.estimators.parameters import check_candidates, resolve_metric
from projection_oracle import compute_subspace_distance, make_samples

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 6)) @ RNG.normal(size=(6, 6)) + 5
METRICS = [None, RNG.uniform(1, 2, 6), RNG.normal(size=(6, 4))]
LIMITS = (np.array([1, -50, -50, -50, -50, -50.0]), np.full(6, 50.0))


@pytest.mark.parametrize(
    ("sample_weight", "counts", "weights"),
    [
        (None, None, None),
        ([3, 3, 3], [3, 3, 3], None),
        ([4, 0, 1], [4, 1], [1, 0.25]),
        ([0.5, 0, 2], None, [0.25, 1]),
    ],
)
def test_whole_weights_are_kept_as_counts(sample_weight, counts, weights):
    training = check_training_set(X[:3], sample_weight, None)
    assert_array_equal(training.counts, counts)
    assert_array_equal(training.weights, weights)


@given(
    convert=st.sampled_from([np.asarray, csr_array]),
    limits=st.sampled_from([None, LIMITS]),
    weights=st.sampled_from([np.ones(200), np.arange(200) % 4 * 1e300]),
)
def test_column_spreads_use_the_observed_cells(convert, limits, weights):
    rows = np.where(X > 7, np.nan, np.where(X < 4, 0, X))
    rows[:, 3], rows[:, 4], rows[:, 5] = 0, 0.1, 1e9 * (limits is None) + X[:, 5]
    training = check_training_set(convert(rows), weights, None).with_limits(limits)
    masked = np.ma.masked_where(np.isnan(rows) | (limits is not None and rows < LIMITS[0]), rows)
    means = np.ma.average(masked, 0, weights / weights.max())
    expected = np.sqrt(np.ma.average((masked - means) ** 2, 0, weights / weights.max()))
    expected[3:5] = 1, 0.1
    assert_allclose(training.compute_column_spreads(), expected, rtol=1e-9)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n_components", [None, 3])
def test_scores_are_the_linear_map_and_invert(n_components, metric):
    embedding = fit_embedding(check_training_set(X, None, None), n_components, metric=metric)
    embedding = Embedding.from_state(embedding.to_state())
    scores = embedding.transform(X, None)
    assert_allclose(scores, (X - (X.mean(0) if n_components else 0)) @ embedding.linear_map)
    assert_allclose(embedding.transform(embedding.inverse_transform(scores), 1), scores, atol=1e-9)
    assert_allclose(embedding.truncate(2).transform(X, None), scores[:, :2], rtol=1e-15)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("projector", [None, PCAProjector(normalize="snv")])
def test_gradients_match_finite_differences(projector, metric):
    embedding = fit_embedding(check_training_set(X, None, None), projector and 3, projector, metric)
    rows, count = X[:5], embedding.n_components
    gradients = embedding.pull_back_gradients(rows, np.tile(np.eye(count), (5, 1, 1)))
    for column, step in enumerate(1e-5 * np.eye(6)):
        difference = embedding.transform(rows + step, 1) - embedding.transform(rows - step, 1)
        assert_allclose(gradients[:, :, column], difference / 2e-5, atol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("derivative", [0, 1])
def test_metric_map_reproduces_the_scores_as_a_metric(derivative, metric):
    training = check_training_set(X, None, None)
    template = PCAProjector(grid=np.arange(6) ** 2, derivative=derivative, whiten=True)
    first = fit_embedding(training, 3, template, metric)
    second = fit_embedding(training, 3, template.set_params(whiten=False), first.metric_map)
    assert_allclose(pdist(second.transform(X, 1)), pdist(first.transform(X, 1)))


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("n_components", [None, 3])
def test_cells_outside_the_limits_are_unobserved(n_components, convert):
    rows = X.copy()
    rows[::9, 2], rows[::11, 0] = 1e30, 0
    incomplete = np.where((rows < LIMITS[0]) | (rows > LIMITS[1]), np.nan, rows)
    expected = fit_embedding(check_training_set(incomplete, None, None), n_components)
    training = check_training_set(convert(rows), None, None).with_limits(LIMITS)
    embedding = fit_embedding(training, n_components)
    assert_allclose(embedding.transform(training.source, 2), expected.transform(incomplete, 1))
    assert np.abs(embedding.with_limits(None).transform(rows[9:10], 1)).max() > 1e20
    with pytest.raises(ValueError, match="infinity in column 2"):
        embedding.transform(np.where(rows > 1e20, np.inf, rows), 1)


def test_column_without_observations_is_ignored_in_queries():
    rows = np.where(np.arange(6) == 2, np.nan, X)
    embedding = fit_embedding(check_training_set(rows, None, None), None)
    assert_array_equal(embedding.transform(X, 1), embedding.transform(rows, 1))


def test_truncation_imputes_like_a_smaller_fit():
    rows = make_samples(300, 40, 0.9 ** np.arange(40))[0]
    training, queries = check_training_set(rows, None, None), np.where(rows > 0.5, np.nan, rows)
    actual = fit_embedding(training, 32).truncate(3).transform(queries, 1)
    assert_allclose(actual, fit_embedding(training, 3).transform(queries, 1), atol=1e-9)


@pytest.mark.parametrize("excluded", [None, np.arange(200) < 50])
def test_column_moments_after_a_pca_describe_all_rows(excluded):
    training = check_training_set(X, None, None)
    fit_embedding(training, 2, metric=METRICS[1], excluded=excluded)
    assert ("column_moments" in vars(training.completion)) == (excluded is None)
    assert_allclose(training.compute_column_moments(), (X.mean(axis=0), X.var(axis=0)))


def test_complete_rows_are_not_copied():
    training = check_training_set(X, None, None).with_limits((np.full(6, -99), np.full(6, 99)))
    assert training.complete_source is training.source
    assert np.shares_memory(fit_embedding(training, None).transform(X, 1), X)


def test_pass_limit_finds_a_separated_subspace():
    rows, axes = make_samples(300, 500, np.r_[9, 8, 7, np.linspace(1, 0.9, 280)])
    embedding = fit_embedding(check_training_set(rows, None, None), 8, max_passes=3)
    assert compute_subspace_distance(embedding.projector.components_[:3], axes[:3]) < 1e-2


def test_sparse_rows_without_a_projection_have_a_size_limit():
    with pytest.raises(ValueError, match=r"n_components=None .* sparse X"):
        fit_embedding(check_training_set(csr_array((10**5, 10**4)), None, None), None)


def resolve_regressor_metric(metric="auto", supervised=True, **options):
    estimator = PCAKernelRegressor(**options)
    estimator.metric = metric
    return resolve_metric(estimator, check_training_set(X, None, None), supervised=supervised)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "auto"),
        ({"n_components": None}, "auto"),
        ({"projector": PCAProjector(derivative=1)}, "auto"),
        ({"n_components": 2}, None),
        ({"bandwidth": 0.5}, None),
        ({"bandwidth": np.ones(3)}, None),
        ({"n_neighbors": 5}, None),
        ({"projector": PCAProjector(2)}, None),
        ({"projector": PCAProjector(metric=np.ones(6))}, None),
        ({"projector": FixedProjector(np.eye(2, 6))}, None),
        ({"metric": "euclidean"}, None),
        ({"metric": "learned", "bandwidth": 0.5}, "learned"),
    ],
)
def test_data_choose_the_metric_only_at_the_defaults(options, expected):
    assert resolve_regressor_metric(**options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "cosine"}, "metric must be"),
        ({"metric": "learned", "supervised": False}, "needs y"),
        ({"metric": "standardized", "projector": FixedProjector(np.eye(6))}, "metric .* projector"),
        ({"metric": np.ones(6), "projector": PCAProjector(metric=np.ones(6))}, "projector.metric"),
    ],
)
def test_invalid_metrics_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        resolve_regressor_metric(**options)


@pytest.mark.parametrize("size", [10**9, 10**30])
def test_huge_candidate_range_is_rejected_without_iteration(size):
    with pytest.raises(ValueError, match="n_neighbors must list at most"):
        check_candidates(range(1, size), "n_neighbors", lambda *_: pytest.fail("iterated"))
