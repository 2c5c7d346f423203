"""The maximum latency of Ctrl-C in each kind of long call."""

import signal
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from pcakernel_fast import (
    KernelTree,
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
    PCAProjector,
)

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "runtime"))
from long_calls import LONG_CALLS, make_normal

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")


def prepare_default_fit(estimator):
    X = make_normal(2_000_000, 10) / np.arange(1, 11)
    return partial(estimator().fit, X, X[:, 0] + X[:, 9] > 0)


# These go through many stages, so they are measured for longer.
STAGED_CALLS = {
    "build of 10,000,000 points": lambda: partial(KernelTree, make_normal(10_000_000, 3)),
    "PCA in LAPACK": lambda: partial(PCAProjector(0.999).fit, make_normal(3000, 2500)),
    "default regressor": partial(prepare_default_fit, PCAKernelRegressor),
    "default classifier": partial(prepare_default_fit, PCAKernelClassifier),
    "default density": partial(prepare_default_fit, PCAKernelDensity),
    "default outlier detector": partial(prepare_default_fit, PCAKernelOutlierDetector),
}


def measure_signal_latency(call, seconds):
    """Signal `call` every 5 ms, interrupt it after `seconds`, and return the maximum latency."""
    handler_times = [time.perf_counter()]

    def handle_signal(signum, frame):
        handler_times.append(time.perf_counter())
        if handler_times[-1] - handler_times[0] > seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, handle_signal)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        call()
    except KeyboardInterrupt:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return np.diff([*handler_times, time.perf_counter()]).max()


@pytest.mark.parametrize("name", [*LONG_CALLS, *STAGED_CALLS])
def test_ctrl_c(bench, name):
    prepare, seconds = (LONG_CALLS[name], 0.6) if name in LONG_CALLS else (STAGED_CALLS[name], 5)
    bench.record(
        "Ctrl-C", name, measure_signal_latency(prepare(), seconds), "s latency", at_most=0.5
    )
