"""Unobserved cells, replaced by their conditional means under a Gaussian model of the rows.

The covariance is low-rank plus diagonal, so a row costs O(d r) and one small linear system. The
conditional mean is also the best linear predictor for rows that are not Gaussian.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from pcakernel_fast._engine.linear_algebra import impute_rows
from pcakernel_fast._engine.matrices import compute_qr
from pcakernel_fast._sample_sources.partitions import (
    MissingValueError,
    Partition,
    densify,
    diagnose_values,
    is_sparse,
    map_blocks,
    split_rows,
)
from pcakernel_fast.projection.column_moments import Limits, mark_unobserved

# The solvers give these ranks, and the next eigenvalue, at no extra cost: the direct solver for few
# columns, and otherwise the narrowest Lanczos block.
DEFAULT_RANK, _BLOCK_RANK = 31, 15
_MAX_DEFAULT_RANK_COLUMNS = 256
_MAX_RANK = 64
_MIN_ROWS_PER_AXIS = 4  # with fewer, the regression on the observed cells overfits
_MIN_NOISE_FRACTION = 1e-9  # of a column's variance; bounds the condition number of the systems
_FLAT_PRIOR_VARIANCE = 1e8  # relative to the noise


def limit_rank(rank: int, row_count: int) -> int:
    """Return `rank`, or the smaller number of axes that `row_count` rows determine."""
    return max(1, min(rank, row_count // _MIN_ROWS_PER_AXIS))


def choose_imputer_rank(row_count: int | None, column_count: int) -> int:
    """Return the number of axes of an imputer that is derived from a PCA."""
    rank = DEFAULT_RANK if column_count <= _MAX_DEFAULT_RANK_COLUMNS else _BLOCK_RANK
    return rank if row_count is None else limit_rank(rank, row_count)


def find_incomplete_rows(partition: Partition, limits: Limits | None) -> np.ndarray:
    """Return the indices of the rows that have a cell that is NaN or outside `limits`."""
    if not is_sparse(partition):
        masks = [
            mark_unobserved(partition[rows], limits).any(axis=1)
            for rows in split_rows(*partition.shape)
        ]
        return np.flatnonzero(np.concatenate(masks))

    def count_by_row(mask: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(mask), partition.indptr))

    counts = count_by_row(mark_unobserved(partition.data, limits, partition.indices))
    excludes_zero = mark_unobserved(np.zeros(partition.shape[1]), limits)
    if excludes_zero.any():
        counts += excludes_zero.sum() - count_by_row(excludes_zero[partition.indices])
    return np.flatnonzero(counts)


@dataclass(frozen=True, eq=False)
class Imputer:
    """A probabilistic PCA model with its own noise variance for each column."""

    mean: np.ndarray
    variances: np.ndarray
    axes: np.ndarray  # r x d, in the units of X
    values: np.ndarray  # the variance along each axis, and along the next one
    min_rank: int  # the number of axes that `truncate` retains

    @classmethod
    def from_basis(cls, mean: np.ndarray, basis: np.ndarray, weights: np.ndarray) -> Imputer:
        """Return the imputer that fits `basis` to the observed cells by weighted least squares."""
        variances = 1 / weights + _FLAT_PRIOR_VARIANCE * np.einsum("kj,kj->j", basis, basis)
        values = np.append(np.full(len(basis), _FLAT_PRIOR_VARIANCE), 0)
        return cls(mean, variances, basis, values, len(basis))

    def to_state(self) -> dict[str, Any]:
        """Return the arguments of the constructor."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def truncate(self, count: int) -> Imputer:
        """Return the imputer of a PCA with `count` components."""
        rank = max(self.min_rank, min(count, _MAX_RANK))
        if rank >= len(self.axes):
            return self
        return replace(self, axes=self.axes[:rank].copy(), values=self.values[: rank + 1])

    @cached_property
    def _precision_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the noise deviations s, and G with precision (I - G G') / outer(s, s)."""
        axes, rank, noise_level = self.axes * (self.variances > 0), len(self.axes), self.values[-1]
        loadings = axes.T * np.sqrt((self.values[:rank] - noise_level).clip(0))
        noise = self.variances - np.einsum("jk,jk->j", loadings, loadings)
        # The first bound holds for exact eigenvectors, and guards against inexact ones.
        noise = np.maximum(noise, noise_level * np.einsum("kj,kj->j", axes, axes))
        noise = np.maximum(noise, _MIN_NOISE_FRACTION * self.variances)
        scale = np.sqrt(np.where(noise > 0, noise, 1))
        factor = compute_qr(np.vstack([loadings / scale[:, None], np.eye(rank)]))[0]
        return scale, np.ascontiguousarray(factor[:-rank]) * (self.variances > 0)[:, None]

    def fill_rows(
        self, rows: np.ndarray, n_threads: int, variances: np.ndarray | None = None
    ) -> None:
        """Replace NaN in C-ordered `rows` in place, and write the conditional `variances`."""
        impute_rows(rows, self.mean, *self._precision_factors, n_threads, variances)

    def complete_rows(
        self, partition: Partition, limits: Limits | None, n_threads: int
    ) -> Partition:
        """Return a copy of `partition` with imputed cells, or itself if it is complete."""
        incomplete = find_incomplete_rows(partition, limits)
        if len(incomplete) == 0:
            return partition

        def impute_block(indices: np.ndarray) -> np.ndarray:
            block = np.ascontiguousarray(densify(partition[indices]))
            if np.isinf(block).any():
                raise diagnose_values(block)
            if limits is not None:
                block[mark_unobserved(block, limits)] = np.nan
            self.fill_rows(block, n_threads)
            return block

        if not is_sparse(partition):
            result = np.array(partition, np.float64, order="C")
            result[incomplete] = impute_block(incomplete)
            return result
        blocks = [
            scipy.sparse.csr_array(impute_block(incomplete[rows]))
            for rows in split_rows(len(incomplete), partition.shape[1])
        ]
        order = np.arange(partition.shape[0])
        order[incomplete] = len(order) + np.arange(len(incomplete))
        return scipy.sparse.vstack([partition, *blocks], format="csr")[order]

    def map_completed(
        self,
        function: Callable[[Partition], Any],
        partition: Partition,
        limits: Limits | None,
        n_threads: int,
    ) -> Any:
        """Return `function` of the completed rows, of which one block is copied at a time.

        `function` must raise `MissingValueError` for NaN, so complete rows cost no extra pass.
        """
        if limits is None:
            try:
                return function(partition)
            except MissingValueError:
                pass
        if is_sparse(partition):
            return function(self.complete_rows(partition, limits, n_threads))
        return map_blocks(
            lambda block: function(self.complete_rows(block, limits, n_threads)), partition
        )
