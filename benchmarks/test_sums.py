"""Kernel sums against their peers, against the machine's peak, and against each other."""

import ctypes
import math
import os
import statistics
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import cKDTree

from harness import THREADS, make_close_check, measure_best_time, measure_peak_memory, time_call
from pcakernel_fast import Kernel, KernelTree, kernel_sum
from peers import (
    PEERS_BY_KERNEL,
    assert_sums_close,
    build_ckdtree,
    make_sum_peers,
    map_threads,
    sum_with_numpy,
)
from workloads import CORE_WORKLOADS, load_workload, make_points, make_workload

TYPICAL = pytest.mark.parametrize(("data", "dim"), [("covertype", 3), ("fashion", 8)])


def format_case(data, dim):
    return f"{data}, D = {dim}"


@pytest.mark.parametrize(("data", "dim", "k"), CORE_WORKLOADS)
def test_core(bench, data, dim, k):
    work = load_workload(data, dim, k)
    case = f"{format_case(data, dim)}, k = {k:,}"
    ours = partial(kernel_sum, *work)
    row = bench.compare(
        "Core workloads", case, ours, make_sum_peers(*work), check=assert_sums_close, at_least=15
    )
    # Most peers use one thread. Those that can use two keep them here.
    serial = measure_best_time(partial(ours, n_threads=1))
    ratio = row.peers[row.against] / serial
    bench.record("Core workloads, us on 1 thread", case, ratio, "x faster", against=row.against)
    bench.record("2 threads against 1", case, serial / row.seconds, "x faster", at_least=1.8)


def test_core_geometric_mean(bench):
    for job, target in (("Core workloads", 45), ("Core workloads, us on 1 thread", None)):
        ratios = [row.value for row in bench.rows if row.job == job]
        if len(ratios) < len(CORE_WORKLOADS):
            pytest.skip("needs every core workload")
        mean = statistics.geometric_mean(ratios)
        bench.record(job, "geometric mean", mean, "x faster", at_least=target)


@pytest.mark.parametrize(("data", "dim"), [("casp", 5), ("letter", 8), ("shuttle", 3)])
def test_other_data(bench, data, dim):
    work = load_workload(data, dim)
    ours, peers = partial(kernel_sum, *work), make_sum_peers(*work)
    bench.compare(
        "Other data, k = 300",
        format_case(data, dim),
        ours,
        peers,
        check=assert_sums_close,
        at_least=15,
    )


@pytest.fixture(scope="module")
def peak(tmp_path_factory):
    """The floating-point operations a second that our threads can do at most."""
    directory = tmp_path_factory.mktemp("peak")
    source, library = Path(__file__).parents[1] / "src_c" / "fma_peak.c", directory / "fma_peak.so"
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    subprocess.run([*os.environ.get("CC", "cc").split(), *flags, source, "-o", library], check=True)
    loop = ctypes.CDLL(str(library)).multiply_add
    loop.restype = ctypes.c_double
    loop.argtypes = ctypes.c_long, ctypes.c_double, ctypes.POINTER(ctypes.c_double)

    def run():
        return map_threads(
            lambda steps: [loop(steps, 0.5, ctypes.c_double())], [40_000_000] * THREADS
        )

    return run().sum() / measure_best_time(run)


@pytest.mark.parametrize(("data", "dim", "k"), CORE_WORKLOADS)
def test_core_bottlenecks(bench, peak, data, dim, k):
    points, queries, h = load_workload(data, dim, k)
    tree, case = KernelTree(points), f"{format_case(data, dim)}, k = {k:,}"
    work, seconds = tree.work(queries, h), measure_best_time(partial(tree.sum, queries, h))
    build, copy = measure_best_time(partial(KernelTree, points)), measure_best_time(points.copy)
    figures = {
        "pairs visited": (work.pairs / tree.count(queries, h).sum(), "x the pairs in the ball"),
        "rate of the queries": (100 * work.pairs * (2 * dim + 4) / seconds / peak, "% of peak"),
        "build fraction": (100 * build / (build + seconds), "%"),
        "build": (build / copy, "x one copy of the points"),
    }
    for name, figure in figures.items():
        bench.record(f"Bounds: {name}", case, *figure)


def test_nothing_to_prune(bench, peak):
    n, m, dim = 50_000, 10_000, 16
    points, queries = np.split(np.random.default_rng(0).normal(size=(n + m, dim)), [n])
    h = math.sqrt(2 * dim)  # The typical distance: every leaf straddles the edge of every ball.
    tree = KernelTree(points)
    assert_sums_close(
        tree.sum(queries, h), sum_with_numpy(points, queries[:500], h, "epanechnikov")
    )
    pairs = min(tree.work(queries, h).pairs, n * m)
    assert pairs > 0.99 * n * m
    rate = pairs * (2 * dim + 4) / measure_best_time(partial(tree.sum, queries, h), budget=1)
    bench.record(
        "Nothing to prune",
        "normal, D = 16",
        100 * rate / peak,
        "% of peak",
        at_least=70,
        against=f"FMA peak, {peak / 1e9:.0f} GFLOP/s",
        note=f"2D + 4 flops a pair; {pairs / (n * m):.1%} of all pairs computed",
    )


OTHER_KERNELS = {
    **{k: k for k in ("naive", "biweight", "triweight", "triangular", "tricube", "cosine")},
    "from_function, Wendland": Kernel.from_function(lambda v: (1 - v) ** 4 * (1 + 4 * v)),
    "from_function, 1 / (1 + 9 v^2)": Kernel.from_function(lambda v: 1 / (1 + 9 * v**2)),
}


@TYPICAL
@pytest.mark.parametrize("name", OTHER_KERNELS)
def test_other_kernels(bench, name, data, dim):
    points, queries, h = load_workload(data, dim)
    total = partial(KernelTree(points).sum, queries, h)
    bench.compare(
        "Other compact kernels",
        f"{name}; {format_case(data, dim)}",
        partial(total, kernel=OTHER_KERNELS[name]),
        {"our Epanechnikov": total},
        check=None,
        at_most=3 if name.startswith("from_function") else 2,
    )


@TYPICAL
def test_weight_columns(bench, data, dim):
    points, queries, h = load_workload(data, dim)
    weights = np.random.default_rng(0).random((len(points), 10))
    bench.compare(
        "10 weight columns",
        format_case(data, dim),
        partial(KernelTree(points, weights).sum, queries, h),
        {"our 1 column": partial(KernelTree(points, weights[:, 0]).sum, queries, h)},
        check=lambda ten, one: assert_sums_close(ten[:, 0], one),
        at_most=3,
    )


@pytest.mark.parametrize("width", ["narrow", "wide"])
@pytest.mark.parametrize(
    ("data", "dim"), [("covertype", 2), ("whitened fashion", 3), ("covertype", 5), ("fashion", 8)]
)
def test_gaussian(bench, data, dim, width):
    """Wide: h is the radius of 300 neighbours. Narrow: the variance of that Epanechnikov kernel."""
    points, queries, h = load_workload(data.split()[-1], dim)
    queries, names = queries[:10_000], PEERS_BY_KERNEL["gaussian"]
    if data.startswith("whitened"):
        spread = points.std(axis=0, ddof=1)
        points, queries, h = (
            points / spread,
            queries / spread,
            h / statistics.geometric_mean(spread),
        )
        names = [*names, "gaussian_kde"]
    if width == "narrow":
        h /= math.sqrt(dim + 4)
    bench.compare(
        "Gaussian, rtol 1e-10",
        f"{format_case(data, dim)}, {width}",
        partial(kernel_sum, points, queries, h, kernel="gaussian"),
        make_sum_peers(points, queries, h, "gaussian", names, pilot=128),
        check=assert_sums_close,
        at_least=20,
        budget=0.3,
    )


def make_unit_scores(kind, n, dim):
    """Return n points and n queries of unit variance, and the Gaussian's statistical bandwidth."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * n, dim))
    if kind == "clusters":
        X = X[rng.integers(10, size=2 * n)] + 0.2 * rng.standard_t(3, size=X.shape)
    return *np.split(X / X.std(axis=0), 2), n ** (-1 / (dim + 4))


DISTRIBUTIONS = pytest.mark.parametrize("kind", ["normal", "clusters"])


@DISTRIBUTIONS
@pytest.mark.parametrize("dim", [4, 6, 8])
def test_statistical_gaussian(bench, dim, kind):
    points, queries, h = make_unit_scores(kind, 100_000, dim)
    bench.compare(
        "Wide Gaussian, n = 100,000",
        format_case(kind, dim),
        partial(kernel_sum, points, queries, h, kernel="gaussian"),
        make_sum_peers(points, queries, h, "gaussian", ["NumPy"], pilot=1024),
        check=assert_sums_close,
        at_least=8,
    )


@DISTRIBUTIONS
@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("job", ["biweight", "local_moments"])
def test_statistical_polynomial(bench, job, dim, kind):
    points, queries, h = make_unit_scores(kind, 300_000, dim)
    columns, h = np.column_stack([np.ones(len(points)), np.sin(points[:, 0])]), 2.4 * h
    ours, check, limit = {
        "biweight": (partial(kernel_sum, points, queries, h, kernel="biweight"), None, 2),
        "local_moments": (
            lambda: KernelTree(points, columns).local_moments(queries, h),
            lambda moments, sums: assert_sums_close(moments[:, 0, 0], sums),
            3,
        ),
    }[job]
    peers = {"our Epanechnikov sum": partial(kernel_sum, points, queries, h)}
    case = format_case(kind, dim)
    bench.compare(f"Wide {job}, n = 300,000", case, ours, peers, check=check, at_most=limit)


@pytest.mark.parametrize("k", [300, 3000])
@pytest.mark.parametrize("dim", [1, 2, 3, 5])
def test_point_bandwidths(bench, dim, k):
    points, queries, h = make_workload("normal", 100_000, 100_000, dim, k)
    # Factors that are independent of location are the hardest to prune. At this scale the balls
    # have the same mean volume as the baseline's.
    factors = np.random.default_rng(0).uniform(0.1, 1, len(points))
    factors /= np.mean(factors**dim) ** (1 / dim)
    bench.compare(
        "point_bandwidths over a factor of 10",
        f"D = {dim}, k = {k:,}",
        partial(kernel_sum, points, queries, h, point_bandwidths=factors),
        {"our sum with as many neighbours": partial(kernel_sum, points, queries, h)},
        check=None,
        at_most=2,
    )


@pytest.mark.parametrize("dim", [2, 3])
def test_periodic_count(bench, dim):
    points, queries = np.random.default_rng(0).random((2, 50_000, dim))
    h = {2: 0.044, 3: 0.113}[dim]  # About 300 neighbours.

    def count_with_scipy():
        tree = cKDTree(points, boxsize=1, balanced_tree=False, compact_nodes=False)
        return tree.query_ball_point(queries, h, return_length=True, workers=THREADS)

    bench.compare(
        "Periodic count, k = 300",
        format_case("uniform", dim),
        lambda: KernelTree(points, period=1).count(queries, h),
        {"cKDTree": count_with_scipy},
        check=make_close_check(0),
        at_least=1,
    )


@TYPICAL
@pytest.mark.parametrize("kernel", ["epanechnikov", "tricube", "gaussian"])
def test_sum_grid(bench, kernel, data, dim):
    points, queries, h = load_workload(data, dim)
    if kernel == "gaussian":
        queries, h = queries[:5000], h / math.sqrt(dim + 4)
    tree = KernelTree(points)
    bench.compare(
        "sum_grid, 32 bandwidths",
        f"{kernel}; {format_case(data, dim)}",
        partial(tree.sum_grid, queries, np.geomspace(h / 10, h, 32), kernel=kernel),
        {"our sum at the widest": partial(tree.sum, queries, h, kernel=kernel)},
        check=lambda grid, widest: assert_sums_close(grid[-1], widest),
        at_most=5,
    )


@TYPICAL
@pytest.mark.parametrize("k", [10, 300])
def test_neighbor_radius(bench, data, dim, k):
    points, queries, _ = load_workload(data, dim)
    peer = partial(build_ckdtree(points).query, queries, [k, k + 1], workers=THREADS)

    def check(radii, peer_result):
        last, following = peer_result[0].T
        untied = following > last * (1 + 1e-9)
        make_close_check()(radii[untied], (last + following)[untied] / 2)

    ours = partial(KernelTree(points).neighbor_radius, queries, k)
    case = f"{format_case(data, dim)}, k = {k}"
    bench.compare("neighbor_radius", case, ours, {"cKDTree.query": peer}, check=check, at_least=4)


@TYPICAL
@pytest.mark.parametrize("k", [30, 300])
def test_one_query(bench, data, dim, k):
    points, queries, h = load_workload(data, dim, k)
    tree, peer, each = KernelTree(points), cKDTree(points), list(queries[:1000])

    def check(sums, lists):
        squares = [
            ((points[near] - q) ** 2).sum(axis=1) for q, near in zip(each, lists, strict=True)
        ]
        assert_sums_close(np.ravel(sums), [(1 - square / h**2).sum() for square in squares])

    bench.compare(
        "One query a call, 1,000 calls",
        f"{format_case(data, dim)}, k = {k}",
        lambda: [tree.sum(q, h) for q in each],
        {"cKDTree.query_ball_point": lambda: [peer.query_ball_point(q, h) for q in each]},
        check=check,
        at_least=2,
    )


@pytest.mark.parametrize("dim", [2, 3])
def test_growth(bench, dim):
    small, large = (
        partial(kernel_sum, *make_workload("normal", n, n, dim, 300)) for n in (10**5, 10**6)
    )
    job, tenth = "10x the points and queries, k = 300", "ours on 100,000"
    bench.compare(job, f"time, D = {dim}", large, {tenth: small}, check=None, at_most=14, budget=1)
    ratio = measure_peak_memory(large) / measure_peak_memory(small)
    bench.record(job, f"memory, D = {dim}", ratio, "x the memory", at_most=11, against=tenth)


def test_ten_million(bench):
    n = 10**7
    h = make_workload("normal", n // 100, 501, 3, 300).h / 100 ** (1 / 3)
    points, queries = np.split(make_points("normal", 2 * n, 3), [n])
    outcome = []
    extra = measure_peak_memory(
        lambda: outcome.extend(time_call(partial(kernel_sum, points, queries, h)))
    )
    sums, seconds = outcome
    assert_sums_close(sums, sum_with_numpy(points, queries[:16], h, "epanechnikov"))
    gigabytes = (extra + points.nbytes + queries.nbytes) / 1e9
    job, case = "10,000,000 points and queries", "normal, D = 3, k = 300"
    bench.record(job, case, gigabytes, "GB", at_most=2, note="inputs included").seconds = seconds
