"""Write the stored results as a table and a chart, with the hardware and versions behind them."""

import os
import platform
import subprocess
from datetime import date
from importlib import metadata
from itertools import cycle

from cpuinfo import get_cpu_info
from matplotlib.figure import Figure

from pcakernel_fast import _engine
from results import (
    OUTPUT_DIRECTORY,
    RESULTS_PATH,
    THREADS,
    format_duration,
    format_markdown,
    format_tables,
    load_rows,
)

PACKAGES = (
    "pcakernel-fast",
    "numpy",
    "scipy",
    "scikit-learn",
    "mlpack",
    "pykeops",
    "statsmodels",
    "finufft",
    "kdepy",
    "lightgbm",
)


def describe_machine():
    installed = {
        dist.name.lower().replace("_", "-"): dist.version for dist in metadata.distributions()
    }
    if mlpack_python := os.environ.get("MLPACK_PYTHON"):
        source = "from importlib.metadata import version; print(version('mlpack'), end='')"
        installed["mlpack"] = subprocess.check_output([mlpack_python, "-c", source], text=True)
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"{get_cpu_info().get('brand_raw', platform.machine())}, {THREADS} threads on "
        f"{os.cpu_count()} cores, vector paths {', '.join(_engine.get_vector_paths())}; "
        f"{platform.system()}, Python {platform.python_version()}; {date.today()}.\n{versions}."
    )


def get_library_name(peer):
    """Return the library behind a peer's label."""
    first = peer.split()[0]
    names = {
        "NearestNeighbors": "scikit-learn",
        "KernelDensity": "scikit-learn",
        "cKDTree": "SciPy",
    }
    return names.get(first, first)


def format_peer_times(rows):
    """Return a table of each peer's time, where ~ marks one scaled up from some of the queries."""
    times = [
        {
            label.split(" (")[0]: "~" * ("(scaled" in label) + format_duration(seconds)
            for label, seconds in {"Ours": row.seconds, **row.peers}.items()
        }
        for row in rows
    ]
    names = list(dict.fromkeys(name for line in times for name in line))
    lines = [
        [row.case, *(line.get(name, "") for name in names)]
        for row, line in zip(rows, times, strict=True)
    ]
    return format_markdown(["Case", *names], lines)


def save_chart(rows, path):
    """Plot our time and each library's best time on each workload."""
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    axes = figure.subplots()
    positions = range(len(rows))
    axes.plot([row.seconds for row in rows], positions, "o", ms=10, label="pcakernel_fast")
    names = dict.fromkeys(get_library_name(peer) for row in rows for peer in row.peers)
    for name, marker in zip(names, cycle("s^vDP")):
        best = [
            min(
                (t for peer, t in row.peers.items() if get_library_name(peer) == name), default=None
            )
            for row in rows
        ]
        axes.plot(best, positions, marker, ms=6, label=name)
    for position, row in enumerate(rows):
        ends = row.seconds, row.peers[row.against]
        axes.plot(ends, [position, position], color="0.7", zorder=0)
        axes.text((ends[0] * ends[1]) ** 0.5, position - 0.12, f"{row.value:.0f}x", ha="center")
    axes.set(xscale="log", xlabel="Seconds, tree build included", ylim=(len(rows) - 0.5, -0.6))
    axes.set_yticks(positions, [row.case for row in rows])
    axes.set_title("Exact Epanechnikov sums over k neighbours", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.supxlabel(describe_machine(), fontsize=7, color="0.35")
    figure.savefig(path, dpi=130)


def main():
    rows = load_rows()
    if not rows:
        raise SystemExit(f"There are no results in {RESULTS_PATH}: run the benchmarks first.")
    parts = ["# Benchmark results", describe_machine()]
    if core := [row for row in rows if row.job == "Core workloads" and row.peers]:
        save_chart(core, OUTPUT_DIRECTORY / "speed.png")
        parts += ["![Core workloads](speed.png)", format_peer_times(core)]
        parts += ["Times marked ~ were measured on some of the queries, and scaled up."]
    (OUTPUT_DIRECTORY / "results.md").write_text("\n\n".join([*parts, format_tables(rows)]) + "\n")
    miss_count = sum(row.misses_target for row in rows)
    print(f"Wrote {len(rows)} results to {OUTPUT_DIRECTORY}; {miss_count} miss their target.")


if __name__ == "__main__":
    main()
