"""The objects that are stored as sample pickles for each format, by tools/store_samples.py."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
lazy import pandas as pd

from pcakernel_fast import (
    FixedProjector,
    KernelTree,
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
    PCAProjector,
)
from runtime_cases import CASES, COLUMN_COUNT, GRID, compute_outputs, fit_model, make_data

X, y = make_data(60)
QUERIES = make_data(3, seed=1)[0]
WEIGHTS = {"sample_weight": np.arange(len(X)) % 4 / 2}
GROUPS = {"groups": np.arange(len(X)) // 3}
# These calibrate on first use, from the stored rows, so a later release may improve them.
RECOMPUTED_METHODS = {"predict_interval", "predict_quantiles"}

PREDICT, PROBABILITIES = {"predict": ()}, {"predict": (), "predict_proba": ()}
SCORE, TRANSFORM = {"score_samples": ()}, {"transform": (), "residual": ()}
P_VALUES = {"decision_function": (), "p_values": ()}


def make_frame(rows):
    return pd.DataFrame(rows, columns=[f"x{index}" for index in range(COLUMN_COUNT)])


def select_two_columns(rows):
    return rows[:, :2]


def remove_entries(rows):
    return np.where(np.arange(rows.size).reshape(rows.shape) % 17 == 5, np.nan, rows)


@dataclass
class Sample:
    """An object to store. `create_model` returns an unfitted estimator, or a finished tree."""

    create_model: Callable
    calls: dict[str, tuple]
    fit_options: dict = field(default_factory=dict)
    convert_input: Callable = np.asarray
    is_explicit: bool = False  # It runs no search, so a refit reproduces the recorded outputs.
    is_stored_fitted: bool = True
    first_format: int = 1

    def fit(self, model):
        if isinstance(model, KernelTree):
            return model
        return fit_model(model, self.convert_input(X), y, **self.fit_options)

    def query(self, model):
        calls = {name: rest for name, rest in self.calls.items() if name not in RECOMPUTED_METHODS}
        return compute_outputs(model, self.convert_input(QUERIES), calls)

    def serialize(self):
        """Return a pickle of the object and of the outputs that it gives once fitted."""
        fitted = self.fit(self.create_model())
        model = fitted if self.is_stored_fitted else self.create_model()
        return pickle.dumps({"model": model, "answers": self.query(fitted)}, protocol=4)


def get_sample_path(name, format_version):
    return Path(__file__).parent / "samples" / f"format-{format_version}" / f"{name}.pickle"


_FORMAT_1_SAMPLES = {
    **{
        name: Sample(
            case.create_model or (lambda case=case: case.fit(X, y)),
            case.calls,
            is_explicit=name in ("pca", "derivative", "fixed", "local-linear"),
        )
        for name, case in CASES.items()
    },
    "pca-weights": Sample(lambda: PCAProjector(0.9), TRANSFORM, WEIGHTS, is_explicit=True),
    "pca-set-output": Sample(
        lambda: PCAProjector(2).set_output(transform="pandas"),
        TRANSFORM,
        convert_input=make_frame,
        is_explicit=True,
    ),
    "regressor-weights": Sample(PCAKernelRegressor, PREDICT, WEIGHTS),
    "regressor-groups": Sample(PCAKernelRegressor, PREDICT, GROUPS),
    "regressor-frame": Sample(PCAKernelRegressor, PREDICT, convert_input=make_frame),
    "regressor-unprojected": Sample(
        lambda: PCAKernelRegressor(None, n_neighbors=9, degree=0), PREDICT, is_explicit=True
    ),
    "regressor-derivative": Sample(
        lambda: PCAKernelRegressor(projector=PCAProjector(grid=GRID, derivative=1)), PREDICT
    ),
    "classifier-weights": Sample(
        lambda: PCAKernelClassifier(2, bandwidth=1.5, class_weight="balanced"),
        PROBABILITIES,
        WEIGHTS,
        make_frame,
        is_explicit=True,
    ),
    "density-default": Sample(PCAKernelDensity, SCORE, WEIGHTS, make_frame),
    "density-unprojected": Sample(
        lambda: PCAKernelDensity(None, bandwidth="normal_reference"),
        SCORE,
        convert_input=select_two_columns,
        is_explicit=True,
    ),
    "outliers-unprojected": Sample(
        lambda: PCAKernelOutlierDetector(None), P_VALUES, WEIGHTS, make_frame
    ),
    **{
        f"{name}-unfitted": Sample(create_model, calls, is_explicit=True, is_stored_fitted=False)
        for name, create_model, calls in [
            ("pca", lambda: PCAProjector(3, grid=GRID), TRANSFORM),
            ("fixed", lambda: FixedProjector(np.eye(2, COLUMN_COUNT)), TRANSFORM),
            ("regressor", lambda: PCAKernelRegressor(2, bandwidth=1.0), PREDICT),
            ("classifier", lambda: PCAKernelClassifier(2, bandwidth=1.0), PROBABILITIES),
            ("density", lambda: PCAKernelDensity(2, bandwidth=1.0), SCORE),
        ]
    },
}
_FORMAT_2_SAMPLES = {
    "tree-periodic": Sample(
        lambda: KernelTree(X[:, :2], y, period=[1.5, np.inf], point_bandwidths=1 + X[:, 2] ** 2),
        {"sum": (0.6,)},
        convert_input=select_two_columns,
    ),
    "pca-snv": Sample(lambda: PCAProjector(2, normalize="snv"), TRANSFORM, is_explicit=True),
    "regressor-learned": Sample(
        lambda: PCAKernelRegressor(metric="learned"), {"predict": (), "predict_gradient": ()}
    ),
    "regressor-missing": Sample(PCAKernelRegressor, PREDICT, convert_input=remove_entries),
    "regressor-robust": Sample(
        lambda: PCAKernelRegressor(2, n_neighbors=30, degree=2, robust_iterations=2), PREDICT
    ),
    "density-bounded": Sample(
        lambda: PCAKernelDensity(None, bounds=(-4, 4), adaptive=True),
        SCORE,
        convert_input=select_two_columns,
    ),
}
for _sample in _FORMAT_2_SAMPLES.values():
    _sample.first_format = 2
SAMPLES = _FORMAT_1_SAMPLES | _FORMAT_2_SAMPLES
