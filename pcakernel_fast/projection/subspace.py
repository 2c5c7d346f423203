"""A fitted affine subspace: the scores and residuals of complete rows, and reconstruction."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pcakernel_fast._engine.matrices import multiply
from pcakernel_fast._sample_sources.partitions import (
    ColumnError,
    Partition,
    diagnose_values,
    join_results,
    map_blocks,
    split_rows,
)
from pcakernel_fast.projection.normalization import normalize_rows
from pcakernel_fast.projection.products import compute_scores, compute_scores_and_residuals


@dataclass(frozen=True, eq=False)
class Subspace:
    """The maps that a projector applies. With `is_normalized`, x below is the SNV of a row."""

    mean: np.ndarray
    components: np.ndarray
    analysis: np.ndarray  # (x - mean) @ analysis are the scores
    score_units: np.ndarray  # the length that a score of 1 stands for: 1 unless whitened
    column_weights: np.ndarray  # of the inner product, from the grid and a diagonal metric
    # With a derivative or a metric matrix, residuals are measured on (x - mean) @ features, where
    # the components are the rows of feature_axes.
    features: np.ndarray | None = None
    feature_axes: np.ndarray | None = None
    is_derivative: bool = False
    is_normalized: bool = False

    def to_state(self) -> dict[str, Any]:
        """Return the arguments of the constructor."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def truncate(self, count: int) -> Subspace:
        """Return the subspace of the first `count` components, whose scores keep their bits."""
        return replace(
            self,
            components=self.components[:count].copy(),
            analysis=self.analysis[:, :count].copy(),
            score_units=self.score_units[:count],
            feature_axes=None if self.feature_axes is None else self.feature_axes[:count].copy(),
        )

    def project(self, partition: Partition, n_threads: int, residuals: bool) -> Any:
        """Return the scores of complete rows, and with `residuals` a tuple of both."""
        project_rows = self._compute_residuals if residuals else self._compute_scores
        if self.is_normalized:
            return map_blocks(lambda rows: project_rows(normalize_rows(rows), n_threads), partition)
        return project_rows(partition, n_threads)

    def _compute_scores(self, partition: Partition, n_threads: int) -> np.ndarray:
        return compute_scores(partition, self.mean, self.analysis, n_threads)

    def _compute_residuals(
        self, partition: Partition, n_threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.features is None or self.feature_axes is None:
            synthesis = self.components * self.score_units[:, None]
            return compute_scores_and_residuals(
                partition, self.mean, self.analysis, synthesis, self.column_weights, n_threads
            )
        scores, axes = self._compute_scores(partition, n_threads), self.feature_axes
        origin, weights, parts = np.zeros(axes.shape[1]), np.ones(axes.shape[1]), []
        for rows in split_rows(len(scores), axes.shape[1]):
            features = compute_scores(partition[rows], self.mean, self.features, n_threads)
            try:
                result = compute_scores_and_residuals(
                    features, origin, axes.T, axes, weights, n_threads
                )
            except ColumnError:  # Its column is not one of X.
                raise diagnose_values(partition) from None
            parts.append(result[1])
        return scores, join_results(parts)

    def reconstruct(self, scores: np.ndarray, n_threads: int) -> np.ndarray:
        """Return the points of the subspace that have these `scores`."""
        if self.is_derivative:
            raise ValueError(
                "a derivative cannot be undone: only a projector with derivative=0 can map "
                "scores back to samples"
            )
        samples = multiply(scores * self.score_units, self.components, n_threads)
        samples += self.mean
        return samples
