"""The engine's fast paths: each is taken, and changes no result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from pcakernel_fast import KernelTree, kernel_sum
from pcakernel_fast.sums.grid import select_separate_bandwidths, sum_in_one_traversal
from sums_oracle import (
    ALL_KERNELS,
    IRREGULAR_KINDS,
    UNBOUNDED,
    Direct,
    assert_within,
    compute_direct_radii,
    get_kernel_argument,
    make_irregular_points,
)


@pytest.mark.parametrize("dim", [12, 40, 300])
@pytest.mark.parametrize("offset", [0, 1e7])
def test_prefilter_keeps_points_just_inside_the_edge(dim, offset):
    rng = np.random.default_rng(dim)
    points, queries = np.split(rng.normal(size=(2600, dim)) + offset, [2000])
    # Far closer to the edge than float32 can resolve.
    h = np.sort(cdist(queries, points), axis=1)[:, 2] * (1 + 1e-11)
    tree = KernelTree(points)
    work = tree.work(queries, h, kernel="naive")
    assert work.sieved > work.pairs / 3
    assert (tree.sum(queries, h, kernel="naive") == 3).all()
    assert (tree.sum(queries, h * (1 - 2e-11), kernel="naive") == 2).all()


@pytest.mark.parametrize("kind", IRREGULAR_KINDS)
@pytest.mark.parametrize("scale", [1, 1e-60, 1e60])
def test_prefilter_on_irregular_points(kind, scale):
    points = make_irregular_points(kind, 700, 20) * scale
    tree, radii = KernelTree(points), compute_direct_radii(points, None, 4)
    assert_allclose(tree.neighbor_radius(None, 4), radii, rtol=1e-10)
    Direct(points, None, radii).check_sum(tree.sum(None, radii))


@pytest.mark.parametrize("name", ALL_KERNELS)
def test_duplicates_cost_no_pairs(name):
    rng = np.random.default_rng(0)
    points = np.repeat([[0.0, 0], [1, 0], [0, 2], [3, 4]], 1024, axis=0)
    weights, queries = rng.normal(size=(4096, 2)), rng.integers(-1, 5, size=(40, 2)).astype(float)
    tree, kernel = KernelTree(points, weights), get_kernel_argument(name)
    Direct(points, queries, 2.0, name).check_sum(tree.sum(queries, 2.0, kernel=kernel), weights)
    assert tree.work(queries, 2.0, kernel=kernel).pairs < 0.05 * len(points) * len(queries)
    few = points[::8]
    Direct(few, None, 2.0, name).check_sum(KernelTree(few).sum(None, 2.0, kernel=kernel))


@pytest.mark.parametrize("name", ALL_KERNELS)
@pytest.mark.parametrize("dim", [2, 30])
def test_unordered_tree_for_few_queries(name, dim):
    rng = np.random.default_rng(1)
    points, queries, weights = rng.random((900, dim)), rng.random((3, dim)), rng.normal(size=900)
    h = 0.4 * dim**0.5
    actual = kernel_sum(points, queries, h, weights=weights, kernel=get_kernel_argument(name))
    Direct(points, queries, h, name).check_sum(actual, weights)


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize("zeros", [0, 0.9])
def test_a_grid_keeps_rtol_at_every_bandwidth(name, zeros):
    rng = np.random.default_rng(2)
    points, queries = rng.normal(size=(3000, 2)), 3 * rng.normal(size=(40, 2))
    weights = rng.lognormal(0, 4, size=(3000, 2)) * (rng.random((3000, 2)) >= zeros)
    grid = np.geomspace(0.01, 1, 13)
    sums = KernelTree(points, weights).sum_grid(queries, grid, kernel=name)
    for h, actual in zip(grid, sums, strict=True):
        Direct(points, queries, h, name).check_sum(actual, weights)


def count_shared_pairs(tree, queries, grid, kernel):
    """The pairs that the shared traversal of a grid visits."""
    request = tree._create_request(queries, 1.0, kernel, 1e-10, None)
    together = np.delete(grid, select_separate_bandwidths(request, grid))
    if len(together):
        sum_in_one_traversal(request, together)
    return request.batch.get_work()["pairs"]


@pytest.mark.parametrize("name", ["naive", "epanechnikov"])
@pytest.mark.parametrize("dim", [1, 2])
def test_grid_sums_wide_balls_separately(dim, name):
    rng = np.random.default_rng(0)
    points, queries = rng.random((80_000, dim)), rng.random((300, dim))
    tree, grid = KernelTree(points), rng.permutation(np.geomspace(1e-4, 0.5, 40))
    loop = sum(tree.work(queries, h, kernel=name).pairs for h in grid)
    assert 0 < count_shared_pairs(tree, queries, grid, name) < loop
    sums = tree.sum_grid(queries, grid, kernel=name, n_threads=1)
    assert_allclose(sums, [tree.sum(queries, h, kernel=name) for h in grid], atol=1e-9)
    assert_array_equal(sums, tree.sum_grid(queries, grid, kernel=name, n_threads=2))


@pytest.mark.parametrize("name", ["epanechnikov", "gaussian"])
def test_a_grid_that_is_split_gives_the_same_sums(name):
    rng = np.random.default_rng(0)
    tree = KernelTree(rng.random((3000, 2)), rng.random((3000, 2)))
    grid = np.r_[np.geomspace(0.002, 0.01, 20), 0.4]
    assert select_separate_bandwidths(tree._create_request(None, 1.0, name, 1e-10, None), grid) == [
        20
    ]
    expected = [tree.sum(None, h, kernel=name) for h in grid]
    assert_allclose(tree.sum_grid(None, grid, kernel=name), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["epanechnikov", "tricube", "gaussian"])
@pytest.mark.parametrize("dim", [2, 3, 8])
def test_typical_grid_uses_one_traversal(dim, name):
    points = np.random.default_rng(0).normal(size=(20_000, dim))
    tree = KernelTree(points)
    h = np.median(tree.neighbor_radius(points[:20], 300)) / (3 if name in UNBOUNDED else 1)
    assert not select_separate_bandwidths(
        tree._create_request(None, h, name, 1e-10, None), np.geomspace(h / 10, h, 32)
    )


@pytest.mark.parametrize("name", ALL_KERNELS)
def test_duplicates_cost_a_grid_no_pairs(name):
    rng = np.random.default_rng(0)
    points = np.repeat([[0.0, 0], [1, 0], [0, 2], [3, 4]], 1024, axis=0)
    weights, queries = rng.normal(size=(4096, 2)), rng.integers(-1, 5, size=(20, 2)).astype(float)
    grid, kernel = np.array([2, 0.5, 1, 3.5]), get_kernel_argument(name)
    assert count_shared_pairs(KernelTree(points), queries, grid, kernel) < 0.05 * 4096 * 20
    for rows, at in ((slice(None), queries), (slice(None, None, 14), None)):
        sums = KernelTree(points[rows], weights[rows]).sum_grid(at, grid, kernel=kernel)
        for h, actual in zip(grid, sums, strict=True):
            Direct(points[rows], at, h, name).check_sum(actual, weights[rows])


@pytest.mark.parametrize("name", UNBOUNDED)
def test_transpose_keeps_rtol_for_each_column(name):
    tree = KernelTree(np.random.default_rng(0).random((2000, 1)))
    h = tree.neighbor_radius(None, 5)
    direct = Direct(tree.points, None, h, name)
    actual = tree.as_operator(None, h, kernel=name).T @ np.eye(2000)[:, [3, 700]]
    assert_within(actual, direct.matrix[[3, 700]].T, direct.tolerances[[3, 700]].T)
