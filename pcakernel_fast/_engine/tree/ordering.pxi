# Orders rows in space, so that every aligned run of unit * FANOUT**level rows is compact.
#
# Ranges are split at the median of their widest coordinate, rounded to a whole run. Only speed
# depends on the order, so the splits move float32 keys, one array a coordinate, and the rows' low
# index bits beside them. Where float32 cannot tell a range's rows apart, its keys are recomputed
# about its own centre.

cdef enum:
    # Rows are ordered in independent spans of this many, so that 32 bits tell them apart.
    SPAN_ROWS = 1 << 29
    # Keys that are sampled consecutively.
    SAMPLE_RUN = 16

cdef struct Ordering:
    const double* rows
    Py_ssize_t n_rows
    Py_ssize_t dim
    Py_ssize_t unit
    int n_keys
    Py_ssize_t key_dims[MAX_KEY_DIM]
    double centre[MAX_KEY_DIM]
    double extent
    Py_ssize_t stride
    float* keys  # [n_keys + 1][stride]: the keys, then the index bits
    int64_t* ranges  # [task][start, stop, cut]; the task stores the cut, or -1 when it is done
    int64_t* order  # the result; until a range is done, its part is its scratch


cdef inline int32_t* get_index_bits(const Ordering* o) noexcept nogil:
    return <int32_t*>(o.keys + o.n_keys * o.stride)


cdef inline int64_t get_row(const Ordering* o, Py_ssize_t position) noexcept nogil:
    return (position & ~(<int64_t>SPAN_ROWS - 1)) + get_index_bits(o)[position]


cdef void find_centre(const Ordering* o, const int64_t* rows, double* centre) noexcept nogil:
    """The median of three rows, which one outlier cannot move."""
    cdef double a, b, c
    cdef int key
    for key in range(o.n_keys):
        a = o.rows[rows[0] * o.dim + o.key_dims[key]]
        b = o.rows[rows[1] * o.dim + o.key_dims[key]]
        c = o.rows[rows[2] * o.dim + o.key_dims[key]]
        centre[key] = max(min(a, b), min(max(a, b), c))


cdef inline double compute_key_scale(double extent) noexcept nogil:
    # Large keys leave float32 the most room below; sums of them still do not overflow.
    return 1e30 / max(extent, 1e-270)


cdef inline void load_keys(const Ordering* o, Py_ssize_t first, Py_ssize_t last,
                           Py_ssize_t dim) noexcept nogil:
    cdef Py_ssize_t i
    cdef double scale = compute_key_scale(o.extent), centre
    cdef const double* column
    cdef float* keys
    cdef int32_t* index = get_index_bits(o)
    cdef int key
    for key in range(o.n_keys):
        keys, column, centre = o.keys + key * o.stride, o.rows + o.key_dims[key], o.centre[key]
        for i in range(first, last):
            keys[i] = <float>((column[i * dim] - centre) * scale)
        # Padding sorts last, and stable splits keep it there.
        for i in range(last, round_up(last, LEAF_SIZE)):
            keys[i] = INFINITY
    for i in range(first, round_up(last, LEAF_SIZE)):
        index[i] = <int32_t>(i & (SPAN_ROWS - 1))


cdef void run_key_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Ordering* o = <Ordering*>context
    cdef Py_ssize_t start = item * TASK_ROWS, stop = min(start + TASK_ROWS, o.n_rows), at
    # Short runs stay in L1 while each of their columns is read.
    for at from start <= at < stop by 4 * LEAF_SIZE:
        if o.dim == 1:
            load_keys(o, at, min(at + 4 * LEAF_SIZE, stop), 1)
        elif o.dim == 2:
            load_keys(o, at, min(at + 4 * LEAF_SIZE, stop), 2)
        elif o.dim == 3:
            load_keys(o, at, min(at + 4 * LEAF_SIZE, stop), 3)
        else:
            load_keys(o, at, min(at + 4 * LEAF_SIZE, stop), o.dim)


cdef int reload_keys(const Ordering* o, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Recompute a range's keys. Return the widest, or -1 if all its rows are equal."""
    cdef double centre[MAX_KEY_DIM]
    cdef int64_t probes[3]
    cdef double extent = 0, gap, scale
    cdef const double* row
    cdef Py_ssize_t i
    cdef int key, widest = -1
    for i in range(3):
        probes[i] = get_row(o, start + (stop - 1 - start) * i // 2)
    find_centre(o, probes, centre)
    for i in range(start, stop):
        row = o.rows + get_row(o, i) * o.dim
        for key in range(o.n_keys):
            gap = fabs(row[o.key_dims[key]] - centre[key])
            if gap > extent:
                extent, widest = gap, key
    if widest >= 0:
        scale = compute_key_scale(extent)
        for i in range(start, stop):
            row = o.rows + get_row(o, i) * o.dim
            for key in range(o.n_keys):
                o.keys[key * o.stride + i] = <float>((row[o.key_dims[key]] - centre[key]) * scale)
    return widest


cdef int find_widest_key(const Ordering* o, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """The key with the largest mean deviation in a sample, or -1 if all rows are equal."""
    cdef Py_ssize_t available = (stop - start) // SAMPLE_RUN
    cdef Py_ssize_t n_runs = min(available, max(4, min(available // 8, 64)))
    cdef Py_ssize_t step = available // n_runs * SAMPLE_RUN, run, lane
    cdef float fraction = 1.0 / (n_runs * SAMPLE_RUN), mean, spread, best = 0, offset = 0
    cdef const float* keys
    cdef fvec total
    cdef int key, widest = 0
    for key in range(o.n_keys):
        keys = o.keys + key * o.stride + start
        total = fsplat(0)
        for run in range(n_runs):
            for lane in range(SAMPLE_RUN // FLANES):
                total += fload(keys + run * step + lane * FLANES)
        mean = ftotal(total) * fraction
        total = fsplat(0)
        for run in range(n_runs):
            for lane in range(SAMPLE_RUN // FLANES):
                total += fmagnitude(fload(keys + run * step + lane * FLANES) - fsplat(mean))
        spread = ftotal(total) * fraction
        widest = key if spread > best else widest
        best, offset = max(best, spread), max(offset, max(mean, -mean))
    return widest if best > 4e-6 * offset + 1e-30 else reload_keys(o, start, stop)


cdef void mark_smallest(const float* keys, Py_ssize_t size, Py_ssize_t count, float* scratch,
                        uint16_t* marks) noexcept nogil:
    """Set one bit for each of the `count` smallest keys; ties go to the first."""
    cdef int64_t smaller = 0
    cdef fvec edge = fsplat(select_rank(keys, size, count - 1, scratch, <float*>marks, &smaller))
    cdef int64_t ties_left = count - smaller
    cdef unsigned ties, remaining_ties
    cdef Py_ssize_t i
    for i in range(size // FLANES):
        ties = feq(fload(keys + i * FLANES), edge)
        ties_left -= count_bits(ties)
        if ties_left < 0:
            remaining_ties = ties
            for _ in range(ties_left + count_bits(ties)):
                remaining_ties &= remaining_ties - 1
            ties, ties_left = ties ^ remaining_ties, 0
        marks[i] = flt(fload(keys + i * FLANES), edge) | ties


cdef inline void move_marked_first(float* values, Py_ssize_t size, const uint16_t* marks,
                                   float* scratch) noexcept nogil:
    cdef Py_ssize_t i, n_marked = 0
    cdef unsigned bits
    cdef fvec v
    for i in range(size // FLANES):
        v, bits = fload(values + i * FLANES), marks[i]
        fpack(values + n_marked, v, bits)
        fpack(scratch + i * FLANES - n_marked, v, ~bits)
        n_marked += count_bits(bits)
    memcpy(values + n_marked, scratch, 4 * (size - n_marked))


cdef Py_ssize_t split_range(const Ordering* o, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Split a range in two and return the cut, or -1 if it needs no further order."""
    if stop - start <= o.unit:
        return -1
    cdef int key = find_widest_key(o, start, stop)
    if key < 0:
        return -1
    cdef Py_ssize_t size = round_up(stop - start, LEAF_SIZE), run = LEAF_SIZE
    while run * FANOUT < size:
        run *= FANOUT
    run = max(run, o.unit)
    cdef Py_ssize_t count = run * ((size + run) // (2 * run))
    cdef float* scratch = <float*>(o.order + start)
    cdef uint16_t* marks = <uint16_t*>(scratch + size)
    mark_smallest(o.keys + key * o.stride + start, size, count, scratch, marks)
    # After the last split only the index matters.
    for key in range(o.n_keys if size <= 2 * o.unit else 0, o.n_keys + 1):
        move_marked_first(o.keys + key * o.stride + start, size, marks, scratch)
    return start + count


cdef void order_range(const Ordering* o, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t cut = split_range(o, start, stop)
    if cut >= 0:
        order_range(o, start, cut)
        order_range(o, cut, stop)


cdef void run_order_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Ordering* o = <Ordering*>context
    cdef Py_ssize_t start = o.ranges[3 * item], stop = o.ranges[3 * item + 1], cut = -1, i
    if stop - start > min(TASK_ROWS, o.n_rows // 3):
        cut = split_range(o, start, stop)
    else:
        order_range(o, start, stop)
    if cut < 0:
        for i in range(start, stop):
            o.order[i] = get_row(o, i)
    o.ranges[3 * item + 2] = cut


cdef inline Py_ssize_t compute_key_stride(Py_ssize_t n_rows) noexcept nogil:
    # The odd number of cache lines keeps the arrays from sharing cache sets.
    return round_up(n_rows, LEAF_SIZE) + SAMPLE_RUN


cdef Py_ssize_t count_ordering_bytes(Py_ssize_t n_rows, Py_ssize_t dim) noexcept nogil:
    return 8 * round_up(n_rows,
                        LEAF_SIZE) + 4 * (min(dim, MAX_KEY_DIM) + 1) * compute_key_stride(n_rows)


cdef int order_in_space(const double[:, ::1] rows, double magnitude, Py_ssize_t unit,
                        int64_t* order, int n_threads) except -1:
    """Store the permutation that orders the rows, none of whose values exceeds `magnitude`.

    `order` has `count_ordering_bytes`; what follows the permutation is free again afterwards.
    """
    cdef Ordering o
    cdef int64_t probes[3]
    cdef int64_t[:, ::1] ranges
    cdef Py_ssize_t i
    o.rows, o.n_rows, o.dim, o.unit = &rows[0, 0], rows.shape[0], rows.shape[1], unit
    o.n_keys = min(o.dim, MAX_KEY_DIM)
    key_dims = range(o.dim)
    if o.dim > MAX_KEY_DIM:
        sample = np.asarray(rows)[::ceil_div(o.n_rows, 128)]
        key_dims = np.argsort(-np.abs(sample - sample.mean(0)).sum(0), kind="stable")
    for i in range(o.n_keys):
        o.key_dims[i] = key_dims[i]
    for i in range(3):
        probes[i] = (o.n_rows - 1) * (i + 1) // 4
    find_centre(&o, probes, o.centre)
    o.extent = 2 * magnitude
    o.order, o.keys = order, <float*>(order + round_up(o.n_rows, LEAF_SIZE))
    o.stride = compute_key_stride(o.n_rows)
    n_threads = threads_for(o.n_rows * o.n_keys, n_threads)
    run_parallel(run_key_task, &o, ceil_div(o.n_rows, TASK_ROWS), n_threads, 0)

    pending = [(i, min(i + SPAN_ROWS, o.n_rows), 0) for i in range(0, o.n_rows, SPAN_ROWS)]
    while pending:
        ranges = np.array(pending, np.int64)
        o.ranges = &ranges[0, 0]
        run_parallel(run_order_task, &o, ranges.shape[0], n_threads, 0)
        pending = []
        for i in range(ranges.shape[0]):
            if ranges[i, 2] >= 0:
                pending += [(ranges[i, 0], ranges[i, 2], 0), (ranges[i, 2], ranges[i, 1], 0)]
    return 0
