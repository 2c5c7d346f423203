# Vector quickselect, for the build's medians and the k-th neighbour's distance.

from libc.stdint cimport int64_t, uint64_t

from pcakernel_fast._engine.vector cimport (
    FEW, rank_few_double, rank_few_float, split_around_double, split_around_float,
)

ctypedef fused real:
    float
    double


cdef inline real select_rank_few(const real* values, int count, int rank,
                                 int64_t* smaller) noexcept nogil:
    if real is float:
        return rank_few_float(values, count, rank, smaller)
    else:
        return rank_few_double(values, count, rank, smaller)


cdef inline real sample_pivot(const real* values, int64_t count, int64_t rank) noexcept nogil:
    """One of count > FEW values, near the given rank."""
    cdef real sample[FEW]
    cdef int64_t stride = count // FEW, smaller = 0
    # A start that depends on the count keeps periodic data from biasing the strided sample.
    cdef uint64_t jitter = (count * <uint64_t>6364136223846793005) >> 33
    cdef int i
    values += (jitter * (count - stride * (FEW - 1))) >> 31
    for i in range(FEW):
        sample[i] = values[i * stride]
    # Aiming a little toward the middle leaves the requested rank in the smaller part.
    return select_rank_few(sample, FEW, <int>(<float>rank / count * (FEW - 2) + 1), &smaller)


cdef inline real select_rank(const real* values, int64_t count, int64_t rank, real* below,
                             real* above, int64_t* smaller) noexcept nogil:
    """Return the value of the given rank (from 0), and store how many values are smaller.

    `values` is not changed. It and the scratch arrays hold `count` rounded up to FEW.
    """
    cdef int64_t counts[2]
    cdef int64_t n_passed = 0
    cdef real pivot
    while count > FEW:
        pivot = sample_pivot(values, count, rank)
        if real is float:
            split_around_float(values, count, pivot, below, above, counts)
        else:
            split_around_double(values, count, pivot, below, above, counts)
        if rank < counts[0]:
            values, count = below, counts[0]
        elif rank < count - counts[1]:
            smaller[0] = n_passed + counts[0]
            return pivot
        else:
            n_passed += count - counts[1]
            rank -= count - counts[1]
            values, count = above, counts[1]
    pivot = select_rank_few(values, <int>count, <int>rank, smaller)
    smaller[0] += n_passed
    return pivot
