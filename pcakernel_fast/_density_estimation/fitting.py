"""From checked parameters and training rows to a fitted density."""

from typing import NamedTuple

import numpy as np

from pcakernel_fast._density_estimation.adaptive import (
    Pilot,
    build_adaptive_components,
    find_max_bandwidth,
)
from pcakernel_fast._density_estimation.coordinates import Coordinates, normalize_scales
from pcakernel_fast._density_estimation.domain import Domain, fit_domain
from pcakernel_fast._density_estimation.mixture import Components, KernelMixture
from pcakernel_fast._density_estimation.model import DensityModel
from pcakernel_fast._density_estimation.observations import Summary, summarize_rows
from pcakernel_fast._density_estimation.selection import (
    SAMPLE_SIZE,
    check_extrapolation,
    compare_bandwidths,
    select_settings,
)
from pcakernel_fast._density_estimation.space import (
    MAX_AUTOMATIC_DIM,
    find_rank,
    find_score_resolutions,
    fit_scores,
    reduce_to_square,
)
from pcakernel_fast._density_estimation.validation import draw_sample
from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.normal_reference import compute_normal_reference, make_no_spread_error
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection import Projector
from pcakernel_fast.sums import Kernel


class Settings(NamedTuple):
    """The checked parameters of `PCAKernelDensity`."""

    n_components: int | float | str | None
    projector: Projector | None
    metric: FloatArray | str | None  # the only string is "auto"
    bandwidth: float | list[float] | str
    sensitivities: list[float]  # ascending; several only if `bandwidth` is "auto"
    kernel: Kernel
    rtol: float
    domain: Domain | None

    @property
    def is_searched(self) -> bool:
        """Whether validation chooses the bandwidth."""
        return self.bandwidth == "auto" or isinstance(self.bandwidth, list)


class Fit(NamedTuple):
    """The result of `fit_density`."""

    model: DensityModel
    embedding: Embedding
    uses_columns: bool  # whether `model` takes rows of X, and not the scores of `embedding`
    sensitivity: float
    errors: dict[float, float]  # of each bandwidth that was tried


def fit_density(training: TrainingSet, settings: Settings) -> Fit:
    """Choose the space, and fit the density in it."""
    column_count = training.source.shape[1]
    n_components, projector = settings.n_components, settings.projector
    is_metric_free = isinstance(settings.metric, str)
    metric = None if isinstance(settings.metric, str) else settings.metric
    matrix = reduce_to_square(metric, column_count) if projector is None else None

    # Without a dropped dimension a projection only rotates, so the model uses the columns of X.
    keeps_columns = n_components is None
    if keeps_columns or (
        n_components == "auto" and projector is None and column_count <= MAX_AUTOMATIC_DIM
    ):
        embedding, points = fit_scores(training, None, None, None)
        if not keeps_columns:
            rank, scales = find_rank(points[training.kept])
            keeps_columns, n_components = rank == column_count, max(rank, 1)
            metric = scales if is_metric_free and not keeps_columns else metric
    if keeps_columns and matrix is not None:
        fit = _fit_points(training, settings, embedding, points, None if is_metric_free else matrix)
        if is_metric_free and column_count > 1:
            metric = fit.model.mixture.coordinates.matrix
        embedding = fit_scores(training, n_components, None, metric)[0]
        if embedding.n_components < column_count:
            embedding = fit_scores(training, None, None, metric)[0]
        return fit._replace(embedding=embedding)

    embedding, scores = fit_scores(training, n_components, projector, metric)
    is_plain = not settings.is_searched and settings.sensitivities == [0]
    is_plain &= metric is None and settings.domain is None
    if matrix is not None and embedding.n_components == column_count and not is_plain:
        identity, points = fit_scores(training, None, None, None)
        return _fit_points(training, settings, identity, points, matrix)._replace(
            embedding=embedding
        )
    if settings.domain is not None:
        raise ValueError(
            f"bounds and period need all {column_count} columns of X, with no projector and an "
            f"invertible metric, but n_components={settings.n_components!r} keeps "
            f"{embedding.n_components} dimensions: pass n_components=None"
        )
    fit = _fit_points(training, settings, embedding, scores, np.ones(scores.shape[1]))
    return fit._replace(uses_columns=False)


def _fit_points(
    training: TrainingSet,
    settings: Settings,
    embedding: Embedding,
    all_points: FloatArray,
    matrix: FloatArray | None,
) -> Fit:
    """Fit the density of the points that `embedding` gave. A `matrix` of None is to be chosen."""
    bandwidth, kernel, domain = settings.bandwidth, settings.kernel, settings.domain
    n_threads, sensitivity = training.n_threads, settings.sensitivities[0]
    # Without a projector the points may be X itself, which the model must not share.
    points = np.array(
        all_points[training.kept], order="C", copy=embedding.projector is None or None
    )
    weights = np.ones(len(points)) if training.weights is None else training.weights
    if domain is not None:
        domain = fit_domain(domain, points)
        points = domain.fold(points)
    if settings.is_searched or sensitivity:
        resolutions = embedding.projector and find_score_resolutions(training, embedding)
        summary = summarize_rows(
            points, weights, training.counts, training.groups, resolutions, n_threads
        )
        observations = summary.observations
        if settings.is_searched:
            _check_searchable(summary)
    is_metric_free = matrix is None
    if matrix is None:
        matrix = normalize_scales(1 / summary.spreads)
    coordinates = Coordinates.make_centered(points, matrix)

    if bandwidth == "auto":
        best = select_settings(
            summary, coordinates, is_metric_free, settings.sensitivities, domain, kernel, n_threads
        )
        coordinates, sensitivity = best.coordinates, best.sensitivity
    levels = None
    if sensitivity:
        pilot = Pilot(draw_sample(observations, SAMPLE_SIZE)[0], coordinates, domain, n_threads)
        levels = sensitivity * pilot.compute_levels(observations.points)

    errors = {}
    if bandwidth == "auto":
        bandwidth = check_extrapolation(observations, best, levels, domain, kernel, n_threads)
        errors = {bandwidth * ratio: error for ratio, error in sorted(best.errors.items())}
    elif isinstance(bandwidth, list):
        bandwidth, errors = compare_bandwidths(
            observations, bandwidth, coordinates, levels, domain, kernel, n_threads
        )
    elif isinstance(bandwidth, str):
        scores = coordinates.transform(points)
        bandwidth = compute_normal_reference(scores, kernel, training.weights, training.counts)

    components = Components(np.arange(len(points)), weights, None)
    if levels is not None:
        components = build_adaptive_components(
            summary,
            weights,
            levels,
            coordinates,
            bandwidth * np.exp(kernel.log_variance(points.shape[1]) / 2),
            find_max_bandwidth(coordinates, domain) / bandwidth,
        )
    mixture = KernelMixture(
        points, components, coordinates, domain, kernel, settings.rtol, n_threads
    )
    removed = training.removed
    model = DensityModel(mixture, float(bandwidth), training.groups, removed, all_points[removed])
    mixture.check_bandwidth(model.bandwidth)
    return Fit(model, embedding, True, sensitivity, errors)


def _check_searchable(summary: Summary) -> None:
    observations = summary.observations
    if (observations.points[0] == observations.points[-1]).all():
        raise make_no_spread_error(len(summary.row_labels))
    if observations.groups is not None and np.ptp(observations.groups) == 0:
        raise ValueError("groups must hold at least 2 groups to choose a bandwidth")
