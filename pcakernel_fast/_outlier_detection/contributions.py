"""Attribute a row's outlier score to its columns."""

import numpy as np

from pcakernel_fast._engine.matrices import multiply
from pcakernel_fast._outlier_detection.isolation import split_batches
from pcakernel_fast._outlier_detection.model import OutlierModel
from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast.projection.normalization import normalize_rows


def compute_contributions(
    model: OutlierModel, embedding: Embedding, rows: FloatArray, n_threads: int | None
) -> FloatArray:
    """Return each column's fraction of a row's squared displacement from its neighbors."""
    scores = embedding.transform(rows, n_threads)
    offsets = scores - _average_neighbors(model, scores, n_threads)
    completed = embedding.complete_rows(rows, n_threads)
    displacements = _map_to_columns(embedding, completed, scores, offsets, model.residual_gain)
    is_observed = completed == rows
    magnitudes = np.abs(displacements) * is_observed
    largest = magnitudes.max(axis=1, keepdims=True)
    squares = np.square(np.divide(magnitudes, largest, out=np.ones(rows.shape), where=largest > 0))
    return squares / squares.sum(axis=1, keepdims=True)


def _map_to_columns(
    embedding: Embedding, rows: FloatArray, scores: FloatArray, offsets: FloatArray, gain: float
) -> FloatArray:
    """Return the length along each column of the score `offsets` plus the amplified residual."""
    if embedding.projector is None:
        metric = embedding.metric
        return offsets if metric is None or metric.ndim == 1 else _project_on_rows(offsets, metric)
    subspace = embedding.projector._subspace
    centered = (normalize_rows(rows) if subspace.is_normalized else rows) - subspace.mean
    coefficients = (offsets - gain * scores) * subspace.score_units
    if subspace.features is None or subspace.feature_axes is None:
        displacements = gain * centered + multiply(coefficients, subspace.components)
        return displacements * np.sqrt(subspace.column_weights)
    displacements = gain * multiply(centered, subspace.features)
    displacements += multiply(coefficients, subspace.feature_axes)
    return _project_on_rows(displacements, subspace.features)


def _project_on_rows(vectors: FloatArray, matrix: FloatArray) -> FloatArray:
    norms = np.hypot.reduce(matrix, axis=1, initial=0, keepdims=True)
    return multiply(vectors, (matrix / np.where(norms > 0, norms, 1)).T)


def _average_neighbors(
    model: OutlierModel, scores: FloatArray, n_threads: int | None
) -> FloatArray:
    """Return the mean of each query's neighbors that lie on the side of the nearest one."""
    tree = model.reference.tree
    points = tree.points
    neighbor_count = min(model.reference.n_neighbors + 1, len(points))
    means = np.empty(scores.shape)
    for batch in split_batches(len(scores), neighbor_count * tree.dim):
        distances, neighbors = tree.nearest(scores[batch], neighbor_count, n_threads=n_threads)
        offsets = points[neighbors] - scores[batch, np.newaxis]
        # A training row is not its own neighbor.
        is_other = distances > 1e-9 * distances[:, -1:]
        nearest = np.arange(len(offsets)), is_other.argmax(axis=1)
        directions = offsets[nearest] / np.where(is_other[nearest], distances[nearest], 1)[:, None]
        # Neighbors on opposite sides would cancel for a row between two clusters.
        weights = 1.0 * (is_other & (np.einsum("ikj,ij->ik", offsets, directions) > 0))
        weights[nearest] = 1
        weights /= weights.sum(axis=1, keepdims=True)
        means[batch] = np.einsum("ik,ikj->ij", weights, points[neighbors])
    return means
