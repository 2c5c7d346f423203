"""The fitted model of a regressor or classifier: its stored state, and every query on scores."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from pcakernel_fast._local_regression.holdout import (
    Holdout,
    assemble_estimates,
    compute_calibration,
    compute_imputation_variances,
)
from pcakernel_fast._local_regression.model import LocalModel
from pcakernel_fast._local_regression.probability_calibration import (
    ProbabilityCalibration,
    calibrate_probabilities,
)
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.robustness import compute_robustness_factors
from pcakernel_fast._local_regression.smoother import Radius, Smoother
from pcakernel_fast._local_regression.targets import Floats, Targets, widen_range
from pcakernel_fast._local_regression.training_rows import Indices, MergedRows, TrainingRows
from pcakernel_fast._local_regression.uncertainty import Estimates, NoiseModel, find_target_limits
from pcakernel_fast._serialization import State
from pcakernel_fast._training.duplicates import select_evenly
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast.sums import Kernel, KernelTree

# Rows whose slopes are averaged for the importances.
_IMPORTANCE_ROWS = 2000


def create_targets(y: np.ndarray, weights: Floats, class_count: int, margin: float) -> Targets:
    """Return the engine's form of class indices or, if `class_count` is 0, of responses."""
    if class_count:
        return Targets.from_labels(y, class_count, weights)
    return Targets.from_responses(y.reshape(len(y), -1), weights, margin)


@dataclass(eq=False)
class LocalRegression:
    """The fields are stored. Trees and the noise model follow from them on first use.

    `clip_margin` is the fraction of the range of y by which a sloped fit may exceed it, and
    `clips_to_bounds` also holds it within bounds on which many targets lie.
    """

    rows: TrainingRows
    class_count: int  # 0 for responses
    kernel: Kernel
    periods: Floats | None
    bandwidth: float | None
    n_neighbors: int | None
    neighbor_counts: Floats | None  # how many neighbours each row counts as
    degree: int
    ridge: float
    on_empty: str
    clip_margin: float
    clips_to_bounds: bool
    column_variances: Floats
    holdout: Holdout | None = None
    noise_embedding: Embedding | None = None
    robustness_factors: Floats | None = None
    calibration: ProbabilityCalibration | None = None

    def to_state(self) -> State:
        """Return the fields as arrays, plain values and public classes."""
        state, rows = _get_fields(self), _get_fields(self.rows)
        return state | {
            "rows": rows | {"merged": self.rows.merged and tuple(self.rows.merged)},
            "holdout": self.holdout and _get_fields(self.holdout),
            "noise_embedding": self.noise_embedding and self.noise_embedding.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Return the model whose `to_state` gave `state`."""
        rows, holdout, embedding = state["rows"], state["holdout"], state["noise_embedding"]
        objects: State = {
            "rows": TrainingRows(
                **rows | {"merged": rows["merged"] and MergedRows(*rows["merged"])}
            ),
            "holdout": holdout and Holdout(**holdout),
            "noise_embedding": embedding and Embedding.from_state(embedding),
        }
        return cls(**state | objects)

    @cached_property
    def model(self) -> LocalModel:
        """The smoother with its settings."""
        rows, weights = self.rows, self.rows.get_smoother_weights()
        targets = create_targets(rows.select_merged(rows.y), weights, self.class_count, np.inf)
        if self.robustness_factors is not None:
            weights = weights * self.robustness_factors
        scores = rows.select_merged(rows.scores)
        smoother = Smoother(
            scores, targets, weights, self.kernel, self.neighbor_counts, self.periods
        )
        radius = Radius(self.bandwidth, self.n_neighbors)
        return LocalModel(smoother, radius, self.degree, self.ridge, self.on_empty)

    @cached_property
    def priors(self) -> Floats:
        """The weighted frequency of each class."""
        totals = np.bincount(self.rows.y, self.rows.weights, self.class_count)
        return totals / totals.sum()

    @cached_property
    def rarities(self) -> Floats:
        """By what factor each class is rare: 1 for a frequent one, infinite without weight."""
        return np.where(self.priors > 0, self.model.smoother.targets.loss_factors, np.inf)

    def make_robust(self, iteration_count: int, n_threads: int | None) -> None:
        """Set `robustness_factors`, and reweight the model with them. It is a step of the fit."""
        smoother = self.model.smoother
        self.robustness_factors = compute_robustness_factors(self.model, iteration_count, n_threads)
        self.model.smoother = smoother.reweight(smoother.weights * self.robustness_factors)

    def estimate(
        self, queries: Queries, n_threads: int | None, allows_empty: bool = False
    ) -> Floats:
        """Return the (m, outputs) predictions in the units of y, or the probabilities."""
        estimates = self.model.fit_at(queries, n_threads)["estimates"]
        return self._finish_estimates(estimates, allows_empty)

    def estimate_with_diagnostics(
        self, embedding: Embedding, rows: Floats, is_exact: bool, n_threads: int | None
    ) -> Estimates:
        """Return the noise model's input for dense `rows` of X."""
        holdout = self.holdout
        assert holdout is not None
        scores, residuals = _embed_rows(
            embedding, rows, holdout.subspace_residuals is not None, n_threads
        )
        features = noise_residuals = variances = None
        if self.noise_embedding is not None:
            features, noise_residuals = _embed_rows(
                self.noise_embedding, rows, holdout.noise_residuals is not None, n_threads
            )
        names = ["estimates", "variance_factors", "nearest_distances"]
        results = self._noise_weighted_model.fit_at(Queries(scores), n_threads, names, is_exact)
        predictions = self._finish_estimates(results["estimates"])
        if holdout.imputation_variances is not None:
            variances = compute_imputation_variances(embedding, self.column_variances, rows)
        return assemble_estimates(
            predictions, results, scores, residuals, variances, features, noise_residuals
        )

    def get_noise_model(self, embedding: Embedding, n_threads: int | None) -> NoiseModel:
        """Return the noise model. It costs more than a fit without a search, so it is lazy."""
        if "_noise_model" not in vars(self):
            assert self.holdout is not None
            calibration = compute_calibration(
                self._noise_weighted_model,
                self.rows,
                self.holdout,
                embedding.projector,
                self._limits,
                n_threads,
            )
            self._noise_model = NoiseModel(calibration, self._target_limits)
        return self._noise_model

    def apply_to_left_out_rows(self, function: Callable[[Queries], np.ndarray]) -> np.ndarray:
        """Apply `function` to every row of the fit, each left out with its group."""
        rows, smoother = self.rows, self.model.smoother
        if len(smoother.scores) == 1 or (rows.groups is not None and not rows.groups.any()):
            raise ValueError("loo_predict needs at least two distinct rows, and two groups if any")
        groups = None if rows.groups is None else rows.select_merged(rows.groups)
        queries = Queries(smoother.scores, np.arange(len(smoother.scores)), groups)
        batches = queries.split(smoother.targets.output_count)
        result = np.concatenate([function(batch) for _, batch in batches])
        result = result if rows.merged is None else result[rows.merged.labels]
        if len(rows.removed):
            removed = function(Queries(rows.removed_scores))
            result = np.insert(result, rows.insertion_indices, removed, axis=0)
        return result

    def find_neighbors(
        self, scores: Floats, count: int, n_threads: int | None
    ) -> tuple[Floats, Indices]:
        """Return the distances to the nearest training rows, and their indices in X."""
        if count > len(self.rows.scores):
            raise ValueError(
                f"n_neighbors={count} exceeds the number of training rows "
                f"(n_samples={len(self.rows.scores)})"
            )
        tree = (
            self.model.smoother.get_tree(n_threads) if self.rows.merged is None else self._row_tree
        )
        distances, indices = tree.nearest(scores, count, n_threads=n_threads)
        return distances, self.rows.restore_indices(indices)

    def compute_slopes(self, scores: Floats, n_threads: int | None) -> Floats:
        """Return the (m, outputs, D) slopes in the units of y."""
        units = np.reshape(self.model.smoother.targets.unit, (-1, 1))
        return self.model.compute_slopes(scores, n_threads) * units

    def compute_importances(self, embedding: Embedding, n_threads: int | None) -> Floats:
        """Return each column's mean squared slope times its variance, normalised."""
        smoother = self.model.smoother
        rows = select_evenly(len(smoother.scores), _IMPORTANCE_ROWS)
        factors = 1.0 if self.class_count else smoother.targets.loss_factors[:, None]
        products = np.zeros((smoother.dim, smoother.dim))
        for chosen, batch in Queries(smoother.scores[rows]).split(
            smoother.dim * smoother.targets.output_count
        ):
            slopes = self.model.compute_slopes(batch.scores, n_threads) * factors
            products += np.einsum("i,ijk,ijl->kl", smoother.weights[rows[chosen]], slopes, slopes)
        scaled_map = embedding.linear_map * np.sqrt(self.column_variances)[:, None]
        importances = np.maximum(((scaled_map @ products) * scaled_map).sum(axis=1), 0)
        # A flat model depends on no column more than on another.
        return (
            importances / total
            if (total := importances.sum()) > 0
            else np.full(len(importances), 1 / len(importances))
        )

    @cached_property
    def _row_tree(self) -> KernelTree:
        return KernelTree(self.rows.scores, n_threads=1, period=self.periods)

    @cached_property
    def _noise_weighted_model(self) -> LocalModel:
        """The model whose variance factors count copies of a row as one observation."""
        model, scales = self.model, self.rows.compute_observation_counts() ** -0.5
        smoother = model.smoother.rescale_noise(scales)
        return LocalModel(smoother, model.radius, self.degree, self.ridge, self.on_empty)

    @cached_property
    def _target_limits(self) -> Any:
        return find_target_limits(self.rows.y.reshape(len(self.rows.y), -1), self.rows.counts)

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        y = self.rows.y.reshape(len(self.rows.y), -1)
        lower, upper = widen_range(
            y.min(axis=0), y.max(axis=0), self.clip_margin if self.degree else 0.0
        )
        if self.degree and self.clips_to_bounds:
            return np.maximum(lower, self._target_limits.lower), np.minimum(
                upper, self._target_limits.upper
            )
        return lower, upper

    def _finish_estimates(self, estimates: Floats, allows_empty: bool = False) -> Floats:
        if not self.class_count:
            estimates = self.model.smoother.targets.restore_units(estimates).clip(*self._limits)
        elif self.calibration is not None:
            estimates = calibrate_probabilities(estimates, self.rarities, self.calibration)
        if self.on_empty == "zero":
            estimates[np.isnan(estimates)] = self.class_count and 1 / self.class_count
        elif self.on_empty == "raise" and not allows_empty and np.isnan(estimates).any():
            raise ValueError(
                'X has a row with no training weight in its ball, and on_empty="raise": widen '
                'the bandwidth, set n_neighbors, or use on_empty="nearest"'
            )
        return estimates


def _embed_rows(
    embedding: Embedding, rows: Floats, needs_residuals: bool, n_threads: int | None
) -> tuple[Floats, Floats | None]:
    if needs_residuals:
        return embedding.transform_with_residuals(rows, n_threads)
    return embedding.transform(rows, n_threads), None


def _get_fields(instance: Any) -> State:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
