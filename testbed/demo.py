"""The demo: the same floods twice, against the configured order held fixed and against rechain."""

from pathlib import Path

from rich.console import Console
from rich.table import Table

from testbed.lab.network import Capacities, temporary_lab
from testbed.plots import plot_timelines
from testbed.scenario import Phase
from testbed.traffic.floods import FLOODS, mixed
from testbed.view import watch

# Unequal, as real members are. Alone, each flood is within the means of the function that drops it.
CAPACITIES = Capacities(ddos_pps=16_000, firewall_pps=64_000, ids_cores=0.5)
RATES_PPS = {"http": 48_000, "syn": 12_000, "ids": 40_000, "reflection": 12_000}

_MIXED_PPS = 120_000
_SEED = 1
_CALM_S, _FLOOD_S, _GAP_S = 1.5, 2.5, 0.5


def run_demo(plot: Path) -> None:
    console = Console(highlight=False, markup=False)
    phases = [Phase("calm", _CALM_S)]
    for name, rate_pps in RATES_PPS.items():
        phases += [Phase(FLOODS[name].title, _FLOOD_S, FLOODS[name].frames(_SEED), rate_pps), Phase("calm", _GAP_S)]
    three = mixed((FLOODS[name].frames(_SEED + 1) for name in ("http", "ids", "reflection")), _SEED)
    phases += [Phase("all three", _FLOOD_S, three, _MIXED_PPS), Phase("calm", _GAP_S)]
    with temporary_lab() as lab:
        console.print(f"The lab is up: Open vSwitch, nftables, iptables, {lab.ids_kind} and nginx.\n{CAPACITIES}")
        lab.limit(CAPACITIES)
        lab.daemon.start(lab.config())
        lab.daemon.wait_ready()
        lab.daemon.wait_sampling()
        lab.daemon.pin(lab.daemon.chain()["configured_order"])
        fixed = watch(lab, "1 of 2: fixed order", phases, console)
        lab.daemon.unpin()
        adaptive = watch(lab, "2 of 2: rechain", phases, console)

    table = Table("benign requests served", "fixed order", "rechain")
    for phase, start_s, end_s in fixed.spans:
        if phase.frames:
            shares = (f"{recording.served(start_s, end_s):.0%}" for recording in (fixed, adaptive))
            table.add_row(f"{phase.title}, {phase.rate_pps / 1000:g} kpps", *shares)
    console.print(table)
    plot_timelines({"fixed order": fixed, "rechain": adaptive}, str(CAPACITIES), plot)
    console.print(f"The lab is removed. The plot is in {plot.resolve()}", soft_wrap=True)
