"""The kernel matrix in compressed rows. Entries are counted before any is stored."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from pcakernel_fast._engine.sparse_reduction import fill_sparse_rows
from pcakernel_fast._engine.sum_reduction import count_neighbors
from pcakernel_fast.sums.points import Indices
from pcakernel_fast.sums.request import Request
from pcakernel_fast.sums.result_size import check_result_size

_MAX_BLOCK_ENTRIES = 1 << 21


def _compute_row_starts(request: Request, rescale: bool) -> Indices:
    request.truncate_tails(rescale)
    return np.concatenate([[0], np.cumsum(count_neighbors(request.batch).astype(np.int64))])


def _fits_int32(request: Request, starts: Indices) -> bool:
    """Return whether 32-bit indices suffice. Much of scikit-learn accepts no others."""
    return max(int(starts[-1]), request.queries.size, request.points.count) < 2**31


def _fill_matrix(request: Request, starts: Indices) -> csr_array:
    values, columns = fill_sparse_rows(request.batch, starts, _fits_int32(request, starts))
    shape = request.queries.size, request.points.count
    matrix = csr_array((values, columns, starts.astype(columns.dtype, copy=False)), shape)
    if not values.all():
        matrix.eliminate_zeros()
    return matrix


def build_matrix(request: Request, rescale: bool) -> csr_array:
    """Return the whole matrix, for a request with unit weights."""
    starts = _compute_row_starts(request, rescale)
    check_result_size(
        int(starts[-1]) * (12 if _fits_int32(request, starts) else 16),
        f"the kernel matrix has {starts[-1]:,} entries and",
        "use a smaller bandwidth, as_operator or sparse_blocks",
    )
    return _fill_matrix(request, starts)


def iterate_matrix_blocks(request: Request, rescale: bool) -> Iterator[tuple[slice, csr_array]]:
    """Yield the matrix in blocks of consecutive rows, each of bounded size or a single row."""
    starts = _compute_row_starts(request, rescale)
    if request.queries.size > 0 and starts[-1] <= _MAX_BLOCK_ENTRIES:
        yield slice(0, request.queries.size), _fill_matrix(request, starts)
        return
    first = 0
    while first < request.queries.size:
        limit = int(np.searchsorted(starts, starts[first] + _MAX_BLOCK_ENTRIES, side="right")) - 1
        stop = max(limit, first + 1)
        block = request.take(np.arange(first, stop))
        block.truncate_tails(rescale)
        yield slice(first, stop), _fill_matrix(block, starts[first : stop + 1] - starts[first])
        first = stop
