"""A tuning's outcome, as tables, as JSON and as a plot."""

from dataclasses import asdict
from math import isfinite
from pathlib import Path

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Column, Table

from testbed.plots import save
from testbed.tune.search import Row
from testbed.tune.sweeps import COMPARED, Tuning

_COLOURS = {6: "#0072b2", 4: "#b0b0b0"}


def show(tuning: Tuning, console: Console) -> None:
    for sweep, entries in tuning.tables.items():
        table = Table(Column(sweep, no_wrap=True), "IP", box=None)
        for heading in ("loss-free\nMbit/s", "sustained\nMbit/s", "buffer,\npackets", "when full,\nms"):
            table.add_column(heading, justify="right")
        for label, rows in entries.items():
            for row in rows:
                table.add_row(label, f"v{row.version}", *_cells(row))
        console.print(table, "")
    for title, gain in tuning.gains().items():
        console.print(f"IPv6, tuned over stock, {title}: {gain:.2f}x")


def as_json(tuning: Tuning) -> dict[str, object]:
    gains = {title: round(gain, 3) if isfinite(gain) else None for title, gain in tuning.gains().items()}
    sweeps = {
        sweep: {label: list(map(asdict, rows)) for label, rows in entries.items()}
        for sweep, entries in tuning.tables.items()
    }
    return {"ratio": next(iter(gains.values())), "gains": gains, "recommended": asdict(tuning.tuned), "sweeps": sweeps}


def plot(tuning: Tuning, note: str, path: Path) -> None:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    *panels, last = figure.subplots(2, 3).flat
    for axes, sweep in zip(panels, (each for each in tuning.tables if each != COMPARED), strict=True):
        entries = tuning.tables[sweep]
        for at, version in enumerate(row.version for row in next(iter(entries.values()))):
            places, rows = (
                [each + 0.4 * at - 0.2 for each in range(len(entries))],
                [own[at] for own in entries.values()],
            )
            axes.barh(places, [row.loss_free_mbps for row in rows], 0.4, color=_COLOURS[version], label=f"IPv{version}")
            axes.plot(
                [row.sustained_mbps for row in rows], places, "k|", markersize=9, label=None if at else "sustained"
            )
        axes.set_yticks(range(len(entries)), list(entries))
        axes.set(title=sweep, xlabel="loss-free, Mbit/s")
        axes.invert_yaxis()
    panels[0].legend()
    for label, (row, *_) in tuning.tables[COMPARED].items():
        offered, lost = zip(*row.trials, strict=True)
        last.plot(offered, [100 * each for each in lost], "o-", label=label)
    last.set(title=f"IPv6 for {tuning.effort.long_burst_s:g} s", xlabel="offered, Mbit/s", ylabel="lost, %")
    last.legend()
    save(figure, note, path)


def _cells(row: Row) -> list[str]:
    bounds = (
        (row.loss_free_mbps, not any(each.lost_share for each in row.trials)),
        (row.sustained_mbps, row.sender_bound),
    )
    rates = (f"{'> ' * bound}{rate:,.0f}" for rate, bound in bounds)
    return [*rates, f"{row.buffer_packets:,}", f"{1000 * row.buffer_delay_s:,.0f}"]
