"""Queries of a smoother: new scores, or training rows that leave out their own group."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast.sums import LeftOut
from pcakernel_fast.sums.queries import Queries as CheckedQueries

# Numbers held at once by a batch of results.
_BATCH_VALUES = 1 << 21


@dataclass(frozen=True)
class Queries:
    """Scores to fit at. With `rows`, each query leaves out that training row and its group.

    `is_displaced` says that the scores are not those of the rows themselves.
    """

    scores: NDArray[np.float64]
    rows: NDArray[np.intp] | None = None
    groups: NDArray[np.intp] | None = None
    is_displaced: bool = False

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, chosen: slice | np.ndarray) -> Self:
        """Return some of the queries."""
        rows = None if self.rows is None else self.rows[chosen]
        return replace(self, scores=self.scores[chosen], rows=rows)

    def split(self, values_per_query: int) -> Iterable[tuple[slice, Self]]:
        """Return at least one batch, each small enough for its results to take bounded memory."""
        size = max(1, _BATCH_VALUES // values_per_query)
        if len(self) <= size:
            return [(slice(None), self)]
        batches = (slice(start, start + size) for start in range(0, len(self), size))
        return ((rows, self.take(rows)) for rows in batches)

    def convert_for_tree(self, point_count: int) -> Any:
        """Return the `queries` argument for a `KernelTree` of the training rows."""
        if self.rows is None:
            return self.scores
        if not self.is_displaced:
            return LeftOut(self.rows, self.groups)
        labels = np.arange(point_count) if self.groups is None else self.groups
        scores = np.ascontiguousarray(self.scores)
        return CheckedQueries(len(self), scores, None, labels, labels[self.rows])
