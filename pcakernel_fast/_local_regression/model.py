"""A smoother with its settings: estimates, empty balls, slopes, and what an estimate rests on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcakernel_fast._local_regression.interpolation import LevelInterpolator
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.smoother import LOCAL_MEAN, Radius, Smoother, check_dim
from pcakernel_fast._local_regression.targets import Floats

ON_EMPTY_RULES = ("nearest", "interpolate", "nan", "zero", "raise")
# A ridge that suits the estimate would shrink a reported slope.
_MAX_SLOPE_RIDGE = 1e-3
# A local mean's ball may hold too few rows for a slope.
_MIN_SLOPE_ROWS_PER_DIM = 5


@dataclass(eq=False)
class LocalModel:
    """Results are in the units of `Targets.data`, and NaN for a ball that is left empty."""

    smoother: Smoother
    radius: Radius
    degree: int
    ridge: float
    on_empty: str

    def fit_at(
        self,
        queries: Queries,
        n_threads: int | None,
        names: Sequence[str] = ("estimates",),
        is_exact: bool = True,
    ) -> dict[str, Floats]:
        """Return the results of `Smoother.fit`, of which "estimates" must be one."""
        ridges = np.array([self.ridge if self.degree else LOCAL_MEAN])
        results = self.smoother.fit(
            queries, [self.radius], self.degree, ridges, n_threads, names, is_exact
        )
        is_empty = np.isnan(results["estimates"][:, 0])
        if not is_empty.any():
            return results
        if self.on_empty not in ("nearest", "interpolate"):
            results.get("variance_factors", np.empty(len(queries)))[is_empty] = np.nan
            return results
        empty_queries = queries.take(is_empty)
        nearest = self.smoother.fit_nearest(empty_queries, n_threads, names)
        # The interpolator has seen every row, so left-out rows keep their nearest rows' mean.
        if self.on_empty == "interpolate" and queries.rows is None:
            self._interpolator.fill(empty_queries.scores, nearest["estimates"])
        for name in names:
            results[name][is_empty] = nearest[name]
        return results

    def compute_slopes(self, scores: Floats, n_threads: int | None) -> Floats:
        """Return the (m, outputs, D) slopes of local fits, which are at least linear."""
        smoother, radius, ridge = self.smoother, self.radius, min(self.ridge, _MAX_SLOPE_RIDGE)
        check_dim(1, smoother.dim)
        if self.degree == 0:
            count = max(radius.n_neighbors or 0, _MIN_SLOPE_ROWS_PER_DIM * (smoother.dim + 1))
            radius, ridge = Radius(radius.bandwidth, count), _MAX_SLOPE_RIDGE
        if self.on_empty == "interpolate":
            smoother = self._interpolator.smoother
            radius = Radius(None, 2 * smoother.dim)
        results = smoother.fit(
            Queries(scores),
            [radius],
            max(self.degree, 1),
            np.array([ridge]),
            n_threads,
            ["estimates", "slopes"],
        )
        return results["slopes"] / results["radii"][:, :, None]

    def describe_balls(self, scores: Floats, n_threads: int | None) -> dict[str, np.ndarray]:
        """Return the count, effective size, nearest distance and radius of each query's ball."""
        names = ["estimates", "variance_factors", "nearest_distances"]
        results = self.smoother.fit(
            Queries(scores), [self.radius], 0, np.array([LOCAL_MEAN]), n_threads, names
        )
        radii, factors = results["radii"][:, 0], results["variance_factors"]
        return {
            "count": self.smoother.get_tree(n_threads).count(scores, radii, n_threads=n_threads),
            "effective_size": np.divide(1, factors, out=np.zeros(len(scores)), where=factors > 0),
            "nearest_distance": results["nearest_distances"],
            "radius": radii,
        }

    @cached_property
    def _interpolator(self) -> LevelInterpolator:
        return LevelInterpolator(self.smoother)
