"""The distribution function of a mixture on one column, by quadrature of its density.

Integrating the density itself serves every kernel, bandwidth level and domain alike, in time that
is linear in the points and queries. Panels cover each kernel's support in proportion to its width,
and end at the points where a kernel is not smooth.
"""

import numpy as np

from pcakernel_fast._density_estimation.mixture import KernelMixture, find_cutoff_radius
from pcakernel_fast._training.duplicates import FloatArray

_PANELS_PER_RADIUS, _NODE_COUNT = 16, 6
# Only the heaviest kernels get panel edges of their own. The errors of the others are small, and
# cancel.
_MAX_RESOLVED_KERNELS = 8192
# Panels whose nodes are held at once.
_BLOCK_SIZE = 1 << 18


class DistributionFunction:
    """A table of the integral of `mixture` up to each panel edge."""

    def __init__(self, mixture: KernelMixture, bandwidth: float) -> None:
        self._mixture, self._bandwidth = mixture, bandwidth
        self._edges = _find_panel_edges(mixture, bandwidth)
        integrals = self._integrate(self._edges[:-1], self._edges[1:], mixture.n_threads)
        self._totals = np.append(0, np.cumsum(integrals))

    def evaluate(self, values: FloatArray, n_threads: int | None) -> FloatArray:
        """Return the probability of a value at most each of `values`."""
        edges, totals = self._edges, self._totals
        values = np.clip(values, edges[0], edges[-1])
        panels = np.searchsorted(edges, values, side="right") - 1
        partial = totals[panels] + self._integrate(edges[panels], values, n_threads)
        return np.minimum(partial, totals.take(panels + 1, mode="clip")) / totals[-1]

    def _integrate(self, starts: FloatArray, ends: FloatArray, n_threads: int | None) -> FloatArray:
        nodes, weights = np.polynomial.legendre.leggauss(_NODE_COUNT)
        integrals = (ends - starts) / 2
        for first in range(0, len(starts), _BLOCK_SIZE):
            block = slice(first, first + _BLOCK_SIZE)
            queries = (starts[block, None] + np.outer(integrals[block], nodes + 1)).reshape(-1, 1)
            log_density = self._mixture.compute_log_density(queries, self._bandwidth, n_threads)
            integrals[block] *= (np.exp(log_density).reshape(-1, _NODE_COUNT) * weights).sum(axis=1)
        return integrals


def _find_panel_edges(mixture: KernelMixture, bandwidth: float) -> FloatArray:
    owners, weights, _ = mixture.components
    centers, (factors, level_indices) = mixture.points[owners, 0], mixture.levels
    radii = factors * bandwidth * mixture.coordinates.compute_extents()
    radii *= find_cutoff_radius(mixture.kernel, 1e-15)
    subdivisions = np.arange(_PANELS_PER_RADIUS + 1) / _PANELS_PER_RADIUS
    parts = []
    for index, radius in enumerate(radii):
        cells = np.unique(np.floor(centers[level_indices == index] / radius))
        cells = np.unique(np.add.outer(cells, [-1, 0, 1]))
        parts.append(radius * np.add.outer(cells, subdivisions).ravel())
    if mixture.kernel.name != "gaussian":
        # A complex key merges the kernels of equal center and radius in one sort.
        kernels, indices = np.unique(centers + 1j * radii[level_indices], return_inverse=True)
        kernels = kernels[np.argsort(np.bincount(indices, weights))[-_MAX_RESOLVED_KERNELS:]]
        parts += [kernels.real + side * kernels.imag for side in (-1, 0, 1)]
    edges = np.concatenate(parts)
    if mixture.domain is not None:
        limits = np.r_[mixture.domain.lower, mixture.domain.upper]
        edges = np.append(mixture.domain.fold(edges[:, None]), limits[np.isfinite(limits)])
    return np.unique(edges)
