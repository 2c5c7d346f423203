"""Draw SciPy's default density beside ours, for skewed, bounded and two-column data."""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from pcakernel_fast import PCAKernelDensity


def draw_curves(axes, law, grid, label, **parameters):
    """Draw both estimates of `law`, and return the total variation distance of each from it."""
    values = law.rvs(2000, random_state=0)
    density = PCAKernelDensity(**parameters).fit(values[:, None])
    curves = {
        "SciPy gaussian_kde": stats.gaussian_kde(values)(grid),
        "PCAKernelDensity": density.pdf(grid[:, None]),
    }
    axes.fill_between(grid, law.pdf(grid), color="0.88", label="True density")
    for name, curve in curves.items():
        axes.plot(grid, curve, label=name)
    axes.set(xlabel=label, ylabel="Density", ylim=(0, None))
    return [np.trapezoid(np.abs(curve - law.pdf(grid)), grid) / 2 for curve in curves.values()]


def draw_maps(scipy_axes, our_axes):
    """Draw both estimates for five clusters of map coordinates."""
    rng = np.random.default_rng(0)
    centers = np.array([[11.0, 56.0], [12.5, 57.5], [15.5, 58.5], [14.0, 60.5], [17.0, 61.5]])
    X = centers[rng.integers(5, size=2000)] + rng.normal(0, [0.25, 0.15], (2000, 2))
    longitudes, latitudes = np.meshgrid(np.linspace(9, 19, 200), np.linspace(54.5, 63, 200))
    grid = np.c_[longitudes.ravel(), latitudes.ravel()]
    for axes, title, values, colors in (
        (scipy_axes, "SciPy gaussian_kde", stats.gaussian_kde(X.T)(grid.T), "C0"),
        (our_axes, "PCAKernelDensity()", PCAKernelDensity().fit(X).pdf(grid), "C1"),
    ):
        axes.scatter(*X.T, s=2, color="0.75", linewidths=0)
        levels = values.max() * np.array([0.03, 0.2, 0.6])
        axes.contour(longitudes, latitudes, values.reshape(200, 200), levels, colors=colors)
        axes.set(title=title, xlabel="Longitude (°E)", ylabel="Latitude (°N)")


def main(path="density.png"):
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    (skewed, bounded), maps = figure.subplots(2, 2)
    incomes, waits = stats.lognorm(1.2, scale=30), stats.expon(scale=5)
    distances = [
        draw_curves(skewed, incomes, np.linspace(-30, 200, 500), "Income (thousands)"),
        draw_curves(bounded, waits, np.linspace(-4, 20, 500), "Wait (minutes)", bounds=(0, np.inf)),
    ]
    skewed.set_title("Skewed: the defaults")
    bounded.set_title("Bounded: bounds=(0, np.inf)")
    skewed.legend(frameon=False)
    draw_maps(*maps)
    figure.savefig(path, dpi=90)
    for name, (theirs, ours) in zip(("Incomes", "Waits"), distances, strict=True):
        print(f"{name}: total variation distance {ours:.3f}, and {theirs:.3f} for SciPy")
    print(f"Saved {path}")
    return distances


if __name__ == "__main__":
    main(*sys.argv[1:])
