# Each kernel's value and slope, on vectors of squared distances.
#
# `kind` is a constant wherever these are inlined, so the compiler keeps one branch. Compact
# kernels are exactly 0 beyond the edge, and on it too where the formula says so.

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport M_LOG2E, fma, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from pcakernel_fast._engine.vector cimport (
    LANES, vec, vexp2, vfma, vlookup, vmax, vmin, vround_index, vsplat, vsqrt, vwhere_le,
)

cdef enum:
    NAIVE, EPANECHNIKOV, BIWEIGHT, TRIWEIGHT, TRIANGULAR, TRICUBE, COSINE
    GAUSSIAN, EXPONENTIAL, MATERN32, MATERN52
    TABULATED
    # The two steps of TABULATED: from squares to v (0 outside the ball), and from v to K.
    TABLE_ARGUMENT, TABLE_VALUE

# exp(-UNDERFLOW_NATS) is 0 in float64.
cdef enum:
    UNDERFLOW_NATS = 746

cdef struct Profile:
    int kind
    const double* table  # [degree + 1][pieces]: polynomials about the middle of each piece
    int degree
    int pieces

cdef struct KernelScale:
    vec edge  # the squared radius of the support
    vec inverse  # 1 / bandwidth^2
    vec offset  # unbounded kernels are divided by their value at this squared distance

# Four vectors that are processed together, which hides the latency of each.
cdef struct VectorBlock:
    vec part[4]

cdef enum:
    BLOCK_LANES = 4 * LANES


cdef class KernelProfile:
    cdef Profile profile
    cdef const double[:, ::1] table


cdef void apply_any_kernel(const Profile* profile, VectorBlock* block,
                           const KernelScale* scale) noexcept nogil
cdef void evaluate_kernel(const Profile* profile, double* squares, Py_ssize_t count,
                          bint slope) noexcept nogil


cdef inline bint is_unbounded(int kind) noexcept nogil:
    return GAUSSIAN <= kind <= MATERN52


cdef inline double get_decay_rate(int kind) noexcept nogil:
    """The exponential and Matern kernels are P(a) exp(-a), where a is v times this rate."""
    return sqrt(5) if kind == MATERN52 else sqrt(3) if kind == MATERN32 else 1


cdef inline void dispatch_kind(int kind, void (*step)(int, void*) noexcept nogil,
                               void* context) noexcept nogil:
    """Call an inline step with `kind` as a constant, so that it is compiled for each kernel."""
    if kind == EPANECHNIKOV:
        step(EPANECHNIKOV, context)
    elif kind == NAIVE:
        step(NAIVE, context)
    elif kind == BIWEIGHT:
        step(BIWEIGHT, context)
    elif kind == TRIWEIGHT:
        step(TRIWEIGHT, context)
    elif kind == TRIANGULAR:
        step(TRIANGULAR, context)
    elif kind == TRICUBE:
        step(TRICUBE, context)
    elif kind == COSINE:
        step(COSINE, context)
    elif kind == GAUSSIAN:
        step(GAUSSIAN, context)
    elif kind == EXPONENTIAL:
        step(EXPONENTIAL, context)
    elif kind == MATERN32:
        step(MATERN32, context)
    elif kind == MATERN52:
        step(MATERN52, context)
    else:
        step(TABULATED, context)


cdef inline double compute_inverse_square(double bandwidth) noexcept nogil:
    """1 / bandwidth^2, rounded up so that a point on the edge is at a scaled distance >= 1."""
    cdef double square = bandwidth * bandwidth, inverse = 1 / square
    return inverse * (1 + DBL_EPSILON) if fma(square, inverse, -1) < 0 else inverse


cdef inline double step_ulps(double value, int64_t count) noexcept nogil:
    """The positive `value`, moved by `count` units in the last place."""
    cdef int64_t bits = 0
    memcpy(&bits, &value, 8)
    bits += count
    memcpy(&value, &bits, 8)
    return value


cdef inline double compute_edge_square(double bandwidth) noexcept nogil:
    """The largest number whose rounded square root is at most `bandwidth`.

    It can exceed bandwidth^2, so that a bandwidth equal to a computed distance includes that point.
    """
    cdef double square = step_ulps(bandwidth * bandwidth, 2)
    for _ in range(2):
        square = step_ulps(square, -<int64_t>(sqrt(square) > bandwidth))
    return square


cdef inline vec scale_squares(vec squares, const KernelScale* scale, double maximum) noexcept nogil:
    """v^2, kept above 0 and at most `most` for the square root."""
    return vmin(vfma(squares, scale.inverse, vsplat(1e-300)), vsplat(maximum))


cdef inline vec scale_distances(vec squares, const KernelScale* scale,
                                double maximum) noexcept nogil:
    return vsqrt(scale_squares(squares, scale, maximum))


cdef inline vec compute_complement(vec squares, const KernelScale* scale) noexcept nogil:
    """1 - v^2 inside the support."""
    return vmax(vsplat(1) - squares * scale.inverse, vsplat(0))


cdef inline vec compute_cosine(vec t, bint slope) noexcept nogil:
    """cos(pi v / 2) as t P(t) with t = 1 - v^2, within 1e-14; or its derivative in t."""
    cdef double[7] terms = [
        0.7853981633974559, 0.19634954084861078, 0.017429258248415794, 0.0008000973021824762,
        2.2506230585421323e-05, 4.278753700687002e-07, 6.097371743454616e-09]
    cdef vec total = vsplat(terms[6] * (7 if slope else 1))
    cdef int power
    for power in range(5, -1, -1):
        total = vfma(total, t, vsplat(terms[power] * (power + 1 if slope else 1)))
    return total if slope else total * t


cdef inline vec compute_matern_factor(int kind, vec a) noexcept nogil:
    """The polynomial P(a)."""
    return vfma(vfma(a, vsplat(1.0 / 3), vsplat(1)), a, vsplat(1)) if kind == MATERN52 else a + 1


cdef inline vec compute_value(int kind, vec squares, const KernelScale* scale) noexcept nogil:
    cdef vec t, origin
    if kind == NAIVE:
        return vwhere_le(squares, scale.edge, vsplat(1))
    if kind == GAUSSIAN:
        return vexp2((scale.offset - squares) * (scale.inverse * vsplat(0.5 * M_LOG2E)))
    if kind == EXPONENTIAL:
        t = scale_distances(scale.offset, scale, 1e300) - scale_distances(squares, scale, 1e300)
        return vexp2(t * vsplat(M_LOG2E))
    if kind == MATERN32 or kind == MATERN52:
        origin = scale_distances(scale.offset, scale, 1e300) * vsplat(get_decay_rate(kind))
        t = scale_distances(squares, scale, 1e300) * vsplat(get_decay_rate(kind))
        return (vexp2((origin - t) * vsplat(M_LOG2E)) * compute_matern_factor(kind, t)
                * (vsplat(1) / compute_matern_factor(kind, origin)))
    if kind == TABLE_ARGUMENT:
        # Just under 1, so that the edge belongs to the last piece.
        return vwhere_le(squares, scale.edge, scale_distances(squares, scale, 1 - 8 * DBL_EPSILON))
    if kind == TRIANGULAR:
        return vmax(vsplat(1) - scale_distances(squares, scale, 1), vsplat(0))
    if kind == TRICUBE:
        t = scale_squares(squares, scale, 1)
        t = vmax(vsplat(1) - t * vsqrt(t), vsplat(0))
        return t * t * t
    t = compute_complement(squares, scale)
    if kind == COSINE:
        return compute_cosine(t, False)
    return t if kind == EPANECHNIKOV else t * t if kind == BIWEIGHT else t * t * t


cdef inline void evaluate_table(const Profile* profile, int pieces, int count, vec* values,
                                bint slope) noexcept nogil:
    """Turn `count` <= 8 vectors of table arguments into K(v), or -K'(v) / v."""
    cdef const double* row = profile.table + profile.degree * pieces
    cdef vec s[8]
    cdef vec index[8]
    cdef vec total[8]
    cdef vec term
    cdef int i, power
    for i in range(count):
        s[i] = index[i] = values[i] * vsplat(pieces) - vsplat(0.5)
        if pieces > 1:
            s[i] -= vround_index(s[i], &index[i])
        total[i] = vlookup(row, pieces, index[i]) * vsplat(profile.degree if slope else 1)
    for power in range(profile.degree - 1, slope - 1, -1):
        row -= pieces
        for i in range(count):
            term = vlookup(row, pieces, index[i])
            total[i] = vfma(total[i], s[i], term * vsplat(power) if slope else term)
    for i in range(count):
        term = total[i] * vsplat(-pieces) / values[i] if slope else vmax(total[i], vsplat(0))
        values[i] = vwhere_le(vsplat(DBL_MIN), values[i], term)


cdef inline void apply_kernel(int kind, const Profile* profile, int n_blocks, VectorBlock* blocks,
                              const KernelScale* scales) noexcept nogil:
    """Turn blocks of squares, each with its own scale, into K. For a table, `n_blocks` <= 2."""
    cdef vec* values = <vec*>blocks
    cdef int i
    if kind != TABLE_VALUE:
        for i in range(4 * n_blocks):
            values[i] = compute_value(TABLE_ARGUMENT if kind == TABULATED else kind, values[i],
                                      &scales[i // 4])
    if (kind == TABULATED or kind == TABLE_VALUE) and n_blocks <= 2:
        if profile.pieces == 1:
            evaluate_table(profile, 1, 4 * n_blocks, values, False)
        elif profile.pieces == 16:
            evaluate_table(profile, 16, 4 * n_blocks, values, False)
        else:
            evaluate_table(profile, profile.pieces, 4 * n_blocks, values, False)


cdef inline VectorBlock compute_values(int kind, const Profile* profile, VectorBlock squares,
                                       const KernelScale* scale) noexcept nogil:
    apply_kernel(kind, profile, 1, &squares, scale)
    return squares


cdef inline void apply_common_kernel(const Profile* profile, VectorBlock* block,
                                     const KernelScale* scale) noexcept nogil:
    """The same, with the two most used kernels inlined."""
    if profile.kind == EPANECHNIKOV:
        apply_kernel(EPANECHNIKOV, profile, 1, block, scale)
    elif profile.kind == GAUSSIAN:
        apply_kernel(GAUSSIAN, profile, 1, block, scale)
    else:
        apply_any_kernel(profile, block, scale)


cdef inline vec compute_slope(int kind, vec squares, const KernelScale* scale) noexcept nogil:
    """-K'(v) / v, and 0 from the edge on. It is finite at v = 0, where it multiplies 0."""
    cdef vec t = compute_complement(squares, scale), v
    if kind == GAUSSIAN:
        return compute_value(GAUSSIAN, squares, scale)
    if kind == EXPONENTIAL:
        return compute_value(EXPONENTIAL, squares, scale) / scale_distances(squares, scale, 1e300)
    if kind == MATERN32 or kind == MATERN52:
        v = scale_distances(squares, scale, 1e300) * vsplat(get_decay_rate(kind))
        t = vexp2(v * vsplat(-M_LOG2E))
        return t * vsplat(3) if kind == MATERN32 else t * (v + 1) * vsplat(5.0 / 3)
    if kind == TRIANGULAR:
        v = vsplat(1) / scale_distances(squares, scale, 1)
    elif kind == TRICUBE:
        v = scale_distances(squares, scale, 1)
        v = vsplat(9) * v * (vsplat(1) - v * v * v) * (vsplat(1) - v * v * v)
    elif kind == COSINE:
        v = vsplat(2) * compute_cosine(t, True)
    elif kind == TRIWEIGHT:
        v = vsplat(6) * t * t
    elif kind == BIWEIGHT:
        v = vsplat(4) * t
    else:
        v = vsplat(2 if kind == EPANECHNIKOV else 0)
    return vwhere_le(vsplat(DBL_MIN), t, v)


cdef inline VectorBlock compute_slopes(const Profile* profile, VectorBlock squares,
                                       const KernelScale* scale) noexcept nogil:
    cdef int i
    if profile.kind == TABULATED:
        apply_kernel(TABLE_ARGUMENT, profile, 1, &squares, scale)
        evaluate_table(profile, profile.pieces, 4, squares.part, True)
        return squares
    for i in range(4):
        squares.part[i] = compute_slope(profile.kind, squares.part[i], scale)
    return squares
