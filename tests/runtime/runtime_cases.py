"""Every kind of object that the library fits, with the method calls that query it."""

import multiprocessing
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy.sparse import issparse
from sklearn.base import is_classifier

from pcakernel_fast import (
    FixedProjector,
    Kernel,
    KernelTree,
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
    PCAProjector,
)
from pcakernel_fast._engine.thread_team import get_started_team_count, stop_idle_teams

COLUMN_COUNT = 12
GRID = np.linspace(0, 1, COLUMN_COUNT) ** 2
DEADLOCK_TIMEOUT = 600

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
requires_system_allocator = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer replaces the allocator"
)


def make_data(row_count, seed=0):
    """Return rows whose variance lies in a few directions, and a smooth, noisy response."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, COLUMN_COUNT)) / np.arange(1, COLUMN_COUNT + 1) ** 1.5
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=row_count)


def fit_model(model, X, y, **options):
    """Fit `model`, on three classes derived from `y` if it is a classifier."""
    return model.fit(X, np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else y, **options)


def compute_outputs(model, rows, calls):
    """Return each method's output as a flat array. `calls` maps names to further arguments."""
    return {
        name: flatten_output(getattr(model, name)(rows, *arguments))
        for name, arguments in calls.items()
    }


def flatten_output(output):
    if issparse(output):
        output = output @ np.cos(np.arange(output.shape[1]))
    if isinstance(output, dict):
        output = tuple(output[key] for key in sorted(output))
    return np.asarray(output, dtype=float).ravel()


class Case(NamedTuple):
    """`create_model()` returns an unfitted object. It is None for trees, which have no `fit`."""

    create_model: Callable | None
    calls: dict[str, tuple]

    def fit(self, X, y, model=None):
        """Fit `model`, or a new object. A tree is always a new object."""
        if self.create_model is None:
            return KernelTree(X, np.column_stack([np.exp(y), y**2]))
        return fit_model(self.create_model() if model is None else model, X, y)

    def query(self, model, rows):
        return compute_outputs(model, rows, self.calls)


_PROJECTOR_CALLS = {"transform": (), "residual": ()}
_REGRESSOR_CALLS = {"predict": (), "predict_interval": (), "neighborhood": ()}
CASES = {
    "tree": Case(
        None,
        {
            "sum": (0.6,),
            "log_sum": (0.6,),
            "sum_grid": ([0.4, 0.6],),
            "gradient": (0.6,),
            "local_moments": (0.6,),
            "neighbor_radius": (5,),
            "nearest": (5,),
            "to_sparse": (0.4,),
        },
    ),
    "pca": Case(lambda: PCAProjector(3, whiten=True), _PROJECTOR_CALLS),
    "derivative": Case(lambda: PCAProjector(2, grid=GRID, derivative=1), _PROJECTOR_CALLS),
    "fixed": Case(lambda: FixedProjector(np.eye(2, COLUMN_COUNT)), _PROJECTOR_CALLS),
    "regressor": Case(PCAKernelRegressor, _REGRESSOR_CALLS),
    "local-linear": Case(
        lambda: PCAKernelRegressor(2, bandwidth=0.3, kernel="gaussian", degree=1, ridge=0.1),
        {**_REGRESSOR_CALLS, "predict_quantiles": ([0.1, 0.5],)},
    ),
    "classifier": Case(PCAKernelClassifier, {"predict": (), "predict_proba": ()}),
    "density": Case(
        lambda: PCAKernelDensity(2, kernel=Kernel.from_function(lambda v: (1 - v) ** 3)),
        {"score_samples": ()},
    ),
    "outliers": Case(PCAKernelOutlierDetector, {"decision_function": (), "p_values": ()}),
}
parametrize_cases = pytest.mark.parametrize("name", CASES)


def assert_outputs_equal(actual, expected, tolerance=0.0):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, tolerance, tolerance, err_msg=name)


def count_started_teams(call):
    """Return how many teams of engine threads `call` starts, when none is idle."""
    stop_idle_teams()
    initial_count = get_started_team_count()
    call()
    return get_started_team_count() - initial_count


def run_script(source, **variables):
    """Run `source` in a new interpreter with these environment variables, and return its stdout."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    process = subprocess.run(
        [sys.executable, "-P", "-c", source],
        env={**os.environ, "PYTHONPATH": path, **variables},
        capture_output=True,
        text=True,
        timeout=DEADLOCK_TIMEOUT,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_in_subprocess(function, *arguments, **variables):
    """Call a test module's function in a new interpreter."""
    source = f"import {function.__module__} as module; module.{function.__name__}(*{arguments!r})"
    return run_script(source, **variables)


def assert_passes_in_fork(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(DEADLOCK_TIMEOUT / 2)
    child.kill()
    assert child.exitcode == 0
