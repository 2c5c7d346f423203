"""Sums for many bandwidths in one traversal.

A query collects its neighbours at the largest bandwidth, as one list of squares and one for each
column of weights. The bandwidths are then summed in sets, in descending order, and the lists are
filtered between sets.
"""

from libc.stdint cimport int64_t, uint64_t, uint8_t
from libc.string cimport memset

from pcakernel_fast._engine.distances cimport (
    clear_excluded_node, compute_centre_squares, load_block, pop_slots,
)
from pcakernel_fast._engine.job cimport (
    Job, LeafVisit, Query, Reduction, Tile, compute_cutoff_square, compute_tail_cutoff,
    invert_bandwidth_square,
)
from pcakernel_fast._engine.kernels cimport (
    BLOCK_LANES, TABLE_ARGUMENT, TABLE_VALUE, TABULATED, TRIWEIGHT, KernelScale, VectorBlock,
    apply_kernel, compute_value, dispatch_kind, is_unbounded,
)
from pcakernel_fast._engine.memory cimport CACHE_LINE, round_up
from pcakernel_fast._engine.packing cimport get_list_length, get_lists, mark_within, pack_block
from pcakernel_fast._engine.traversal cimport Batch, get_data_pointer, stage_leaf
from pcakernel_fast._engine.tree cimport (
    EXCLUDED_SQUARE, Group, get_group, get_leaf_weights, get_moments,
)
from pcakernel_fast._engine.tuning cimport FANOUT, LEAF_SIZE, LIST_CAPACITY
from pcakernel_fast._engine.vector cimport (
    LANES, count_bits, prepare_packing, vec, veq, vle, vload, vpack, vsplat, vstore, vtotal,
)

import numpy as np

prepare_packing()

cdef enum:
    # Bandwidths whose partial sums and constants fit in the vector registers. Costly kernels take
    # half as many, so that their lists are filtered more often.
    GRID_SET = 4 + 4 * (LANES // 8)
    GRID_CAPACITY = LIST_CAPACITY + 8

cdef struct Grid:
    Py_ssize_t n_bandwidths
    const double* squares  # the edges' squared radii, descending, padded to whole sets
    const double* inverses
    const int64_t* output_indices  # each bandwidth's index in the output


cdef inline double* get_grid_output(const Tile* tile, int slot) noexcept nogil:
    return tile.job.out + tile.queries[slot].row * tile.job.out_width


cdef void start_grid(Tile* tile, int slot) noexcept nogil:
    get_list_length(tile, slot)[0] = 0
    memset(get_grid_output(tile, slot), 0, 8 * tile.job.out_width)


cdef inline Py_ssize_t filter_lists(double* lists, Py_ssize_t n_columns, Py_ssize_t count,
                                    double cutoff_square) noexcept nogil:
    cdef Py_ssize_t kept = 0, at, row
    cdef unsigned bits
    for at from 0 <= at < count by LANES:
        bits = vle(vload(lists + at), vsplat(cutoff_square))
        for row in range(1 + n_columns):
            vpack(lists + row * GRID_CAPACITY + kept, vload(lists + row * GRID_CAPACITY + at), bits)
        kept += count_bits(bits)
    return kept


cdef inline int get_set_size(int kind) noexcept nogil:
    return GRID_SET if kind <= TRIWEIGHT else 4


cdef inline void sum_set(int kind, const Job* job, Py_ssize_t first, const double* squares,
                         const double* weights, Py_ssize_t count, double* out) noexcept nogil:
    """One column for one set of bandwidths."""
    cdef const Grid* grid = <Grid*>job.reduction.settings
    cdef int size = get_set_size(kind), j
    cdef KernelScale scales[GRID_SET]
    cdef vec sums[GRID_SET]
    cdef vec values[GRID_SET]
    cdef Py_ssize_t at
    for j in range(size):
        scales[j].edge = vsplat(grid.squares[first + j])
        scales[j].inverse = vsplat(grid.inverses[first + j])
        scales[j].offset = sums[j] = vsplat(0)
    for at from 0 <= at < count by LANES:
        for j in range(size):
            values[j] = compute_value(TABLE_ARGUMENT if kind == TABULATED else kind,
                                      vload(squares + at), &scales[j])
        if kind == TABULATED:
            apply_kernel(TABLE_VALUE, &job.profile, 1, <VectorBlock*>values, scales)
        for j in range(size):
            sums[j] += values[j] * vload(weights + at)
    for j in range(size):
        if first + j < grid.n_bandwidths:
            out[grid.output_indices[first + j] * job.weights.n_columns] += vtotal(sums[j])


cdef inline void reduce_grid_step(int kind, void* context) noexcept nogil:
    cdef Tile* tile = (<LeafVisit*>context).tile
    cdef int slot = (<LeafVisit*>context).slot
    cdef const Job* job = tile.job
    cdef const Grid* grid = <Grid*>job.reduction.settings
    cdef const Query* query = &tile.queries[slot]
    cdef Py_ssize_t n_columns = job.weights.n_columns, first = 0, column
    cdef Py_ssize_t count = get_list_length(tile, slot)[0]
    cdef double* lists = get_lists(tile, slot)
    cdef double* weights
    cdef double cutoff_square
    get_list_length(tile, slot)[0] = 0
    while count:
        vstore(lists + count, vsplat(EXCLUDED_SQUARE))
        for column in range(n_columns):
            weights = lists + (1 + column) * GRID_CAPACITY
            vstore(weights + count, vsplat(0))
            sum_set(kind, job, first, lists, weights, count, get_grid_output(tile, slot) + column)
        first += get_set_size(kind)
        if first >= grid.n_bandwidths:
            return
        cutoff_square = grid.squares[first]
        if is_unbounded(kind):
            # The offset only sets the cutoff here; the sums themselves are not rescaled.
            cutoff_square = compute_tail_cutoff(kind, cutoff_square, query.offset,
                                                job.tail_nats[query.row])
        if n_columns == 1:
            count = filter_lists(lists, 1, count, cutoff_square)
        else:
            count = filter_lists(lists, n_columns, count, cutoff_square)


cdef void reduce_grid(Tile* tile, int slot) noexcept nogil:
    cdef LeafVisit visit
    visit.tile, visit.slot = tile, slot
    dispatch_kind(tile.job.profile.kind, reduce_grid_step, &visit)


cdef void collect_grid_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef const double* weights = get_leaf_weights(tile.job.weights, leaf)
    cdef Py_ssize_t n_columns = tile.job.weights.n_columns, count, column
    cdef unsigned bits[4]
    cdef VectorBlock squares
    cdef double* lists
    cdef int i, slot, at
    stage_leaf(tile, leaf, active)
    for i in range(tile.n_staged):
        slot = tile.slots[i]
        count = get_list_length(tile, slot)[0]
        for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
            squares, lists = load_block(tile.squares[i] + at), get_lists(tile, slot) + count
            count += mark_within(squares, tile.queries[slot].cutoff_square, bits)
            pack_block(lists, squares, bits)
            for column in range(n_columns):
                pack_block(lists + (1 + column) * GRID_CAPACITY,
                           load_block(weights + column * LEAF_SIZE + at), bits)
        get_list_length(tile, slot)[0] = count
        if count > LIST_CAPACITY - LEAF_SIZE:
            reduce_grid(tile, slot)


cdef void summarise_duplicates(Tile* tile, int level, Py_ssize_t index, uint64_t active,
                               uint8_t* hits) noexcept nogil:
    """A node whose points are all the same joins the lists as one point, with their weight."""
    cdef const Job* job = tile.job
    cdef Group group = get_group(job.layout, level, index)
    cdef Py_ssize_t dim = job.layout.dim, column
    cdef unsigned duplicates = 0, accepted, bits
    cdef double* lists
    cdef vec squares
    cdef int slot, at
    for at from 0 <= at < FANOUT by LANES:
        duplicates |= veq(vload(group.radius + at), vsplat(0)) << at
    duplicates &= (1 << group.size) - 1
    while duplicates and active:
        active = pop_slots(active, 1, &slot)
        accepted = clear_excluded_node(&tile.queries[slot], level, index, hits[slot] & duplicates)
        hits[slot] ^= accepted
        tile.work.summarised += count_bits(accepted)
        for at from 0 <= at < FANOUT by LANES:
            squares = compute_centre_squares(tile.coordinates + slot * dim, group.centre + at, dim,
                                             tile.half_periods)
            bits = vle(squares, vsplat(tile.queries[slot].cutoff_square)) & (accepted >> at)
            lists = get_lists(tile, slot) + get_list_length(tile, slot)[0]
            vpack(lists, squares, bits)
            for column in range(job.weights.n_columns):
                vpack(lists + (1 + column) * GRID_CAPACITY,
                      vload(get_moments(job.weights, level, index, column) + at), bits)
            get_list_length(tile, slot)[0] += count_bits(bits)
        if get_list_length(tile, slot)[0] > LIST_CAPACITY - LEAF_SIZE:
            reduce_grid(tile, slot)


cdef void plan_grid(Job* job, Grid* grid) noexcept nogil:
    cdef Reduction* reduction = &job.reduction
    reduction.start, reduction.visit, reduction.finish = start_grid, collect_grid_leaf, reduce_grid
    reduction.settings, reduction.pair_work = grid, 4 * grid.n_bandwidths * job.weights.n_columns
    reduction.state_bytes = CACHE_LINE + 8 * GRID_CAPACITY * (1 + job.weights.n_columns)
    if job.weights.moments and not (job.labels or job.point_factors):
        reduction.summarise = summarise_duplicates


def sum_grid(Batch batch not None, bandwidths):
    """Return a flat [query][bandwidth][column] array. An unbounded kernel needs `set_tails`."""
    batch.set_bandwidth(float(bandwidths.max()))
    cdef Job job = batch.job
    cdef Grid grid
    indices = np.argsort(-bandwidths).astype(np.int64)
    descending = np.resize(bandwidths[indices], round_up(len(indices), GRID_SET))
    descending *= job.layout.bandwidth_scale
    squares = np.array([compute_cutoff_square(&batch.job, h) for h in descending])
    inverses = np.array([invert_bandwidth_square(&batch.job, h) for h in descending])
    grid.n_bandwidths, grid.output_indices = len(bandwidths), <int64_t*>get_data_pointer(indices)
    grid.squares = <double*>get_data_pointer(squares)
    grid.inverses = <double*>get_data_pointer(inverses)
    plan_grid(&job, &grid)
    return batch.run(&job, job.n_queries * grid.n_bandwidths * job.weights.n_columns)
