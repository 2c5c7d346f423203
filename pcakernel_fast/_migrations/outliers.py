"""Migrations of the stored state of `PCAKernelOutlierDetector`."""

from typing import Any


def migrate_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` in format 2. It has no table of training rows, which score as new rows."""
    if "_neighborhoods_" not in state:
        return state
    names = "tree", "weights", "log_sizes", "median_size", "n_neighbors"
    state["model"] = {
        "reference": dict(zip(names, state.pop("_neighborhoods_"), strict=True)),
        "kernel": state["_kernel_"],
        "residual_gain": state.pop("_gain_"),
        "edges": state.pop("_edges_"),
        "levels": state.pop("_levels_"),
        "table": None,
    }
    del state["_training_offset_"]
    return state
