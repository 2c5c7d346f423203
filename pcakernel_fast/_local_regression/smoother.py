"""Local polynomial fits of targets on scores, through the tree and the local solver.

Results are in the units of `Targets.data`, and NaN where a ball holds no weight. A fit takes one of
three routes, which agree to rounding: sorted lists of nearest rows, which serve several radii at
once; moments that the tree sums; or rows of the kernel matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pcakernel_fast._engine import local_solver, resolve_threads
from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.targets import Floats, Targets
from pcakernel_fast.sums import Kernel, KernelTree, as_kernel

# The ridge that gives the local mean.
LOCAL_MEAN = np.inf
# One solve takes F^3 / 6 steps for F features, and its scratch 64 F^2 bytes.
MAX_DIMS = {1: 512, 2: 30}
# Up to this many classes each get a weight column in the tree.
_MAX_CLASS_COLUMNS = 12
# Sorting more neighbours than this costs more than a second traversal.
_MAX_LIST_LENGTH = 1100
# In fewer dimensions, the tree sums one ball faster than it sorts one.
_MIN_LIST_DIM, _MAX_SHARED_LIST_LENGTH = 5, 220
# Distances this close count as tied, as in `KernelTree.neighbor_radius`.
_TIE_TOLERANCE = 1e-11


class Radius(NamedTuple):
    """A fixed bandwidth, or a neighbour count with the bandwidth, if any, as its minimum.

    Without a count, the bandwidth may also be an array with an entry for each query.
    """

    bandwidth: float | None
    n_neighbors: int | None


class NeighborLists(NamedTuple):
    """The (m, length) ascending distances and indices of each query's nearest rows."""

    distances: Floats
    indices: NDArray[np.intp]


def check_dim(degree: int, dim: int) -> None:
    """Reject more dimensions than local fits of this degree take."""
    if dim > MAX_DIMS.get(degree, dim):
        raise ValueError(
            f"local fits of degree={degree} take at most {MAX_DIMS[degree]} dimensions, not {dim}: "
            "lower n_components"
        )


def count_features(dim: int, degree: int) -> int:
    """Return the number of coefficients of a local polynomial, less its constant."""
    return (0, dim, dim * (dim + 3) // 2)[degree]


@dataclass(eq=False)
class Smoother:
    """C-ordered scores with their targets and positive weights.

    With `counts`, a row counts as that many neighbours. `noise_scales` multiply the rows' weights
    in a variance factor. `periods` has one entry for each axis, infinite for none.
    """

    scores: Floats
    targets: Targets
    weights: Floats
    kernel: Kernel
    counts: Floats | None = None
    periods: Floats | None = None
    noise_scales: Floats | None = None
    _trees: dict[str, KernelTree] = field(default_factory=dict)

    @property
    def dim(self) -> int:
        """The number of scores of a row."""
        return self.scores.shape[1]

    def get_tree(self, n_threads: int | None, columns: str = "") -> KernelTree:
        """Return the tree with the weight columns for "means", "moments" or "noise", or any tree.

        Trees are built on first use. Threads that race here build equal ones.
        """
        built = list(self._trees.values())
        if columns in self._trees or (built and not columns):
            return self._trees.get(columns, built[0])
        weights = None
        if columns == "noise":
            weights = (self.weights * self._noise_scales)[:, None]
        elif columns:
            weights = np.column_stack([self.weights, self.targets.get_columns()])
            if columns == "means":
                weights[:, 1:] *= weights[:, :1]
        if built:
            tree = built[0].with_weights(weights)
        else:
            tree = KernelTree(self.scores, weights, n_threads=n_threads, period=self.periods)
        self._trees[columns] = tree
        return tree

    def build_tree(self, degree: int, n_threads: int | None) -> None:
        """Build now the tree that fits of this degree need."""
        uses_moments = degree < 2 and not self._has_many_classes
        self.get_tree(n_threads, ("means", "moments")[degree] if uses_moments else "")

    def reweight(self, weights: Floats) -> Self:
        """Return a smoother with other weights, which shares this one's geometry."""
        trees = {"": next(iter(self._trees.values()))} if self._trees else {}
        return replace(self, weights=weights, _trees=trees)

    def rescale_noise(self, noise_scales: Floats) -> Self:
        """Return a smoother with these `noise_scales`, which shares the trees that it can."""
        trees = {name: tree for name, tree in list(self._trees.items()) if name != "noise"}
        return replace(self, noise_scales=noise_scales, _trees=trees)

    def find_neighbors(self, queries: Queries, length: int, n_threads: int | None) -> NeighborLists:
        """Return each query's `length` nearest rows, or all rows."""
        tree, length = self.get_tree(n_threads), min(length, len(self.scores))
        return NeighborLists(*tree.nearest(self._convert(queries), length, n_threads=n_threads))

    def compute_radii(self, queries: Queries, radius: Radius, n_threads: int | None) -> Floats:
        """Return the radius of each query's ball."""
        if radius.n_neighbors is None:
            return np.full(len(queries), radius.bandwidth)
        tree = self.get_tree(n_threads)
        max_count = len(self.scores) - (queries.rows is not None)
        count = min(radius.n_neighbors, max_count)
        if self.counts is None:
            radii = tree.neighbor_radius(self._convert(queries), count, n_threads=n_threads)
            return np.maximum(radii, radius.bandwidth or 0.0)
        radii = np.empty(len(queries))
        for rows, batch in queries.split(4 * count):
            indices = self.find_neighbors(batch, count, n_threads).indices
            ranks = (self.counts[indices].cumsum(axis=1) < radius.n_neighbors).sum(axis=1) + 1
            for rank in np.unique(ranks):
                radii[rows][ranks == rank] = tree.neighbor_radius(
                    self._convert(batch.take(ranks == rank)), min(rank, count), n_threads=n_threads
                )
        return np.maximum(radii, radius.bandwidth or 0.0)

    def fit(
        self,
        queries: Queries,
        radii: Sequence[Radius],
        degree: int,
        ridges: Floats,
        n_threads: int | None,
        names: Sequence[str] = ("estimates",),
        is_exact: bool = True,
    ) -> dict[str, Floats]:
        """Return the "radii" (m, radii) and the results that `names` lists, from `LocalReport`.

        Only "losses", which need left-out rows, take several radii or ridges. A further name is
        "nearest_distances". Unless `is_exact`, variance factors are approximated where they would
        need a second traversal.
        """
        threads = 1 if len(queries) == 1 else resolve_threads(n_threads)
        length = self._choose_list_length(radii, degree) if len(queries) else 0
        options = (degree, ridges, threads, names, is_exact)
        if not length and len(radii) == 1:
            return self._fit_without_lists(queries, radii[0], *options)
        results = self.allocate_results(len(queries), len(radii), len(ridges), names)
        results["radii"] = np.empty((len(queries), len(radii)))
        is_done = np.zeros((len(queries), len(radii)), dtype=bool)
        for rows, batch in queries.split(2 * length) if length else ():
            lists = self.find_neighbors(batch, length, threads)
            listed_radii = np.column_stack([read_radii(lists, radius) for radius in radii])
            results["radii"][rows] = listed_radii
            is_done[rows] = listed_radii < lists.distances[:, -1:]
            part = {name: results[name][rows] for name in names}
            if "nearest_distances" in part:
                part["nearest_distances"][:] = lists.distances[:, 0]
            listed_radii[~is_done[rows]] = -1.0
            self.fit_lists(batch, lists, listed_radii, degree, ridges, threads, part)

        for column in np.flatnonzero(~is_done.all(axis=0)).tolist():
            chosen = np.flatnonzero(~is_done[:, column])
            part = self._fit_without_lists(queries.take(chosen), radii[column], *options)
            for name, array in part.items():
                if name in ("losses", "radii"):
                    results[name][chosen, column] = array[:, 0]
                else:
                    results[name][chosen] = array
        return results

    def fit_nearest(
        self, queries: Queries, n_threads: int | None, names: Sequence[str]
    ) -> dict[str, Floats]:
        """Like `fit`, for the mean of each query's nearest rows."""
        # The copy shares the trees, which do not depend on the kernel.
        smoother = replace(self, kernel=as_kernel("naive"), counts=None)
        return smoother.fit(queries, [Radius(None, 1)], 0, np.array([LOCAL_MEAN]), n_threads, names)

    def fit_lists(
        self,
        queries: Queries,
        lists: NeighborLists,
        radii: Floats,
        degree: int,
        ridges: Floats,
        n_threads: int,
        results: dict[str, Floats],
    ) -> None:
        """Fill `results` for balls of `radii` (m, radii) that lie within `lists`."""
        starts = np.arange(len(queries) + 1) * lists.indices.shape[1]
        matrix = (starts, lists.indices.ravel(), lists.distances.ravel())
        self._solve_lists(queries, matrix, radii, self.kernel, degree, ridges, n_threads, results)

    @property
    def _has_many_classes(self) -> bool:
        return self.targets.has_labels and self.targets.output_count > _MAX_CLASS_COLUMNS

    @property
    def _noise_scales(self) -> Floats:
        return self._unit_scales if self.noise_scales is None else self.noise_scales

    @cached_property
    def _unit_scales(self) -> Floats:
        return np.ones(len(self.scores))

    @cached_property
    def _typical_weight(self) -> float:
        """A row's weight times its kernel value, in a mean weighted by that product."""
        kernel_factor = np.exp(
            self.kernel.log_moment(self.dim, 2) - self.kernel.log_moment(self.dim)
        )
        return float(
            kernel_factor * np.square(self.weights * self._noise_scales).sum() / self.weights.sum()
        )

    def _convert(self, queries: Queries) -> Any:
        return queries.convert_for_tree(len(self.scores))

    def _choose_list_length(self, radii: Sequence[Radius], degree: int) -> int:
        """Return the length of the lists that serve `radii`, or 0 if another route is faster."""
        counts = [radius.n_neighbors or 0 for radius in radii if radius.bandwidth is None]
        count = max((count for count in counts if count <= _MAX_LIST_LENGTH), default=0)
        if not count or not self.kernel.compact or self.counts is not None:
            return 0
        if self.dim < _MIN_LIST_DIM and degree < 2 and not self._has_many_classes:
            # Several short lists still share one traversal.
            count = (
                max((c for c in counts if c <= _MAX_SHARED_LIST_LENGTH), default=0)
                if len(counts) > 2
                else 0
            )
        # The surplus holds ties.
        return count and count + count // 8 + 4

    def allocate_results(
        self, count: int, radius_count: int, ridge_count: int, names: Sequence[str]
    ) -> dict[str, Floats]:
        """Return zeroed arrays for the results of `count` queries."""
        output_count, dim = self.targets.output_count, self.dim
        loss_count = local_solver.CLASS_LOSS_COUNT if self.targets.has_labels else 1
        shapes = {
            "losses": (count, radius_count, ridge_count, loss_count),
            "estimates": (count, output_count),
            "slopes": (count, output_count, dim),
            "metric_gradients": (count, dim, dim),
        }
        return {name: np.zeros(shapes.get(name, count)) for name in names}

    def _fit_without_lists(
        self,
        queries: Queries,
        radius: Radius,
        degree: int,
        ridges: Floats,
        n_threads: int,
        names: Sequence[str],
        is_exact: bool,
    ) -> dict[str, Floats]:
        results = self.allocate_results(len(queries), 1, len(ridges), names)
        radii = self.compute_radii(queries, radius, n_threads)
        if len(queries) and (degree == 2 or self._has_many_classes):
            self._fit_matrix_rows(queries, radii, degree, ridges, n_threads, results)
        elif len(queries):
            # One shared bandwidth lets the engine use its fast Gauss transform.
            is_shared = radius.n_neighbors is None and isinstance(radius.bandwidth, float)
            shared = radius.bandwidth if is_shared else None
            self._fit_moments(
                queries, shared or radii, degree, ridges, n_threads, results, is_exact
            )
        if "nearest_distances" in results:
            nearest = self.find_neighbors(queries, 1, n_threads)
            results["nearest_distances"] = nearest.distances[:, 0]
        results["radii"] = radii[:, None]
        return results

    def _create_report(self, queries: Queries, ridges: Floats, results: dict[str, Floats]) -> Any:
        targets = self.targets
        truth = None if queries.rows is None else targets.data[queries.rows]
        return local_solver.LocalReport(
            ridges, targets.loss_terms, targets.has_labels, truth, results
        )

    def _solve_lists(
        self,
        queries: Queries,
        matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
        radii: Floats,
        kernel: Kernel | None,
        degree: int,
        ridges: Floats,
        n_threads: int,
        results: dict[str, Floats],
    ) -> None:
        periods = None if self.periods is None else np.nan_to_num(self.periods, posinf=0.0)
        local_solver.fit_lists(
            self._create_report(queries, ridges, results),
            self.scores,
            periods,
            self.weights,
            self._noise_scales,
            self.targets.data,
            np.ascontiguousarray(queries.scores),
            np.ascontiguousarray(radii),
            *matrix,
            kernel,
            degree,
            n_threads,
        )

    def _fit_matrix_rows(
        self,
        queries: Queries,
        radii: Floats,
        degree: int,
        ridges: Floats,
        n_threads: int,
        results: dict[str, Floats],
    ) -> None:
        blocks = self.get_tree(n_threads).sparse_blocks(
            self._convert(queries), radii, kernel=self.kernel, rescale=True, n_threads=n_threads
        )
        for rows, block in blocks:
            matrix = (block.indptr.astype(np.intp), block.indices.astype(np.intp), block.data)
            part = {name: array[rows] for name, array in results.items()}
            self._solve_lists(
                queries.take(rows), matrix, radii[rows, None], None, degree, ridges, n_threads, part
            )

    def _fit_moments(
        self,
        queries: Queries,
        radii: Floats | float,
        degree: int,
        ridges: Floats,
        n_threads: int,
        results: dict[str, Floats],
        is_exact: bool,
    ) -> None:
        tree = self.get_tree(n_threads, "moments" if degree else "means")
        options: dict[str, Any] = {"kernel": self.kernel, "rescale": True, "n_threads": n_threads}
        size = 1 + degree * self.dim
        for rows, batch in queries.split(size * (size + self.targets.output_count)):
            part = {name: array[rows] for name, array in results.items()}
            if "variance_factors" in part:
                part["coefficients"] = np.zeros((len(batch), size))
            arguments = (self._convert(batch), radii if isinstance(radii, float) else radii[rows])
            if degree:
                moments = tree.local_moments(*arguments, **options)
            else:
                moments = tree.sum(*arguments, **options)[:, None]
            local_solver.fit_moments(self._create_report(batch, ridges, part), moments, n_threads)
            if "variance_factors" in part and not is_exact:
                # The weight that a row at the query would have, as in Loader's locfit.
                part["variance_factors"][:] = part["coefficients"][:, 0] * self._typical_weight
            elif "variance_factors" in part:
                noise_tree = self.get_tree(n_threads, "noise")
                squares = noise_tree.local_moments(*arguments, power=2, **options)[:, :size, :size]
                c = part["coefficients"]
                factors = np.einsum("ij,ij->i", c, np.einsum("ijk,ik->ij", squares, c))
                part["variance_factors"][:] = np.maximum(factors, 0)


def read_radii(lists: NeighborLists, radius: Radius) -> Floats:
    """Return each query's radius, or infinity where its list is too short to tell."""
    distances, count = lists.distances, radius.n_neighbors
    if count is None:
        return np.full(len(distances), radius.bandwidth)
    if count >= distances.shape[1]:
        return np.full(len(distances), np.inf)
    last, following = distances[:, count - 1], distances[:, count].copy()
    tied = np.flatnonzero(following <= last * (1 + _TIE_TOLERANCE))
    is_larger = distances[tied, count:] > last[tied, None] * (1 + _TIE_TOLERANCE)
    following[tied] = np.where(is_larger, distances[tied, count:], np.inf).min(axis=1)
    return np.maximum((last + following) / 2, radius.bandwidth or 0.0)
