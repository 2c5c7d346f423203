"""`metric` and `normalize` give the PCA of the explicitly transformed samples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from pcakernel_fast import PCAProjector

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 12)) @ RNG.normal(size=(12, 12)) + 50
GRID = np.cumsum(RNG.uniform(0.5, 1.5, 12))
QUADRATURE = np.convolve(np.diff(GRID), [0.5, 0.5])
METRICS = {
    "diagonal": RNG.uniform(-2, 2, 12),
    "diagonal with zeros": np.arange(12) % 2,
    "square": RNG.normal(size=(12, 12)),
    "narrow": RNG.normal(size=(12, 5)),
    "wide": RNG.normal(size=(12, 20)),
    "singular": RNG.normal(size=(12, 4)) @ RNG.normal(size=(4, 9)),
}


def compute_snv(rows):
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


def compute_derivatives(rows):
    """Return the derivatives of `rows` on `GRID`, up to a common offset."""
    projector = PCAProjector(1.0, grid=GRID, derivative=1, smoothing=0).fit(rows)
    return projector.transform(rows) @ projector.components_


@given(
    name=st.sampled_from(list(METRICS)),
    has_grid=st.booleans(),
    has_derivative=st.booleans(),
    normalize=st.sampled_from([None, "snv"]),
    whiten=st.booleans(),
    weights=st.sampled_from([None, np.arange(80) % 3]),
)
def test_options_compose_in_order(name, has_grid, has_derivative, normalize, whiten, weights):
    metric, has_grid = METRICS[name], has_grid or has_derivative
    rows = compute_snv(X) if normalize else X
    rows = compute_derivatives(rows) if has_derivative else rows
    rows = rows @ metric if metric.ndim == 2 else rows * metric * QUADRATURE ** (has_grid / 2)
    expected = PCAProjector(3, whiten=whiten).fit(rows, sample_weight=weights)
    options = {
        "grid": GRID if has_grid else None,
        "derivative": int(has_derivative),
        "smoothing": 0,
    }
    actual = PCAProjector(3, whiten=whiten, normalize=normalize, metric=metric, **options)
    actual.fit(X, sample_weight=weights)
    assert_allclose(actual.eigenvalues_, expected.eigenvalues_, rtol=1e-8)
    assert_allclose(pdist(actual.transform(X)), pdist(expected.transform(rows)), rtol=1e-7)
    assert_allclose(actual.residual(X), expected.residual(rows), atol=1e-7)


@pytest.mark.parametrize("name", METRICS)
def test_reconstruction_is_in_the_units_of_the_samples(name):
    projector = PCAProjector(3, metric=METRICS[name]).fit(X)
    scores = projector.transform(X)
    assert_allclose(projector.mean_, X.mean(axis=0))
    assert_allclose(projector.inverse_transform(scores), X.mean(0) + scores @ projector.components_)
    assert_allclose(projector.transform(projector.inverse_transform(scores)), scores, atol=1e-9)


@pytest.mark.parametrize("metric", [METRICS["diagonal"], METRICS["square"]])
def test_full_rank_round_trip_with_unequal_units(metric):
    units = 10.0 ** np.linspace(-9, 9, 12)
    projector = PCAProjector(12, metric=(metric.T / units).T).fit(X * units)
    assert_allclose(projector.inverse_transform(projector.transform(X * units)), X * units, 1e-9)


@pytest.mark.parametrize("shape", [(30, 400), (1200, 1100)])
def test_diagonal_metric_in_the_iterative_solvers(shape):
    rows, metric = RNG.normal(size=shape), (np.arange(shape[1]) % 2) / np.arange(1, shape[1] + 1)
    expected = PCAProjector(3).fit(rows * metric).eigenvalues_
    assert_allclose(PCAProjector(3, metric=metric).fit(rows).eigenvalues_, expected)


def test_only_ignored_columns_vary():
    assert not PCAProjector(metric=[0, 1]).fit_transform([[0, 5], [1, 5]]).any()


@pytest.mark.parametrize("scale", [1e-200, 3, 1e140])
def test_snv_removes_the_gain_and_offset_of_each_row(scale):
    gains, offsets = RNG.uniform(1, 5, (2, 80, 1))
    expected = PCAProjector(3).fit_transform(compute_snv(X))
    actual = PCAProjector(3, normalize="snv").fit_transform((X * gains + offsets) * scale)
    assert_allclose(actual, expected, atol=1e-10)


def test_snv_maps_a_constant_row_to_zero():
    projector = PCAProjector(3, center=False, normalize="snv").fit(X)
    assert_array_equal(projector.transform(np.outer([0, 0.1, -1e9], np.ones(12))), 0)


@pytest.mark.parametrize("options", [{"normalize": "snv"}, {"metric": METRICS["narrow"]}])
def test_partial_fit_matches_fit_and_rejects_a_change(options):
    merged = PCAProjector(3, **options).partial_fit(X[:30]).partial_fit(X[30:])
    assert_allclose(merged.transform(X), PCAProjector(3, **options).fit_transform(X), atol=1e-9)
    with pytest.raises(ValueError, match="cannot change"):
        merged.set_params(normalize=None, metric=None).partial_fit(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": np.ones(11)}, r"metric must have shape \(12,\)"),
        ({"metric": np.ones((12, 0))}, "metric must have shape"),
        ({"metric": 2.0}, "metric must have shape"),
        ({"metric": np.zeros(12)}, "largest entry of metric"),
        ({"metric": np.full(12, np.nan)}, "metric contains NaN"),
        ({"metric": "standardized"}, "metric must hold real numbers"),
        ({"normalize": "l2"}, "normalize must be"),
        ({"normalize": "auto"}, 'normalize="auto" .* PCAKernelRegressor'),
        ({"derivative": "auto"}, 'derivative="auto" .* PCAKernelRegressor'),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PCAProjector(**options).fit(X)
