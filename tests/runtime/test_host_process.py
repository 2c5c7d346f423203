"""Estimators under the host program's threads and forks, and its global settings."""

import multiprocessing
import os
import pickle
import random
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import sklearn
from threadpoolctl import threadpool_info

from pcakernel_fast import KernelTree
from runtime_cases import (
    CASES,
    assert_outputs_equal,
    assert_passes_in_fork,
    make_data,
    parametrize_cases,
    requires_linux,
    run_in_subprocess,
    run_script,
)

X, y = make_data(1500)


@cache
def get_fitted(name):
    model = CASES[name].fit(X, y)
    return model, CASES[name].query(model, X[:300])


@parametrize_cases
def test_many_threads_query_one_model(name):
    case, (model, expected) = CASES[name], get_fitted(name)
    # A loaded copy has empty caches, which the threads race to fill.
    model, barrier = pickle.loads(pickle.dumps(model)), threading.Barrier(6)

    def query(_):
        barrier.wait()
        return case.query(model, X[:300])

    stored = pickle.dumps(model)
    with ThreadPoolExecutor(6) as pool:
        for outputs in pool.map(query, range(6)):
            assert_outputs_equal(outputs, expected)
    assert pickle.dumps(model) == stored


def read_global_settings():
    tiny = np.float64(5e-324)
    return {
        "thread pools": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "Python threads": set(threading.enumerate()),
        "affinity": os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None,
        "environment": dict(os.environ),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "SIGINT": signal.getsignal(signal.SIGINT),
        "warnings": list(warnings.filters),
        "NumPy errors": np.geterr(),
        "NumPy seed": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "Python seed": random.getstate(),
        "scikit-learn": sklearn.get_config(),
        "subnormals and rounding": ((tiny * 3).hex(), (1 + tiny).hex(), (1 - tiny).hex()),
    }


def fit_and_query(name):
    return CASES[name].query(CASES[name].fit(X, y), X[:300])


def test_concurrent_fits_agree_and_change_no_setting():
    expected = {name: get_fitted(name)[1] for name in CASES}
    before = read_global_settings()
    with ThreadPoolExecutor(4) as pool:
        for name, outputs in zip(CASES, pool.map(fit_and_query, CASES), strict=True):
            assert_outputs_equal(outputs, expected[name], 1e-9)
    assert read_global_settings() == before


@parametrize_cases
def test_global_settings_are_unchanged(name):
    get_fitted(name)
    before = read_global_settings()
    fit_and_query(name)
    with pytest.raises(ValueError, match=r"(?i)inf"):
        CASES[name].fit(X * np.inf, y)
    assert read_global_settings() == before


def check_across_forks(depth):
    expected = {name: get_fitted(name)[1] for name in CASES}
    for name in CASES:
        assert_outputs_equal(CASES[name].query(get_fitted(name)[0], X[:300]), expected[name])
        assert_outputs_equal(fit_and_query(name), expected[name], 1e-9)
    if depth:
        assert_passes_in_fork(check_across_forks, depth - 1)
        assert_outputs_equal(fit_and_query("tree"), expected["tree"])


@requires_linux
def test_children_and_grandchildren_work_after_threaded_calls():
    # In a new process, because other libraries' OpenMP threads do not survive a fork.
    run_in_subprocess(check_across_forks, 2)


def fork_during_threaded_call():
    expected, limits = get_fitted("pca")[1], threadpool_info()
    tree, is_running, should_stop = KernelTree(X), threading.Event(), threading.Event()

    def run_sums():
        while not should_stop.is_set():
            tree.sum(X, 1.0, n_threads=2)
            is_running.set()

    def check_child():
        assert threadpool_info() == limits
        assert_outputs_equal(fit_and_query("pca"), expected, 1e-9)
        tree.sum(X, 1.0, n_threads=2)

    threading.Thread(target=run_sums).start()
    is_running.wait()
    try:
        assert_passes_in_fork(check_child)
    finally:
        should_stop.set()


@requires_linux
def test_fork_while_another_thread_runs_sums():
    run_in_subprocess(fork_during_threaded_call)


def test_first_calls_leave_environment_unchanged():
    source = """
import os
before = dict(os.environ)
import pcakernel_fast
pcakernel_fast.show_config()
pcakernel_fast.kernel_sum([0, 1], [0], 2)
assert os.environ == before
"""
    assert "threads" in run_script(source)


def test_lazy_imports_resolve_after_main_thread_exits():
    source = """
import threading
import pcakernel_fast

def fit_models():
    threading.main_thread().join()
    from runtime_cases import CASES, make_data

    X, y = make_data(200)
    for case in CASES.values():
        case.query(case.fit(X, y), X)
    print("passed")

threading.Thread(target=fit_models).start()
"""
    assert "passed" in run_script(source)
