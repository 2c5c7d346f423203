"""The k nearest points of each query: as sorted lists, or as a radius that contains them."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t, uint8_t
from libc.string cimport memcpy

from pcakernel_fast._engine.distances cimport clear_excluded_node, pop_slots
from pcakernel_fast._engine.job cimport Job, Query, Reduction, Tile, get_state, set_cutoff
from pcakernel_fast._engine.memory cimport CACHE_LINE, round_up
from pcakernel_fast._engine.packing cimport append_within, get_lists, mask_first_lanes
from pcakernel_fast._engine.selection cimport select_rank
from pcakernel_fast._engine.traversal cimport Batch, get_data_pointer, stage_leaf
from pcakernel_fast._engine.tree cimport (
    EXCLUDED_SQUARE, MAX_SQUARE, Group, Layout, get_group, get_node_capacity,
)
from pcakernel_fast._engine.tuning cimport FANOUT, LEAF_SIZE, MAX_NODE_COUNT_DIM
from pcakernel_fast._engine.vector cimport (
    FEW, LANES, count_bits, prepare_packing, vchoose, vec, veq, vfma, vgreatest, vle, vleast, vload,
    vlt, vmax, vmin, vpack, vsplat, vstore,
)

import numpy as np

prepare_packing()

include "sorting.pxi"
include "nearest.pxi"
include "bisection.pxi"
include "bracket.pxi"

MAX_LIST_LENGTH = MAX_SORTED_COUNT


def find_nearest(Batch batch not None, Py_ssize_t k, bint is_scaled):
    """Return ascending squared distances, in the tree's scale, and their rows; both flat.

    If `is_scaled`, each distance is divided by its point's bandwidth.
    """
    cdef Job job = batch.job
    cdef NearestSettings nearest
    indices = np.empty(job.n_queries * k, np.int64)
    if not is_scaled:
        job.point_factors = NULL
    plan_nearest(&job, &nearest, k, <int64_t*>get_data_pointer(indices))
    return batch.run(&job, job.n_queries * k), indices


def search_radii(Batch batch not None, Py_ssize_t k):
    """Return each query's radius for `k` neighbours."""
    cdef Job job = batch.job
    cdef NearestSettings nearest
    plan_nearest(&job, &nearest, k, NULL)
    return batch.run(&job, job.n_queries)


def bisect_radii(Batch batch not None, Py_ssize_t k, sorted_coordinates):
    """Return `search_radii` for one dimension with no period, point bandwidths or labels."""
    cdef Job job = batch.job
    # A point that excludes itself is its own nearest neighbour.
    cdef SortedPoints points = SortedPoints(<double*>get_data_pointer(sorted_coordinates),
                                            k + (job.queries == NULL))
    job.reduction.start, job.reduction.finish = skip_traversal, bisect_radius
    job.reduction.settings, job.reduction.scratch_bytes = &points, 2 * sizeof(Py_ssize_t)
    return batch.run(&job, job.n_queries)


def estimate_brackets(Batch batch not None, Py_ssize_t low_rank, Py_ssize_t high_rank):
    """Return each query's squared distances of these two ranks, counted from 1, as flat pairs."""
    cdef Job job = batch.job
    cdef NearestSettings nearest
    plan_nearest(&job, &nearest, high_rank, NULL)
    nearest.low_rank, job.reduction.finish = low_rank, finish_bracket_estimate
    return batch.run(&job, 2 * job.n_queries)


def select_radii(Batch batch not None, Py_ssize_t k, brackets, Py_ssize_t capacity):
    """Return `search_radii`, or 0 where a bracket misses or holds over `capacity` points."""
    cdef Job job = batch.job
    cdef Reduction* reduction = &job.reduction
    cdef BracketSettings settings = BracketSettings(
        <double*>get_data_pointer(brackets), k, round_up(capacity + LEAF_SIZE + FEW, FEW))
    reduction.start, reduction.visit = start_bracket, collect_bracket_leaf
    reduction.finish, reduction.settings = finish_bracket, &settings
    reduction.state_bytes = CACHE_LINE + 8 * settings.capacity
    reduction.scratch_bytes = 16 * settings.capacity
    if job.layout.dim <= MAX_NODE_COUNT_DIM and job.labels == NULL:
        reduction.summarise = count_nodes_below
    return batch.run(&job, job.n_queries)
