"""The held-out log-likelihood by which candidate densities are compared."""

from collections.abc import Callable

import numpy as np

from pcakernel_fast._density_estimation.adaptive import find_max_bandwidth, split_into_levels
from pcakernel_fast._density_estimation.coordinates import Coordinates
from pcakernel_fast._density_estimation.domain import Domain
from pcakernel_fast._density_estimation.mixture import Components, KernelMixture
from pcakernel_fast._density_estimation.observations import Observations
from pcakernel_fast._random import make_internal_generator
from pcakernel_fast._training.duplicates import FloatArray, IndexArray
from pcakernel_fast.sums import Kernel, KernelTree, LeftOut

_SEARCH_RTOL = 1e-4
# A point gets a query for each fraction of the total weight this small, to fill its interval.
_MAX_QUERY_WEIGHT = 1 / 512
# Each query's density is raised by this fraction of its nearest-neighbor estimate. That bounds the
# influence of a remote point, and keeps the likelihood of a compact kernel finite.
_FLOOR_FRACTION, _FLOOR_NEIGHBORS = 0.02, 5
_MIN_COVERAGE = 0.01
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def draw_sample(observations: Observations, size: int) -> tuple[Observations, IndexArray]:
    """Return at most `size` observations, weighted to stand for all, and their indices."""
    weights = observations.weights
    if len(weights) <= size:
        return observations, np.arange(len(weights))
    # Priority sampling (Duffield, Lund and Thorup): unbiased totals, and no point drawn twice.
    priorities = weights / (1 - make_internal_generator("density sample").random(len(weights)))
    threshold = np.partition(priorities, -size - 1)[-size - 1]
    indices = np.flatnonzero(priorities > threshold)
    sample = observations.take(indices)
    return sample._replace(weights=np.maximum(sample.weights, threshold)), indices


class Validator:
    """Evaluates mixtures of `observations` at held-out queries.

    The queries are the points of `sample`, which are `observations.take(indices)` reweighted.
    """

    def __init__(
        self,
        observations: Observations,
        sample: Observations,
        indices: IndexArray,
        coordinates: Coordinates,
        domain: Domain | None,
        kernel: Kernel,
        n_threads: int | None,
    ) -> None:
        self._points, self._domain = observations.points, domain
        self._kernel, self._n_threads = kernel, n_threads
        count, dim = observations.points.shape
        labels = np.arange(count) if observations.groups is None else observations.groups
        held_out = observations.weights - observations.retained
        retaining = np.flatnonzero(observations.retained)
        # The retained weights are components of their own, with a label that no query has.
        self._owners = np.append(np.arange(count), retaining)
        self._labels = np.append(labels, np.full(len(retaining), labels.max() + 1))
        self._weights = np.append(held_out, observations.retained[retaining])

        fractions = sample.weights / sample.weights.sum()
        repeats = np.ceil(fractions / _MAX_QUERY_WEIGHT - 1e-6).clip(1).astype(np.intp)
        sources = np.repeat(np.arange(len(indices)), repeats)
        self.query_owners, self.query_weights = indices[sources], (fractions / repeats)[sources]
        self._query_labels = labels[self.query_owners]
        # An additive recurrence fills the intervals more evenly than random offsets do.
        increments = _GOLDEN_RATIO ** (1 + np.arange(dim) / dim)
        offsets = np.outer(np.arange(len(sources)), increments) % 1
        self.queries = sample.points[sources] + (offsets - 0.5) * sample.resolutions[sources]
        self.size = sample.compute_effective_size(by_group=False)
        remaining = 1 - np.bincount(labels, held_out) / observations.weights.sum()
        self._log_remaining = np.log(np.maximum(remaining[self._query_labels], 1e-12))
        self._log_floors = _compute_log_floors(sample, coordinates, n_threads)[sources]

    def prepare(
        self, coordinates: Coordinates, levels: FloatArray | None, bandwidth: float
    ) -> Callable[..., FloatArray]:
        """Return the function from a bandwidth near `bandwidth` to each query's log density.

        `levels` has the log2 of each observation's bandwidth factor. The function also takes
        offsets to add to the queries.
        """
        components = Components(np.arange(len(self._owners)), self._weights, None)
        if levels is not None:
            max_factor = find_max_bandwidth(coordinates, self._domain) / bandwidth
            dim = self._points.shape[1]
            components = split_into_levels(components, levels[self._owners], dim, max_factor)
        labels = self._labels[components.owners], self._query_labels
        mixture = KernelMixture(
            self._points,
            components._replace(owners=self._owners[components.owners]),
            coordinates,
            self._domain,
            self._kernel,
            _SEARCH_RTOL,
            self._n_threads,
        )

        def compute_log_densities(
            bandwidth: float, offsets: FloatArray | float = 0.0
        ) -> FloatArray:
            queries = self.queries + offsets
            if self._domain is not None:
                queries = self._domain.fold(queries)
            log_densities = mixture.compute_log_density(queries, bandwidth, self._n_threads, labels)
            return np.logaddexp(log_densities - self._log_remaining, self._log_floors)

        return compute_log_densities

    def covers_queries(self, log_densities: FloatArray) -> bool:
        """Return whether the density is more than a negligible part of the floor at every query."""
        return bool((log_densities - self._log_floors > _MIN_COVERAGE).all())

    def compute_mean(self, values: FloatArray) -> float:
        """Return the weighted mean of one value for each query."""
        return float((values * self.query_weights).sum())

    def compute_lower_bound(self, differences: FloatArray, error_count: float) -> float:
        """Return the mean of `differences` less `error_count` standard errors."""
        mean = self.compute_mean(differences)
        return mean - error_count * np.sqrt(
            self.compute_mean((differences - mean) ** 2) / self.size
        )


def _compute_log_floors(
    sample: Observations, coordinates: Coordinates, n_threads: int | None
) -> FloatArray:
    count, dim = sample.points.shape
    tree = KernelTree(coordinates.transform(sample.points), n_threads=n_threads)
    distances, neighbors = tree.nearest(LeftOut(groups=sample.groups), min(_FLOOR_NEIGHBORS, count))
    radii = distances.max(axis=1, where=neighbors >= 0, initial=0)
    fractions = sample.weights[neighbors].sum(axis=1, where=neighbors >= 0) / sample.weights.sum()
    # A ball smaller than the resolution would see the concentration that rounding causes.
    radii = np.maximum(radii, (sample.resolutions / coordinates.compute_extents()).max(axis=1))
    with np.errstate(divide="ignore"):  # A group may leave no neighbor.
        return (
            np.log(_FLOOR_FRACTION * fractions)
            - dim * np.log(radii)
            - Kernel("naive").log_normalizer(dim)
            + coordinates.compute_log_determinant()
        )
