"""The space in which a density lives: the columns of X, or scores with fewer dimensions."""

import numpy as np

from pcakernel_fast._density_estimation.coordinates import normalize_scales
from pcakernel_fast._training.duplicates import FloatArray, select_evenly
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.extreme_values import fit_embedding_without_extremes
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection import PCAProjector, Projector

# Beyond this dimension a kernel density needs more rows than are usually available.
MAX_AUTOMATIC_DIM = 5
# Directions with less variance than this, relative to the largest, hold only rounding error.
_RANK_CUTOFF = 1e-12
_SCALE_SAMPLE_SIZE = 4096


def fit_scores(
    training: TrainingSet,
    n_components: int | float | str | None,
    projector: Projector | None,
    metric: FloatArray | None,
) -> tuple[Embedding, FloatArray]:
    """Return the embedding and the scores of all rows. "auto" follows the explained variance."""
    if isinstance(n_components, str):
        template = projector if isinstance(projector, PCAProjector) else PCAProjector()
        embedding, scores = fit_scores(training, MAX_AUTOMATIC_DIM, template, metric)
        assert isinstance(embedding.projector, PCAProjector)
        fractions = np.cumsum(embedding.projector.explained_variance_ratio_)
        count = min(int(np.searchsorted(fractions, template.n_components)) + 1, scores.shape[1])
        return embedding.truncate(count), scores[:, :count]
    return fit_embedding_without_extremes(training, n_components, projector, metric)


def find_rank(rows: FloatArray) -> tuple[int, FloatArray]:
    """Return the dimension that `rows` span in any units, and scales that equalize the units."""
    if len(rows) > _SCALE_SAMPLE_SIZE:
        rank, scales = find_rank(rows[select_evenly(len(rows), _SCALE_SAMPLE_SIZE)])
        if rank == rows.shape[1]:
            return rank, scales
    deviations = (rows - np.median(rows[select_evenly(len(rows), _SCALE_SAMPLE_SIZE)], axis=0)).T
    spreads = np.ones(len(deviations))
    for index, column in enumerate(deviations):
        if (nonzero := column[column != 0]).size:
            sample = nonzero[select_evenly(len(nonzero), _SCALE_SAMPLE_SIZE)]
            spreads[index] = np.median(np.abs(sample))
    # Rank is kept if a column of ones is added and each row is scaled, here to tame remote ones.
    vectors = np.vstack([np.ones(len(rows)), deviations / spreads[:, None]])
    vectors /= np.abs(vectors).max(axis=0)
    variances = np.linalg.eigvalsh(np.einsum("in,jn->ij", vectors, vectors))
    rank = int(np.count_nonzero(variances > _RANK_CUTOFF * variances[-1])) - 1
    return rank, normalize_scales(1 / spreads)


def reduce_to_square(metric: FloatArray | None, column_count: int) -> FloatArray | None:
    """Return a square or diagonal matrix with the distances of `metric`; None if it is singular."""
    if metric is None:
        return np.ones(column_count)
    if metric.ndim == 1:
        return metric if metric.all() else None
    lengths = np.abs(metric).max(axis=1, keepdims=True)
    if not lengths.all() or np.linalg.matrix_rank(metric / lengths) < column_count:
        return None
    return metric if metric.shape[1] == column_count else np.linalg.qr(metric.T, mode="r").T


def find_score_resolutions(training: TrainingSet, embedding: Embedding) -> FloatArray:
    """Return the width of the interval that rounding in X gives to each score.

    Dropping components turns a grid into tight clusters without ties, so only X shows its steps.
    """
    rows = training.sample_rows()
    gaps = np.diff(np.sort(rows, axis=0), axis=0)
    steps = np.min(gaps, axis=0, where=gaps > 0, initial=np.inf)
    value_counts = 1 + np.count_nonzero(gaps, axis=0)
    distinct_count = len(np.unique(np.einsum("ij,j->i", rows, np.sqrt(np.arange(len(steps)) + 2))))
    is_rounded = (value_counts > 1) & (value_counts <= distinct_count / 2)
    shifts = np.where(is_rounded, steps, 0)[:, None] * embedding.linear_map
    return np.hypot.reduce(shifts, axis=0, initial=0)
