"""The passes that the solvers make over weighted training rows. None of them copies the rows."""

from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._engine.linear_algebra import Samples, compute_cross_products
from pcakernel_fast._engine.matrices import multiply
from pcakernel_fast._sample_sources import MemorySource, SampleSource
from pcakernel_fast._sample_sources.partitions import Partition, is_sparse, split_rows
from pcakernel_fast.projection.moments import (
    Moments,
    add_outer_product,
    compute_moments,
    fill_lower_triangle,
    merge_moments,
    normalize_weights,
)
from pcakernel_fast.projection.products import CenteredMatrix, compute_scores

_MAX_IMPLICIT_OFFSET = 10  # standard deviations between 0 and the mean of a sparse column


class Summary(NamedTuple):
    """Sufficient statistics of some rows. Each part is None if their total weight is 0."""

    samples: Moments | None
    coefficients: Moments | None  # in a basis, for a derivative or a metric matrix

    def merge(self, other: Summary) -> Summary:
        """Return the summary of two sets of rows together."""
        return Summary(*map(merge_moments, self, other, strict=True))


def _summarize_partition(
    basis: np.ndarray | None,
    full: bool,
    n_threads: int | None,
    partition: Partition,
    weights: np.ndarray | None,
) -> Summary:
    n_threads = resolve_threads(n_threads)
    samples = compute_moments(partition, weights, full, n_threads)
    if basis is None or samples is None:
        return Summary(samples, None)
    origin = np.einsum("j,jk->k", samples.origin, basis)

    def compute_coefficient_moments(rows: slice) -> Moments | None:
        coefficients = compute_scores(partition[rows], samples.origin, basis, n_threads)
        row_weights = None if weights is None else weights[rows]
        moments = compute_moments(coefficients, row_weights, True, n_threads)
        return moments and moments._replace(origin=origin, offset=moments.mean)

    parts = map(compute_coefficient_moments, split_rows(partition.shape[0], basis.shape[1]))
    return Summary(samples, reduce(merge_moments, parts))


def _multiply_second_moment(
    mean: np.ndarray,
    offset_columns: np.ndarray,
    vectors: np.ndarray,
    n_threads: int | None,
    partition: Partition,
    row_scale: np.ndarray,
) -> np.ndarray:
    n_threads, product = resolve_threads(n_threads), np.zeros(vectors.shape)
    slices = list(split_rows(len(row_scale), vectors.shape[1]))
    for rows in slices:
        block = partition[rows] if len(slices) > 1 else partition  # A sparse slice is a copy.
        matrix = CenteredMatrix(block, mean, row_scale[rows], offset_columns, n_threads)
        product += matrix.multiply_transposed(matrix.multiply(vectors))
    return product


def find_offset_columns(mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the indices of the columns that implicit centering would make inaccurate."""
    return np.flatnonzero(np.abs(mean) > _MAX_IMPLICIT_OFFSET * np.sqrt(variances.clip(0)))


class WeightedRows:
    """A source and the weights of its rows."""

    def __init__(
        self, source: SampleSource, weights: np.ndarray | None, n_threads: int | None
    ) -> None:
        self.source, self.weights, self._n_threads = source, weights, n_threads
        self.moments: Moments | None = None  # from the last call of `summarize`

    @cached_property
    def row_scale(self) -> np.ndarray:
        """The square roots of the normalized weights."""
        if self.weights is None:
            return np.full(len(self.source), len(self.source) ** -0.5)
        return np.sqrt(normalize_weights(self.weights)[0])

    def summarize(self, full: bool, basis: np.ndarray | None = None) -> Summary:
        """Return the moments of the rows, and those of their coefficients in `basis`."""
        function = partial(_summarize_partition, basis, full, self._n_threads)
        summary = self.source.reduce_partitions(function, Summary.merge, self.weights)
        self.moments = summary.samples
        return summary

    def multiply_second_moment(
        self, mean: np.ndarray, offset_columns: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """Return the second moment about `mean`, times the columns of `vectors`."""
        function = partial(_multiply_second_moment, mean, offset_columns, vectors, self._n_threads)
        return self.source.reduce_partitions(function, add, self.row_scale)  # type: ignore[arg-type]


class WideMatrix:
    """The matrix A of centered, scaled rows in memory, for when A A' is smaller than A' A.

    The mean is rounded, which leaves the same error in every row. With `center`, that error is
    projected out: the columns of A are orthogonal to `row_scale`.
    """

    def __init__(
        self,
        source: MemorySource,
        mean: np.ndarray,
        variances: np.ndarray,
        column_scale: np.ndarray,
        row_scale: np.ndarray,
        center: bool,
        n_threads: int,
    ) -> None:
        self._partition, self._factors = source.matrix, (mean, column_scale, row_scale)
        self._column_scale, self._null_vector = column_scale[:, None], row_scale * center
        self._n_threads = n_threads
        offset_columns = find_offset_columns(mean, variances)
        self._matrix = CenteredMatrix(source.matrix, mean, row_scale, offset_columns, n_threads)

    def _center_columns(self, vectors: np.ndarray) -> np.ndarray:
        null_vector = self._null_vector
        return vectors - np.outer(null_vector, np.einsum("i,ik->k", null_vector, vectors))

    def multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        """Return A' vectors."""
        return self._matrix.multiply_transposed(self._center_columns(vectors)) * self._column_scale

    def multiply_gram(self, vectors: np.ndarray) -> np.ndarray:
        """Return A A' vectors."""
        scaled = self.multiply_transposed(vectors) * self._column_scale
        return self._center_columns(self._matrix.multiply(scaled))

    def compute_gram(self) -> np.ndarray:
        """Return A A'."""
        size, null_vector = len(self._null_vector), self._null_vector
        if is_sparse(self._partition):
            gram = np.empty((size, size))
            for start in range(0, size, 32):
                unit_vectors = np.eye(size, min(32, size - start), -start)
                gram[start : start + 32] = self.multiply_gram(unit_vectors).T
            return gram
        columns = Samples(self._partition, *self._factors, True)
        gram = fill_lower_triangle(compute_cross_products(columns, columns, self._n_threads)[0])
        shift = multiply(gram, null_vector[:, None], self._n_threads)[:, 0]
        shift -= null_vector * (null_vector * shift).sum() / 2
        add_outer_product(gram, -null_vector, shift)
        add_outer_product(gram, -shift, null_vector)
        return gram
