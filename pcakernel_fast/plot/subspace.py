"""Plots of a projector's eigenvalues and components."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pcakernel_fast._validation import check_positive_int
from pcakernel_fast.estimators.base import get_projector
from pcakernel_fast.plot.arguments import (
    LITERAL_TEXT,
    get_fitted_estimator,
    resolve_axes,
    split_pipeline,
)
from pcakernel_fast.projection import FixedProjector, PCAProjector
from pcakernel_fast.projection.quadrature import check_grid

_MAX_COLUMN_LABEL_COUNT = 30


def plot_scree(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each component's fraction of the variance, and that of the first one dropped.

    The step down to that last bar is the eigengap.

    Parameters
    ----------
    estimator : PCAProjector, an estimator with one, or a Pipeline that ends in either
        Fitted.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    projector = _get_fitted_projector(estimator, PCAProjector)
    fractions, last_eigenvalue = projector.explained_variance_ratio_, projector.eigenvalues_[-1]
    ax = resolve_axes(ax)
    ax.bar(np.arange(len(fractions)) + 1, fractions, label=f"kept: {fractions.sum():.1%} in total")
    if last_eigenvalue > projector.eigengap_:
        next_fraction = fractions[-1] * (1 - projector.eigengap_ / last_eigenvalue)
        ax.bar(len(fractions) + 1, next_fraction, color="0.7", label="first dropped")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="component", ylabel="fraction of the variance")
    ax.margins(y=0.3)  # Space for the legend above a flat spectrum.
    ax.legend(loc="upper right")
    return ax


def plot_components(estimator: Any, *, max_components: int = 6, ax: Axes | None = None) -> Axes:
    """Draw the leading components: as curves, or as tiles if the grid describes images.

    Parameters
    ----------
    estimator : a projector, an estimator with one, or a Pipeline that ends in either
        Fitted.
    max_components : int, default=6
        Draw at most this many.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    projector = _get_fitted_projector(estimator, PCAProjector, FixedProjector)
    components = projector.components_[: check_positive_int(max_components, "max_components")]
    column_count, grid = components.shape[1], projector.grid
    grid_axes = [np.arange(column_count)] if grid is None else check_grid(grid, column_count)
    if len(grid_axes) > 2:
        raise ValueError(
            f"estimator's grid has {len(grid_axes)} axes, but only 1 or 2 can be drawn"
        )
    ax = resolve_axes(ax)
    if len(grid_axes) == 2:
        _draw_tiles(ax, components.reshape(-1, *map(len, grid_axes)))
        return ax
    for number, component in enumerate(components, 1):
        ax.plot(grid_axes[0], component, label=str(number))
    names = getattr(projector, "feature_names_in_", None)
    if grid is None and names is not None and column_count <= _MAX_COLUMN_LABEL_COUNT:
        ax.set_xticks(grid_axes[0], names, rotation=90, **LITERAL_TEXT)
    elif grid is None:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    order = getattr(projector, "derivative", 0)
    ax.set_xlabel("feature" if grid is None else "sampling point")
    ax.set_ylabel(f"component of derivative {order}" if order else "component")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _get_fitted_projector(estimator: Any, *expected_types: type) -> Any:
    projector = get_projector(split_pipeline(estimator)[1], "estimator")
    return get_fitted_estimator(projector, *expected_types)


def _draw_tiles(ax: Axes, images: np.ndarray) -> None:
    column_count, limit = math.ceil(math.sqrt(len(images))), np.abs(images).max()
    height = images.shape[1] / images.shape[2]
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        left, top = 1.1 * column, -row * (height + 0.25)
        extent = (left, left + 1, top - height, top)
        tile = ax.imshow(image, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=extent)
        ax.text(left + 0.5, top + 0.02, str(index + 1), ha="center", va="bottom")
    ax.set(xlim=(0, 1.1 * column_count - 0.1), ylim=(top - height, 0.2))
    ax.set_axis_off()
    ax.figure.colorbar(tile, ax=ax, label="component")
