# cython: language_level=3, freethreading_compatible=True
"""Queries of the processor and of the OpenMP runtime. Safe to import on any processor."""

cdef extern from "cpu_features.h":
    bint runs_avx2()
    bint runs_avx512()

cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #else
    #define omp_get_max_threads() 0
    #define omp_get_num_procs() 0
    #define omp_get_proc_bind() 0
    #endif
    /* The symbol by which threadpoolctl recognises this library: see thread_limit.py. */
    #ifdef _WIN32
    __declspec(dllexport)
    #else
    __attribute__((visibility("default")))
    #endif
    void pcakernel_fast_runtime(void) {}
    """
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_proc_bind()


def get_vector_paths():
    """Return the vector paths that this processor supports, the widest last."""
    return ["baseline"] + ["avx2"] * runs_avx2() + ["avx512"] * runs_avx512()


def get_openmp_limit():
    """Return the calling thread's OpenMP thread limit, or 0 in a build without OpenMP."""
    return omp_get_max_threads()


def get_unbound_cpu_count():
    """Return the CPU count from before OpenMP bound the threads, or 0 if it does not bind them."""
    return omp_get_num_procs() if omp_get_proc_bind() else 0
