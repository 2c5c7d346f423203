"""The steps of a regressor's or classifier's fit, from checked parameters to the fitted model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pcakernel_fast._local_regression.holdout import (
    MAX_HOLDOUT_ROWS,
    Holdout,
    compute_imputation_variances,
)
from pcakernel_fast._local_regression.probability_calibration import (
    ProbabilityCalibration,
    fit_probability_calibration,
)
from pcakernel_fast._local_regression.regression import LocalRegression, create_targets
from pcakernel_fast._local_regression.smoother import Radius, check_dim
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._local_regression.training_rows import TrainingRows
from pcakernel_fast._model_selection.candidates import Projection, list_projections, map_rows
from pcakernel_fast._model_selection.cleaning import PreparedData, prepare_data
from pcakernel_fast._model_selection.options import FitOptions, SearchSpace
from pcakernel_fast._model_selection.search import Search, SearchResult
from pcakernel_fast._model_selection.trials import Setting, tabulate_results
from pcakernel_fast._model_selection.validation import sample_by_priority
from pcakernel_fast._random import make_internal_generator
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.extreme_values import (
    AUTOMATIC_GAP_FACTOR,
    find_training_limits,
    fit_embedding_without_extremes,
)
from pcakernel_fast._training.training_set import TrainingSet

# Without a search, intervals are calibrated on fewer rows, since each is read from X again.
_MAX_HOLDOUT_VALUES = 1 << 18


class FitResult(NamedTuple):
    """The embedding, the model on its scores, and `cv_results_`."""

    embedding: Embedding
    regression: LocalRegression
    cv_results: dict[str, np.ndarray]


def fit_local_regression(
    training: TrainingSet,
    y: np.ndarray,
    options: FitOptions,
    report_progress: Callable[[int], object],
) -> FitResult:
    """Choose what `options` leave open, and fit. `y` has the rows of positive weight."""
    if options.cleans_data:
        training = training.with_limits(find_training_limits(training, AUTOMATIC_GAP_FACTOR)[:2])
    space, projections = (
        options.space,
        list_projections(training, options.projector, options.metric),
    )
    is_open = len(projections) > 1 or options.metric_name is not None or not space.is_settled
    is_open |= options.components == "auto" and training.source.shape[1] > 1
    prepared = choice = None
    results: list[tuple] = []
    if is_open or options.cleans_data:
        create = partial(
            create_targets, class_count=options.class_count, margin=options.clip_margin
        )
        prepared = prepare_data(training, y, create, options.kernel, options.cleans_data)
        y = prepared.y
    if prepared is not None and is_open and _can_validate(training, prepared):
        search = Search(training, prepared.dataset, options, report_progress)
        choice, results = search.run(projections), search.results

    embedding, scores = _embed_rows(
        training, options, choice.projection if choice else projections[0], choice
    )
    rows = TrainingRows(
        np.array(scores[training.kept], order="C"),
        np.array(y),
        training.weights,
        training.counts,
        training.groups,
        prepared.merged if prepared else None,
        training.removed,
        scores[training.removed],
    )
    setting = choice.setting if choice else _get_simplest_setting(space, rows.scores)
    check_dim(setting.degree, embedding.n_components)
    regression = LocalRegression(
        rows,
        options.class_count,
        options.kernel,
        options.scale_periods(embedding.metric),
        *setting.radius,
        None
        if options.cleans_data or rows.counts is None or rows.counts.max() == 1
        else rows.counts,
        setting.degree,
        setting.ridge,
        "interpolate" if choice and choice.interpolates else options.on_empty,
        options.clip_margin,
        options.cleans_data and options.clip_margin < np.inf,
        training.compute_column_moments()[1],
    )
    if options.robust_iterations:
        regression.make_robust(options.robust_iterations, training.n_threads)
    if options.class_count:
        regression.calibration = _calibrate(regression, options.calibration, choice)
    else:
        _attach_holdout(regression, training, embedding, prepared, choice)
    regression.model.smoother.build_tree(setting.degree, training.n_threads)
    return FitResult(embedding, regression, tabulate_results(results))


def _can_validate(training: TrainingSet, prepared: PreparedData) -> bool:
    if training.kept_count > 1 and training.groups is not None and not training.groups.any():
        raise ValueError("groups must hold at least two groups, so that one can be left out")
    groups = prepared.dataset.groups
    return len(prepared.dataset) > 1 and (groups is None or bool(np.ptp(groups)))


def _embed_rows(
    training: TrainingSet, options: FitOptions, projection: Projection, choice: SearchResult | None
) -> tuple[Embedding, Floats]:
    components, dims = options.components, options.space.dims
    if choice is not None and components is not None:
        components = choice.setting.dim
    elif components == "auto" or dims:
        components = dims[0] if dims else 1
    return fit_embedding_without_extremes(training, components, *projection[1:])


def _get_simplest_setting(space: SearchSpace, scores: Floats) -> Setting:
    radius = Radius(None, 1) if space.list_radii is None else space.list_radii(scores)[-1]
    degree = space.degrees[0]
    ridge = max(space.ridges or [1.0]) if degree else 0.0
    return Setting(scores.shape[1], radius, degree, ridge)


def _calibrate(
    regression: LocalRegression, requested: Any, choice: SearchResult | None
) -> ProbabilityCalibration | None:
    if not isinstance(requested, str):
        return requested
    if choice is None:
        return None
    holdout, targets = choice.holdout, regression.model.smoother.targets
    assert holdout.estimates is not None
    labels = targets.data[holdout.rows]
    weights = holdout.weights / targets.loss_factors[labels]
    return fit_probability_calibration(
        holdout.estimates, labels, weights, regression.priors, regression.rarities
    )


def _attach_holdout(
    regression: LocalRegression,
    training: TrainingSet,
    embedding: Embedding,
    prepared: PreparedData | None,
    choice: SearchResult | None,
) -> None:
    """Store the calibration rows, with what intervals will need to know of X."""
    size = int(np.clip(_MAX_HOLDOUT_VALUES // embedding.n_features, 1000, MAX_HOLDOUT_ROWS))
    source_rows = np.arange(len(training.source))[training.kept]
    if choice is not None:
        holdout = choice.holdout
    elif prepared is not None:
        holdout = Holdout(*prepared.dataset.sample_rows(size, "holdout"), prepared.dataset.groups)
    elif training.weights is None:
        count = min(size, training.kept_count)
        rows = make_internal_generator("holdout").choice(training.kept_count, count, replace=False)
        holdout = Holdout(np.sort(rows), np.ones(count))
    else:
        weights = training.weights
        rows, factors = sample_by_priority(weights, np.arange(len(weights)), size, "holdout")
        holdout = Holdout(rows, weights[rows] * factors)
    source_rows = regression.rows.select_merged(source_rows)[holdout.rows]
    holdout = replace(
        holdout, subspace_residuals=_compute_residuals(training, source_rows, embedding)
    )
    if training.complete_source is not training.source:
        compute = partial(compute_imputation_variances, embedding, regression.column_variances)
        holdout = replace(
            holdout, imputation_variances=training.source.gather(compute)[source_rows]
        )
    if prepared is not None:
        holdout = replace(
            holdout,
            noise_features=prepared.scores[holdout.rows],
            noise_residuals=_compute_residuals(training, source_rows, prepared.embedding),
        )
        regression.noise_embedding = prepared.embedding
    regression.holdout = holdout


def _compute_residuals(
    training: TrainingSet, rows: np.ndarray, embedding: Embedding
) -> Floats | None:
    """Return the distances of `rows` to the subspace, or None if it is the whole space."""
    projector = embedding.projector
    if projector is None or projector.n_components_ >= _get_feature_count(embedding):
        return None
    return map_rows(
        training,
        rows,
        lambda block: embedding.transform_with_residuals(block, training.n_threads)[1],
    )


def _get_feature_count(embedding: Embedding) -> int:
    """Return the number of features that the PCA is taken of."""
    return embedding.n_features if embedding.metric is None else embedding.metric.shape[-1]
