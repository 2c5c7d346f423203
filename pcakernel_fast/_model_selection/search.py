"""Choose a regressor's or classifier's projection and local model by validation error.

The first stage compares representations on a subset of the rows. The second tunes the local model
of the best one on all rows. Whatever has seen the targets is scored on rows that it has not seen,
and losses are compared only on the same rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcakernel_fast._local_regression.holdout import MAX_HOLDOUT_ROWS, Holdout, compute_shrinkage
from pcakernel_fast._local_regression.interpolation import MAX_INTERPOLATION_DIM
from pcakernel_fast._model_selection.candidates import (
    BASIS_SIZE,
    Basis,
    LearnedMap,
    Projection,
    create_basis,
    learn_maps,
)
from pcakernel_fast._model_selection.cleaning import APPROXIMATE_PASS_COUNT
from pcakernel_fast._model_selection.options import FitOptions
from pcakernel_fast._model_selection.trials import Setting, Trial
from pcakernel_fast._model_selection.tuning import Tuner
from pcakernel_fast._model_selection.validation import Dataset, Indices, Representation, Validator
from pcakernel_fast._training.embedding import fit_embedding
from pcakernel_fast._training.training_set import TrainingSet

_SCREENED_DIMS = (1, 2, 4, 8, 16, 32)
# The first stage works on this many rows, or on this fraction of a large dataset.
_MIN_SUBSET_SIZE, _SUBSET_FRACTION, _MAX_SUBSET_SIZE = 10_000, 1 / 10, 100_000
# Validation rows for screening dimensions and for comparing representations.
_SCREENING_ROWS, _COMPARING_ROWS = 200, 900
# The least validation rows for tuning. A list of the caller's is short enough for more.
_MIN_TUNING_ROWS, _MIN_LISTED_ROWS = 1300, 5000
# Probabilities held for calibration.
_MAX_HOLDOUT_VALUES = 1 << 19
# A projection whose screened loss is this many times the least is not compared further.
_MAX_LOSS_RATIO = 1.5
# Up to this many rows, all representations within this factor of the least loss are tuned.
_MAX_RETUNED_ROWS, _MAX_RETUNED_LOSS_RATIO = 2000, 1.35
# The best of many models beats a flat one by chance, unless by this z-score or this fraction.
_MIN_SIGNAL_Z_SCORE, _MIN_SIGNAL_GAIN = 2.5, 0.3
# Fewer rows than this cannot be split into folds.
_MIN_LEARNING_ROWS = 12


class SearchResult(NamedTuple):
    """The choice. The holdout's estimates are set if they are out-of-fold, or are probabilities."""

    projection: Projection
    setting: Setting
    interpolates: bool
    holdout: Holdout


class _Candidate(NamedTuple):
    source: Projection | LearnedMap
    tuner: Tuner
    trial: Trial


def _select_simplest(candidates: list[_Candidate]) -> _Candidate:
    """Return the first candidate that the one of least loss does not clearly beat."""
    lowest = min(candidates, key=lambda candidate: candidate.trial.loss).trial
    z_score = candidates[0].tuner.validator.dataset.min_z_score
    return next(one for one in candidates if not lowest.improves_on(one.trial, 0, z_score))


def _keep_contenders(
    candidates: list[_Candidate], max_ratio: float, z_score: float
) -> list[_Candidate]:
    """Drop the candidates whose loss exceeds the least by that ratio and that z-score."""
    lowest = min(candidates, key=lambda candidate: candidate.trial.loss).trial
    min_gain = 1 - 1 / max_ratio
    return [one for one in candidates if not lowest.improves_on(one.trial, min_gain, z_score)]


def _has_signal(best: Trial, flat: Trial) -> bool:
    is_significant = best.improves_on(flat, min_z_score=_MIN_SIGNAL_Z_SCORE)
    return is_significant or best.improves_on(flat, _MIN_SIGNAL_GAIN)


@dataclass(eq=False)
class Search:
    """One run of the search. `report_progress` receives the number of settings just scored."""

    training: TrainingSet
    dataset: Dataset
    options: FitOptions
    report_progress: Callable[[int], object]
    results: list[tuple] = field(default_factory=list)

    def run(self, projections: list[Projection]) -> SearchResult:
        """Return the choice, and fill `results` with the rows of `cv_results_`."""
        dataset, space = self.dataset, self.options.space
        min_count = _MIN_LISTED_ROWS if space.list_radii else _MIN_TUNING_ROWS
        row_count = int(np.clip(len(dataset) // 8, min_count, MAX_HOLDOUT_ROWS))
        if len(projections) > 1 or self._learns:
            candidates = self._compare(projections)
            if len(candidates) == 1:
                candidates = [self._extend(candidates[0], row_count)]
            source, tuner, best = _select_simplest([self._tune(one) for one in candidates])
        else:
            source = projections[0]
            representation = self._represent_all_rows(source, self._basis_size)
            tuner = self._create_tuner(dataset, representation, row_count)
            if space.list_radii and tuner.space.dims:
                best = tuner.score_all()
            else:
                screener = self._create_tuner(dataset, representation, _SCREENING_ROWS)
                start = screener.screen([*_SCREENED_DIMS, BASIS_SIZE // 2, BASIS_SIZE])
                best = tuner.optimize(start.setting.dim, start.size)

        choice, interpolates = _Candidate(source, tuner, tuner.try_other_radius(best)), False
        if not space.list_radii and space.fills_empty and 0 in space.degrees:
            choice, interpolates = self._simplify(choice, projections)
        source, tuner, setting = choice.source, choice.tuner, choice.trial.setting
        if isinstance(source, LearnedMap):
            source = source.average(setting.dim, self._subset[1])
        return SearchResult(source, setting, interpolates, self._hold_out(tuner, setting))

    @cached_property
    def _learns(self) -> bool:
        dataset, name = self.dataset, self.options.metric_name
        if name is None or self.options.periods is not None or len(dataset) < _MIN_LEARNING_ROWS:
            return False
        has_groups = dataset.groups is None or len(np.unique(dataset.groups)) > 2
        return has_groups and (name == "learned" or self.training.source.shape[1] > 1)

    @property
    def _basis_size(self) -> Any:
        return BASIS_SIZE if self.options.components == "auto" else self.options.components

    @cached_property
    def _subset(self) -> tuple[Indices, Dataset]:
        """The rows of the first stage, as indices and as a dataset."""
        size = np.clip(len(self.dataset) * _SUBSET_FRACTION, _MIN_SUBSET_SIZE, _MAX_SUBSET_SIZE)
        if len(self.dataset) <= size:
            return np.arange(len(self.dataset)), self.dataset
        return self.dataset.sample_subset(int(size))

    def _compare(self, projections: list[Projection]) -> list[_Candidate]:
        """Return the representations of the subset that are worth tuning, the simplest first."""
        subset = self._subset[1]
        folds = subset.split_folds() if self._learns else None
        bases = [self._create_basis(projection) for projection in projections]
        screened = []
        for basis in bases:
            representation = basis.represent(self.options.scale_periods(basis.projection.metric))
            tuner = self._create_tuner(subset, representation, _SCREENING_ROWS, folds)
            screened.append(_Candidate(basis.projection, tuner, tuner.screen(_SCREENED_DIMS)))

        def score(source: Any, representation: Representation, dim: int) -> _Candidate:
            tuner = self._create_tuner(subset, representation, _COMPARING_ROWS, folds)
            return _Candidate(source, tuner, tuner.screen([dim], max(128, 8 * dim)))

        candidates = [
            score(source, tuner.representation, trial.setting.dim)
            for source, tuner, trial in _keep_contenders(screened, _MAX_LOSS_RATIO, 2)
        ]
        if folds is not None:
            # Standardised columns are the better start, unless screening has ruled them out.
            start = min(candidates, key=lambda c: (c.source.name != "standardized", c.trial.loss))
            basis = next(basis for basis in bases if basis.projection is start.source)
            learned = []
            for learned_map in learn_maps(basis, self.training, subset, folds):
                representation = learned_map.represent(subset.n_threads)
                learned.append(score(learned_map, representation, representation.dim))
            unsupervised = candidates if self.options.metric_name == "auto" else []
            split = sum(one.source.name.startswith("linear") for one in learned)
            candidates = [*learned[:split], *unsupervised, *learned[split:]]
        # On few rows, coarse losses are unreliable, and tuning is cheap.
        if len(subset) <= _MAX_RETUNED_ROWS and self.options.components is not None:
            return _keep_contenders(candidates, _MAX_RETUNED_LOSS_RATIO, 0)
        return [_select_simplest(candidates)]

    def _create_basis(self, projection: Projection) -> Basis:
        size = BASIS_SIZE if self._learns else self._basis_size
        embedding = fit_embedding(
            self.training, size, *projection[1:], max_passes=APPROXIMATE_PASS_COUNT
        )
        return create_basis(projection, embedding, self.training, self._subset[1])

    def _extend(self, candidate: _Candidate, row_count: int) -> _Candidate:
        """Return `candidate` with a tuner on all rows, and a size that suits them."""
        source, tuner, trial = candidate
        dataset, (rows, subset), representation = self.dataset, self._subset, tuner.representation
        if isinstance(source, Projection):
            if subset is not dataset or self.options.components is None:
                representation = self._represent_all_rows(source, self._basis_size)
        elif subset is not dataset:
            source = source._replace(matrices=source.matrices[:1], folds=source.folds[:1])
            labels = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
            is_unseen = ~np.isin(labels, labels[rows[~source.folds[0]]])
            projection = source.average(representation.dim, subset)
            representation = self._represent_all_rows(projection, representation.dim)
            representation = replace(representation, folds=[is_unseen])
        # The best ball holds n^(4 / (D + 4)) rows.
        growth = (len(dataset) / len(subset)) ** (4 / (trial.setting.dim + 4))
        tuner = self._create_tuner(dataset, representation, row_count)
        return _Candidate(source, tuner, replace(trial, size=trial.size * growth))

    def _tune(self, candidate: _Candidate) -> _Candidate:
        source, tuner, trial = candidate
        if tuner.space.list_radii and tuner.space.dims:
            return _Candidate(source, tuner, tuner.score_all())
        return _Candidate(source, tuner, tuner.optimize(trial.setting.dim, trial.size))

    def _simplify(
        self, choice: _Candidate, projections: list[Projection]
    ) -> tuple[_Candidate, bool]:
        """Prefer a flat model, or interpolation between levels, unless `choice` clearly beats it.

        Return the result, and whether it interpolates.
        """
        (source, tuner, best), may_replace = choice, self.options.metric_name == "auto"
        flat = _Candidate(source, tuner, tuner.score_flat())
        if may_replace and source is not projections[0] and not _has_signal(best, flat.trial):
            # A flat model needs no metric. Its ball is bounded, so it must be scored without one.
            validator, size = tuner.validator, self.options.components and 1
            plain = self._create_tuner(
                self.dataset,
                self._represent_all_rows(projections[0], size),
                validator.max_row_count,
                validator.folds,
            )
            flat = _Candidate(projections[0], plain, plain.score_flat())
        if not _has_signal(best, flat.trial):
            return flat, False
        dim = best.setting.dim
        if may_replace and self.training.source.shape[1] <= MAX_INTERPOLATION_DIM:
            # Errors at the levels cannot tell how fewer dimensions would do between them.
            source = projections[-1]
            representation = self._represent_all_rows(source, self._basis_size)
            tuner, dim = replace(tuner, representation=representation), representation.dim
        levels = tuner.try_levels(best, dim)
        return (choice, False) if levels is None else (_Candidate(source, tuner, levels), True)

    def _represent_all_rows(self, projection: Projection, size: Any) -> Representation:
        training = self.training
        embedding = fit_embedding(training, size, *projection[1:])
        scores = embedding.transform(training.source, training.n_threads)[self.dataset.rows]
        shrinkage = compute_shrinkage(embedding.projector, training.kept_count)
        shrunk = None if shrinkage is None else [scores * shrinkage]
        periods = self.options.scale_periods(projection.metric)
        return Representation(projection.name, [scores], shrunk, periods)

    def _create_tuner(
        self, dataset: Dataset, representation: Representation, row_count: int, folds: Any = None
    ) -> Tuner:
        space, components = self.options.space, self.options.components
        # A learned metric chooses its own rank, unless a count is given.
        is_open = components == "auto" or (representation.folds and not isinstance(components, int))
        if space.dims is None and not is_open:
            space = replace(
                space, dims=[components if isinstance(components, int) else representation.dim]
            )
        validator = Validator(dataset, folds or representation.folds, row_count, space.fills_empty)
        return Tuner(validator, representation, space, self._record)

    def _record(self, rows: list[tuple]) -> None:
        self.results += rows
        self.report_progress(len(rows))

    def _hold_out(self, tuner: Tuner, setting: Setting) -> Holdout:
        targets, representation = self.dataset.targets, tuner.representation
        output_count = targets.output_count if targets.has_labels else 1
        row_count = min(MAX_HOLDOUT_ROWS, _MAX_HOLDOUT_VALUES // output_count)
        validator = replace(tuner.validator, folds=representation.folds, max_row_count=row_count)
        estimates = None
        if targets.has_labels or len(representation.scores) > 1:
            estimates = validator.compute_estimates(representation, setting)
        names, dims, bandwidths, counts, degrees, ridges, *_ = zip(*self.results, strict=True)
        settings = [names, dims, zip(bandwidths, counts, strict=True), degrees, ridges]
        selected_count = sum(len(set(values)) > 1 for values in settings)
        return Holdout(
            *validator.sample, self.dataset.groups, estimates, selected_count=selected_count
        )
