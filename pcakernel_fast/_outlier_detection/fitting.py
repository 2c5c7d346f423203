"""The steps of a detector's fit: embedding, reference points, cross-fitting and calibration."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._outlier_detection import calibration, masking, subspace
from pcakernel_fast._outlier_detection.cross_fitting import CrossFit, assign_folds
from pcakernel_fast._outlier_detection.isolation import measure_neighborhoods, merge_equal_points
from pcakernel_fast._outlier_detection.lookup import build_score_table, look_up_scores
from pcakernel_fast._outlier_detection.metric import choose_metric, estimate_scaling_bias
from pcakernel_fast._outlier_detection.model import OutlierModel, combine_distances
from pcakernel_fast._training.dependence import infer_groups
from pcakernel_fast._training.duplicates import (
    FloatArray,
    Records,
    collapse_duplicates,
    split_records,
)
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection import Projector
from pcakernel_fast.sums import Kernel

_MAX_AUTO_NEIGHBORS = 20
# With this many rows and columns the PCA dominates the cost, so automatic components come from a
# few passes over X. Any subspace gives a valid score, since the residual holds the rest.
_MIN_LARGE_SIDE, _LARGE_MAX_PASSES = 1000, 2
# Residuals far below the distances between neighbors would have no effect. They are amplified
# until a large one is this fraction of the median size, but not so far that rounding error counts.
_RESIDUAL_FRACTION, _MAX_RESIDUAL_GAIN = 0.5, 1e3


class Settings(NamedTuple):
    """The checked parameters of the detector. Each of the first three may be "auto"."""

    n_components: int | float | str | None
    n_neighbors: int | str
    metric: FloatArray | str | None
    contamination: float
    kernel: Kernel
    projector: Projector | None


class FitResult(NamedTuple):
    """The result of `fit_outlier_model`."""

    embedding: Embedding
    model: OutlierModel
    offset: float
    left_out_scores: FloatArray  # for all rows of X
    is_pca_exact: bool


def fit_outlier_model(training: TrainingSet, settings: Settings, progress_bar: Any) -> FitResult:
    """Fit the embedding and the calibrated model of `training`."""
    n_threads, kernel, contamination = training.n_threads, settings.kernel, settings.contamination
    row_count = training.kept_count if training.counts is None else training.counts.sum()
    calibration.check_row_count(row_count, contamination, row_count)
    factory, has_rare_code = _prepare_embedding(training, settings)
    embedding, all_coordinates, records = _embed_records(factory, settings, has_rare_code)
    unit = calibration.compute_mean_observation_weight(records.weights, records.observation_weights)
    effective_count = records.weights.sum() / unit
    calibration.check_row_count(row_count, contamination, effective_count)

    coordinates = all_coordinates[training.kept]
    points = coordinates[records.rows]
    is_reference = _select_reference(points, records, has_rare_code, contamination, n_threads)
    scores, weights = merge_equal_points(points[is_reference, :-1], records.weights[is_reference])
    n_neighbors = _resolve_neighbor_count(settings.n_neighbors, len(scores))
    reference = measure_neighborhoods(scores, weights, n_neighbors, kernel, n_threads)

    # A value that recurs in several groups has a part in each, and the mean of the parts' scores.
    groups = infer_groups(coordinates, None, training.groups, records=records, n_threads=n_threads)
    parts = split_records(records, groups, _get_unscaled_weights(training))
    part_records = records.labels[parts.rows]
    folds = assign_folds(parts, groups, factory.max_passes is not None)
    cross_fit = CrossFit(factory, embedding, reference, kernel, groups is not None)
    isolations, residuals = cross_fit.compute_distances(
        coordinates[parts.rows], parts, folds, is_reference[part_records], progress_bar
    )
    gain = _choose_residual_gain(residuals[is_reference[part_records]], reference.median_size)
    fractions = parts.weights / records.weights[part_records]
    values = np.bincount(part_records, fractions * combine_distances(isolations, residuals, gain))
    values -= estimate_scaling_bias(factory.training, embedding.metric, effective_count)

    table = build_score_table(points, values)
    # Rows that differ only beside a huge cell have one key, and so one score.
    values = look_up_scores(table, points)
    edges, levels = calibration.rank_scores(values, records.weights, records.observation_weights)
    model = OutlierModel(reference, kernel, gain, edges, levels, table)
    level = _choose_level(model, values[~is_reference], contamination)
    offset = calibration.find_threshold(edges, levels, level)
    left_out_scores = np.empty(len(all_coordinates))
    left_out_scores[training.kept] = values[records.labels]
    removed = all_coordinates[training.removed]
    left_out_scores[training.removed] = model.compute_scores(
        removed[:, :-1], removed[:, -1], n_threads
    )
    return FitResult(embedding, model, offset, left_out_scores, factory.max_passes is None)


def _get_unscaled_weights(training: TrainingSet) -> FloatArray | None:
    return training.weights if training.counts is None else training.counts


def _prepare_embedding(
    training: TrainingSet, settings: Settings
) -> tuple[subspace.EmbeddingFactory, NDArray[np.bool_]]:
    """Return the factory of embeddings, and a mask of the rows with a rare code."""
    contamination, metric = settings.contamination, settings.metric
    limits, has_frequent_code, has_rare_code = masking.find_rare_codes(training, contamination)
    training = training.with_limits(limits)
    has_rare_code |= masking.find_rare_edge_values(training, contamination)
    if isinstance(metric, str):
        # A projector describes curves, whose columns share a unit.
        metric = choose_metric(training) if settings.projector is None else None
    is_large = min(training.kept_count, training.source.shape[1]) >= _MIN_LARGE_SIDE
    max_passes = _LARGE_MAX_PASSES if is_large and settings.n_components == "auto" else None
    return subspace.EmbeddingFactory(
        training, settings.projector, metric, has_frequent_code, max_passes
    ), has_rare_code


def _embed_records(
    factory: subspace.EmbeddingFactory, settings: Settings, has_rare_code: NDArray[np.bool_]
) -> tuple[Embedding, FloatArray, Records]:
    """Return the embedding, the coordinates of all rows of X, and the records of the kept rows."""
    kept, weights = factory.training.kept, _get_unscaled_weights(factory.training)
    is_auto = settings.n_components == "auto"
    count = subspace.MAX_AUTO_COMPONENTS if is_auto else settings.n_components
    embedding = factory.fit_embedding(count)
    coordinates = factory.compute_coordinates(embedding)
    records = _collapse_rows(coordinates[kept], weights)
    if is_auto:
        scores = coordinates[kept][records.rows[~has_rare_code[records.rows]], :-1]
        count = subspace.count_components(scores, records.observation_counts.sum())
        if count < embedding.n_components:
            embedding = embedding.truncate(count)
            coordinates = factory.compute_coordinates(embedding)
            records = _collapse_rows(coordinates[kept], weights)
    return embedding, coordinates, records


def _collapse_rows(coordinates: FloatArray, weights: FloatArray | None) -> Records:
    """Return the records, in an order that does not depend on the sign of the first score."""
    first = coordinates[:, 0]
    is_reversed = np.average(first, weights=weights) < first.min() / 2 + first.max() / 2
    signs = np.append(-1 if is_reversed else 1, np.ones(coordinates.shape[1] - 1))
    return collapse_duplicates(coordinates * signs, None, weights)


def _resolve_neighbor_count(n_neighbors: int | str, point_count: int) -> int:
    if isinstance(n_neighbors, str):
        return min(_MAX_AUTO_NEIGHBORS, math.ceil(math.sqrt(point_count)))
    return n_neighbors


def _select_reference(
    points: FloatArray,
    records: Records,
    has_rare_code: NDArray[np.bool_],
    contamination: float,
    n_threads: int | None,
) -> NDArray[np.bool_]:
    """Mark the records that serve as reference points."""
    is_reference = ~has_rare_code[records.rows]
    indices = np.flatnonzero(is_reference)
    # Fewer observations than a quarter of a neighborhood cannot hide each other.
    min_count = max(2, _resolve_neighbor_count("auto", len(indices)) / 4)
    weights, counts = records.weights[indices], records.observation_counts[indices]
    is_reference[indices] = ~masking.find_remote_clusters(
        points[indices], weights, counts, contamination, min_count, n_threads
    )
    return is_reference


def _choose_level(model: OutlierModel, rare_scores: FloatArray, contamination: float) -> float:
    """Return the p-value to flag up to: `contamination`, or slightly more to cover all rare rows.

    Their scores may be tied, and a threshold just short of them would then flag nothing.
    """
    level = calibration.compute_p_values(model.edges, model.levels, rare_scores).max(initial=0)
    is_covered = contamination < level <= masking.compute_rare_fraction(contamination)
    return float(level) if is_covered else contamination


def _choose_residual_gain(residuals: FloatArray, median_size: float) -> float:
    target = _RESIDUAL_FRACTION * median_size
    large = max(np.quantile(residuals, subspace.INLIER_QUANTILE), target / _MAX_RESIDUAL_GAIN)
    return float(max(1, target / large)) if large else 1.0
