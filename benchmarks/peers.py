"""Unweighted Epanechnikov and Gaussian sums by other libraries, tree build included.

Each takes (points, queries, h, kernel), runs at the best settings that we found, and gets two
threads if it can use them.
"""

import math
import os
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity, NearestNeighbors
from threadpoolctl import ThreadpoolController

from harness import MAX_CONTENDER_RATIO, THREADS, Peer, substitute_time, time_call
from pcakernel_fast import Kernel

GAUSSIAN_RTOL = 1e-8
MAX_UNSAMPLED_SECONDS = 0.3  # A peer faster than this gets every query.
MAX_RUNNER_UP_SECONDS = 2.0  # A runner-up slower than this gets a fraction of the queries.
MAX_FULL_RUN_SECONDS = 20.0  # So does any peer that is slower than this.
BATCH_SIZE = 2048  # Queries whose neighbour lists are held at once.
THREAD_POOLS = ThreadpoolController()
# An interpreter with mlpack installed, which `make bench` sets up where it can.
MLPACK_PYTHON = os.environ.get("MLPACK_PYTHON")


def compute_density_scale(points, h, kernel):
    """Return the factor that turns a density back into a sum."""
    n, dim = points.shape
    return n * math.exp(Kernel(kernel).log_normalizer(dim) + dim * math.log(h))


def split_batches(queries, size):
    return [queries[start : start + size] for start in range(0, len(queries), size)]


def map_threads(function, parts):
    if len(parts) == 1:
        return function(parts[0])
    with ThreadPoolExecutor(THREADS) as pool:
        return np.concatenate(list(pool.map(function, parts)))


def build_ckdtree(points):
    return cKDTree(points, leafsize=32, balanced_tree=False)


@cache
def start_mlpack_worker():
    """Start the mlpack process. It exits when its stdin closes."""
    return subprocess.Popen(
        [MLPACK_PYTHON, "-P", Path(__file__).with_name("mlpack_worker.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"OMP_NUM_THREADS": str(THREADS)},
    )


def sum_with_mlpack(points, queries, h, kernel, algorithm):
    arguments = {
        "reference": points,
        "query": queries,
        "bandwidth": float(h),
        "kernel": kernel,
        "algorithm": algorithm,
        "rel_error": GAUSSIAN_RTOL if kernel == "gaussian" else 0.0,  # The default is 5%.
    }
    with substitute_time() as durations:
        worker = start_mlpack_worker()
        pickle.dump(arguments, worker.stdin)
        worker.stdin.flush()
        densities, seconds = pickle.load(worker.stdout)
        durations.append(seconds)
    return densities * compute_density_scale(points, h, kernel)


def sum_with_ckdtree(points, queries, h, kernel):
    tree = build_ckdtree(points)

    def sum_batch(batch):
        pairs = build_ckdtree(batch).sparse_distance_matrix(tree, h, output_type="ndarray")
        return np.bincount(pairs["i"], 1 - (pairs["v"] / h) ** 2, len(batch))

    # Batches of nearby queries suit its dual-tree search.
    order = build_ckdtree(queries).indices
    result = np.empty(len(queries))
    result[order] = map_threads(sum_batch, split_batches(queries[order], BATCH_SIZE // 8))
    return result


def sum_with_nearest_neighbors(points, queries, h, kernel, algorithm):
    index = NearestNeighbors(radius=h, algorithm=algorithm, n_jobs=THREADS).fit(points)
    lists = (
        row
        for batch in split_batches(queries, BATCH_SIZE)
        for row in index.radius_neighbors(batch)[0]
    )
    return np.array([len(distances) - distances @ distances / h**2 for distances in lists])


def sum_with_kernel_density(points, queries, h, kernel):
    rtol = GAUSSIAN_RTOL if kernel == "gaussian" else 0
    model = KernelDensity(bandwidth=h, kernel=kernel, rtol=rtol, breadth_first=False).fit(points)
    return np.exp(model.score_samples(queries)) * compute_density_scale(points, h, kernel)


def sum_with_gaussian_kde(points, queries, h, kernel):
    """Its kernel has the shape of the data's covariance, so the points must be whitened."""
    return gaussian_kde(points.T, bw_method=h)(queries.T) * compute_density_scale(points, h, kernel)


def sum_with_numpy(points, queries, h, kernel):
    # One product gives 1 - v^2, or -v^2 / 2, in blocks that stay in the cache.
    offset, factor = (0.0, 0.5 / h**2) if kernel == "gaussian" else (1.0, 1 / h**2)
    compute_squared_norms = partial(np.einsum, "ij,ij->i")
    right = np.column_stack([points, np.ones(len(points)), compute_squared_norms(points, points)])
    left = factor * np.column_stack(
        [2 * queries, -compute_squared_norms(queries, queries), -np.ones(len(queries))]
    )
    left[:, -2] += offset
    ones = np.ones(512)

    def sum_batch(batch):
        total = np.zeros(len(batch))
        for block in split_batches(right, len(ones)):
            terms = batch @ block.T
            if kernel == "gaussian":
                np.exp(terms, out=terms)
            else:
                np.maximum(terms, 0.0, out=terms)
            total += terms @ ones[: len(block)]
        return total

    with THREAD_POOLS.limit(limits=1, user_api="blas"):
        return map_threads(sum_batch, split_batches(left, 128))


@cache
def compile_keops_routine(dim, kernel):
    from pykeops.numpy import Genred  # Importing it compiles code.

    formula = "Exp(-SqDist(q, x))" if kernel == "gaussian" else "ReLU(IntCst(1) - SqDist(q, x))"
    routine = partial(Genred(formula, [f"q = Vi({dim})", f"x = Vj({dim})"], axis=1), backend="CPU")
    routine(np.zeros((1, dim)), np.zeros((1, dim)))
    return routine


def sum_with_keops(points, queries, h, kernel):
    h = h * math.sqrt(2) if kernel == "gaussian" else h
    return compile_keops_routine(points.shape[1], kernel)(queries / h, points / h).ravel()


SUM_METHODS = {
    "mlpack": partial(sum_with_mlpack, algorithm="dual-tree"),
    "mlpack single-tree": partial(sum_with_mlpack, algorithm="single-tree"),
    "cKDTree": sum_with_ckdtree,
    "NearestNeighbors k-d tree": partial(sum_with_nearest_neighbors, algorithm="kd_tree"),
    "NearestNeighbors brute": partial(sum_with_nearest_neighbors, algorithm="brute"),
    "KernelDensity": sum_with_kernel_density,
    "gaussian_kde": sum_with_gaussian_kde,
    "PyKeOps": sum_with_keops,
    "NumPy": sum_with_numpy,
}
if not MLPACK_PYTHON:
    del SUM_METHODS["mlpack"], SUM_METHODS["mlpack single-tree"]
if not shutil.which("g++"):
    del SUM_METHODS["PyKeOps"]
GENERAL_PEERS = ["mlpack", "mlpack single-tree", "KernelDensity", "NumPy", "PyKeOps"]
PEERS_BY_KERNEL = {
    "gaussian": GENERAL_PEERS,
    "epanechnikov": [
        *GENERAL_PEERS,
        "cKDTree",
        "NearestNeighbors k-d tree",
        "NearestNeighbors brute",
    ],
}


def assert_sums_close(actual, expected):
    """Compare sums, allowing for peers that expand squares and that did only the first queries."""
    np.testing.assert_allclose(expected, actual[: len(expected)], rtol=1e-7, atol=1e-6)


def run_pilot(run, m, size):
    """Return `run` as a peer on just enough of the `m` queries, and its estimated full time."""
    setup_seconds = time_call(partial(run, 1))[1]
    while True:
        size = min(size, m)
        seconds = time_call(partial(run, size))[1]
        setup_seconds = min(setup_seconds, seconds)
        # Until the queries outweigh the build, scaling up would mostly scale the build's noise.
        if seconds > 2 * setup_seconds + 0.01 or size == m:
            peer = Peer(partial(run, size), m / size, assert_sums_close, setup_seconds)
            return peer, peer.extrapolate_time(seconds)
        size *= 5


def make_sum_peers(points, queries, h, kernel="epanechnikov", names=None, pilot=256):
    """Return peers for `Bench.compare`. Those that are slow in a pilot run get few queries."""
    runs = {
        name: lambda size, method=SUM_METHODS[name]: method(points, queries[:size], h, kernel)
        for name in names or PEERS_BY_KERNEL[kernel]
        if name in SUM_METHODS
    }
    m = len(queries)
    peers = {name: Peer(partial(run, m), check=assert_sums_close) for name, run in runs.items()}
    if "PyKeOps" in runs:
        compile_keops_routine(points.shape[1], kernel)
    if m <= 2 * pilot:
        return peers

    pilots = {name: run_pilot(run, m, pilot) for name, run in runs.items()}
    min_seconds = min(estimate for _, estimate in pilots.values())
    for name, (sampled, estimate) in pilots.items():
        # Dual trees prune for many nearby queries at once, so a pilot can overstate them tenfold.
        is_dual_tree = name in ("mlpack", "cKDTree") and kernel != "gaussian"
        if is_dual_tree and estimate < MAX_FULL_RUN_SECONDS:
            continue
        if estimate > max(MAX_CONTENDER_RATIO * min_seconds, MAX_UNSAMPLED_SECONDS):
            peers[name] = sampled
        elif estimate > np.clip(min_seconds, MAX_RUNNER_UP_SECONDS, MAX_FULL_RUN_SECONDS):
            size = round(max(m / sampled.scale, m * MAX_RUNNER_UP_SECONDS / estimate / 2))
            peers[name] = replace(sampled, run=partial(runs[name], size), scale=m / size)
    return peers
