"""Resolves the two arguments that every plot takes: the fitted object and the axes."""

from typing import Any

from matplotlib.axes import Axes
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

# Importing pyplot selects a backend, which callers with their own figures may not want.
lazy from matplotlib import pyplot

# Text properties that draw a column or class name literally, dollar signs included.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def split_pipeline(estimator: Any) -> tuple[Pipeline | None, Any]:
    """Return the preprocessing steps of a possibly nested pipeline, or None, and its last step."""
    steps = []
    while isinstance(estimator, Pipeline):
        steps += [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
        estimator = estimator[-1]
    named_steps = [(str(index), step) for index, step in enumerate(steps)]
    return (Pipeline(named_steps) if steps else None), estimator


def get_fitted_estimator(estimator: Any, *expected_types: type) -> Any:
    """Return `estimator` or a pipeline's last step, which must be fitted and of those types."""
    estimator = split_pipeline(estimator)[1]
    if not isinstance(estimator, expected_types):
        names = " or ".join(expected_type.__name__ for expected_type in expected_types)
        raise TypeError(
            f"estimator must be a {names}, or a Pipeline that ends in one, "
            f"got {type(estimator).__name__}"
        )
    check_is_fitted(estimator)
    return estimator


def resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure. Call it last, so that an error opens no figure."""
    if ax is None:
        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a matplotlib Axes, got {type(ax).__name__}")
    return ax
