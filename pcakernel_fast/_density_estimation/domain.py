"""The support of a density: an interval for each column, reflecting or periodic.

A density g on the whole space becomes one on the domain by folding: f(x) is the sum of g over all
images of x, and a draw from f is a folded draw from g. So f integrates to 1 for any kernel and
any metric. Image k of a coordinate lies k interval widths from the interval; image 0 is itself.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._training.duplicates import FloatArray, IndexArray
from pcakernel_fast._validation import as_real_array
from pcakernel_fast.sums.points import check_period

# Coordinates of images held at once.
_BLOCK_VALUES = 1 << 21


class Domain(NamedTuple):
    """The edges of each column, infinite where it is open."""

    lower: FloatArray
    upper: FloatArray
    is_periodic: NDArray[np.bool_]

    @property
    def widths(self) -> FloatArray:
        """The length of each column's interval."""
        return self.upper - self.lower

    def contains(self, points: FloatArray) -> NDArray[np.bool_]:
        """Mark the points that satisfy the bounds of every column that is not periodic."""
        return np.all(((self.lower <= points) & (points <= self.upper)) | self.is_periodic, axis=1)

    def fold(self, points: FloatArray) -> FloatArray:
        """Return the image of each point that lies in the domain."""
        folded = points.copy()
        for column, lower, upper, is_periodic in zip(folded.T, *self, strict=True):
            is_outside = (column < lower) | (column > upper)
            values, width = column[is_outside], upper - lower
            if is_periodic:
                values = lower + (values - lower) % width
            elif np.isfinite(width):
                values = upper - np.abs((values - lower) % (2 * width) - width)
            else:
                values = 2 * np.clip(values, lower, upper) - values
            column[is_outside] = np.clip(values, lower, upper)
        return folded

    def generate_images(
        self, points: FloatArray, radii: FloatArray, scales: FloatArray, max_order: FloatArray
    ) -> Iterator[tuple[IndexArray, FloatArray]]:
        """Yield blocks of (ascending indices into `points`, images other than the point itself).

        An image is kept if its offset from the domain, times `scales`, has a norm of at most the
        point's entry of `radii`, and if |k| <= `max_order` in each column.
        """
        candidates = np.flatnonzero(
            (np.minimum(points - self.lower, self.upper - points) * scales).min(axis=1) <= radii
        )
        first, last = self._find_orders(
            points[candidates], radii[candidates, None] / scales, max_order
        )
        value_counts = np.cumsum(np.prod(last - first + 1, axis=1)) * points.shape[1]
        boundaries = np.flatnonzero(np.diff(value_counts // _BLOCK_VALUES)) + 1
        for block in np.split(np.arange(len(candidates)), boundaries):
            owners, images = block, points[candidates[block]]
            slack = radii[candidates[block]] ** 2
            is_original = np.ones(len(block), dtype=bool)
            for axis in np.flatnonzero((last[block] > first[block]).any(axis=0)).tolist():
                counts = (last[:, axis] - first[:, axis] + 1)[owners]
                parents = np.repeat(np.arange(len(owners)), counts)
                starts = np.cumsum(counts) - counts - first[owners, axis]
                orders = np.arange(len(parents)) - starts[parents]
                values = self._map_to_images(images[parents, axis], orders, axis)
                offsets = values - np.clip(values, self.lower[axis], self.upper[axis])
                slack = slack[parents] - (offsets * scales[axis]) ** 2
                is_kept = slack >= 0
                parents, slack = parents[is_kept], slack[is_kept]
                owners, images = owners[parents], images[parents]
                images[:, axis] = values[is_kept]
                is_original = is_original[parents] & (orders[is_kept] == 0)
            if not is_original.all():
                yield candidates[owners[~is_original]], images[~is_original]

    def _find_orders(
        self, points: FloatArray, max_offsets: FloatArray, max_order: FloatArray
    ) -> tuple[IndexArray, IndexArray]:
        """Return the range of k, for each point and column, that covers `max_offsets`."""
        below, above = points - self.lower, self.upper - points
        # Image -1 is a reflection at the lower edge, or a shift that brings the upper edge there.
        nearest = np.where(self.is_periodic, [above, below], [below, above])
        orders = np.minimum(max_offsets // self.widths + 1, max_order) * (nearest <= max_offsets)
        return -orders[0].astype(np.intp), orders[1].astype(np.intp)

    def _map_to_images(self, values: FloatArray, orders: IndexArray, axis: int) -> FloatArray:
        lower, upper = self.lower[axis], self.upper[axis]
        if self.is_periodic[axis]:
            return values + orders * (upper - lower)
        is_odd = orders % 2 == 1
        reflected = 2 * np.where(orders < 0, lower, upper) - values
        width = upper - lower if np.isfinite(upper - lower) else 0.0
        return np.where(is_odd, reflected, values) + (orders - np.sign(orders) * is_odd) * width


def check_domain(bounds: Any, period: Any, column_count: int) -> Domain | None:
    """Return the domain that these parameters describe, or None for the whole space."""
    lower, upper = np.full(column_count, -np.inf), np.full(column_count, np.inf)
    if bounds is not None:
        is_sequence = isinstance(bounds, tuple | list) or getattr(bounds, "ndim", 0) > 0
        if not is_sequence or len(bounds) != 2:
            raise ValueError(f"bounds must be a pair (lower, upper), not {bounds!r}")
        lower, upper = (_check_edge(edge, column_count) for edge in bounds)
        if not (lower < upper).all():
            raise ValueError(f"bounds must have lower < upper in every column, not {bounds!r}")
    is_periodic = np.zeros(column_count, dtype=bool)
    if (periods := check_period(period, column_count)) is not None:
        is_periodic = np.isfinite(periods)
        if (is_periodic & (np.isfinite(lower) | np.isfinite(upper))).any():
            raise ValueError(
                "a column cannot have both bounds and a period: give it infinite bounds, or "
                "a period of inf"
            )
        lower[is_periodic], upper[is_periodic] = 0, periods[is_periodic]
    if np.isinf(lower).all() and np.isinf(upper).all():
        return None
    return Domain(lower, upper, is_periodic)


def _check_edge(values: Any, column_count: int) -> FloatArray:
    array = as_real_array(values, "bounds")
    if array.shape not in ((), (1,), (column_count,)):
        raise ValueError(
            f"bounds needs one number, or one for each of the {column_count} columns of X, "
            f"but an edge has shape {array.shape}"
        )
    return np.full(column_count, array)


def fit_domain(domain: Domain, rows: FloatArray) -> Domain:
    """Check that `rows` satisfy the bounds, and center on 0 each period that they go below 0 in."""
    is_outside = ((rows < domain.lower) | (rows > domain.upper)) & ~domain.is_periodic
    if is_outside.any():
        row, axis = np.argwhere(is_outside)[0]
        raise ValueError(
            f"X has the value {rows[row, axis]} in column {axis}, outside bounds "
            f"[{domain.lower[axis]}, {domain.upper[axis]}]"
        )
    shifts = np.where(domain.is_periodic & (rows < 0).any(axis=0), domain.widths / 2, 0)
    return Domain(domain.lower - shifts, domain.upper - shifts, domain.is_periodic)
