import numpy as np
import pytest
from scipy import linalg

from pcakernel_fast._training.normal_reference import compute_normal_reference
from pcakernel_fast.sums import Kernel

EPANECHNIKOV = Kernel("epanechnikov")


def draw_whitened(n, dim):
    points = np.random.default_rng(0).normal(size=(n, dim))
    return linalg.orth(points - points.mean(axis=0)) * np.sqrt(n)


@pytest.mark.parametrize("scale", [1e-170, 1.0, 1e100])
def test_known_value_in_any_unit(scale):
    assert compute_normal_reference(
        draw_whitened(64, 2) * scale, EPANECHNIKOV
    ) / scale == pytest.approx(1.200937)


@pytest.mark.parametrize("dim", [1, 3, 40])
def test_gaussian_kernel_gives_the_textbook_rule(dim):
    expected = (4 / (dim + 2) / 200) ** (1 / (dim + 4))
    assert compute_normal_reference(draw_whitened(200, dim), Kernel("gaussian")) == pytest.approx(
        expected
    )


def test_directions_without_variance_are_ignored():
    line = draw_whitened(50, 1)
    assert compute_normal_reference(line * [0.6, 0.8], EPANECHNIKOV) == pytest.approx(
        compute_normal_reference(line, EPANECHNIKOV)
    )


def test_tied_scores():
    assert compute_normal_reference(np.array([[5.0]] * 7 + [[9.0]]), EPANECHNIKOV) > 0
    with pytest.raises(ValueError, match="bandwidth"):
        compute_normal_reference(np.full((7, 2), 0.1), EPANECHNIKOV)
