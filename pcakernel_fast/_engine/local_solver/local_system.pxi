# The weighted least-squares system of one neighbourhood, solved for many ridges at once.
#
# Let u = (x - query) / radius. The features z are u, followed for degree 2 by the products u_i^2
# and sqrt(2) u_i u_j, whose norm no rotation changes. With weights w that include the kernel, let m
# and C be the weighted mean and covariance of z. The estimate at the query is
#
#     sum w (1 + v'm - v'z) y / sum w,    where (C + ridge * mean|u|^2 / D) v = m.
#
# So one solve serves every output. Each vector lane takes a different ridge. An infinite ridge
# and a singular system both give v = 0, which is the local mean.
#
# Hot functions copy their struct, or every store would make the compiler read its fields again.

# A pivot this small relative to its raw second moment is rounding error.
cdef double SINGULAR_PIVOT = 1e-11
# So is a squared Mahalanobis distance this large between the query and its neighbours.
cdef double SINGULAR_LEVERAGE = 1e9


cdef struct LocalSystem:
    Py_ssize_t dim  # D, or 0 for a local mean
    Py_ssize_t size  # the number of features
    Py_ssize_t width  # `size`, padded: the row length of `second`, `cross` and `features`
    double total  # sum w
    double* first  # sum w z
    double* second  # sum w z z', lower triangle
    # A slot is an output or, for labels in lists, a class that has a neighbour.
    Py_ssize_t slot_count
    Py_ssize_t* outputs  # the output of each slot
    Py_ssize_t* slots  # the slot of each class
    double* target_sums  # sum w y, by slot
    double* cross  # sum w y z, by slot
    # One vector for each entry.
    double* factor
    double* pivots
    double* scaled_row
    double* solution  # v, and then 1 + v'm
    double* estimates  # by slot
    # The first lane's diagonal shift, and whether its system was regular.
    double shift
    bint is_regular
    double* coefficients  # [2][width] of scratch
    double* features  # z of the gathered neighbours


cdef inline Py_ssize_t count_features(Py_ssize_t dim, int degree) noexcept nogil:
    return 0 if degree == 0 else dim if degree == 1 else dim * (dim + 3) // 2


cdef Py_ssize_t count_system_bytes(Py_ssize_t size, Py_ssize_t slot_count) noexcept nogil:
    cdef Py_ssize_t width = round_up(size, MOMENT_BLOCK)
    cdef Py_ssize_t vector_count = (size + FACTOR_ROWS) * (size | 1) + 3 * size + 1 + slot_count
    return 8 * (width * (3 + width + GATHER_COUNT + slot_count) + LANES * vector_count
                + 3 * slot_count)


cdef LocalSystem create_system(void* scratch, Py_ssize_t dim, int degree,
                               Py_ssize_t slot_count) noexcept nogil:
    cdef LocalSystem system
    cdef Py_ssize_t size = count_features(dim, degree), width = round_up(size, MOMENT_BLOCK)
    cdef Py_ssize_t padding = LANES * FACTOR_ROWS * (size | 1)
    system.dim, system.size, system.width = min(dim, size), size, width
    system.total, system.slot_count = 0, 0
    system.first = <double*>scratch
    system.second = system.first + width
    system.features = system.second + width * width
    system.coefficients = system.features + width * GATHER_COUNT
    system.factor = system.coefficients + 2 * width
    system.pivots = system.factor + LANES * size * (size | 1) + padding
    system.scaled_row = system.pivots + LANES * size
    system.solution = system.scaled_row + LANES * size
    system.estimates = system.solution + LANES * (size + 1)
    system.cross = system.estimates + LANES * slot_count
    system.target_sums = system.cross + width * slot_count
    system.outputs = <Py_ssize_t*>(system.target_sums + slot_count)
    system.slots = system.outputs + slot_count
    # Padding is computed on and then ignored, but stray subnormals in it would be slow.
    memset(system.features, 0, 8 * width * (GATHER_COUNT + 2))
    memset(system.pivots - padding, 0, 8 * padding)
    memset(system.slots, 0, slot_count * sizeof(Py_ssize_t))
    return system


cdef void factor_covariance(const LocalSystem* source, vec shift) noexcept nogil:
    # L P L' of the covariance (times sum w) plus `shift`. The first moments are appended as the
    # last row, which does the forward substitution. The odd row length spreads rows over cache
    # sets.
    cdef LocalSystem system = source[0]
    cdef Py_ssize_t size = system.size, stride = LANES * (system.size | 1), i, j, p, r
    cdef double* row
    cdef double mean
    cdef vec pivot, inverse, entry, term
    cdef vec sums[FACTOR_ROWS]
    for j in range(size):
        mean = system.first[j] / system.total
        row = system.factor + j * stride
        pivot = vsplat(system.second[j * system.width + j] - mean * system.first[j]) + shift
        for p in range(j):
            entry = vload(row + p * LANES)
            term = entry * vload(system.pivots + p * LANES)
            vstore(system.scaled_row + p * LANES, term)
            pivot = pivot - entry * term
        vstore(system.pivots + j * LANES, pivot)
        inverse = vsplat(1.0) / pivot
        i = j + 1
        while i <= size:
            row = system.factor + i * stride
            for r in range(FACTOR_ROWS):
                p = i + r
                if p < size:
                    sums[r] = vsplat(system.second[p * system.width + j] - mean * system.first[p])
                else:
                    sums[r] = vsplat(system.first[j])
            for p in range(j):
                term = vload(system.scaled_row + p * LANES)
                for r in range(FACTOR_ROWS):
                    sums[r] = sums[r] - vload(row + r * stride + p * LANES) * term
            for r in range(FACTOR_ROWS):
                vstore(row + r * stride + j * LANES, sums[r] * inverse)
            i += FACTOR_ROWS


cdef void solve_system(LocalSystem* source, const double* ridges,
                       Py_ssize_t ridge_count) noexcept nogil:
    """Fill `solution` for the first `ridge_count` lanes."""
    cdef LocalSystem system = source[0]
    cdef Py_ssize_t size = system.size, stride = LANES * (system.size | 1), j, p, lane
    cdef double* solution = system.solution
    cdef double trace = 0, min_pivot, inverse_total = 1 / system.total
    cdef double shifts[LANES]
    cdef unsigned regular = 0
    cdef vec value, leverage = vsplat(0.0)
    for j in range(system.dim):
        trace += system.second[j * system.width + j]
    for lane in range(LANES):
        shifts[lane] = 1
        if lane < ridge_count and ridges[lane] < INFINITY and trace > 0:
            shifts[lane] = ridges[lane] * (trace / system.dim)
            regular |= 1u << lane
    factor_covariance(source, vload(shifts))

    for j in range(size):
        vstore(solution + j * LANES, vload(system.factor + size * stride + j * LANES))
        min_pivot = SINGULAR_PIVOT * system.second[j * system.width + j]
        regular &= vlt(vsplat(min_pivot), vload(system.pivots + j * LANES))
    for j in range(size - 1, -1, -1):
        value = vload(solution + j * LANES)
        leverage = leverage + value * vsplat(system.first[j] * inverse_total)
        for p in range(j):
            vstore(
                solution + p * LANES,
                vload(solution + p * LANES) - value * vload(system.factor + j * stride + p * LANES),
            )

    regular &= vlt(leverage, vsplat(SINGULAR_LEVERAGE))
    vstore(solution + size * LANES, vchoose(regular, leverage, vsplat(0)) + vsplat(1))
    for j in range(size):
        vstore(solution + j * LANES, vchoose(regular, vload(solution + j * LANES), vsplat(0)))
    source.shift, source.is_regular = shifts[0], regular & 1


cdef void solve_slopes(const LocalSystem* source, double target_sum,
                       double* values) noexcept nogil:
    """Turn `values` from sum w y z into the coefficients of z, for the first lane's ridge."""
    cdef LocalSystem system = source[0]
    cdef Py_ssize_t size = system.size, stride = LANES * (system.size | 1), j, p
    cdef double value, mean = target_sum / system.total
    if not system.is_regular:
        memset(values, 0, 8 * size)
        return
    for j in range(size):
        value = values[j] - mean * system.first[j]
        for p in range(j):
            value -= system.factor[j * stride + p * LANES] * values[p]
        values[j] = value
    for j in range(size):
        values[j] /= system.pivots[j * LANES]
    for j in range(size - 1, 0, -1):
        value = values[j]
        for p in range(j):
            values[p] -= system.factor[j * stride + p * LANES] * value


cdef inline vec compute_estimate(const LocalSystem* system, Py_ssize_t slot) noexcept nogil:
    """One slot's estimate for each ridge."""
    cdef const double* cross = system.cross + slot * system.width
    cdef vec value = vload(system.solution + system.size * LANES) * vsplat(system.target_sums[slot])
    cdef Py_ssize_t j
    for j in range(system.size):
        value -= vload(system.solution + j * LANES) * vsplat(cross[j])
    return value / vsplat(system.total)
