# What a reduction uses of the traversal: the batch that runs it, and the staging of a leaf.

from libc.stdint cimport uint64_t

from pcakernel_fast._engine.distances cimport add_products, load_block, store_block
from pcakernel_fast._engine.job cimport Job, LeafVisit, Tile, get_kernel_scale, get_state
from pcakernel_fast._engine.kernels cimport (
    BLOCK_LANES, TABLE_ARGUMENT, TABLE_VALUE, TABULATED, KernelScale, VectorBlock, apply_kernel,
)
from pcakernel_fast._engine.tree cimport EXCLUDED_SQUARE, Tree, get_leaf_weights
from pcakernel_fast._engine.tuning cimport LEAF_SIZE
from pcakernel_fast._engine.vector cimport LANES, vec, vsplat, vstore


cdef class Batch:
    cdef Job job
    cdef readonly Tree tree
    cdef int n_threads
    cdef double bandwidth
    cdef list arrays  # the owners of what `job` points to

    cdef object run(self, Job* job, Py_ssize_t size)


cdef void* get_data_pointer(object array) except? NULL
cdef Py_ssize_t plan_tiles(Job* job) noexcept nogil
cdef void run_tile_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil
cdef void mask_excluded(Tile* tile, Py_ssize_t leaf, double value) noexcept nogil
cdef void stage_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil
cdef void stage_kernel_values(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil


cdef inline void evaluate_staged(int kind, bint one_column, Tile* tile,
                                 const double* weights) noexcept nogil:
    """Apply the kernel to the staged rows, two at a time. Sum one column, or store the values."""
    cdef int count = tile.n_staged, i, j, at
    cdef VectorBlock values[2]
    cdef KernelScale scales[2]
    cdef vec* partial
    for i from 0 <= i < count by 2:
        for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
            for j in range(2):
                values[j] = load_block(tile.squares[i + j] + at)
                scales[j] = get_kernel_scale(&tile.queries[tile.slots[i + j]])
            apply_kernel(kind, &tile.job.profile, 2, values, scales)
            for j in range(2):
                if one_column:
                    partial = <vec*>get_state(tile, tile.slots[i + j])
                    partial[0] = add_products(partial[0], values[j], load_block(weights + at))
                else:
                    store_block(tile.squares[i + j] + at, values[j])


cdef inline void evaluate_leaf(int kind, bint one_column, const LeafVisit* visit) noexcept nogil:
    cdef Tile* tile = visit.tile
    cdef const double* weights = get_leaf_weights(tile.job.weights, visit.leaf)
    cdef int at
    stage_leaf(tile, visit.leaf, visit.active)
    # An odd row is paired with one beyond the cutoff, which adds 0.
    tile.slots[tile.n_staged] = tile.slots[0]
    for at from 0 <= at < LEAF_SIZE by LANES:
        vstore(tile.squares[tile.n_staged] + at, vsplat(EXCLUDED_SQUARE))
    if kind == TABULATED:
        # In one pass the two steps would not fit in the registers.
        evaluate_staged(TABLE_ARGUMENT, False, tile, weights)
        kind = TABLE_VALUE
    evaluate_staged(kind, one_column, tile, weights)
