"""Training rows with unobserved cells: fitting their imputer, and reading them completed."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from operator import or_
from typing import Any

import numpy as np

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._engine.matrices import (
    compute_eigenpairs,
    compute_qr,
    multiply,
    multiply_transposed,
)
from pcakernel_fast._random import make_internal_generator
from pcakernel_fast._sample_sources import MemorySource, SampleSource
from pcakernel_fast._sample_sources.partitions import MissingValueError, Partition, check_finite
from pcakernel_fast.projection.column_moments import (
    ColumnMoments,
    Limits,
    compute_column_moments,
    mark_unobserved,
)
from pcakernel_fast.projection.imputer import (
    DEFAULT_RANK,
    Imputer,
    find_incomplete_rows,
    limit_rank,
)
from pcakernel_fast.projection.passes import WeightedRows

# The row sample. Complete training rows need an imputer only for queries that may never occur, so
# theirs is smaller.
_SAMPLE_ENTRIES, _COMPLETE_SAMPLE_ENTRIES, _MAX_SAMPLE_ENTRIES = 1 << 18, 1 << 15, 1 << 21
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 256, 5000
# A sample that misses a column's rare values underestimates its variance. The rest counts as noise,
# or one such value in a query would outweigh every other cell.
_MIN_VARIANCE_FRACTION = 0.75
_MAX_EM_ITERATIONS = 30
_EM_TOLERANCE = 1e-3  # for the squared change of the imputed cells, over their conditional variance


def _fit_standardized_model(rows: np.ndarray, weights: np.ndarray, n_threads: int) -> Imputer:
    """Fit an imputer to standardized `rows` by EM, with a step of subspace iteration per M-step.

    The E-step keeps only the diagonal of each row's conditional covariance. That shrinks the
    correlation of columns that are often missing together.
    """
    missing = np.isnan(rows)
    rank = limit_rank(min(DEFAULT_RANK, rows.shape[1] - 1), len(rows))
    width = min(rows.shape[1], DEFAULT_RANK + 1)
    filled, conditional_variances = np.where(missing, 0, rows), missing.astype(np.float64)
    image = make_internal_generator("imputer").standard_normal((rows.shape[1], width))
    step_count = 1 if width == rows.shape[1] else 3
    for _ in range(_MAX_EM_ITERATIONS):
        mean = np.einsum("i,ij->j", weights, filled)
        centered = (filled - mean) * np.sqrt(weights)[:, None]
        diagonal = np.einsum("i,ij->j", weights, conditional_variances)
        for _ in range(step_count):
            basis = compute_qr(image)[0]
            image = multiply_transposed(centered, multiply(centered, basis, n_threads), n_threads)
            image += diagonal[:, None] * basis
        values, rotation = compute_eigenpairs(multiply_transposed(basis, image))
        variances = np.einsum("ij,ij->j", centered, centered) + diagonal
        axes, values = multiply(basis, rotation[:, :rank]).T, np.append(values, 0).clip(0)
        model = Imputer(mean, variances, axes, values[: rank + 1], rank)
        if not diagonal.any():
            break
        previous, filled, step_count = filled, rows.copy(), 1
        model.fill_rows(filled, n_threads, conditional_variances)
        previous -= filled
        if np.einsum("i,ij,ij->", weights, previous, previous) < _EM_TOLERANCE * diagonal.sum():
            break
    return model


def _has_unobserved_cells(limits: Limits | None, partition: Partition, weights: Any) -> bool:
    return len(find_incomplete_rows(partition, limits)) > 0


def _complete_block(
    imputer: Imputer, limits: Limits | None, n_threads: int | None, block: Partition
) -> Partition:
    return imputer.complete_rows(block, limits, resolve_threads(n_threads))


def check_complete(source: SampleSource) -> None:
    """Raise a `ColumnError` unless every value of `source` is finite."""
    source.reduce_partitions(lambda partition, _: check_finite(partition), lambda *_: None)


class Completion:
    """Weighted training rows. What their unobserved cells require is computed once, on demand."""

    def __init__(
        self,
        source: SampleSource,
        weights: np.ndarray | None,
        limits: Limits | None,
        n_threads: int | None,
    ) -> None:
        self._source, self._weights, self._limits = source, weights, limits
        self._n_threads, self.column_count = n_threads, source.shape[1]

    def run_on_source[T](self, function: Callable[[SampleSource], T]) -> T:
        """Return `function` of the completed source. It must raise `MissingValueError` for NaN.

        Its own first pass then detects NaN, so complete rows cost no extra pass.
        """
        if self._limits is None and "has_unobserved_cells" not in vars(self):
            try:
                result = function(self._source)
            except MissingValueError:
                self.has_unobserved_cells = True
            else:
                self.has_unobserved_cells = False
                return result
        return function(self.source)

    def record_moments(self, rows: WeightedRows) -> None:
        """Keep the moments of a pass over `rows` if they are these rows, which saves a pass."""
        if (
            rows.source is not self._source
            or rows.moments is None
            or "column_moments" in vars(self)
        ):
            return
        weights = (rows.weights, self._weights)
        if rows.weights is self._weights or np.array_equal(*weights):  # type: ignore[arg-type]
            self.has_unobserved_cells = False
            moments = (
                np.ones(self.column_count),
                rows.moments.mean,
                rows.moments.variances.clip(0),
            )
            self.column_moments = ColumnMoments(*moments).remove_rounding_error()

    def check_values(self) -> None:
        """Raise a `ColumnError` for an infinite value."""
        self.run_on_source(check_complete)

    @cached_property
    def has_unobserved_cells(self) -> bool:
        """Whether any cell is NaN or outside the limits."""
        return self._source.reduce_partitions(partial(_has_unobserved_cells, self._limits), or_)

    @cached_property
    def column_moments(self) -> ColumnMoments:
        """The moments of each column's observed cells."""
        if self._limits is None and not vars(self).get("has_unobserved_cells"):
            with suppress(MissingValueError):  # The engine's pass is ten times as fast.
                rows = WeightedRows(self._source, self._weights, self._n_threads)
                rows.summarize(full=False)
                self.record_moments(rows)
                return vars(self)["column_moments"]
        return compute_column_moments(self._source, self._weights, self._limits)

    @cached_property
    def source(self) -> SampleSource:
        """The completed rows: the given source itself, if it is complete."""
        source = self._source
        if not self.has_unobserved_cells:
            return source
        complete = partial(_complete_block, self.imputer, self._limits, self._n_threads)
        if isinstance(source, MemorySource) and source.is_sparse:
            return MemorySource(source.map_partitions(complete), source.name, source.column_labels)
        return source.transform(complete)

    @cached_property
    def imputer(self) -> Imputer:
        """The model of the rows, fitted on a sample of them."""
        _, means, variances = self.column_moments
        entry_count = _SAMPLE_ENTRIES if self.has_unobserved_cells else _COMPLETE_SAMPLE_ENTRIES
        indices = self._sample_indices(entry_count)
        weights = np.ones(len(indices)) if self._weights is None else self._weights[indices]
        weights = weights / weights.max()
        weights /= weights.sum()
        rows = np.ascontiguousarray(self._source.take(indices))
        deviations = np.sqrt(variances)
        rows[mark_unobserved(rows, self._limits)] = np.nan
        rows -= means
        rows /= np.where(deviations > 0, deviations, 1)
        rows[:, deviations == 0] = 0
        model = _fit_standardized_model(rows, weights, resolve_threads(self._n_threads))
        return Imputer(
            means + deviations * model.mean,
            variances * np.maximum(model.variances, _MIN_VARIANCE_FRACTION),
            deviations * model.axes,
            model.values,
            model.min_rank,
        )

    def _sample_indices(self, entry_count: int) -> np.ndarray:
        row_count, column_count = self._source.shape
        size = min(max(entry_count // column_count, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
        size = max(2, min(size, _MAX_SAMPLE_ENTRIES // column_count))
        indices = np.arange(row_count) if self._weights is None else np.flatnonzero(self._weights)
        if len(indices) <= size:
            return indices
        return np.sort(make_internal_generator("imputer rows").choice(indices, size, replace=False))
