"""Gaussian kernel sums by two nonuniform FFTs: the peer of the demo and of the benchmarks."""

import finufft
import numpy as np


def plan_axes(points, queries, h, tolerance):
    """Yield each axis' centre, frequency step and highest mode: the least that meet `tolerance`."""
    cutoff = np.sqrt(-2 * np.log(tolerance))
    for x, q in zip(points.T, queries.T, strict=True):
        low, high = min(x.min(), q.min()), max(x.max(), q.max())
        frequency_step = 2 * np.pi / (high - low + cutoff * h)
        yield (low + high) / 2, frequency_step, int(np.ceil(cutoff / (h * frequency_step)))


def sum_with_finufft(points, queries, h, tolerance, **options):
    """A type 1 transform, the kernel's spectrum, and a type 2 transform.

    `tolerance` is relative to the largest sum. `options` are passed to FINUFFT.
    """
    point_axes, query_axes, spectrum = [], [], np.ones(())
    for axis, (centre, step, max_mode) in enumerate(plan_axes(points, queries, h, tolerance)):
        point_axes.append((points[:, axis] - centre) * step)
        query_axes.append((queries[:, axis] - centre) * step)
        frequencies = np.arange(-max_mode, max_mode + 1) * (h * step)
        factors = np.exp(-(frequencies**2) / 2) * (h * step / np.sqrt(2 * np.pi))
        spectrum = np.multiply.outer(spectrum, factors)
    forward = finufft.Plan(1, spectrum.shape, eps=tolerance, isign=-1, **options)
    forward.setpts(*point_axes)
    modes = forward.execute(np.ones(len(points), complex))
    modes *= spectrum
    backward = finufft.Plan(2, spectrum.shape, eps=tolerance, isign=1, **options)
    backward.setpts(*query_axes)
    return backward.execute(modes).real
