"""The training rows that a fitted model stores, and the smoother that follows from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._training.duplicates import Records, collapse_duplicates

type Indices = NDArray[np.intp]


class MergedRows(NamedTuple):
    """A smoother's rows after equal training rows were merged.

    A value that recurs by nature is two rows: one observation, which validation leaves out, and
    the remainder. The remainders follow all other rows.
    """

    labels: Indices  # the merged row that stands for each training row
    rows: Indices  # a training row for each merged row
    weights: Floats


def merge_records(records: Records) -> MergedRows | None:
    """Return the merged rows of `records`, or None if they are the training rows themselves."""
    is_recurring = records.is_recurring
    if len(records.rows) == len(records.labels) and not is_recurring.any():
        return None
    remainders = (records.weights - records.observation_weights)[is_recurring]
    weights = np.concatenate([records.observation_weights, remainders])
    rows = np.concatenate([records.rows, records.rows[is_recurring]])
    return MergedRows(records.labels, rows, weights / weights.max())


@dataclass(frozen=True)
class TrainingRows:
    """The rows of positive weight, and the scores of those of weight 0, which are `removed`.

    `y` holds responses (n,) or (n, k), or class indices. `weights` are None if all are equal, and
    `counts` hold them unscaled if they are whole numbers. `groups` are the caller's.
    """

    scores: Floats
    y: np.ndarray
    weights: Floats | None
    counts: Floats | None
    groups: Indices | None
    merged: MergedRows | None
    removed: Indices
    removed_scores: Floats

    def select_merged(self, values: np.ndarray) -> np.ndarray:
        """Return the `values` of the smoother's rows, given those of the training rows."""
        return values if self.merged is None else values[self.merged.rows]

    def get_smoother_weights(self) -> Floats:
        """Return the weights of the smoother's rows."""
        if self.merged is not None:
            return self.merged.weights
        return np.ones(len(self.scores)) if self.weights is None else self.weights

    def restore_indices(self, indices: Indices) -> Indices:
        """Return the indices in the X of `fit`, given those among the rows of positive weight."""
        return indices + np.searchsorted(self.insertion_indices, indices, side="right")

    @property
    def insertion_indices(self) -> Indices:
        """For each removed row, the number of rows of positive weight before it."""
        return self.removed - np.arange(len(self.removed))

    @cached_property
    def records(self) -> Records:
        """The distinct rows."""
        weights = self.weights if self.counts is None else self.counts
        return collapse_duplicates(self.scores, self.y, weights)

    def compute_observation_counts(self) -> Floats:
        """Return the number of independent observations in each of the smoother's rows."""
        records, weights = self.records, self.get_smoother_weights()
        labels = self.select_merged(records.labels)
        totals = np.bincount(labels, weights)
        return weights / totals[labels] * (records.weights / records.observation_weights)[labels]
