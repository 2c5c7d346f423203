"""A fitted density: a kernel mixture, its bandwidth, and its relation to the training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcakernel_fast._density_estimation.coordinates import Coordinates
from pcakernel_fast._density_estimation.distribution import DistributionFunction
from pcakernel_fast._density_estimation.domain import Domain
from pcakernel_fast._density_estimation.mixture import Components, KernelMixture
from pcakernel_fast._serialization import State
from pcakernel_fast._training.duplicates import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class DensityModel:
    """The points of `mixture` are the training rows of positive weight."""

    mixture: KernelMixture
    bandwidth: float
    groups: IndexArray | None  # as the caller gave them
    removed_rows: IndexArray  # the rows of weight 0
    removed_points: FloatArray

    def compute_log_density(self, points: FloatArray, n_threads: int | None) -> FloatArray:
        """Return the log density at `points`."""
        return self.mixture.compute_log_density(points, self.bandwidth, n_threads)

    def compute_held_out_log_density(self, n_threads: int | None) -> FloatArray:
        """Return the log density at each training row without that row, or without its group."""
        points, (owners, weights, _) = self.mixture.points, self.mixture.components
        labels = np.arange(len(points)) if self.groups is None else self.groups
        totals = np.bincount(labels[owners], weights) / weights.sum()
        if len(totals) < 2:
            raise ValueError("leaving one out needs at least 2 rows, or 2 groups, in the fit")
        # Adding both sides keeps the digits that subtracting from the total would lose.
        remaining = np.append(0, np.cumsum(totals[:-1]))
        remaining[:-1] += np.cumsum(totals[:0:-1])[::-1]
        log_density = self.mixture.compute_log_density(
            points, self.bandwidth, n_threads, (labels[owners], labels)
        )
        return np.insert(
            log_density - np.log(remaining[labels]),
            self.removed_rows - np.arange(len(self.removed_rows)),
            self.compute_log_density(self.removed_points, n_threads),
        )

    @cached_property
    def distribution_function(self) -> DistributionFunction:
        """The distribution function of a density in one dimension."""
        return DistributionFunction(self.mixture, self.bandwidth)

    def to_state(self) -> State:
        """Return the model as arrays and plain values."""
        mixture = self.mixture
        return {
            "points": mixture.points,
            "components": tuple(mixture.components),
            "coordinates": (mixture.coordinates.origin, mixture.coordinates.matrix),
            "domain": mixture.domain and tuple(mixture.domain),
            "kernel": mixture.kernel,
            "rtol": mixture.rtol,
            "n_threads": mixture.n_threads,
            "bandwidth": self.bandwidth,
            "groups": self.groups,
            "removed": (self.removed_rows, self.removed_points),
        }

    @classmethod
    def from_state(cls, state: State) -> DensityModel:
        """Return the model that `to_state` described."""
        mixture = KernelMixture(
            state["points"],
            Components(*state["components"]),
            Coordinates(*state["coordinates"]),
            state["domain"] and Domain(*state["domain"]),
            state["kernel"],
            state["rtol"],
            state["n_threads"],
        )
        return cls(mixture, state["bandwidth"], state["groups"], *state["removed"])
