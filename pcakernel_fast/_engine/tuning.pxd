# The tree's and the traversal's tuning constants. None changes a result beyond rounding.
# Calibrated on a 2-core AMD EPYC (Zen 5) with PCA scores of 1 to 32 components.

cdef enum:
    # Points in a leaf: four AVX-512 vectors, enough independent sums to hide the FMA latency.
    LEAF_BITS = 5
    LEAF_SIZE = 1 << LEAF_BITS
    # Rows that a gather prefetches: enough to cover the latency of main memory.
    PREFETCH_ROWS = 64
    # Children of a node: one AVX-512 vector, and one byte of hits for each query.
    FANOUT_BITS = 3
    FANOUT = 1 << FANOUT_BITS
    # Queries that traverse the tree together: one bit each in a 64-bit mask.
    TILE_SIZE = 64
    # Up to this dimension a leaf stays in registers for all the queries of a tile.
    MAX_REGISTER_DIM = 5
    # The build splits on at most this many coordinates: a tree has about as many levels.
    MAX_KEY_DIM = 16
    # From this dimension on, a node's ball prunes enough beyond its box to be worth testing.
    MIN_BALL_DIM = 17
    # The float32 prefilter saves time from this dimension, and with this many queries at a leaf.
    # Above the maximum dimension its rounding bound rejects too few leaves.
    MIN_PREFILTER_DIM = 12
    MAX_PREFILTER_DIM = 16384
    MIN_PREFILTER_QUERIES = 12
    # The maximum number of consecutive times that an unprofitable test is skipped.
    MAX_BACKOFF = 16
    # Above this dimension nodes almost never lie inside a query's ball, so they get no moments.
    MAX_MOMENT_DIM = 32
    # Moments of higher order are stored up to this dimension, and this many for each column: order
    # 6 in three dimensions. Beyond that, too few nodes lie inside a ball to repay their cost.
    MAX_POLYNOMIAL_DIM = 3
    MAX_MONOMIALS = 84
    # Gaussian sums use dot products up to this dimension, and with this many queries at a leaf.
    MAX_DOT_PRODUCT_DIM = 128
    MIN_DOT_PRODUCT_QUERIES = 4
    # Up to this dimension, a search for radii counts the points of interior nodes at once.
    MAX_NODE_COUNT_DIM = 4
    # Up to these dimensions local moments skip packing: for unbounded kernels, and compact ones.
    MAX_DENSE_DIM = 8
    MAX_DENSE_COMPACT_DIM = 4
    # Neighbours that a query collects before they are reduced: a few KB, which stay in L1.
    LIST_CAPACITY = 256
    # Bytes of state for a whole tile: half of the L2 cache.
    MAX_TILE_BYTES = 512 * 1024
    # Rows that one task orders, and numbers that one task copies or scans: about 0.1 to 1 ms.
    TASK_ROWS = 16384
    TASK_VALUES = 16384

# A header cannot initialise a double, so each of these has its value as its C name.
cdef extern from *:
    # The prefilter, and the test of leaves' boxes, save time while at most this fraction passes.
    const double MAX_PREFILTER_PASS_RATE "0.6"
    const double MAX_BOX_PASS_RATE "0.95"
    # A leaf's moments are tried if its radius is at most this fraction of the bandwidth.
    const double MAX_LEAF_RADIUS_RATIO "0.15"
    # Multiplications in one tile: about 0.2 s, which bounds the response time to Ctrl-C.
    const double MAX_TILE_WORK "4e9"
