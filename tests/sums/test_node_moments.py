"""Polynomial kernels on wide balls, where whole nodes are added from their higher moments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pcakernel_fast import KernelTree, LeftOut
from sums_oracle import IRREGULAR_KINDS, Direct, assert_within, make_irregular_points

EVEN_KERNELS = ["naive", "epanechnikov", "biweight", "triweight"]
CASES = [
    (1, "triangular"),
    (1, "tricube"),
    *((d, name) for d in (1, 2, 3) for name in EVEN_KERNELS),
]


def compute_direct_moments(direct, columns, power=1):
    left = np.dstack([np.ones(direct.v.shape), direct.offsets])
    right = np.dstack([left, np.broadcast_to(columns[:, 1:], (len(left), *columns[:, 1:].shape))])
    return (left * ((columns[:, 0] * direct.matrix) ** power)[:, :, None]).swapaxes(1, 2) @ right


def check_reductions(points, queries, h, name, period=None):
    rng = np.random.default_rng(1)
    columns = np.column_stack([rng.random(len(points)), rng.uniform(-1, 1, (len(points), 2))])
    direct, tree = (
        Direct(points, queries, h, name, period=period),
        KernelTree(points, period=period),
    )
    direct.check_sum(tree.sum(queries, h, kernel=name))
    direct.check_sum(tree.with_weights(columns).sum(queries, h, kernel=name), columns)
    for power, weights in ((1, columns), (1, columns[:, :2]), (2, columns[:, :2])):
        actual = tree.with_weights(weights).local_moments(queries, h, kernel=name, power=power)
        allowed = direct.tolerances @ weights[:, 0] ** power
        assert_within(
            actual, compute_direct_moments(direct, weights, power), allowed[:, None, None]
        )
    return tree


@pytest.mark.parametrize(("dim", "name"), CASES)
@pytest.mark.parametrize("period", [None, 1.0])
def test_wide_balls_match_direct_sums(period, dim, name):
    rng = np.random.default_rng(0)
    points, h = rng.random((9001, dim)), rng.uniform(0.3, 1.5, 8)
    for queries in (rng.uniform(-0.3, 1.3, (8, dim)), LeftOut(np.arange(8))):
        tree = check_reductions(points, queries, h, name, period)
    assert tree.work(queries, h, kernel=name).summarised > 0 or (period and dim == 3)


@pytest.mark.parametrize(("dim", "name"), [(1, "tricube"), (2, "biweight"), (3, "epanechnikov")])
@pytest.mark.parametrize("kind", IRREGULAR_KINDS)
def test_ill_conditioned_points(kind, dim, name):
    points = make_irregular_points(kind, 3000, dim)
    check_reductions(points, points[5::300] + 0.01, np.geomspace(0.5, 50, 10), name)


@pytest.mark.parametrize("name", ["triweight", "tricube"])
def test_cluster_near_the_edge_keeps_relative_accuracy(name):
    points = np.random.default_rng(0).uniform(1 - 1e-4, 1, (5000, 1))
    expected = Direct(points, np.zeros((1, 1)), 1.0, name).matrix.sum()
    tree = KernelTree(points)
    assert tree.work([0], 1.0, kernel=name).pairs < 200
    assert_allclose(tree.sum([0], 1.0, kernel=name), expected, rtol=1e-9)
    assert_allclose(tree.local_moments([0], 1.0, kernel=name)[0, 0, 0], expected, rtol=1e-9)


@pytest.mark.parametrize("name", [name for dim, name in CASES if dim == 1])
def test_work_in_one_dimension_is_logarithmic(name):
    rng = np.random.default_rng(0)
    tree, queries = KernelTree(rng.normal(size=200_000)), rng.normal(size=100)
    request = tree._create_request(queries, tree.neighbor_radius(queries, 60_000), name, 1e-10, 1)
    for reduce in (request.compute_sums, lambda: request.compute_local_moments(1, False)):
        reduce()
        work = request.batch.get_work()
        assert work["pairs"] < 500 * len(queries)
        assert work["nodes"] < 150 * len(queries)


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "triangular", "tricube"])
@pytest.mark.parametrize("kind", ["sorted", "duplicated", "lattice", "offset", "heavy-tailed"])
def test_neighbouring_queries_share_nodes(kind, name):
    points = make_irregular_points(kind, 3000, 1)
    rows = np.argsort(points[:, 0])[np.r_[:40, 1500:1540]]
    radii = KernelTree(points).neighbor_radius(points[rows], 1000)
    check_reductions(points, LeftOut(rows), radii, name)
    check_reductions(points, points[rows] + 0.003, 1.013, name, period=9.0)
