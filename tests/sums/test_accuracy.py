"""The documented error bounds on ill-conditioned inputs, and cases with known results."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from pcakernel_fast import Kernel, KernelTree, LeftOut, kernel_sum
from sums_oracle import (
    ALL_KERNELS,
    COMPACT,
    IRREGULAR_KINDS,
    UNBOUNDED,
    Direct,
    compute_distances,
    get_kernel_argument,
    make_irregular_points,
    make_problem,
)


def compute_density(tree, queries, h, total_weight):
    volume = math.exp(Kernel().log_normalizer(tree.dim)) * h**tree.dim
    return tree.sum(queries, h) / (total_weight * volume)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_three_points(offset):
    points = offset + np.array([0, 1, 3])
    assert_allclose(kernel_sum(points, [offset], 2), [1.75], rtol=1e-12)
    tree = KernelTree(points)
    assert_allclose(compute_density(tree, points, 2, 3), [0.21875, 0.21875, 0.125], rtol=1e-12)
    assert_allclose(compute_density(tree, None, 2, 2), [0.140625, 0.140625, 0], rtol=1e-12)
    for same in (tree.with_weights([2, 1, 1]), KernelTree(points[[0, 0, 1, 2]])):
        actual = compute_density(same, [offset, offset + 0.5], 2, 4)
        assert_allclose(actual, [0.2578125, 0.263671875], rtol=1e-12)


def test_log_densities_of_one_point():
    far = KernelTree([0]).log_sum([50], 1, kernel="gaussian") - Kernel("gaussian").log_normalizer(1)
    assert_allclose(far, [-1250.918939], atol=1e-6)
    wide = KernelTree(np.ones((1, 512))).log_sum(np.ones(512), 1) - Kernel().log_normalizer(512)
    assert_allclose(wide, [879.755504], atol=1e-6)


def test_duplicates_of_one_point():
    tree = KernelTree(np.tile([0.3, -7.1], (100_000, 1)))
    assert_allclose(compute_density(tree, [0.3, -7.1], 1, 100_000), [2 / math.pi], rtol=1e-11)
    assert_array_equal(tree.sum(LeftOut(np.arange(50)), 1), 99_999)


def test_every_point_in_every_ball():
    points, queries = np.random.default_rng(0).random((2, 50_000, 2))
    assert_array_equal(kernel_sum(points, queries, 2, kernel="naive"), 50_000)


def test_tails_of_a_normal_sample():
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(500, 3)), 2 * rng.normal(size=(500, 3))
    tree = KernelTree(points)
    expected = logsumexp(Direct(points, queries, 0.2, "gaussian").logs, axis=1)
    assert expected.min() < -100
    assert_allclose(tree.log_sum(queries, 0.2, kernel="gaussian"), expected, rtol=0, atol=1e-10)
    empty = Direct(points, queries, 0.5).v.min(axis=1) > 1
    assert 0 < empty.mean() < 1
    assert_array_equal(tree.sum(queries, 0.5) == 0, empty)
    assert_array_equal(tree.log_sum(queries, 0.5) == -np.inf, empty)


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "triangular", "gaussian"])
@pytest.mark.parametrize("dim", [1, 3, 10])
@pytest.mark.parametrize("kind", IRREGULAR_KINDS)
def test_irregular_points(kind, dim, name):
    points = make_irregular_points(kind, 1500, dim)
    weights = np.random.default_rng(1).normal(size=1500)
    tree = KernelTree(points)
    for queries in (points[29::30] + 0.01, LeftOut(np.arange(29, 1500, 30))):
        for h in (0.31 * dim**0.5, 3.7 * dim**0.5):
            direct = Direct(points, queries, h, name)
            direct.check_sum(tree.sum(queries, h, kernel=name))
            direct.check_sum(tree.with_weights(weights).sum(queries, h, kernel=name), weights)


@pytest.mark.parametrize("dim", [2, 5, 16])
@pytest.mark.parametrize("kind", [kind for kind in IRREGULAR_KINDS if kind != "geometric"])
def test_clustered_queries(kind, dim):
    """Queries that lie close together share their tests and summaries."""
    points, queries = np.split(make_irregular_points(kind, 4000, dim)[::-1], [2000])
    weights = np.random.default_rng(1).normal(size=(2000, 2))
    trees = KernelTree(points), KernelTree(points, weights)
    pair_distances = compute_distances(points, queries[::100])
    for fraction in (0.01, 0.5):
        h = 1.0001 * np.quantile(pair_distances[pair_distances > 0], fraction)
        for name in ("naive", "epanechnikov", "tricube", "gaussian"):
            direct = Direct(points, queries[::100], h, name)
            for tree in trees:
                direct.check_sum(tree.sum(queries, h, kernel=name)[::100], tree.weights)


@pytest.mark.parametrize("offset", [0, 10**9])
@pytest.mark.parametrize(("dim", "h"), [(1, 3), (2, 5), (3, 3), (3, 7), (6, 10), (16, 19)])
def test_integer_data_are_exact_on_the_edge(dim, h, offset):
    points = np.random.default_rng(0).integers(-6, 7, size=(3000, dim)) + offset
    queries = points[:80]
    squares = ((queries[:, None] - points) ** 2).sum(axis=2)
    assert (squares == h * h).any()
    tree, closed = KernelTree(points), (squares <= h * h).sum(axis=1)
    assert_array_equal(tree.sum(queries, h, kernel="naive"), closed)
    assert_array_equal(tree.sum_grid(queries, [1, h, 2 * h], kernel="naive")[1], closed)
    assert_array_equal(tree.count(queries, h), closed)
    assert_array_equal(np.diff(tree.to_sparse(queries, h, kernel="naive").indptr), closed)


@pytest.mark.parametrize("name", [*COMPACT[1:], "wendland", "ripple"])
@pytest.mark.parametrize("h", [1, 3, 7, 49])
def test_kernel_is_zero_on_the_edge(h, name):
    tree, kernel = KernelTree(np.repeat([[h, 0], [0, -h]], 100, axis=0)), get_kernel_argument(name)
    for queries in (np.zeros((1, 2)), np.zeros((40, 2))):
        assert_array_equal(tree.sum(queries, h, kernel=kernel), 0)
        assert tree.to_sparse(queries, h, kernel=kernel).nnz == 0


@pytest.mark.parametrize("name", ALL_KERNELS)
def test_positive_weights_never_give_a_negative_sum(name):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(2000, 3)) * 1e-9 + [1, 2, 3]
    shell = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    tree, kernel = KernelTree(shell, rng.random(2000)), get_kernel_argument(name)
    radii, queries = 1 + np.arange(-30, 30) * 2e-16, np.zeros((60, 3))
    assert (tree.sum(queries, radii, kernel=kernel) >= 0).all()
    assert (tree.sum_grid(queries, radii, kernel=kernel) >= 0).all()


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "gaussian"])
def test_huge_weight_does_not_affect_sums_that_exclude_it(name):
    points, _, _, h = make_problem(2, n=800, fraction=0.6)
    weights = np.ones(800)
    weights[5] = 1e30
    tree = KernelTree(points, weights)
    for queries in (None, LeftOut(groups=np.arange(800) % 5)):
        Direct(points, queries, h, name).check_sum(tree.sum(queries, h, kernel=name), weights)


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "tricube", "gaussian", "exponential"])
@pytest.mark.parametrize("scale", [2.0**-565, 2.0**-100, 2.0**100, 2.0**400])
def test_scale_invariance(scale, name):
    points, weights, queries, h = make_problem(3)
    tree = KernelTree(points * scale, weights)
    Direct(points, queries, h, name).check_sum(
        tree.sum(queries * scale, h * scale, kernel=name), weights
    )
    radii = KernelTree(points).neighbor_radius(queries, 5)
    assert_allclose(tree.neighbor_radius(queries * scale, 5), radii * scale, rtol=1e-12)


def make_uneven_weights(kind, points):
    rng = np.random.default_rng(3)
    return {
        "equal": np.ones(len(points)),
        "60 orders, signed": rng.normal(size=len(points)) * 10 ** rng.uniform(-30, 30, len(points)),
        "heavier far away": np.exp(15 * points[:, 0]),
        "0 nearby": 1.0 * (points[:, 0] > 2),
        "disjoint columns": np.column_stack([points[:, 0] > 2, 1e-40 * (points[:, 0] < -2)]),
    }[kind]


UNEVEN_KINDS = ["equal", "60 orders, signed", "heavier far away", "0 nearby", "disjoint columns"]


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-7, 1e-10, 1e-13])
@pytest.mark.parametrize("dim", [1, 3, 8])
def test_rtol_holds_for_every_query(dim, rtol, name):
    points, _, queries, _ = make_problem(dim, n=2500, m=40)
    narrow = 0.1 if name == "gaussian" else 0.02
    for at, h in ((queries, narrow), (queries, 2.0), (LeftOut(np.arange(40)), narrow / 4)):
        direct = Direct(points, at, h, name, rtol)
        for kind in UNEVEN_KINDS:
            weights = make_uneven_weights(kind, points)
            actual = KernelTree(points, weights).sum(at, h, kernel=name, rtol=rtol)
            direct.check_sum(actual, weights)


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize("rtol", [1e-3, 1e-10])
@pytest.mark.parametrize("kind", UNEVEN_KINDS)
def test_log_sum_never_underflows(kind, rtol, name):
    points, _, queries, _ = make_problem(2, m=40)
    weights = np.abs(make_uneven_weights(kind, points)).reshape(len(points), -1)
    tree = KernelTree(points, weights)
    for at, h in ((queries, 0.003), (1000 * queries, 0.5), (LeftOut(np.arange(40)), 1e-5)):
        with np.errstate(divide="ignore"):
            terms = Direct(points, at, h, name).logs[:, :, None] + np.log(weights)
        actual = tree.log_sum(at, h, kernel=name, rtol=rtol)
        assert_allclose(actual, logsumexp(terms, axis=1), rtol=1e-14, atol=1.01 * rtol)


@pytest.mark.parametrize("rtol", [3e-11, 1e-10, 1e-6])
@pytest.mark.parametrize("dim", [5, 8, 40])
@pytest.mark.parametrize("kind", ["heavy-tailed", "clustered", "offset", "one row of 1e30"])
def test_gaussian_dot_products_keep_rtol(kind, dim, rtol):
    """Tiles of many queries expand the exponent about their mean, which can be far from some."""
    queries, points = np.split(make_irregular_points(kind, 1200, dim), [600])
    weights = np.random.default_rng(1).lognormal(0, 8, (600, 2)) * [1, -1]
    for h in np.array([0.04, 0.15, 1]) * dim**0.5:
        direct = Direct(points, queries, h, "gaussian", rtol)
        for w in (None, weights[:, 0], weights):
            actual = kernel_sum(points, queries, h, weights=w, kernel="gaussian", rtol=rtol)
            direct.check_sum(actual, w)


@pytest.mark.parametrize("name", UNBOUNDED)
def test_rescaled_sums_never_underflow(name):
    points, weights, queries, _ = make_problem(3)
    actual = KernelTree(points, weights).sum(100 * queries, 0.05, kernel=name, rescale=True)
    Direct(points, 100 * queries, 0.05, name, rescale=True).check_sum(actual, weights)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32 - 1),
    n=st.integers(1, 600),
    m=st.integers(1, 70),
    dim=st.integers(1, 20),
    columns=st.sampled_from([(), (1,), (6,)]),
    name=st.sampled_from(ALL_KERNELS),
    offset=st.sampled_from([0, 1e3, -1e10]),
    width=st.floats(-2, 2),
    has_query_bandwidths=st.booleans(),
    leave_out=st.booleans(),
)
def test_any_sum_matches_the_direct_one(
    seed, n, m, dim, columns, name, offset, width, has_query_bandwidths, leave_out
):
    rng = np.random.default_rng(seed)
    spread = 10 ** rng.uniform(-2, 0, dim)
    points, queries = np.split(rng.normal(size=(n + m, dim)) * spread + offset, [n])
    if leave_out:
        queries = LeftOut(rng.integers(n, size=m))
    weights = rng.normal(size=(n, *columns))
    h = 10**width * rng.uniform(0.5, 2, m if has_query_bandwidths else None)
    actual = KernelTree(points, weights).sum(queries, h, kernel=get_kernel_argument(name))
    Direct(points, queries, h, name).check_sum(actual, weights)


@pytest.mark.parametrize("name", ["letter", "shuttle"])
def test_real_data(real_data, name):
    points = real_data(name)["X"].astype(float)
    queries, tree = points[::500], KernelTree(points)
    radii = tree.neighbor_radius(queries, 300)
    for kernel in ("naive", "epanechnikov"):
        Direct(points, queries, radii, kernel).check_sum(tree.sum(queries, radii, kernel=kernel))
