# Hash tables of blocks, keyed by their integer coordinates.

cdef struct HashTable:
    int32_t* buckets  # an index into `blocks`, or -1; at least half of them are -1
    int64_t* blocks  # [block][dim], in the order of insertion
    int bucket_bits
    int32_t size


cdef inline void clear_table(HashTable* table) noexcept nogil:
    memset(table.buckets, 0xff, sizeof(int32_t) << table.bucket_bits)
    table.size = 0


cdef inline int32_t* find_bucket(const HashTable* table, const int64_t* block,
                                 int dim) noexcept nogil:
    """The bucket that holds the block, or else the empty one where it belongs."""
    cdef uint64_t position = 0, mask = (<uint64_t>1 << table.bucket_bits) - 1
    cdef const int64_t* stored
    cdef int64_t difference
    cdef int axis
    for axis in range(dim):
        position = (position ^ position >> 32 ^ <uint64_t>block[axis]) * 0x9E3779B97F4A7C15ULL
    position >>= 64 - table.bucket_bits
    while table.buckets[position] >= 0:
        stored, difference = table.blocks + <Py_ssize_t>table.buckets[position] * dim, 0
        for axis in range(dim):
            difference |= stored[axis] ^ block[axis]
        if difference == 0:
            break
        position = (position + 1) & mask
    return table.buckets + position


cdef inline int32_t insert_block(HashTable* table, const int64_t* block, int dim) noexcept nogil:
    """Return the block's index, which is the next free one if the block is new."""
    cdef int32_t* bucket = find_bucket(table, block, dim)
    cdef int axis
    if bucket[0] < 0:
        for axis in range(dim):
            table.blocks[<Py_ssize_t>table.size * dim + axis] = block[axis]
        bucket[0] = table.size
        table.size += 1
    return bucket[0]


@cython.final
cdef class BlockTable:
    """The distinct `blocks` among some rows, and for each row its index into them."""
    cdef HashTable table
    cdef object buckets
    cdef readonly object blocks, row_indices

    def __cinit__(self, const int64_t[:, ::1] rows not None):
        cdef Py_ssize_t row_count = rows.shape[0], row
        self.table.bucket_bits = int(2 * row_count).bit_length()
        self.buckets = np.empty(<Py_ssize_t>1 << self.table.bucket_bits, np.int32)
        self.blocks = np.empty_like(rows)
        self.row_indices = np.empty(row_count, np.int32)
        cdef int32_t[::1] buckets = self.buckets, row_indices = self.row_indices
        cdef int64_t[:, ::1] blocks = self.blocks
        self.table.buckets, self.table.blocks = &buckets[0], &blocks[0, 0]
        clear_table(&self.table)
        for row in range(row_count):
            if row % CHUNK_SIZE == 0:
                PyErr_CheckSignals()
            row_indices[row] = insert_block(&self.table, &rows[row, 0], rows.shape[1])
        self.blocks = self.blocks[:self.table.size]

    def find_neighbors(self, const int64_t[:, ::1] blocks, const int64_t[:, ::1] offsets):
        """Return the index of each block plus each offset, or -1 where the table has none."""
        result = np.empty((blocks.shape[0], offsets.shape[0]), np.int32)
        cdef int32_t[:, ::1] indices = result
        cdef int64_t neighbor[MAX_DIM]
        cdef Py_ssize_t row, column
        cdef int axis, dim = blocks.shape[1]
        for row in range(blocks.shape[0]):
            if row % CHUNK_SIZE == 0:
                PyErr_CheckSignals()
            for column in range(offsets.shape[0]):
                for axis in range(dim):
                    neighbor[axis] = blocks[row, axis] + offsets[column, axis]
                indices[row, column] = find_bucket(&self.table, neighbor, dim)[0]
        return result
