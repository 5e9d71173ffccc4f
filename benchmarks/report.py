"""Keeps the table of docs/performance.md, and draws the README's chart from it."""

import math
import re
import statistics
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.models import WORKLOADS

DOCS = Path(__file__).resolve().parent.parent / "docs"
OURS = "vkdelegate"
_MARKED = re.compile(r"(?<=<!-- make bench -->\n).*(?=<!-- end -->)", re.DOTALL)
_HEADINGS = (
    "Driver",
    "Model",
    "Engine",
    "Wall ms",
    "CPU ms",
    "Cold load s",
    "Warm load s",
    "Peak MB",
    "Error",
)


@dataclass(frozen=True)
class Row:
    driver: str
    model: str
    engine: str
    wall: float
    cpu: float
    cold_load: float
    warm_load: float
    peak: float
    error: float

    @classmethod
    def failure(cls, driver: str, model: str, engine: str, reason: str) -> "Row":
        short = textwrap.shorten(reason.replace("|", "/"), 120, placeholder=" ...")
        return cls(
            driver, model, f"{engine.partition(' (')[0]} (not run: {short})", *[math.nan] * 6
        )

    @property
    def family(self) -> str:
        """The engine without its options."""
        return self.engine.partition(" (")[0]

    def cells(self) -> list[str]:
        numbers = self.wall, self.cpu, self.cold_load, self.warm_load, self.peak
        rounded = [f"{number:.0f}" if number >= 100 else f"{number:.3g}" for number in numbers]
        figures = ["-"] * 6 if math.isnan(self.wall) else [*rounded, f"{self.error:.0e}"]
        return [self.driver, self.model, self.engine, *figures]


def _table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "".join(
        f"| {' | '.join(cells)} |\n" for cells in (headings, ["---"] * len(headings), *lines)
    )


def _read(text: str) -> list[Row]:
    lines = [line.strip("| ").split(" | ") for line in text.splitlines()]
    full = lines[lines.index(list(_HEADINGS)) + 2 :] if text.strip() else []
    return [
        Row(cells[0], cells[1], cells[2], *(math.nan if c == "-" else float(c) for c in cells[3:]))
        for cells in full
    ]


def ratios(
    rows: Sequence[Row], family: str, time: Callable[[Row], float] = lambda row: row.wall
) -> dict[str, dict[str, float]]:
    """By driver and model, how many times as long a peer takes as we do."""
    ours = {(row.driver, row.model): time(row) for row in rows if row.engine == OURS}
    found: dict[str, dict[str, float]] = {}
    for row in rows:
        if row.family == family and not math.isnan(row.wall):
            found.setdefault(row.driver, {})[row.model] = time(row) / ours[row.driver, row.model]
    return found


def _summary(rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    models = list(dict.fromkeys(row.model for row in rows))
    lines = []
    for family in dict.fromkeys(row.family for row in rows if row.engine != OURS):
        by_cpu = ratios(rows, family, lambda row: row.cpu)
        for driver, each in ratios(rows, family).items():
            cells = [f"{each[model]:.2f}x" if model in each else "" for model in models]
            wall, cpu = (statistics.geometric_mean(x.values()) for x in (each, by_cpu[driver]))
            lines.append([family, driver, *cells, f"**{wall:.2f}x**", f"{cpu:.2f}x"])
    headings = ["Times faster than", "On", *models, "Geometric mean", "Mean by CPU time"]
    return _table(headings, lines) + "\n"


def _draw(rows: Sequence[Row], path: Path) -> None:
    by_driver, models = ratios(rows, "ncnn"), list(dict.fromkeys(row.model for row in rows))
    plt.rcParams["svg.hashsalt"], plt.rcParams["svg.fonttype"] = OURS, "none"
    figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
    for number, model in enumerate(models):
        offset = (number - (len(models) - 1) / 2) * 0.2
        bars = {
            i + offset: each[model] for i, each in enumerate(by_driver.values()) if model in each
        }
        axes.bar_label(axes.bar(list(bars), list(bars.values()), 0.19, label=model), fmt="%.1f")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(by_driver)), list(by_driver))
    axes.set_ylabel("times faster than ncnn")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(ncols=len(models), loc="outside upper center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def publish(measured: Sequence[Row], docs: Path = DOCS) -> str:
    """Replaces the rows of the same drivers and models, and keeps the others."""
    page = (docs / "performance.md").read_text()
    fresh = {(row.driver, row.model) for row in measured}
    rows = [row for row in _read(_MARKED.findall(page)[0]) if (row.driver, row.model) not in fresh]
    rows = sorted([*rows, *measured], key=lambda row: (row.driver, row.model))
    usual, further = ([r for r in rows if (r.model in WORKLOADS) == has] for has in (True, False))
    text = _summary(usual) + _summary(further) + _table(_HEADINGS, [row.cells() for row in rows])
    (docs / "performance.md").write_text(_MARKED.sub(lambda _: text, page))
    _draw(usual, docs / "speed.svg")
    return text
