"""Builds the higher moments that node_moments.pxd describes, when a reduction first needs them."""

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memset

from pcakernel_fast._engine.job cimport Job
from pcakernel_fast._engine.kernels cimport (
    BIWEIGHT, EPANECHNIKOV, NAIVE, TRIANGULAR, TRICUBE, TRIWEIGHT,
)
from pcakernel_fast._engine.memory cimport allocate, ceil_div
from pcakernel_fast._engine.packing cimport mask_first_lanes
from pcakernel_fast._engine.parallel cimport run_parallel
from pcakernel_fast._engine.tree cimport (
    LEAF_VECTORS, Group, Layout, Tree, Weights, count_groups, get_group, get_leaf, get_leaf_weights,
    invert_radius,
)
from pcakernel_fast._engine.tuning cimport (
    FANOUT, LEAF_SIZE, MAX_LEAF_RADIUS_RATIO, MAX_MONOMIALS, MAX_POLYNOMIAL_DIM,
)
from pcakernel_fast._engine.vector cimport LANES, vchoose, vec, vload, vsplat, vtotal

from itertools import combinations_with_replacement

# (s, p) of each kernel (1 - v^s)^p.
cdef dict POLYNOMIALS = {
    NAIVE: (2, 0), EPANECHNIKOV: (2, 1), BIWEIGHT: (2, 2), TRIWEIGHT: (2, 3), TRIANGULAR: (1, 1),
    TRICUBE: (3, 3),
}

cdef enum:
    # Leaves and queries that are sampled to decide whether any ball is wide enough.
    SAMPLE_SIZE = 32
    TASK_GROUPS = 16

cdef struct MomentBuild:
    const MomentTable* table
    const Weights* weights
    int power  # as in attach_node_moments
    int level


cdef void compute_leaf_moments(const MomentBuild* build, Py_ssize_t leaf,
                               Group group) noexcept nogil:
    cdef const MomentTable* table = build.table
    cdef const Layout* layout = build.weights.layout
    cdef const double* weights = get_leaf_weights(build.weights, leaf)
    cdef vec z[MAX_POLYNOMIAL_DIM][LEAF_VECTORS]
    cdef vec terms[MAX_MONOMIALS][LEAF_VECTORS]
    cdef unsigned valid[LEAF_VECTORS]
    cdef int slot = leaf % FANOUT, extra_power, d, part, i, _
    cdef vec factor, total, inverse = vsplat(invert_radius(group.radius[slot]))
    cdef Py_ssize_t column
    cdef double* moments
    for part in range(LEAF_VECTORS):
        valid[part] = mask_first_lanes(max(layout.n_points - leaf * LEAF_SIZE - part * LANES, 0))
        for d in range(layout.dim):
            factor = vload(get_leaf(layout, leaf) + d * LEAF_SIZE + part * LANES)
            factor = (factor - vsplat(group.centre[d * FANOUT + slot])) * inverse
            z[d][part] = vchoose(valid[part], factor, vsplat(0))
    for column in range(build.weights.n_columns):
        moments = get_node_moments(table, build.weights, 0, leaf // FANOUT, column) + slot
        extra_power = build.power - (column == 0)
        for part in range(LEAF_VECTORS):
            factor = vload(weights + column * LEAF_SIZE + part * LANES)
            for _ in range(extra_power):
                factor *= vload(weights + part * LANES)
            terms[0][part] = vchoose(valid[part], factor, vsplat(0))
        for i in range(table.counts[table.order]):
            if i:
                d = 0 if table.exponents[i][0] else 1 if table.exponents[i][1] else 2
                for part in range(LEAF_VECTORS):
                    terms[i][part] = terms[table.lowered[i][d]][part] * z[d][part]
            total = terms[i][0]
            for part in range(1, LEAF_VECTORS):
                total += terms[i][part]
            moments[i * FANOUT] = vtotal(total)


cdef void compute_parent_moments(const MomentBuild* build, Py_ssize_t node,
                                 Group group) noexcept nogil:
    """Rescale the children's moments to the parent's radius, and shift them to its centre."""
    cdef const MomentTable* table = build.table
    cdef const Weights* weights = build.weights
    cdef Group children = get_group(weights.layout, build.level - 1, node)
    cdef int slot = node % FANOUT, count = table.counts[table.order], at, d, i
    cdef int dim = weights.layout.dim
    cdef vec shifts[MAX_POLYNOMIAL_DIM]
    cdef vec ratio, inverse = vsplat(invert_radius(group.radius[slot]))
    cdef vec terms[MAX_MONOMIALS]
    cdef const double* source
    cdef double* target
    cdef Py_ssize_t column
    for column in range(weights.n_columns):
        source = get_node_moments(table, weights, build.level - 1, node, column)
        target = get_node_moments(table, weights, build.level, node // FANOUT, column) + slot
        for at from 0 <= at < children.size by LANES:
            for d in range(dim):
                shifts[d] = vload(children.centre + d * FANOUT + at)
                shifts[d] = (shifts[d] - group.centre[d * FANOUT + slot]) * inverse
                shifts[d] = vchoose(mask_first_lanes(children.size - at), shifts[d], vsplat(0))
            ratio = vload(children.radius + at) * inverse
            transform_moments(dim, table, source + at, ratio, shifts, terms)
            for i in range(count):
                target[i * FANOUT] += vtotal(terms[i])


cdef void run_moment_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef const MomentBuild* build = <MomentBuild*>context
    cdef const Layout* layout = build.weights.layout
    cdef Py_ssize_t stop = min((item + 1) * TASK_GROUPS,
                               count_groups(layout, build.level)), index, node
    cdef Py_ssize_t row_count = build.weights.n_columns * build.table.counts[build.table.order]
    cdef Group group
    for index in range(item * TASK_GROUPS, stop):
        group = get_group(layout, build.level, index)
        memset(get_node_moments(build.table, build.weights, build.level, index, 0), 0,
               8 * FANOUT * row_count)
        for node in range(index * FANOUT, index * FANOUT + group.size):
            if build.level == 0:
                compute_leaf_moments(build, node, group)
            else:
                compute_parent_moments(build, node, group)


@cython.final
cdef class NodeMoments:
    """One tree's moments for one kernel. `table.values` is NULL if they would be too many."""
    cdef MomentTable table
    cdef object memory

    def __cinit__(self, Tree tree not None, int kind, int power, int n_threads):
        cdef MomentTable* table = &self.table
        cdef const Layout* layout = tree.weights.layout
        cdef MomentBuild build = MomentBuild(table, &tree.weights, power, 0)
        table.factor_order, table.factor_count = POLYNOMIALS[kind]
        table.factor_count *= max(power, 1)
        table.order = table.factor_order * table.factor_count + (2 if power else 0)
        if (layout.dim > 1 and table.factor_order != 2) or not self.index_monomials(layout.dim):
            return
        self.estimate_min_leaf_count(layout.dim, tree.weights.n_columns, power)
        cdef Py_ssize_t node_bytes = 8 * tree.weights.n_columns * table.counts[table.order]
        cdef Py_ssize_t node_count = FANOUT * layout.first_group[layout.top + 1]
        self.memory = allocate(node_count * node_bytes, &table.values)
        while build.level <= layout.top:
            run_parallel(run_moment_task, &build,
                         ceil_div(count_groups(layout, build.level), TASK_GROUPS), n_threads, 0)
            build.level += 1

    cdef bint index_monomials(self, int dim) except -1:
        cdef MomentTable* table = &self.table
        cdef dict indices = {}
        cdef int order, d, i
        for order in range(table.order + 1):
            for axes in combinations_with_replacement(range(dim), order):
                indices[axes] = len(indices)
            table.counts[order] = len(indices)
        if len(indices) > MAX_MONOMIALS:
            return False
        for axes, i in indices.items():
            for d in range(dim):
                table.exponents[i][d] = axes.count(d)
                table.raised[i][d] = indices.get(tuple(sorted([*axes, d])), 0)
                table.raised_twice[i][d] = indices.get(tuple(sorted([*axes, d, d])), 0)
                if table.raised[i][d]:
                    table.lowered[table.raised[i][d]][d] = i
        return True

    cdef void estimate_min_leaf_count(self, int dim, Py_ssize_t n_columns, int power) noexcept:
        """Compare the vector operations of one evaluation with those of one leaf's pairs."""
        cdef MomentTable* table = &self.table
        cdef Py_ssize_t output_count = n_columns * (1 + dim if power else 1), step_count = 0
        cdef int step
        for step in range(1, table.factor_count + 1):
            step_count += table.counts[table.order - step * table.factor_order]
        table.min_leaf_count = 1 + (
            (20 + 3 * output_count + n_columns * step_count * (2 * dim + 2))
            // (4 * (dim + 3 + 2 * output_count)))


cdef bint has_wide_balls(const Job* job) noexcept:
    """Whether a sampled leaf is small enough for its moments to serve a sampled query."""
    cdef const Layout* layout = job.layout
    cdef double bandwidth = 0, radius = INFINITY
    cdef Py_ssize_t i, row
    for i in range(SAMPLE_SIZE):
        row = job.n_queries * i // SAMPLE_SIZE if job.bandwidth_per_query else 0
        bandwidth = max(bandwidth, job.bandwidths[row])
        radius = min(radius,
                     get_group(layout, 0, count_groups(layout, 0) * i // SAMPLE_SIZE).radius[0])
    return radius < MAX_LEAF_RADIUS_RATIO * bandwidth * layout.bandwidth_scale


cdef int attach_node_moments(Job* job, Tree tree, int power, int n_threads) except -1:
    """Set `job.node_moments` if they apply to the job's kernel and can save time.

    With `power` 0 they are for sums: each column is a weight. Otherwise they are for local moments
    of that power: the columns [w, y] become w^power [1, y], with two more orders.
    """
    if job.layout.dim > MAX_POLYNOMIAL_DIM or not job.layout.ordered:
        return 0
    if job.labels or job.point_factors:
        return 0
    if job.n_queries == 0 or job.profile.kind not in POLYNOMIALS or not has_wide_balls(job):
        return 0
    key = job.profile.kind, power
    cdef NodeMoments moments = tree.cache.get(key)
    if moments is None:
        moments = tree.cache.setdefault(key, NodeMoments(tree, job.profile.kind, power, n_threads))
    if moments.table.values:
        job.node_moments = &moments.table
    return 0
