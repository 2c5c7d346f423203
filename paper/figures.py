"""The figures. Each takes the runs of every experiment by name, and returns a figure.

Markers are measurements, with bars of two standard errors, and thin lines are predictions.
"""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from summaries import compute_mean, compute_ratio
from tables import TASKS


def save_figure(figure, path):
    """Write a PNG with a palette, which takes a third of the bytes."""
    figure.savefig(path, dpi=100)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)


def create_panels(*titles):
    figure = Figure(figsize=(9.6, 3.7), layout="constrained")
    axes = figure.subplots(1, len(titles))
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize=11)
        ax.set(xscale="log", yscale="log", xlabel="n")
        ax.grid(color="0.92")
    return figure, axes


def plot_measurement(ax, x, measured, colour, label, marker="o", **style):
    style = {"linestyle": "none", "markersize": 5, **style}
    ax.errorbar(x, measured.value, 2 * measured.error, color=colour, marker=marker, **style)
    ax.plot([], [], color=colour, marker=marker, label=label, **style)


def plot_power_law(ax, x, last, exponent, colour, label=None):
    """Draw a predicted slope through the last measurement."""
    ax.plot(x, last * (x / x[-1]) ** exponent, color=colour, linewidth=0.8, label=label)


def add_legends(figure):
    for ax in figure.axes:
        ax.legend(fontsize=9)
    return figure


def assign_colours(runs):
    return zip(runs, ("C0", "C1"), strict=True)


def plot_projector(results):
    figure, (left, right) = create_panels(
        "1. The eigenvalues separate", "2. The projector converges"
    )
    left.set(xscale="linear", ylabel="chance of crossing the gap's middle")
    for run, colour in assign_colours(results["separation"]):
        chance, n = compute_mean(run["crossed"]), run["n"]
        plot_measurement(left, n, chance, colour, f"D = {run['dim']}")
        curve = chance.value[0] * np.exp(-run["rate"] * (n - n[0])) * np.sqrt(n[0] / n)
        left.plot(n, curve, color=colour, linewidth=0.8, label="exp(-nI) / √n, scaled")
    right.set_ylabel("squared Hilbert-Schmidt error")
    for run, colour in assign_colours(results["convergence"]):
        n, constant = run["n"], run["projector_constant"]
        plot_measurement(
            right, n, compute_mean(run["hilbert_schmidt"]), colour, f"D = {run['dim']}"
        )
        plot_power_law(right, n, constant / n[-1], -1, colour, f"first order: {constant:.1f} / n")
    return add_legends(figure)


def plot_sums(results):
    figure, (left, right) = create_panels(
        "3. S / (M₁ n F) tends to 1", "4. Ŝ / S and Ẑ / Z tend to 1"
    )
    for run, colour in assign_colours(results["convergence"]):
        n, dim = run["n"], run["dim"]
        mass, s, z = (
            compute_mean(run[f"{name}_deviation"]).take_root() for name in ("mass", "S", "Z")
        )
        plot_measurement(left, n, mass, colour, f"D = {dim}")
        plot_power_law(left, n, mass.value[-1], -2 / (4 + dim), colour, f"slope -2/{4 + dim}")
        plot_measurement(right, n, s, colour, f"S, D = {dim}")
        plot_measurement(right, n, z, colour, f"Z, D = {dim}", "s", markersize=9, fillstyle="none")
    plot_power_law(right, n, s.value[-1], -0.5, "0.3", "slope -1/2")
    for ax in (left, right):
        ax.set_ylabel("root mean squared distance from 1")
    left.set_yticks([0.02, 0.05, 0.1, 0.2, 0.4], ["0.02", "0.05", "0.1", "0.2", "0.4"])
    left.minorticks_off()
    return add_legends(figure)


def plot_negligible(results):
    figure, axes = create_panels(
        *(f"5. The cost of estimating the projector: {task}" for task in TASKS)
    )
    for ax, task in zip(axes, TASKS, strict=True):
        ax.set_ylabel("squared difference / pseudo-estimate's error")
        for run, colour in assign_colours(results["convergence"]):
            n, dim = run["n"], run["dim"]
            fraction = compute_ratio(run[f"{task}_gap"], run[f"{task}_pseudo"])
            plot_measurement(ax, n, fraction, colour, f"D = {dim}")
            plot_power_law(
                ax, n, fraction.value[-1], -dim / (4 + dim), colour, f"slope -{dim}/{4 + dim}"
            )
    return add_legends(figure)


def plot_rates(results):
    figure, axes = create_panels(*(f"6. The rate is kept: {task}" for task in TASKS))
    for ax, task in zip(axes, TASKS, strict=True):
        ax.set_ylabel("mean squared error")
        for run, colour in assign_colours(results["convergence"]):
            n, dim, pseudo = run["n"], run["dim"], compute_mean(run[f"{task}_pseudo"])
            plot_measurement(ax, n, compute_mean(run[task]), colour, f"estimate, D = {dim}")
            plot_measurement(
                ax, n, pseudo, colour, "pseudo-estimate", "s", markersize=9, fillstyle="none"
            )
            plot_power_law(ax, n, pseudo.value[-1], -4 / (4 + dim), colour, f"slope -4/{4 + dim}")
        ax.set_ylim(bottom=ax.get_ylim()[0] / 6)
        ax.legend(fontsize=9, ncols=2, loc="lower left")
    return figure


def plot_limits(results):
    figure, (left, right) = create_panels("The curse of dimensionality", "A small eigengap")
    (run,) = results["curse"]
    for name, label, colour, marker in (
        ("plain", "plain kernel estimate", "C3", "^"),
        ("estimate", "PCA-kernel estimate", "C0", "o"),
        ("pseudo", "pseudo-estimate", "0.3", "s"),
    ):
        plot_measurement(
            left, run["width"], compute_mean(run[name]), colour, label, marker, linestyle=":"
        )
    left.set(xlabel="ambient dimension d", ylabel="mean squared error")
    left.set_xticks(run["width"], map(str, run["width"]))
    left.set_xticks([], minor=True)

    (run,) = results["eigengap"]
    for name, count, colour, marker in (("estimate", 0, "C0", "o"), ("wider", 1, "C2", "D")):
        label = f"{run['dim'] + count} components"
        cost = compute_ratio(run[name], run["pseudo"])
        plot_measurement(right, run["gap"], cost, colour, label, marker, linestyle=":")
    right.set(xlabel="gap after the third eigenvalue", ylabel="error / pseudo-estimate's error")
    right.set_xticks(run["gap"], [f"{gap:.0%}" for gap in run["gap"]])
    right.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    right.minorticks_off()
    return add_legends(figure)
