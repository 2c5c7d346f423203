"""The one traversal of the tree. Every result is a reduction over the neighbours that it finds.

The build forces `inline`, so an inline function that is called with constants is specialised.
"""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport INT64_MAX, UINT64_MAX, int64_t, uint64_t, uint8_t
from libc.string cimport memset

from pcakernel_fast._engine.distances cimport (
    QUERY_BLOCK, compute_block_squares, compute_squares, compute_wrapped_gaps, load_block,
    load_coordinates, may_exclude, multiply_blocks, pop_slots, store_block,
)
from pcakernel_fast._engine.job cimport (
    Backoff, Job, LeafVisit, Prefilter, Query, Reduction, Tile, Work, compute_cutoff_square,
    get_state, init_job, invert_bandwidth_square, is_backoff_over, set_cutoff, truncate_tail,
    update_backoff,
)
from pcakernel_fast._engine.kernels cimport (
    BLOCK_LANES, UNDERFLOW_NATS, KernelProfile, VectorBlock, dispatch_kind, is_unbounded,
)
from pcakernel_fast._engine.memory cimport CACHE_LINE, allocate, ceil_div, round_up
from pcakernel_fast._engine.parallel cimport atomic_add, atomic_read, run_parallel, threads_for
from pcakernel_fast._engine.tree cimport (
    EXCLUDED_SQUARE, LEAF_VECTORS, MAX_SQUARE, MAX_VALUE, Group, Layout, Tree,
    compute_max_magnitude, count_ordering_bytes, get_group, get_leaf, get_node_capacity,
    get_node_factors, order_in_space, wrap_coordinate,
)
from pcakernel_fast._engine.tuning cimport (
    FANOUT, LEAF_BITS, LEAF_SIZE, MAX_BOX_PASS_RATE, MAX_PREFILTER_DIM, MAX_PREFILTER_PASS_RATE,
    MAX_REGISTER_DIM, MAX_TILE_BYTES, MAX_TILE_WORK, MIN_BALL_DIM, MIN_PREFILTER_DIM,
    MIN_PREFILTER_QUERIES, TILE_SIZE,
)
from pcakernel_fast._engine.vector cimport (
    FLANES, LANES, bit_plane, count_bits, fload, flt, fnarrow, fsplat, fstore, fvec, lowest_bit,
    prefetch, prefetch_to_write, vabs, vchoose, vchoose_label, vec, veq, vfma, vle, vleast, vload,
    vmax, vmin, vsplat, vstore,
)

import numpy as np

include "queries.pxi"
include "staging.pxi"
include "prefilter.pxi"
include "descent.pxi"
include "batch.pxi"
