"""Time the library and its peers, after checking that their outputs agree.

Every time is the minimum over a few rounds, and each round starts with the process idle. A missed
target is reported and fails nothing; outputs that differ fail the test.
"""

import ctypes
import gc
import math
import os
import re
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import real_data
from results import THREADS, Row

__all__ = [
    "THREADS",
    "Bench",
    "Peer",
    "load_dataset",
    "make_close_check",
    "measure_best_time",
    "measure_peak_memory",
    "time_call",
]

MIN_ROUND_SECONDS = 0.002  # Shorter calls are looped, so that the clock resolves them.
MAX_ROUNDS = 15
MAX_CONTENDER_RATIO = 3  # A peer this many times slower than the fastest one is timed only once.

_excluded_seconds = 0.0


@dataclass
class Peer:
    """A peer that runs on part of the input, or has its own output check.

    `run` does 1 / `scale` of the work, apart from `setup_seconds` that do not grow with it, such
    as a tree's build. `check` replaces the one given to `Bench.compare`.
    """

    run: Callable
    scale: float = 1.0
    check: Callable | None = None
    setup_seconds: float = 0.0

    def extrapolate_time(self, seconds):
        """Return the time for the whole input, given that `run` took `seconds`."""
        return seconds + max(seconds - self.setup_seconds, 0.0) * (self.scale - 1)


class Bench:
    """The `bench` fixture. A test may call `compare` once, and `record` any number of times."""

    def __init__(self, request, rows):
        self._request = request
        self.rows = rows

    def compare(self, job, case, ours, peers, *, check, at_least=None, at_most=None, budget=0.5):
        """Time `ours()` and each of `peers`, a dict of functions or `Peer`s by name.

        `check(our_output, peer_output)` asserts that they agree; pass None for a baseline that
        computes something else. The result is our speedup over the fastest peer or, given
        `at_most`, our time divided by its time. Each side is repeated for about `budget` seconds,
        after a first call that is also the warm-up.
        """
        output, first_seconds = time_call(ours)
        peers = {name: p if isinstance(p, Peer) else Peer(p) for name, p in peers.items()}
        first_times = {}
        for name, peer in peers.items():
            peer_output, first_times[name] = time_call(peer.run)
            if check_outputs := peer.check or check:
                check_outputs(output, peer_output)
            del peer_output
        del output

        round_count, loop_count = _plan_rounds(first_seconds, budget)
        benchmark = self._request.getfixturevalue("benchmark")
        benchmark.group = job
        benchmark.pedantic(_make_loop(ours, loop_count), setup=wait_until_idle, rounds=round_count)
        seconds = min(first_seconds, benchmark.stats.stats.min / loop_count)

        times = _time_peers(peers, first_times, budget)
        fastest = min(times, key=times.get)
        speedup = times[fastest] / seconds
        value, unit = (speedup, "x faster") if at_most is None else (1 / speedup, "x the time")
        row = self.record(job, case, value, unit, at_least=at_least, at_most=at_most)
        row.against, row.seconds, row.peers = fastest, seconds, times
        benchmark.extra_info.update(calls_per_round=loop_count, peers=times)
        return row

    def record(self, job, case, value, unit, *, at_least=None, at_most=None, against="", note=""):
        """Add any other measurement to the table: an error, a coverage, an amount of memory."""
        if vector_path := os.environ.get("PCAKERNEL_SIMD"):
            job = f"{job} ({vector_path})"
        row = Row(job, case, float(value), unit, at_least, at_most, against, note)
        self.rows.append(row)
        return row


def make_close_check(rtol=1e-9, atol=0.0):
    """Return a `check` for `Bench.compare` with these tolerances."""
    return lambda actual, expected: np.testing.assert_allclose(actual, expected, rtol, atol)


def wait_until_idle():
    """Wait until this process uses no CPU: BLAS threads spin for a while after each call."""
    interval = 0.005
    for _ in range(200):
        start = time.process_time()
        time.sleep(interval)
        if time.process_time() - start < interval / 5:
            return


def time_call(function):
    """Return the output of one call, and its time in seconds."""
    wait_until_idle()
    start = _read_clock()
    output = function()
    return output, _read_clock() - start


@contextmanager
def substitute_time():
    """Make `time_call` count, for this block, the seconds that are appended to the yielded list.

    A peer in another process reports its own time, so that the data transfer is not counted.
    """
    global _excluded_seconds
    start, durations = time.perf_counter(), []
    yield durations
    _excluded_seconds += time.perf_counter() - start - sum(durations)


def measure_best_time(function, budget=0.5):
    """Return the minimum time of `function()` in seconds, repeating it for about `budget`."""
    return _repeat_timing(function, time_call(function)[1], budget)


def measure_peak_memory(function):
    """Return the peak growth of the resident size during `function()`, in bytes. Needs Linux."""
    clear_refs = Path("/proc/self/clear_refs")
    libc = ctypes.CDLL(None) if clear_refs.exists() else None
    if not hasattr(libc, "malloc_trim"):
        pytest.skip("peak memory is measured on Linux with glibc only")

    def read_peak_bytes():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    gc.collect()
    libc.malloc_trim(0)  # Otherwise reused free pages would not be counted.
    clear_refs.write_text("5")
    initial_bytes = read_peak_bytes()
    function()
    return read_peak_bytes() - initial_bytes


@cache
def load_dataset(name):
    """Return a data set's arrays (`X`, `y`, ...) as a shared dict, or skip the test."""
    try:
        return real_data.read_dataset(name)
    except OSError as error:
        pytest.skip(f"no {name} data: {error}")


def _read_clock():
    return time.perf_counter() - _excluded_seconds


def _time_peers(peers, first_times, budget):
    """Return each peer's time for the whole input, by label."""
    min_seconds = min(peer.extrapolate_time(first_times[name]) for name, peer in peers.items())
    times = {}
    for name, peer in peers.items():
        seconds = first_times[name]
        # For very short calls, the cold first one does not show which peer is fastest.
        is_contender = (
            peer.extrapolate_time(seconds) < MAX_CONTENDER_RATIO * min_seconds
            or seconds < MIN_ROUND_SECONDS
        )
        if is_contender and seconds < 4 * budget:
            seconds = _repeat_timing(peer.run, seconds, budget)
        label = name if peer.scale == 1 else f"{name} (scaled from 1/{peer.scale:.4g})"
        times[label] = peer.extrapolate_time(seconds)
    return times


def _plan_rounds(seconds, budget):
    """Return the round count, and the calls in a round, for a function that took `seconds`."""
    loop_count = math.ceil(MIN_ROUND_SECONDS / seconds)
    round_count = budget / max(seconds * loop_count, 0.01)
    return int(np.clip(round_count, 1 if seconds > budget else 2, MAX_ROUNDS)), loop_count


def _make_loop(function, loop_count):
    def run_loop():
        for _ in range(loop_count):
            function()

    return run_loop


def _repeat_timing(function, first_seconds, budget):
    round_count, loop_count = _plan_rounds(first_seconds, budget)
    run_loop = _make_loop(function, loop_count)
    return min(first_seconds, *(time_call(run_loop)[1] / loop_count for _ in range(round_count)))
