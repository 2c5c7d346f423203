# Products of a CSR matrix, or of its transpose, with a narrow dense matrix, and its column sums.
#
# The caller has validated the CSR indices. As in the dense products, the order of every sum
# depends only on the operands, so the number of threads does not change a bit.


cdef struct SparseProduct:
    const double* values
    const void* indices
    bint has_wide_indices
    const int64_t* row_starts
    Py_ssize_t rows, columns, first_row, task_rows
    Py_ssize_t stride  # of `factor` and `out`: a multiple of 8
    const double* factor
    double* out


cdef inline Py_ssize_t get_column(const SparseProduct* p, int64_t entry) noexcept nogil:
    if p.has_wide_indices:
        return (<const int64_t*>p.indices)[entry]
    return (<const int32_t*>p.indices)[entry]


cdef inline void multiply_strip(
    SparseProduct p, Py_ssize_t row, Py_ssize_t first, bint transposed, const int vector_count
) noexcept nogil:
    """Process one row against `vector_count` vectors of the dense operand, held in registers."""
    cdef vec[4] strip
    cdef vec value
    cdef Py_ssize_t at = row * p.stride + first, other
    cdef int64_t entry
    cdef int k
    for k in range(vector_count):
        strip[k] = vload(p.factor + at + k * LANES) if transposed else vsplat(0)
    for entry in range(p.row_starts[row], p.row_starts[row + 1]):
        value, other = vsplat(p.values[entry]), get_column(&p, entry) * p.stride + first
        for k in range(vector_count):
            if transposed:
                vstore(p.out + other, vfma(value, strip[k], vload(p.out + other)))
            else:
                strip[k] = vfma(value, vload(p.factor + other), strip[k])
            other += LANES
    if not transposed:
        for k in range(vector_count):
            vstore(p.out + at + k * LANES, strip[k])


cdef inline void multiply_task_rows(
    SparseProduct p, Py_ssize_t task, bint transposed
) noexcept nogil:
    cdef Py_ssize_t start = p.first_row + task * p.task_rows, row, first
    for row in range(start, min(start + p.task_rows, p.rows)):
        first = 0
        while first + 4 * LANES <= p.stride:
            multiply_strip(p, row, first, transposed, 4)
            first += 4 * LANES
        if first + 2 * LANES <= p.stride:
            multiply_strip(p, row, first, transposed, 2)
            first += 2 * LANES
        if first < p.stride:
            multiply_strip(p, row, first, transposed, 1)


cdef void run_sparse_task(void* context, Py_ssize_t task, void* scratch) noexcept nogil:
    multiply_task_rows((<SparseProduct*>context)[0], task, False)


cdef void run_transposed_task(void* context, Py_ssize_t task, void* scratch) noexcept nogil:
    cdef SparseProduct p = (<SparseProduct*>context)[0]
    p.out += task * p.columns * p.stride  # Each shard of rows has its own accumulator.
    multiply_task_rows(p, task, True)


cdef tuple read_sparse(matrix, SparseProduct* p):
    """Point `p` at the arrays of `matrix`, and return the objects that keep them alive."""
    cdef const double[::1] values = matrix.data
    cdef const uint8_t[::1] indices = matrix.indices.view(np.uint8)
    cdef const int64_t[::1] row_starts = np.ascontiguousarray(matrix.indptr, np.int64)
    p.rows, p.columns = matrix.shape
    p.row_starts, p.has_wide_indices = &row_starts[0], matrix.indices.itemsize == 8
    if values.shape[0]:
        p.values, p.indices = &values[0], &indices[0]
    return values, indices, row_starts


def sum_sparse_columns(matrix, const double[::1] weights, const double[:, ::1] settings):
    """Return five sums over the stored entries of each column of a valid float64 CSR `matrix`.

    `settings` holds each column's origin, lower limit and upper limit. The sums are the count and
    the weight of all entries; and the weight, the weighted deviations and their weighted squares
    of those that are within the limits or infinite.
    """
    cdef SparseProduct p
    _owners = read_sparse(matrix, &p)
    if weights.shape[0] != p.rows or settings.shape[0] != p.columns or settings.shape[1] != 3:
        raise ValueError("weights needs an entry for each row, and settings 3 for each column")
    result = np.zeros((p.columns, 5))
    cdef double[:, ::1] sums = result
    cdef Py_ssize_t start, row, column
    cdef int64_t entry
    cdef double value, weight
    for start from 0 <= start < p.rows by CROSS_TASK_ROWS:
        with nogil:
            for row in range(start, min(start + CROSS_TASK_ROWS, p.rows)):
                weight = weights[row]
                for entry in range(p.row_starts[row], p.row_starts[row + 1]):
                    column, value = get_column(&p, entry), p.values[entry]
                    sums[column, 0] += 1
                    sums[column, 1] += weight
                    if settings[column, 1] <= value <= settings[column, 2] or isinf(value):
                        value -= settings[column, 0]
                        sums[column, 2] += weight
                        sums[column, 3] += weight * value
                        sums[column, 4] += weight * value * value
        PyErr_CheckSignals()
    return result.T


def multiply_sparse(matrix, factor, bint transposed, int n_threads):
    """Return `matrix @ factor`, or `matrix.T @ factor`, for a valid float64 CSR `matrix`."""
    cdef SparseProduct p
    cdef Py_ssize_t count = factor.shape[1], shards = 1, index, rounds
    _owners = read_sparse(matrix, &p)
    if factor.shape[0] != (p.rows if transposed else p.columns):
        raise ValueError(f"factor has shape {factor.shape}, and matrix has shape {matrix.shape}")
    cdef Py_ssize_t out_rows = p.columns if transposed else p.rows, entries = p.row_starts[p.rows]
    if entries == 0 or count == 0:
        return np.zeros((out_rows, count))

    p.stride = pad_to_eight(count)
    if transposed:  # Adding the accumulators must cost much less than filling them.
        shards = min(
            SPARSE_SHARDS,
            count_parts(entries, 64 * p.columns),
            count_parts(entries * p.stride, PROJECT_TASK_WORK),
            max(2, CROSS_COPY_ENTRIES // (2 * p.columns * p.stride)),
        )
        shards += shards % 2 if shards > 1 else 0
    padded = allocate_zeros((factor.shape[0], p.stride))
    padded[:, :count] = factor
    out = allocate_zeros((shards, out_rows, p.stride))
    cdef double[:, ::1] factor_view = padded
    cdef double[:, :, ::1] out_view = out
    p.factor, p.out, p.first_row = &factor_view[0, 0], &out_view[0, 0, 0], 0

    if transposed:
        rounds = count_parts(entries * p.stride, shards * SPARSE_TASK_WORK)
        p.task_rows = count_parts(p.rows, shards * rounds)
        for index in range(rounds):
            p.first_row = index * shards * p.task_rows
            run_parallel(run_transposed_task, &p, shards, n_threads, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            for index in range(1, shards):
                out[0] += out[index]
    else:
        p.task_rows = count_parts(p.rows, count_parts(entries * p.stride, PROJECT_TASK_WORK))
        run_parallel(run_sparse_task, &p, count_parts(p.rows, p.task_rows), n_threads, 0)
    return np.ascontiguousarray(out[0, :, :count])
