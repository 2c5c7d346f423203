# Sorts squared distances together with their positions.
#
# Each becomes one 32-bit key: the distance, quantised over the list's range, above its index. A run
# of equal quantised distances that comes out of order is sorted again over its own range.

cdef extern from "vector_sort.h" nogil:
    void sort_keys(int32_t* keys, int64_t count)

cdef enum:
    KEY_BITS = 30
    MIN_KEY = 1 << 29
    # The longest list, which leaves two bits for the distance.
    MAX_SORTED_COUNT = 1 << (KEY_BITS - 2)

cdef struct Quantiser:
    double low
    double gain  # keeps `scale` finite for a subnormal range
    double scale


cdef inline int32_t quantise_square(Quantiser quantiser, double square) noexcept nogil:
    return <int32_t>((square - quantiser.low) * quantiser.gain * quantiser.scale)


cdef inline Quantiser fit_quantiser(double* squares, Py_ssize_t count, int bits) noexcept nogil:
    cdef vec low = vsplat(squares[0]), high = low
    cdef Py_ssize_t at
    vstore(squares + count, low)
    for at from 0 <= at < count by LANES:
        low, high = vmin(low, vload(squares + at)), vmax(high, vload(squares + at))
    cdef double extent = vgreatest(high) - vleast(low), gain = 1e150 if extent < 1e-150 else 1
    return Quantiser(vleast(low), gain, ((1 << bits) - 1) / (extent * gain) if extent > 0 else 0)


cdef void sort_pairs(double* squares, int64_t* positions, Py_ssize_t count, double* sorted_squares,
                     int64_t* sorted_positions, int32_t* keys) noexcept nogil:
    """Sort `count` >= 1 pairs. The inputs, which are overwritten, and `keys` need FEW spares."""
    cdef int index_bits = 0
    cdef Py_ssize_t start = 0, stop, i
    cdef bint is_sorted = True
    cdef double previous = 0
    cdef int32_t level
    while (1 << index_bits) < count:
        index_bits += 1
    cdef Quantiser quantiser = fit_quantiser(squares, count, KEY_BITS - index_bits)
    for i in range(round_up(count, LANES)):
        keys[i] = MIN_KEY + (quantise_square(quantiser, squares[i]) << index_bits) + <int32_t>i
    sort_keys(keys, count)
    for i in range(count):
        stop = keys[i] & ((1 << index_bits) - 1)
        is_sorted &= previous <= squares[stop]
        previous = squares[stop]
        sorted_squares[i], sorted_positions[i] = previous, positions[stop]
    while not is_sorted and start + 1 < count:
        if sorted_squares[start] <= sorted_squares[start + 1]:
            start += 1
            continue
        level, stop = quantise_square(quantiser, sorted_squares[start]), start + 1
        while start and quantise_square(quantiser, sorted_squares[start - 1]) == level:
            start -= 1
        while stop < count and quantise_square(quantiser, sorted_squares[stop]) == level:
            stop += 1
        memcpy(squares, sorted_squares + start, 8 * (stop - start))
        memcpy(positions, sorted_positions + start, 8 * (stop - start))
        sort_pairs(squares, positions, stop - start, sorted_squares + start,
                   sorted_positions + start, keys)
        start = stop
