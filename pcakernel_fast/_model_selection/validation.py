"""The rows that a search works on: samples, folds, and left-out losses of local fits."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._local_regression.model import LocalModel
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.smoother import Radius, Smoother
from pcakernel_fast._local_regression.targets import Floats, Targets
from pcakernel_fast._model_selection.trials import Setting
from pcakernel_fast._random import make_internal_generator
from pcakernel_fast.sums import Kernel

type Indices = NDArray[np.intp]

_FOLD_COUNT = 4
# Folds are added until they hold this many rows.
_MIN_HELD_OUT_ROWS = 900
_Z_SCORE_SCALE, _Z_SCORE_RANGE = 16.0, (0.5, 1.5)


def sample_by_priority(
    importance: Floats, ranks: Indices, size: int, purpose: str
) -> tuple[Indices, Floats]:
    """Return up to `size` rows in order of rank, and their inverse probabilities of inclusion."""
    threshold, rows = 0.0, np.flatnonzero(importance)
    if len(rows) > size:
        priorities = importance / (1 - make_internal_generator(purpose).random(len(ranks))[ranks])
        order = np.argpartition(-priorities, size)
        threshold, rows = priorities[order[size]], order[:size]
    rows = rows[np.argsort(ranks[rows])]
    return rows, np.maximum(1.0, threshold / importance[rows])


@dataclass(frozen=True)
class Dataset:
    """Training rows, without their scores. `rows` are their indices in X.

    `weights` are those of the fits. `loss_weights` are those of the rows as validation queries,
    and may be 0. `ranks` order the rows in a way that does not depend on the order of X.
    """

    rows: Indices
    targets: Targets
    weights: Floats
    loss_weights: Floats
    ranks: Indices
    groups: Indices | None
    counts: Floats | None
    kernel: Kernel
    n_threads: int

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def effective_count(self) -> float:
        """The number of equally weighted observations that would give as precise a mean loss."""
        row_weights = self.targets.compute_loss_weights(self.weights)
        return float(self.loss_weights.sum() ** 2 / (self.loss_weights * row_weights).sum())

    @property
    def has_rare_class(self) -> bool:
        """Whether the losses weigh a class more than its frequency does."""
        return self.targets.has_labels and bool(self.targets.loss_factors.max() > 1)

    @property
    def min_z_score(self) -> float:
        """The standard errors by which a more flexible model must win. Few rows allow more luck."""
        return float(np.clip(_Z_SCORE_SCALE / np.sqrt(self.effective_count), *_Z_SCORE_RANGE))

    @cached_property
    def observation_count(self) -> float:
        """The number of observations, where a merged row may hold several."""
        return float((self.loss_weights / self.targets.compute_loss_weights(self.weights)).sum())

    def take(self, chosen: Indices, factors: Floats | float = 1.0) -> Self:
        """Return some rows, with their weights multiplied by `factors`."""
        return replace(
            self,
            rows=self.rows[chosen],
            targets=self.targets.take(chosen),
            weights=self.weights[chosen] * factors,
            loss_weights=self.loss_weights[chosen] * factors,
            ranks=np.argsort(np.argsort(self.ranks[chosen])),
            groups=None if self.groups is None else self.groups[chosen],
            counts=None if self.counts is None else self.counts[chosen],
        )

    def sample_rows(
        self, size: int, purpose: str, allowed: NDArray[np.bool_] | None = None
    ) -> tuple[Indices, Floats]:
        """Return up to `size` validation rows, and weights that make their mean loss unbiased."""
        importance = self.loss_weights if allowed is None else self.loss_weights * allowed
        rows, factors = sample_by_priority(importance, self.ranks, size, purpose)
        weights = importance[rows] * factors
        return rows, weights / weights.sum()

    def sample_subset(self, size: int) -> tuple[Indices, Self]:
        """Return the indices and the dataset of up to `size` rows that represent all."""
        importance = np.maximum(self.loss_weights, self.weights)
        rows, factors = sample_by_priority(importance, self.ranks, size, "subset")
        return rows, self.take(rows, factors)

    def split_folds(self) -> list[NDArray[np.bool_]]:
        """Return masks of held-out rows. Groups stay whole."""
        units = self.ranks if self.groups is None else np.unique_inverse(self.groups)[1]
        order = make_internal_generator("folds").permutation(units.max() + 1)
        if self.targets.has_labels:
            unit_labels = np.zeros(len(order), dtype=np.intp)
            np.maximum.at(unit_labels, units, self.targets.data)
            order = order[np.argsort(unit_labels[order], kind="stable")]
        fold_count = min(len(order), _FOLD_COUNT)
        labels = (np.argsort(order) % fold_count)[units]
        used_count = math.ceil(_MIN_HELD_OUT_ROWS * fold_count / self.effective_count)
        return [labels == label for label in range(min(used_count, fold_count))]

    def create_smoother(self, scores: Floats, periods: Floats | None = None) -> Smoother:
        """Return the smoother of these rows on `scores`."""
        scores = np.ascontiguousarray(scores)
        return Smoother(scores, self.targets, self.weights, self.kernel, self.counts, periods)


@dataclass(frozen=True, eq=False)
class Representation:
    """Scores of a dataset's rows: one array, or one for each of `folds` that has not seen it.

    `query_scores` are where the rows would lie if the PCA had not seen them, if that differs.
    """

    name: str
    scores: list[Floats]
    query_scores: list[Floats] | None = None
    periods: Floats | None = None
    folds: list[NDArray[np.bool_]] | None = None

    @property
    def dim(self) -> int:
        """The number of scores that every fold has."""
        return min(scores.shape[1] for scores in self.scores)


@dataclass(eq=False)
class Validator:
    """Fits at a sample of the held-out rows, each against all rows outside its group."""

    dataset: Dataset
    folds: list[NDArray[np.bool_]] | None  # None holds out all rows
    max_row_count: int
    fills_empty: bool
    _cached: dict[tuple, list[tuple]] = field(default_factory=dict, init=False)

    @cached_property
    def sample(self) -> tuple[Indices, Floats]:
        """The validation rows, and their weights."""
        allowed = np.logical_or.reduce(self.folds) if self.folds else None
        return self.dataset.sample_rows(self.max_row_count, "validation", allowed)

    def compute_losses(
        self,
        representation: Representation,
        dim: int,
        radii: list[Radius],
        degree: int,
        ridges: Floats,
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the (rows, radii, ridges) losses, and the (rows, radii) mask of empty balls."""
        dataset, (rows, weights) = self.dataset, self.sample
        parts = self.get_parts(representation, dim)
        names = ["losses"]
        losses = parts[0][1].allocate_results(len(rows), len(radii), len(ridges), names)["losses"]
        is_empty = np.empty((len(rows), len(radii)), dtype=bool)
        for positions, smoother, queries in parts:
            part = smoother.fit(queries, radii, degree, ridges, dataset.n_threads, names)["losses"]
            is_empty[positions] = empty = np.isnan(part[:, :, 0, 0])
            if len(empty_rows := np.flatnonzero(empty.any(axis=1))):
                fills: Floats | float = self._baseline_loss
                if self.fills_empty:
                    nearest = smoother.fit_nearest(
                        queries.take(empty_rows), dataset.n_threads, names
                    )
                    fills = nearest["losses"]
                part[empty_rows] = np.where(
                    empty[empty_rows, :, None, None], fills, part[empty_rows]
                )
            losses[positions] = part
        if losses.shape[-1] > 1:
            powers = np.einsum("i,ijkl->jkl", weights, losses).argmin(axis=2)
            losses = np.take_along_axis(losses, powers[None, :, :, None], axis=3)
        return losses[..., 0], is_empty

    def compute_estimates(self, representation: Representation, setting: Setting) -> Floats:
        """Return the (rows, outputs) estimates of `setting`, with empty balls filled."""
        estimates = np.empty((len(self.sample[0]), self.dataset.targets.output_count))
        for positions, smoother, queries in self.get_parts(representation, setting.dim):
            model = LocalModel(smoother, *setting[1:], on_empty="nearest")
            estimates[positions] = model.fit_at(queries, self.dataset.n_threads)["estimates"]
        return estimates

    def compute_median_radius(self, representation: Representation, dim: int, count: int) -> float:
        """Return the median radius of the balls that hold `count` rows."""
        _, smoother, queries = self.get_parts(representation, dim)[0]
        queries = queries.take(slice(None, None, 1 + len(queries) // 128))
        return float(np.median(smoother.compute_radii(queries, Radius(None, count), 1)))

    def get_parts(
        self, representation: Representation, dim: int
    ) -> list[tuple[Indices, Smoother, Queries]]:
        """Return, for each fold, its positions in the sample, its smoother and its queries."""
        if (representation, dim) not in self._cached:
            # Only one set of trees is kept: together they would be many times the scores.
            self._cached = {(representation, dim): self._create_parts(representation, dim)}
        return self._cached[representation, dim]

    @cached_property
    def _baseline_loss(self) -> float:
        return self.dataset.targets.compute_baseline_loss(self.dataset.weights)

    def _create_parts(self, representation: Representation, dim: int) -> list[tuple]:
        rows, parts = self.sample[0], []
        is_displaced = representation.query_scores is not None
        query_scores = representation.query_scores or representation.scores
        for fold, scores in enumerate(representation.scores):
            positions = np.arange(len(rows))
            if representation.folds is not None:
                positions = np.flatnonzero(representation.folds[fold][rows])
            chosen = rows[positions]
            queries = Queries(
                query_scores[fold][chosen, :dim], chosen, self.dataset.groups, is_displaced
            )
            smoother = self.dataset.create_smoother(scores[:, :dim], representation.periods)
            parts.append((positions, smoother, queries))
        return [part for part in parts if len(part[0])]
