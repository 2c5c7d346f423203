"""The coordinates in which a model is drawn: its one or two columns, or two of its scores."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from pcakernel_fast._random import make_internal_generator
from pcakernel_fast._validation import check_positive_int
from pcakernel_fast.plot.arguments import LITERAL_TEXT, split_pipeline

type Floats = NDArray[np.float64]

_MAX_MARKER_COUNT = 500
_MAX_RESOLUTION = 2000
# Quantiles bound the axes, so that a few extreme rows do not compress the others.
_RANGE_LEVELS = (0.002, 0.998)
_MARGIN_FRACTION = 0.1


class Plane:
    """A regular grid over one or two coordinates, and a sample of the training rows.

    Attributes
    ----------
    has_columns : bool
        Whether the coordinates are input columns. Otherwise they are scores.
    preprocessor : Pipeline or None
        Maps the coordinates to the model's input, if they are the columns of a pipeline.
    queries : ndarray
        The grid points, with the other coordinates at their medians.
    targets : ndarray or None
        Those of the sampled rows.
    """

    def __init__(self, estimator: Any, components: Any, resolution: int) -> None:
        preprocessor, model = split_pipeline(estimator)
        scores, targets, rows = model._get_plot_sample()
        self.has_columns, self.preprocessor = rows is not None, None
        points = scores if rows is None else rows
        source = model
        if rows is not None and (original := _invert_rows(preprocessor, rows)) is not None:
            self.preprocessor = source = preprocessor
            points = original

        dimension = points.shape[1]
        self.is_line = dimension == 1
        pair = _check_components(components, max(dimension, 2))
        shown = [0] if self.is_line else pair
        if not 2 <= check_positive_int(resolution, "resolution") <= _MAX_RESOLUTION:
            raise ValueError(f"resolution must be from 2 to {_MAX_RESOLUTION}, got {resolution}")
        # A preprocessor may be undefined beyond the training range.
        margin = _MARGIN_FRACTION if self.preprocessor is None else 0
        self.ticks = [_compute_ticks(points[:, index], margin, resolution) for index in shown]
        self.queries = np.tile(np.nanmedian(points, axis=0), (resolution ** len(shown), 1))
        self.queries[:, shown] = np.reshape(np.meshgrid(*self.ticks), (len(shown), -1)).T

        sample = make_internal_generator("plot markers").permutation(len(points))
        sample = sample[:_MAX_MARKER_COUNT]
        self._markers = points[sample][:, shown].T
        self.targets: Any = None if targets is None else targets[sample]

        is_input = self.has_columns or (model.projector_ is None and model.metric_ is None)
        noun = "feature" if is_input else "score"
        names = getattr(source, "feature_names_in_", None) if is_input else None
        self._labels = [f"{noun} {index + 1}" if names is None else names[index] for index in shown]
        self._title = f"other {noun}s at their medians" if dimension > 2 else ""

    def evaluate(self, method: Callable[[Any], Any], rows: Any = slice(None)) -> Any:
        """Call a method of the model that takes X, at the selected grid points of columns."""
        queries = self.queries[rows]
        with _ignore_missing_names():
            return method(self.preprocessor.transform(queries) if self.preprocessor else queries)

    def draw_line(self, ax: Axes, values: Floats, observed: Floats | float, label: str) -> None:
        """Draw `values` as a curve, over markers at the heights `observed`."""
        ax.scatter(*np.broadcast_arrays(self._markers[0], observed), s=8, color="0.6", linewidths=0)
        ax.plot(self.ticks[0], values, color="C0")
        ax.set(xlim=self.ticks[0][[0, -1]], ylabel=label)
        ax.set_xlabel(self._labels[0], **LITERAL_TEXT)

    def draw_map(self, ax: Axes, values: Floats, observed: Floats | None, **style: Any) -> QuadMesh:
        """Draw `values` as colors, under markers in the colors of `observed`."""
        x, y = self.ticks
        mesh = ax.pcolormesh(x, y, values.reshape(len(y), len(x)), rasterized=True, **style)
        if observed is None:
            ax.scatter(*self._markers, s=3, color="0.2", linewidths=0)
        else:
            colors = mesh.to_rgba(observed)
            ax.scatter(*self._markers, s=12, color=colors, edgecolors="white", linewidths=0.4)
        ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
        ax.set_xlabel(self._labels[0], **LITERAL_TEXT)
        ax.set_ylabel(self._labels[1], **LITERAL_TEXT)
        if self._title:
            ax.set_title(self._title, fontsize="small", loc="right")
        return mesh


def is_index(value: Any, size: int) -> bool:
    """Return whether `value` is an integer from 0 to `size - 1`."""
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < size


def compute_range(values: Floats) -> Floats:
    """Return the range of `values` without the few most extreme ones."""
    return np.nanquantile(values, _RANGE_LEVELS, method="nearest")


def _check_components(components: Any, dimension: int) -> list[int]:
    pair = list(components) if np.iterable(components) else []
    if (
        len(pair) != 2
        or not all(is_index(index, dimension) for index in pair)
        or pair[0] == pair[1]
    ):
        raise ValueError(
            f"components must be two different indices below {dimension}, got {components!r}"
        )
    return pair


def _compute_ticks(values: Floats, margin_fraction: float, count: int) -> Floats:
    lower, upper = compute_range(values)
    margin = margin_fraction * (upper - lower) if upper > lower else abs(upper) / 2 or 1
    return np.linspace(lower - margin, upper + margin, count)


def _invert_rows(preprocessor: Pipeline | None, rows: Floats) -> Floats | None:
    """Return the input that `preprocessor` maps to `rows`, or None if it is not invertible."""
    if preprocessor is None or not hasattr(preprocessor, "inverse_transform"):
        return None
    with _ignore_missing_names(), np.errstate(all="ignore"):
        try:
            original = np.asarray(preprocessor.inverse_transform(rows), dtype=float)
            restored = np.asarray(preprocessor.transform(original), dtype=float)
        except ValueError, TypeError:  # Some steps have the method but support it only in part.
            return None
    tolerance = 1e-4 * (np.nanmax(rows, axis=0) - np.nanmin(rows, axis=0))
    is_restored = (np.abs(restored - rows) <= tolerance) | np.isnan(rows)
    is_inverse = original.shape == rows.shape and is_restored.all()
    return original if is_inverse else None


@contextmanager
def _ignore_missing_names() -> Iterator[None]:
    """The grid is an array in the order of the fitted columns, so it needs no names."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield
