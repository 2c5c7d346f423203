"""Leading eigenpairs of a second-moment matrix, by whichever exact method costs least.

The matrix is available as an operator, and can be formed explicitly. Lanczos runs first where a few
passes are cheaper than forming it, and on the explicit matrix it runs again before a direct solver.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pcakernel_fast._engine.matrices import Eigenpairs, compute_eigenpairs, multiply
from pcakernel_fast._sample_sources import MemorySource, SampleSource
from pcakernel_fast.projection.imputer import DEFAULT_RANK
from pcakernel_fast.projection.lanczos import (
    Operator,
    PassLimit,
    choose_block_width,
    run_block_lanczos,
)

RANK_TOLERANCE = 1e-12  # eigenvalues below this fraction of the first are rounding error
_REFINEMENT_THRESHOLD = 1e-6  # below this fraction, squaring X costs a vector too many digits
_REFINEMENT_LIMIT = PassLimit(30, extrapolate=False)
_MIN_PASSES, _MAX_PASSES = 6, 400
_SIZE_PER_PASS = 8  # forming a dense matrix of size m costs about m / (8 width) passes
# Up to these sizes, forming the matrix costs no more than the shortest Lanczos run.
_MAX_EXPLICIT_SIZE, _MAX_EXPLICIT_SPARSE_SIZE = 1024, 256
_MIN_MEMORY_BUDGET_BYTES = 1 << 26
_SPARSE_ENTRY_COST = 6  # of a stored entry in a pass, relative to a dense entry


@dataclass(frozen=True)
class ComponentRequest:
    """A component count or, if that is None, a fraction of the variance.

    With `max_passes`, the Ritz pairs after that many passes over X are accepted as they are.
    """

    count: int | None
    fraction: float
    max_passes: int | None = None

    @property
    def block_width(self) -> int:
        return choose_block_width(self.count or 1)

    def count_kept(self, ratios: np.ndarray) -> int:
        """Return how many of the leading `ratios` are kept: all of them, if they are too few."""
        rank = max(1, int((ratios > RANK_TOLERANCE * ratios[0]).sum()))
        if self.count is not None:
            return min(self.count, rank)
        if self.fraction == 1:
            return rank
        # The margin keeps rounding from deciding a fraction that is met exactly.
        return min(int(np.searchsorted(ratios.cumsum(), self.fraction - 1e-13)) + 1, rank)


def should_form_matrix(source: SampleSource, size: int, width: int) -> bool:
    """Return whether forming a matrix of that size is cheaper than Lanczos passes over X."""
    max_size = _MAX_EXPLICIT_SPARSE_SIZE if source.is_sparse else _MAX_EXPLICIT_SIZE
    return size <= max(max_size, _MIN_PASSES * _SIZE_PER_PASS * width)


def _solve_iteratively(
    operator: Operator,
    size: int,
    request: ComponentRequest,
    choose_limit: Callable[[int], PassLimit | None],
    n_threads: int,
) -> Eigenpairs | None:
    """Run Lanczos, widening the block until it holds the fraction. Return None at the limit."""
    width = request.block_width
    while limit := choose_limit(width):
        pairs, converged = run_block_lanczos(
            operator, size, width, request.count_kept, limit, n_threads
        )
        if converged:
            return pairs
        if request.count_kept(pairs.values) < width:
            break
        # No later component explains more than the last one found.
        missing_count = (request.fraction - pairs.values.sum()) / pairs.values[-1]
        width = choose_block_width(int(min(size, 2 * (width + max(missing_count, 0)))))
    return None


def solve_explicit(matrix: np.ndarray, request: ComponentRequest, n_threads: int) -> Eigenpairs:
    """Return the requested pairs of a matrix of trace 1, and enough more for an imputer."""
    size = len(matrix)

    def choose_limit(width: int) -> PassLimit | None:
        pass_count = (size / width) ** 2 / 80  # The direct solver takes about as long.
        return PassLimit(pass_count, pass_count < 60) if pass_count > _MIN_PASSES else None

    def multiply_matrix(vectors: np.ndarray) -> np.ndarray:
        return multiply(matrix, vectors, n_threads)

    def count_pairs(values: np.ndarray) -> int:
        return choose_block_width(max(request.count_kept(values), DEFAULT_RANK))

    pairs = _solve_iteratively(multiply_matrix, size, request, choose_limit, n_threads)
    return pairs or compute_eigenpairs(matrix, count_pairs)


def solve_implicit(
    operator: Operator, size: int, request: ComponentRequest, source: SampleSource, n_threads: int
) -> Eigenpairs | None:
    """Return the pairs from passes over `source`, or None once forming the matrix is cheaper."""
    if request.max_passes and request.count and size > _SIZE_PER_PASS * request.block_width:
        limit = PassLimit(request.max_passes, extrapolate=False)
        width = request.block_width
        return run_block_lanczos(operator, size, width, request.count_kept, limit, n_threads)[0]
    fits_in_memory = 8 * size**2 <= max(_MIN_MEMORY_BUDGET_BYTES, source.nbytes / 4)
    pass_cost = 1.0
    if isinstance(source, MemorySource) and source.is_sparse and len(source) >= source.shape[1]:
        # The covariance is formed from dense blocks. The Lanczos basis adds a cost for each column.
        row_cost = _SPARSE_ENTRY_COST * source.matrix.nnz / len(source) + 16
        pass_cost = min(1, row_cost / size + 1000 / len(source))

    def choose_limit(width: int) -> PassLimit | None:
        if should_form_matrix(source, size, width):
            return None
        if not fits_in_memory:
            return PassLimit(_MAX_PASSES, extrapolate=False)
        pass_count = _MIN_PASSES + 1.5 * size / (_SIZE_PER_PASS * width * pass_cost)
        return PassLimit(min(pass_count, _MAX_PASSES), extrapolate=True)

    return _solve_iteratively(operator, size, request, choose_limit, n_threads)


def refine_small_pairs(
    pairs: Eigenpairs, operator: Operator, request: ComponentRequest, n_threads: int
) -> Eigenpairs:
    """Solve again for kept pairs that are tiny relative to the first, with the rest deflated.

    `operator` must multiply by X and then by X': an explicit matrix has already lost the digits.
    """
    large_count = int((pairs.values >= _REFINEMENT_THRESHOLD * pairs.values[0]).sum())
    small_count = request.count_kept(pairs.values) - large_count
    if small_count <= 0:
        return pairs
    large = Eigenpairs(pairs.values[:large_count], pairs.vectors[:, :large_count])
    width = choose_block_width(small_count)
    small, _ = run_block_lanczos(
        operator,
        len(pairs.vectors),
        width,
        lambda values: small_count,
        _REFINEMENT_LIMIT,
        n_threads,
        large,
        pairs.vectors[:, large_count : large_count + width],
    )
    return Eigenpairs(*map(np.hstack, zip(large, small, strict=True)))
