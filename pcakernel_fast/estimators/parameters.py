"""Checks of the parameters that several estimators take."""

from collections.abc import Callable
from functools import cache
from inspect import signature
from numbers import Integral, Real
from typing import Any

import numpy as np

from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast._validation import check_positive_int, check_real_number, is_auto
from pcakernel_fast.projection import FixedProjector, Projector
from pcakernel_fast.projection.metric import check_metric_array

_MAX_CANDIDATES = 10_000


def is_list(value: Any) -> bool:
    """Return whether `value` is a list of candidates rather than one setting."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


@cache
def _get_defaults(estimator_type: type) -> dict[str, Any]:
    return {name: value.default for name, value in signature(estimator_type).parameters.items()}


def has_default_value(estimator: Any, name: str) -> bool:
    """Return whether a parameter of `estimator` is at its default, or does not exist."""
    defaults = _get_defaults(type(estimator))  # type: ignore[arg-type]
    if name not in defaults:
        return True
    value = getattr(estimator, name)
    return type(value) is type(defaults[name]) and value == defaults[name]


def check_positive_float(value: Any, name: str) -> float:
    """Return `value` as a float, which must be positive and finite."""
    if not 0 < check_real_number(value, name) < np.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return float(value)


def check_candidates(values: Any, name: str, check: Callable[[Any, str], Any]) -> list:
    """Return the distinct results of `check` on the entries of a list, in ascending order."""
    count = len(values[: _MAX_CANDIDATES + 1])  # The length of a huge range overflows.
    if count == 0:
        raise ValueError(f"{name} must not be an empty list")
    if count > _MAX_CANDIDATES:
        raise ValueError(f"{name} must list at most {_MAX_CANDIDATES:,} candidates")
    return sorted({check(value, name) for value in values})


def check_bandwidth(bandwidth: Any) -> float | list[float] | str:
    """Return a positive float, an ascending list of them, "auto" or "normal_reference"."""
    if isinstance(bandwidth, str):
        if bandwidth not in ("auto", "normal_reference"):
            raise ValueError(
                'bandwidth must be a positive number, a list of them, "normal_reference" or '
                f'"auto", not {bandwidth!r}'
            )
        return bandwidth
    if is_list(bandwidth):
        return check_candidates(bandwidth, "bandwidth", check_positive_float)
    return check_positive_float(bandwidth, "bandwidth")


def check_components(n_components: Any, projector: Any) -> int | float | list[int] | str | None:
    """Return a count, a fraction, an ascending list of counts, "auto" or None.

    Where `projector` fixes a count, the result is that count.
    """
    requested = _check_components(n_components)
    if projector is None:
        return requested
    if not isinstance(projector, Projector):
        raise TypeError(
            f"projector must be a PCAProjector or a FixedProjector, not {type(projector).__name__}"
        )
    if requested is None:
        raise ValueError(
            "n_components=None means no projection, so it cannot be combined with a projector"
        )
    fixed = projector._get_fixed_count()
    if fixed is None:
        return requested
    if isinstance(requested, float) or requested not in ("auto", fixed, [fixed]):
        raise ValueError(
            f"n_components={n_components!r} conflicts with the projector, which fixes {fixed} "
            'components: leave n_components at "auto"'
        )
    return fixed


def check_single_components(n_components: Any, projector: Any) -> int | float | str | None:
    """Like `check_components`, for an estimator that has no way to choose from a list."""
    requested = check_components(n_components, projector)
    if is_list(n_components) or isinstance(requested, list):
        raise ValueError(
            "n_components cannot be a list here: densities of different dimensions do not compare"
        )
    return requested


def _check_components(value: Any) -> int | float | list[int] | str | None:
    if value is None or is_auto(value):
        return value
    if is_list(value):
        return check_candidates(value, "n_components", check_positive_int)
    if isinstance(value, Integral):
        return check_positive_int(value, "n_components")
    if isinstance(value, Real) and 0 < float(value) <= 1:
        return float(value)
    raise (ValueError if isinstance(value, Real | str) else TypeError)(
        'n_components must be a count, a fraction of the variance between 0 and 1, "auto" or None, '
        f"not {value!r}"
    )


def check_metric(metric: Any, column_count: int, *, supervised: bool) -> str | np.ndarray:
    """Return the name of a metric, or its diagonal or matrix as a new array."""
    if metric is not None and not isinstance(metric, str):
        return check_metric_array(metric, column_count)
    if metric == "learned" and not supervised:
        raise ValueError('metric="learned" needs y, so only the regressor and classifier take it')
    if metric not in ("auto", "euclidean", "standardized", "learned"):
        names = '"auto", "euclidean", "standardized"' + ', "learned"' * supervised
        raise ValueError(f"metric must be {names} or an array, not {metric!r}")
    return metric


def resolve_metric(
    estimator: Any, training: TrainingSet, *, supervised: bool
) -> str | np.ndarray | None:
    """Return "auto" if the data choose the metric, "learned", an array, or None.

    None leaves the inner product to the projector, and is otherwise Euclidean.
    """
    metric = check_metric(estimator.metric, training.source.shape[1], supervised=supervised)
    projector, n_components = estimator.projector, estimator.n_components
    is_fixed = isinstance(projector, FixedProjector)
    has_own_metric = getattr(projector, "metric", None) is not None
    if is_auto(metric):
        data_choose = (
            has_default_value(estimator, "bandwidth")
            and has_default_value(estimator, "n_neighbors")
            and (n_components is None or is_auto(n_components))
            and not has_own_metric
            and not (isinstance(projector, Projector) and projector._get_fixed_count())
        )
        return "auto" if data_choose else None
    name = metric if isinstance(metric, str) else None
    if has_own_metric:
        raise ValueError('metric and projector.metric are both set: leave metric at "auto"')
    if name == "euclidean":
        return None
    if is_fixed:
        raise ValueError(
            "metric cannot be combined with a FixedProjector as projector, whose basis fixes the "
            'inner product: leave metric at "auto"'
        )
    if name == "standardized":
        return check_metric_array(1 / training.compute_column_spreads(), training.source.shape[1])
    return metric
