# What spreading and gathering share: tensor contraction, tiles, and the division into tasks.

cdef extern from "product.h" nogil:
    ctypedef struct Prefetch:
        const char* start
        Py_ssize_t stride, length, rows, done

    void add_product(
        double* c, Py_ssize_t c_row, const double* a, Py_ssize_t a_row, Py_ssize_t a_step,
        const double* b, Py_ssize_t b_row, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth,
        bint upper, Prefetch prefetch)

cdef struct Tiling:
    double* tiles
    int dim
    int side_bits  # log2 of the values on a tile's side
    int window_side
    int span  # tiles on each axis of a window
    const int32_t* tile_indices  # [slot][span]^dim; -1 for a tile that is not stored

cdef struct BlockTask:
    int64_t slot
    int64_t first_code  # the block's first index into `cell_starts`
    int64_t start  # the range of sorted points
    int64_t stop

cdef struct Pass:
    const Binning* binning
    Tiling tiling
    int term_count  # of the polynomials, on each axis: 8 or 16
    int node_count  # that a cell touches, on each axis
    int cell_step  # nodes from one cell to the next
    # The size of a tensor with this many axes of nodes; its other axes are polynomial terms.
    Py_ssize_t tensor_sizes[MAX_DIM + 1]
    const BlockTask* tasks
    Py_ssize_t task_count
    Py_ssize_t tasks_per_item
    int64_t is_cancelled


cdef inline Py_ssize_t compute_power(Py_ssize_t base, int exponent) noexcept nogil:
    cdef Py_ssize_t power = 1
    for _ in range(exponent):
        power *= base
    return power


cdef void add_contraction(double* out, Py_ssize_t out_stride, const double* tensor,
                          Py_ssize_t row_count, const double* matrix, Py_ssize_t depth,
                          Py_ssize_t column_count) noexcept nogil:
    """out[i][j] += sum over k of tensor[k][i] * matrix[k][j]: the first axis becomes the last.

    `column_count` is a multiple of 8, and so is `row_count` unless it is 1.
    """
    cdef Py_ssize_t column, k
    cdef vec total
    if row_count > 1:
        add_product(out, out_stride, tensor, 1, row_count, matrix, column_count, row_count,
                    column_count, depth, False, Prefetch(NULL, 0, 0, 0, 0))
        return
    for column from 0 <= column < column_count by LANES:
        total = vsplat(0)
        for k in range(depth):
            total = vfma(vsplat(tensor[k]), vload(matrix + k * column_count + column), total)
        vstore(out + column, vload(out + column) + total)


cdef void transfer_window(const Tiling* tiling, double* window, bint is_merge, int axis,
                          Py_ssize_t neighbor, Py_ssize_t tile_offset, int first,
                          int step) noexcept nogil:
    """Load a window from its tiles, or add it to them if `is_merge`.

    Only the indices first, first + step, ... of `axis` are covered, unless it is the last axis.
    `neighbor` and `tile_offset` accumulate the positions in `tile_indices` and in a tile.
    """
    cdef Py_ssize_t side = 1 << tiling.side_bits, stride, count, index, i
    cdef int part
    cdef double* row
    if axis < tiling.dim - 1:
        stride = compute_power(tiling.window_side, tiling.dim - 1 - axis)
        for i from first <= i < tiling.window_side by step:
            transfer_window(
                tiling, window + i * stride, is_merge, axis + 1,
                neighbor * tiling.span + (i >> tiling.side_bits),
                (tile_offset + (i & side - 1)) * side, 0, 1)
        return
    for part in range(tiling.span):
        index = tiling.tile_indices[neighbor * tiling.span + part]
        count = min(side, tiling.window_side - part * side)
        if index >= 0:
            row = tiling.tiles + (index << tiling.side_bits * tiling.dim) + tile_offset
            for i from 0 <= i < count by LANES:
                if is_merge:
                    vstore(row + i, vload(row + i) + vload(window + i))
                else:
                    vstore(window + i, vload(row + i))
        elif not is_merge:
            memset(window, 0, 8 * count)
        window += side


cdef inline void load_window(const Tiling* tiling, Py_ssize_t slot, double* window) noexcept nogil:
    transfer_window(tiling, window, False, 0, slot, 0, 0, 1)


cdef object plan_pass(Pass* plan, Cells cells, scheme, double[::1] tiles,
                      const int32_t[:, ::1] tile_indices):
    """Fill in `plan`, and return the array of its tasks, which the caller must keep alive."""
    cdef int dim = cells.binning.dim, level
    plan.binning, plan.is_cancelled = &cells.binning, 0
    plan.term_count, plan.node_count = scheme.term_count, scheme.node_count
    plan.cell_step = scheme.cell_step
    plan.tiling = Tiling(&tiles[0], dim, scheme.tile_side.bit_length() - 1, scheme.window_side, 2,
                         &tile_indices[0, 0])
    for level in range(dim + 1):
        plan.tensor_sizes[level] = (compute_power(plan.tiling.window_side, level)
                                    * compute_power(plan.term_count, dim - level))
    # Each task pays for one window, so larger windows need more points.
    task_size = min(max(plan.tensor_sizes[dim] // 8, CHUNK_SIZE), 4 * CHUNK_SIZE)
    limits = cells.cell_starts[::1 << cells.binning.cell_bits].astype(np.int64)
    boundaries = np.union1d(limits, np.arange(0, limits[len(limits) - 1], task_size))
    starts, stops = boundaries[:len(boundaries) - 1], boundaries[1:]
    blocks = limits.searchsorted(starts, "right") - 1  # of all segments
    tasks = np.column_stack(
        [blocks % cells.binning.slot_count, blocks << cells.binning.cell_bits, starts, stops])
    if cells.segment_count == 1:
        tasks = tasks[np.argsort(starts - stops, kind="stable")]  # balances the threads
    cdef const int64_t[:, ::1] view = tasks
    # Short tasks of one segment go to one thread, which has the segment in its cache.
    plan.tasks_per_item = 1 if cells.segment_count == 1 else cells.binning.slot_count
    plan.task_count = len(tasks)
    plan.tasks = <const BlockTask*>&view[0, 0]
    return tasks


cdef inline int64_t* get_cancellation_flag(Pass* plan) noexcept nogil:
    if plan.tensor_sizes[plan.binning.dim] > MAX_UNINTERRUPTIBLE_WINDOW_SIZE:
        return &plan.is_cancelled
    return NULL


cdef inline Py_ssize_t find_cell(const Binning* binning, Py_ssize_t code,
                                 Py_ssize_t position) noexcept nogil:
    """The code, from `code` on, of the cell that holds this position of the sorted points."""
    while binning.cell_starts[code + 1] <= position:
        code += 1
    return code


cdef inline double* partition_scratch(const Pass* plan, int tensor_count, double* scratch,
                                      double** tensors) noexcept nogil:
    """Point `tensors` at the first levels' tensors, and return the scratch that follows them."""
    cdef int level
    for level in range(tensor_count):
        tensors[level] = scratch
        scratch += plan.tensor_sizes[level]
    return scratch


cdef inline Py_ssize_t sum_tensor_sizes(const Pass* plan, int tensor_count) noexcept nogil:
    cdef Py_ssize_t total = 0, level
    for level in range(tensor_count):
        total += plan.tensor_sizes[level]
    return total
