# For reductions that keep lists of a query's neighbours: packs them contiguously.

from libc.stdint cimport int64_t

from pcakernel_fast._engine.job cimport Tile, get_state
from pcakernel_fast._engine.kernels cimport VectorBlock
from pcakernel_fast._engine.memory cimport CACHE_LINE
from pcakernel_fast._engine.tree cimport LEAF_VECTORS
from pcakernel_fast._engine.vector cimport (
    LANES, count_bits, vcount_from, vec, vle, vload, vpack, vsplat,
)


cdef inline Py_ssize_t* get_list_length(const Tile* tile, int slot) noexcept nogil:
    return <Py_ssize_t*>get_state(tile, slot)


cdef inline double* get_lists(const Tile* tile, int slot) noexcept nogil:
    return <double*>(<char*>get_state(tile, slot) + CACHE_LINE)


cdef inline int mark_within(VectorBlock squares, double cutoff_square,
                            unsigned* bits) noexcept nogil:
    """Store a mask for each vector of the block, and return the number of lanes set."""
    cdef int i, count = 0
    for i in range(4):
        bits[i] = vle(squares.part[i], vsplat(cutoff_square))
        count += count_bits(bits[i])
    return count


cdef inline void pack_block(double* target, VectorBlock values,
                            const unsigned* bits) noexcept nogil:
    cdef int i
    for i in range(4):
        vpack(target, values.part[i], bits[i])
        target += count_bits(bits[i])


cdef inline Py_ssize_t append_within(const double* squares, double cutoff_square, int64_t first_id,
                                     double* kept, int64_t* ids, Py_ssize_t count) noexcept nogil:
    """Append a staged row's entries within the cutoff, and their ids. Return the new count.

    The lists need LEAF_SIZE spare entries. `ids` may be NULL.
    """
    cdef unsigned bits
    cdef vec v
    cdef int part
    for part in range(LEAF_VECTORS):
        v = vload(squares + part * LANES)
        bits = vle(v, vsplat(cutoff_square))
        vpack(kept + count, v, bits)
        if ids:
            vpack(ids + count, vcount_from(first_id + part * LANES), bits)
        count += count_bits(bits)
    return count


cdef inline unsigned mask_first_lanes(Py_ssize_t count) noexcept nogil:
    """A mask of the first `count` lanes, or of all."""
    return (1 << min(count, LANES)) - 1
