# Polynomial kernels on whole nodes inside a query's ball, from the nodes' higher moments.
#
# With z = (x - centre) / radius, a node stores m[a] = sum w z^a for each monomial z^a up to some
# order. The kernel is t^p with t = 1 - v^s, and t is a polynomial in z: for odd s, in one dimension
# and on one side of the query. Multiplying the weights by t gives moments of s fewer orders, and
# p such steps give those of w K. Rounding errors are relative to the node's largest term, as they
# would not be if K were expanded about the query. Each lane of a vector is one sibling.

from libc.stdint cimport int64_t, uint8_t

from pcakernel_fast._engine.distances cimport (
    clear_excluded_node, compute_offsets, find_min_half_period,
)
from pcakernel_fast._engine.job cimport Job, Query, Tile
from pcakernel_fast._engine.tree cimport Group, Tree, Weights
from pcakernel_fast._engine.tuning cimport (
    FANOUT, FANOUT_BITS, LEAF_SIZE, MAX_LEAF_RADIUS_RATIO, MAX_MONOMIALS, MAX_POLYNOMIAL_DIM,
)
from pcakernel_fast._engine.vector cimport (
    LANES, count_bits, vabs, vchoose, vec, vfma, vle, vload, vlt, vmax, vsplat, vstore,
)

cdef enum:
    MAX_ORDER = 20

cdef struct MomentTable:
    double* values  # [group][column][monomial][FANOUT]
    int order
    int factor_order  # s
    int factor_count  # p
    int min_leaf_count  # the leaves that one evaluation must replace to save time
    # Monomials are sorted by order, then lexicographically: 1, z0, z1, z0 z0, z0 z1, z1 z1, ...
    int counts[MAX_ORDER + 1]  # of the monomials up to each order
    uint8_t exponents[MAX_MONOMIALS][MAX_POLYNOMIAL_DIM]
    # The index of each monomial over z[d], times z[d], and times z[d]^2.
    uint8_t lowered[MAX_MONOMIALS][MAX_POLYNOMIAL_DIM]
    uint8_t raised[MAX_MONOMIALS][MAX_POLYNOMIAL_DIM]
    uint8_t raised_twice[MAX_MONOMIALS][MAX_POLYNOMIAL_DIM]

# Siblings relative to one query, in units of its bandwidth: u = centre + radius z.
cdef struct NodeFrame:
    unsigned accepted  # one bit a lane; the other lanes are 0
    vec centre[MAX_POLYNOMIAL_DIM]
    vec radius


cdef int attach_node_moments(Job* job, Tree tree, int power, int n_threads) except -1


cdef inline double* get_node_moments(const MomentTable* table, const Weights* weights, int level,
                                     Py_ssize_t group, Py_ssize_t column) noexcept nogil:
    group += weights.layout.first_group[level]
    return table.values + (group * weights.n_columns + column) * table.counts[table.order] * FANOUT


cdef inline void transform_moments(int dim, const MomentTable* table, const double* source,
                                   vec ratio, const vec* shifts, vec* terms) noexcept nogil:
    """Store the moments of shifts + ratio z, given those of z for one vector of siblings."""
    cdef vec factor = vsplat(1)
    cdef int d, i, order
    for order in range(table.order + 1):
        for i in range(table.counts[order - 1] if order else 0, table.counts[order]):
            terms[i] = vload(source + i * FANOUT) * factor
        factor *= ratio
    for d in range(dim):
        for order in range(table.order):
            for i in range(table.counts[table.order] - 1, table.counts[order] - 1, -1):
                if dim == 1:
                    terms[i] += shifts[0] * terms[i - 1]
                elif table.exponents[i][d] > order:
                    terms[i] += shifts[d] * terms[table.lowered[i][d]]


cdef inline bint may_be_interior(const Tile* tile, int level, Group group) noexcept nogil:
    """Whether the group has a node that is small enough to be worth testing."""
    cdef double limit = tile.max_cutoff * (MAX_LEAF_RADIUS_RATIO if level == 0 else 1)
    cdef unsigned bits = 0
    cdef int at
    for at from 0 <= at < FANOUT by LANES:
        bits |= vlt(vload(group.radius + at), vsplat(limit)) << at
    return bits & ((1 << group.size) - 1) != 0


cdef inline bint find_interior_nodes(int dim, Tile* tile, int slot, int level, Py_ssize_t index,
                                     const Group* group, int at, uint8_t* hits,
                                     NodeFrame* frame) noexcept nogil:
    """Move the interior nodes of one vector of siblings from `hits` to `frame`, if worthwhile."""
    cdef const MomentTable* table = <MomentTable*>tile.job.node_moments
    cdef const Query* query = &tile.queries[slot]
    cdef vec centre, low, high, corner = vsplat(0), radius = vload(group.radius + at)
    cdef unsigned accepted = clear_excluded_node(query, level, index, hits[slot]) >> at
    cdef int d
    for d in range(dim):
        centre = vload(group.centre + d * FANOUT + at)
        frame.centre[d] = compute_offsets(centre, tile.coordinates[slot * dim + d],
                                          tile.half_periods, d)
        low = frame.centre[d] + (vload(group.low + d * FANOUT + at) - centre)
        high = frame.centre[d] + (vload(group.high + d * FANOUT + at) - centre)
        corner = vfma(vmax(-low, high), vmax(-low, high), corner)
        if dim == 1 and table.factor_order != 2:
            accepted &= vle(vsplat(0), low) | vle(high, vsplat(0))
    # The margin keeps a node's smallest term far above the rounding error of its largest.
    cdef double limit = min(query.cutoff, find_min_half_period(tile.half_periods, dim))
    high = vsplat(limit * (1 - 1e-9)) - radius * 0.05
    accepted &= vlt(corner, high * vabs(high))
    cdef int64_t leaf_count = <int64_t>count_bits(accepted) << FANOUT_BITS * level
    if leaf_count * (FANOUT // LANES) < table.min_leaf_count:
        return False
    hits[slot] ^= accepted << at
    tile.work.summarised += count_bits(accepted)
    tile.work.summarised_pairs += leaf_count * LEAF_SIZE
    high = vsplat(query.inverse * query.cutoff)
    for d in range(dim):
        frame.centre[d] = vchoose(accepted, frame.centre[d] * high, vsplat(0))
    frame.accepted, frame.radius = accepted, vchoose(accepted, radius * high, vsplat(0))
    return True


cdef inline void multiply_by_even_factor(int dim, const MomentTable* table, const NodeFrame* frame,
                                         int order, const double* source,
                                         double* target) noexcept nogil:
    """Store the moments up to `order` of w (1 - |u|^2), given those of w."""
    cdef vec slopes[MAX_POLYNOMIAL_DIM]
    cdef vec constant = vsplat(1), total, squares
    cdef int d, i, raised
    for d in range(dim):
        constant -= frame.centre[d] * frame.centre[d]
        slopes[d] = frame.centre[d] * (frame.radius + frame.radius)
    for i in range(order + 1 if dim == 1 else table.counts[order]):
        total = constant * vload(source + i * FANOUT)
        squares = vload(source + (i + 2 if dim == 1 else table.raised_twice[i][0]) * FANOUT)
        for d in range(dim):
            raised = i + 1 if dim == 1 else table.raised[i][d]
            total -= slopes[d] * vload(source + raised * FANOUT)
        for d in range(1, dim):
            squares += vload(source + table.raised_twice[i][d] * FANOUT)
        vstore(target + i * FANOUT, total - frame.radius * frame.radius * squares)


cdef inline void multiply_by_odd_factor(bint is_cubic, const NodeFrame* frame, int order,
                                        const double* source, double* target) noexcept nogil:
    """The same for 1 - |u| or 1 - |u|^3, in one dimension, where |u| = c + r z."""
    cdef vec c = vabs(frame.centre[0]), total
    cdef vec r = vchoose(vlt(frame.centre[0], vsplat(0)), -frame.radius, frame.radius)
    cdef int i
    for i in range(order + 1):
        if is_cubic:
            total = (vsplat(1) - c * c * c) * vload(source)
            total -= c * c * r * 3 * vload(source + FANOUT)
            total -= c * r * r * 3 * vload(source + 2 * FANOUT)
            total -= r * r * r * vload(source + 3 * FANOUT)
        else:
            total = (vsplat(1) - c) * vload(source) - r * vload(source + FANOUT)
        vstore(target + i * FANOUT, total)
        source += FANOUT


cdef inline const double* apply_node_kernel(int dim, const MomentTable* table,
                                            const NodeFrame* frame, int order,
                                            const double* moments, double* scratch) noexcept nogil:
    """Return the moments of w K up to `order`. `scratch` holds MAX_MONOMIALS * FANOUT values."""
    cdef int remaining, step_order
    if dim == 1 and table.factor_order == 3 and table.factor_count == 3:
        # The tricube kernel, written out so that its moments stay in registers.
        multiply_by_odd_factor(True, frame, order + 6, moments, scratch)
        multiply_by_odd_factor(True, frame, order + 3, scratch, scratch)
        multiply_by_odd_factor(True, frame, order, scratch, scratch)
        return scratch
    for remaining in range(table.factor_count - 1, -1, -1):
        step_order = order + remaining * table.factor_order
        if dim > 1 or table.factor_order == 2:
            multiply_by_even_factor(dim, table, frame, step_order, moments, scratch)
        elif table.factor_order == 3:
            multiply_by_odd_factor(True, frame, step_order, moments, scratch)
        else:
            multiply_by_odd_factor(False, frame, step_order, moments, scratch)
        moments = scratch
    return moments


cdef inline vec load_accepted(const NodeFrame* frame, const double* moments,
                              int index) noexcept nogil:
    return vchoose(frame.accepted, vload(moments + index * FANOUT), vsplat(0))
