"""Periodic axes and point bandwidths, alone and combined with the other options."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.special import logsumexp

from pcakernel_fast import KernelTree, LeftOut, kernel_sum
from sums_oracle import (
    ALL_KERNELS,
    UNBOUNDED,
    Direct,
    assert_within,
    compute_direct_radii,
    get_kernel_argument,
    make_problem,
)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 2**32 - 1),
    dim=st.sampled_from([1, 1, 2, 2, 3, 4, 6, 13, 18]),
    name=st.sampled_from(ALL_KERNELS),
    is_periodic=st.booleans(),
    has_point_bandwidths=st.booleans(),
    query_kind=st.sampled_from(["coordinates", "rows", "groups"]),
)
def test_any_combination_matches_direct_sums(
    seed, dim, name, is_periodic, has_point_bandwidths, query_kind
):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(8, 1500), rng.integers(1, 50)
    points, queries = np.split(rng.normal(size=(n + m, dim)), [n])
    if query_kind != "coordinates":
        groups = rng.permutation(n) % 4 if query_kind == "groups" else None
        queries = LeftOut(rng.integers(n, size=m), groups)
    geometry = {}
    if is_periodic:
        geometry["period"] = np.where(rng.random(dim) < 0.8, rng.uniform(0.5, 8, dim), np.inf)
    if has_point_bandwidths:
        geometry["point_bandwidths"] = rng.lognormal(0, 0.7, n)
    h = dim**0.5 * 10 ** rng.uniform(-1.5, 0.5) * rng.uniform(0.5, 2, rng.choice([m, None]))
    weights, kernel = rng.normal(size=(n, rng.integers(1, 3))), get_kernel_argument(name)
    direct, tree = (
        Direct(points, queries, h, name, **geometry),
        KernelTree(points, weights, **geometry),
    )
    direct.check_sum(tree.sum(queries, h, kernel=kernel), weights)
    direct.check_sum(kernel_sum(points, queries, h, kernel=kernel, **geometry))
    x = rng.normal(size=m)
    transposed = tree.as_operator(queries, h, kernel=kernel).T @ x
    assert_within(transposed, direct.matrix.T @ x, direct.tolerances.T @ np.abs(x))
    k = int(rng.integers(1, n // 2))
    assert_allclose(
        tree.neighbor_radius(queries, k),
        compute_direct_radii(points, queries, k, **geometry),
        rtol=1e-10,
    )


def test_nearest_images_match_scipy():
    rng = np.random.default_rng(0)
    box = np.array([1, 2, 0.5])
    points, queries = np.split(rng.random((3000, 3)) * box, [2500])
    expected_distances, expected_indices = KDTree(points, boxsize=box).query(queries, 5)
    unwrapped = points + box * rng.integers(-9, 9, size=points.shape)
    tree = KernelTree(unwrapped, period=box, point_bandwidths=rng.uniform(1, 9, 2500))
    distances, indices = tree.nearest(queries - 3 * box, 5)
    assert_allclose(distances, expected_distances, atol=1e-13)
    assert_array_equal(indices, expected_indices)
    assert_array_equal(tree.points, unwrapped)


def test_distances_across_the_boundary_keep_their_digits():
    points = np.array([0.5 - 3 * 2.0**-54, 2.0**-60])
    distances, _ = KernelTree(points, period=1).nearest([-0.5 + 2.0**-53, -(2.0**-60)], 1)
    assert_array_equal(distances[:, 0], [5 * 2.0**-54, 2.0**-59])


def test_integer_data_are_exact_on_the_edge():
    rng = np.random.default_rng(0)
    points, factors = rng.integers(60, size=(3000, 2)), rng.choice([1, 3, 5, 7], 3000)
    gaps = np.abs(points[:80, None] - points)
    squares = (np.minimum(gaps, 60 - gaps) ** 2).sum(axis=2)
    tree = KernelTree(points, period=60, point_bandwidths=factors)
    for h in (1, 3, 5):
        assert_array_equal(tree.count(points[:80], h), (squares <= (h * factors) ** 2).sum(axis=1))
        assert tree.to_sparse(points[:80], h).nnz == (squares < (h * factors) ** 2).sum()


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize("weight_orders", [0, 250])
def test_log_sum_with_point_bandwidths_never_underflows(weight_orders, name):
    points, _, queries, _ = make_problem(2, m=40)
    rng = np.random.default_rng(1)
    weights = 10 ** rng.uniform(-weight_orders, weight_orders, len(points))
    geometry = {"point_bandwidths": rng.lognormal(-5, 1, len(points)), "period": [3, np.inf]}
    tree = KernelTree(points, weights, **geometry)
    for at, h in ((100 * queries, 0.1), (LeftOut(np.arange(40)), 1e-4)):
        expected = logsumexp(Direct(points, at, h, name, **geometry).logs + np.log(weights), axis=1)
        assert_allclose(tree.log_sum(at, h, kernel=name), expected, rtol=1e-11, atol=2e-10)


@pytest.mark.parametrize("unit", [2.0**-400, 2.0**400])
def test_point_bandwidths_in_any_unit(unit):
    points, weights, queries, h = make_problem(2)
    factors = np.geomspace(1e-20, 1e20, len(points))
    direct = Direct(points, queries, h, point_bandwidths=factors)
    tree = KernelTree(points, weights, point_bandwidths=factors * unit)
    direct.check_sum(tree.sum(queries, h / unit), weights)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_both_options_prune(dim):
    rng = np.random.default_rng(0)
    points = rng.random((100_000, dim))
    factors = rng.permutation(np.geomspace(0.1, 1, 100_000))
    for geometry in ({"period": 1}, {"point_bandwidths": factors}):
        tree = KernelTree(points, **geometry)
        h = np.median(tree.neighbor_radius(points[:20], 1000))
        assert tree.work(points[:500], h, kernel="cosine").pairs < 6 * 1000 * 500


@pytest.mark.parametrize("name", ["naive", "epanechnikov"])
@pytest.mark.parametrize("period", [None, 1.0])
@pytest.mark.parametrize("dim", [1, 2])
def test_interior_nodes_with_point_bandwidths(dim, period, name):
    rng = np.random.default_rng(0)
    points, queries = np.split(rng.random((30_020, dim)), [30_000])
    weights = rng.normal(size=(30_000, 2))
    geometry = {"period": period, "point_bandwidths": rng.uniform(0.3, 1, 30_000)}
    tree, direct = (
        KernelTree(points, weights, **geometry),
        Direct(points, queries, 0.7, name, **geometry),
    )
    direct.check_sum(tree.sum(queries, 0.7, kernel=name), weights)
    assert tree.work(queries, 0.7, kernel=name).pairs < 0.8 * (direct.v <= 1).sum()


@pytest.mark.parametrize("name", ["tricube", "matern32"])
def test_duplicates_with_point_bandwidths_cost_few_pairs(name):
    rng = np.random.default_rng(0)
    points, factors = rng.integers(2, size=(9000, 2)), rng.choice([0.7, 3.0], 9000)
    tree, queries = KernelTree(points, point_bandwidths=factors), rng.random((20, 2))
    direct = Direct(points, queries, 1.0, name, point_bandwidths=factors)
    direct.check_sum(tree.sum(queries, 1.0, kernel=name))
    assert tree.work(queries, 1.0, kernel=name).pairs < 0.2 * direct.v.size


def test_options_survive_pickling_and_new_weights():
    points, weights, queries, h = make_problem(2)
    geometry = {"period": np.array([2, np.inf]), "point_bandwidths": 0.5 + weights**2}
    direct, tree = Direct(points, queries, h, **geometry), KernelTree(points, **geometry)
    for array in (*geometry.values(), tree.period, tree.point_bandwidths):
        array[:] = 1
    restored = pickle.loads(pickle.dumps(tree.with_weights(weights)))
    direct.check_sum(restored.sum(queries, h), weights)
    assert_array_equal(restored.period, [2, np.inf])


@pytest.mark.parametrize("has_lazy_points", [False, True])
def test_dask_arrays(has_lazy_points):
    da = pytest.importorskip("dask.array")
    points, weights, queries, h = make_problem(2)
    geometry = {"period": [2, np.inf], "point_bandwidths": 0.5 + weights**2}
    source = da.from_array(points, (500, 2)) if has_lazy_points else points
    sums = kernel_sum(source, da.from_array(queries, (40, 2)), h, weights=weights, **geometry)
    Direct(points, queries, h, **geometry).check_sum(sums.compute(), weights)


@pytest.mark.parametrize("value", [0, -1, np.nan, 1e200, 1e-200, [1, 2, 3, 4], "day"])
@pytest.mark.parametrize("name", ["period", "point_bandwidths"])
def test_invalid_values_are_rejected_by_name(name, value):
    argument = [value] * 3 if name == "point_bandwidths" else value
    with pytest.raises((ValueError, TypeError), match=name):
        KernelTree(np.eye(3), **{name: argument})
