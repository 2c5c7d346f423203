# The scheduler: see parallel.pyx.

from libc.stdint cimport int64_t


cdef extern from * nogil:
    """
    #define atomic_add(counter, step) __atomic_fetch_add(counter, step, __ATOMIC_RELAXED)
    #define atomic_read(counter) __atomic_load_n(counter, __ATOMIC_RELAXED)
    """
    int64_t atomic_add(int64_t* counter, int64_t step)
    int64_t atomic_read(const int64_t* counter)

cdef enum:
    # Less work than this, in coordinates touched, does not pay for waking a second thread.
    SERIAL_WORK = 8192

ctypedef void (*Task)(void* context, Py_ssize_t item, void* scratch) noexcept nogil

cdef int run_parallel(Task task, void* context, Py_ssize_t n_items, int n_threads,
                      Py_ssize_t scratch_bytes, int64_t* cancelled=*) except -1


cdef inline int threads_for(double work, int n_threads) noexcept nogil:
    return n_threads if work > SERIAL_WORK else 1
