"""The linear map that gives the kernels their shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcakernel_fast._training.duplicates import FloatArray, select_evenly


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The affine map (x - origin) @ matrix, after which the kernels are radial."""

    origin: FloatArray
    matrix: FloatArray  # square, or 1-D for a diagonal matrix

    @classmethod
    def make_centered(cls, points: FloatArray, matrix: FloatArray) -> Coordinates:
        """Return the map of `matrix`, with an origin among `points` that keeps their digits."""
        identity = cls(np.zeros(len(matrix)), matrix)
        if identity.is_identity:
            return identity
        return cls(np.median(points[select_evenly(len(points), 1001)], axis=0), matrix)

    @cached_property
    def is_identity(self) -> bool:
        """Whether the map changes nothing."""
        return self.matrix.ndim == 1 and not self.origin.any() and bool((self.matrix == 1).all())

    def transform(self, points: FloatArray) -> FloatArray:
        """Return the points in these coordinates, which may be `points` itself."""
        if self.is_identity:
            return points
        if self.matrix.ndim == 1:
            return (points - self.origin) * self.matrix
        return np.einsum("ij,jk->ik", points - self.origin, self.matrix)

    def invert_offsets(self, offsets: FloatArray) -> FloatArray:
        """Return the offsets between points, given the offsets in these coordinates."""
        if self.matrix.ndim == 1:
            return offsets / self.matrix
        return np.einsum("ij,jk->ik", offsets, np.linalg.inv(self.matrix))

    def compute_log_determinant(self) -> float:
        """Return the log of the factor by which the map multiplies volumes."""
        if self.matrix.ndim == 1:
            return float(np.log(np.abs(self.matrix)).sum())
        return float(np.linalg.slogdet(self.matrix)[1])

    def compute_extents(self) -> FloatArray:
        """Return the half-width of the unit ball along each column."""
        if self.matrix.ndim == 1:
            return 1 / np.abs(self.matrix)
        return np.asarray(np.hypot.reduce(np.linalg.inv(self.matrix), axis=0))

    def compute_distance_scales(self) -> FloatArray:
        """Return s such that the norm of `offset * s` is a lower bound on an offset's length."""
        extents = self.compute_extents()
        if self.matrix.ndim == 1:
            return 1 / extents
        return np.linalg.norm(extents[:, None] * self.matrix, -2) / extents

    def compose_power(
        self, vectors: FloatArray, weights: FloatArray, power: float, min_ratio: float
    ) -> Coordinates:
        """Return this map followed by a power of the second moment matrix of `vectors`.

        Eigenvalues are raised to `min_ratio` times the largest, and the determinant is kept.
        """
        values, axes = np.linalg.eigh(np.einsum("i,ij,ik->jk", weights, vectors, vectors))
        ratios = values / (float(values[-1]) or 1)
        scales = normalize_scales(ratios.clip(min=min_ratio) ** power)
        matrix = self.matrix if self.matrix.ndim == 2 else np.diag(self.matrix)
        return Coordinates(self.origin, matrix @ (axes * scales) @ axes.T)


def normalize_scales(scales: FloatArray) -> FloatArray:
    """Return `scales` over their geometric mean."""
    log_scales = np.log(scales)
    return np.exp(log_scales - log_scales.mean())
