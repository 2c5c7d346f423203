"""Seeded regression problems with the defects of real tables.

Each generator takes `(rng, row_count, is_training)`. Test rows come from the same distribution,
without the defects that belong to data collection.
"""

from typing import NamedTuple

import numpy as np
from scipy import signal, special


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    region_index: np.ndarray  # coverage is reported within its quartiles
    positive_probabilities: np.ndarray | None = None  # P(y > 0 | X), where it is known

    def take(self, rows):
        return Problem(*(None if field is None else field[rows] for field in self))


def add_targets(X, noise, deviations=0.5, region_index=None):
    means = np.sin(2 * X[:, 0]) + X[:, 1]
    region_index = X[:, 0] if region_index is None else region_index
    with np.errstate(divide="ignore"):
        probabilities = special.ndtr(means / deviations)
    return Problem(X, means + deviations * noise, region_index.copy(), probabilities)


def make_inputs(rng, row_count):
    return rng.normal(size=(row_count, 6)) * 0.7 ** np.arange(6)


def make_series(rng, shape):
    return signal.lfilter([0.31], [1, -0.95], rng.normal(size=(shape[0] + 200, shape[1])), 0)[200:]


def make_clean(rng, row_count, is_training):
    return add_targets(make_inputs(rng, row_count), rng.normal(size=row_count))


def make_repeated_scans(rng, row_count, is_training):
    problem = make_clean(rng, row_count, is_training)
    if is_training:
        problem = problem.take(rng.permutation(row_count) // 4)
        problem.X[:] += 1e-3 * rng.normal(size=problem.X.shape)
    return problem


def make_float32_copies(rng, row_count, is_training):
    problem = make_clean(rng, row_count, is_training)
    if is_training:
        problem = problem.take(np.arange(row_count) % (row_count // 2))
        problem.X[row_count // 2 :] = problem.X[row_count // 2 :].astype(np.float32)
    return problem


def make_sensor_log(rng, row_count, is_training):
    series = make_series(rng, (row_count * (1 if is_training else 5), 7))
    series = series if is_training else series[::5]
    return add_targets(series[:, :6], series[:, 6])


def make_sliding_windows(rng, row_count, is_training):
    series = make_series(rng, (row_count + 11, 2))
    X = np.lib.stride_tricks.sliding_window_view(series[:, 0], 12).copy()
    return add_targets(X, series[11:, 1])


def make_sorted(rng, row_count, is_training):
    problem = make_clean(rng, row_count, is_training)
    return problem.take(np.argsort(problem.X[:, 0]))


def make_tight_clusters(rng, row_count, is_training):
    centers = make_inputs(np.random.default_rng(7), 30)
    X = centers[rng.integers(30, size=row_count)] + 1e-3 * rng.normal(size=(row_count, 6))
    return add_targets(X, rng.normal(size=row_count))


def make_missing_cells(rng, row_count, is_training):
    problem = make_clean(rng, row_count, is_training)
    is_missing = rng.random(problem.X.shape) < 0.05
    problem.X[is_missing] = np.nan
    return Problem(problem.X, problem.y, is_missing[:, :2].any(axis=1))


def make_missing_value_code(rng, row_count, is_training):
    problem = make_clean(rng, row_count, is_training)
    problem.X[is_training & (rng.random(problem.X.shape) < 0.02)] = 1e30
    return problem


def make_mistyped_target(rng, row_count, is_training):
    problem = make_clean(rng, row_count, is_training)
    problem.y[: int(is_training)] = 9999
    return problem


def make_varying_noise(rng, row_count, is_training):
    X = make_inputs(rng, row_count)
    return add_targets(X, rng.normal(size=row_count), 0.4 * np.exp(2 * X[:, 3]), X[:, 3])


def make_partly_zero_noise(rng, row_count, is_training):
    X = make_inputs(rng, row_count)[:, :2]
    return add_targets(X, rng.normal(size=row_count), 1.0 * (X[:, 0] > 0))


def make_off_subspace(rng, row_count, is_training):
    """Test rows leave the plane of the training rows, in directions on which y depends."""
    distances = np.full(row_count, 0.01) if is_training else rng.choice([0.01, 0.3], row_count)
    X = np.c_[make_inputs(rng, row_count)[:, :2], rng.normal(size=(row_count, 18))]
    X[:, 2:] *= distances[:, None]
    y = add_targets(X, rng.normal(size=row_count), 0.2).y + X[:, 2:].sum(axis=1) / 2
    return Problem(X, y, distances)


def make_one_hot(rng, row_count, is_training):
    first, second = rng.integers(8, size=(2, row_count))
    means, deviations = first / 2 - second % 4, 0.2 * (1 + first % 4)
    y = means + deviations * rng.normal(size=row_count)
    X = np.c_[np.eye(8)[first], np.eye(8)[second]]
    return Problem(X, y, deviations, special.ndtr(means / deviations))


def make_wide(rng, row_count, is_training):
    factors = rng.normal(size=(row_count, 3))
    loadings = np.random.default_rng(7).normal(0, 0.3, (3, 500))
    X = factors @ loadings + rng.normal(size=(row_count, 500))
    return Problem(X, factors[:, 0] + 0.3 * rng.normal(size=row_count), factors[:, 1])


def make_counts(rng, row_count, is_training):
    X = make_inputs(rng, row_count)
    return Problem(X, rng.poisson(np.exp(X[:, 0])), X[:, 0], -np.expm1(-np.exp(X[:, 0])))


def make_percentages(rng, row_count, is_training):
    X = make_inputs(rng, row_count)
    return Problem(X, 5 * rng.binomial(20, special.expit(2 * X[:, 0] + X[:, 1])), X[:, 0])


def make_rainfall(rng, row_count, is_training):
    problem = make_clean(rng, row_count, is_training)
    return problem._replace(y=np.maximum(problem.y, 0) ** 2)


# The generator and the number of training rows.
PROBLEMS = {
    "clean": (make_clean, 2000),
    "repeated scans": (make_repeated_scans, 2000),
    "float32 copies": (make_float32_copies, 2000),
    "sensor log": (make_sensor_log, 3000),
    "sliding windows": (make_sliding_windows, 3000),
    "sorted rows": (make_sorted, 2000),
    "tight clusters": (make_tight_clusters, 2000),
    "missing cells": (make_missing_cells, 2000),
    "missing-value code": (make_missing_value_code, 2000),
    "mistyped target": (make_mistyped_target, 2000),
    "varying noise": (make_varying_noise, 2000),
    "partly zero noise": (make_partly_zero_noise, 2000),
    "off the subspace": (make_off_subspace, 2000),
    "one-hot inputs": (make_one_hot, 2000),
    "40 rows": (make_clean, 40),
    "100 rows, 500 columns": (make_wide, 100),
    "counts": (make_counts, 2000),
    "percentages": (make_percentages, 2000),
    "rainfall": (make_rainfall, 2000),
}
