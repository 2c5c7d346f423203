"""Predict a concentration from spectra, with a second derivative and prediction intervals."""

import numpy as np
from sklearn.model_selection import train_test_split

from pcakernel_fast import PCAKernelRegressor, PCAProjector
from pcakernel_fast.datasets import make_spectra


def main():
    data = make_spectra(1200, random_state=0)
    X, X_new, y, y_new = train_test_split(data.X, data.y, train_size=200, random_state=0)

    # The baselines vary more than the peaks, so they decide which raw spectra are near each other.
    # A second derivative removes them.
    errors = {}
    for derivative in (0, 2):
        projector = PCAProjector(grid=data.grid, derivative=derivative)
        model = PCAKernelRegressor(projector=projector).fit(X, y)
        errors[derivative] = np.sqrt(np.mean((model.predict(X_new) - y_new) ** 2))
        print(
            f"Derivative {derivative}: {model.n_components_} components, "
            f"root mean squared error {errors[derivative]:.3f} (the noise alone gives 0.100)"
        )

    lower, upper = model.predict_interval(X_new, coverage=0.9)
    coverage = np.mean((lower <= y_new) & (y_new <= upper))
    print(f"90% intervals hold {coverage:.1%} of new responses. The first three:")
    for low, high, observed in zip(lower[:3], upper[:3], y_new[:3], strict=True):
        print(f"  {low:.2f} to {high:.2f}, observed {observed:.2f}")
    return errors, coverage


if __name__ == "__main__":
    main()
