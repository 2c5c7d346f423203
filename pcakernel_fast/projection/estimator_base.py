"""scikit-learn conventions that projectors and estimators share: columns and stored state."""

import sys
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest, MethodMetadataRequest
from sklearn.utils.validation import check_is_fitted, validate_data

from pcakernel_fast._sample_sources import SampleSource, as_source, is_dask_frame
from pcakernel_fast._serialization import State, add_format_version, migrate_state


def _simplify_labels(labels: list[Any]) -> list[float | str]:
    return [float(label) if isinstance(label, Real) else str(label) for label in labels]


def _count_array_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, dict | list | tuple):
        return sum(map(_count_array_bytes, value.values() if isinstance(value, dict) else value))
    if type(value).__module__.startswith("pcakernel_fast"):
        return _count_array_bytes(value.__getstate__())
    return sys.getsizeof(value)


class SourceEstimator(BaseEstimator):
    """An estimator that reads X as a `SampleSource`, and is stored in a versioned format."""

    _stored_kind: ClassVar[str]  # selects the migrations in `_serialization`
    _allows_nan: ClassVar[bool] = True

    n_features_in_: int
    # Column labels that are not strings, which scikit-learn does not record.
    _column_labels_: list[float | str] | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return "n_components_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self._allows_nan
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _copy_attributes(self) -> Self:
        """Return a shallow copy, without the conversions that `copy` applies to the state."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def _validate_columns(self, X: Any, source: SampleSource, reset: bool) -> None:
        if is_dask_frame(X):
            X = X._meta
        elif source.column_labels is None:
            X = np.empty((0, source.shape[1]))
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _record_columns(self, X: Any, source: SampleSource) -> None:
        """Set the attributes that describe the columns of the training matrix."""
        self._validate_columns(X, source, reset=True)
        self.__dict__.pop("_column_labels_", None)
        if source.column_labels is not None and "feature_names_in_" not in self.__dict__:
            self._column_labels_ = _simplify_labels(source.column_labels)

    def _check_queries(self, X: Any, *, lazy: bool = True) -> SampleSource:
        """Return the source of `X`, whose columns must be those of the training matrix."""
        self._check_fitted()
        source = as_source(X, lazy=lazy)
        has_labels = source.column_labels is not None or "feature_names_in_" in self.__dict__
        # scikit-learn's check costs more than a one-row prediction.
        if has_labels or source.shape[1] != self.n_features_in_:
            self._validate_columns(X, source, reset=False)
        if source.column_labels is not None and self._column_labels_ is not None:
            labels = _simplify_labels(source.column_labels)
            if labels != self._column_labels_ and set(labels) == set(self._column_labels_):
                index = int(np.argmax(np.array(labels, object) != self._column_labels_))
                raise ValueError(
                    "the columns of X must be in the same order as in fit, but column "
                    f"{source.column_labels[index]!r} is at index {index}"
                )
        return source

    def __sizeof__(self) -> int:
        # Dask workers decide what to spill to disk by `sys.getsizeof`.
        return object.__sizeof__(self) + _count_array_bytes(self.__getstate__())

    def __getstate__(self) -> State:
        state = dict(self.__dict__)
        if (request := state.pop("_metadata_request", None)) is not None:
            # The request's classes are private to scikit-learn, so only its content is stored.
            state["metadata_requests"] = {
                method: dict(value.requests)
                for method, value in vars(request).items()
                if isinstance(value, MethodMetadataRequest)
            }
        return add_format_version(state)

    def __setstate__(self, state: State) -> None:
        self._restore_state(migrate_state(state, self._stored_kind))

    def _restore_state(self, state: State) -> None:
        """Set the attributes from `state`, which is in the current format and may be modified."""
        if (requests := state.pop("metadata_requests", None)) is not None:
            state["_metadata_request"] = request = MetadataRequest(owner=self)
            for method, aliases in requests.items():
                for parameter, alias in aliases.items():
                    getattr(request, method).add_request(param=parameter, alias=alias)
        self.__dict__.update(state)
