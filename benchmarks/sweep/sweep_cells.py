"""Definitions shared by the sweeps. A cell is a base case with a few parameters changed."""

import numpy as np
import pandas as pd

BUDGET = 0.04  # Seconds of repeats for each side of a cell.
KINDS = ["clustered", "duplicated", "heavy-tailed", "lattice"]
FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "int32": lambda X: X.astype(np.int32),
    "Fortran order": np.asfortranarray,
    "DataFrame": pd.DataFrame,
    "list": np.ndarray.tolist,
}


def format_label(cell):
    return (
        ", ".join(v if isinstance(v, str) else f"{k} = {v:,}" for k, v in cell.items())
        or "base case"
    )


class SweepCell:
    label: str

    def compare(self, bench, job, ours, peers, check=None, at_most=None):
        target = {"at_most": at_most} if at_most else {"at_least": 1}
        bench.compare(
            f"Sweep: {job}", self.label, ours, peers, check=check, budget=BUDGET, **target
        )
