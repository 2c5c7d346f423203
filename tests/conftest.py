"""What every test shares: repeatable property tests, and real data sets where present."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# No deadline and no health check on speed: a test must not depend on how busy the machine is.
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def real_data():
    """`real_data(name)` gives the arrays of $PCAKERNEL_DATA/name.npz as a dict, or skips."""

    def load(name):
        directory = os.environ.get("PCAKERNEL_DATA")
        if not directory or not (path := Path(directory, f"{name}.npz")).is_file():
            pytest.skip(f"set PCAKERNEL_DATA to a directory that holds {name}.npz")
        with np.load(path) as arrays:
            return dict(arrays)

    return load
