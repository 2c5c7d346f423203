"""Random generators: the caller's `random_state`, and the library's own fixed streams."""

from typing import Any

import numpy as np
lazy from sklearn.utils import check_random_state

Seed = int | np.random.Generator | np.random.RandomState | None


def random_generator(random_state: Any) -> np.random.Generator:
    """Return a `Generator`, given one or anything that scikit-learn takes as `random_state`."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    try:
        legacy = check_random_state(random_state)
    except ValueError as error:
        raise ValueError(f"random_state is not valid: {error}") from None
    return np.random.default_rng(legacy.randint(2**32, size=4, dtype=np.uint32))


def make_internal_generator(purpose: str) -> np.random.Generator:
    """Return a fixed stream for `purpose`, independent of every stream that users seed.

    Data drawn from the same stream would be correlated with the rows that it samples.
    """
    return np.random.default_rng(list(f"pcakernel_fast:{purpose}".encode()))
