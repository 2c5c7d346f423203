"""Products of dense and sparse sample matrices, Householder reductions, and imputation."""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, copysign, fabs, isfinite, isinf, isnan, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from pcakernel_fast._engine.memory cimport aligned, ceil_div, round_up
from pcakernel_fast._engine.parallel cimport run_parallel
from pcakernel_fast._engine.vector cimport LANES, vec, vfma, vload, vsplat, vstore, vtotal

from math import prod

import numpy as np

# The projection's tiles, calibrated with AVX-512 on 100 to 20,000 features.
cdef enum:
    # A tile of samples whose scores are computed together: 64 KB, close to the size of L1.
    PROJECTED_ROWS = 16
    MAX_TILE_WIDTH = 512
    # Multiply-adds in one task of scores: about 50 us, which amortizes a thread wake-up.
    PROJECT_TASK_WORK = 1 << 21
    # A tile of a cross product: a strip of it fills a third of L1, and two tiles fit in L2.
    CROSS_DEPTH = 128
    CROSS_PANEL = 400
    # Maximum rows in one task of a cross product: tens of ms, which bounds interrupt latency.
    CROSS_TASK_ROWS = 4096
    # Maximum accumulators of a cross product, and their maximum total entries: 16 MB.
    CROSS_SHARDS = 16
    CROSS_COPY_ENTRIES = 1 << 21
    # Multiply-adds in one task of a transposed sparse product: tens of ms.
    SPARSE_TASK_WORK = 1 << 25
    # Maximum accumulators of a transposed sparse product.
    SPARSE_SHARDS = 8
    IMPUTATION_TASK_ROWS = 32
    # Vectors that share each read of a reflector: they stay in L1.
    REFLECTED_VECTORS = 4

include "vectors.pxi"
include "samples.pxi"
include "projection.pxi"
include "cross_products.pxi"
include "sparse_products.pxi"
include "householder.pxi"
include "imputation.pxi"
