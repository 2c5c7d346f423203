# Conditional means of the NaN entries of rows that follow a Gaussian law.
#
# The standardized row y = (x - mean) / scale has the precision matrix I - G G', where G is d x r.
# With M the rows of G at the m missing columns, and t = G' y over the observed columns,
#
#     E[y_missing] = (I - M M')^-1 M t = M (I - M' M)^-1 t.
#
# Each row solves the smaller of the two systems, independently of every other row.


cdef struct Imputation:
    double* rows
    double* variances  # NULL unless requested
    const double* mean
    const double* scale
    const double* factor  # G
    Py_ssize_t row_count, column_count, rank


cdef void factorize_cholesky(double* lower, Py_ssize_t size) noexcept nogil:
    """Factorize in place, and store the reciprocals of the factor's diagonal."""
    cdef Py_ssize_t i, j
    cdef double* row
    for i in range(size):
        row = lower + i * size
        for j in range(i):
            row[j] = (row[j] - compute_dot(row, lower + j * size, j)) * lower[j * size + j]
        # The entries are at most 1, so a smaller pivot is rounding error.
        row[i] = 1 / sqrt(max(row[i] - compute_dot(row, row, i), 1e-15))


cdef void solve_lower(const double* lower, Py_ssize_t size, double* x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        x[i] = (x[i] - compute_dot(lower + i * size, x, i)) * lower[i * size + i]


cdef void solve_cholesky(const double* lower, Py_ssize_t size, double* x) noexcept nogil:
    cdef Py_ssize_t i
    solve_lower(lower, size, x)
    for i in range(size - 1, -1, -1):
        x[i] *= lower[i * size + i]
        add_scaled(x, -x[i], lower + i * size, i)


cdef void impute_row(const Imputation* p, Py_ssize_t index, double* scratch) noexcept nogil:
    cdef Py_ssize_t rank = p.rank, count = 0, i, j
    cdef double* row = p.rows + index * p.column_count
    cdef double* projection = scratch  # t
    cdef double* solution = projection + rank
    cdef double* column = solution + rank
    cdef double* system = column + rank
    cdef Py_ssize_t* missing = <Py_ssize_t*>(system + rank * rank)
    cdef const double* loading
    cdef double estimate
    memset(projection, 0, rank * sizeof(double))
    for j in range(p.column_count):
        if isnan(row[j]):
            missing[count] = j
            count += 1
        else:
            add_scaled(projection, (row[j] - p.mean[j]) / p.scale[j], p.factor + j * rank, rank)

    cdef bint by_columns = count <= rank
    cdef Py_ssize_t size = min(count, rank)
    memset(system, 0, size * size * sizeof(double))
    for i in range(count):
        loading = p.factor + missing[i] * rank
        if by_columns:
            solution[i] = compute_dot(loading, projection, rank)
            for j in range(i + 1):
                system[i * size + j] = -compute_dot(loading, p.factor + missing[j] * rank, rank)
        else:
            for j in range(rank):
                add_scaled(system + j * rank, -loading[j], loading, min(rank, pad_to_eight(j + 1)))
    for i in range(size):
        system[i * size + i] += 1
    factorize_cholesky(system, size)
    solve_cholesky(system, size, solution if by_columns else projection)

    for i in range(count):
        j = missing[i]
        loading = p.factor + j * rank
        estimate = solution[i] if by_columns else compute_dot(loading, projection, rank)
        row[j] = p.mean[j] + p.scale[j] * estimate
        if p.variances:
            if by_columns:
                memset(column, 0, size * sizeof(double))
                column[i] = 1
            else:
                memcpy(column, loading, size * sizeof(double))
            solve_lower(system, size, column)
            p.variances[index * p.column_count + j] = p.scale[j] * p.scale[j] * (
                compute_dot(column, column, size) + (0 if by_columns else 1)
            )


cdef void run_imputation_task(void* context, Py_ssize_t task, void* scratch) noexcept nogil:
    cdef const Imputation* p = <const Imputation*>context
    cdef Py_ssize_t start = task * IMPUTATION_TASK_ROWS, index
    for index in range(start, min(start + IMPUTATION_TASK_ROWS, p.row_count)):
        impute_row(p, index, <double*>scratch)


def impute_rows(
    double[:, ::1] rows not None,
    const double[::1] mean not None,
    const double[::1] scale not None,
    const double[:, ::1] factor not None,
    int n_threads,
    double[:, ::1] variances=None,
):
    """Replace the NaN entries of `rows` in place, and write their conditional `variances`."""
    cdef Imputation p
    p.row_count, p.column_count, p.rank = rows.shape[0], rows.shape[1], factor.shape[1]
    if factor.shape[0] != p.column_count or p.column_count == 0 or p.rank == 0:
        raise ValueError("factor needs a column, and a row for each column of rows")
    if variances is not None and (
        variances.shape[0] != p.row_count or variances.shape[1] != p.column_count
    ):
        raise ValueError("variances must have the shape of rows")
    if p.row_count == 0:
        return
    p.rows, p.factor = &rows[0, 0], &factor[0, 0]
    p.variances = NULL if variances is None else &variances[0, 0]
    p.mean = get_vector_pointer(mean, p.column_count)
    p.scale = get_vector_pointer(scale, p.column_count)
    run_parallel(
        run_imputation_task, &p, ceil_div(p.row_count, IMPUTATION_TASK_ROWS), n_threads,
        (p.rank * (p.rank + 3) + p.column_count) * sizeof(double),
    )
