"""The checked rows, weights and groups of one fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._sample_sources import SampleSource, as_source
from pcakernel_fast._sample_sources.partitions import MissingValueError
from pcakernel_fast._validation import check_sample_weight, compute_if_lazy
from pcakernel_fast.projection.base import require_rows
from pcakernel_fast.projection.column_moments import Limits
from pcakernel_fast.projection.completion import Completion, check_complete

_MAX_SAMPLE_ENTRIES, _MIN_SAMPLE_ROWS = 1 << 20, 32
_MAX_COUNT = 2**53  # every larger float is a whole number, so it says nothing about repetition


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The arguments of `fit`. A row of weight 0 stays in `source`, which is never copied.

    `kept` indexes the rows of positive weight; `weights`, `counts` and `groups` describe those.
    """

    source: SampleSource
    kept: slice | NDArray[np.intp]
    weights: NDArray[np.float64] | None  # None if all are equal; otherwise the largest is 1
    counts: NDArray[np.float64] | None  # the given weights, if all are whole numbers
    groups: NDArray[np.intp] | None
    n_threads: int | None
    limits: Limits | None = None

    @property
    def kept_count(self) -> int:
        """The number of rows of positive weight."""
        return len(self.source) if isinstance(self.kept, slice) else len(self.kept)

    @property
    def removed(self) -> NDArray[np.intp]:
        """The indices of the rows of weight 0."""
        if isinstance(self.kept, slice):
            return np.empty(0, dtype=np.intp)
        return np.delete(np.arange(len(self.source)), self.kept)

    @cached_property
    def completion(self) -> Completion:
        """The treatment of unobserved cells, which all embeddings of this set share."""
        return Completion(self.source, self.get_row_weights(), self.limits, self.n_threads)

    @property
    def complete_source(self) -> SampleSource:
        """The rows with unobserved cells imputed: `source` itself, if it has none."""
        return self.completion.source

    def get_row_weights(
        self, excluded: NDArray[np.bool_] | None = None
    ) -> NDArray[np.float64] | None:
        """Return a weight for each row of `source`, or None if all are 1.

        The mask `excluded` sets the weights of kept rows to 0.
        """
        included = None if excluded is None or not excluded.any() else ~excluded
        if included is None and isinstance(self.kept, slice):
            return self.weights
        weights = np.zeros(len(self.source))
        weights[self.kept] = 1.0 if self.weights is None else self.weights
        if included is not None:
            weights[self.kept] *= included
        return weights

    def sample_rows(
        self, max_rows: int = 1000, excluded: NDArray[np.bool_] | None = None
    ) -> NDArray[np.float64]:
        """Return up to `max_rows` evenly spaced kept rows, and fewer if they are very long."""
        indices = np.arange(len(self.source))[self.kept]
        indices = indices if excluded is None else indices[~excluded]
        count = min(max_rows, max(_MAX_SAMPLE_ENTRIES // self.source.shape[1], _MIN_SAMPLE_ROWS))
        return self.source.take(indices[:: max(1, -(-len(indices) // count))])

    def with_limits(self, limits: Limits | None) -> TrainingSet:
        """Return the set in which cells outside `limits` are unobserved."""
        return replace(self, limits=None if limits is None else (limits[0], limits[1]))

    def reweight(self, factors: NDArray[np.float64]) -> TrainingSet:
        """Return the set with the weights of the kept rows multiplied by `factors`."""
        weights, groups = np.zeros(len(self.source)), None
        previous = self.weights if self.counts is None else self.counts
        weights[self.kept] = factors if previous is None else factors * previous
        if self.groups is not None:
            groups = np.zeros(len(self.source), np.intp)
            groups[self.kept] = self.groups
        other = check_training_set(self.source, weights, groups, self.n_threads)
        has_counts = self.counts is not None or self.weights is None
        return replace(other, limits=self.limits, counts=other.counts if has_counts else None)

    def require_complete(self, estimator_name: str) -> None:
        """Reject NaN, for an estimator that cannot impute."""
        try:
            check_complete(self.source)
        except MissingValueError as error:
            raise ValueError(
                f"{error}, and {estimator_name} needs complete rows: drop those rows, or fill "
                "them with sklearn.impute.SimpleImputer"
            ) from None
        if self.limits is None:
            self.completion.has_unobserved_cells = False

    def compute_column_moments(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the weighted mean and variance of each column's observed cells."""
        return self.completion.column_moments[1:]

    def compute_column_spreads(self) -> NDArray[np.float64]:
        """Return each column's standard deviation; if that is 0, its magnitude or else 1."""
        means, variances = self.compute_column_moments()
        return np.where(variances > 0, np.sqrt(variances), np.where(means, np.abs(means), 1))


def check_training_set(
    X: Any, sample_weight: Any, groups: Any, n_threads: int | None = None
) -> TrainingSet:
    """Check the arguments of `fit`. The values of X are checked by the pass that reads them."""
    source = as_source(X)
    require_rows(source)
    kept: slice | NDArray[np.intp] = slice(None)
    weights, counts = check_sample_weight(sample_weight, len(source)), None
    if weights is not None:
        given, weights = weights, weights / weights.max()
        if not weights.all():
            kept = np.flatnonzero(weights)
        if given.max() <= _MAX_COUNT and (given == np.rint(given)).all():
            counts = given[kept]
        weights = None if weights[kept].min() == 1 else weights[kept]
    labels = None if groups is None else _encode_groups(groups, len(source), kept)
    return TrainingSet(source, kept, weights, counts, labels, n_threads)


def _encode_groups(groups: Any, row_count: int, kept: slice | NDArray[np.intp]) -> NDArray[np.intp]:
    groups = compute_if_lazy(groups)
    values = np.asarray(groups)
    if values.shape != (row_count,):
        raise ValueError(f"groups must have shape ({row_count},), not {values.shape}")
    try:
        if np.ma.is_masked(groups) or (values != values).any():
            raise ValueError("groups has missing entries")
        return np.unique(values[kept], return_inverse=True)[1]
    except TypeError:
        raise ValueError("groups must be labels of one type, with none missing") from None
