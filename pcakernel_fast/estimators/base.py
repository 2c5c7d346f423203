"""What all estimators share: an atomic fit, the embedding, queries in batches, and stored state.

Every fitted attribute, private ones too, has a name that ends in an underscore. That is how a
refit knows what to drop.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._sample_sources import SampleSource
from pcakernel_fast._sample_sources.partitions import Partition, densify, join_results
from pcakernel_fast._serialization import State
from pcakernel_fast._training.embedding import Embedding
from pcakernel_fast._training.training_set import TrainingSet, check_training_set
from pcakernel_fast._validation import is_auto
from pcakernel_fast.estimators.parameters import has_default_value
from pcakernel_fast.estimators.progress import ProgressBar
from pcakernel_fast.projection import PCAProjector, Projector
from pcakernel_fast.projection.estimator_base import SourceEstimator
from pcakernel_fast.sums import Kernel, as_kernel

# Values that a batch of queries holds. Large batches let the engine share work between queries.
_BATCH_ENTRIES = 1 << 22
_PROGRESS_STEPS, _MIN_PROGRESS_STEP_ROWS = 50, 4096


class KernelEstimator(SourceEstimator):
    """Base class of the estimators, which embed rows and then reduce over their neighbors."""

    kernel: str | Kernel
    projector: Projector | None
    n_threads: int | None
    verbose: bool

    projector_: Projector | None
    metric_: np.ndarray | None
    n_components_: int
    _embedding_: Embedding
    _kernel_: Kernel

    def _fit(self, training: TrainingSet, *args: Any) -> None:
        """Call `_set_embedding`, and set the rest of the fitted state."""
        raise NotImplementedError

    def _fit_atomically(self, X: Any, sample_weight: Any, groups: Any, *args: Any) -> Self:
        """Run `_fit` on a copy, and adopt the copy's state only once it is complete."""
        resolve_threads(self.n_threads)
        if not isinstance(self.verbose, int | np.integer | np.bool_):
            raise TypeError(f"verbose must be True or False, not {self.verbose!r}")
        draft = object.__new__(type(self))
        draft.__dict__ = {name: v for name, v in vars(self).items() if not name.endswith("_")}
        if not (is_auto(self.kernel) and has_default_value(self, "kernel")):
            draft._kernel_ = as_kernel(self.kernel)
        training = check_training_set(X, sample_weight, groups, self.n_threads)
        draft._record_columns(X, training.source)
        draft._fit(training, *args)
        if draft.projector_ is not None:
            for name in vars(draft).keys() & {"feature_names_in_", "_column_labels_"}:
                setattr(draft.projector_, name, getattr(draft, name))
        self.__dict__ = draft.__dict__
        return self

    def _set_embedding(self, embedding: Embedding) -> None:
        """Set the embedding that queries go through, and the attributes that describe it."""
        self._embedding_ = embedding if self._allows_nan else replace(embedding, imputer=None)
        self.projector_, self.metric_ = embedding.projector, embedding.metric
        self.n_components_ = embedding.n_components

    def _build_best_params(self, **chosen: Any) -> dict[str, Any]:
        """Return the parameters that give the fitted model, given the other `chosen` ones."""
        parameters = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in ("n_threads", "verbose") and not has_default_value(self, name)
        }
        n_components, projector = None, None
        if self.projector_ is not None:
            n_components = self.n_components_
        if self.projector is not None:
            # A projector may fix more components than the data have.
            n_components = self.projector._get_fixed_count() or n_components
            projector = clone(self.projector_)
            if isinstance(self.projector, PCAProjector):
                projector.set_params(n_components=self.projector.n_components, metric=None)
        return parameters | {
            "n_components": n_components,
            "projector": projector,
            "metric": "euclidean" if self.metric_ is None else self.metric_.copy(),
            "kernel": self.kernel,
            **chosen,
        }

    def _map_scores(
        self, X: Any, function: Callable[..., Any], *aligned: Any, residuals: bool = False
    ) -> Any:
        """Check the queries `X`, apply `function` to their scores in batches, and join the results.

        `function` also gets the residuals if requested, and the same rows of each `aligned` vector.
        It returns an array with one entry per row, or a tuple or dict of such arrays, and must
        accept zero rows. The result is lazy if `X` is.
        """
        source = self._check_queries(X)
        embedding, n_threads = self._embedding_, self.n_threads

        def process_batch(rows: Partition, *vectors: np.ndarray) -> Any:
            if residuals:
                return function(*embedding.transform_with_residuals(rows, n_threads), *vectors)
            return function(embedding.transform(rows, n_threads), *vectors)

        return self._map_batches(source, process_batch, self.n_components_, aligned)

    def _map_rows(self, X: Any, function: Callable[..., Any], *aligned: Any) -> Any:
        """Like `_map_scores`, for a function of dense float64 rows, which may hold NaN."""
        source = self._check_queries(X)

        def process_batch(rows: Partition, *vectors: np.ndarray) -> Any:
            return function(densify(rows), *vectors)

        return self._map_batches(source, process_batch, self.n_features_in_, aligned)

    def _map_batches(
        self, source: SampleSource, function: Callable[..., Any], width: int, aligned: tuple
    ) -> Any:
        size = max(1, _BATCH_ENTRIES // width)
        verbose = bool(self.verbose) and not source.is_lazy
        if verbose:
            size = min(size, max(_MIN_PROGRESS_STEP_ROWS, len(source) // _PROGRESS_STEPS))
        return source.map_partitions(partial(_apply_in_batches, function, size, verbose), *aligned)

    def _open_progress_bar(
        self, total: int | None, description: str, unit: str = "step"
    ) -> ProgressBar:
        """Return a progress bar, which is shown only if `verbose` is set."""
        return ProgressBar(total=total, desc=description, unit=unit, disable=not self.verbose)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if (embedding := state.pop("_embedding_", None)) is not None:
            state["embedding"] = embedding.to_state()
        return state

    def _restore_state(self, state: State) -> None:
        state.setdefault("metric", "euclidean")  # Format 1 has no other.
        embedding = state.pop("embedding", None)
        super()._restore_state(state)
        if embedding is not None:
            self._set_embedding(Embedding.from_state(embedding))
        elif self.__sklearn_is_fitted__():
            self._set_embedding(Embedding.from_projector(self.projector_, self.n_features_in_))


def _apply_in_batches(
    function: Callable[..., Any], size: int, verbose: bool, rows: Partition, *aligned: np.ndarray
) -> Any:
    row_count, parts = rows.shape[0], []
    if row_count <= size and not verbose:
        return function(rows, *aligned)
    with ProgressBar(total=row_count, desc="predict", unit="row", disable=not verbose) as bar:
        for start in range(0, max(1, row_count), size):
            batch = slice(start, start + size)
            parts.append(function(rows[batch], *(values[batch] for values in aligned)))
            bar.update(min(size, row_count - start))
    return join_results(parts)


def get_projector(value: Any, name: str) -> Any:
    """Return the projector of a fitted estimator, and anything else unchanged."""
    if not isinstance(value, KernelEstimator):
        return value
    value._check_fitted()
    if value.projector_ is None:
        raise ValueError(f"{name} was fitted with n_components=None, so it has no projector")
    return value.projector_
