"""The fast Gauss transform against direct sums in extended precision."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pcakernel_fast import KernelTree, LeftOut, kernel_sum
from pcakernel_fast.sums.gauss_transform import costs
from pcakernel_fast.sums.gauss_transform.grid import Grid
from pcakernel_fast.sums.gauss_transform.schemes import SCHEMES, bound_tail
from pcakernel_fast.sums.gauss_transform.transform import Transform

GAUSSIAN = {"kernel": "gaussian"}


@pytest.fixture
def certified(monkeypatch):
    """Makes small inputs use the transform, and lists the fraction of queries that it certifies."""
    fractions, compute = [], Transform.compute_certified_sums

    def record_fraction(*arguments):
        sums, is_certified = compute(*arguments)
        fractions.append(is_certified.mean())
        return sums, is_certified

    monkeypatch.setattr(costs, "PAIR_COST", 1e6)
    monkeypatch.setattr(Transform, "compute_certified_sums", record_fraction)
    return fractions


def make_clusters(count, dim, seed=0):
    """Return heavy-tailed clusters of about unit variance."""
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(1).normal(size=(5, dim))
    return centres[rng.integers(5, size=count)] + 0.2 * rng.standard_t(3, (count, dim))


def make_weights(kind, count):
    rng = np.random.default_rng(2)
    return {
        "unit": None,
        "signed": rng.normal(size=count),
        "uneven": 10 ** rng.uniform(-30, 30, count),
        "sparse": rng.exponential(size=count) * (rng.random(count) < 0.05),
    }[kind]


def compute_pairs(points, queries, h, point_bandwidths=1, period=None, excluded=False):
    """Return the kernel matrix and the offsets (x - q) / h, in extended precision."""
    offsets = points.astype(np.longdouble) - queries[:, np.newaxis]
    for axis in () if period is None else np.flatnonzero(np.isfinite(period)):
        offsets[..., axis] -= period[axis] * np.round(offsets[..., axis] / period[axis])
    offsets /= h
    values = np.exp(-(offsets**2).sum(axis=2) / np.square(point_bandwidths) / 2)
    return np.where(excluded, 0, values), offsets


def assert_within(actual, expected, scale, rtol=1e-10):
    """Assert that each error is within rtol * scale, or too small for float64."""
    errors = np.abs(actual - expected)
    assert np.all(errors <= rtol * scale + 1e-280), np.max(errors / (scale + 1e-280))


def assert_sums(actual, values, weights=None, rtol=1e-10):
    weights = np.ones(values.shape[1]) if weights is None else weights
    assert_within(actual, values @ weights, values @ np.abs(weights), rtol)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("degrees", [(0,), (1,), (2,), (0, 0), (1, 1), (0, 2), (1, 0, 1)])
def test_error_bound_holds_for_one_point(scheme, degrees):
    """A single point has no neighbours whose errors could cancel its own."""
    rng, dim = np.random.default_rng(0), len(degrees)
    for point in rng.uniform(-6, 6, (12 // dim**2, 1, dim)):
        queries = point + rng.normal(size=(1500, dim)) * rng.uniform(0, 8 / dim, (1500, 1))
        grid = Grid(point, queries, 1.0, scheme, costs.TreeCost(1e12, min_pair_count=1), 1)
        sums, bounds = np.zeros((2, len(queries)))
        grid.add_sums(None, {degrees: 1.0}, sums[np.newaxis])
        grid.add_error_bounds(None, max(degrees), bounds)
        values, offsets = compute_pairs(point, queries, 1)
        errors = np.abs(sums - (values * np.prod(offsets**degrees, axis=2))[:, 0])
        assert np.all(errors <= bounds + bound_tail(scheme.cutoff, max(degrees)))
        assert bounds.max() < 100 * errors.max()


@pytest.mark.parametrize("kind", ["unit", "signed", "uneven", "sparse"])
@pytest.mark.parametrize("rtol", [1e-2, 1e-5, 1e-10, 1e-12])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_sums_meet_rtol(certified, dim, rtol, kind):
    points, queries = make_clusters(1200, dim), make_clusters(100, dim, 3)
    queries[::10] *= 5
    weights, h = make_weights(kind, len(points)), 0.1 * dim
    sums = kernel_sum(points, queries, h, weights=weights, rtol=rtol, **GAUSSIAN)
    assert_sums(sums, compute_pairs(points, queries, h)[0], weights, rtol)
    assert certified[0] > (0.7 if kind in ("unit", "signed") else 0)


def test_sums_in_four_dimensions(certified):
    points, queries = 0.5 * make_clusters(2000, 4).clip(-2, 2), make_clusters(60, 4, 3).clip(-1, 1)
    sums = kernel_sum(points, queries, 1.0, rtol=1e-2, **GAUSSIAN)
    assert_sums(sums, compute_pairs(points, queries, 1)[0], rtol=1e-2)
    assert certified[0] > 0.7


@settings(max_examples=30)
@given(
    dim=st.integers(1, 2),
    seed=st.integers(0, 1000),
    scale=st.sampled_from([1e-200, 1e-3, 1.0, 1e100]),
    shift=st.sampled_from([0, -1e3, 1e9, 1e14]),
    h=st.floats(0.01, 30),
    rtol=st.sampled_from([0.5, 1e-4, 1e-8, 1e-13]),
    kind=st.sampled_from(["unit", "signed", "uneven"]),
    is_lattice=st.booleans(),
)
def test_sums_at_any_scale_and_position(dim, seed, scale, shift, h, rtol, kind, is_lattice):
    rows = make_clusters(600, dim, seed)
    rows = rows.round() if is_lattice else rows
    rows[::2] += shift
    points, queries = np.split(rows * scale, [530])
    weights = make_weights(kind, len(points))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "PAIR_COST", 1e6)
        sums = kernel_sum(points, queries, h * scale, weights=weights, rtol=rtol, **GAUSSIAN)
    # In the far tails, rounding the exponent alone is a larger error than the smallest rtol.
    values = compute_pairs(points, queries, h * scale)[0]
    assert_sums(sums, values, weights, rtol + 3e-13)


@pytest.mark.parametrize("factor", [1e-305, 1e300])
def test_extreme_weights(certified, factor):
    points, queries = make_clusters(900, 1), make_clusters(80, 1, 3)
    tree = KernelTree(points, np.full(len(points), factor))
    expected = np.log(compute_pairs(points, queries, 0.2)[0].sum(axis=1) * factor)
    assert_within(tree.log_sum(queries, 0.2, **GAUSSIAN), expected, 1)
    assert certified


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_log_sum_and_rescale_in_the_far_tails(certified, dim):
    points, queries = make_clusters(900, dim), make_clusters(80, dim, 3)
    queries[::8] += 25
    values = compute_pairs(points, queries, 0.4)[0]
    tree = KernelTree(points)
    assert_within(tree.log_sum(queries, 0.4, **GAUSSIAN), np.log(values.sum(axis=1)), 1)
    rescaled = tree.sum(queries, 0.4, rescale=True, **GAUSSIAN)
    assert_sums(rescaled, values / values.max(axis=1, keepdims=True))
    assert min(certified) > 0.7


def test_each_column_meets_rtol_for_separate_classes(certified):
    points, queries = make_clusters(1500, 2), make_clusters(200, 2, 3)
    classes = np.digitize(points[:, 0], [-0.5, 0.5])
    weights = np.column_stack([np.eye(4)[classes], make_weights("signed", len(points))])
    sums = KernelTree(points, weights).sum(queries, 0.1, **GAUSSIAN)
    assert_sums(sums, compute_pairs(points, queries, 0.1)[0], weights)
    assert min(certified) < 0.6 < certified[-1]


OPTIONS = {
    "plain": {},
    "levels": {"point_bandwidths": np.resize([0.5] * 400 + [1.0] * 90 + [3.0] * 3, 1000) / 3},
    "period": {"period": np.array([4.5, np.inf])},
}
OPTIONS["both"] = OPTIONS["levels"] | {"period": np.array([4.5, 5.0])}
EXCLUSIONS = {
    "none": None,
    "own row": np.arange(1000),
    "small groups": np.arange(1000) // 3 * -7,
    "large groups": np.minimum(np.arange(1000) % 9, 2),
}


@pytest.mark.parametrize("exclusion", EXCLUSIONS)
@pytest.mark.parametrize("option", OPTIONS)
def test_reductions_with_every_option(certified, monkeypatch, option, exclusion):
    points, rows, h = make_clusters(1000, 2) + 2, np.arange(999, 0, -13), 0.2
    rng, options, groups = np.random.default_rng(0), OPTIONS[option], EXCLUSIONS[exclusion]
    columns = np.column_stack([rng.exponential(size=1000), rng.uniform(-1, 1, 1000)])
    if groups is None:
        queries, excluded = points[rows], False
    else:
        queries = LeftOut(rows, None if exclusion == "own row" else groups)
        excluded = groups[rows, np.newaxis] == groups
    if exclusion == "large groups":
        monkeypatch.setattr(costs, "DIRECT_PAIR_COST", 1e4)
    values, u = compute_pairs(points, points[rows], h, excluded=excluded, **options)
    tree, scales = KernelTree(points, columns, **options), values @ np.abs(columns)

    assert_sums(tree.sum(queries, h, **GAUSSIAN), values, columns)
    factors = options.get("point_bandwidths", np.ones(1))
    gradients = np.einsum("mn,nk,mnd->mkd", values / factors**2, columns, u) / h
    scales = scales[..., np.newaxis] / (h * factors.min())
    assert_within(tree.gradient(queries, h, **GAUSSIAN), gradients, scales)

    left = np.concatenate([np.ones_like(u[..., :1]), u], axis=2)
    right = np.concatenate([left, left[..., :1] * columns[:, 1:]], axis=2)
    for power, rescale in [(1, False), (2, True)]:
        terms = values / values.max(axis=1, keepdims=True) if rescale else values
        terms = (terms * columns[:, 0]) ** power
        moments = tree.local_moments(queries, h, power=power, rescale=rescale, **GAUSSIAN)
        expected = np.einsum("mn,mni,mnj->mij", terms, left, right)
        assert_within(moments, expected, terms.sum(axis=1)[:, np.newaxis, np.newaxis])
    assert len(certified) == 6
    assert min(certified) > 0.3


@pytest.mark.parametrize("rtol", [1e-3, 1e-10])
@pytest.mark.parametrize("shift", [0, 1e12])
def test_dense_line_with_ties_and_rows_outside_its_range(certified, monkeypatch, shift, rtol):
    monkeypatch.setattr(Grid, "__init__", lambda *_: pytest.fail("a sparse grid was planned"))
    sites, counts = np.array([[-1e30], [0.3], [1.7], [5.1]]) + shift, [3, 70_000, 20_000, 1]
    queries = np.append(np.linspace(-6, 12, 200) + shift, 1e40)[:, np.newaxis]
    tree = KernelTree(np.repeat(sites, counts, axis=0), np.full(sum(counts), 0.1))
    values, u = compute_pairs(sites, queries, 0.5)
    weights = 0.1 * np.array(counts)
    assert_sums(tree.sum(queries, 0.5, rtol=rtol, **GAUSSIAN), values, weights, rtol)
    slopes = tree.gradient(queries, 0.5, rtol=rtol, **GAUSSIAN)[:, 0]
    assert_within(slopes * 0.5, (values * u[..., 0]) @ weights, values @ weights, rtol)
    assert 0.2 < min(certified) < 1


def test_left_out_point_that_dominates_its_sum(certified):
    points, weights = make_clusters(400, 1), np.ones(400)
    weights[:12] = 10.0 ** np.arange(1, 13)
    points[:12, 0] = 50 + 3 * np.arange(12)
    points[12:24] = points[:12] + 0.1
    sums = KernelTree(points, weights).sum(None, 0.1, **GAUSSIAN)
    assert_sums(sums, compute_pairs(points, points, 0.1, excluded=np.eye(400))[0], weights)
    assert 0.9 < certified[0] < 1


def test_sum_grid_and_operator(certified):
    points, queries = make_clusters(700, 2), make_clusters(300, 2, 3)
    tree, bandwidths = KernelTree(points), [0.3, 1e-4, 2.0]
    for h, sums in zip(bandwidths, tree.sum_grid(queries, bandwidths, **GAUSSIAN), strict=True):
        assert_sums(sums, compute_pairs(points, queries, h)[0])
    operator, x = tree.as_operator(queries, 0.3, **GAUSSIAN), make_weights("signed", 700)
    values = compute_pairs(points, queries, 0.3)[0]
    assert_sums(operator @ x, values, x)
    assert_sums(operator.T @ x[:300], values.T, x[:300])
    assert len(certified) >= 4


@pytest.mark.parametrize("is_left_out", [False, True])
@pytest.mark.parametrize("dim", [1, 2])
def test_large_tree_orders_only_the_points_near_its_tail_queries(dim, is_left_out):
    points = make_clusters(300_000, dim)
    weights = np.column_stack([np.ones(len(points)), points[:, 0] > 0])
    rows = np.append(np.argsort(-np.abs(points[:, 0]))[:6], np.arange(3000))
    tree = KernelTree(points, weights)
    queries = LeftOut(rows) if is_left_out else points[rows] + 0.5
    sums = tree.sum(queries, 0.1, **GAUSSIAN)
    assert "geometry" not in vars(tree._points)

    excluded = is_left_out and rows[:9, np.newaxis] == np.arange(len(points))
    coordinates = points[rows[:9]] + (0 if is_left_out else 0.5)
    assert_sums(sums[:9], compute_pairs(points, coordinates, 0.1, excluded=excluded)[0], weights)
    # Neither the caller's arrays nor a later ordering change the result.
    points[:], weights[:] = 0, 0
    tree.count(queries, 0.1)
    assert_array_equal(tree.sum(queries, 0.1, **GAUSSIAN), sums)


def test_plot_grid_is_accurate_far_from_the_points():
    points = np.random.default_rng(0).normal(size=(60_000, 2))
    grid = np.mgrid[-7:7:80j, -7:7:80j].reshape(2, -1).T
    sums = kernel_sum(points, grid, 0.15, **GAUSSIAN)
    assert_sums(sums[::211], compute_pairs(points, grid[::211], 0.15)[0])
    assert sums[::211].min() < 1e-100


def test_invalid_queries_are_rejected_without_a_tree():
    points = make_clusters(5000, 1)
    with pytest.raises(ValueError, match="queries contains NaN"):
        kernel_sum(points, np.append(points, np.nan), 0.3, **GAUSSIAN)


@pytest.mark.parametrize(("dim", "count"), [(1, 300_000), (2, 70_000), (3, 40_000)])
def test_thread_count_changes_no_bit(dim, count):
    points, weights = make_clusters(count, dim), make_weights("signed", count)
    tree, h = KernelTree(points, weights), 0.1 * dim**2
    assert tree.work(None, h, **GAUSSIAN).pairs < count**2 / 100
    sums = [tree.sum(None, h, n_threads=n_threads, **GAUSSIAN) for n_threads in (1, 2, 5)]
    assert_array_equal(sums[1], sums[0])
    assert_array_equal(sums[2], sums[0])


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_work_grows_linearly_at_statistical_bandwidths(dim):
    def count_work(count):
        points, queries = np.split(make_clusters(2 * count, dim), 2)
        h = count ** (-1 / (dim + 4))
        pairs, nodes, _, _ = KernelTree(points).work(queries, h, **GAUSSIAN)
        return pairs + nodes

    assert count_work(200_000) < 5 * count_work(50_000)


def test_distant_clusters_and_extreme_values_add_no_cells():
    points = np.random.default_rng(0).normal(size=(30_000, 2))
    scattered = np.concatenate([points, points + 1e9, [[1e30, 0], [0, -1e100]]])
    one, two = (KernelTree(rows).work(rows, 0.2, **GAUSSIAN) for rows in (points, scattered))
    assert 0 < two.summarised < 2.5 * one.summarised


def test_narrow_bandwidths_stay_on_the_tree(monkeypatch):
    monkeypatch.setattr(Grid, "__init__", lambda *_: pytest.fail("a grid was planned"))
    points = np.random.default_rng(0).normal(size=(20_000, 3))
    assert np.all(kernel_sum(points, points, 0.01, **GAUSSIAN) >= 1 - 1e-10)
