"""Plots of a density or a prediction over one or two input columns, or over two scores.

Wider data is evaluated on scores and not on rows, which a derivative could not reconstruct.
"""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, Normalize
from sklearn.pipeline import Pipeline
from sklearn.utils import gen_batches

from pcakernel_fast._local_regression.uncertainty import TooFewRowsError
from pcakernel_fast.estimators import PCAKernelClassifier, PCAKernelDensity, PCAKernelRegressor
from pcakernel_fast.estimators.uncertainty import check_coverage
from pcakernel_fast.plot.arguments import LITERAL_TEXT, get_fitted_estimator, resolve_axes
from pcakernel_fast.plot.plane import Floats, Plane, compute_range, is_index

_MAX_CLASS_LABEL_COUNT = 20
_MAX_BATCH_VALUES = 2**22


def plot_density(
    estimator: PCAKernelDensity | Pipeline,
    *,
    components: tuple[int, int] = (0, 1),
    resolution: int = 150,
    ax: Axes | None = None,
) -> Axes:
    """Draw the density, under up to 500 of the training rows.

    Data of one or two columns is drawn in its own units, and wider data over two scores. Any other
    scores are held at their medians, so the map is a slice and not a marginal density. One column
    or one score gives a curve.

    Parameters
    ----------
    estimator : PCAKernelDensity, or a Pipeline that ends in one
        Fitted.
    components : pair of int, default=(0, 1)
        The columns or scores on the two axes, counted from 0. The labels count from 1.
    resolution : int, default=150
        Points along each axis, from 2 to 2,000.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    model = get_fitted_estimator(estimator, PCAKernelDensity)
    plane = Plane(estimator, components, resolution)
    values = (
        plane.evaluate(model.pdf) if plane.has_columns else model._evaluate_scores(plane.queries)
    )
    label = "density" if plane.preprocessor is None else "density after preprocessing"
    ax = resolve_axes(ax)
    if plane.is_line:
        plane.draw_line(ax, values, 0.0, label)
    else:
        mesh = plane.draw_map(ax, values, None, cmap="Blues", vmin=0)
        ax.figure.colorbar(mesh, ax=ax, label=label)
    return ax


def plot_prediction(
    estimator: PCAKernelRegressor | PCAKernelClassifier | Pipeline,
    *,
    components: tuple[int, int] = (0, 1),
    output: int = 0,
    coverage: float | None = 0.9,
    resolution: int = 150,
    ax: Axes | None = None,
) -> Axes:
    """Draw the predicted value or class, under up to 500 of the training rows.

    Data of one or two columns is drawn in its own units, and wider data over two scores. Any other
    scores are held at their medians, so a row may differ from the map beneath it. One column or
    one score gives a curve. Balls left empty by ``on_empty="nan"`` or ``"raise"`` stay blank.

    Parameters
    ----------
    estimator : PCAKernelRegressor, PCAKernelClassifier, or a Pipeline that ends in one
        Fitted.
    components : pair of int, default=(0, 1)
        The columns or scores on the two axes, counted from 0. The labels count from 1.
    output : int, default=0
        The column of y, if it has several.
    coverage : float or None, default=0.9
        For a regressor of one column, the coverage of the band that `predict_interval` gives.
        None draws no band.
    resolution : int, default=150
        Points along each axis, from 2 to 2,000.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    model = get_fitted_estimator(estimator, PCAKernelRegressor, PCAKernelClassifier)
    plane = Plane(estimator, components, resolution)
    if not is_index(output, output_count := plane.targets.shape[1]):
        raise ValueError(f"output must be from 0 to {output_count - 1}, got {output!r}")
    if coverage is not None:
        check_coverage(coverage)
    predict = partial(_predict_scores, model, output)
    if plane.has_columns:
        values = plane.evaluate(lambda X: model._map_scores(X, predict))
    else:
        values = predict(plane.queries)
    observed, classes = plane.targets[:, output], getattr(model, "classes_", None)
    band = None
    if coverage is not None and classes is None and plane.has_columns and plane.is_line:
        band = _compute_band(model, plane, ~np.isnan(values), output, coverage)

    ax = resolve_axes(ax)
    label = "prediction" if classes is None else "class"
    if plane.is_line:
        plane.draw_line(ax, values, observed, label)
        value_axis = ax.yaxis
    else:
        mesh = plane.draw_map(ax, values, observed, **_select_colors(classes, observed))
        value_axis = ax.figure.colorbar(mesh, ax=ax, label=label).ax.yaxis
    if band is not None and coverage is not None:
        label = f"{100 * coverage:g}% prediction interval"
        ax.fill_between(plane.ticks[0], *band, color="C0", alpha=0.2, linewidth=0, label=label)
        ax.legend()
    if classes is not None:
        _label_classes(value_axis, classes)
    return ax


def _predict_scores(model: Any, output: int, scores: Floats) -> Floats:
    """Return one output, or the index of the class, with NaN where there is no estimate."""
    if isinstance(model, PCAKernelRegressor):
        return model._evaluate_scores(scores)[:, output]
    indices = np.empty(len(scores))
    for batch in gen_batches(len(scores), max(1, _MAX_BATCH_VALUES // len(model.classes_))):
        probabilities = model._evaluate_scores(scores[batch])
        indices[batch] = np.where(np.isnan(probabilities[:, 0]), np.nan, probabilities.argmax(1))
    return indices


def _compute_band(
    model: PCAKernelRegressor, plane: Plane, has_estimate: Any, output: int, coverage: float
) -> Floats | None:
    """Return the (2, m) interval ends, or None if the training rows are too few to bound any."""
    band = np.full((2, len(has_estimate)), np.nan)
    try:
        ends = plane.evaluate(partial(model.predict_interval, coverage=coverage), has_estimate)
    except TooFewRowsError:
        return None
    band[:, has_estimate] = np.atleast_3d(ends)[:, :, output]
    return band if np.isfinite(band).all(axis=0).any() else None


def _select_colors(classes: np.ndarray | None, observed: Floats) -> dict[str, Any]:
    if classes is None:
        return {"cmap": "viridis", "norm": Normalize(*compute_range(observed))}
    count, palette = len(classes), colormaps["tab10"]
    colors = (
        palette(range(count))
        if count <= palette.N
        else colormaps["turbo"](np.linspace(0, 1, count))
    )
    return {"cmap": ListedColormap(colors), "norm": Normalize(-0.5, count - 0.5), "alpha": 0.5}


def _label_classes(axis: Axis, classes: np.ndarray) -> None:
    indices = np.arange(0, len(classes), -(-len(classes) // _MAX_CLASS_LABEL_COUNT))
    axis.set_ticks(indices, [str(label) for label in classes[indices]], **LITERAL_TEXT)
