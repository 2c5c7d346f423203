# Reading a matrix of samples in place: any real dtype, byte order and strides.
#
# The projection's loops see only float64 tiles, centred and scaled as they are read. So they give
# the same bits for the same values however those are stored, and X is never copied.


cdef extern from "product.h" nogil:
    ctypedef struct Prefetch:
        const char* start
        Py_ssize_t stride, length, rows, done

    void add_product(
        double* c, Py_ssize_t c_row, const double* a, Py_ssize_t a_row, Py_ssize_t a_step,
        const double* b, Py_ssize_t b_row, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth,
        bint upper, Prefetch prefetch,
    )
    vec vload_as_doubles(...)
    vec vgather_as_doubles(...)
    vec shift_and_scale(
        vec values, const double* shifts, double shift, const double* scales, double scale
    )


ctypedef fused stored_number:
    double
    float
    long double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef double[MAX_TILE_WIDTH] NO_SHIFT, NO_SCALE
NO_SCALE = [1.0 for _ in range(MAX_TILE_WIDTH)]


# Entry (i, j) reads as (X[i, j] - column_shift[j] - row_shift[i]) * column_scale[j] * row_scale[i].
# Each of the four may be NULL.
cdef struct SampleMatrix:
    const char* data
    Py_ssize_t rows, columns, row_stride, column_stride, itemsize
    char kind  # NumPy's letter: b, i, u or f
    bint swapped, aligned
    const double* column_shift
    const double* row_shift
    const double* column_scale
    const double* row_scale


# Rows [row, row + rows) of columns [column, column + columns).
cdef struct Window:
    Py_ssize_t row, rows, column, columns


cdef inline Py_ssize_t pad_to_eight(Py_ssize_t count) noexcept nogil:
    return round_up(count, 8)


cdef inline Py_ssize_t get_stride(Py_ssize_t columns) noexcept nogil:
    # An odd number of cache lines, so that a column does not fall into a single cache set.
    return pad_to_eight(columns) | 8


cdef inline Window get_window(
    const SampleMatrix* x, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t column, Py_ssize_t columns
) noexcept nogil:
    return Window(row, min(rows, x.rows - row), column, min(columns, x.columns - column))


cdef inline Prefetch plan_prefetch(const SampleMatrix* x, Window w) noexcept nogil:
    if w.rows <= 0 or w.columns <= 0:
        return skip_prefetch()
    cdef const char* start = x.data + w.row * x.row_stride + w.column * x.column_stride
    if x.column_stride == x.itemsize:
        return Prefetch(start, x.row_stride, w.columns * x.itemsize, w.rows, 0)
    if x.row_stride == x.itemsize:
        return Prefetch(start, x.column_stride, w.rows * x.itemsize, w.columns, 0)
    return skip_prefetch()


cdef inline Prefetch skip_prefetch() noexcept nogil:
    return Prefetch(NULL, 0, 0, 0, 0)


# The shifts and scales of one window, none of them NULL.
cdef struct Affine:
    const double* column_shift
    const double* row_shift
    const double* column_scale
    const double* row_scale


cdef inline void read_numbers(
    const stored_number* corner, Py_ssize_t row_step, Py_ssize_t column_step, Window w, Affine a,
    double* tile, Py_ssize_t stride,
) noexcept nogil:
    # Full vectors are read by rows, and the remainder by columns: a short loop over the end of
    # each row would cost narrow data more than the row itself.
    cdef Py_ssize_t vector_end = w.columns - w.columns % LANES, i, j
    cdef double shift, scale
    cdef vec values
    for i in range(w.rows):
        shift, scale = a.row_shift[i], a.row_scale[i]
        for j from 0 <= j < vector_end by LANES:
            if column_step == 1:
                values = vload_as_doubles(corner + i * row_step + j)
            else:
                values = vgather_as_doubles(corner + i * row_step + j * column_step, column_step)
            values = shift_and_scale(
                values, a.column_shift + j, shift, a.column_scale + j, scale
            )
            vstore(tile + i * stride + j, values)
    for j in range(vector_end, w.columns):
        shift, scale = a.column_shift[j], a.column_scale[j]
        for i in range(w.rows):
            tile[i * stride + j] = (
                <double>corner[i * row_step + j * column_step] - shift - a.row_shift[i]
            ) * scale * a.row_scale[i]


cdef void read_native(
    char kind, Py_ssize_t size, const char* corner, Py_ssize_t row_step, Py_ssize_t column_step,
    Window w, Affine a, double* tile, Py_ssize_t stride,
) noexcept nogil:
    if kind == b"f":
        if size == 8:
            read_numbers(<const double*>corner, row_step, column_step, w, a, tile, stride)
        elif size == 4:
            read_numbers(<const float*>corner, row_step, column_step, w, a, tile, stride)
        else:
            read_numbers(<const long double*>corner, row_step, column_step, w, a, tile, stride)
    elif kind == b"i":
        if size == 8:
            read_numbers(<const int64_t*>corner, row_step, column_step, w, a, tile, stride)
        elif size == 4:
            read_numbers(<const int32_t*>corner, row_step, column_step, w, a, tile, stride)
        elif size == 2:
            read_numbers(<const int16_t*>corner, row_step, column_step, w, a, tile, stride)
        else:
            read_numbers(<const int8_t*>corner, row_step, column_step, w, a, tile, stride)
    elif size == 8:
        read_numbers(<const uint64_t*>corner, row_step, column_step, w, a, tile, stride)
    elif size == 4:
        read_numbers(<const uint32_t*>corner, row_step, column_step, w, a, tile, stride)
    elif size == 2:
        read_numbers(<const uint16_t*>corner, row_step, column_step, w, a, tile, stride)
    else:
        read_numbers(<const uint8_t*>corner, row_step, column_step, w, a, tile, stride)


cdef inline double half_to_double(uint16_t bits) noexcept nogil:
    cdef int exponent = (bits >> 10) & 31
    cdef int mantissa = (bits & 1023) | (1024 if exponent else 0)
    cdef double value = mantissa * 2.0 ** -25 * (<int64_t>1 << max(exponent, 1))
    return NAN if exponent == 31 else -value if bits >> 15 else value


cdef inline void copy_items(
    const char* source, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t size, bint swap, char* out
) noexcept nogil:
    cdef Py_ssize_t j, byte
    for j in range(count):
        for byte in range(size):
            out[j * size + byte] = source[j * stride + (size - 1 - byte if swap else byte)]


cdef void read_converted_row(
    const SampleMatrix* x, const char* source, Py_ssize_t count, Affine a, double* out
) noexcept nogil:
    """Read values that C cannot: booleans, float16, and those that are swapped or unaligned."""
    cdef long double[MAX_TILE_WIDTH] items
    cdef char* native = <char*>items
    cdef Py_ssize_t size = x.itemsize, j
    cdef Window row = Window(0, 1, 0, count)
    if size == 1:  # A constant size unrolls the loop over bytes.
        copy_items(source, x.column_stride, count, 1, False, native)
    elif size == 2:
        copy_items(source, x.column_stride, count, 2, x.swapped, native)
    elif size == 4:
        copy_items(source, x.column_stride, count, 4, x.swapped, native)
    elif size == 8:
        copy_items(source, x.column_stride, count, 8, x.swapped, native)
    else:
        copy_items(source, x.column_stride, count, size, x.swapped, native)
    if x.kind == b"b":  # Any byte but 0 is true, and image libraries store 255.
        for j in range(count):
            native[j] = native[j] != 0
    elif x.kind == b"f" and size == 2:
        for j in range(count):
            out[j] = half_to_double((<uint16_t*>native)[j])
        native, size = <char*>out, 8
    read_native(x.kind, size, native, 0, 1, row, a, out, 0)


cdef void read_tile(
    const SampleMatrix* x, Window w, double* tile, Py_ssize_t stride
) noexcept nogil:
    """Write a window of up to MAX_TILE_WIDTH a side, with zeros up to multiples of 8."""
    cdef const char* corner = x.data + w.row * x.row_stride + w.column * x.column_stride
    cdef Py_ssize_t size = x.itemsize, i
    cdef Affine a
    a.column_shift = x.column_shift + w.column if x.column_shift else &NO_SHIFT[0]
    a.row_shift = x.row_shift + w.row if x.row_shift else &NO_SHIFT[0]
    a.column_scale = x.column_scale + w.column if x.column_scale else &NO_SCALE[0]
    a.row_scale = x.row_scale + w.row if x.row_scale else &NO_SCALE[0]
    for i in range(w.rows if w.columns % 8 else 0):
        memset(tile + i * stride + (w.columns & ~7), 0, 8 * sizeof(double))
    for i in range(w.rows, pad_to_eight(w.rows)):
        memset(tile + i * stride, 0, pad_to_eight(w.columns) * sizeof(double))
    if x.aligned and not (x.swapped or x.kind == b"b" or (x.kind == b"f" and size == 2)):
        read_native(
            x.kind, size, corner, x.row_stride // size, x.column_stride // size, w, a, tile, stride
        )
        return
    for i in range(w.rows):
        read_converted_row(x, corner + i * x.row_stride, w.columns, a, tile + i * stride)
        a.row_shift += 1
        a.row_scale += 1


@cython.final
@cython.internal
cdef class TileMemory:
    """Zeroed float64 memory that starts on a cache line."""

    cdef void* block
    cdef double* data

    def __cinit__(self, Py_ssize_t count):
        self.block = calloc(count + 8, sizeof(double))
        if not self.block:
            raise MemoryError()
        self.data = <double*>aligned(self.block)

    def __dealloc__(self):
        free(self.block)


cdef const double* get_vector_pointer(const double[::1] values, Py_ssize_t length) except? NULL:
    if values is not None and values.shape[0] != length:
        raise ValueError(f"expected {length} values, got {values.shape[0]}")
    return &values[0] if values is not None and length else NULL


@cython.final
cdef class Samples:
    """The matrix (X - shift) * column_scale * row_scale[:, None], or its transpose, unformed."""

    cdef SampleMatrix matrix
    cdef tuple owners

    def __cinit__(self, X, shift=None, column_scale=None, row_scale=None, bint transposed=False):
        cdef SampleMatrix* x = &self.matrix
        cdef Py_buffer view
        dtype = X.dtype
        # A third-party dtype, such as a one-byte float, may have any kind and size.
        if X.ndim != 2 or dtype.kind not in "biuf" or dtype.isbuiltin == 2:
            raise TypeError("X must be a 2-D array of real numbers")
        self.owners = (X, shift, column_scale, row_scale)
        PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
        x.data = <const char*>view.buf
        x.rows, x.row_stride = view.shape[transposed], view.strides[transposed]
        x.columns, x.column_stride = view.shape[not transposed], view.strides[not transposed]
        x.itemsize = view.itemsize
        PyBuffer_Release(&view)
        x.kind = ord(dtype.kind)
        x.swapped = not dtype.isnative
        x.aligned = not (<size_t>x.data | x.row_stride | x.column_stride) % <size_t>x.itemsize
        if transposed:
            x.row_shift = get_vector_pointer(shift, x.rows)
            row_scale, column_scale = column_scale, row_scale
        else:
            x.column_shift = get_vector_pointer(shift, x.columns)
        x.column_scale = get_vector_pointer(column_scale, x.columns)
        x.row_scale = get_vector_pointer(row_scale, x.rows)


cdef TileMemory read_matrix(const SampleMatrix* x):
    """Return all of `x` as one tile, its rows `get_stride(x.columns)` apart."""
    cdef Py_ssize_t stride = get_stride(x.columns), row, column
    cdef TileMemory tile = TileMemory(pad_to_eight(x.rows) * stride)
    for row from 0 <= row < x.rows by MAX_TILE_WIDTH:
        for column from 0 <= column < x.columns by MAX_TILE_WIDTH:
            read_tile(
                x, get_window(x, row, MAX_TILE_WIDTH, column, MAX_TILE_WIDTH),
                tile.data + row * stride + column, stride,
            )
    return tile
