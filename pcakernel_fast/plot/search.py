"""A plot of the settings that a search scored."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogFormatter

from pcakernel_fast.estimators import PCAKernelClassifier, PCAKernelDensity, PCAKernelRegressor
from pcakernel_fast.plot.arguments import get_fitted_estimator, resolve_axes
from pcakernel_fast.plot.plane import Floats

# Colors saturate at this multiple of the least error, so that differences near it stay visible.
_MAX_ERROR_RATIO = 5
_MAX_TICK_COUNT = 6
_MARKERS = "soD^v"
_ERROR_LABEL = "held-out error"

type Stages = dict[str, np.ndarray]


def plot_search(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated error of the settings that were tried, and mark the chosen one.

    With several numbers of components, the error is a color over that number and the radius.
    Otherwise it is a curve over the radius. Only the chosen metric and kind of radius are drawn,
    each setting at its best degree and ridge. A search scores later candidates on more rows, and
    only errors on the same rows are comparable, so each stage has its own marker.

    Parameters
    ----------
    estimator : a regressor, classifier or density, or a Pipeline that ends in one
        Fitted, with something left to choose.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    model = get_fitted_estimator(
        estimator, PCAKernelRegressor, PCAKernelClassifier, PCAKernelDensity
    )
    results = model.cv_results_
    if not len(results["error"]):
        raise ValueError("estimator ran no search: leave a setting at 'auto', or give a list")
    ax = resolve_axes(ax)
    if isinstance(model, PCAKernelDensity):
        order = np.argsort(results["bandwidth"])
        ax.plot(results["bandwidth"][order], results["error"][order], marker=".")
        _annotate_curves(ax, "bandwidth", model.bandwidth_, "held-out negative log density")
        return ax

    radius_name, is_drawn = _select_trials(model)
    chosen_radius = getattr(model, f"{radius_name}_")
    row_counts, dimensions, radii, errors = _find_least_errors(results, radius_name, is_drawn)
    stages = {f"on {count:,.0f} rows": row_counts == count for count in np.unique(row_counts)}
    if np.ptp(dimensions) == 0:
        for (name, stage), marker in zip(stages.items(), cycle(_MARKERS)):
            ax.plot(radii[stage], errors[stage], marker=marker, label=name)
        _annotate_curves(ax, radius_name, chosen_radius, _ERROR_LABEL)
        return ax

    _draw_error_markers(ax, stages, dimensions, radii, errors)
    ax.plot(model.n_components_, chosen_radius, "o", ms=18, mfc="none", mec="red", label="chosen")
    ax.set_ylabel(radius_name)
    legend = ax.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, markerscale=0.7
    )
    for handle in legend.legend_handles[:-1]:
        handle.set(array=None, facecolor="0.8")  # type: ignore[union-attr]
    return ax


def _select_trials(model: Any) -> tuple[str, np.ndarray]:
    """Return the radius parameter that was tuned, and a mask of the trials like the chosen one."""
    results = model.cv_results_
    chosen = {"bandwidth": model.bandwidth_, "n_neighbors": model.n_neighbors_}
    is_drawn = np.isnan(results["bandwidth"]) == (model.bandwidth_ is None)
    # Where both are set, one is usually a fixed lower limit of the radius.
    radius_name = max(
        (name for name, value in chosen.items() if value is not None),
        key=lambda name: len(np.unique(results[name][is_drawn])),
    )
    is_drawn &= ~np.isnan(results[radius_name])
    # The last stage of a search tunes the chosen metric.
    last_index = np.flatnonzero(is_drawn & (results[radius_name] == chosen[radius_name]))[-1]
    return radius_name, is_drawn & (results["metric"] == results["metric"][last_index])


def _find_least_errors(
    results: dict[str, np.ndarray], radius_name: str, is_drawn: np.ndarray
) -> Floats:
    """Return the distinct row counts, dimensions and radii, and the least error of each."""
    settings = np.column_stack([results[key] for key in ("n_rows", "n_components", radius_name)])
    settings, indices = np.unique(settings[is_drawn], axis=0, return_inverse=True)
    errors = np.full(len(settings), np.inf)
    np.fmin.at(errors, indices.ravel(), results["error"][is_drawn])
    return np.vstack([settings.T, errors])


def _draw_error_markers(
    ax: Axes, stages: Stages, dimensions: Floats, radii: Floats, errors: Floats
) -> None:
    min_error = max(errors.min(), 1e-12)
    norm = LogNorm(min_error, np.clip(errors.max(), 1.1 * min_error, _MAX_ERROR_RATIO * min_error))
    for index, ((name, stage), marker) in enumerate(zip(stages.items(), cycle(_MARKERS))):
        markers = ax.scatter(
            dimensions[stage],
            radii[stage],
            c=np.clip(errors[stage], norm.vmin, norm.vmax),
            s=130 / 2**index,
            marker=marker,
            norm=norm,
            cmap="viridis_r",
            edgecolors="0.3",
            linewidths=0.5,
            label=name,
        )
    ax.set(xscale="log", yscale="log", xlabel="n_components")
    ticks = np.unique(dimensions)
    if len(ticks) > _MAX_TICK_COUNT:
        ticks = np.unique(np.clip(2 ** np.floor(np.log2(ticks)), ticks[0], None))
    ax.set_xticks(ticks, [f"{tick:.0f}" for tick in ticks])
    ax.set_xticks([], minor=True)
    ax.margins(0.08)
    _set_decimal_labels(ax.yaxis)
    colorbar = ax.figure.colorbar(markers, ax=ax, label=_ERROR_LABEL, extend="max")
    colorbar.set_ticks(norm.inverse(np.linspace(0, 1, 5)).tolist())
    colorbar.ax.yaxis.set_major_formatter("{x:.3g}")
    colorbar.minorticks_off()


def _annotate_curves(ax: Axes, radius_name: str, chosen_radius: float, error_label: str) -> None:
    ax.axvline(chosen_radius, color="red", linestyle=":", label=f"chosen: {chosen_radius:.4g}")
    ax.set(xscale="log", xlabel=radius_name, ylabel=error_label)
    _set_decimal_labels(ax.xaxis)
    ax.legend()


class _DecimalLogFormatter(LogFormatter):
    """Labels the ticks that `LogFormatter` would, in decimal notation."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def _set_decimal_labels(axis: Axis) -> None:
    axis.set_major_formatter(_DecimalLogFormatter())
    axis.set_minor_formatter(_DecimalLogFormatter(minor_thresholds=(2, 0.4)))
