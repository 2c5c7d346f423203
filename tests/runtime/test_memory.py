"""Allocation failures, memory leaks, and arrays too large for 32-bit offsets."""

import ctypes
import gc
import os
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

from pcakernel_fast import KernelTree, PCAProjector, kernel_sum
from runtime_cases import (
    CASES,
    assert_outputs_equal,
    make_data,
    requires_linux,
    requires_system_allocator,
    run_in_subprocess,
)

requires_large_memory = pytest.mark.skipif(
    not os.environ.get("PCAKERNEL_HUGE_TESTS"), reason="set PCAKERNEL_HUGE_TESTS=1; requires 18 GB"
)


def run_with_memory_limits():
    """Raise RLIMIT_AS for each fit and query until it succeeds."""
    import resource

    # NumPy itself crashes if it cannot get a ufunc's buffer. This size stays below the limit.
    np.setbufsize(48)
    # OpenMP ends the process if it cannot start a thread, so glibc's cache gets spare stacks.
    thread_count = 4 * (os.process_cpu_count() + 1)
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(Barrier(thread_count).wait, [None] * thread_count))

    def count_memory_errors(call, after_each):
        unlimited = resource.getrlimit(resource.RLIMIT_AS)
        for attempt in range(100):
            used = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            spare_bytes = int(200_000 * 1.5**attempt)
            resource.setrlimit(resource.RLIMIT_AS, (1024 * used + spare_bytes, unlimited[1]))
            try:
                call()
                return attempt
            except MemoryError:
                pass
            finally:
                resource.setrlimit(resource.RLIMIT_AS, unlimited)
            after_each()
        raise AssertionError("the call failed at every memory limit")

    def check_case(case):
        (X, y), small_data = (
            make_data(100_000 if "transform" in case.calls else 4000),
            make_data(100, seed=1),
        )
        rows = X if "transform" in case.calls else X[:1000]
        expected = case.query(case.fit(X, y), rows)
        model = case.fit(*small_data)
        stored = pickle.dumps(model)

        def assert_unchanged():
            assert pickle.dumps(model) == stored

        error_count = count_memory_errors(lambda: case.fit(X, y, model), assert_unchanged)
        model = case.fit(X, y)
        error_count += count_memory_errors(lambda: case.query(model, rows), int)
        assert_outputs_equal(case.query(model, rows), expected, 1e-9)
        assert error_count, case

    for case in CASES.values():
        check_case(case)


@requires_linux
@requires_system_allocator
def test_failed_allocation_raises_memory_error_and_keeps_state():
    # Freed blocks are unmapped at once, so that they are not reused below the limit.
    run_in_subprocess(
        run_with_memory_limits,
        MALLOC_MMAP_THRESHOLD_="32768",
        MALLOC_ARENA_MAX="1",
        GLIBC_TUNABLES=f"glibc.pthread.stack_cache_size={2**34}",
    )


@requires_system_allocator
def test_oversized_result_raises_memory_error():
    tree = KernelTree(np.arange(5e6))
    with pytest.raises(MemoryError):
        tree.nearest(None, tree.n_points - 1)


class MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [
        ("_before", 4 * ctypes.c_size_t),
        ("mapped", ctypes.c_size_t),
        ("_between", 2 * ctypes.c_size_t),
        ("used", ctypes.c_size_t),
        ("_after", 2 * ctypes.c_size_t),
    ]


def measure_heap_growth(n_calls, call):
    """Return by how many Python objects, and by how many bytes of C's heap, the process grows."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo is None:
        pytest.skip("requires glibc 2.33")
    mallinfo.restype = MallocInfo

    def measure_heap_after(n_calls):
        for _ in range(n_calls):
            call()
        gc.collect()
        heap = mallinfo()
        return np.array([sys.getallocatedblocks(), heap.used + heap.mapped])

    before = measure_heap_after(n_calls // 10)
    return measure_heap_after(n_calls) - before


def assert_no_leak(n_calls, call):
    # A leak costs one object, or 32 bytes, in every call. A table that grows does so only once.
    for _ in range(3):
        objects, size = measure_heap_growth(n_calls, call)
        if objects < n_calls / 2 and size < 16 * n_calls:
            break
    assert objects < n_calls / 2
    assert size < 16 * n_calls


@requires_linux
@requires_system_allocator
def test_heap_measurement_detects_leak():
    retained = []
    assert measure_heap_growth(1000, lambda: retained.append(object()))[0] >= 900
    assert measure_heap_growth(1000, lambda: retained.append(bytes(600)))[1] >= 500_000


@requires_linux
@requires_system_allocator
def test_100_000_sums_leak_nothing():
    points = make_data(50)[0]
    tree, references = KernelTree(points), sys.getrefcount(points)
    assert_no_leak(100_000, lambda: tree.sum(points[:2], 1.0))
    assert sys.getrefcount(points) == references


@requires_linux
@requires_system_allocator
def test_builds_and_errors_leak_nothing():
    points, invalid_queries = make_data(50)[0], np.full((1, 12), np.nan)

    def call():
        kernel_sum(points, None, 1.0, weights=points[:, :2], kernel="gaussian")
        with suppress(ValueError):
            kernel_sum(points, invalid_queries, 1.0)

    assert_no_leak(3000, call)


@requires_linux
@requires_system_allocator
@pytest.mark.parametrize("name", CASES)
def test_queries_leak_nothing(name):
    case, (X, y) = CASES[name], make_data(60)
    model = case.fit(X, y)
    assert_no_leak(500, lambda: case.query(model, X[:2]))


@requires_linux
@requires_system_allocator
@pytest.mark.parametrize("name", ["pca", "local-linear"])
def test_fits_leak_nothing(name):
    X, y = make_data(60)
    assert_no_leak(500, lambda: CASES[name].fit(X, y))


@requires_large_memory
@pytest.mark.parametrize("order", "CF")
def test_samples_past_2_to_the_32(order):
    # Untouched pages take no memory. All the variance is in the last entries.
    X = np.zeros((2**26 + 1000, 64), np.int8, order=order)
    X[-2:, -1] = 100, -100
    projector = PCAProjector(1).fit(X)
    np.testing.assert_allclose(projector.eigenvalues_, [2e4 / len(X)])
    scores = projector.transform(X)[:, 0]
    np.testing.assert_allclose(scores[-3:], [0, 100, -100], atol=1e-9)
    assert np.abs(scores[:-2]).max() < 1e-9


@requires_large_memory
def test_results_past_2_to_the_31():
    weights = np.arange(2.0**11).reshape(2, -1)
    queries = np.linspace(0, 1, 2**21 + 1000)
    sums = KernelTree([0, 1], weights).sum(queries, 2.0)
    assert sums.size > 2**31
    for rows in (slice(None, None, 9973), slice(-1500, None)):
        expected = (1 - (queries[rows, None] - [0, 1]) ** 2 / 4) @ weights
        np.testing.assert_allclose(sums[rows], expected, rtol=1e-11)
