# Assigns points to blocks and cells, and sorts the indices of those in selected blocks by cell.
#
# Each selected block has a slot. A point's code is its slot times the cells of a block, plus its
# cell in the block. The sort is stable, so its result does not depend on how it is partitioned.
#
# If cells are few and full, segments of consecutive points are sorted separately. Indexed loads and
# stores then stay within a segment, which fits in the cache.

# Cell coordinates are clamped to [0, 2 * ORIGIN_CELL]. Rounding then misplaces a point by under
# 2^-12 of a cell, which the error bounds allow for.
cdef double ORIGIN_CELL = 2.0 ** 38
MAX_CELL = 2 * int(ORIGIN_CELL)

cdef struct Binning:
    const double* points  # [point][dim]
    Py_ssize_t point_count
    int dim
    double cell_width
    double origin  # the position of 0, in cells; their centres are at the integers
    int side_bits  # log2 of the cells on a block's side
    int cell_bits  # log2 of the cells in a block
    int axis_shifts[MAX_DIM]  # the position of each axis' bits in a code
    int32_t* codes
    Py_ssize_t slot_count
    const int64_t* blocks  # [slot][dim]
    int32_t* cell_starts  # [segment][code], and one more: ranges of `order`
    int32_t* order  # padded by PREFETCH_DISTANCE

cdef struct BlockSearch:
    Binning* binning
    int64_t* entries  # [entry][dim + 1]: a block of one chunk, and its point count there
    int64_t entry_count
    int64_t* chunk_ranges  # [chunk][start, stop] of `entries`

cdef struct CountingSort:
    Binning* binning
    Py_ssize_t partition_size  # whole chunks
    Py_ssize_t cell_count
    const int64_t* chunk_starts  # [chunk]: its first entry
    const int32_t* entry_slots
    int32_t* histograms  # [partition][code]

cdef struct Lookup:
    const Binning* binning
    const double* values
    Py_ssize_t value_count
    double* out


cdef inline vec load_padded(const double* values, Py_ssize_t count) noexcept nogil:
    """Load a vector of which only `count` values may be read. The others are 0."""
    cdef double padded[LANES]
    if count >= LANES:
        return vload(values)
    memset(padded, 0, sizeof(padded))
    memcpy(padded, values, 8 * count)
    return vload(padded)


cdef inline void compute_cell_coordinates(const Binning* binning, const double* values,
                                          Py_ssize_t count, int64_t* cells) noexcept nogil:
    """Store the cell coordinates in the low bits of `cells`, above which lies a constant."""
    cdef vec inverse_width = vsplat(1 / binning.cell_width), origin = vsplat(binning.origin)
    cdef vec position
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        position = vfma(load_padded(values + i, count - i), inverse_width, origin)
        position = vmin(vmax(position, vsplat(0)), vsplat(2 * ORIGIN_CELL))
        vstore(cells + i, position + vsplat(2.0 ** 52))  # rounds to an integer


cdef inline void encode_chunk(const Binning* binning, Py_ssize_t start, Py_ssize_t stop,
                              HashTable* table, int dim) noexcept nogil:
    """Give each point a code with the index of its block in `table`, in place of a slot."""
    cdef Binning settings = binning[0]  # a copy, which the stores below cannot alias
    cdef int64_t cells[ENCODED_BATCH_SIZE * MAX_DIM]
    cdef int64_t block[MAX_DIM]
    cdef int64_t cell, code, mask = (1 << settings.side_bits) - 1
    cdef Py_ssize_t first, count, i
    cdef int axis
    for first from start <= first < stop by ENCODED_BATCH_SIZE:
        count = min(ENCODED_BATCH_SIZE, stop - first)
        compute_cell_coordinates(&settings, settings.points + first * dim, count * dim, cells)
        for i in range(count):
            code = 0
            for axis in range(dim):
                cell = cells[i * dim + axis] & 0xffffffffffLL
                block[axis] = cell >> settings.side_bits
                code |= (cell & mask) << settings.axis_shifts[axis]
            settings.codes[first + i] = <int32_t>(
                insert_block(table, block, dim) << settings.cell_bits | code)


cdef void find_blocks_task(void* context, Py_ssize_t chunk, void* scratch) noexcept nogil:
    cdef BlockSearch* search = <BlockSearch*>context
    cdef const Binning* binning = search.binning
    cdef Py_ssize_t start = chunk * CHUNK_SIZE, stop = min(start + CHUNK_SIZE, binning.point_count)
    cdef int dim = binning.dim
    cdef int32_t* counts = <int32_t*>scratch
    cdef HashTable table
    table.buckets, table.bucket_bits = counts + CHUNK_SIZE, CHUNK_BITS + 1
    table.blocks = <int64_t*>(counts + 3 * CHUNK_SIZE)
    clear_table(&table)
    if dim == 1:
        encode_chunk(binning, start, stop, &table, 1)
    elif dim == 2:
        encode_chunk(binning, start, stop, &table, 2)
    elif dim == 3:
        encode_chunk(binning, start, stop, &table, 3)
    else:
        encode_chunk(binning, start, stop, &table, MAX_DIM)

    cdef const int32_t* codes = binning.codes
    cdef int cell_bits = binning.cell_bits
    cdef Py_ssize_t point
    memset(counts, 0, sizeof(int32_t) * table.size)
    for point in range(start, stop):
        counts[codes[point] >> cell_bits] += 1

    cdef int64_t first = atomic_add(&search.entry_count, table.size), index
    search.chunk_ranges[2 * chunk], search.chunk_ranges[2 * chunk + 1] = first, first + table.size
    for index in range(table.size):
        memcpy(search.entries + (first + index) * (dim + 1), table.blocks + index * dim, 8 * dim)
        search.entries[(first + index) * (dim + 1) + dim] = counts[index]


cdef void count_cells_task(void* context, Py_ssize_t partition, void* scratch) noexcept nogil:
    cdef CountingSort sort = (<CountingSort*>context)[0]
    cdef int32_t* histogram = sort.histograms + partition * sort.cell_count
    cdef int32_t* codes = sort.binning.codes
    cdef int cell_bits = sort.binning.cell_bits
    cdef Py_ssize_t start = partition * sort.partition_size, first, point
    cdef Py_ssize_t stop = min(start + sort.partition_size, sort.binning.point_count)
    cdef const int32_t* slots
    cdef int32_t slot, mask = (1 << cell_bits) - 1
    for first from start <= first < stop by CHUNK_SIZE:
        slots = sort.entry_slots + sort.chunk_starts[first >> CHUNK_BITS]
        # Two loops, since a store that waits for a long chain of loads delays the next ones.
        for point in range(first, min(first + CHUNK_SIZE, stop)):
            slot = slots[codes[point] >> cell_bits]
            codes[point] = slot if slot < 0 else slot << cell_bits | codes[point] & mask
        for point in range(first, min(first + CHUNK_SIZE, stop)):
            if codes[point] >= 0:
                histogram[codes[point]] += 1


cdef void scatter_indices_task(void* context, Py_ssize_t partition, void* scratch) noexcept nogil:
    cdef CountingSort sort = (<CountingSort*>context)[0]
    cdef int32_t* positions = sort.histograms + partition * sort.cell_count
    cdef int32_t* order = sort.binning.order
    cdef const int32_t* codes = sort.binning.codes
    cdef Py_ssize_t start = partition * sort.partition_size, point
    cdef int32_t code, position
    for point in range(start, min(start + sort.partition_size, sort.binning.point_count)):
        code = codes[point]
        if code >= 0:
            position = positions[code]
            prefetch_to_write(order + position + 16, 1)  # the cell's next cache line
            positions[code], order[position] = position + 1, <int32_t>point


cdef void add_values_task(void* context, Py_ssize_t chunk, void* scratch) noexcept nogil:
    cdef Lookup lookup = (<Lookup*>context)[0]
    cdef const int32_t* codes = lookup.binning.codes
    cdef Py_ssize_t start = chunk * CHUNK_SIZE, point, code
    for point in range(start, min(start + CHUNK_SIZE, lookup.binning.point_count)):
        code = codes[point]
        lookup.out[point] += lookup.values[code + (lookup.value_count if code < 0 else 0)]


cdef inline int get_cell_coordinate(const Binning* binning, Py_ssize_t code,
                                    int axis) noexcept nogil:
    return code >> binning.axis_shifts[axis] & ((1 << binning.side_bits) - 1)


cdef inline void load_offsets(const Binning* binning, Py_ssize_t slot, Py_ssize_t code,
                              Py_ssize_t start, Py_ssize_t count, double* offsets) noexcept nogil:
    """Store [axis][MAX_BATCH_SIZE] offsets of sorted points from the cell's centre, in [-1, 1]."""
    cdef const int32_t* order = binning.order + start
    cdef const double* coordinates
    cdef double scale = 2 / binning.cell_width, centre, reference, remainder
    cdef Py_ssize_t dim = binning.dim, axis, i
    for axis in range(dim):
        centre = (
            (binning.blocks[slot * dim + axis] << binning.side_bits)
            + get_cell_coordinate(binning, code, axis) - binning.origin)
        coordinates = binning.points + axis
        # Far from 0, rounding the centre would cost digits. These two differences lose none.
        reference = coordinates[order[0] * dim]
        remainder = fma(-centre, binning.cell_width, reference)
        for i in range(count):
            prefetch(coordinates + order[i + PREFETCH_DISTANCE] * dim)
            offsets[axis * MAX_BATCH_SIZE + i] = (
                coordinates[order[i] * dim] - reference + remainder) * scale


@cython.final
cdef class Cells:
    """Points assigned to blocks. `sort` must be called once before they are spread or gathered.

    Spreading contracts axis 0 first, and so does gathering, which runs from blocks down to cells.
    Axis 0 therefore has the lowest bits of a source's code, and the highest of a query's.
    """
    cdef Binning binning
    cdef int n_threads
    cdef object points, memory, chunk_starts, slot_blocks, cell_starts
    cdef Py_ssize_t segment_count
    cdef readonly BlockTable table
    cdef readonly object block_sizes

    def __cinit__(self, const double[:, ::1] points not None, double cell_width, int side_bits,
                  bint is_source, int n_threads):
        cdef Binning* binning = &self.binning
        cdef Py_ssize_t count = points.shape[0], chunk_count = ceil_div(count, CHUNK_SIZE)
        cdef int dim = points.shape[1], axis
        self.points = points
        self.memory = allocate(sizeof(int32_t) * (2 * count + PREFETCH_DISTANCE), &binning.codes)
        binning.order = binning.codes + count
        self.n_threads = threads_for(count, n_threads)
        binning.points, binning.point_count, binning.dim = &points[0, 0], count, dim
        binning.cell_width, binning.side_bits = cell_width, side_bits
        binning.cell_bits = side_bits * dim
        # 0 is the centre of a block, so that centred data occupy few blocks.
        binning.origin = ORIGIN_CELL + (1 << side_bits - 1)
        for axis in range(dim):
            binning.axis_shifts[axis] = side_bits * (axis if is_source else dim - 1 - axis)

        entries = np.empty((count, dim + 1), np.int64)
        ranges = np.empty((chunk_count, 2), np.int64)
        cdef int64_t[:, ::1] entry_view = entries, range_view = ranges
        cdef BlockSearch search = BlockSearch(binning, &entry_view[0, 0], 0, &range_view[0, 0])
        run_parallel(find_blocks_task, &search, chunk_count, self.n_threads,
                     CHUNK_SIZE * (3 * sizeof(int32_t) + dim * sizeof(int64_t)))
        # The chunks appended their entries in the order of completion, which is not repeatable.
        entries = np.concatenate([entries[start:stop] for start, stop in ranges.tolist()])
        sizes = ranges[:, 1] - ranges[:, 0]
        self.chunk_starts = sizes.cumsum() - sizes
        self.table = BlockTable(entries[:, :dim].copy())
        self.block_sizes = np.bincount(self.table.row_indices, entries[:, dim])

    def sort(self, block_slots):
        """Sort by cell. Slots must ascend from 0; a negative one becomes its points' code."""
        cdef Binning* binning = &self.binning
        cdef CountingSort sort
        self.slot_blocks = self.table.blocks[block_slots >= 0]
        binning.slot_count = len(self.slot_blocks)
        sort.binning, sort.cell_count = binning, binning.slot_count << binning.cell_bits
        cdef Py_ssize_t segment_size = max(SEGMENT_POINTS_PER_CELL * sort.cell_count,
                                           MIN_SEGMENT_SIZE)
        cdef bint is_segmented = (
            segment_size < min(binning.point_count // MAX_PARTITION_COUNT, MAX_PARTITION_SIZE))
        sort.partition_size = round_up(segment_size if is_segmented else min(
            ceil_div(binning.point_count, min(self.n_threads, MAX_PARTITION_COUNT)),
            MAX_PARTITION_SIZE), CHUNK_SIZE)
        cdef Py_ssize_t partition_count = ceil_div(binning.point_count, sort.partition_size)
        self.segment_count = partition_count if is_segmented else 1
        self.cell_starts = np.empty(self.segment_count * sort.cell_count + 1, np.int32)
        cdef const int64_t[:, ::1] slot_blocks = self.slot_blocks
        cdef const int64_t[::1] chunk_starts = self.chunk_starts
        cdef const int32_t[::1] entry_slots = block_slots[self.table.row_indices]
        cdef int32_t[::1] cell_starts = self.cell_starts
        cdef int32_t[:, ::1] histograms = np.zeros((partition_count, sort.cell_count), np.int32)
        binning.cell_starts = &cell_starts[0]
        sort.chunk_starts, sort.entry_slots = &chunk_starts[0], &entry_slots[0]
        binning.blocks = &slot_blocks[0, 0] if sort.cell_count else NULL
        sort.histograms = &histograms[0, 0] if sort.cell_count else NULL
        run_parallel(count_cells_task, &sort, partition_count, self.n_threads, 0)

        cdef Py_ssize_t segment, code, partition
        cdef Py_ssize_t partitions_per_segment = partition_count // self.segment_count
        cdef int32_t total = 0
        for segment in range(self.segment_count):
            for code in range(sort.cell_count):
                cell_starts[segment * sort.cell_count + code] = total
                for partition in range(segment, segment + partitions_per_segment):
                    histograms[partition, code], total = total, total + histograms[partition, code]
        cell_starts[self.segment_count * sort.cell_count] = total
        memset(binning.order + total, 0, sizeof(int32_t) * PREFETCH_DISTANCE)
        run_parallel(scatter_indices_task, &sort, partition_count, self.n_threads, 0)

    def compute_masses(self, const double[::1] weights):
        """Return the sum of the weights for each code. None stands for unit weights."""
        if weights is None:
            return np.diff(self.cell_starts).reshape(self.segment_count, -1).sum(0, np.float64)
        result = np.zeros(self.binning.slot_count << self.binning.cell_bits)
        cdef double[::1] masses = result
        cdef const int32_t* codes = self.binning.codes
        cdef Py_ssize_t point
        with nogil:
            for point in range(weights.shape[0]):
                if codes[point] >= 0:
                    masses[codes[point]] += weights[point]
        return result

    def compute_centres(self, codes):
        """Return the coordinates of these cells' centres."""
        cdef const Binning* binning = &self.binning
        shifts = [binning.axis_shifts[axis] for axis in range(binning.dim)]
        cells = self.slot_blocks[codes >> binning.cell_bits] << binning.side_bits
        cells += codes[:, None] >> shifts & (1 << binning.side_bits) - 1
        return (cells - binning.origin) * binning.cell_width

    def find_points(self, const uint8_t[::1] is_selected):
        """Return the indices of the points whose code is selected or negative."""
        result = np.empty(self.binning.point_count, np.int64)
        cdef int64_t[::1] indices = result
        cdef const int32_t* codes = self.binning.codes
        cdef Py_ssize_t point, count = 0
        with nogil:
            for point in range(indices.shape[0]):
                if codes[point] < 0 or is_selected[codes[point]]:
                    indices[count] = point
                    count += 1
        return result[:count].copy()

    def add_cell_values(self, const double[::1] values, double[::1] out):
        """Add values[code] to each point's entry of `out`. Negative codes count from the end."""
        cdef Lookup lookup = Lookup(&self.binning, &values[0], values.shape[0], &out[0])
        run_parallel(add_values_task, &lookup, len(self.chunk_starts), self.n_threads, 0)
