"""The benchmarks' results: the file that stores them, and their table.

Runs add to the file, and a result that is measured again replaces the old one.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

THREADS = 2
OUTPUT_DIRECTORY = Path(__file__).parent / "output"
RESULTS_PATH = OUTPUT_DIRECTORY / "results.json"


@dataclass
class Row:
    """One measurement in the results table."""

    job: str
    case: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    against: str = ""
    note: str = ""
    seconds: float | None = None
    peers: dict[str, float] = field(default_factory=dict)

    @property
    def misses_target(self):
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)


def save_rows(rows):
    latest = {(row.job, row.case): row for row in [*load_rows(), *rows]}
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    RESULTS_PATH.write_text(json.dumps([asdict(row) for row in latest.values()], indent=1))
    return RESULTS_PATH


def load_rows():
    return (
        [Row(**row) for row in json.loads(RESULTS_PATH.read_text())]
        if RESULTS_PATH.exists()
        else []
    )


def format_number(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def format_duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{format_number(seconds * scale)} {unit}"


def format_markdown(header, lines):
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |"
        for line in [header, rule, *lines]
    )


def format_tables(rows):
    """Return the rows as Markdown: one table for each job."""

    def format_cells(row):
        bounds = ((">=", row.at_least), ("<=", row.at_most))
        target = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        return [
            row.case,
            format_duration(row.seconds),
            f"{row.against} {format_duration(row.peers.get(row.against))}".strip(),
            f"{format_number(row.value)} {row.unit}".replace(" x ", "x "),
            target + " MISSED" * row.misses_target,
            row.note,
        ]

    header = ["Case", "Ours", "Against", "Result", "Target", "Note"]
    return "\n\n".join(
        f"### {job}\n\n"
        + format_markdown(header, [format_cells(row) for row in rows if row.job == job])
        for job in dict.fromkeys(row.job for row in rows)
    )
