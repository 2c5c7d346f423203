"""The engine's worker threads: concurrent callers, missing workers, forks and shutdown."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from pcakernel_fast import KernelTree
from pcakernel_fast._engine.thread_team import stop_idle_teams
from runtime_cases import (
    assert_passes_in_fork,
    count_started_teams,
    make_data,
    requires_linux,
    run_in_subprocess,
    run_script,
)

POINTS = make_data(2000)[0][:, :3]
SUM_SOURCE = """
def check_sums():
    import numpy as np
    from pcakernel_fast import kernel_sum

    points = np.random.default_rng(0).normal(size=(5000, 3))
    serial, parallel = (kernel_sum(points, points, 0.5, n_threads=count) for count in (1, 4))
    assert np.array_equal(serial, parallel)
    print("passed", flush=True)
"""


def test_concurrent_callers_with_changing_thread_counts():
    tree = KernelTree(POINTS)
    expected = tree.sum(POINTS, 0.3, n_threads=1)

    def run_jobs(seed):
        rng = np.random.default_rng(seed)
        for n_threads in rng.integers(1, 8, 100):
            np.testing.assert_array_equal(tree.sum(POINTS, 0.3, n_threads=n_threads), expected)
            # These pauses find a team spinning, sleeping, and about to expire.
            time.sleep(rng.choice([1e-4, 1e-3, 1e-2]) * rng.uniform(0.5, 1.5))
            if n_threads == 1:
                stop_idle_teams()

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(run_jobs, range(4)))


def test_consecutive_jobs_reuse_a_team():
    tree, job_count = KernelTree(POINTS), 200

    def run_jobs():
        for _ in range(job_count):
            tree.sum(POINTS, 0.3, n_threads=3)

    assert 0 < count_started_teams(run_jobs) < job_count / 2


def wait_for_idle_teams_to_stop():
    tree = KernelTree(POINTS, n_threads=1)
    expected = tree.sum(POINTS, 0.3, n_threads=1)
    thread_count = len(os.listdir("/proc/self/task"))
    for _ in range(20):
        np.testing.assert_array_equal(tree.sum(POINTS, 0.3, n_threads=3), expected)
        while len(os.listdir("/proc/self/task")) > thread_count:
            time.sleep(0.001)


@requires_linux
def test_idle_team_stops_its_threads():
    if any(pool["prefix"] in ("libomp", "libiomp") for pool in threadpool_info()):
        pytest.skip("this OpenMP runtime keeps the threads of a finished region")
    run_in_subprocess(wait_for_idle_teams_to_stop)


def test_job_completes_when_openmp_supplies_fewer_threads():
    # OMP_MAX_ACTIVE_LEVELS=0 gives every parallel region one thread.
    assert "passed" in run_script(SUM_SOURCE + "check_sums()", OMP_MAX_ACTIVE_LEVELS="0")


def test_sum_succeeds_after_main_thread_exits():
    source = """
import threading
threading.Thread(target=lambda: (threading.main_thread().join(), check_sums())).start()
"""
    assert "passed" in run_script(SUM_SOURCE + source)


@requires_linux
def test_first_import_in_child_of_openmp_process():
    paths = [pool["filepath"] for pool in threadpool_info() if pool["prefix"] == "libgomp"]
    if not paths:
        pytest.skip("requires libgomp")
    source = f"""
import ctypes, os, signal
body = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)
for path in {paths!r}:
    ctypes.CDLL(path).GOMP_parallel(body, None, 2, 0)
if os.fork() == 0:
    signal.alarm(120)
    check_sums()
    os._exit(0)
os.wait()
"""
    assert "passed" in run_script(SUM_SOURCE + source)


def fork_during_sums():
    tree, is_running, should_stop = KernelTree(POINTS), threading.Event(), threading.Event()
    expected = tree.sum(POINTS, 1.0, n_threads=2)

    def run_sums():
        while not should_stop.is_set():
            tree.sum(POINTS, 1.0, n_threads=2)
            is_running.set()

    def check_child():
        np.testing.assert_array_equal(tree.sum(POINTS, 1.0, n_threads=2), expected)
        assert count_started_teams(lambda: tree.sum(POINTS, 1.0, n_threads=2)) > 0

    threading.Thread(target=run_sums).start()
    is_running.wait()
    try:
        for _ in range(10):
            assert_passes_in_fork(check_child)
    finally:
        should_stop.set()


@requires_linux
def test_child_starts_workers_after_fork_during_a_call():
    run_in_subprocess(fork_during_sums)
