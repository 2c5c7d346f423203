"""Measure each training record under a model that was fitted without its fold."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._outlier_detection.isolation import (
    Neighborhoods,
    compute_isolation,
    measure_neighborhoods,
    merge_equal_points,
)
from pcakernel_fast._outlier_detection.subspace import EmbeddingFactory
from pcakernel_fast._random import make_internal_generator
from pcakernel_fast._training.duplicates import (
    FloatArray,
    IndexArray,
    Records,
    find_first_rows,
    renumber_labels,
)
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast.sums import Kernel

# A fold's model must be close to the model of all rows. With few rows that takes many folds.
_FOLD_COUNTS = {500: 20, 2000: 10, 5000: 5, math.inf: 3}
# A new row that equals a training row gets its left-out score. If one more observation of a rare
# value changed that score, new rows would score lower than training rows, so all are left out.
_MIN_FREQUENT_COUNT = 6
# On wide X, a PCA of fewer rows spreads them wider, which inflates a fold's distances by this power
# of the spread. It ranges from 1/2, where new rows spread as much, to 1, where they hardly spread.
_SPREAD_POWER = 0.75


def assign_folds(records: Records, groups: IndexArray | None, is_costly: bool) -> IndexArray:
    """Return each record's fold, or -1 for a frequent value, which new rows find in the model."""
    folds = np.full(len(records.rows), -1)
    if groups is None:
        indices = np.flatnonzero(records.observation_counts < _MIN_FREQUENT_COUNT)
        units = np.arange(len(indices))
    else:
        indices, units = np.arange(len(folds)), renumber_labels(groups[records.rows])
    if not len(units):
        return folds
    # A few large groups are no reason for many folds.
    size = math.inf if is_costly else max(int(units.max()) + 1, len(folds) // 4)
    fold_count = next(count for limit, count in _FOLD_COUNTS.items() if size <= limit)
    # The records are in canonical order, so neither row order nor label values matter.
    order = make_internal_generator("outlier folds").permutation(np.argsort(find_first_rows(units)))
    folds[indices] = (np.argsort(order) % fold_count)[units]
    return folds


@dataclass(frozen=True)
class CrossFit:
    """The model of all rows, which each fold's model imitates."""

    factory: EmbeddingFactory
    embedding: Embedding
    reference: Neighborhoods
    kernel: Kernel
    has_groups: bool

    def compute_distances(
        self,
        coordinates: FloatArray,
        records: Records,
        folds: IndexArray,
        is_reference: NDArray[np.bool_],
        progress_bar: Any,
    ) -> FloatArray:
        """Return the isolations and the residuals of the records, as two rows."""
        training = self.factory.training
        distances = np.empty((2, len(folds)))
        fold_labels = np.unique(folds)
        progress_bar.reset(len(fold_labels))
        for fold in fold_labels:
            is_held_out, is_used = folds == fold, is_reference & (folds != fold)
            reference, points, factor = self.reference, coordinates, 1.0
            if fold >= 0 and is_used.any():
                if self.factory.depends_on_rows(self.embedding):
                    excluded = is_held_out[records.labels]
                    embedding = self.factory.fit_embedding(self.embedding.n_components, excluded)
                    points = self.factory.compute_coordinates(embedding)[training.kept][
                        records.rows
                    ]
                reference = self._measure_fold(points[is_used, :-1], records.weights[is_used])
                # Between groups, a difference in spread is real.
                if not self.has_groups and reference.median_size:
                    factor = (self.reference.median_size / reference.median_size) ** _SPREAD_POWER
            scores, residuals = points[is_held_out, :-1], points[is_held_out, -1]
            isolations = compute_isolation(reference, scores, self.kernel, training.n_threads)
            distances[:, is_held_out] = factor * isolations, residuals
            progress_bar.update()
        return distances

    def _measure_fold(self, scores: FloatArray, weights: FloatArray) -> Neighborhoods:
        points, weights = merge_equal_points(scores, weights)
        # Fewer neighbors among fewer points keep the neighborhoods as large as the model's.
        fraction = len(points) / len(self.reference.weights)
        n_neighbors = max(1, round(self.reference.n_neighbors * fraction))
        n_threads = self.factory.training.n_threads
        return measure_neighborhoods(points, weights, n_neighbors, self.kernel, n_threads)
