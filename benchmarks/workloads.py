"""The points, queries and bandwidths that the benchmarks run on."""

from functools import cache
from typing import NamedTuple

import numpy as np

from harness import load_dataset
from pcakernel_fast import KernelTree, PCAProjector

# Points and queries taken from each data set.
SPLIT_SIZES = {
    "covertype": (200_000, 50_000),
    "fashion": (60_000, 10_000),
    "casp": (35_000, 10_000),
    "letter": (15_000, 5_000),
    "shuttle": (48_000, 10_000),
}
# Data set, D, and the median query's neighbours.
CORE_WORKLOADS = [
    ("covertype", 2, 300),
    ("covertype", 3, 300),
    ("covertype", 5, 300),
    ("covertype", 3, 10_000),
    ("fashion", 3, 300),
    ("fashion", 8, 300),
    ("fashion", 16, 300),
]


class Workload(NamedTuple):
    points: np.ndarray
    queries: np.ndarray
    h: float


def find_bandwidth(points, queries, k):
    """Return the bandwidth that gives the median query `k` neighbours, from a sample of queries."""
    sample = queries[: min(501, max(11, 2_000_000 // k))]
    distances = KernelTree(points).nearest(sample, min(k, len(points)))[0][:, -1]
    # The factor keeps the boundary of the ball away from tied distances.
    return 1.0001 * float(np.median(distances)) or 0.01


@cache
def load_scores(name):
    """Return up to 16 PCA scores of the shuffled rows: the points, and then the queries."""
    n, m = SPLIT_SIZES[name]
    X = load_dataset(name)["X"]
    X = X[np.random.default_rng(0).permutation(len(X))[: n + m]]
    if name == "casp":
        X = X / X.std(axis=0)
    return np.split(PCAProjector(min(16, X.shape[1])).fit(X[:n]).transform(X), [n])


@cache
def load_workload(name, dim, k=300):
    points, queries = (np.ascontiguousarray(part[:, :dim]) for part in load_scores(name))
    return Workload(points, queries, find_bandwidth(points, queries, k))


def make_points(kind, size, dim):
    """Return seeded points of one kind. The variance decreases by axis, as for PCA scores."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, dim))
    X *= np.arange(1, dim + 1) ** -0.5
    match kind:
        case "normal":
            return X
        case "clustered":
            cluster_index = rng.integers(50, size=size)
            return X[cluster_index] + X * np.geomspace(1e-3, 0.1, 50)[cluster_index, None]
        case "duplicated":
            return X[rng.integers(max(size // 100, 1), size=size)]
        case "heavy-tailed":
            return X / np.abs(rng.normal(size=(size, 1)))
        case "lattice":
            return np.round(8 * X)
        case "collinear":
            return X[:, :1] * np.ones(dim)
    raise ValueError(f"unknown kind {kind!r}")


def make_workload(kind, n, m, dim, k):
    points, queries = np.split(make_points(kind, n + m, dim), [n])
    return Workload(points, queries, find_bandwidth(points, queries, k))
