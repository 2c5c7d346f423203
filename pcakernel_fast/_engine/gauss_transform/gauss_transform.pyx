"""The loops of the fast Gauss transform. `sums/gauss_transform` plans and certifies them.

In units of the bandwidth, and on each axis, the trapezoidal rule on grid nodes g gives

    exp(-(x - q)^2 / 2) = constant * sum over g of exp(-(x - g)^2) exp(-(g - q)^2)

so a sum is one pass that spreads the points on the grid and one that gathers at the queries. Space
is divided into cells, in which both factors are polynomials. A point therefore only adds to the
moments of its cell, and small matrix products map them to the grid, one axis at a time.

A block is a cube of cells, and a tile is the cube of grid nodes of the same size. Only occupied
blocks are stored. The window of a block is the part of the grid that its cells touch; it lies in
two tiles on each axis. Arguments are trusted, and no result depends on the thread count.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_LOG2E, fma
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from pcakernel_fast._engine.memory cimport CACHE_LINE, aligned, allocate, ceil_div, round_up
from pcakernel_fast._engine.parallel cimport atomic_add, atomic_read, run_parallel, threads_for
from pcakernel_fast._engine.vector cimport (
    LANES, prefetch, prefetch_to_write, vchoose, vec, vexp2, vfma, vload, vmax, vmin,
    vround_index, vsplat, vstore, vtotal,
)

import numpy as np

cdef enum:
    MAX_DIM = 4
    MAX_TERM_COUNT = 16
    # Points that one task assigns to blocks: its hash table stays in the L2 cache.
    CHUNK_BITS = 14
    CHUNK_SIZE = 1 << CHUNK_BITS
    # Each partition of the counting sort has its own histogram, so there are few.
    MAX_PARTITION_COUNT = 8
    # The most points in a partition: tens of milliseconds, for Ctrl-C.
    MAX_PARTITION_SIZE = 1 << 22
    # A segment has this many points for each cell, which pay for the cell's contractions, and no
    # fewer points than fill half of the L2 cache.
    SEGMENT_POINTS_PER_CELL = 128
    MIN_SEGMENT_SIZE = 2 * CHUNK_SIZE
    # Points whose cell coordinates are computed together.
    ENCODED_BATCH_SIZE = 256
    # Points of a cell that are processed together, and the values that they may expand to.
    MAX_BATCH_SIZE = 64
    BATCH_VALUE_COUNT = 8192
    # Rows that are prefetched ahead of an indexed load: they arrive while a batch is computed.
    PREFETCH_DISTANCE = MAX_BATCH_SIZE
    # Windows that are spread before they are merged: half of the L3 cache.
    WAVE_BYTES = 16 * 1024 * 1024
    # A task on a larger window may run for so long that it must poll for cancellation.
    MAX_UNINTERRUPTIBLE_WINDOW_SIZE = 1 << 20

include "block_table.pxi"
include "cells.pxi"
include "tensors.pxi"
include "spread.pxi"
include "gather.pxi"
include "error_bounds.pxi"
include "dense_line.pxi"
include "direct.pxi"
