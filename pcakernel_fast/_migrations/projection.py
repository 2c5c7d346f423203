"""Migrations of the stored state of projectors."""

from typing import Any


def migrate_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` in format 2."""
    if "whiten" in state:  # A PCAProjector.
        state |= {"normalize": None, "metric": None, "summary": state.pop("_summary", None)}
    if "components_" in state:
        features = state.pop("_features", None)
        state["subspace"] = {
            "mean": state.pop("mean_"),
            "components": state.pop("components_"),
            "analysis": state.pop("_analysis"),
            "score_units": state.pop("_units"),
            "column_weights": state.pop("_quadrature"),
            "features": features,
            "feature_axes": state.pop("_feature_axes", None),
            "is_derivative": features is not None,
            "is_normalized": False,
        }
        state["imputer"] = None
    return state
