# Squared distances from queries to the points of a leaf, and to the centres of nodes.
#
# They are sums of squared differences in the order of the coordinates, like the distances to
# boxes. So rounding never puts a point nearer than its box, and integer data are exact.

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint64_t

from pcakernel_fast._engine.job cimport Query, Tile
from pcakernel_fast._engine.kernels cimport VectorBlock
from pcakernel_fast._engine.tuning cimport FANOUT, FANOUT_BITS, LEAF_BITS, LEAF_SIZE
from pcakernel_fast._engine.vector cimport (
    LANES, lowest_bit, vabs, vchoose, vec, vfma, vload, vlt, vsplat, vstore,
)

cdef enum:
    # Queries that share each load of a leaf: as many as the vector registers hold.
    QUERY_BLOCK = 2 + 2 * (LANES // 8)


cdef inline VectorBlock load_block(const double* values) noexcept nogil:
    cdef VectorBlock block
    cdef int i
    for i in range(4):
        block.part[i] = vload(values + i * LANES)
    return block


cdef inline void store_block(double* values, VectorBlock block) noexcept nogil:
    cdef int i
    for i in range(4):
        vstore(values + i * LANES, block.part[i])


cdef inline void add_squares(VectorBlock* total, const VectorBlock* points, double coordinate,
                             bint first) noexcept nogil:
    cdef vec gap
    cdef int i
    for i in range(4):
        gap = points.part[i] - vsplat(coordinate)
        total.part[i] = gap * gap if first else vfma(gap, gap, total.part[i])


cdef inline void load_coordinates(const double* points, int dim,
                                  VectorBlock* coordinates) noexcept nogil:
    cdef int d
    for d in range(dim):
        coordinates[d] = load_block(points + d * LEAF_SIZE)


cdef inline VectorBlock compute_squares(const VectorBlock* points, const double* query,
                                        int dim) noexcept nogil:
    cdef VectorBlock squares
    cdef int d
    for d in range(dim):
        add_squares(&squares, &points[d], query[d], d == 0)
    return squares


cdef inline uint64_t pop_slots(uint64_t active, int size, int* slots) noexcept nogil:
    """Store the first `size` active slots, and return the rest."""
    cdef int j
    for j in range(size):
        slots[j] = lowest_bit(active)
        active &= active - 1
    return active


cdef inline void compute_block_squares(const double* coordinates, const int* slots, int size,
                                       const double* points, Py_ssize_t dim,
                                       VectorBlock* totals) noexcept nogil:
    """Squared distances from `size` queries to one block of a leaf."""
    cdef VectorBlock block = load_block(points)
    cdef Py_ssize_t d
    cdef int j
    for j in range(size):
        add_squares(&totals[j], &block, coordinates[slots[j] * dim], True)
    for d in range(1, dim):
        block = load_block(points + d * LEAF_SIZE)
        for j in range(size):
            add_squares(&totals[j], &block, coordinates[slots[j] * dim + d], False)


cdef inline bint may_exclude(const Tile* tile, Py_ssize_t leaf) noexcept nogil:
    """Whether a query of the tile may exclude a point of this leaf."""
    return tile.job.labels != NULL or (
        tile.first_excluded < (leaf + 1) * LEAF_SIZE and leaf * LEAF_SIZE <= tile.last_excluded)


cdef inline unsigned clear_excluded_node(const Query* query, int level, Py_ssize_t index,
                                         unsigned nodes) noexcept nogil:
    """Clear the bit of the node that holds the point which the query excludes."""
    cdef int64_t excluded_node = query.excluded >> (LEAF_BITS + FANOUT_BITS * level)
    cdef uint64_t excluded_child = excluded_node - index * FANOUT
    return nodes & ~(1 << min(excluded_child, <uint64_t>FANOUT))


cdef inline VectorBlock multiply_blocks(VectorBlock a, VectorBlock b) noexcept nogil:
    cdef int i
    for i in range(4):
        a.part[i] *= b.part[i]
    return a


cdef inline vec add_products(vec total, VectorBlock a, VectorBlock b) noexcept nogil:
    return (vfma(a.part[1], b.part[1], vfma(a.part[0], b.part[0], total))
            + vfma(a.part[3], b.part[3], a.part[2] * b.part[2]))


cdef inline vec compute_wrapped_gaps(vec magnitudes, double query,
                                     double half_period) noexcept nogil:
    """Distances along an axis through its periodic boundary, to points of these magnitudes.

    Each term is exact near the boundary, so small distances keep their relative accuracy.
    """
    return (vsplat(half_period) - magnitudes) + vsplat(half_period - fabs(query))


cdef inline vec compute_offsets(vec points, double query, const double* half_periods,
                                Py_ssize_t axis) noexcept nogil:
    """x - q along an axis, for the nearest image of x unless `half_periods` is NULL."""
    cdef vec offsets = points - vsplat(query), wrapped
    if half_periods == NULL:
        return offsets
    wrapped = compute_wrapped_gaps(vabs(points), query, half_periods[axis])
    return vchoose(vlt(wrapped, vabs(offsets)), wrapped * vsplat(1 if query > 0 else -1), offsets)


cdef inline VectorBlock load_offsets(const double* points, double query, const double* half_periods,
                                     Py_ssize_t axis) noexcept nogil:
    cdef VectorBlock offsets
    cdef int i
    for i in range(4):
        offsets.part[i] = compute_offsets(vload(points + i * LANES), query, half_periods, axis)
    return offsets


cdef inline vec compute_centre_squares(const double* query, const double* centres, Py_ssize_t dim,
                                       const double* half_periods) noexcept nogil:
    cdef vec gap, total = vsplat(0)
    cdef Py_ssize_t d
    for d in range(dim):
        gap = compute_offsets(vload(centres + d * FANOUT), query[d], half_periods, d)
        total = vfma(gap, gap, total)
    return total


cdef inline double find_min_half_period(const double* half_periods, Py_ssize_t dim) noexcept nogil:
    """Within this distance of a query, every image of a point is its nearest."""
    cdef double minimum = INFINITY
    cdef Py_ssize_t d
    for d in range(dim if half_periods else 0):
        minimum = min(minimum, half_periods[d])
    return minimum
