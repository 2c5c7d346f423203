"""Simulated regression data, and a model's error and coverage on new rows."""

import numpy as np


def make_sample(row_count, seed=0, noise=0.3):
    """Return 6 columns of unequal variance, and a y that depends on the first two."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 6)) * [3, 2, 1, 0.8, 0.6, 0.5]
    return X, np.sin(X[:, 0]) + 0.3 * X[:, 1] + noise * rng.normal(size=row_count)


def compute_error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X, coverage=0.9)
    return np.mean((lower <= y) & (y <= upper))
