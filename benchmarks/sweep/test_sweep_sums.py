"""Finds slow cases of the kernel sums, by varying one setting at a time from a default case.

No cell should lose to a peer. Where there is no peer, the baseline is our own plain sum, and the
bound only marks what needs investigation.
"""

import pickle
from functools import lru_cache, partial

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors

from harness import THREADS, load_dataset, make_close_check
from pcakernel_fast import Kernel, KernelTree, kernel_sum
from peers import assert_sums_close, build_ckdtree, make_sum_peers
from sweep_cells import FORMS, KINDS, SweepCell, format_label
from workloads import Workload, find_bandwidth, make_workload

DEFAULT_SETTINGS = {"kind": "normal", "n": 30_000, "m": 3000, "dim": 3, "k": 50}
BASIC_CASES = [
    {},
    {"n": 100, "m": 100, "k": 10},
    {"dim": 1},
    {"dim": 8},
    {"dim": 32, "m": 1000},
    {"k": 5},
    {"k": 3000, "m": 1000},
    {"m": 1},
    *({"kind": kind} for kind in KINDS),
]
EXTENDED_CASES = [
    *BASIC_CASES,
    {"n": 1000},
    {"n": 1_000_000},
    pytest.param({"n": 10_000_000}, id="ten million"),
    *({"dim": dim} for dim in (2, 5, 16, 64)),
    {"kind": "fashion pixels", "n": 10_000, "m": 1000, "dim": 784},
    {"k": 30_000},
    {"k": 30_000, "dim": 16},
    *({"m": m} for m in (10, 100, 300_000)),
    *({"m": m, "dim": 16} for m in (1, 10)),
    *({"kind": kind, "dim": 8} for kind in (*KINDS, "collinear")),
]


@lru_cache(1)
def load_cell_workload(kind, n, m, dim, k):
    if kind != "fashion pixels":
        return make_workload(kind, n, m, dim, k)
    points, queries = np.split(load_dataset("fashion")["X"][: n + m].astype(float), [n])
    return Workload(points, queries, find_bandwidth(points, queries[:21], k))


class Cell(SweepCell):
    def __init__(self, changes):
        settings = DEFAULT_SETTINGS | changes
        self.label, self.k, self.dim = format_label(changes), settings["k"], settings["dim"]
        self.points, self.queries, self.h = self.work = load_cell_workload(**settings)


@pytest.fixture(scope="module", params=BASIC_CASES, ids=format_label)
def cell(request):
    cell = Cell(request.param)
    cell.weights = np.random.default_rng(0).random(len(cell.points))
    cell.tree, cell.peer = KernelTree(cell.points, cell.weights), build_ckdtree(cell.points)
    return cell


@pytest.mark.parametrize("changes", EXTENDED_CASES, ids=format_label)
def test_kernel_sum(bench, changes):
    cell = Cell(changes)
    if len(cell.points) >= 1_000_000:
        names = ["cKDTree"]  # The build is most of the work, and this one's is the quickest.
    elif cell.dim >= 16:
        names = ["NumPy", "NearestNeighbors brute"]
    else:
        names = ["mlpack", "NumPy"] + ["cKDTree"] * (cell.k < 10_000)
    peers = make_sum_peers(*cell.work, names=names, pilot=max(64, len(cell.queries) // 100))
    cell.compare(bench, "kernel_sum", partial(kernel_sum, *cell.work), peers, assert_sums_close)


def test_gaussian_sum(bench, cell):
    work = cell.points, cell.queries, cell.h / 2
    peers = make_sum_peers(*work, "gaussian", ["NumPy", "mlpack"], pilot=32)
    ours = partial(kernel_sum, *work, kernel="gaussian")
    cell.compare(bench, "kernel_sum, Gaussian", ours, peers, assert_sums_close)


def test_build(bench, cell):
    peers = {"cKDTree": partial(build_ckdtree, cell.points)}
    cell.compare(bench, "KernelTree", partial(KernelTree, cell.points), peers)


def test_count(bench, cell):
    peer = partial(cell.peer.query_ball_point, cell.queries, cell.h, return_length=True)
    peers = {"cKDTree": partial(peer, workers=THREADS if len(cell.queries) > 100 else 1)}
    cell.compare(
        bench, "count", partial(cell.tree.count, cell.queries, cell.h), peers, make_close_check(0)
    )


@pytest.mark.parametrize("method", ["nearest", "neighbor_radius"])
def test_neighbors(bench, cell, method):
    if cell.dim >= 16:
        brute = NearestNeighbors(n_neighbors=cell.k, algorithm="brute").fit(cell.points)
        peers = {"NearestNeighbors brute": partial(brute.kneighbors, cell.queries)}
    else:
        workers = THREADS if len(cell.queries) > 100 else 1
        peers = {"cKDTree": partial(cell.peer.query, cell.queries, cell.k, workers=workers)}

    def check(ours, peer_result):
        if method == "nearest":
            assert_sums_close(ours[0], peer_result[0])
        else:
            assert (ours > peer_result[0][:, -1] * (1 - 1e-9)).all()

    cell.compare(
        bench, method, partial(getattr(cell.tree, method), cell.queries, cell.k), peers, check
    )


def test_to_sparse(bench, cell):
    def run_peer():
        queries = build_ckdtree(cell.queries)
        pairs = queries.sparse_distance_matrix(cell.peer, cell.h, output_type="ndarray")
        values = 1 - (pairs["v"] / cell.h) ** 2
        return csr_array((values, (pairs["i"], pairs["j"])), (queries.n, cell.peer.n))

    def check(ours, peer_result):
        assert_sums_close(ours @ cell.weights, peer_result @ cell.weights)

    ours = partial(cell.tree.to_sparse, cell.queries, cell.h)
    cell.compare(bench, "to_sparse", ours, {"cKDTree": run_peer}, check)


@pytest.mark.parametrize(
    "method", ["log_sum", "sum_grid", "gradient", "local_moments", "one radius a query"]
)
def test_other_reductions(bench, cell, method):
    tree, queries, h = cell.tree, cell.queries, cell.h
    radii = h * np.random.default_rng(0).uniform(0.5, 1, len(queries))
    ours, bound = {
        "log_sum": (partial(tree.log_sum, queries, h), 3),
        "sum_grid": (partial(tree.sum_grid, queries, np.geomspace(h / 10, h, 32)), 10),
        "gradient": (partial(tree.gradient, queries, h), 10),
        "local_moments": (partial(tree.local_moments, queries, h), 20),
        "one radius a query": (partial(tree.sum, queries, radii), 3),
    }[method]
    cell.compare(bench, method, ours, {"our sum": partial(tree.sum, queries, h)}, at_most=bound)


@pytest.mark.parametrize("option", ["period", "point_bandwidths"])
def test_geometry_options(bench, cell, option):
    value = {
        "period": np.maximum(np.ptp(cell.points, axis=0), cell.h),
        "point_bandwidths": np.random.default_rng(0).uniform(0.1, 1, len(cell.points)),
    }[option]
    ours = partial(
        KernelTree(cell.points, cell.weights, **{option: value}).sum, cell.queries, cell.h
    )
    peers = {"our plain sum": partial(cell.tree.sum, cell.queries, cell.h)}
    cell.compare(bench, option, ours, peers, at_most=5)


@pytest.mark.parametrize("size", [2, 32])
@pytest.mark.parametrize(
    "changes",
    [*({"dim": dim, "k": 10_000} for dim in (1, 2, 3)), {"kind": "duplicated", "k": 10_000}, {}],
    ids=format_label,
)
def test_grid_against_a_loop(bench, changes, size):
    cell = Cell(changes)
    tree, grid = KernelTree(cell.points), np.geomspace(cell.h / 10, cell.h, size)
    peers = {"a loop of our sum": lambda: np.array([tree.sum(cell.queries, h) for h in grid])}
    ours = partial(tree.sum_grid, cell.queries, grid)
    cell.compare(bench, f"sum_grid, {size} bandwidths", ours, peers, assert_sums_close, at_most=1.5)


@pytest.mark.parametrize(
    "method", ["log_sum, far tails", "exponential", "matern52", "gradient, Gaussian"]
)
def test_unbounded_kernels(bench, cell, method):
    tree, queries, h = cell.tree, cell.queries[:1000], cell.h / 2
    ours = {
        "log_sum, far tails": partial(tree.log_sum, 3 * queries, h / 20, kernel="gaussian"),
        "exponential": partial(tree.sum, queries, h / 4, kernel="exponential"),
        "matern52": partial(tree.sum, queries, h / 2, kernel="matern52"),
        "gradient, Gaussian": partial(tree.gradient, queries, h, kernel="gaussian"),
    }[method]
    gaussian = partial(tree.sum, queries, h, kernel="gaussian")
    cell.compare(bench, method, ours, {"our Gaussian sum": gaussian}, at_most=10)


def test_leaving_out(bench, cell):
    points = cell.points[:10_000]
    tree = KernelTree(points)
    peers = {"our sum at the points": partial(tree.sum, points, cell.h)}
    ours = partial(tree.sum, None, cell.h)
    cell.compare(
        bench, "queries=None", ours, peers, lambda a, b: assert_sums_close(a + 1, b), at_most=2
    )


@pytest.mark.parametrize("method", ["with_weights", "as_operator", "its transpose", "pickle"])
def test_reuse(bench, cell, method):
    operator = cell.tree.as_operator(cell.queries, cell.h)
    ours = {
        "with_weights": partial(cell.tree.with_weights, cell.weights),
        "as_operator": partial(operator.matvec, cell.weights),
        "its transpose": partial(operator.rmatvec, np.ones(len(cell.queries))),
        "pickle": lambda: pickle.loads(pickle.dumps(cell.tree)),
    }[method]
    rebuild = partial(kernel_sum, *cell.work, weights=cell.weights)
    cell.compare(bench, method, ours, {"our kernel_sum": rebuild}, at_most=3)


@pytest.mark.parametrize("form", FORMS)
def test_input_forms(bench, form):
    cell = Cell({"kind": "lattice"})
    arrays = [FORMS[form](X) for X in (cell.points, cell.queries)]

    def convert_and_sum():
        return kernel_sum(*(np.ascontiguousarray(X, float) for X in arrays), cell.h)

    cell.label = form
    peers = {"NumPy's conversion, then ours": convert_and_sum}
    cell.compare(
        bench, "input forms", partial(kernel_sum, *arrays, cell.h), peers, make_close_check(), 1.5
    )


def test_from_function(bench):
    cell = Cell({})
    ours = partial(Kernel.from_function, lambda v: np.exp(-8 * v**2))
    peers = {"cKDTree's sum": make_sum_peers(*cell.work, names=["cKDTree"])["cKDTree"].run}
    cell.compare(bench, "Kernel.from_function", ours, peers)
