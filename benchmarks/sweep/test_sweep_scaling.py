"""Time every estimator method as the row count grows, and through each input container.

Each method runs on as many new rows as the model has training rows. Its first call is timed, so
that a calibration on first use is included.
"""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

from harness import time_call
from pcakernel_fast import (
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
    PCAProjector,
)
from workloads import make_points

COLUMN_COUNT = 6
ROW_COUNTS = (100, 1000, 10_000, 100_000, 1_000_000)
MAX_STEP_SECONDS = 1.0  # A method that takes longer is not timed on the next row count.
CONTAINER_ROW_COUNT = 20_000
CONTAINERS = {
    "DataFrame": pd.DataFrame,
    "CSR": sparse.csr_array,
    "Dask": partial(da.from_array, chunks=(CONTAINER_ROW_COUNT // 4, -1)),
}

# For each method, its arguments as a function of the queries and their targets.
QUERIES_ONLY, WITH_TARGETS, NO_ARGUMENTS = (lambda X, y: (X,)), (lambda X, y: (X, y)), lambda *_: ()
LOCAL_METHODS = {
    "loo_predict": NO_ARGUMENTS,
    **dict.fromkeys(["predict", "neighborhood", "kneighbors"], QUERIES_ONLY),
}
METHODS = {
    PCAKernelRegressor: {
        **LOCAL_METHODS,
        **dict.fromkeys(["predict_interval", "predict_gradient", "predict_mode"], QUERIES_ONLY),
        **dict.fromkeys(["predict_cdf", "predict_pdf"], WITH_TARGETS),
        "predict_quantiles": lambda X, y: (X, [0.1, 0.5, 0.9]),
    },
    PCAKernelClassifier: {**LOCAL_METHODS, "predict_proba": QUERIES_ONLY},
    PCAKernelDensity: {
        "score_samples": QUERIES_ONLY,
        "loo_score_samples": NO_ARGUMENTS,
        "sample": lambda X, y: (len(y),),
    },
    PCAKernelOutlierDetector: dict.fromkeys(
        ["p_values", "compute_feature_contributions"], QUERIES_ONLY
    ),
    PCAProjector: dict.fromkeys(["transform", "residual"], QUERIES_ONLY),
}


def compute_statistical_bandwidth(row_count):
    return 1.5 * row_count ** (-1 / 7)


# Each model as a function of the row count.
MODELS = {
    "default regressor": lambda n: PCAKernelRegressor(),
    "regressor, statistical h": lambda n: PCAKernelRegressor(
        3, bandwidth=compute_statistical_bandwidth(n)
    ),
    "regressor, 30 neighbours": lambda n: PCAKernelRegressor(3, n_neighbors=30, degree=1),
    "default classifier": lambda n: PCAKernelClassifier(),
    "default density": lambda n: PCAKernelDensity(),
    "density, statistical h": lambda n: PCAKernelDensity(
        3, bandwidth=compute_statistical_bandwidth(n)
    ),
    "default outlier detector": lambda n: PCAKernelOutlierDetector(),
    "projector": lambda n: PCAProjector(3),
}


def time_methods(model, row_count, names, convert=np.asarray):
    """Return the seconds of `fit`, and of each method in `names`, on inputs through `convert`."""
    rows = make_points("normal", 2 * row_count, COLUMN_COUNT)
    targets = np.sin(2 * rows[:, 0]) + np.random.default_rng(1).normal(0, 0.3, len(rows))
    X, queries = map(convert, np.split(rows, 2))
    y, query_targets = np.split(targets > 0 if is_classifier(model) else targets, 2)

    def run_method(name):
        output = getattr(model, name)(*METHODS[type(model)][name](queries, query_targets))
        return dask.compute(dict(output) if isinstance(output, dict) else output)

    times = {"fit": time_call(partial(model.fit, X, y))[1]}
    return times | {name: time_call(partial(run_method, name))[1] for name in names}


def record_ratio(bench, job, case, seconds, baseline, baseline_seconds, at_most):
    ratio = seconds / baseline_seconds
    row = bench.record(job, case, ratio, "x the time", at_most=at_most, against=baseline)
    row.seconds, row.peers = seconds, {baseline: baseline_seconds}


@pytest.mark.parametrize("label", MODELS)
def test_ten_times_the_rows(bench, label):
    previous = {}
    for row_count in ROW_COUNTS:
        model = MODELS[label](row_count)
        names = [name for name in METHODS[type(model)] if previous.get(name, 0) < MAX_STEP_SECONDS]
        times = time_methods(model, row_count, names)
        for name in [name for name in times if name in previous]:
            case = f"{label}, {name}, n = {row_count:,}"
            record_ratio(bench, "Sweep: growth", case, times[name], "n / 10", previous[name], 20)
        previous |= times
        if times["fit"] > 3 * MAX_STEP_SECONDS:
            break


@pytest.mark.parametrize("label", MODELS)
def test_containers(bench, label):
    model = MODELS[label](CONTAINER_ROW_COUNT)
    names = METHODS[type(model)]
    baseline = time_methods(clone(model), CONTAINER_ROW_COUNT, names)
    for container, convert in CONTAINERS.items():
        for name, seconds in time_methods(
            clone(model), CONTAINER_ROW_COUNT, names, convert
        ).items():
            case = f"{label}, {name}, {container}"
            record_ratio(bench, "Sweep: containers", case, seconds, "ndarray", baseline[name], 5)
