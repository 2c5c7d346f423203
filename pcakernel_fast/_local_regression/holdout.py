"""The sample of training rows on which a regressor's intervals are calibrated."""

from dataclasses import dataclass, replace

import numpy as np

from pcakernel_fast._local_regression.model import LocalModel
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._local_regression.training_rows import Indices, TrainingRows
from pcakernel_fast._local_regression.uncertainty import Calibration, Estimates, TooFewRowsError
from pcakernel_fast._training.dependence import infer_groups
from pcakernel_fast._training.duplicates import join_copies
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast.projection import PCAProjector, Projector
from pcakernel_fast.projection.column_moments import mark_unobserved

# This many residuals fix the coverage of a 90% interval to about 0.3%.
MAX_HOLDOUT_ROWS = 8192
# The leading scores on which the noise may depend.
_MAX_NOISE_SCORES = 12
# Scores that shrink by less than this are left as they are.
_MAX_SHRINKAGE_FACTOR = 0.98


@dataclass(frozen=True)
class Holdout:
    """Indices among the smoother's rows, with what cannot be computed from the stored rows.

    `estimates` are out-of-fold, where the model's own metric has seen these rows. `groups` label
    all the smoother's rows; without a search they are None, and inferred on first use.
    """

    rows: Indices
    weights: Floats
    groups: Indices | None = None
    estimates: Floats | None = None
    subspace_residuals: Floats | None = None
    noise_features: Floats | None = None
    selected_count: int = 0
    imputation_variances: Floats | None = None
    noise_residuals: Floats | None = None


def compute_shrinkage(projector: Projector | None, row_count: float) -> Floats | None:
    """Return how much smaller each score is for a new row than for one that the PCA saw.

    To first order, a row tilts a component toward its own residual r, and so adds the fraction
    |r|^2 / (n eigenvalue) to its score. That matters where there are more columns than rows.
    """
    if not isinstance(projector, PCAProjector) or not projector.explained_variance_ratio_.all():
        return None
    ratios = projector.explained_variance_ratio_
    factors = np.clip(1 - (1 - ratios.sum()) / (row_count * ratios), 0, 1)
    return factors if factors.min() < _MAX_SHRINKAGE_FACTOR else None


def compute_imputation_variances(
    embedding: Embedding, column_variances: Floats, rows: Floats
) -> Floats:
    """Return, as one column, the variance that each row's unobserved cells give to the scores."""
    contributions = column_variances * np.square(embedding.linear_map).sum(axis=1)
    return (mark_unobserved(rows, embedding.limits) * contributions).sum(axis=1, keepdims=True)


def assemble_estimates(
    predictions: Floats,
    results: dict[str, Floats],
    scores: Floats,
    subspace_residuals: Floats | None,
    imputation_variances: Floats | None,
    noise_features: Floats | None,
    noise_residuals: Floats | None,
) -> Estimates:
    """Return the noise model's input, from the `results` of `LocalModel.fit_at`."""
    blocks = [block for block in (imputation_variances, noise_features) if block is not None]
    return Estimates(
        predictions,
        results["variance_factors"],
        np.hstack([scores[:, :_MAX_NOISE_SCORES], *blocks]),
        np.zeros(len(scores)) if subspace_residuals is None else subspace_residuals,
        results["nearest_distances"],
        noise_features,
        noise_residuals,
    )


def compute_calibration(
    model: LocalModel,
    training: TrainingRows,
    holdout: Holdout,
    projector: Projector | None,
    limits: tuple[Floats, Floats],
    n_threads: int | None,
) -> Calibration:
    """Return the held-out estimates, clipped to `limits`, with their targets."""
    smoother, rows, groups = model.smoother, holdout.rows, holdout.groups
    if groups is None and not holdout.selected_count and training.merged is None:
        groups = infer_groups(
            training.scores,
            training.y,
            training.groups,
            records=training.records,
            n_threads=n_threads,
        )
        groups = join_copies(training.records, groups)
    if len(smoother.scores) == 1 or (groups is not None and not groups.any()):
        raise TooFewRowsError("too few rows or groups to estimate the noise: two are needed")
    weights = smoother.weights
    effective_count = (
        weights.sum() ** 2 / (weights**2 / training.compute_observation_counts()).sum()
    )
    queries = Queries(smoother.scores[rows], rows, groups)
    if (shrinkage := compute_shrinkage(projector, effective_count)) is not None:
        queries = replace(queries, scores=queries.scores * shrinkage, is_displaced=True)
    names = ["estimates", "variance_factors", "nearest_distances"]
    results = model.fit_at(queries, n_threads, names, is_exact=False)
    estimates = results["estimates"] if holdout.estimates is None else holdout.estimates
    predictions = np.clip(smoother.targets.restore_units(estimates), *limits)
    return Calibration(
        assemble_estimates(
            predictions,
            results,
            queries.scores,
            holdout.subspace_residuals,
            holdout.imputation_variances,
            holdout.noise_features,
            holdout.noise_residuals,
        ),
        training.select_merged(training.y)[rows].reshape(len(rows), -1),
        holdout.weights,
        None if groups is None else groups[rows],
        min(smoother.dim, _MAX_NOISE_SCORES),
        effective_count,
        holdout.selected_count,
    )
