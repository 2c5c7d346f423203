# The transform on one axis whose cells are few enough to be stored densely.
#
# A cell's moments are then only a few vectors, so each point adds to them in place, without a
# sort. The first and the last cell collect the coordinates outside the range.

cdef enum:
    MAX_LINE_PARTITION_COUNT = 32
    # A partition has this many points for each cell, which pay for its table of moments.
    LINE_POINTS_PER_CELL = 32

cdef struct LinePass:
    const double* coordinates
    Py_ssize_t count
    double origin  # the centre of cell 0
    double inverse_width
    Py_ssize_t cell_count
    int term_count
    Py_ssize_t partition_size  # whole chunks
    const double* weights  # NULL for unit weights
    double* table  # [cell][term]; when spreading, one for each partition
    double* out


cdef inline Py_ssize_t locate_batch(const LinePass* line, Py_ssize_t start, Py_ssize_t stop,
                                    int64_t* cells, double* offsets) noexcept nogil:
    """Store the cells, in the low 32 bits, and the offsets of the next batch. Return its size."""
    cdef Py_ssize_t count = min(ENCODED_BATCH_SIZE, stop - start), i
    cdef vec origin = vsplat(line.origin), inverse_width = vsplat(line.inverse_width)
    cdef vec last_cell = vsplat(line.cell_count - 1), position, index
    for i from 0 <= i < count by LANES:
        position = (load_padded(line.coordinates + start + i, count - i) - origin) * inverse_width
        position = vmin(vmax(position, vsplat(0)), last_cell)
        vstore(offsets + i, (position - vround_index(position, &index)) * vsplat(2))
        vstore(cells + i, index)
    return count


cdef inline void add_chunk_moments(LinePass line, Py_ssize_t start, Py_ssize_t stop,
                                   double* table, int term_count) noexcept nogil:
    cdef int64_t cells[ENCODED_BATCH_SIZE]
    cdef double offsets[ENCODED_BATCH_SIZE]
    cdef double powers[MAX_TERM_COUNT]
    cdef double* moments
    cdef vec weight
    cdef Py_ssize_t first, i
    cdef int term
    for first from start <= first < stop by ENCODED_BATCH_SIZE:
        for i in range(locate_batch(&line, first, stop, cells, offsets)):
            store_powers(powers, offsets[i], term_count)
            moments = table + <int32_t>cells[i] * term_count
            weight = vsplat(line.weights[first + i] if line.weights else 1)
            for term from 0 <= term < term_count by LANES:
                vstore(moments + term, vfma(weight, vload(powers + term), vload(moments + term)))


cdef void spread_line_task(void* context, Py_ssize_t partition, void* scratch) noexcept nogil:
    cdef LinePass line = (<LinePass*>context)[0]
    cdef Py_ssize_t size = line.cell_count * line.term_count, first, stop, i
    cdef Py_ssize_t start = partition * line.partition_size
    cdef double* totals = line.table + partition * size
    cdef double* table = <double*>scratch
    memset(table, 0, 8 * size)
    # Each chunk is summed apart, which limits the rounding error.
    for first from start <= first < min(start + line.partition_size, line.count) by CHUNK_SIZE:
        stop = min(first + CHUNK_SIZE, line.count)
        if line.term_count == 8:
            add_chunk_moments(line, first, stop, table, 8)
        else:
            add_chunk_moments(line, first, stop, table, 16)
        for i from 0 <= i < size by LANES:
            vstore(totals + i, vload(totals + i) + vload(table + i))
            vstore(table + i, vsplat(0))


cdef inline void evaluate_chunk(LinePass line, Py_ssize_t start, int term_count) noexcept nogil:
    cdef int64_t cells[ENCODED_BATCH_SIZE]
    cdef double offsets[ENCODED_BATCH_SIZE]
    cdef double powers[MAX_TERM_COUNT]
    cdef const double* coefficients
    cdef vec total
    cdef Py_ssize_t stop = min(start + CHUNK_SIZE, line.count), first, i
    cdef int term
    for first from start <= first < stop by ENCODED_BATCH_SIZE:
        for i in range(locate_batch(&line, first, stop, cells, offsets)):
            coefficients = line.table + <int32_t>cells[i] * term_count
            if term_count == 1:
                line.out[first + i] += coefficients[0]
                continue
            store_powers(powers, offsets[i], term_count)
            total = vload(powers) * vload(coefficients)
            for term from LANES <= term < term_count by LANES:
                total = vfma(vload(powers + term), vload(coefficients + term), total)
            line.out[first + i] += vtotal(total)


cdef void evaluate_line_task(void* context, Py_ssize_t chunk, void* scratch) noexcept nogil:
    cdef LinePass line = (<LinePass*>context)[0]
    if line.term_count == 1:
        evaluate_chunk(line, chunk * CHUNK_SIZE, 1)
    elif line.term_count == 8:
        evaluate_chunk(line, chunk * CHUNK_SIZE, 8)
    else:
        evaluate_chunk(line, chunk * CHUNK_SIZE, 16)


@cython.final
cdef class Line:
    """Coordinates on an axis of `cell_count` cells, the first of which is centred at `origin`."""
    cdef LinePass line
    cdef const double[::1] coordinates
    cdef int n_threads

    def __cinit__(self, const double[::1] coordinates not None, double origin, double cell_width,
                  Py_ssize_t cell_count, int n_threads):
        self.coordinates, self.n_threads = coordinates, n_threads
        self.line.coordinates, self.line.count = &coordinates[0], coordinates.shape[0]
        self.line.origin, self.line.inverse_width = origin, 1 / cell_width
        self.line.cell_count = cell_count

    def compute_moments(self, const double[::1] weights, int term_count):
        """Return the [cell][term] sums of the weights times the powers of the offsets."""
        cdef LinePass line = self.line
        line.term_count = term_count
        line.partition_size = min(MAX_PARTITION_SIZE, round_up(
            max(line.count // MAX_LINE_PARTITION_COUNT, LINE_POINTS_PER_CELL * line.cell_count),
            CHUNK_SIZE))
        tables = np.zeros((ceil_div(line.count, line.partition_size), line.cell_count, term_count))
        cdef double[:, :, ::1] view = tables
        line.table = &view[0, 0, 0]
        if weights is not None:
            line.weights = &weights[0]
        run_parallel(spread_line_task, &line, view.shape[0], self.n_threads,
                     8 * line.cell_count * term_count)
        return tables.sum(axis=0)

    def add_polynomials(self, const double[:, ::1] coefficients, double[::1] out):
        """Add each coordinate's [cell][term] polynomial, of 1, 8 or 16 terms, to `out`."""
        cdef LinePass line = self.line
        line.term_count, line.out = coefficients.shape[1], &out[0]
        line.table = <double*>&coefficients[0, 0]
        run_parallel(evaluate_line_task, &line, ceil_div(line.count, CHUNK_SIZE), self.n_threads, 0)

    def find_points(self, const uint8_t[::1] is_selected):
        """Return the indices of the coordinates in the selected cells."""
        result = np.empty(self.line.count, np.int64)
        cdef int64_t[::1] indices = result
        cdef int64_t cells[ENCODED_BATCH_SIZE]
        cdef double offsets[ENCODED_BATCH_SIZE]
        cdef Py_ssize_t first, count = 0, i
        with nogil:
            for first from 0 <= first < self.line.count by ENCODED_BATCH_SIZE:
                for i in range(locate_batch(&self.line, first, self.line.count, cells, offsets)):
                    if is_selected[<int32_t>cells[i]]:
                        indices[count] = first + i
                        count += 1
        return result[:count].copy()


def translate_moments(const double[:, ::1] moments, const double[:, ::1] to_nodes,
                      const double[:, ::1] to_terms, Py_ssize_t cell_step):
    """Return the cells' polynomials from their moments, through the grid."""
    cdef Py_ssize_t cell_count = moments.shape[0], term_count = moments.shape[1], cell
    cdef Py_ssize_t node_count = to_nodes.shape[1]
    result = np.zeros((cell_count, term_count))
    cdef double[:, ::1] coefficients = result
    cdef double[::1] grid = np.zeros(cell_count * cell_step + node_count)
    for cell in range(1, cell_count - 1):
        add_contraction(&grid[cell * cell_step], 0, &moments[cell, 0], 1, &to_nodes[0, 0],
                        term_count, node_count)
    for cell in range(1, cell_count - 1):
        add_contraction(&coefficients[cell, 0], 0, &grid[cell * cell_step], 1, &to_terms[0, 0],
                        node_count, term_count)
    return result
