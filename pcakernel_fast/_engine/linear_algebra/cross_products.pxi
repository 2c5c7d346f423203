# Cross products left' right of two unformed matrices: covariances, Gram matrices and X' U.
#
# The result is split into panels, and the rows into shards that each add into their own copy of it.
# Both splits depend only on the shapes, so the number of threads does not change a bit.


cdef struct CrossProduct:
    const SampleMatrix* left
    const SampleMatrix* right  # `left` itself for a symmetric product
    Py_ssize_t left_panel, right_panel, left_panels, right_panels
    Py_ssize_t first_row, task_rows
    Py_ssize_t out_rows, out_stride
    double* out  # shards x out_rows x out_stride
    double* moments  # shards x 2 x out_rows


cdef void add_column_moments(
    const double* tile, Py_ssize_t stride, Window w, double* sums, double* squares
) noexcept nogil:
    cdef Py_ssize_t i, j, k
    cdef double total, total_square
    for i in range(0, w.rows, 8):
        for j in range(pad_to_eight(w.columns)):
            total = total_square = 0
            for k in range(8):
                total += tile[(i + k) * stride + j]
                total_square += tile[(i + k) * stride + j] * tile[(i + k) * stride + j]
            sums[j] += total
            squares[j] += total_square


cdef void run_cross_task(void* context, Py_ssize_t task, void* scratch) noexcept nogil:
    cdef const CrossProduct* p = <const CrossProduct*>context
    cdef Py_ssize_t shard = task // (p.left_panels * p.right_panels)
    cdef Py_ssize_t i = task // p.right_panels % p.left_panels * p.left_panel
    cdef Py_ssize_t j = (p.right_panels - 1 - task % p.right_panels) * p.right_panel
    cdef bint symmetric = p.left == p.right
    cdef bint diagonal = symmetric and i == j
    if symmetric and j < i:
        return
    cdef Py_ssize_t a_stride = get_stride(p.left_panel), b_stride = get_stride(p.right_panel)
    cdef double* a = <double*>scratch
    cdef double* b = a if diagonal else a + CROSS_DEPTH * a_stride
    cdef double* moments = p.moments + shard * 2 * p.out_rows + i
    cdef Py_ssize_t row = p.first_row + shard * p.task_rows
    cdef Py_ssize_t stop = min(row + p.task_rows, p.left.rows)
    cdef Window left, right
    while row < stop:
        left = get_window(p.left, row, CROSS_DEPTH, i, p.left_panel)
        right = get_window(p.right, row, CROSS_DEPTH, j, p.right_panel)
        row += CROSS_DEPTH
        read_tile(p.left, left, a, a_stride)
        if not diagonal:
            read_tile(p.right, right, b, b_stride)
        if diagonal or p.right.columns == 1:
            add_column_moments(a, a_stride, left, moments, moments + p.out_rows)
        add_product(
            p.out + (shard * p.out_rows + i) * p.out_stride + j, p.out_stride,
            a, 1, a_stride, b, b_stride,
            pad_to_eight(left.columns), pad_to_eight(right.columns), left.rows, diagonal,
            plan_prefetch(p.left, get_window(p.left, row, CROSS_DEPTH, i, p.left_panel)),
        )


cdef inline Py_ssize_t count_parts(Py_ssize_t total, Py_ssize_t size) noexcept nogil:
    return max(1, ceil_div(total, size))


cdef object allocate_zeros(tuple shape):
    block = np.zeros(prod(shape) + 8)
    return block[-block.ctypes.data % 64 // 8:][:block.size - 8].reshape(shape)


def compute_cross_products(Samples left not None, Samples right not None, int n_threads):
    """Return `left' right`, and the sums and the sums of squares of the columns of `left`.

    If `right is left`, only the upper triangle is valid. The sums are computed in that case, and
    when `right` has one column; otherwise they are 0.
    """
    cdef CrossProduct p
    p.left, p.right = &left.matrix, &right.matrix
    if p.left.rows != p.right.rows or p.left.columns == 0:
        raise ValueError("left and right need the same rows, and left needs a column")
    p.left_panels = count_parts(p.left.columns, CROSS_PANEL)
    p.right_panels = count_parts(p.right.columns, CROSS_PANEL)
    p.left_panel = pad_to_eight(count_parts(p.left.columns, p.left_panels))
    p.right_panel = pad_to_eight(count_parts(p.right.columns, p.right_panels))
    p.out_rows, p.out_stride = pad_to_eight(p.left.columns), get_stride(p.right.columns)

    cdef Py_ssize_t tiles = count_parts(p.left.rows, CROSS_DEPTH)
    cdef Py_ssize_t shards = min(
        CROSS_SHARDS,
        count_parts(tiles, 8),
        count_parts(4 * CROSS_SHARDS, p.left_panels * p.right_panels),
        max(1, CROSS_COPY_ENTRIES // (p.out_rows * p.out_stride)),
    )
    cdef Py_ssize_t rounds = count_parts(p.left.rows, shards * CROSS_TASK_ROWS), index
    p.task_rows = CROSS_DEPTH * count_parts(tiles, shards * rounds)

    out = allocate_zeros((shards, p.out_rows, p.out_stride))
    moments = allocate_zeros((shards, 2, p.out_rows))
    cdef double[:, :, ::1] out_view = out, moments_view = moments
    p.out, p.moments = &out_view[0, 0, 0], &moments_view[0, 0, 0]
    for index in range(rounds):
        p.first_row = index * shards * p.task_rows
        run_parallel(
            run_cross_task, &p, shards * p.left_panels * p.right_panels, n_threads,
            CROSS_DEPTH * (get_stride(p.left_panel) + get_stride(p.right_panel)) * sizeof(double),
        )
    with np.errstate(over="ignore", invalid="ignore"):
        for index in range(1, shards):
            out[0] += out[index]
        sums, squares = moments.sum(axis=0)[:, :p.left.columns]
    product = out[0, :p.left.columns, :p.right.columns]
    return product.copy() if shards > 1 else product, sums, squares
