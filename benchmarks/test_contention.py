"""The slowdown of a default fit beside one busy process for each CPU."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pytest

from harness import time_call
from pcakernel_fast import (
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
)
from workloads import make_points

REPEAT_COUNT = 3


@contextmanager
def occupy_cpus():
    """Run one busy process for each usable CPU, within the block."""
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with ExitStack() as stack:
        for _ in range(os.process_cpu_count()):
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def measure_median_time(function):
    """Return the median time: under contention, the minimum would hide stalls."""
    return np.median([time_call(function)[1] for _ in range(REPEAT_COUNT)])


@pytest.mark.parametrize("row_count", [2000, 20_000])
@pytest.mark.parametrize(
    "estimator",
    [PCAKernelRegressor, PCAKernelClassifier, PCAKernelDensity, PCAKernelOutlierDetector],
)
def test_default_fit_beside_busy_processes(bench, estimator, row_count):
    X = make_points("normal", row_count, 8)
    y = np.sin(2 * X[:, 0]) + np.random.default_rng(1).normal(0, 0.3, row_count)
    fit = partial(estimator().fit, X, y > 0 if estimator is PCAKernelClassifier else y)
    idle_seconds = measure_median_time(fit)
    with occupy_cpus():
        busy_seconds = measure_median_time(fit)
    row = bench.record(
        "Default fit beside busy processes",
        f"{estimator.__name__}, {row_count:,} x 8",
        busy_seconds / idle_seconds,
        "x the time",
        at_most=3,
        against="alone",
    )
    row.seconds, row.peers = busy_seconds, {"alone": idle_seconds}
