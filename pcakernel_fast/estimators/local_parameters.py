"""Check the parameters that the regressor and the classifier share."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from pcakernel_fast._local_regression.model import ON_EMPTY_RULES
from pcakernel_fast._local_regression.smoother import Radius
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._model_selection.options import FitOptions, SearchSpace
from pcakernel_fast._training.normal_reference import compute_normal_reference
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast._validation import check_positive_int, is_auto
from pcakernel_fast.estimators.parameters import (
    check_bandwidth,
    check_candidates,
    check_components,
    is_list,
    resolve_metric,
)
from pcakernel_fast.sums import as_kernel
from pcakernel_fast.sums.points import check_period

# Below this variance there is no PCA to learn a metric on.
_MIN_VARIANCE = 1e-270


def check_local_parameters(estimator: Any, training: TrainingSet) -> FitOptions:
    """Return the options of a fit, without those that only one of the two estimators has."""
    on_empty = estimator.on_empty
    if not isinstance(on_empty, str) or on_empty not in ON_EMPTY_RULES:
        raise ValueError(f"on_empty must be one of {ON_EMPTY_RULES}, not {on_empty!r}")
    components = check_components(estimator.n_components, estimator.projector)
    dims = components if isinstance(components, list) else None
    counts = _check_neighbor_counts(estimator.n_neighbors, training)
    # None is what `bandwidth_` holds when unused, so a copy of it must be valid.
    is_unused = estimator.bandwidth is None and counts is not None
    bandwidth = "auto" if is_unused else check_bandwidth(estimator.bandwidth)
    is_radius_open = is_auto(bandwidth) and counts is None
    if is_auto(estimator.degree):
        degrees = [0] if isinstance(bandwidth, float) else [0, 1, 2] if is_radius_open else [0, 1]
    else:
        degrees = _check_values(estimator.degree, "degree", _check_degree)
    ridges = (
        None if is_auto(estimator.ridge) else _check_values(estimator.ridge, "ridge", _check_ridge)
    )
    bandwidths = bandwidth if isinstance(bandwidth, list) else [bandwidth]
    kernel = as_kernel(estimator.kernel)
    space = SearchSpace(
        dims,
        None
        if is_radius_open
        else partial(_list_radii, bandwidths, counts or [None], kernel, training),
        0 if is_radius_open else len(bandwidths) * len(counts or [None]),
        tuple(degrees),
        ridges,
        on_empty in ("nearest", "interpolate"),
    )
    cleans_data = check_flag(estimator.clean_data, "clean_data", default=is_radius_open)
    metric = resolve_metric(estimator, training, supervised=True)
    if is_auto(metric) and not training.compute_column_moments()[1].max() > _MIN_VARIANCE:
        metric = None
    periods = _check_periods(estimator, training, metric)
    components = dims[-1] if dims else components
    return FitOptions(
        space, components, estimator.projector, metric, kernel, periods, on_empty, cleans_data
    )


def check_flag(value: Any, name: str, default: bool) -> bool:
    """Return a parameter that is True, False or "auto", which stands for `default`."""
    if not (is_auto(value) or isinstance(value, bool | np.bool_)):
        raise ValueError(f'{name} must be True, False or "auto", not {value!r}')
    return default if is_auto(value) else bool(value)


def _list_radii(
    bandwidths: list[Any], counts: list[Any], kernel: Any, training: TrainingSet, scores: Floats
) -> list[Radius]:
    if bandwidths == ["normal_reference"]:
        # The first stage of a search may see a subset of the rows.
        weights = (training.weights, training.counts) if len(scores) == training.kept_count else ()
        bandwidths = [compute_normal_reference(scores, kernel, *weights)]
    return [Radius(None if is_auto(h) else h, count) for count in counts for h in bandwidths]


def _check_neighbor_counts(n_neighbors: Any, training: TrainingSet) -> list[int] | None:
    if n_neighbors is None:
        return None
    counts = _check_values(n_neighbors, "n_neighbors", check_positive_int)
    row_count = training.kept_count if training.counts is None else int(training.counts.sum())
    if counts[-1] > row_count:
        raise ValueError(
            f"n_neighbors={counts[-1]} exceeds the number of training rows (n_samples={row_count})"
        )
    return counts


def _check_periods(estimator: Any, training: TrainingSet, metric: Any) -> Floats | None:
    periods = check_period(estimator.period, training.source.shape[1])
    if periods is None:
        return None
    if estimator.n_components is not None:
        raise ValueError(
            f"period needs n_components=None, not n_components={estimator.n_components!r}: "
            "principal components would mix the periodic axes"
        )
    if np.ndim(metric) == 2 or (isinstance(metric, str) and metric == "learned"):
        raise ValueError(
            'period cannot be combined with metric="learned" or a matrix, which mixes the '
            "periodic axes: give metric one scale for each column"
        )
    if estimator.on_empty == "interpolate":
        raise ValueError('period cannot be combined with on_empty="interpolate"')
    return periods


def _check_values(value: Any, name: str, check: Callable[[Any, str], Any]) -> list:
    return check_candidates(value if is_list(value) else [value], name, check)


def _check_degree(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value not in (0, 1, 2):
        raise ValueError(f'{name} must be 0, 1, 2 or "auto", not {value!r}')
    return int(value)


def _check_ridge(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f'{name} must be a finite number >= 0, or "auto", not {value!r}')
    return float(value)
