"""Local moments, which are the normal equations of local linear fits, and gradients of sums."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.stdint cimport uint64_t, uint8_t
from libc.string cimport memset

from pcakernel_fast._engine.distances cimport (
    clear_excluded_node, load_block, load_offsets, multiply_blocks, pop_slots,
)
from pcakernel_fast._engine.job cimport (
    Job, Reduction, Tile, get_kernel_scale, get_state, truncate_tail,
)
from pcakernel_fast._engine.kernels cimport (
    BLOCK_LANES, EPANECHNIKOV, GAUSSIAN, KernelScale, VectorBlock, apply_common_kernel,
    compute_complement, compute_slopes, is_unbounded,
)
from pcakernel_fast._engine.memory cimport CACHE_LINE
from pcakernel_fast._engine.node_moments cimport (
    MAX_ORDER, MomentTable, NodeFrame, apply_node_kernel, attach_node_moments, find_interior_nodes,
    get_node_moments, load_accepted, may_be_interior, transform_moments,
)
from pcakernel_fast._engine.packing cimport (
    get_list_length, get_lists, mark_within, mask_first_lanes, pack_block,
)
from pcakernel_fast._engine.traversal cimport Batch, stage_kernel_values, stage_leaf
from pcakernel_fast._engine.tree cimport (
    Group, Weights, get_group, get_leaf, get_leaf_weights, invert_radius,
)
from pcakernel_fast._engine.tuning cimport (
    FANOUT, LEAF_SIZE, LIST_CAPACITY, MAX_DENSE_COMPACT_DIM, MAX_DENSE_DIM, MAX_MONOMIALS,
    MAX_POLYNOMIAL_DIM, TILE_SIZE,
)
from pcakernel_fast._engine.vector cimport (
    LANES, count_bits, lowest_bit, prepare_packing, vchoose, vchoose_label, vec, vfma, vgreatest,
    vleast, vload, vlt, vmax, vmin, vsplat, vstore, vtotal,
)

prepare_packing()

include "products.pxi"
include "moments.pxi"
include "shared_nodes.pxi"


def compute_products(Batch batch not None, int power):
    """Return [query][a][b] of the local moments, or of the gradient for `power` 0."""
    cdef Job job = batch.job
    cdef MomentSettings products
    plan_products(&job, &products, power)
    if power and is_dense(&job):
        attach_node_moments(&job, batch.tree, power, batch.n_threads)
        plan_dense_moments(&job, power)
        plan_shared_nodes(&job)
    return batch.run(&job, job.n_queries * count_products(&job, &products)).reshape(
        job.n_queries, 1 + job.layout.dim, products.n_rows - products.first_b)
