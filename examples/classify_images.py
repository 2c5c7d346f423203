"""Classify handwritten digits, and separate the low-confidence predictions.

python examples/classify_images.py [plots.png]
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
lazy from matplotlib.figure import Figure

from pcakernel_fast import PCAKernelClassifier, PCAProjector
lazy from pcakernel_fast import plot


def main(image_path=None):
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)

    # Each row is an 8 x 8 image. With a grid for each axis, distances are those between images as
    # functions, and the components are drawn as images.
    pixels = np.arange(8)
    model = PCAKernelClassifier(projector=PCAProjector(grid=(pixels, pixels))).fit(X, y)
    print(f"Chosen: {model.n_components_} components")
    print(f"Leave-one-out accuracy on the training images: {np.mean(model.loo_predict() == y):.1%}")

    is_correct = model.predict(X_new) == y_new
    is_confident = model.predict_proba(X_new).max(axis=1) >= 0.8
    accuracy = is_correct[is_confident].mean()
    print(f"Accuracy on new images: {is_correct.mean():.1%}")
    print(f"On the {is_confident.mean():.0%} with a probability of 0.8 or more: {accuracy:.1%}")

    if image_path:
        save_plots(model, PCAKernelClassifier(2).fit(X, y), image_path)
    return is_correct, is_confident


def save_plots(model, planar_model, image_path):
    figure = Figure(figsize=(9.6, 7.2), layout="constrained")
    axes = figure.subplots(2, 2).ravel()
    plot.plot_scree(model, ax=axes[0])
    plot.plot_components(model, max_components=9, ax=axes[1])
    plot.plot_search(model, ax=axes[2])
    plot.plot_prediction(planar_model, ax=axes[3]).set_title("A model with only two components")
    figure.savefig(image_path, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:2])
