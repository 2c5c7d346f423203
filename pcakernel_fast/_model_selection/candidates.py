"""The representations that a search compares: plain projections, and learned linear maps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from pcakernel_fast._engine.matrices import multiply
from pcakernel_fast._local_regression.holdout import compute_shrinkage
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._model_selection.global_fits import GlobalFits
from pcakernel_fast._model_selection.metric_learning import (
    MetricLearner,
    compute_covariance,
    rotate_to_principal_axes,
)
from pcakernel_fast._model_selection.validation import Dataset, Indices, Representation
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection import PCAProjector, Projector

# The number of principal components that the search works in.
BASIS_SIZE = 128
# The largest matrix that a ridge regression on all columns decomposes.
_MAX_RIDGE_RANK = 1024
# Local fits learn on at most this many features.
_MAX_LEARNING_DIM = 32
# With more features, the start includes the directions that global fits find, at this scale.
_MAX_UNAIDED_DIM, _FOUND_SCALE = 12, 0.5
# Standardising changes little where the spreads are within this factor.
_MIN_SPREAD_RATIO = 1.5
# Cells of X that are read at once.
_MAX_BLOCK_VALUES = 1 << 24
# The scale of a column that shows no relevance by itself, relative to the most relevant one.
_MIN_COLUMN_SCALE = 0.3
_MIN_QUERY_COUNT, _MAX_QUERY_COUNT = 550, 2000


class Projection(NamedTuple):
    """The `projector` and `metric` arguments of `fit_embedding`, with a name for the results."""

    name: str
    projector: Projector | None
    metric: Floats | None


@dataclass(frozen=True)
class Basis:
    """Features of the search's rows, and the matrix that `metric` needs to give them."""

    projection: Projection
    values: Floats
    metric: Floats  # or its diagonal
    shrinkage: Floats | None = None

    def represent(self, periods: Floats | None) -> Representation:
        """Return the features themselves as scores."""
        shrunk = None if self.shrinkage is None else [self.values * self.shrinkage]
        return Representation(self.projection.name, [self.values], shrunk, periods)


class LearnedMap(NamedTuple):
    """One matrix for each fold, learned without that fold's targets."""

    name: str
    basis: Basis
    matrices: list[Floats]
    folds: list[NDArray[np.bool_]]

    def represent(self, n_threads: int) -> Representation:
        """Return the basis's features times each fold's matrix."""
        values, shrinkage = self.basis.values, self.basis.shrinkage
        scores = [multiply(values, matrix, n_threads) for matrix in self.matrices]
        shrunk = None
        if shrinkage is not None:
            shrunk = [multiply(values, m * shrinkage[:, None], n_threads) for m in self.matrices]
        return Representation(self.name, scores, shrunk, folds=self.folds)

    def average(self, dim: int, dataset: Dataset) -> Projection:
        """Return the metric whose squared distances are the mean of the folds', in `dim` axes."""
        matrix = np.hstack([matrix[:, :dim] for matrix in self.matrices])
        if len(self.matrices) > 1:
            covariance = compute_covariance(multiply(self.basis.values, matrix), dataset)
            rotation = rotate_to_principal_axes(covariance, np.eye(len(covariance)), 1e-12)
            scale = np.sqrt(covariance.trace() / len(self.matrices))
            matrix = multiply(matrix, rotation[:, :dim]) * scale
        projector = self.basis.projection.projector
        if isinstance(projector, PCAProjector):
            # Whitening would undo the learned scales.
            projector = clone(projector).set_params(whiten=False)
        metric = self.basis.metric
        metric = metric[:, None] * matrix if metric.ndim == 1 else multiply(metric, matrix)
        return Projection(self.name, projector, metric)


def list_projections(training: TrainingSet, projector: Any, metric: Any) -> list[Projection]:
    """Return the projections that have not seen y, for a resolved `metric`."""
    if not isinstance(metric, str):
        name = "euclidean" if metric is None else "given"
        return [Projection(name + suffix, one, metric) for suffix, one in _expand(projector)]
    projections = [
        Projection("euclidean" + suffix, one, None) for suffix, one in _expand(projector)
    ]
    if not describes_curves(projector):
        spreads = training.compute_column_spreads()
        if spreads.max() > _MIN_SPREAD_RATIO * spreads.min():
            projections.append(Projection("standardized", projector, 1 / spreads))
    return projections


def describes_curves(projector: Any) -> bool:
    """Whether `projector` says that the columns are samples of one function, in one unit."""
    return isinstance(projector, PCAProjector) and (
        projector.grid is not None or projector.derivative != 0 or projector.normalize is not None
    )


def map_rows(training: TrainingSet, rows: Indices, function: Callable[[Any], Floats]) -> Floats:
    """Return `function` of some `rows` of X. It must take a `SampleSource` too."""
    source = training.source
    if source.is_sparse or source.is_lazy or 4 * len(rows) > len(source):
        return function(source)[rows]
    size = max(1, _MAX_BLOCK_VALUES // source.shape[1])
    blocks = (rows[start : start + size] for start in range(0, len(rows), size))
    return np.concatenate([function(source.take(block)) for block in blocks])


def create_basis(
    projection: Projection, embedding: Embedding, training: TrainingSet, dataset: Dataset
) -> Basis:
    """Return the scores of the dataset's rows under `embedding`."""
    values = map_rows(
        training, dataset.rows, lambda rows: embedding.transform(rows, dataset.n_threads)
    )
    shrinkage = compute_shrinkage(embedding.projector, training.kept_count)
    return Basis(projection, values, embedding.metric_map, shrinkage)


def learn_maps(
    basis: Basis, training: TrainingSet, dataset: Dataset, folds: list[NDArray[np.bool_]]
) -> list[LearnedMap]:
    """Return linear, diagonal and full maps, in that order of complexity."""
    columns = _create_column_basis(basis, training, dataset)
    query_count = int(np.clip(len(dataset) // 24, _MIN_QUERY_COUNT, _MAX_QUERY_COUNT))
    # Where the basis misses directions of X, a ridge regression on the columns may find them.
    rank = 0 if columns is None else min(len(dataset) - 1, columns.values.shape[1])
    bases = {"linear": basis, "linear in all columns": columns, "diagonal": columns, "full": basis}
    matrices: dict[str, list[Floats]] = {name: [] for name in bases}
    for fold in folds:
        rows = np.flatnonzero(~fold)
        part = dataset.take(rows)
        fits, learner = GlobalFits(part), MetricLearner(part, basis.values[rows], query_count)
        slopes = fits.fit_ridge(learner.features)
        matrices["linear"].append(learner.rotate(slopes))
        matrices["full"].append(_learn_full_map(learner, fits, slopes))
        if columns is None:
            continue
        values = columns.values[rows]
        matrices["diagonal"].append(_learn_diagonal_map(part, values, fits, query_count))
        if learner.features.shape[1] == BASIS_SIZE < rank <= _MAX_RIDGE_RANK:
            slopes = fits.fit_ridge(values)
            covariance = compute_covariance(multiply(values, slopes), part)
            rotation = rotate_to_principal_axes(covariance, np.eye(len(covariance)))
            matrices["linear in all columns"].append(multiply(slopes, rotation))
    return [
        LearnedMap(name, source, matrices[name], folds)
        for name, source in bases.items()
        if source is not None and matrices[name]
    ]


def _learn_full_map(learner: MetricLearner, fits: GlobalFits, slopes: Floats) -> Floats:
    start = learner.rotate(np.eye(len(slopes))[:, :_MAX_LEARNING_DIM])
    if len(slopes) > _MAX_UNAIDED_DIM:
        # The leading components are joined by the directions that global fits find in all.
        found = np.hstack([slopes, fits.find_curved_directions(learner.features)])
        start = learner.rotate(np.hstack([start, _FOUND_SCALE * learner.rotate(found)]))
    return learner.rotate(learner.learn(start[:, :_MAX_LEARNING_DIM], is_diagonal=False))


def _learn_diagonal_map(
    dataset: Dataset, columns: Floats, fits: GlobalFits, query_count: int
) -> Floats:
    chosen, scales = _select_columns(fits.compute_relevance(columns))
    learner = MetricLearner(dataset, columns[:, chosen], query_count)
    matrix = learner.rotate(learner.learn(np.diag(scales), is_diagonal=True))
    result = np.zeros((columns.shape[1], matrix.shape[1]))
    result[chosen] = matrix
    return result


def _expand(projector: Any) -> Iterator[tuple[str, Projector | None]]:
    """Yield a projector for each value of the parameters that are "auto", with a name suffix."""
    options = {"derivative": (0, 1, 2), "normalize": (None, "snv")}
    options = {
        name: values
        for name, values in options.items()
        if isinstance(value := getattr(projector, name, None), str) and value == "auto"
    }
    for values in product(*options.values()):
        parameters = dict(zip(options, values, strict=True))
        suffix = "".join(f", {name}={value}" for name, value in parameters.items())
        yield suffix, clone(projector).set_params(**parameters) if parameters else projector


def _create_column_basis(basis: Basis, training: TrainingSet, dataset: Dataset) -> Basis | None:
    """Return the standardised columns, unless they are not features or are too many."""
    column_count = training.source.shape[1]
    if (
        describes_curves(basis.projection.projector)
        or len(dataset) * column_count > _MAX_BLOCK_VALUES
    ):
        return None
    values = training.complete_source.take(dataset.rows)
    scales = 1 / training.compute_column_spreads()
    values = (values - np.average(values, axis=0, weights=dataset.weights)) * scales
    return replace(basis, values=values, metric=scales, shrinkage=None)


def _select_columns(relevance: Floats) -> tuple[Indices, Floats]:
    """Return the columns to learn on, and their initial scales."""
    relevant_count = np.count_nonzero(relevance)
    count = len(relevance) if len(relevance) <= _MAX_LEARNING_DIM else max(1, relevant_count)
    chosen = np.sort(np.argsort(-relevance, kind="stable")[: min(count, _MAX_LEARNING_DIM)])
    return chosen, np.maximum(
        (relevance[chosen] / (relevance.max() or 1)) ** 0.25, _MIN_COLUMN_SCALE
    )
