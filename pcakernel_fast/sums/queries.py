"""Validates queries and bandwidths, and passes the queries to the engine."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._engine.traversal import Batch
from pcakernel_fast._engine.tree import Tree, compute_max_magnitude
from pcakernel_fast._validation import as_finite_array, as_real_array, is_frame
from pcakernel_fast.sums.points import Points, check_lengths, check_magnitude

type Bandwidth = float | NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Queries at a tree's own points, each of which leaves itself out.

    Parameters
    ----------
    rows : array-like of int, optional
        The points to query at. By default all, which is the same as ``queries=None``.
    groups : array-like of int, shape (n,), optional
        With groups, a query leaves out every point of its own group.
    """

    rows: ArrayLike | None = None
    groups: ArrayLike | None = None


class Queries(NamedTuple):
    """Validated queries: `coordinates`, or else the points in `rows` (all, if None)."""

    size: int
    coordinates: NDArray[np.float64] | None = None
    rows: NDArray[np.int64] | None = None
    # A query leaves out the points that have its label. Without labels, a point leaves out itself.
    point_labels: NDArray[np.int64] | None = None
    labels: NDArray[np.int64] | None = None

    def take(self, indices: NDArray[np.int64]) -> Queries:
        """Return the queries at `indices`."""
        labels = None if self.labels is None else self.labels[indices]
        if self.coordinates is not None:
            return Queries(len(indices), self.coordinates[indices], None, self.point_labels, labels)
        rows = indices if self.rows is None else self.rows[indices]
        return Queries(len(indices), None, rows, self.point_labels, labels)

    def to_coordinates(self, points: Points) -> Queries:
        """Return the same queries as coordinates, with labels for the points that they exclude."""
        if self.coordinates is not None:
            return self
        rows = np.arange(points.count) if self.rows is None else self.rows
        if self.point_labels is None:
            return Queries(self.size, points.gather_rows(rows), None, np.arange(points.count), rows)
        return self._replace(coordinates=points.gather_rows(rows), rows=None)


def _as_integers(values: ArrayLike, name: str) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a 1-D array of integers")
    return array.astype(np.int64)


def _check_left_out(left_out: LeftOut, n_points: int) -> Queries:
    rows = None if left_out.rows is None else _as_integers(left_out.rows, "rows")
    if rows is not None and rows.size and not 0 <= rows.min() <= rows.max() < n_points:
        raise ValueError(f"rows must lie between 0 and {n_points - 1}")
    size = n_points if rows is None else len(rows)
    if left_out.groups is None:
        return Queries(size, None, rows)
    groups = _as_integers(left_out.groups, "groups")
    if len(groups) != n_points:
        raise ValueError(f"groups must have {n_points} entries, one a point, got {len(groups)}")
    return Queries(size, None, rows, groups, groups if rows is None else groups[rows])


def check_queries(queries: Any, points: Points) -> Queries:
    """Check the queries' type and shape. Their values are checked in `create_batch`."""
    if type(queries) is Queries:
        return queries
    if queries is None or type(queries) is LeftOut:
        return _check_left_out(queries or LeftOut(), points.count)
    # For a frame the values are checked here, where an error can still name the column.
    convert = as_finite_array if is_frame(queries) else as_real_array
    array = convert(queries, "queries", exact=True)
    if array.ndim < 2 and (points.dim == 1 or array.size in (0, points.dim)):
        array = array.reshape(-1, points.dim)
    if array.ndim != 2 or array.shape[1] != points.dim:
        raise ValueError(
            f"queries must have the shape (m, {points.dim}), as wide as the points, "
            f"got {array.shape}"
        )
    return Queries(len(array), array)


def check_bandwidth(bandwidth: Any, n_queries: int, points: Points) -> Bandwidth:
    """Return one bandwidth as a float, or one for each query as an array."""
    if isinstance(bandwidth, float) and points.min_bandwidth <= bandwidth <= points.max_bandwidth:
        return bandwidth
    values = as_real_array(bandwidth, "bandwidth")
    if values.shape not in ((), (n_queries,)):
        raise ValueError(
            f"bandwidth must be a number, or one for each of the {n_queries} queries, "
            f"got the shape {values.shape}"
        )
    check_lengths(values, points.min_bandwidth, points.max_bandwidth, "bandwidth")
    return values if values.ndim else float(values)


def check_query_values(queries: Queries, points: Points, n_threads: int) -> None:
    """Reject the coordinates that `create_batch` would, without ordering them."""
    if queries.coordinates is not None:
        magnitude = compute_max_magnitude(queries.coordinates, n_threads)
        check_magnitude(magnitude, points.max_coordinate, "queries")


def create_batch(tree: Tree, points: Points, queries: Queries, n_threads: Any) -> Batch:
    """Pass the queries to the engine, which orders them in space."""
    # One query runs on one thread, and counting the cores would be much of its time.
    is_single = queries.size == 1 and n_threads is None
    batch = Batch(tree, 1 if is_single else resolve_threads(n_threads))
    if queries.coordinates is not None:
        check_magnitude(batch.set_queries(queries.coordinates), points.max_coordinate, "queries")
    elif queries.rows is None:
        batch.set_left_out(points.geometry.order, None)
    else:
        positions = points.positions[queries.rows]
        order = np.argsort(positions, kind="stable").astype(np.int64, copy=False)
        batch.set_left_out(order, positions[order])
    if queries.point_labels is not None and queries.labels is not None:
        batch.set_labels(queries.point_labels, queries.labels)
    return batch
