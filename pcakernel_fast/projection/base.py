"""The public methods of a projector: fitting, scores, residuals and reconstruction."""

from abc import ABCMeta, abstractmethod
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._sample_sources import SampleSource, as_source
from pcakernel_fast._sample_sources.partitions import Partition
from pcakernel_fast._serialization import State
from pcakernel_fast._validation import as_finite_array, check_sample_weight
from pcakernel_fast.projection.completion import Completion
from pcakernel_fast.projection.estimator_base import SourceEstimator
from pcakernel_fast.projection.imputer import Imputer
from pcakernel_fast.projection.subspace import Subspace


def require_rows(source: SampleSource) -> None:
    """Reject a training matrix with no rows."""
    if len(source) == 0:
        raise ValueError(f"X has 0 samples (shape={source.shape}) while a minimum of 1 is required")


def _project_partition(
    subspace: Subspace,
    imputer: Imputer | None,
    n_threads: int | None,
    residuals: bool,
    partition: Partition,
) -> Any:
    """Return `subspace.project` of `partition`, after imputing any NaN."""
    n_threads = resolve_threads(n_threads)
    project = partial(subspace.project, n_threads=n_threads, residuals=residuals)
    if imputer is None:
        return project(partition)
    return imputer.map_completed(project, partition, None, n_threads)


class Projector(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SourceEstimator, metaclass=ABCMeta
):
    """Base class of the projectors."""

    _stored_kind = "projector"

    components_: np.ndarray
    mean_: np.ndarray
    n_components_: int
    _subspace: Subspace
    _imputer: Imputer | None  # None in a model of format 1, which rejects NaN

    @abstractmethod
    def _fit(
        self,
        completion: Completion,
        weights: np.ndarray | None,
        n_threads: int | None,
        *,
        max_passes: int | None = None,
        standalone: bool = False,
    ) -> None:
        """Fit in place: `standalone` for the user's own call, and otherwise for an estimator."""

    @abstractmethod
    def _get_fixed_count(self) -> int | None:
        """Return the number of components that the parameters fix, or None if the data decide."""

    def _set_subspace(self, subspace: Subspace) -> None:
        self._subspace, self.components_, self.mean_ = subspace, subspace.components, subspace.mean
        self.n_components_, self.n_features_in_ = subspace.components.shape

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the projector. If that fails or is interrupted, the projector is unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            Samples of any real dtype and memory order, with NaN for unobserved entries. A
            complete array is not copied.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Weights >= 0. Only their ratios matter.

        Returns
        -------
        self
            The fitted projector.
        """
        source, draft = as_source(X), self._copy_attributes()
        require_rows(source)
        draft._record_columns(X, source)
        weights = check_sample_weight(sample_weight, len(source))
        draft._fit(Completion(source, weights, None, None), weights, None, standalone=True)
        self.__dict__ = draft.__dict__
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the scores of the samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Samples. The scores of a row with NaN come from its observed entries.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            Their coordinates along `components_`, as float64.
        """
        source = self._check_queries(X)
        project = partial(_project_partition, self._subspace, self._imputer, None, False)
        outputs = getattr(self, "_sklearn_output_config", {})
        if (
            source.is_lazy
            and outputs.get("transform", get_config()["transform_output"]) != "default"
        ):
            # The requested frame is in memory, and would read a Dask array row by row.
            return source.gather_partitions(project)
        return source.map_partitions(project)

    def residual(self, X: Any) -> np.ndarray:
        """Return the distance from each sample to the subspace.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            Distances: in L2 with a grid, between derivatives with a derivative, and under any
            metric. Whitening does not change them.
        """
        source = self._check_queries(X)
        project = partial(_project_partition, self._subspace, self._imputer, None, True)
        return source.map_partitions(project)[1]

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the points of the subspace that have the given scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Scores.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Samples in the input space.
        """
        self._check_fitted()
        source, subspace = as_source(X, lazy=True), self._subspace
        if source.shape[1] != self.n_components_:
            raise ValueError(f"X has {source.shape[1]} columns for {self.n_components_} components")
        return source.map(
            lambda scores: subspace.reconstruct(as_finite_array(scores, "X"), resolve_threads(None))
        )

    def _truncate(self, count: int) -> Self:
        """Return a fitted copy with the first `count` components, whose scores keep their bits."""
        other = self._copy_attributes()
        other._set_subspace(self._subspace.truncate(count))
        other._imputer = self._imputer and self._imputer.truncate(count)
        return other

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if self.__sklearn_is_fitted__():
            for name in ("_subspace", "_imputer", "components_", "mean_"):
                del state[name]
            state["subspace"] = self._subspace.to_state()
            state["imputer"] = self._imputer and self._imputer.to_state()
        return state

    def _restore_state(self, state: State) -> None:
        if "subspace" in state:
            imputer = state.pop("imputer")
            self._imputer = imputer and Imputer(**imputer)
            self._set_subspace(Subspace(**state.pop("subspace")))
        super()._restore_state(state)
