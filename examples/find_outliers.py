"""Flag anomalous curves: some of excessive magnitude, and some of a new shape."""

import numpy as np

from pcakernel_fast import PCAKernelOutlierDetector, PCAProjector
from pcakernel_fast.datasets import make_curves


def main():
    data = make_curves(3000, grid=100, random_state=0)
    train, new = data.X[:2000], data.X[2000:]
    detector = PCAKernelOutlierDetector(contamination=0.02, projector=PCAProjector(grid=data.grid))
    detector.fit(train)

    batches = {
        "ordinary": new,
        # These stay in the principal subspace, far from their neighbours.
        "three times as large": 3 * new,
        # These keep nearly the same scores. Only their distance to the subspace identifies them.
        "with a ripple": new + 0.5 * np.sin(60 * np.pi * data.grid),
    }
    flagged = {}
    for name, curves in batches.items():
        flagged[name] = np.mean(detector.predict(curves) == -1)
        p_value = np.median(detector.p_values(curves))
        print(f"{name:<22}{flagged[name]:7.1%} flagged, median p-value {p_value:.4f}")
    return flagged


if __name__ == "__main__":
    main()
