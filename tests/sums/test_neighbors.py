"""Nearest neighbours and neighbour radii, against sorted distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pcakernel_fast import KernelTree, LeftOut
from sums_oracle import (
    IRREGULAR_KINDS,
    compute_direct_radii,
    compute_distances,
    make_irregular_points,
    make_problem,
)


def check_neighbors(points, queries, k):
    tree, every = KernelTree(points), compute_distances(points, queries)
    actual, indices = tree.nearest(queries, k)
    assert_allclose(actual, np.sort(every, axis=1)[:, :k], rtol=1e-12)
    assert_allclose(np.take_along_axis(every, indices, axis=1), actual, rtol=1e-12)
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all()
    radii = tree.neighbor_radius(queries, k)
    assert_allclose(radii, compute_direct_radii(points, queries, k), rtol=1e-11)
    assert (tree.count(queries, radii) >= k).all()


@pytest.mark.parametrize("k", [1, 2, 17, 300, 1199, 1200])
@pytest.mark.parametrize("dim", [1, 2, 3, 8, 40])
def test_new_queries(dim, k):
    points, _, queries, _ = make_problem(dim)
    check_neighbors(points, queries, k)
    check_neighbors(points, queries[:1], k)


@pytest.mark.parametrize("k", [1, 25, 250])
def test_leaving_out(k):
    points = make_problem(3, n=500)[0]
    rows, groups = np.arange(499, 0, -7), np.arange(500) // 100
    for queries in (None, LeftOut(rows), LeftOut(groups=groups), LeftOut(rows, groups)):
        check_neighbors(points, queries, k)


@pytest.mark.parametrize("k", [1, 40, 400])
@pytest.mark.parametrize("dim", [2, 7])
@pytest.mark.parametrize("kind", IRREGULAR_KINDS)
def test_irregular_points(kind, dim, k):
    points = make_irregular_points(kind, 1000, dim)
    check_neighbors(points, points[19::20], k)
    check_neighbors(points, LeftOut(np.arange(19, 1000, 20)), k)


def test_radius_includes_all_ties():
    tree = KernelTree([-1, 1, 1, 4])
    assert_array_equal([tree.neighbor_radius([0], k)[0] for k in (1, 2, 3, 4)], [2.5, 2.5, 2.5, 8])
    assert_array_equal(tree.neighbor_radius(None, 1), [3.5, 1, 1, 4])
    assert_array_equal(KernelTree(np.zeros((5000, 2))).neighbor_radius([0, 0], 3), [1])


def test_groups_may_exclude_too_many_points():
    tree, queries = KernelTree([0, 1, 5]), LeftOut(groups=np.array([0, 0, 1]))
    actual, indices = tree.nearest(queries, 2)
    assert_array_equal(actual, [[5, np.inf], [4, np.inf], [4, 5]])
    assert_array_equal(indices, [[2, -1], [2, -1], [1, 0]])
    assert_array_equal(tree.neighbor_radius(queries, 2), [10, 8, 10])


@pytest.mark.parametrize(("queries", "k"), [([0], 0), ([0], 4), (None, 3), ([0], 1.5), ([0], "2")])
def test_invalid_count(queries, k):
    with pytest.raises((ValueError, TypeError), match="n_neighbors"):
        KernelTree([0, 1, 5]).neighbor_radius(queries, k)


@pytest.mark.parametrize("dim", [1, 2, 3, 7, 20])
def test_kth_distance_as_bandwidth_counts_k_points(dim):
    points, _, queries, _ = make_problem(dim, m=300)
    tree = KernelTree(points)
    radii = tree.nearest(queries, 40)[0][:, -1]
    assert_array_equal(tree.count(queries, radii), 40)
    assert_array_equal(tree.count(queries, np.nextafter(radii, 0)), 39)
    assert_array_equal(np.diff(tree.to_sparse(queries, radii, kernel="naive").indptr), 40)
    assert_array_equal(tree.sum_grid(queries, radii[:20], kernel="naive").diagonal(), 40)
    transpose = tree.as_operator(queries, radii, kernel="naive").T
    assert_array_equal((transpose @ np.eye(300)).sum(axis=0), 40)


@pytest.mark.parametrize("k", [3, 130, 700])
@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize("kind", IRREGULAR_KINDS)
def test_radii_do_not_depend_on_the_method(kind, dim, k):
    """Many queries use bisection or brackets, and a single one uses the search."""
    points = make_irregular_points(kind, 3000, dim)
    tree, rows, groups = KernelTree(points), np.arange(0, 3000, 150), np.arange(3000) // 400
    for select in (points.__getitem__, LeftOut, lambda rows: LeftOut(rows, groups)):
        expected = [tree.neighbor_radius(select(np.array([row])), k)[0] for row in rows]
        actual = tree.neighbor_radius(select(np.arange(0, 3000, 2)), k)[rows // 2]
        assert_allclose(actual, expected, rtol=2e-11)


@pytest.mark.parametrize("k", [15, 16, 17, 33, 100, 1025, 3000])
def test_lists_are_sorted_over_any_range_of_distances(k):
    rng = np.random.default_rng(k)
    magnitudes = 10.0 ** rng.choice(np.arange(-140, 141, 20), 3000)
    points = magnitudes * (1 + rng.integers(50, size=3000) * 10.0 ** rng.integers(-15, 0, 3000))
    actual, indices = KernelTree(points).nearest([0], k)
    assert_array_equal(actual[0], np.sort(points)[:k])
    assert_array_equal(points[indices], actual)
    assert len(np.unique(indices)) == k


def test_oversized_results_are_rejected():
    tree = KernelTree(np.arange(2e6))
    with pytest.raises(MemoryError, match="n_neighbors=2000000"):
        tree.nearest(None, 2_000_000)
    with pytest.raises(MemoryError, match="fewer bandwidths"):
        tree.sum_grid(None, np.ones(1_000_000))
    with pytest.raises(ValueError, match="bandwidths is a range"):
        tree.sum_grid([0], range(1, 10**30))
