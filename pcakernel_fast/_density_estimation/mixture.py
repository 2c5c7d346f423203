"""A weighted mixture of kernels: its log density and its random draws."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcakernel_fast._density_estimation.coordinates import Coordinates
from pcakernel_fast._density_estimation.domain import Domain
from pcakernel_fast._training.duplicates import FloatArray, IndexArray
from pcakernel_fast.sums import Kernel, KernelTree
from pcakernel_fast.sums.queries import Queries, check_bandwidth

# Images of one query that a kernel may cover.
_MAX_IMAGES = 1_000_000
# Distances, in bandwidths, at which a kernel's tail is examined. Every kernel is 0 at the last.
_TAIL_GRID = np.geomspace(1, 1024, 161)


class Components(NamedTuple):
    """The kernels of a mixture. Each belongs to one point, and a point may have several.

    Without `factors`, the first kernels are those of the points, in order.
    """

    owners: IndexArray  # the index of each kernel's point
    weights: FloatArray
    factors: FloatArray | None  # each kernel's bandwidth over the mixture's; None if all are 1


def find_cutoff_radius(kernel: Kernel, tolerance: float) -> float:
    """Return a distance, in bandwidths, beyond which `kernel` is at most `tolerance`."""
    return 1.0 if kernel.compact else float(_TAIL_GRID[np.argmax(kernel(_TAIL_GRID) <= tolerance)])


class KernelMixture:
    """Kernels at `points`, which lie in `domain`. Each method takes the bandwidth."""

    def __init__(
        self,
        points: FloatArray,
        components: Components,
        coordinates: Coordinates,
        domain: Domain | None,
        kernel: Kernel,
        rtol: float,
        n_threads: int | None,
    ) -> None:
        self.points, self.components, self.coordinates = points, components, coordinates
        self.domain, self.kernel, self.rtol, self.n_threads = domain, kernel, rtol, n_threads
        self.dim = points.shape[1]
        self._heights, factors = components.weights, components.factors
        if factors is not None:
            self._heights = self._heights / factors**self.dim
        centers = coordinates.transform(points)
        if len(components.owners) > len(points) or factors is not None:
            centers = centers.take(components.owners, axis=0)
        self._tree = KernelTree(
            centers,
            None if (self._heights == 1).all() else self._heights,
            point_bandwidths=factors,
            n_threads=n_threads,
        )
        self._log_normalizer = (
            kernel.log_normalizer(self.dim)
            + np.log(components.weights.sum())
            - coordinates.compute_log_determinant()
        )

    @cached_property
    def levels(self) -> tuple[FloatArray, IndexArray]:
        """The distinct bandwidth factors in ascending order, and each component's index in them."""
        if self.components.factors is None:
            return np.ones(1), np.zeros(len(self._heights), dtype=np.intp)
        return np.unique(self.components.factors, return_inverse=True)

    def check_bandwidth(self, bandwidth: float) -> None:
        """Raise the error that any query with `bandwidth` would raise."""
        check_bandwidth(bandwidth, 0, self._tree._points)
        if self.domain is not None:
            self._find_max_order(self.domain, bandwidth)

    def compute_log_density(
        self,
        queries: FloatArray,
        bandwidth: float,
        n_threads: int | None,
        labels: tuple[IndexArray, IndexArray] | None = None,
    ) -> FloatArray:
        """Return the log density at `queries`.

        `labels` holds one label for each component and one for each query. A query omits the
        components that have its label, and the other weights are not normalized again.
        """

        def compute_log_sums(points: FloatArray, indices: IndexArray | slice) -> FloatArray:
            request: Any = self.coordinates.transform(points)
            if labels is not None:
                request = Queries(len(points), request, None, labels[0], labels[1][indices])
            return self._tree.log_sum(
                request, bandwidth, kernel=self.kernel, rtol=self.rtol, n_threads=n_threads
            )

        log_volume = self._log_normalizer + self.dim * np.log(bandwidth)
        if self.domain is None:
            return compute_log_sums(queries, slice(None)) - log_volume

        max_order = self._find_max_order(self.domain, bandwidth)
        inside = np.flatnonzero(self.domain.contains(queries))
        points = self.domain.fold(queries[inside])
        log_sums = compute_log_sums(points, inside)
        radii = bandwidth * self._find_image_radii(log_sums)
        scales = self.coordinates.compute_distance_scales()
        for owners, images in self.domain.generate_images(points, radii, scales, max_order):
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            terms = np.logaddexp.reduceat(compute_log_sums(images, inside[owners]), starts)
            log_sums[owners[starts]] = np.logaddexp(log_sums[owners[starts]], terms)
        log_density = np.full(len(queries), -np.inf)
        log_density[inside] = log_sums - log_volume
        return log_density

    def _find_max_order(self, domain: Domain, bandwidth: float) -> FloatArray:
        """Return, for each column, the order of the last image that the widest kernel covers."""
        radius = bandwidth * self.levels[0][-1] * find_cutoff_radius(self.kernel, self.rtol)
        spans = radius * self.coordinates.compute_extents() / domain.widths
        is_closed = np.isfinite(domain.lower) | np.isfinite(domain.upper)
        if np.log(2 * spans + 1 + is_closed).sum() > np.log(_MAX_IMAGES):
            raise ValueError(
                f"bandwidth={bandwidth:.3g} is too wide for bounds or period: a kernel would cross "
                f"the edges more than {_MAX_IMAGES:,} times; lower bandwidth or limit fewer columns"
            )
        return np.floor(spans) + 2

    def _find_image_radii(self, log_sums: FloatArray) -> FloatArray:
        """Return the distance from the domain, in bandwidths, of the last image that counts."""
        factors, level_indices = self.levels
        if self.kernel.compact:
            return np.full(len(log_sums), factors[-1])
        radii = np.unique(np.outer(factors, _TAIL_GRID))
        heights = np.bincount(level_indices, self._heights)
        upper_bounds = (self.kernel(radii[:, None] / factors) * heights).sum(axis=1)
        tolerances = self.rtol / 4 * np.exp(log_sums)
        # A tolerance that underflowed to 0 gets every image up to the maximum order.
        indices = np.searchsorted(-upper_bounds, -tolerances, side="right")
        return np.append(radii, 1e100 * radii[-1])[indices]

    def draw_samples(self, count: int, bandwidth: float, rng: np.random.Generator) -> FloatArray:
        """Return `count` independent draws."""
        owners, weights, factors = self.components
        chosen = rng.choice(len(weights), count, p=weights / weights.sum())
        directions = rng.standard_normal((count, self.dim))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        radii = bandwidth * self.kernel.sample_radii(self.dim, count, rng)
        if factors is not None:
            radii *= factors[chosen]
        offsets = self.coordinates.invert_offsets(radii[:, None] * directions)
        samples = self.points[owners[chosen]] + offsets
        return samples if self.domain is None else self.domain.fold(samples)
