"""The isolation of a query among the reference points: the density part of an outlier score.

A neighborhood's size is the kernel-weighted mean distance to the k nearest distinct points. It
varies as density^(-1/D), but is finite and keeps growing where a compact kernel's density is 0.
Isolation is that size, corrected in part for the neighbors' own sizes: a sparse cluster is then
not an outlier as a whole, while a point in a sparse region still ranks below one in a dense region.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._training.duplicates import FloatArray, find_first_rows, label_equal_rows
from pcakernel_fast.sums import Kernel, KernelTree, LeftOut

# The power of the neighbors' size that is divided out: 0 gives a density, 1 a local outlier factor.
# Images favor 0 and tables 1; 0.5 was close to the better one on data sets of both kinds.
_RELATIVE_POWER = 0.5
# The kernel's radius over the k-th distance. It exceeds 1 so that tied neighbors keep a weight.
_RADIUS_FACTOR = 1.05
# The minimum isolation, in median sizes, which keeps its logarithm finite.
_MIN_RELATIVE_SIZE = 1e-3
# The correction vanishes at this many median sizes, before rounding error selects the neighbors.
_CORRECTION_RANGE = 1e6
# Neighbor indices held at once.
_BATCH_SIZE = 1 << 17


class Neighborhoods(NamedTuple):
    """The distinct reference points, with the size of each one's neighborhood."""

    tree: KernelTree
    weights: FloatArray  # with mean 1
    log_sizes: FloatArray  # relative to the median size
    median_size: float
    n_neighbors: int


def merge_equal_points(scores: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the distinct rows of `scores` in canonical order, and their weights, with mean 1."""
    labels = label_equal_rows(scores)
    total_weights = np.bincount(labels, weights)
    return scores.take(find_first_rows(labels), axis=0), total_weights / total_weights.mean()


def measure_neighborhoods(
    points: FloatArray, weights: FloatArray, n_neighbors: int, kernel: Kernel, n_threads: int | None
) -> Neighborhoods:
    """Measure the neighborhood of each of the distinct `points`, leaving the point itself out."""
    tree = KernelTree(points, n_threads=n_threads)
    if len(points) == 1:
        return Neighborhoods(tree, weights, np.zeros(1), 0.0, 1)
    n_neighbors = min(n_neighbors, len(points) - 1)
    sizes = np.empty(len(points))
    for batch in split_batches(len(points), n_neighbors):
        queries = LeftOut(np.arange(batch.start, batch.stop))
        distances, neighbors = tree.nearest(queries, n_neighbors, n_threads=n_threads)
        sizes[batch] = _compute_sizes(distances, weights[neighbors], kernel, tree.dim)
    median_size = float(np.median(sizes) or sizes.max() or 1)
    log_sizes = np.log(np.maximum(sizes / median_size, _MIN_RELATIVE_SIZE))
    return Neighborhoods(tree, weights, log_sizes, median_size, n_neighbors)


def compute_isolation(
    reference: Neighborhoods, queries: FloatArray, kernel: Kernel, n_threads: int | None
) -> FloatArray:
    """Return each query's isolation: a positive distance in the units of the scores."""
    isolations = np.empty(len(queries))
    for batch in split_batches(len(queries), reference.n_neighbors):
        distances, neighbors = reference.tree.nearest(
            queries[batch], reference.n_neighbors, n_threads=n_threads
        )
        weights = reference.weights[neighbors]
        isolations[batch] = _compute_sizes(distances, weights, kernel, reference.tree.dim)
        if reference.median_size:
            log_sizes = _average_log_sizes(reference, distances, neighbors, weights)
            isolations[batch] /= np.exp(_RELATIVE_POWER * log_sizes)
    minimum = max(_MIN_RELATIVE_SIZE * reference.median_size, np.finfo(np.float64).tiny)
    return np.hypot(isolations, minimum)


def split_batches(row_count: int, row_length: int) -> Iterator[slice]:
    """Return slices that limit the entries of a batch, for rows of `row_length` entries."""
    size = max(1, _BATCH_SIZE // row_length)
    return (slice(start, min(start + size, row_count)) for start in range(0, row_count, size))


def _compute_sizes(
    distances: FloatArray, neighbor_weights: FloatArray, kernel: Kernel, dimension: int
) -> FloatArray:
    # An unbounded kernel gets the variance that the Epanechnikov kernel has on this radius.
    scale = 1.0 if kernel.compact else np.sqrt(5 * np.exp(kernel.log_variance(1)))
    # A custom kernel may be 0 at every neighbor; they then have equal weights.
    kernel_values = kernel(_normalize_distances(distances) * (scale / _RADIUS_FACTOR)) + 1e-12
    weights = kernel_values * neighbor_weights
    total_weights = np.einsum("ij->i", weights)
    # Where rows have w times the weight, the density is that of rows w^(1/D) times as close.
    contraction = (total_weights / np.einsum("ij->i", kernel_values)) ** (1 / dimension)
    return np.einsum("ij,ij->i", distances, weights) / total_weights / contraction


def _average_log_sizes(
    reference: Neighborhoods,
    distances: FloatArray,
    neighbors: NDArray[np.int64],
    neighbor_weights: FloatArray,
) -> FloatArray:
    """Average the neighbors' log sizes, continuously where one neighbor replaces another."""
    weights = (1 + 1e-6 - _normalize_distances(distances)) * neighbor_weights
    sums = np.einsum("ij,ij->i", reference.log_sizes[neighbors], weights)
    limit = _CORRECTION_RANGE * reference.median_size
    return sums / np.einsum("ij->i", weights) * (limit / (limit + distances[:, 0]))


def _normalize_distances(distances: FloatArray) -> FloatArray:
    return distances / np.where(distances[:, -1:] > 0, distances[:, -1:], 1)
