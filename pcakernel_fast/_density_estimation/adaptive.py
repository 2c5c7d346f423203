"""A bandwidth for each point: h (f / g)^(-sensitivity / D).

Here f is a pilot estimate of the density at the point, and g its geometric mean. A sensitivity of
1/2 is Abramson's rule in one dimension, and 1 gives every kernel about equally many neighbors.

The bandwidths are restricted to h times powers of 2, so that the fast Gauss transform serves them.
A point divides its weight between the two nearest levels. Rounding to one of them would put a
ripple in the density wherever the level changes. In more dimensions the tree sums the kernels, and
its time is proportional to their number, so each point gets one kernel on a finer scale of levels.
"""

import numpy as np

from pcakernel_fast._density_estimation.coordinates import Coordinates
from pcakernel_fast._density_estimation.domain import Domain
from pcakernel_fast._density_estimation.mixture import Components, KernelMixture
from pcakernel_fast._density_estimation.observations import Observations, Summary
from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast.sums import Kernel, KernelTree, LeftOut

# A pilot kernel's radius is this multiple of the distance to the k-th neighbor, where k is this
# multiple of the root of the sample size. A rougher pilot adds error on smooth densities.
_PILOT_RADIUS_RATIO, _PILOT_NEIGHBOR_RATIO = 2.0, 2.0
# The largest |log2| of a bandwidth factor, and of its D-th power.
_MAX_LEVEL, _MAX_VOLUME_LEVEL = 40, 400
# Beyond this dimension a Gauss transform for each level is slower than the tree.
_MAX_SPLIT_DIM, _FINE_LEVEL_STEP = 3, 1 / 8
# A point mass has this standard deviation in units of its resolution, but is at most this many
# levels narrower than the rest of the weight at its point.
_POINT_MASS_WIDTH, _POINT_MASS_LEVELS = 0.4, 4
# The sparsest observations, up to this count and this fraction of the weight, move a little weight
# this many levels up. The tails then follow a power law, and a remote query costs tens of nats.
_TAIL_POINTS, _MAX_TAIL_FRACTION = 16, 0.02
_TAIL_LEVELS = np.arange(2, 11, 2)
_TAIL_FRACTIONS = 4 * 8.0**-_TAIL_LEVELS


class Pilot:
    """A rough density of `sample` whose kernels follow the distances between its points."""

    def __init__(
        self,
        sample: Observations,
        coordinates: Coordinates,
        domain: Domain | None,
        n_threads: int | None,
    ) -> None:
        count, self._dim = sample.points.shape
        tree = KernelTree(coordinates.transform(sample.points), n_threads=n_threads)
        neighbor_count = min(count, round(_PILOT_NEIGHBOR_RATIO * np.sqrt(count)))
        distances = tree.nearest(LeftOut(groups=sample.groups), neighbor_count)[0]
        radii = np.maximum(
            distances.max(axis=1, where=distances < np.inf, initial=0),
            (sample.resolutions / coordinates.compute_extents()).min(axis=1),
        )
        radii = np.minimum(_PILOT_RADIUS_RATIO * radii, 2 * find_max_bandwidth(coordinates, domain))
        self.radius = float(np.median(radii[radii > 0])) if radii.any() else 1.0
        limit = 2.0 ** _get_max_level(self._dim)
        factors = np.clip(np.where(radii > 0, radii / self.radius, 1), 1 / limit, limit)
        components = Components(np.arange(count), sample.weights, factors)
        self._mixture = KernelMixture(
            sample.points, components, coordinates, domain, Kernel("biweight"), 1e-3, n_threads
        )
        self._n_threads = n_threads
        log_density = self._mixture.compute_log_density(sample.points, self.radius, n_threads)
        self._log_mean = np.average(log_density, weights=sample.weights)
        self._log_min = log_density.min()
        self.sample_levels = self._convert_to_levels(log_density)

    def compute_levels(self, points: FloatArray) -> FloatArray:
        """Return the log2 of the bandwidth factor that a sensitivity of 1 gives to each point."""
        return self._convert_to_levels(
            self._mixture.compute_log_density(points, self.radius, self._n_threads)
        )

    def _convert_to_levels(self, log_density: FloatArray) -> FloatArray:
        return (self._log_mean - np.maximum(log_density, self._log_min)) / (self._dim * np.log(2))


def _get_max_level(dim: int) -> int:
    return min(_MAX_LEVEL, _MAX_VOLUME_LEVEL // dim)


def find_max_bandwidth(coordinates: Coordinates, domain: Domain | None) -> float:
    """Return the bandwidth that is half of the narrowest interval of `domain`."""
    if domain is None:
        return np.inf
    return float((domain.widths / coordinates.compute_extents()).min() / 2)


def split_into_levels(
    components: Components, levels: FloatArray, dim: int, max_factor: float
) -> Components:
    """Return `components` with bandwidth factors that stand for 2**`levels`.

    No factor exceeds both 1 and `max_factor`.
    """
    max_level = _get_max_level(dim)
    levels = np.clip(levels, -max_level, np.clip(np.floor(np.log2(max_factor)), 0, max_level))
    if dim > _MAX_SPLIT_DIM:
        is_used = components.weights > 0
        levels = _FINE_LEVEL_STEP * np.round(levels[is_used] / _FINE_LEVEL_STEP)
        return Components(components.owners[is_used], components.weights[is_used], np.exp2(levels))
    # Row 0 is the lower level. Writing in place spares large temporary arrays.
    weights, factors = np.empty((2, len(levels))), np.empty((2, len(levels)))
    levels -= np.floor(levels, out=factors[0])
    np.multiply(levels, components.weights, out=weights[1])
    np.subtract(components.weights, weights[1], out=weights[0])
    np.exp2(factors[0], out=factors[0])
    np.multiply(factors[0], 2, out=factors[1])
    is_used = weights > 0
    owners = np.broadcast_to(components.owners, is_used.shape)[is_used]
    return Components(owners, weights[is_used], factors[is_used])


def build_adaptive_components(
    summary: Summary,
    row_weights: FloatArray,
    levels: FloatArray,
    coordinates: Coordinates,
    deviation: float,
    max_factor: float,
) -> Components:
    """Return the kernels of the rows, given the `levels` of the observations.

    `deviation` is the standard deviation of a kernel of level 0.
    """
    observations, labels = summary.observations, summary.row_labels
    row_levels, mass_fractions = levels[labels], summary.point_mass_fractions[labels]
    weights = row_weights * (1 - mass_fractions)

    mass_rows = np.flatnonzero(mass_fractions)
    resolutions = observations.resolutions[labels[mass_rows]] / coordinates.compute_extents()
    narrowing = _POINT_MASS_WIDTH * resolutions.min(axis=1) / deviation / 2 ** row_levels[mass_rows]
    mass_levels = row_levels[mass_rows] + np.log2(narrowing.clip(2.0**-_POINT_MASS_LEVELS, 1))

    sparsest = np.argsort(-levels.round(6), kind="stable")[:_TAIL_POINTS]
    fractions = np.cumsum(observations.weights[sparsest]) / observations.weights.sum()
    sparsest = sparsest[: 1 + np.count_nonzero(fractions[1:] <= _MAX_TAIL_FRACTION + 1e-9)]
    tail_rows = np.flatnonzero(np.isin(labels, sparsest))
    tail_weights = np.outer(weights[tail_rows], _TAIL_FRACTIONS)
    weights[tail_rows] -= tail_weights.sum(axis=1)
    tail_levels = np.add.outer(2 * np.round(row_levels[tail_rows] / 2), _TAIL_LEVELS)

    components = Components(
        np.r_[np.arange(len(labels)), mass_rows, np.repeat(tail_rows, len(_TAIL_LEVELS))],
        np.r_[weights, (row_weights * mass_fractions)[mass_rows], tail_weights.ravel()],
        None,
    )
    all_levels = np.r_[row_levels, mass_levels, tail_levels.ravel()]
    return split_into_levels(components, all_levels, len(coordinates.origin), max_factor)
