"""The measurements beside their predictions, as Markdown tables. Each takes a list of runs."""

import numpy as np

from summaries import (
    compute_mean,
    compute_ratio,
    fit_exact_slope,
    fit_loglog_slope,
    fit_semilog_slope,
)

TASKS = ("regression", "density")


def format_markdown(header, rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def format_end_labels(run, label):
    return [f"{label} at n = {n:,}" for n in run["n"][[0, -1]]]


def select_large_sizes(run):
    """Select the larger half of the sizes, where the first order dominates."""
    return slice(len(run["n"]) // 2, None)


def fit_slopes(run, measured):
    large_sizes = select_large_sizes(run)
    return fit_loglog_slope(run["n"], measured), fit_loglog_slope(
        run["n"][large_sizes], measured.select(large_sizes)
    )


def format_slope_labels(run):
    return ["Its slope", f"From n = {run['n'][select_large_sizes(run)][0]:,}", "First order"]


def tabulate_separation(runs):
    rows = []
    for run in runs:
        chance, n = compute_mean(run["crossed"]), run["n"]
        refined = np.polyfit(n, -run["rate"] * n - np.log(n) / 2, 1)[0]
        predicted = f"{-run['rate']:.4f}", f"{refined:.4f}"
        rows.append(
            [
                run["dim"],
                chance.select(0),
                chance.select(-1),
                fit_semilog_slope(n, chance),
                *predicted,
            ]
        )
    header = [
        "D",
        *format_end_labels(runs[0], "Chance"),
        "Slope of its log against n",
        "-I",
        "With 1 / √n",
    ]
    return format_markdown(header, rows)


def tabulate_projector(runs):
    rows = []
    for run in runs:
        large_sizes = select_large_sizes(run)
        constant = compute_mean((run["hilbert_schmidt"] * run["n"][:, None])[large_sizes].ravel())
        decays = [
            fit_loglog_slope(run["n"], compute_mean(run[norm]))
            for norm in ("operator", "hilbert_schmidt")
        ]
        rows.append([run["dim"], *decays, -1, constant, f"{run['projector_constant']:.1f}"])
    header = ["D", "Slope, operator", "Slope, Hilbert-Schmidt", "Predicted"]
    return format_markdown(
        [*header, f"n times error, from n = {run['n'][large_sizes][0]:,}", "First order"], rows
    )


def tabulate_sums(runs):
    rows = []
    for name, label in (("mass", "S / (M₁ n F)"), ("S", "Ŝ / S"), ("Z", "Ẑ / Z")):
        for run in runs:
            level, deviation = (
                compute_mean(run[f"{name}_ratio"]),
                compute_mean(run[f"{name}_deviation"]).take_root(),
            )
            predicted = -2 / (4 + run["dim"]) if name == "mass" else -0.5
            cells = (
                level.select(0),
                level.select(-1),
                deviation.select(0),
                deviation.select(-1),
                *fit_slopes(run, deviation),
            )
            rows.append([label, run["dim"], *cells, f"{predicted:.3f}"])
    header = [
        *format_end_labels(runs[0], "Mean"),
        *format_end_labels(runs[0], "RMS from 1"),
        *format_slope_labels(runs[0]),
    ]
    return format_markdown(["Ratio", "D", *header], rows)


def tabulate_small_balls(runs):
    rows = [
        [
            run["dim"],
            # The radii share their samples, so each repeat gives one slope.
            compute_mean(fit_exact_slope(run["h"], run["fraction"])),
            run["dim"],
            f"{fit_exact_slope(run['h'], run['formula']):.3f}",
        ]
        for run in runs
    ]
    return format_markdown(
        ["D", "Slope of F against h", "Predicted", "Formula at these radii"], rows
    )


def tabulate_negligible(runs):
    rows = []
    for task in TASKS:
        for run in runs:
            dim, pseudo = run["dim"], run[f"{task}_pseudo"]
            fraction, cost = (
                compute_ratio(run[f"{task}_gap"], pseudo),
                compute_ratio(run[task], pseudo),
            )
            cells = (
                fraction.select(0),
                fraction.select(-1),
                *fit_slopes(run, fraction),
                f"{-dim / (4 + dim):.3f}",
            )
            rows.append([task.title(), dim, *cells, cost.select(0), cost.select(-1)])
    header = [
        *format_end_labels(runs[0], "Fraction"),
        *format_slope_labels(runs[0]),
        *format_end_labels(runs[0], "Error ratio"),
    ]
    return format_markdown(["Task", "D", *header], rows)


def tabulate_rates(runs):
    rows = []
    for task in TASKS:
        for run in runs:
            measured = [
                fit_loglog_slope(run["n"], compute_mean(run[name]))
                for name in (task, f"{task}_pseudo")
            ]
            predicted = (
                -4 / (4 + run["dim"]),
                fit_exact_slope(run["n"], run[f"{task}_formula"]),
                fit_exact_slope(run["asymptotic_n"], run[f"{task}_asymptotic"]),
            )
            rows.append([task.title(), run["dim"], *measured, *(f"{s:.3f}" for s in predicted)])
    header = ["Task", "D", "Estimate", "Pseudo-estimate", "-4 / (4 + D)", "Formula at these n"]
    return format_markdown([*header, "Formula at n = 10¹⁰ to 10¹²"], rows)


def tabulate_curse(runs):
    (run,) = runs
    errors = [compute_mean(run[name]).scale(1000) for name in ("plain", "estimate", "pseudo")]
    rows = [[width, *(error.select(i) for error in errors)] for i, width in enumerate(run["width"])]
    return format_markdown(["Dimension d", "Plain kernel", "PCA-kernel", "Pseudo-estimate"], rows)


def tabulate_eigengap(runs):
    (run,) = runs
    columns = [
        [f"{gap:.0%}" for gap in run["gap"]],
        _split_cells(compute_mean(run["hilbert_schmidt"])),
        [f"{value:.2g}" for value in run["formula"]],
        *(_split_cells(compute_mean(run[name]).take_root()) for name in ("operator", "bootstrap")),
        *(_split_cells(compute_ratio(run[name], run["pseudo"])) for name in ("estimate", "wider")),
    ]
    header = ["Gap", "Squared Hilbert-Schmidt error", "First order", "RMS operator error"]
    header += ["`projector_stability`", "Error ratio, D = 3", "Error ratio, D = 4"]
    return format_markdown(header, zip(*columns, strict=True))


def _split_cells(measured):
    return [measured.select(index) for index in range(len(measured.value))]
