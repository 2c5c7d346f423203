# Reusable teams of threads: see thread_team.pyx.

from libc.stdint cimport int64_t

ctypedef void (*Job)(void* context, int thread_index) noexcept nogil

cdef double read_clock() noexcept nogil
cdef int run_on_team(Job job, void* context, int n_threads, int64_t* cancelled) except -1
