"""Curves and images: L2 distances on any grid, and smoothed derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from scipy.spatial.distance import pdist

from pcakernel_fast import FixedProjector, PCAProjector

GRIDS = {
    "even": np.linspace(2, 5, 120),
    "uneven": 2 + 3 * np.sort(np.r_[0, np.random.default_rng(0).random(118), 1]),
    "geometric": 2 + 3 * np.r_[0, np.geomspace(1e-7, 0.1, 60), np.linspace(0.11, 1, 59)],
    "decreasing": np.linspace(5, 2, 120),
    "long": np.linspace(2, 5, 1500),
}


def compute_l2_distances(curves, grid):
    return pdist(curves, lambda a, b: np.sqrt(abs(trapezoid((a - b) ** 2, grid))))


def make_waves(grid, order=0, n=12):
    """Return random sums of three sines, or their exact derivatives."""
    rates = np.array([[1.0], [2.5], [4.0]])
    amplitudes = np.random.default_rng(1).standard_normal((n, 3))
    return amplitudes @ (rates**order * np.sin(rates * grid + order * np.pi / 2))


def test_constant_curves_on_an_uneven_grid():
    curves = np.outer([-1, 0, 1], np.ones(5))
    scores = PCAProjector(1, grid=[0, 0.01, 0.5, 0.51, 1]).fit_transform(curves)
    assert_allclose(scores[:, 0], [-1, 0, 1], atol=1e-15)


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_scores_and_residuals_are_l2(grid):
    curves = make_waves(grid)
    scores = PCAProjector(3, grid=grid).fit_transform(curves)
    assert_allclose(pdist(scores), compute_l2_distances(curves, grid))
    fitted = PCAProjector(2, grid=grid).fit(curves)
    rest = curves - fitted.inverse_transform(fitted.transform(curves))
    assert_allclose(fitted.residual(curves) ** 2, abs(trapezoid(rest**2, grid)))
    fixed = FixedProjector(fitted.components_, fitted.mean_, grid=grid).fit(curves)
    assert_allclose(fixed.transform(curves), scores[:, :2], atol=1e-12)


def test_images():
    down, across = np.array([3, 1, 0.5, 0]), np.array([0, 1, 4])
    images = np.random.default_rng(0).random((2, 4, 3))
    scores = PCAProjector(grid=(down, across)).fit_transform(images.reshape(2, -1))
    squared = -trapezoid(trapezoid((images[0] - images[1]) ** 2, across), down)
    assert_allclose(pdist(scores) ** 2, squared)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ([0, 2, 1, 3], "monotone"),
        ([0, 1, 1, 2], "monotone"),
        ([0, 1, 2], "3 points, but each sample has 4"),
        (([0, 1], [0, 1, 2]), "2 x 3 points"),
        (([0], [0, 1, 2, 3]), "at least 2"),
        (np.eye(2), "1-D"),
        ([0, 1, np.nan, 3], "grid"),
        (np.arange(4) * 1e-200, "rescale"),
        ("even", "grid"),
        (4, "grid"),
    ],
)
def test_invalid_grids(grid, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PCAProjector(grid=grid).fit(np.eye(4))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_derivatives_of_smooth_curves(grid, order):
    curves, exact = make_waves(grid), compute_l2_distances(make_waves(grid, order), grid)
    fitted = PCAProjector(3, grid=grid, derivative=order).fit(curves)
    assert_allclose(pdist(fitted.transform(curves)), exact, rtol=1e-4)
    assert_allclose(abs(trapezoid(fitted.components_**2, grid)), 1)
    # A derivative is blind to a baseline of lower degree.
    shifted = curves + 100 * grid ** (order - 1)
    assert_allclose(fitted.transform(shifted), fitted.transform(curves), atol=1e-4)
    truncated = fitted._truncate(2)
    assert_allclose(truncated.residual(curves), abs(fitted.transform(curves)[:, 2]), atol=1e-4)


@pytest.mark.parametrize("grid", [GRIDS["even"], GRIDS["decreasing"]])
def test_sign_of_a_derivative(grid):
    fitted = PCAProjector(grid=grid, derivative=1, center=False).fit([grid**2])
    assert_allclose(fitted.transform([grid**2]) @ fitted.components_, [2 * grid], rtol=1e-9)


@pytest.mark.parametrize(("order", "error"), [(1, 0.05), (2, 0.15)])
@pytest.mark.parametrize("name", ["even", "uneven"])
def test_automatic_smoothing_removes_noise(name, order, error):
    grid = GRIDS[name]
    noisy = make_waves(grid, n=40) + 0.05 * np.random.default_rng(2).standard_normal(
        (40, len(grid))
    )
    exact = compute_l2_distances(make_waves(grid, order, n=40), grid)

    def compute_relative_error(smoothing):
        projector = PCAProjector(1.0, grid=grid, derivative=order, smoothing=smoothing)
        distances = pdist(projector.fit_transform(noisy))
        return np.linalg.norm(distances - exact) / np.linalg.norm(exact)

    assert (
        compute_relative_error("auto")
        < error
        < min(compute_relative_error(0), compute_relative_error(1))
    )


CLUSTERED_GRIDS = {
    "4 decades": np.geomspace(1, 1e4, 100),
    "5 decades": np.geomspace(1, 1e5, 100),
    "10 decades, decreasing": np.geomspace(1e10, 1, 250),
    "more points than knots": np.geomspace(1, 1e6, 700),
    "in the middle": np.sinh(np.linspace(-12, 12, 301)),
}


def compute_peak_error(grid, order, smoothing, noise=0.0):
    """Return the relative error of distances between peaks that lie where the points crowd."""
    rng = np.random.default_rng(0)
    widths = rng.uniform(2, 10, (20, 1))
    u = grid / widths
    curves = 1 / (1 + u**2)
    slopes = [-2 * u * curves**2, (6 * u**2 - 2) * curves**3][order - 1] / widths**order
    projector = PCAProjector(1.0, grid=grid, derivative=order, smoothing=smoothing)
    scores = projector.fit_transform(curves + noise * rng.standard_normal(curves.shape))
    exact = compute_l2_distances(slopes, grid)
    return np.linalg.norm(pdist(scores) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("grid", CLUSTERED_GRIDS.values(), ids=CLUSTERED_GRIDS)
def test_features_where_the_points_cluster(grid, order):
    assert compute_peak_error(grid, order, 0) < 1e-4
    assert compute_peak_error(grid, order, "auto") < (0.01 if order == 1 else 0.05)
    assert compute_peak_error(grid, order, "auto", noise=1e-3) < 0.1 * order


@pytest.mark.parametrize("gap", [1e-6, 1e-9, 1e-13, 1e-15])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_points_that_nearly_coincide(gap, noise):
    grid = np.sort(np.r_[np.linspace(2, 5, 60), 3.51 + gap * np.arange(30)])
    curves = make_waves(grid) + noise * np.random.default_rng(2).standard_normal((12, len(grid)))
    scores = PCAProjector(3, grid=grid, derivative=1).fit_transform(curves)
    assert_allclose(
        pdist(scores), compute_l2_distances(make_waves(grid, 1), grid), rtol=1e-4 + 5 * noise
    )


@pytest.mark.parametrize("order", [1, 2])
def test_large_baselines_cost_only_their_rounding(order):
    grid = GRIDS["even"]
    curves, powers = make_waves(grid), grid ** np.arange(order)[:, None]
    baselines = 1e8 * np.random.default_rng(2).standard_normal((len(curves), order)) @ powers
    projector = PCAProjector(3, grid=grid, derivative=order, smoothing=0.02)
    expected = projector.fit_transform(curves)
    assert_allclose(projector.fit_transform(curves + baselines), expected, atol=1e-4)


def test_offset_costs_a_derivative_no_precision():
    curves = make_waves(GRIDS["even"]) + 1e12
    projector = PCAProjector(3, grid=GRIDS["even"], derivative=1)
    expected = projector.fit(curves - 1e12).eigenvalues_
    assert_allclose(projector.fit(curves).eigenvalues_, expected, rtol=1e-10)


@pytest.mark.parametrize("d", range(3, 9))
def test_second_derivative_of_short_curves(d):
    parabolas = np.outer([-1, 0, 1], np.arange(d) ** 2 / 2)
    scores = PCAProjector(derivative=2).fit_transform(parabolas)
    assert_allclose(scores[:, 0], np.sqrt(d) * np.array([-1, 0, 1]), atol=1e-9)


def test_invalid_uses_of_a_derivative():
    with pytest.raises(ValueError, match="cannot be undone"):
        PCAProjector(1, derivative=1).fit(np.eye(4)).inverse_transform([[0]])
    with pytest.raises(ValueError, match="several axes"):
        PCAProjector(derivative=1, grid=([0, 1], [0, 1])).fit(np.eye(4))
    with pytest.raises(ValueError, match="at least 3 points"):
        PCAProjector(derivative=2).fit(np.eye(2))
    with pytest.raises(ValueError, match="further apart"):
        PCAProjector(derivative=2, grid=[0, 1e-20, 1]).fit(np.eye(3))


def test_second_derivative_predicts_fat_from_spectra(real_data):
    data = real_data("tecator")

    def compute_nearest_neighbor_error(order):
        projector = PCAProjector(4, grid=data["grid"], derivative=order).fit(data["X"][:160])
        scores = projector.transform(data["X"])
        nearest = np.linalg.norm(scores[160:, None] - scores[:160], axis=2).argmin(axis=1)
        return np.mean((data["y"][nearest] - data["y"][160:]) ** 2)

    assert compute_nearest_neighbor_error(2) < compute_nearest_neighbor_error(0) / 5
