"""Weighted kernel sums, and counts of neighbours."""

from cpython.pycapsule cimport PyCapsule_New
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, M_LOG2E, exp, fabs, log, sqrt
from libc.stdint cimport uint64_t, uint8_t
from libc.stdlib cimport free, malloc

from pcakernel_fast._engine.distances cimport (
    QUERY_BLOCK, add_products, clear_excluded_node, compute_block_squares, compute_centre_squares,
    compute_offsets, compute_squares, find_min_half_period, load_block, load_coordinates,
    load_offsets, may_exclude, multiply_blocks, pop_slots, store_block,
)
from pcakernel_fast._engine.exports cimport Exports, Limits
from pcakernel_fast._engine.job cimport (
    Job, LeafVisit, Query, Reduction, Tile, get_kernel_scale, get_state, init_job, truncate_tail,
)
from pcakernel_fast._engine.kernels cimport (
    BLOCK_LANES, EPANECHNIKOV, GAUSSIAN, NAIVE, TRIWEIGHT, KernelScale, Profile, VectorBlock,
    apply_any_kernel, apply_kernel, compute_values, dispatch_kind, is_unbounded,
)
from pcakernel_fast._engine.memory cimport CACHE_LINE, aligned, ceil_div, round_up
from pcakernel_fast._engine.node_moments cimport (
    MomentTable, NodeFrame, apply_node_kernel, attach_node_moments, find_interior_nodes,
    get_node_moments, load_accepted, may_be_interior,
)
from pcakernel_fast._engine.traversal cimport (
    Batch, evaluate_leaf, mask_excluded, plan_tiles, run_tile_task, stage_kernel_values,
)
from pcakernel_fast._engine.tree cimport (
    EXCLUDED_SQUARE, Group, Layout, Weights, find_max_magnitude, get_group, get_leaf,
    get_leaf_weights, get_min_point_bandwidths, get_moments, get_node_capacity, get_node_factors,
)
from pcakernel_fast._engine.tuning cimport (
    FANOUT, LEAF_SIZE, MAX_DOT_PRODUCT_DIM, MAX_LEAF_RADIUS_RATIO, MAX_MONOMIALS, MAX_REGISTER_DIM,
    MIN_DOT_PRODUCT_QUERIES, TILE_SIZE,
)
from pcakernel_fast._engine.vector cimport (
    LANES, count_bits, lowest_bit, vabs, vchoose, vec, veq, vexp2_coarse, vfma, vload, vlt, vmin,
    vsplat, vstore, vtotal,
)

cdef double min_rtol = 1e-13
MIN_RTOL = min_rtol

include "summaries.pxi"
include "sum.pxi"
include "gaussian.pxi"
include "exported.pxi"


def compute_sums(Batch batch not None):
    """Return the sums as a flat [query][column] array."""
    cdef Job job = batch.job
    if job.profile.kind not in (NAIVE, EPANECHNIKOV):
        attach_node_moments(&job, batch.tree, 0, batch.n_threads)
    plan_sum(&job)
    plan_gaussian(&job)
    return batch.run(&job, job.n_queries * job.weights.n_columns)


def count_neighbors(Batch batch not None):
    """Return the weight within each query's cutoff: with unit weights, the number of points."""
    cdef Job job = batch.job
    job.profile.kind = NAIVE
    plan_sum(&job)
    return batch.run(&job, job.n_queries * job.weights.n_columns)
