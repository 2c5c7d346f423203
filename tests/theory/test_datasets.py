"""The generators draw from the distributions that they state."""

import pickle

import numpy as np
import pytest

from pcakernel_fast import FixedProjector, PCAProjector
from pcakernel_fast.datasets import make_curves, make_spectra


@pytest.mark.parametrize("grid", [3, 15, 50, np.geomspace(1, 90, 40), np.linspace(9, 2, 20)])
def test_the_basis_is_orthonormal_and_gives_the_scores(grid):
    data = make_curves(20, grid=grid, random_state=0)
    scores = FixedProjector(data.basis, grid=data.grid).fit_transform(data.X)
    np.testing.assert_allclose(scores, data.scores, atol=1e-10)


def test_scores_and_noise_are_bounded_with_the_stated_variances():
    data = make_curves(40_000, n_components=2, eigenvalues=[9, 4, 1], noise=0.5, random_state=0)
    fitted = PCAProjector(10, grid=data.grid).fit(data.X)
    np.testing.assert_allclose(fitted.eigenvalues_, [9, 4, 1], rtol=0.03)
    assert (np.abs(data.scores) <= [9, 6, np.sqrt(3)]).all()
    noise = data.y - data.regression(data.scores)
    assert noise.std() == pytest.approx(0.5, rel=0.02)
    assert np.abs(noise).max() <= 0.5 * np.sqrt(3)


def test_the_density_is_that_of_the_scores():
    data = make_curves(100_000, n_components=2, eigenvalues=[4, 0.25], random_state=0)
    counts, *edges = np.histogram2d(*data.scores.T, 16, [[-6.4, 6.4], [-1.6, 1.6]], density=True)
    centres = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij")
    density = data.density(np.reshape(centres, (2, -1)).T)
    np.testing.assert_allclose(density, counts.ravel(), atol=0.01)
    assert density.sum() * 0.8 * 0.2 == pytest.approx(1, rel=1e-3)
    assert data.density([[7, 0], [1e300, 0]]).tolist() == [0, 0]


def test_spectra_are_peaks_on_a_line():
    data = make_spectra(50, noise=0, random_state=0)
    baselines = data.X - data.heights @ data.peaks
    assert np.abs(np.diff(baselines, 2)).max() < 0.015
    a, b, _ = data.heights.T
    np.testing.assert_allclose(data.y, 10 * a / (0.5 + a + b))


@pytest.mark.parametrize("make", [make_curves, make_spectra])
@pytest.mark.parametrize("seed", [int, np.random.default_rng, np.random.RandomState])
def test_a_seed_decides_the_sample(make, seed):
    first, repeated, other = (make(5, random_state=seed(value)) for value in (1, 1, 2))
    assert np.array_equal(first.X, repeated.X) and np.array_equal(first.y, repeated.y)
    assert not np.array_equal(first.X, other.X)


def test_true_functions_can_be_pickled():
    data = pickle.loads(pickle.dumps(make_curves(5, noise=0, random_state=0)))
    assert np.array_equal(data.regression(data.scores), data.y)
    with pytest.raises(ValueError, match="scores"):
        data.density(data.scores[:, :2])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_samples", 0),
        ("n_samples", 10**30),
        ("grid", 10**30),
        ("n_components", 51),
        ("grid", 1),
        ("grid", 2.5),
        ("grid", [0, 2, 1, 3]),
        ("grid", np.eye(4)),
        ("eigenvalues", [3, 2]),
        ("eigenvalues", [1, 2, 3]),
        ("eigenvalues", [2, 1, 0]),
        ("noise", -1),
        ("noise", np.nan),
        ("random_state", "seed"),
    ],
)
def test_error_names_invalid_argument(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        make_curves(**{name: value})
