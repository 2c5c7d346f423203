"""Sums over explicit pairs, for parts of a transform that are too small for a grid."""

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine import gauss_transform as engine
from pcakernel_fast.sums.gauss_transform.grid import Degrees, Floats

# The engine reads whole vectors.
_PADDING = 8


class DirectSum:
    """Sums over all pairs of a query and a point of its group. Groups are 0, 1, ..."""

    def __init__(
        self,
        points: Floats,
        queries: Floats,
        bandwidth: float,
        groups: tuple[NDArray[np.int32], NDArray[np.int32]] | None,
        n_threads: int,
    ) -> None:
        point_groups, query_groups = groups or (
            np.zeros(len(a), np.int32) for a in (points, queries)
        )
        self._order = np.argsort(point_groups)
        self._points = np.zeros((points.shape[1], len(points) + _PADDING))
        self._points[:, :-_PADDING] = points[self._order].T
        sizes = np.bincount(point_groups, minlength=query_groups.max() + 1)
        stops = sizes.cumsum()
        self._ranges = np.column_stack([stops - sizes, stops]).take(query_groups, axis=0)
        self._queries, self._bandwidth, self._n_threads = queries, bandwidth, n_threads
        self.pair_count = int(np.diff(self._ranges).sum())

    def add_sums(self, weights: Floats | None, factors: dict[Degrees, float], out: Floats) -> None:
        """For each item of `factors`, add the sums times the factor to the next row of `out`."""
        padded = np.zeros(self._points.shape[1])
        padded[:-_PADDING] = 1 if weights is None else weights[self._order]
        for (degrees, factor), row in zip(factors.items(), out, strict=True):
            row += factor * engine.sum_directly(
                self._points,
                padded,
                self._queries,
                self._ranges,
                self._bandwidth,
                degrees,
                self._n_threads,
            )
