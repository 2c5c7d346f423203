"""Prepare training data for a search: extreme values, duplicates and dependent rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._local_regression.targets import Floats, Targets
from pcakernel_fast._local_regression.training_rows import MergedRows, merge_records
from pcakernel_fast._model_selection.validation import Dataset
from pcakernel_fast._training.dependence import infer_groups
from pcakernel_fast._training.duplicates import collapse_duplicates, join_copies, split_records
from pcakernel_fast._training.embedding import Embedding, fit_embedding
from pcakernel_fast._training.extreme_values import find_extreme_targets
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast.sums import Kernel

type TargetsFactory = Callable[[np.ndarray, Floats], Targets]

# Rows are compared by their standardised columns, or by this many components of more columns.
_MAX_COLUMNS, _COMPONENT_COUNT = 20, 16
# These components need not be exact.
APPROXIMATE_PASS_COUNT = 4


@dataclass(frozen=True)
class PreparedData:
    """`y` has an entry for each row of positive weight. `embedding` has not seen it."""

    y: np.ndarray
    dataset: Dataset
    merged: MergedRows | None
    embedding: Embedding
    scores: Floats  # of the dataset's rows, under `embedding`


def prepare_data(
    training: TrainingSet,
    y: np.ndarray,
    create_targets: TargetsFactory,
    kernel: Kernel,
    cleans: bool,
) -> PreparedData:
    """Find the dependent rows. If `cleans`, also merge duplicates and replace mistyped targets."""
    n_threads = resolve_threads(training.n_threads)
    component_count = None if training.source.shape[1] <= _MAX_COLUMNS else _COMPONENT_COUNT
    metric = 1 / training.compute_column_spreads()
    embedding = fit_embedding(
        training, component_count, None, metric, max_passes=APPROXIMATE_PASS_COUNT
    )
    scores = embedding.transform(training.source, n_threads)[training.kept]
    raw_weights = training.weights if training.counts is None else training.counts
    records = collapse_duplicates(scores, y, raw_weights)
    groups = infer_groups(scores, y, training.groups, records=records, n_threads=n_threads)
    weights = np.ones(len(y)) if training.weights is None else training.weights
    rows, query_weights, counts, merged = np.arange(len(y)), weights, training.counts, None
    if not cleans:
        groups = join_copies(records, groups)
        ranks = np.argsort(np.argsort(records.labels, kind="stable"))
    else:
        if y.dtype.kind == "f":
            record_groups = None if groups is None else groups[records.rows]
            indices, values = find_extreme_targets(
                scores[records.rows], y[records.rows], record_groups, n_threads=n_threads
            )
            y = y.copy()
            for index, value in zip(indices, values, strict=True):
                y[records.labels == index] = value
        records = split_records(records, groups, raw_weights)
        ranks, counts, merged = records.labels, None, merge_records(records)
    if merged is not None:
        rows, weights, ranks = merged.rows, merged.weights, np.arange(len(merged.rows))
        query_weights = np.zeros(len(rows))
        query_weights[: len(records.rows)] = records.weights * (
            weights[0] / records.observation_weights[0]
        )
        groups, scores = None if groups is None else groups[rows], scores[rows]
    targets = create_targets(y[rows], weights)
    dataset = Dataset(
        np.arange(len(training.source))[training.kept][rows],
        targets,
        weights,
        targets.compute_loss_weights(query_weights),
        ranks,
        groups,
        counts,
        kernel,
        n_threads,
    )
    return PreparedData(y, dataset, merged, embedding, scores)
