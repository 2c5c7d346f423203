"""Build another library on kernel sums: fields carried by particles, as in smoothed hydrodynamics.

It needs no projection, and does not import scikit-learn.
"""

import numpy as np

from pcakernel_fast import Kernel, KernelTree

WENDLAND = Kernel.from_function(lambda v: (1 - v) ** 4 * (1 + 4 * v))


class Particles:
    """Masses at points. Each query smooths over the radius that holds `n_neighbors` of them."""

    def __init__(self, positions, masses, n_neighbors=100):
        self._tree = KernelTree(positions, masses)
        self._n_neighbors = n_neighbors

    def compute_density(self, queries):
        radii, dim = self._tree.neighbor_radius(queries, self._n_neighbors), self._tree.dim
        volumes = np.exp(WENDLAND.log_normalizer(dim)) * radii**dim
        return self._tree.sum(queries, radii, kernel=WENDLAND) / volumes

    def interpolate(self, values, queries):
        """Return the mass-weighted mean of one value a particle."""
        radii, masses = self._tree.neighbor_radius(queries, self._n_neighbors), self._tree.weights
        # New weights reuse the tree's geometry, and both columns are summed in one pass.
        tree = self._tree.with_weights(np.column_stack([masses * values, masses]))
        weighted, total = tree.sum(queries, radii, kernel=WENDLAND).T
        return weighted / total


def compute_temperature(positions):
    return np.sin(3 * positions[:, 0]) + positions[:, 1] * positions[:, 2]


def main():
    rng = np.random.default_rng(0)
    positions, queries = rng.random((200_000, 3)), rng.uniform(0.1, 0.9, (10_000, 3))
    gas = Particles(positions, masses=np.full(len(positions), 1 / len(positions)))

    density = gas.compute_density(queries).mean()
    error = np.abs(
        gas.interpolate(compute_temperature(positions), queries) - compute_temperature(queries)
    ).mean()
    print(f"Mean density of a unit mass in a unit cube: {density:.3f}")
    print(f"Mean error of the interpolated temperature: {error:.4f}")
    return density, error


if __name__ == "__main__":
    main()
