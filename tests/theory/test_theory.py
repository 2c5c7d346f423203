"""`pcakernel_fast.theory` against direct formulas."""

import numpy as np
import pytest
from scipy.integrate import quad
from sklearn.exceptions import NotFittedError

from pcakernel_fast import FixedProjector, Kernel, PCAKernelDensity, PCAProjector
from pcakernel_fast.datasets import make_curves
from pcakernel_fast.theory import (
    kernel_moment,
    projector_distance,
    projector_stability,
    small_ball_probability,
)

NONUNIFORM_GRID = np.linspace(0, 1, 30) ** 1.5


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "cosine", "gaussian", "exponential"])
@pytest.mark.parametrize(("dim", "p"), [(1, 1), (3, 2), (5, 0.5)])
def test_moments_are_their_integrals(name, dim, p):
    kernel = Kernel(name)
    end = 1 if kernel.compact else np.inf
    expected = dim * quad(lambda v: v ** (dim - 1) * float(kernel(v)) ** p, 0, end)[0]
    assert kernel_moment(name, dim, p) == pytest.approx(expected, rel=1e-7)


def test_a_moment_too_large_for_a_float_is_infinite():
    assert kernel_moment("gaussian", 1000) == np.inf


def test_small_balls_are_closed_and_radii_come_in_any_order():
    scores = np.random.default_rng(0).integers(4, size=(500, 3))
    at, radii = scores[:7], np.array([2, 0, 1, 9, 1.5])
    distances = np.linalg.norm(at[:, None] - scores, axis=2)
    expected = (distances <= radii[:, None, None]).mean(axis=2)
    assert np.array_equal(small_ball_probability(scores, at, radii), expected)
    assert np.array_equal(small_ball_probability(scores, at[0], radii), expected[:, 0])
    assert np.array_equal(small_ball_probability(scores, at, 2), expected[0])
    assert small_ball_probability(scores, at[0], 2) == expected[0, 0]


@pytest.mark.parametrize(
    "scores", [[0, 1, 2, 1e70], [0, 1e-100, 1, 2], [0, 1e-200, 2e-200, 3e-200]]
)
def test_a_ball_of_radius_zero_contains_only_duplicates(scores):
    assert small_ball_probability(scores, 0, 0) == 0.25


def test_small_balls_on_a_line():
    assert small_ball_probability([0, 1, 3, 9], 0, [1, 3]).tolist() == [0.5, 0.75]
    assert small_ball_probability([0, 1, 3, 9], [0, 9], 1).tolist() == [0.5, 0.25]
    assert small_ball_probability([[0], [1]], [0], [0.5]).tolist() == [0.5]


@pytest.mark.parametrize(("norm", "order"), [("operator", 2), ("hilbert-schmidt", "fro")])
@pytest.mark.parametrize("counts", [(1, 1), (3, 3), (2, 4), (8, 8)])
def test_distance_is_the_norm_of_the_difference(norm, order, counts):
    a, b = (np.random.default_rng(i).normal(size=(k, 8)) for i, k in enumerate(counts))
    expected = np.linalg.norm(np.linalg.pinv(a) @ a - np.linalg.pinv(b) @ b, order)
    assert projector_distance(a, b, norm) == pytest.approx(expected, abs=1e-12)


def test_tiny_distances_keep_their_precision():
    assert projector_distance([1, 0], [1, 1e-11]) == pytest.approx(1e-11, rel=1e-4, abs=0)


def test_every_form_of_a_subspace_uses_the_grid():
    data = make_curves(300, grid=NONUNIFORM_GRID, random_state=0)
    fitted, basis = PCAProjector(3, grid=NONUNIFORM_GRID, whiten=True).fit(data.X), data.basis[:3]
    root = np.sqrt(np.convolve(np.diff(NONUNIFORM_GRID), [0.5, 0.5]))
    expected = pytest.approx(projector_distance(fitted.components_ * root, basis * root))
    fixed = FixedProjector(basis, grid=NONUNIFORM_GRID)
    model = PCAKernelDensity(bandwidth=1, projector=fitted).fit(data.X)
    assert projector_distance(fitted, basis) == expected
    assert projector_distance(fixed, model) == expected
    assert projector_distance(fitted.components_, basis, grid=NONUNIFORM_GRID) == expected
    assert not hasattr(fixed, "components_")
    with pytest.raises(ValueError, match="one grid"):
        projector_distance(fitted, PCAProjector(3).fit(data.X))


def test_the_bootstrap_estimates_the_distance_to_the_truth():
    samples = [make_curves(1000, grid=NONUNIFORM_GRID, random_state=seed) for seed in range(30)]
    projector = PCAProjector(3, grid=NONUNIFORM_GRID)
    estimate = projector_stability(projector, samples[0].X)
    assert not hasattr(projector, "components_")
    assert estimate == projector_stability(projector, samples[0].X)
    errors = [projector_distance(projector.fit(s.X), s.basis[:3]) for s in samples]
    assert estimate == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.25)


def test_a_fraction_of_the_variance_keeps_its_count_in_resamples():
    X = make_curves(500, random_state=0).X
    fraction = PCAProjector(3).fit(X).explained_variance_ratio_.sum() - 1e-6
    model = PCAKernelDensity(3, bandwidth=1).fit(X)
    assert projector_stability(PCAProjector(fraction), X, n_resamples=8) == pytest.approx(
        projector_stability(model, X, n_resamples=8)
    )


def test_a_fixed_projector_does_not_vary():
    assert projector_stability(FixedProjector([[1, 0]]), [[1, 2], [3, 5]]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernel_moment("round", 3), "kernel"),
        (lambda: kernel_moment("naive", 0), "dim"),
        (lambda: small_ball_probability([], 0, 1), "scores"),
        (lambda: small_ball_probability([np.nan], 0, 1), "scores"),
        (lambda: small_ball_probability(np.ones((2, 2, 2)), 0, 1), "scores"),
        (lambda: small_ball_probability([[0, 0]], [0, 0, 0, 0], 1), "at must"),
        (lambda: small_ball_probability([0], 0, -1), "radii"),
        (lambda: projector_distance([1, 0], [1, 0], "nuclear"), "norm"),
        (lambda: projector_distance([1, 0], [1, 0, 0]), "features"),
        (lambda: projector_distance([[1], [0]], [1, 0]), "a must"),
        (lambda: projector_distance([1, 0], [[1, 1], [2, 2]]), "b must be linearly"),
        (lambda: projector_distance([0, 0], [1, 0]), "a must be linearly"),
        (lambda: projector_distance(PCAKernelDensity(None).fit([[0], [1]]), [1]), "no projector"),
        (lambda: projector_stability([[1, 0]], [[1, 2], [3, 5]]), "projector must"),
        (lambda: projector_stability(PCAProjector(), [[1, 2]]), "2 rows"),
        (lambda: projector_stability(PCAProjector(), [[1], [2]], n_resamples=0), "n_resamples"),
        (lambda: projector_stability(PCAProjector(), [[1], [2]], n_resamples=10**30), "at most"),
    ],
)
def test_error_names_invalid_argument(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("unfitted", [PCAProjector(), PCAKernelDensity()])
def test_an_unfitted_pca_has_no_subspace(unfitted):
    with pytest.raises(NotFittedError):
        projector_distance(unfitted, [1, 0])
