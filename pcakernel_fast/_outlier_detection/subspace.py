"""Choose and fit the detector's embedding, which extreme cells must not determine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast._training.embedding import Embedding, fit_embedding
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection import PCAProjector, Projector

MAX_AUTO_COMPONENTS = 32
# This quantile describes the large values of the inliers.
INLIER_QUANTILE = 0.9
_ROWS_PER_COMPONENT = 5
# Trailing components with less than this fraction of the variance are left to the residual.
_NEGLIGIBLE_VARIANCE_FRACTION = 1e-3


@dataclass(frozen=True)
class EmbeddingFactory:
    """Fits embeddings of one training set that differ only in the rows that they exclude."""

    training: TrainingSet
    projector: Projector | None
    metric: FloatArray | None
    has_frequent_code: NDArray[np.bool_]  # for each column
    max_passes: int | None

    def fit_embedding(
        self, n_components: Any, excluded: NDArray[np.bool_] | None = None
    ) -> Embedding:
        """Return an embedding that ignores all extreme cells, but keeps rare ones in queries."""
        embedding = fit_embedding(
            self.training,
            n_components,
            self.projector,
            self.metric,
            excluded=excluded,
            max_passes=self.max_passes,
        )
        if embedding.limits is None:
            return embedding
        # Columns without any observation have crossed limits, and stay unobserved in queries.
        lower, upper = embedding.limits
        is_limited = self.has_frequent_code | (lower > upper)
        limits = np.where(is_limited, lower, -np.inf), np.where(is_limited, upper, np.inf)
        return embedding.with_limits(limits if is_limited.any() else None)

    def compute_coordinates(self, embedding: Embedding) -> FloatArray:
        """Return the scores of all rows of X, with the residuals as a last column."""
        source, n_threads = self.training.source, self.training.n_threads
        return np.column_stack(embedding.transform_with_residuals(source, n_threads))

    def depends_on_rows(self, embedding: Embedding) -> bool:
        """Return False if `embedding` is fixed, or a PCA that only rotates."""
        is_rotation = self.projector is None and embedding.n_components == embedding.n_features
        return isinstance(embedding.projector, PCAProjector) and not is_rotation


def count_components(scores: FloatArray, observation_count: float) -> int:
    """Return how many leading columns of the distinct `scores` to keep."""
    # One column at a time, so that Ctrl-C interrupts between them.
    spreads = np.array(
        [np.quantile(np.abs(column - np.median(column)), INLIER_QUANTILE) for column in scores.T]
    )
    remaining = np.cumsum(np.square(spreads[::-1] / (spreads.max() or 1)))
    count = np.count_nonzero(remaining > _NEGLIGIBLE_VARIANCE_FRACTION * remaining[-1])
    return max(1, min(int(count), int(observation_count // _ROWS_PER_COMPONENT)))
