"""Simulate Biau and Mas's results, print the tables, and draw the figures in paper/output."""

import argparse
import pickle
import re
import shutil
import time
from pathlib import Path

import experiments
import figures
import tables

OUTPUT = Path(__file__).parent / "output"
DOCS = Path(__file__).parent.parent / "docs"

DIMS = (3, 5)
SIZES = (250, 1_000, 4_000, 16_000, 64_000, 250_000, 1_000_000)
REPEATS = (400, 300, 200, 100, 60, 30, 16)
# For each experiment, the arguments of each run.
PLAN = {
    "separation": [(dim, (50, 100, 150, 200, 250), (500, 1000, 2000, 4000, 8000)) for dim in DIMS],
    "convergence": [(dim, SIZES, REPEATS) for dim in DIMS],
    "small_balls": [(dim, 250_000, (0.2, 0.28, 0.4, 0.56), 8) for dim in DIMS],
    "curse": [(3, 4000, (3, 4, 8, 16, 32, 64, 128), 16)],
    "eigengap": [(3, 4000, (0.5, 0.2, 0.1, 0.05, 0.02, 0.01), 80)],
}
# Each table, and the experiment that it reports.
TABLES = {
    "separation": "separation",
    "projector": "convergence",
    "sums": "convergence",
    "small_balls": "small_balls",
    "negligible": "convergence",
    "rates": "convergence",
    "curse": "curse",
    "eigengap": "eigengap",
}
FIGURES = ("projector", "sums", "negligible", "rates", "limits")


def run_experiment(name, arguments, output_directory, resume):
    """Run one experiment, or with `resume` read what the same arguments gave before."""
    path = output_directory / f"{name}-{arguments[0]}.pickle"
    if resume and path.exists() and (saved := pickle.loads(path.read_bytes()))[0] == arguments:
        return saved[1]
    start = time.perf_counter()
    run = getattr(experiments, f"simulate_{name}")(*arguments)
    path.write_bytes(pickle.dumps((arguments, run)))
    print(f"{name}, D = {arguments[0]}: {time.perf_counter() - start:.0f} s", flush=True)
    return run


def reproduce_results(plan, output_directory, resume=False):
    """Write results.md and the figures to `output_directory`, and return the tables by name."""
    output_directory.mkdir(exist_ok=True)
    results = {
        name: [run_experiment(name, arguments, output_directory, resume) for arguments in runs]
        for name, runs in plan.items()
    }
    for name in FIGURES:
        figures.save_figure(
            getattr(figures, f"plot_{name}")(results), output_directory / f"paper-{name}.png"
        )
    texts = {
        name: getattr(tables, f"tabulate_{name}")(results[source])
        for name, source in TABLES.items()
    }
    report = "".join(f"\n## {name}\n\n{text}\n" for name, text in texts.items())
    (output_directory / "results.md").write_text(report, encoding="utf-8")
    print(report)
    return texts


def update_docs(texts):
    """Replace each table that follows `<!-- name -->` on the page, and the figures."""
    page = DOCS / "paper.md"
    text = re.sub(
        r"<!-- (\w+) -->\n(\|.*\n)*",
        lambda match: f"<!-- {match[1]} -->\n{texts[match[1]]}\n",
        page.read_text(encoding="utf-8"),
    )
    page.write_text(text, encoding="utf-8")
    for name in FIGURES:
        shutil.copy(OUTPUT / f"paper-{name}.png", DOCS / "images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume", action="store_true", help="keep the runs that have finished")
    parser.add_argument("--docs", action="store_true", help="also update docs/paper.md")
    options = parser.parse_args()
    texts = reproduce_results(PLAN, OUTPUT, options.resume)
    if options.docs:
        update_docs(texts)
