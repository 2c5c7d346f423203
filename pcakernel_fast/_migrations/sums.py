"""Migrations of the stored state of `KernelTree`."""

from typing import Any


def migrate_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` in format 2."""
    return state | {"point_bandwidths": None, "period": None}
