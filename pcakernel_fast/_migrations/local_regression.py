"""Migrations of the stored state of the regressor and the classifier."""

from typing import Any

import numpy as np

_FORMAT_1_CLIP_MARGIN, _HOLDOUT_ROWS = 0.25, 8192


def migrate_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` in format 2, with the new parameters set to format 1's behavior."""
    is_classifier = "class_weight" in state
    parameters: dict[str, Any] = {"period": None, "clean_data": False}
    parameters |= {"calibration": None} if is_classifier else {"robust_iterations": 0}
    state |= parameters
    if "_scores_" not in state:
        return state
    scores, weights = state.pop("_scores_"), state.pop("_weights_")
    rows = {
        "scores": scores,
        "y": state.pop("_y_"),
        "weights": weights,
        "counts": None,
        "groups": state.pop("_groups_"),
        "merged": None,
        "removed": state.pop("_removed_"),
        "removed_scores": state.pop("_removed_scores_"),
    }
    # Format 1 kept no variances of X, so those within the subspace stand for them.
    variances, projector = scores.var(axis=0), state["projector_"]
    if projector is not None:
        variances = variances @ np.square(projector.components_)
    holdout_rows = np.unique(np.linspace(0, len(scores) - 1, _HOLDOUT_ROWS).astype(np.intp))
    holdout_weights = np.ones(len(holdout_rows)) if weights is None else weights[holdout_rows]
    state["regression"] = {
        "rows": rows,
        "class_count": len(state["classes_"]) if is_classifier else 0,
        "kernel": state["_kernel_"],
        "periods": None,
        "bandwidth": state["bandwidth_"],
        "n_neighbors": state["n_neighbors_"],
        "neighbor_counts": None,
        "degree": state["degree_"],
        "ridge": state["ridge_"],
        "on_empty": state.pop("_on_empty_"),
        "clip_margin": _FORMAT_1_CLIP_MARGIN if state.get("clip_") else np.inf,
        "clips_to_bounds": False,
        "column_variances": variances,
        "holdout": {"rows": holdout_rows, "weights": holdout_weights},
        "noise_embedding": None,
    }
    row_count = len(state["cv_results_"]["error"])
    state["cv_results_"] = {"metric": np.full(row_count, "euclidean"), **state["cv_results_"]}
    if is_classifier:
        state["calibration_"] = None
    return state
