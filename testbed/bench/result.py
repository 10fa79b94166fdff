"""A benchmark's result: every run's figure, shown as a table, as JSON and as a plot."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, isfinite
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

from testbed.plots import save


@dataclass
class Measure:
    """One quantity, with a figure from each run of each contender. Infinity stands for never."""

    title: str
    unit: str
    runs: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def median(self, contender: str) -> float:
        return median(self.runs[contender])


@dataclass(frozen=True)
class Target:
    title: str
    value: float
    goal: float
    at_least: bool = True

    @property
    def met(self) -> bool:
        return self.value >= self.goal if self.at_least else self.value <= self.goal


@dataclass(frozen=True)
class Result:
    measures: list[Measure]
    targets: list[Target]
    """The first is the headline."""

    def as_json(self) -> dict[str, object]:
        return {
            "ratio": _number(self.targets[0].value),
            "targets": [
                {"title": each.title, "value": _number(each.value), "goal": each.goal, "met": each.met}
                for each in self.targets
            ],
            "measures": [
                {
                    "title": each.title,
                    "unit": each.unit,
                    "contenders": {
                        name: {"median": _number(median(runs)), "runs": [_number(run) for run in runs]}
                        for name, runs in each.runs.items()
                    },
                }
                for each in self.measures
            ],
        }

    def show(self, console: Console, note: str) -> None:
        for measure in self.measures:
            table = Table(f"{measure.title}, {measure.unit}", "median", "lowest", "highest", box=None)
            for name, runs in measure.runs.items():
                table.add_row(name, *(words(pick(runs)) for pick in (median, min, max)))
            console.print(table, "")
        table = Table("target", "measured", "goal", "", box=None)
        for each in self.targets:
            goal = f"{'at least' if each.at_least else 'at most'} {each.goal:g}"
            table.add_row(each.title, words(each.value), goal, "met" if each.met else "MISSED")
        console.print(table, "", note)

    def plot(self, note: str, path: Path) -> None:
        heights = [len(measure.runs) + 2.5 for measure in self.measures]
        figure = Figure(figsize=(9, 0.4 + 0.27 * sum(heights)), layout="constrained")
        panels = figure.subplots(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
        for axes, measure in zip(panels, self.measures, strict=True):
            for row, (name, runs) in enumerate(measure.runs.items()):
                middle, finite = median(runs), [run for run in runs if isfinite(run)] or [0.0]
                axes.barh(row, middle if isfinite(middle) else 0, color="#0072b2" if "rechain" in name else "#b0b0b0")
                axes.plot([min(finite), max(finite)], [row, row], color="black", linewidth=1)
                axes.annotate(words(middle), (max(*finite, 0), row), (4, 0), textcoords="offset points", va="center")
            axes.set_yticks(range(len(measure.runs)), list(measure.runs))
            axes.set_title(f"{measure.title}, {measure.unit}", loc="left", fontsize=10)
            axes.invert_yaxis()
            axes.margins(x=0.1)
            axes.spines[["top", "right"]].set_visible(False)
        save(figure, note, path)


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else inf


def words(value: float) -> str:
    return "never" if not isfinite(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _number(value: float) -> float | None:
    return round(value, 4) if isfinite(value) else None
