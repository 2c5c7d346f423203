"""Products with centered and scaled rows, dense or sparse. The centered matrix is never formed."""

import numpy as np

from pcakernel_fast._engine.linear_algebra import (
    Samples,
    compute_cross_products,
    multiply_sparse,
    project_rows,
)
from pcakernel_fast._engine.matrices import multiply
from pcakernel_fast._sample_sources.partitions import (
    Partition,
    densify,
    diagnose_values,
    is_sparse,
    split_rows,
)

# A squared residual below this fraction of the row's squared norm loses too many digits when it
# is computed as a difference.
_MIN_RESIDUAL_FRACTION = 1e-5


@np.errstate(over="ignore", invalid="ignore")
def _multiply_centered_sparse(
    matrix: Partition, mean: np.ndarray, vectors: np.ndarray, n_threads: int
) -> np.ndarray:
    product = multiply_sparse(matrix, vectors, False, n_threads)
    product -= np.einsum("j,jk->k", mean, vectors)
    return product


def compute_scores(
    partition: Partition, mean: np.ndarray, analysis: np.ndarray, n_threads: int
) -> np.ndarray:
    """Return `(partition - mean) @ analysis`, and raise if it is not finite."""
    if is_sparse(partition):
        scores = _multiply_centered_sparse(partition, mean, analysis, n_threads)
        is_finite = bool(np.isfinite(scores).all())
    else:
        scores, _, is_finite = project_rows(Samples(partition, mean), analysis, n_threads)
    if not is_finite:
        raise diagnose_values(partition)
    return scores


def compute_scores_and_residuals(
    partition: Partition,
    mean: np.ndarray,
    analysis: np.ndarray,
    synthesis: np.ndarray,
    column_weights: np.ndarray,
    n_threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores, and the weighted norms of `partition - mean - scores @ synthesis`."""
    if not is_sparse(partition):
        scores, residuals, is_finite = project_rows(
            Samples(partition, mean), analysis, n_threads, synthesis, column_weights
        )
        if not is_finite:
            raise diagnose_values(partition)
        return scores, residuals

    scores = compute_scores(partition, mean, analysis, n_threads)
    dual = (synthesis * column_weights).T
    with np.errstate(over="ignore", invalid="ignore"):
        norms = partition.power(2) @ column_weights + (column_weights * mean**2).sum()
        overlaps = multiply(scores, multiply(synthesis, dual), n_threads)
        overlaps -= 2 * compute_scores(partition, mean, dual, n_threads)
        squares = norms - 2 * (partition @ (column_weights * mean))
        squares += np.einsum("ik,ik->i", scores, overlaps)
        residuals = np.sqrt(squares)
    inaccurate = np.flatnonzero(~(squares > _MIN_RESIDUAL_FRACTION * norms))
    for rows in split_rows(len(inaccurate), len(mean)):
        block = densify(partition[inaccurate[rows]])
        residuals[inaccurate[rows]] = compute_scores_and_residuals(
            block, mean, analysis, synthesis, column_weights, n_threads
        )[1]
    return scores, residuals


class CenteredMatrix:
    """The matrix `(partition - mean) * row_scale[:, None]`.

    A sparse partition is centered implicitly, except for its `offset_columns`. Their mean far
    exceeds their spread, so they would cancel; they are nearly full, and are read as dense.
    """

    def __init__(
        self,
        partition: Partition,
        mean: np.ndarray,
        row_scale: np.ndarray,
        offset_columns: np.ndarray,
        n_threads: int,
    ) -> None:
        self._sparse, self._mean, self._row_scale = None, mean, row_scale[:, None]
        self._n_threads = n_threads
        self._dense_columns: np.ndarray | slice = slice(None)
        if is_sparse(partition):
            self._sparse, self._dense_columns = partition, offset_columns
            has_columns = len(offset_columns) > 0
            partition = densify(partition[:, offset_columns]) if has_columns else None
        self._dense = None
        if partition is not None:
            self._dense = Samples(partition, mean[self._dense_columns], None, row_scale)

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return the matrix times `vectors`."""
        product = None
        if self._dense is not None:
            product = project_rows(self._dense, vectors[self._dense_columns], self._n_threads)[0]
            if self._sparse is None:
                return product
            vectors = vectors.copy()
            vectors[self._dense_columns] = 0
        result = _multiply_centered_sparse(self._sparse, self._mean, vectors, self._n_threads)
        result *= self._row_scale
        return result if product is None else result + product

    def multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        """Return the transpose of the matrix times `vectors`."""
        product = None
        if self._dense is not None:
            product = compute_cross_products(self._dense, Samples(vectors), self._n_threads)[0]
            if self._sparse is None:
                return product
        vectors = vectors * self._row_scale
        result = multiply_sparse(self._sparse, vectors, True, self._n_threads)
        result -= np.outer(self._mean, np.einsum("ik->k", vectors))
        if product is not None:
            result[self._dense_columns] = product
        return result
