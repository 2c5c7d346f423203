"""Validates weights, and holds them with their points and the engine's tree."""

from functools import cached_property

import numpy as np

from pcakernel_fast._engine.tree import Tree
from pcakernel_fast.sums.points import Floats, Indices, Points


class WeightedPoints:
    """Points with weights of the shape (n,) or (n, k), or None for ones.

    If the points defer their ordering, the tree is built on first use too.
    """

    def __init__(self, points: Points, weights: Floats | None, n_threads: int) -> None:
        self.points, self.is_weighted, self._n_threads = points, weights is not None, n_threads
        self._weights = None
        if weights is not None:
            if weights.ndim not in (1, 2) or len(weights) != points.count or weights.size == 0:
                raise ValueError(
                    f"weights must have the shape ({points.count},) or ({points.count}, k) with "
                    f"k >= 1, got {weights.shape}"
                )
            weights = weights.reshape(points.count, -1)
        if not points.is_deferred:
            self.tree = Tree(points.geometry, weights, n_threads)
            self.abs_totals = self.tree.abs_totals
        elif weights is None:
            self.abs_totals = np.array([float(points.count)])
        else:
            self._weights = weights.copy()
            self.abs_totals = np.einsum("ij->j", np.abs(weights))
        if weights is not None and not sum(self.abs_totals.tolist()) < 1e307:
            raise ValueError(
                "weights are so large that their sum overflows: rescale them"
                if np.isfinite(weights).all()
                else "weights contains NaN or infinity"
            )

    @cached_property
    def tree(self) -> Tree:
        """The engine's tree."""
        tree = Tree(self.points.geometry, self._weights, self._n_threads)
        # Threads that race here must keep the same tree, since the C API holds its address.
        return self.__dict__.setdefault("tree", tree)

    def get_weights(self) -> Floats:
        """Return all weights, with a column axis. The caller must not change them."""
        if not self.is_weighted:
            return np.broadcast_to(1.0, (self.points.count, 1))
        return self.gather_weights() if self._weights is None else self._weights

    def gather_weights(self, rows: Indices | slice = slice(None)) -> Floats:
        """Return a copy of these rows' weights, with a column axis."""
        if self.is_weighted and self._weights is None:
            return self.tree.gather_weights(self.points.positions[rows])
        return self.get_weights()[rows].copy()
