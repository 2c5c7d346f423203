"""The format version of stored objects, and the migration from each format to the next.

An object's `__getstate__` lists its state explicitly, as arrays, plain values and public classes.
`__setstate__` sees only the current format. A migration is a function from dict to dict that
imports no class of this package, so renaming a private attribute never changes it.
"""

from collections.abc import Callable, Iterable
from typing import Any

from pcakernel_fast._migrations import density, local_regression, outliers, projection, sums

type State = dict[str, Any]

FORMAT = 2

# For each kind of object, entry i converts format i + 1 to format i + 2.
_MIGRATIONS: dict[str, list[Callable[[State], State]]] = {
    "kernel": [dict],
    "tree": [sums.migrate_from_format_1],
    "projector": [projection.migrate_from_format_1],
    "local_regression": [local_regression.migrate_from_format_1],
    "density": [density.migrate_from_format_1],
    "outliers": [outliers.migrate_from_format_1],
}


def select_attributes(instance: object, names: Iterable[str]) -> State:
    """Return the attributes among `names` that `instance` has set."""
    attributes = vars(instance)
    return {name: attributes[name] for name in names if name in attributes}


def add_format_version(state: State) -> State:
    """Return `state` with the current format version."""
    return {**state, "_format": FORMAT}


def migrate_state(state: State, kind: str) -> State:
    """Return the stored `state` of an object of this `kind` in the current format."""
    state = dict(state)
    version = state.pop("_format")
    if version > FORMAT:
        raise ValueError(
            f"this object was stored in format {version}, and this release of pcakernel_fast reads "
            f"formats up to {FORMAT}: upgrade pcakernel_fast to open it"
        )
    for migrate in _MIGRATIONS[kind][version - 1 :]:
        state = migrate(state)
    return state
