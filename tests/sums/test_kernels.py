"""Kernels: values, constants in any dimension, random radii, and tables of a user's function."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from pcakernel_fast.sums import Kernel, as_kernel
from sums_oracle import COMPACT, FORMULAS, UNBOUNDED, evaluate_kernel

NAMES = COMPACT + UNBOUNDED
V = np.append(np.random.default_rng(0).random(20_000), [0, 0.5, 1e-9, 1 - 1e-9, 1])


def integrate_kernel(name, power, p=1, upper_limit=None):
    """The integral of v^power K(v)^p."""
    end = upper_limit or (1 if name in COMPACT else 200)
    return integrate.quad(
        lambda v: v**power * FORMULAS[name](v) ** p, 0, end, epsabs=0, epsrel=1e-12, limit=200
    )[0]


@pytest.mark.parametrize("name", NAMES)
def test_values(name):
    kernel = Kernel(name)
    assert kernel.compact == (name in COMPACT)
    assert_allclose(kernel(2 * V), evaluate_kernel(name, 2 * V), rtol=1e-14, atol=1e-15)
    assert kernel(0) == 1
    assert kernel(np.inf) == kernel(1e300) == 0
    assert np.shape(kernel(0.5)) == ()
    assert kernel([[0, 1, 2]]).shape == (1, 3)
    if kernel.compact:
        assert kernel(1) == (name == "naive")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dim", [1, 2, 5, 12])
def test_constants_match_quadrature(name, dim):
    kernel = Kernel(name)
    for p in (0.5, 1, 2):
        expected = math.log(dim * integrate_kernel(name, dim - 1, p))
        assert kernel.log_moment(dim, p) == pytest.approx(expected, abs=1e-9)
    variance = integrate_kernel(name, dim + 1) / integrate_kernel(name, dim - 1) / dim
    assert kernel.log_variance(dim) == pytest.approx(math.log(variance), abs=1e-9)


@pytest.mark.parametrize("dim", [512, 5000, 100_000])
def test_constants_in_high_dimension(dim):
    # The cosine's series about the edge, integrated term by term.
    series = sum(
        (-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.prod(range(dim + 1, dim + 2 * k + 2))
        for k in range(5)
    )
    assert Kernel("cosine").log_moment(dim) == pytest.approx(math.log(series), abs=1e-9)
    assert Kernel("gaussian").log_normalizer(dim) == pytest.approx(dim / 2 * math.log(2 * math.pi))
    assert Kernel("gaussian").log_variance(dim) == pytest.approx(0, abs=1e-9)
    tabulated = Kernel.from_function(lambda v: 1 - v * v)
    assert tabulated.log_moment(dim) == pytest.approx(math.log(2 / (dim + 2)), abs=1e-8)


def test_known_normalizers():
    assert -Kernel("epanechnikov").log_normalizer(512) == pytest.approx(879.755504, abs=1e-6)
    cosine = [-Kernel("cosine").log_normalizer(dim) for dim in (1, 2, 3, 4)]
    assert_allclose(cosine, [-0.241564, -0.373989, -0.415709, -0.380003], atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dim", [1, 4])
def test_radii_follow_the_kernel(name, dim):
    radii = Kernel(name).sample_radii(dim, 20_000, np.random.default_rng(1))
    levels = np.linspace(0.05, 0.95, 7)
    below = [integrate_kernel(name, dim - 1, upper_limit=r) for r in np.quantile(radii, levels)]
    assert_allclose(np.divide(below, integrate_kernel(name, dim - 1)), levels, atol=0.012)


def test_tabulated_radii_in_high_dimension():
    kernel = Kernel.from_function(lambda v: 1 - v * v)
    radii = kernel.sample_radii(512, 20_000, np.random.RandomState(2))
    assert stats.kstest(radii**2, stats.beta(256, 2).cdf).statistic < 0.012


def test_names_and_equality():
    assert as_kernel("tophat") == as_kernel("uniform") == Kernel("naive") != Kernel("cosine")
    assert as_kernel("linear").name == "triangular"
    assert repr(Kernel()) == "Kernel('epanechnikov')"
    first, second, other = (Kernel.from_function(lambda v, a=a: 1 - v**a) for a in (2, 2, 4))
    assert as_kernel(first) is first
    assert len({first, second, other, Kernel()}) == 3


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: as_kernel("gauss"), ValueError, "kernel 'gauss'.*gaussian"),
        (lambda: as_kernel("tabulated"), ValueError, "kernel"),
        (lambda: as_kernel(None), TypeError, "kernel"),
        (lambda: as_kernel(["naive"]), TypeError, "kernel"),
        (lambda: as_kernel(math.cos), TypeError, "from_function"),
        (lambda: Kernel().log_moment(0), ValueError, "dim"),
        (lambda: Kernel().log_moment(2, 0), ValueError, "p must"),
        (lambda: Kernel().log_moment(2, "1"), TypeError, "p must"),
        (lambda: Kernel()(np.nan), ValueError, "v contains NaN"),
    ],
)
def test_invalid_arguments(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()


@pytest.mark.parametrize(
    ("f", "pieces"),
    [
        (lambda v: 1, 1),
        (lambda v: (1 - v) ** 4 * (1 + 4 * v), 1),
        (lambda v: math.cos(math.pi * v / 2), 1),
        (lambda v: np.exp(-8 * v * v), 16),
        (lambda v: 1 / (1 + 25 * v * v), 16),
        (lambda v: max(1 - 2 * v, 0) ** 2, 16),
        (lambda v: np.exp(1 - 1 / (1 - v * v)), 256),
        (lambda v: 1 + np.exp(-(((v - 0.3) / 3e-4) ** 2)), 4096),
    ],
)
def test_table_is_accurate_and_minimal(f, pieces):
    kernel = Kernel.from_function(f)
    with np.errstate(divide="ignore"):
        assert_allclose(kernel(V), [f(v) for v in V], rtol=0, atol=1e-10)
    assert kernel.table.shape[1] == pieces
    assert kernel.table.flags.c_contiguous
    assert kernel.compact
    assert kernel(1 + 1e-9) == 0
    assert kernel(V).min() >= 0


def test_polynomial_keeps_its_degree():
    assert Kernel.from_function(lambda v: (1 - v * v) ** 3).table.shape == (7, 1)


@pytest.mark.parametrize(
    "f", [*(FORMULAS[name] for name in COMPACT[1:]), lambda v: math.sin(math.pi * v) / math.pi / v]
)
def test_table_vanishes_at_the_edge_if_f_does(f):
    assert Kernel.from_function(f)(1) == 0


@pytest.mark.parametrize(
    ("f", "error", "pattern"),
    [
        (lambda v: 0.75 * (1 - v * v), ValueError, r"f\(0\) is 0.75.*divide"),
        (lambda v: 0 * v, ValueError, r"f\(0\) is 0"),
        (lambda v: 2 * (1 - np.cos(v)) / v**2, ValueError, "cancels digits"),
        (lambda v: 1 + 1e6 * v * v, ValueError, r"too large.*1e\+06"),
        (lambda v: 1 - 2 * v, ValueError, "non-negative"),
        (lambda v: np.sqrt(1 - 2 * v), ValueError, "finite"),
        (lambda v: np.where(v < 0.3, 1, 0.5), ValueError, "smooth.*v = 0.3"),
        (lambda v: np.sqrt(1 - v), ValueError, "smooth.*v = 1.0"),
        (lambda v: 1 + 0j * v, TypeError, "real number"),
        (lambda v: None, TypeError, "real number"),
        ("cosine", TypeError, "f must be a function"),
    ],
)
def test_table_error_gives_the_reason(f, error, pattern):
    with pytest.raises(error, match=pattern):
        Kernel.from_function(f)


@pytest.mark.parametrize("kernel", [Kernel("tricube"), Kernel.from_function(lambda v: 1 - v**4)])
def test_pickle(kernel):
    for restored in (pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel)):
        assert restored == kernel
        assert_array_equal(restored(V), kernel(V))
    with pytest.raises(ValueError, match="format"):
        Kernel().__setstate__({**kernel.__getstate__(), "_format": 10**6})
