"""Rows of the kernel matrix, written into arrays that were sized by a count of neighbours.

A query's state is the index of its next entry.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from pcakernel_fast._engine.distances cimport load_block, store_block
from pcakernel_fast._engine.job cimport Job, Query, Reduction, Tile, get_kernel_scale, get_state
from pcakernel_fast._engine.kernels cimport (
    BLOCK_LANES, KernelScale, VectorBlock, apply_common_kernel,
)
from pcakernel_fast._engine.packing cimport append_within
from pcakernel_fast._engine.traversal cimport Batch, get_data_pointer, stage_leaf
from pcakernel_fast._engine.tuning cimport LEAF_SIZE
from pcakernel_fast._engine.vector cimport prepare_packing

import numpy as np

prepare_packing()

cdef struct SparseRows:
    const int64_t* starts
    void* columns
    bint is_int32  # whether the columns have 32 bits, or 64


cdef inline void set_column(const SparseRows* matrix, int64_t at, int64_t column) noexcept nogil:
    if matrix.is_int32:
        (<int32_t*>matrix.columns)[at] = <int32_t>column
    else:
        (<int64_t*>matrix.columns)[at] = column


cdef void start_sparse(Tile* tile, int slot) noexcept nogil:
    cdef const SparseRows* matrix = <SparseRows*>tile.job.reduction.settings
    (<int64_t*>get_state(tile, slot))[0] = matrix.starts[tile.queries[slot].row]


cdef void append_sparse_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef const Job* job = tile.job
    cdef const SparseRows* matrix = <SparseRows*>job.reduction.settings
    cdef double values[2 * LEAF_SIZE]
    cdef int64_t positions[2 * LEAF_SIZE]
    cdef const Query* query
    cdef int64_t* next_entry
    cdef KernelScale scale
    cdef VectorBlock block
    cdef Py_ssize_t count, at
    cdef int i
    memset(values, 0, sizeof(values))
    stage_leaf(tile, leaf, active)
    for i in range(tile.n_staged):
        query, next_entry = &tile.queries[tile.slots[i]], <int64_t*>get_state(tile, tile.slots[i])
        count = append_within(tile.squares[i], query.cutoff_square, leaf * LEAF_SIZE, values,
                              positions, 0)
        # Another thread may have changed the queries since they were counted.
        count = min(count, matrix.starts[query.row + 1] - next_entry[0])
        scale = get_kernel_scale(query)
        for at from 0 <= at < count by BLOCK_LANES:
            block = load_block(values + at)
            apply_common_kernel(&job.profile, &block, &scale)
            store_block(values + at, block)
        for at in range(count):
            job.out[next_entry[0] + at] = values[at]
            set_column(matrix, next_entry[0] + at, job.layout.order[positions[at]])
        next_entry[0] += count


cdef void finish_sparse(Tile* tile, int slot) noexcept nogil:
    cdef const SparseRows* matrix = <SparseRows*>tile.job.reduction.settings
    cdef int64_t at
    for at in range((<int64_t*>get_state(tile, slot))[0],
                    matrix.starts[tile.queries[slot].row + 1]):
        tile.job.out[at] = 0
        set_column(matrix, at, 0)


def fill_sparse_rows(Batch batch not None, starts, bint is_int32):
    """Return the values and columns of the kernel matrix, whose rows begin at `starts`."""
    cdef Job job = batch.job
    cdef Reduction* reduction = &job.reduction
    columns = np.empty(starts[job.n_queries], np.int32 if is_int32 else np.int64)
    cdef SparseRows matrix = SparseRows(<int64_t*>get_data_pointer(starts),
                                        get_data_pointer(columns), is_int32)
    reduction.start, reduction.visit = start_sparse, append_sparse_leaf
    reduction.finish, reduction.settings = finish_sparse, &matrix
    reduction.state_bytes = sizeof(int64_t)
    return batch.run(&job, len(columns)), columns
