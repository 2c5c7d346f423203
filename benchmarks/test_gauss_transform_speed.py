"""Gaussian sums at statistical bandwidths, beside FINUFFT and KDEpy. Set-up is included."""

import math
from functools import cache, partial

import numpy as np
import pytest
from KDEpy import FFTKDE

from finufft_sum import plan_axes, sum_with_finufft
from harness import THREADS, Peer, measure_best_time, measure_peak_memory
from pcakernel_fast import KernelTree

ROW_COUNT = 1_000_000
RTOL = 1e-10
# FINUFFT's grid spans the extreme points. With more modes it needs more than about 8 GB.
MAX_FINUFFT_MODES = 5e7
# Its defaults, and other settings that can be faster. The fastest one counts.
FINUFFT_OPTIONS = {
    "FINUFFT": {},
    "FINUFFT, unsorted": {"spread_sort": 0},
    "FINUFFT, upsampfac 1.5": {"upsampfac": 1.5},
}
KINDS = ["normal", "clusters"]


@cache
def make_workload(kind, dim, count=ROW_COUNT):
    """Return points and queries of unit variance, and the bandwidth count^(-1 / (dim + 4))."""
    rng = np.random.default_rng(0)
    if kind == "normal":
        rows = rng.normal(size=(2 * count, dim))
    else:
        centres = 3 * rng.normal(size=(10, dim))
        rows = centres[rng.integers(10, size=2 * count)] + rng.standard_t(5, (2 * count, dim)) / 2
    return *np.split((rows - rows.mean(axis=0)) / rows.std(axis=0), 2), count ** (-1 / (dim + 4))


def compute_sums(points, queries, h, rtol=RTOL):
    return KernelTree(points, n_threads=THREADS).sum(queries, h, kernel="gaussian", rtol=rtol)


def sum_with_kdepy(points, grid, h):
    """Linear binning and an FFT convolution, on an equidistant grid that contains the points."""
    density = FFTKDE(kernel="gaussian", bw=h).fit(points).evaluate(grid)
    return density * (len(points) * (np.sqrt(2 * np.pi) * h) ** points.shape[1])


def make_check(tolerance):
    """Return a check relative to the largest sum, which is all that the peers promise."""
    return lambda ours, peer: np.testing.assert_allclose(peer, ours, 0, tolerance * ours.max())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_against_finufft(bench, dim, kind):
    workload = make_workload(kind, dim)
    if math.prod(2 * max_mode for *_, max_mode in plan_axes(*workload, RTOL)) > MAX_FINUFFT_MODES:
        pytest.skip("FINUFFT's grid does not fit in memory")
    peers = {
        name: Peer(partial(sum_with_finufft, *workload, RTOL, nthreads=THREADS, **options))
        for name, options in FINUFFT_OPTIONS.items()
        if dim < 3 or "spread_sort" not in options  # Its documentation warns of that case.
    }
    ours, case = partial(compute_sums, *workload), f"{kind}, D = {dim}"
    bench.compare("Gaussian, 1e6 x 1e6", case, ours, peers, check=make_check(10 * RTOL), at_least=2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dim", "side", "target"), [(1, 1024, 1), (2, 256, 2)])
def test_against_kdepy(bench, dim, side, target, kind):
    points, _, h = make_workload(kind, dim)
    axes = np.linspace(points.min(axis=0) - h, points.max(axis=0) + h, side).T
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, dim)
    ours, peer = (partial(function, points, grid, h) for function in (compute_sums, sum_with_kdepy))
    job, case = "Gaussian on a grid", f"{kind}, {side}^{dim} queries"
    bench.compare(job, case, ours, {"KDEpy": peer}, check=make_check(0.1), at_least=target)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_growth(bench, dim, kind):
    small, large = (
        partial(compute_sums, *make_workload(kind, dim, count))
        for count in (ROW_COUNT // 10, ROW_COUNT)
    )
    job, case = "Gaussian, 10x the rows", f"{kind}, D = {dim}"
    bench.record(
        job, case, measure_best_time(large) / measure_best_time(small), "x the time", at_most=14
    )
    memory_ratio = measure_peak_memory(large) / measure_peak_memory(small)
    bench.record(job, case, memory_ratio, "x the memory", at_most=11)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_looser_rtol(bench, dim):
    strict = partial(compute_sums, *make_workload("normal", dim))
    loose, job = partial(strict, rtol=1e-4), "Gaussian at rtol 1e-4"
    peers = {"ours at 1e-10": strict}
    bench.compare(job, f"D = {dim}", loose, peers, check=make_check(1e-4), at_least=1)
