"""Long calls handle signals and release the GIL, and an interrupted fit changes nothing."""

import inspect
import pickle
import signal
import sys
import threading
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from long_calls import LONG_CALLS, make_normal
from pcakernel_fast import PCAProjector
from pcakernel_fast._engine import matrices
from runtime_cases import CASES, assert_outputs_equal, make_data

ESTIMATOR_NAMES = [name for name, case in CASES.items() if case.create_model]


@contextmanager
def interrupt_within_one_instruction():
    """Send SIGINT repeatedly from a thread, and interrupt the call once it has handled three.

    All three must be handled within one bytecode instruction, that is, inside one compiled call.
    Pending signals are merged, so an uninterruptible call handles one at most. The long switch
    interval makes the same true of a call that holds the GIL.
    """
    locations, done, interval = [], threading.Event(), sys.getswitchinterval()

    def handle_signal(signum, frame):
        locations.append((frame, frame.f_lasti))
        is_in_package = "pcakernel_fast" in frame.f_globals["__name__"]
        if is_in_package and not done.is_set() and locations[-3:] == 3 * locations[-1:]:
            done.set()
            raise KeyboardInterrupt

    def send_signals():
        while not done.wait(0.001):
            signal.raise_signal(signal.SIGINT)

    previous, thread = (
        signal.signal(signal.SIGINT, handle_signal),
        threading.Thread(target=send_signals),
    )
    sys.setswitchinterval(1000)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("name", LONG_CALLS)
def test_long_call_releases_gil_and_handles_signals(name):
    call = LONG_CALLS[name]()
    with pytest.raises(KeyboardInterrupt), interrupt_within_one_instruction():
        call()


def test_ctrl_c_does_not_wait_for_lapack(monkeypatch):
    released, finished = threading.Event(), threading.Event()

    def block_until_released(matrix):
        signal.raise_signal(signal.SIGINT)
        released.wait(60)
        finished.set()

    monkeypatch.setattr(matrices, "_MIN_BACKGROUND_WORK", 0)
    monkeypatch.setattr(np.linalg, "eigh", block_until_released)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            PCAProjector(3).fit(make_normal(100, 5))
        assert not finished.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, previous)


def raise_at_call(step, error, call):
    """Raise `error` as `call` enters its `step`-th package function, or return their count."""
    steps = count()

    def count_call(frame, event, argument):
        # Generators are excluded: the error would be raised inside a context manager's cleanup.
        is_in_package = frame.f_globals.get("__name__", "").startswith("pcakernel_fast")
        is_function_call = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_in_package and is_function_call and next(steps) == step:
            raise error

    sys.setprofile(count_call)
    try:
        call()
    finally:
        sys.setprofile(None)
    return next(steps)


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("name", [*ESTIMATOR_NAMES, "partial_fit"])
def test_interrupted_fit_changes_nothing(name, is_fitted):
    case, (X, y), other_data = CASES.get(name, CASES["pca"]), make_data(150), make_data(120, seed=1)

    def create_model():
        return case.fit(X, y) if is_fitted else case.create_model()

    def refit(model):
        return (
            model.partial_fit(*other_data)
            if name == "partial_fit"
            else case.fit(*other_data, model)
        )

    model, reference_model = create_model(), create_model()
    refit(create_model())  # Fills the caches, so that every later fit takes the same steps.
    n_steps = raise_at_call(-1, None, lambda: refit(reference_model))
    outputs = case.query(model, X) if is_fitted else None
    stored, limits = pickle.dumps(model), threadpool_info()
    for step in np.linspace(0, n_steps - 1, 12, dtype=int):
        error = MemoryError if step % 2 else KeyboardInterrupt
        with pytest.raises(error):
            raise_at_call(step, error, lambda: refit(model))
        assert pickle.dumps(model) == stored
    assert threadpool_info() == limits
    if is_fitted:
        assert_outputs_equal(case.query(model, X), outputs)
    assert_outputs_equal(case.query(refit(model), X), case.query(reference_model, X))
