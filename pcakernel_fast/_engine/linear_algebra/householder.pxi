# Householder reductions of small matrices.
#
# LAPACK's versions make hundreds of short threaded BLAS calls, each of which waits for a time
# slice when other processes occupy the cores. Reflector k is I - v v' with |v|^2 = 2 or v = 0,
# and v is stored in row k of the reduced matrix.


cdef double make_reflector(double* x, Py_ssize_t count) noexcept nogil:
    """Overwrite x by the v that maps it to a multiple of the first axis; return that multiple."""
    cdef double largest = 0, norm, factor
    cdef Py_ssize_t i
    for i in range(count):
        largest = max(largest, fabs(x[i]))
    if largest < 1e-300:
        memset(x, 0, count * sizeof(double))
        return 0
    factor = 1 / largest
    for i in range(count):
        x[i] *= factor
    norm = copysign(sqrt(compute_dot(x, x, count)), x[0])
    x[0] += norm
    factor = 1 / sqrt(norm * x[0])
    for i in range(count):
        x[i] *= factor
    return -norm * largest


cdef inline void reflect_vector(double* x, const double* v, Py_ssize_t count) noexcept nogil:
    add_scaled(x, -compute_dot(x, v, count), v, count)


def triangularize(double[:, ::1] columns not None):
    """Overwrite the rows of `columns` by the reflectors of their QR decomposition; return R."""
    cdef Py_ssize_t count = columns.shape[0], size = columns.shape[1], k, j
    if count > size:
        raise ValueError(f"columns holds {count} vectors of only {size} entries")
    result = np.zeros((count, count))
    cdef double[:, ::1] triangle = result
    with nogil:
        for k in range(count):
            triangle[k, k] = make_reflector(&columns[k, k], size - k)
            for j in range(k + 1, count):
                reflect_vector(&columns[j, k], &columns[k, k], size - k)
                triangle[k, j] = columns[j, k]
    return result


def tridiagonalize(double[:, ::1] matrix not None):
    """Overwrite the upper triangle of a symmetric matrix by reflectors; return both diagonals."""
    cdef Py_ssize_t size = matrix.shape[0], k, i, count
    if size == 0 or matrix.shape[1] != size:
        raise ValueError("matrix must be square and not empty")
    result = np.empty(size - 1)
    cdef double[::1] off_diagonal = result, workspace = np.empty(size)
    cdef double* w = &workspace[0]
    cdef double* v
    cdef double* row
    with nogil:
        for k in range(size - 1):
            v, count = &matrix[k, k + 1], size - k - 1
            off_diagonal[k] = make_reflector(v, count)
            # With w = A v - (v' A v / 2) v, the reflected matrix is A - v w' - w v'.
            memset(w, 0, count * sizeof(double))
            for i in range(count):
                row = &matrix[k + 1 + i, k + 1]
                add_scaled(w + i + 1, v[i], row + i + 1, count - i - 1)
                w[i] += compute_dot(row + i, v + i, count - i)
            add_scaled(w, -compute_dot(v, w, count) / 2, v, count)
            for i in range(count):
                row = &matrix[k + 1 + i, k + 1]
                add_scaled(row + i, -v[i], w + i, count - i)
                add_scaled(row + i, -w[i], v + i, count - i)
    return np.diagonal(matrix), result


def apply_reflectors(
    const double[:, ::1] reflectors not None, Py_ssize_t offset, double[:, ::1] vectors not None
):
    """Multiply each row of `vectors` by Q in place. Reflector k starts at column k + offset."""
    cdef Py_ssize_t size = reflectors.shape[1], first, k, j
    if vectors.shape[1] != size or offset < 0:
        raise ValueError("vectors must be as long as the reflectors, and offset non-negative")
    with nogil:
        for first from 0 <= first < vectors.shape[0] by REFLECTED_VECTORS:
            for k in range(min(reflectors.shape[0] + offset, size) - 1, offset - 1, -1):
                for j in range(first, min(first + REFLECTED_VECTORS, vectors.shape[0])):
                    reflect_vector(&vectors[j, k], &reflectors[k - offset, k], size - k)
