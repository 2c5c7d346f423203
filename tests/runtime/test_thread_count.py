"""The thread count follows the host program's limits, and reaches every step of a call."""

import os
import re
import sys

import joblib
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from pcakernel_fast._engine import environment, resolve_threads
from runtime_cases import (
    CASES,
    count_started_teams,
    make_data,
    parametrize_cases,
    requires_linux,
    run_script,
)

requires_two_cpus = pytest.mark.skipif(resolve_threads(None) < 2, reason="requires 2 usable CPUs")


def run_parallel_workload(name, **parameters):
    """Fit and query on enough rows for several threads."""
    case = CASES[name]
    is_projector = "transform" in case.calls
    X, y = make_data(20_000 if is_projector else 2500)
    model = case.create_model and case.create_model().set_params(**parameters)
    case.query(case.fit(X, y, model), X if is_projector else X[:500])


@requires_two_cpus
@parametrize_cases
def test_threadpoolctl_limit_applies(name):
    with threadpool_limits(1, user_api="openmp"):
        assert count_started_teams(lambda: run_parallel_workload(name)) == 0
    assert count_started_teams(lambda: run_parallel_workload(name)) > 0


@pytest.mark.parametrize("name", ["regressor", "local-linear", "classifier", "density", "outliers"])
def test_n_threads_applies_to_every_step(name):
    assert count_started_teams(lambda: run_parallel_workload(name, n_threads=1)) == 0


@requires_two_cpus
def test_n_threads_overrides_threadpoolctl_limit():
    default_count = resolve_threads(None)
    with threadpool_limits(1):
        assert (resolve_threads(None), resolve_threads(2)) == (1, 2)
    assert resolve_threads(None) == default_count


@requires_two_cpus
def test_joblib_worker_limit_applies():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        counts = joblib.Parallel(2)(joblib.delayed(resolve_threads)(None) for _ in range(2))
    assert counts == [1, 1]


@requires_linux
@requires_two_cpus
def test_affinity_is_read_at_each_call():
    cpus, default_count = os.sched_getaffinity(0), resolve_threads(None)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert resolve_threads(None) == 1
    finally:
        os.sched_setaffinity(0, cpus)
    assert resolve_threads(None) == default_count


def get_subprocess_thread_count(setup="", **variables):
    output = run_script(
        f"{setup}\nfrom pcakernel_fast import show_config\nshow_config()", **variables
    )
    return int(re.search(r"threads: (\d+)", output)[1])


@requires_two_cpus
@pytest.mark.parametrize(
    ("name", "value"),
    [("OMP_NUM_THREADS", "1"), ("OMP_NUM_THREADS", "1,4"), ("OMP_THREAD_LIMIT", "1")],
)
def test_openmp_variable_limits_thread_count(name, value):
    assert get_subprocess_thread_count(**{name: value}) == 1


def test_openmp_thread_limit_caps_n_threads():
    source = "from pcakernel_fast._engine import resolve_threads; print(resolve_threads(4))"
    assert int(run_script(source, OMP_THREAD_LIMIT="3")) == 3


@requires_two_cpus
@pytest.mark.parametrize(
    ("name", "value"),
    [("OMP_PROC_BIND", "true"), ("OMP_PLACES", "threads"), ("JOBLIB_MULTIPROCESSING", "0")],
)
def test_variable_keeps_thread_count(name, value):
    assert get_subprocess_thread_count(**{name: value}) == resolve_threads(None)


@requires_linux
@requires_two_cpus
def test_binding_by_another_openmp_runtime_keeps_thread_count():
    if not ThreadpoolController().select(prefix="libgomp"):
        pytest.skip("requires libgomp")
    thread_count = get_subprocess_thread_count("import sklearn", OMP_PROC_BIND="true")
    assert thread_count == resolve_threads(None)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, sys.maxsize),
        ({"cpu.max": "max 100000\n"}, sys.maxsize),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, sys.maxsize),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_container_quota_limits_thread_count(files, expected, tmp_path, monkeypatch, request):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(environment, "_CGROUP_DIRECTORY", tmp_path)
    environment.read_cpu_quota.cache_clear()
    request.addfinalizer(environment.read_cpu_quota.cache_clear)
    assert environment.read_cpu_quota() == expected
    assert resolve_threads(None) <= expected
