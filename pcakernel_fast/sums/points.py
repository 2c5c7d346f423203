"""Validates points, periods and point bandwidths, and builds the engine's geometry."""

import math
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine.tree import (
    MAX_MAGNITUDE,
    Geometry,
    Tree,
    compute_max_magnitude,
    wrap_points,
)
from pcakernel_fast._validation import as_finite_array, as_real_array

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]

# Coordinates are scaled to between this and its inverse where possible, so that the squares of
# their differences neither underflow nor leave too little range for queries and bandwidths.
_MIN_TYPICAL_MAGNITUDE = 1e-70
# With point bandwidths, the order of the points is tuned for balls of this many points.
_TYPICAL_NEIGHBOR_COUNT = 1000
_DISTANCE_SAMPLE_SIZE = 96
# Ordering so many points in so few dimensions takes far longer than a copy, which is all that a
# Gauss transform needs.
_MIN_DEFERRED_COUNT = 250_000
_MAX_DEFERRED_DIM = 3


def check_magnitude(magnitude: float, limit: float, name: str) -> None:
    """Reject an array by its largest magnitude, which is infinite if any value is not finite."""
    if magnitude == math.inf:
        raise ValueError(f"{name} contains NaN or infinity")
    if magnitude > limit:
        raise ValueError(
            f"{name} holds a value of size {magnitude:.3g}, but squared distances overflow "
            f"beyond {limit:.3g}: rescale the data"
        )


def check_lengths(values: Floats, minimum: float, maximum: float, name: str) -> None:
    """Reject lengths that are not positive, or whose squares would underflow or overflow."""
    for value in (values.min(), values.max()) if values.size else ():
        if not 0 < value < np.inf:
            raise ValueError(f"{name} must be positive and finite, got {value}")
        if not minimum <= value <= maximum:
            raise ValueError(
                f"{name} must lie between {minimum:.3g} and {maximum:.3g} for these points, or "
                f"its square would underflow or overflow; got {value}"
            )


def check_period(period: Any, dim: int) -> Floats | None:
    """Return a new array with the period of each of `dim` axes, or None if none is periodic."""
    if period is None:
        return None
    periods = as_real_array(period, "period")
    if periods.shape not in ((), (dim,)):
        raise ValueError(
            f"period must be a number, or one for each of the {dim} axes, "
            f"got the shape {periods.shape}"
        )
    if not (periods > 0).all():
        raise ValueError(f"period must be positive, or inf for an open axis, got {periods.min()}")
    return np.full(dim, periods) if (periods < np.inf).any() else None


def _choose_scale(points: Floats, magnitude: float) -> float:
    """Return a power of two that enlarges tiny coordinates: 1 for all ordinary data."""
    sample = sorted(abs(x) for x in points.ravel()[:: points.size // 15 + 1].tolist() if x)
    typical = sample[len(sample) // 2] if sample else magnitude
    if typical == 0 or typical >= _MIN_TYPICAL_MAGNITUDE:
        return 1.0
    factor = min(_MIN_TYPICAL_MAGNITUDE / typical, 1 / _MIN_TYPICAL_MAGNITUDE / magnitude)
    return 2.0 ** max(0, int(math.log2(factor)))


def _estimate_point_radii(points: Floats, bandwidths: Floats) -> Floats:
    """Return the radii that `bandwidths` would give at a typical h.

    As one more coordinate for ordering, they keep the bandwidths within a node similar. Pruning
    uses a node's largest bandwidth, so that affects speed only.
    """
    sample = points[:: len(points) // _DISTANCE_SAMPLE_SIZE + 1, :16]
    distances = np.abs(sample[:, None] - sample).max(axis=2)
    distances = np.sort(distances[distances > 0]) if distances.any() else np.ones(1)
    fraction = min(max(_TYPICAL_NEIGHBOR_COUNT / len(points), 0.01), 0.3)
    # The factor 2 minimises the pairs visited, for bandwidths that are independent of location.
    radius = 2 * distances[int(fraction * len(distances))]
    return np.minimum(bandwidths * (radius / bandwidths.mean()), MAX_MAGNITUDE)


class Points:
    """The geometry that trees with different weights share.

    With ``deferral="borrow"`` it is built on first use, from `points`, which must not change.
    With "auto" it is built from a copy on first use if that may save time, and else at once.
    """

    def __init__(
        self,
        points: Any,
        n_threads: int,
        *,
        period: Any = None,
        point_bandwidths: Any = None,
        scale: float | None = None,
        is_ordered: bool = True,
        deferral: Literal["auto", "borrow", "never"] = "auto",
    ) -> None:
        array = as_real_array(points, "points", exact=True)
        if array.ndim == 1:
            array = array[:, np.newaxis]
        if array.ndim != 2 or array.size == 0:
            raise ValueError(
                f"points must have the shape (n,) or (n, D), with at least one row and one "
                f"column, got {np.shape(points)}"
            )
        magnitude = compute_max_magnitude(array, n_threads)
        if magnitude == math.inf:
            as_finite_array(points, "points")  # Raises, and names a frame's column.
        check_magnitude(magnitude, MAX_MAGNITUDE / (scale or 1), "points")
        self.count, self.dim = array.shape
        self.scale = scale or _choose_scale(array, magnitude)
        self.max_coordinate = MAX_MAGNITUDE / self.scale

        self.period = check_period(period, self.dim)
        if self.period is not None:
            self._check_lengths(self.period[self.period < np.inf], "period")

        self.point_bandwidths, self.bandwidth_unit = None, 1.0
        if point_bandwidths is not None:
            self.point_bandwidths = self._check_point_bandwidths(point_bandwidths)
            # In this unit all are at least 1, so dividing a distance by them cannot overflow.
            self.bandwidth_unit = 2.0 ** (math.frexp(self.point_bandwidths.min())[1] - 1)
        self.min_bandwidth = max(1 / MAX_MAGNITUDE / (self.scale * self.bandwidth_unit), 5e-324)
        self.max_bandwidth = MAX_MAGNITUDE / (self.scale * self.bandwidth_unit)

        self._magnitude, self._is_ordered, self._n_threads = magnitude, is_ordered, n_threads
        self.is_borrowed = deferral == "borrow"
        self.is_deferred = self.is_borrowed or (
            deferral == "auto"
            and self.count >= _MIN_DEFERRED_COUNT
            and self.dim <= _MAX_DEFERRED_DIM
        )
        self._coordinates = None
        if self.is_deferred or self.period is not None:
            self._coordinates = array if self.is_borrowed else array.copy()
        if not self.is_deferred:
            self.geometry = self._build_geometry(array)

    @cached_property
    def geometry(self) -> Geometry:
        """The engine's ordered and bounded points."""
        return self._build_geometry(self.get_coordinates())

    def _build_geometry(self, array: Floats) -> Geometry:
        if self.period is not None:
            array = wrap_points(array, self.period)
        keys, factors, magnitude = array, None, self._magnitude
        if self.point_bandwidths is not None:
            factors = self.point_bandwidths / self.bandwidth_unit
            radii = _estimate_point_radii(array, factors)
            keys, magnitude = np.column_stack([array, radii]), max(magnitude, radii.max())
        return Geometry(
            array,
            keys if self._is_ordered else None,
            magnitude,
            self.scale,
            self.period,
            factors,
            self.bandwidth_unit,
            self._n_threads,
        )

    def _check_lengths(self, values: Floats, name: str) -> None:
        check_lengths(values, 1 / MAX_MAGNITUDE / self.scale, self.max_coordinate, name)

    def _check_point_bandwidths(self, point_bandwidths: Any) -> Floats:
        values = as_real_array(point_bandwidths, "point_bandwidths").copy()
        if values.shape != (self.count,):
            raise ValueError(
                f"point_bandwidths must have the shape ({self.count},), one for each point, "
                f"got {values.shape}"
            )
        self._check_lengths(values, "point_bandwidths")
        if values.max() / MAX_MAGNITUDE > values.min():
            raise ValueError(
                f"point_bandwidths range from {values.min():.3g} to {values.max():.3g}, but their "
                f"ratio must be at most {MAX_MAGNITUDE:.3g}"
            )
        return values

    @cached_property
    def positions(self) -> Indices:
        """The position of each row in the tree."""
        positions = np.empty(self.count, np.int64)
        positions[self.geometry.order] = np.arange(self.count)
        return positions

    @cached_property
    def unweighted_tree(self) -> Tree:
        """The engine's tree with unit weights."""
        return Tree(self.geometry, None, 1)

    @cached_property
    def sorted_coordinates(self) -> Floats:
        """In one dimension, the ascending coordinates in the tree's scale."""
        return np.sort(self.geometry.gather_points(np.arange(self.count)).ravel()) * self.scale

    def get_coordinates(self) -> Floats:
        """Return all coordinates as they were given. The caller must not change them."""
        return self.gather_rows() if self._coordinates is None else self._coordinates

    def gather_rows(self, rows: Indices | slice = slice(None)) -> Floats:
        """Return a copy of these rows' coordinates, as they were given."""
        if self._coordinates is None:
            return self.geometry.gather_points(self.positions[rows])
        if isinstance(rows, slice):
            return self._coordinates[rows].copy()
        return self._coordinates.take(rows, axis=0)

    def select_rows(self, rows: Indices, n_threads: int) -> Points:
        """Return the geometry of some rows, in the same scale."""
        return Points(
            self.gather_rows(rows),
            n_threads,
            period=self.period,
            point_bandwidths=None if self.point_bandwidths is None else self.point_bandwidths[rows],
            scale=self.scale,
            deferral="never",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        build = partial(
            Points, period=self.period, point_bandwidths=self.point_bandwidths, scale=self.scale
        )
        return build, (self.gather_rows(), 1)
