"""Migrations of the stored state of `PCAKernelDensity`."""

from typing import Any

import numpy as np


def migrate_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` in format 2."""
    state = state | {"adaptive": False, "bounds": None, "period": None}
    if (tree := state.pop("_tree_", None)) is None:
        return state
    del state["_log_volume_"], state["_log_weight_"]
    model = {
        "points": tree.points,
        "components": (np.arange(tree.n_points), tree.weights, None),
        "coordinates": (np.zeros(tree.dim), np.ones(tree.dim)),
        "domain": None,
        "kernel": state.pop("_kernel_"),
        "rtol": state.pop("_rtol_"),
        "n_threads": state["n_threads"],
        "bandwidth": state["bandwidth_"],
        "groups": state.pop("_groups_"),
        "removed": (state.pop("_removed_"), state.pop("_removed_scores_")),
    }
    uses_columns = state["projector_"] is None
    return state | {
        "model": model,
        "adaptive_": 0.0,
        "_uses_columns_": uses_columns,
        "_plot_rows_": None,
    }
