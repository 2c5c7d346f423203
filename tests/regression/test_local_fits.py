"""Predictions, probabilities and the search's errors against a direct computation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from local_oracle import compute_probabilities, compute_smoother_matrices
from pcakernel_fast import Kernel, PCAKernelClassifier, PCAKernelRegressor, PCAProjector
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.smoother import Smoother
from pcakernel_fast._local_regression.targets import Targets

KERNELS = [
    "naive", "epanechnikov", "biweight", "triangular", "tricube", "cosine", "gaussian", "matern32"
]  # fmt: skip


@settings(max_examples=80)
@given(
    seed=st.integers(0, 1000),
    dim=st.sampled_from([1, 2, 3, 5, 8, 9, 17]),
    kernel=st.sampled_from(KERNELS),
    degree=st.sampled_from([0, 1, 2]),
    ridge=st.sampled_from([1e-3, 1.0]),
    n_neighbors=st.sampled_from([None, 1, 5, 90]),
    has_bandwidth=st.booleans(),
    class_count=st.sampled_from([2, 30]),
    geometry=st.sampled_from(["plain", "diagonal", "matrix", "periodic"]),
)
def test_combined_options_match_least_squares(
    seed, dim, kernel, degree, ridge, n_neighbors, has_bandwidth, class_count, geometry
):
    rng = np.random.default_rng(seed)
    X, queries = rng.normal(size=(120, dim)), rng.normal(size=(10, dim))
    y, labels = rng.normal(size=(120, 2)), rng.integers(class_count, size=120)
    weights = rng.uniform(0.1, 1, 120)
    bandwidth = 0.9 * np.sqrt(dim) if has_bandwidth or n_neighbors is None else None
    options = dict(kernel=kernel, degree=degree, ridge=ridge, n_neighbors=n_neighbors)
    metric, matrix, period, scaled_period = "euclidean", np.eye(dim), None, None
    if geometry == "matrix":
        metric = matrix = rng.normal(size=(dim, 1 + dim // 2)) / np.sqrt(dim)
    elif geometry != "plain":
        metric = rng.uniform(0.5, 2, dim)
        matrix = np.diag(metric)
    if geometry == "periodic":
        period = np.where(np.arange(dim) % 2, np.inf, 2.5)
        scaled_period = period * metric
    estimates, slopes = compute_smoother_matrices(
        X @ matrix, queries @ matrix, weights, bandwidth=bandwidth, period=scaled_period, **options
    )

    options |= dict(bandwidth=bandwidth, metric=metric, period=period)
    regressor = PCAKernelRegressor(None, **options).fit(X, y, weights)
    assert_allclose(regressor.predict(queries), estimates @ y, atol=1e-6)
    names = ["estimates", "variance_factors"]
    results = regressor._regression_.model.fit_at(Queries(queries @ matrix), None, names)
    assert_allclose(results["variance_factors"], np.square(estimates).sum(axis=1), rtol=1e-5)
    if degree and ridge < 1:
        expected = np.einsum("ca,man,nk->mkc", matrix, slopes, y)
        assert_allclose(regressor.predict_gradient(queries), expected, rtol=1e-5, atol=1e-5)
    classifier = PCAKernelClassifier(None, **options).fit(X, labels, weights)
    expected = compute_probabilities(estimates, labels)
    assert_allclose(classifier.predict_proba(queries), expected, atol=1e-6)


@given(seed=st.integers(0, 1000), degree=st.sampled_from([0, 1, 2]), has_nan=st.booleans())
def test_left_out_fits_on_scores_match_least_squares(seed, degree, has_nan):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 7)), rng.normal(size=80)
    X[rng.random(X.shape) < 0.05 * has_nan] = np.nan
    weights, groups = rng.uniform(0.1, 1, 80), rng.integers(25, size=80)
    options = dict(kernel="biweight", degree=degree, ridge=0.01, n_neighbors=30)
    model = PCAKernelRegressor(2, metric="standardized", **options).fit(X, y, weights, groups)
    scores = PCAProjector(2, metric=model.metric_).fit(X, sample_weight=weights).transform(X)
    expected = compute_smoother_matrices(scores, scores, weights, groups=groups, **options)[0] @ y
    assert_allclose(model.loo_predict(), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", ["naive", "epanechnikov", "gaussian"])
@pytest.mark.parametrize("class_count", [0, 3, 15])
@pytest.mark.parametrize("is_lattice", [False, True])
@pytest.mark.parametrize("radii", [dict(n_neighbors=[1, 4, 30]), dict(bandwidth=[0.7, 1.6, 50.0])])
def test_search_errors_match_least_squares(kernel, class_count, is_lattice, radii):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(90, 2)).astype(float) if is_lattice else rng.normal(size=(90, 9)) / 2
    weights, groups = rng.uniform(0.5, 1, 90), np.arange(90) // (1 + (class_count != 3))
    params = dict(kernel=kernel, ridge=[0.01, 1.0], **radii)
    if class_count:
        y, model = rng.permutation(90) % class_count, PCAKernelClassifier(None, **params)
    else:
        y, model = rng.normal(size=90), PCAKernelRegressor(None, clip=False, **params)
    table = pd.DataFrame(model.fit(X, y, weights, groups).cv_results_)

    assert len(table) == 9
    for row in table.astype(object).where(table.notna(), None).itertuples():
        matrix = compute_smoother_matrices(
            X, X, weights, kernel=kernel, degree=row.degree, ridge=row.ridge or 0, groups=groups,
            bandwidth=row.bandwidth, n_neighbors=row.n_neighbors and int(row.n_neighbors),
        )[0]  # fmt: skip
        if class_count:
            powers = compute_probabilities(matrix, y) ** np.array([1, 2, 4, 8])[:, None, None]
            powers /= powers.sum(axis=2, keepdims=True)
            errors = np.square(powers - np.eye(class_count)[y]).sum(axis=2)
        else:
            errors = (matrix @ y - y)[None] ** 2 / np.cov(y, aweights=weights, ddof=0)
        assert row.error == pytest.approx(np.average(errors, 1, weights).min(), rel=1e-6)


@pytest.mark.parametrize("has_labels", [False, True])
def test_metric_gradient_matches_finite_differences(has_labels):
    rng = np.random.default_rng(1)
    X, ridges = rng.normal(size=(300, 3)), np.array([0.05])
    y = np.sin(2 * X[:, 0]) * X[:, 1] + rng.normal(size=300)
    if has_labels:
        targets = Targets.from_labels((y > 0).astype(np.intp), 2, None)
    else:
        targets = Targets.from_responses(np.column_stack([y, X[:, 2] ** 2]), None)

    def fit_first_row(matrix, radius):
        scores = X @ matrix
        smoother = Smoother(scores, targets, np.ones(300), Kernel("biweight"))
        queries, names = Queries(scores[:1], np.array([0])), ["estimates", "metric_gradients"]
        results = smoother.allocate_results(1, 1, 1, ["losses", *names])
        lists = smoother.find_neighbors(queries, 299, 1)
        smoother.fit_lists(queries, lists, np.array([[radius]]), 1, ridges, 1, results)
        return results["losses"].flat[0] / 2, results["metric_gradients"][0]

    # This change leaves the weighted mean squared distance, and so the radius, as it is.
    offsets = X[1:] - X[0]
    moments = offsets.T * Kernel("biweight")(np.linalg.norm(offsets, axis=1) / 2) @ offsets
    change = np.array([[1.0, 0.5, -0.3], [0.5, -2, 0.7], [-0.3, 0.7, 0.2]])
    change -= np.eye(3) * (change * moments).sum() / moments.trace()
    losses = [fit_first_row(np.eye(3) + step * change, 2.0)[0] for step in (1e-6, -1e-6)]
    # The gradient omits the change of the ridge with the kernel's weights.
    gradient = fit_first_row(np.eye(3), 2.0)[1]
    assert (gradient * change).sum() == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=5e-3)
    assert gradient.trace() == pytest.approx(0, abs=1e-12)


def test_degree_2_reproduces_a_quadratic():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = X[:, 0] * X[:, 1] - X[:, 2] ** 2 + X[:, 0]
    model = PCAKernelRegressor(3, n_neighbors=40, degree=2, ridge=0).fit(X[:250], y[:250])
    assert_allclose(model.predict(X[250:]), y[250:], atol=1e-8)


def test_singular_neighborhood_gives_local_mean():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 3))
    for X in (plane, rng.normal(size=(3, 3))):
        y, queries = rng.normal(size=len(X)), rng.normal(size=(200, 3))
        mean, linear = (
            PCAKernelRegressor(None, bandwidth=20, degree=degree, ridge=0).fit(X, y)
            for degree in (0, 1)
        )
        assert_allclose(linear.predict(queries), mean.predict(queries), atol=1e-9)


def test_a_local_mean_keeps_small_values_beside_huge_ones():
    model = PCAKernelRegressor(None, bandwidth=1).fit([[0], [0.1], [9]], [1e-9, 3e-9, 1e30])
    assert_allclose(model.predict([[0.05]]), [2e-9])


@pytest.mark.parametrize("radius", [dict(bandwidth=1.5), dict(n_neighbors=25)])
def test_whole_weights_equal_repeated_rows(radius):
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=(200, 5)), rng.normal(size=200), rng.integers(4, size=200)
    for degree in (0, 1):
        model = PCAKernelRegressor(3, degree=degree, ridge=0.1, **radius)
        repeated = model.fit(X.repeat(w, axis=0), y.repeat(w)).predict(X)
        assert_allclose(model.fit(X, y, w).predict(X), repeated, atol=1e-9)
