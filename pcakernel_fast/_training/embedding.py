"""The map from rows to the scores on which every estimator measures distances.

In order: unobserved cells are imputed, and then either the projector is applied, which includes the
metric, or the metric alone.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._engine.matrices import multiply, multiply_transposed
from pcakernel_fast._engine.tree import MAX_MAGNITUDE, compute_max_magnitude
from pcakernel_fast._sample_sources import SampleSource
from pcakernel_fast._sample_sources.partitions import (
    Partition,
    densify,
    diagnose_values,
)
from pcakernel_fast._serialization import State
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.projection import PCAProjector, Projector
from pcakernel_fast.projection.column_moments import Limits
from pcakernel_fast.projection.imputer import Imputer
from pcakernel_fast.projection.metric import check_metric_array, invert_metric
from pcakernel_fast.projection.normalization import pull_back_through_normalization
from pcakernel_fast.projection.products import compute_scores

type Floats = NDArray[np.float64]

_MAX_DENSIFIED_ENTRIES = 1 << 27  # 1 GB


@dataclass(frozen=True, eq=False)
class Embedding:
    """A fitted map from rows to scores. Methods take a partition or a `SampleSource` as `rows`."""

    n_features: int
    projector: Projector | None
    metric: Floats | None  # the L in use; a projector holds it too, and applies it
    imputer: Imputer | None  # None rejects NaN
    limits: Limits | None = None

    @classmethod
    def from_projector(cls, projector: Projector | None, n_features: int) -> Embedding:
        """Return the Euclidean embedding of a fitted `projector`, or the identity."""
        return cls(n_features, projector, None, projector and projector._imputer)

    @classmethod
    def from_state(cls, state: State) -> Embedding:
        """Return the embedding whose `to_state` gave `state`."""
        arguments: State = state | {"imputer": state["imputer"] and Imputer(**state["imputer"])}
        return cls(**arguments)

    def to_state(self) -> State:
        """Return arrays, plain values and the projector."""
        return vars(self) | {"imputer": self.imputer and self.imputer.to_state()}

    @property
    def n_components(self) -> int:
        """The number of scores, D."""
        if self.projector is not None:
            return self.projector.n_components_
        return self.n_features if self.metric is None else self.metric.shape[-1]

    @property
    def linear_map(self) -> Floats:
        """The d x D derivative of the scores by a row, or by its SNV with `normalize`."""
        if self.projector is not None:
            return self.projector._subspace.analysis
        metric = np.ones(self.n_features) if self.metric is None else self.metric
        return np.diag(metric) if metric.ndim == 1 else metric

    @property
    def metric_map(self) -> Floats:
        """The d x D map to the scores from what a metric applies to: the row, or its derivative."""
        if self.projector is None or not (subspace := self.projector._subspace).is_derivative:
            return self.linear_map
        axes = subspace.components.T / subspace.score_units
        if self.metric is None or self.metric.ndim == 1:
            return axes * subspace.column_weights[:, None]
        return multiply(self.metric, multiply_transposed(self.metric, axes))

    def with_limits(self, limits: Limits | None) -> Embedding:
        """Return the embedding that treats cells outside `limits` as unobserved."""
        return replace(self, limits=None if limits is None else (limits[0], limits[1]))

    def truncate(self, count: int) -> Embedding:
        """Return the embedding of the first `count` scores, which keep their bits."""
        if count >= self.n_components:
            return self
        if self.projector is None:
            return replace(self, metric=self.linear_map[:, :count].copy())
        projector = self.projector._truncate(count)
        return replace(self, projector=projector, imputer=self.imputer and projector._imputer)

    def transform(self, rows: Partition | SampleSource, n_threads: int | None) -> Floats:
        """Return the scores. Those of the identity may be `rows` itself, so do not modify them."""
        return self._embed_rows(rows, n_threads, residuals=False)

    def transform_with_residuals(
        self, rows: Partition | SampleSource, n_threads: int | None
    ) -> tuple[Floats, Floats]:
        """Return the scores, and each row's distance to the subspace."""
        return self._embed_rows(rows, n_threads, residuals=True)

    def inverse_transform(self, scores: Floats, n_threads: int | None = None) -> Floats:
        """Return rows, in the units of X, that have these `scores`."""
        if self.projector is not None:
            return self.projector._subspace.reconstruct(scores, resolve_threads(n_threads))
        return scores if self.metric is None else invert_metric(self.metric, scores)

    def complete_rows(self, rows: Floats, n_threads: int | None) -> Floats:
        """Return dense `rows` with unobserved cells imputed: `rows` itself, if it has none."""
        if self.imputer is None:
            return rows
        return self.imputer.complete_rows(rows, self.limits, resolve_threads(n_threads))

    def pull_back_gradients(self, rows: Floats, gradients: Floats) -> Floats:
        """Convert gradients by the scores, (m, ..., D), into gradients by `rows`, (m, ..., d)."""
        shape = (*gradients.shape[:-1], self.n_features)
        if self.projector is None and (self.metric is None or self.metric.ndim == 1):
            return gradients * (1.0 if self.metric is None else self.metric)
        result = multiply(gradients.reshape(-1, self.n_components), self.linear_map.T)
        if len(rows) and self.projector is not None and self.projector._subspace.is_normalized:
            result = result.reshape(len(rows), -1, self.n_features)
            result = pull_back_through_normalization(self.complete_rows(rows, 1), result)
        return result.reshape(shape)

    def _embed_rows(
        self, rows: Partition | SampleSource, n_threads: int | None, residuals: bool
    ) -> Any:
        if isinstance(rows, SampleSource):
            embed = partial(self._embed_rows, n_threads=n_threads, residuals=residuals)
            return rows.gather_partitions(embed)
        n_threads = resolve_threads(n_threads) if rows.shape[0] > 1 else 1
        embed = partial(self._embed_complete_rows, n_threads, residuals)
        if self.imputer is None:
            return embed(rows)
        return self.imputer.map_completed(embed, rows, self.limits, n_threads)

    def _embed_complete_rows(self, n_threads: int, residuals: bool, rows: Partition) -> Any:
        if self.projector is not None:
            result = self.projector._subspace.project(rows, n_threads, residuals)
        else:
            scores = self._apply_metric(rows, n_threads)
            result = (scores, np.zeros(len(scores))) if residuals else scores
        # The tree would reject these values too, but not by the names that the caller knows.
        for values in (result[0], result[1][:, None]) if residuals else (result,):
            if values.size and compute_max_magnitude(values, 1) > MAX_MAGNITUDE:
                raise diagnose_values(rows)
        return result

    def _apply_metric(self, rows: Partition, n_threads: int) -> Floats:
        if self.metric is None:
            return np.require(densify(rows), requirements=["C", "A"])
        if self.metric.ndim == 2:
            return compute_scores(rows, np.zeros(self.n_features), self.metric, n_threads)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.multiply(densify(rows), self.metric, order="C")


def _create_projector(
    template: Projector | None, n_components: float, metric: Floats | None
) -> Projector:
    if template is None:
        return PCAProjector(n_components, metric=metric)
    projector = clone(template)
    if isinstance(projector, PCAProjector):
        projector.n_components, projector.metric = n_components, metric
    return projector


def fit_embedding(
    training: TrainingSet,
    n_components: float | None,
    projector: Projector | None = None,
    metric: Floats | None = None,
    *,
    excluded: NDArray[np.bool_] | None = None,
    max_passes: int | None = None,
) -> Embedding:
    """Return the embedding with a count of components, a fraction of the variance, or no PCA.

    `projector` is a template, whose own metric applies if `metric` is None. The kept rows that
    `excluded` marks are left out of the PCA. `max_passes` makes the PCA of wide data approximate.
    """
    source, completion, limits = training.source, training.completion, training.limits
    if metric is None and (metric := getattr(projector, "metric", None)) is not None:
        metric = check_metric_array(metric, source.shape[1])
    imputer: Imputer | None
    if n_components is None:
        is_densified = source.is_sparse and (metric is None or metric.ndim == 1)
        if is_densified and len(source) * source.shape[1] > _MAX_DENSIFIED_ENTRIES:
            raise ValueError(
                f"n_components=None would make the sparse X of shape {source.shape} dense: set "
                "n_components to a count"
            )
        completion.check_values()
        fitted, imputer = None, completion.imputer
    else:
        fitted = _create_projector(projector, n_components, metric)
        weights = training.get_row_weights(excluded)
        fitted._fit(completion, weights, training.n_threads, max_passes=max_passes)
        imputer = fitted._imputer
    if vars(completion).get("has_unobserved_cells") and not completion.column_moments.weights.all():
        # Nothing is known about a column without observations, so queries ignore it too.
        lower, upper = limits or np.outer([-np.inf, np.inf], np.ones(source.shape[1]))
        limits = (np.where(completion.column_moments.weights, lower, np.inf), upper)
    return Embedding(source.shape[1], fitted, metric, imputer, limits)
