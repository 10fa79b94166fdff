"""Benchmarks. Each runs its contenders in turn on one lab, with floods drawn from a seed that the daemon never sees."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from testbed import LabError
from testbed.bench import (
    agent,
    api,
    calm,
    controller,
    detection,
    fabric,
    failover,
    faults,
    links,
    paper,
    pool,
    proportional,
    reaction,
    scale,
    shifting,
    soak,
    survival,
)
from testbed.bench.arena import Arena
from testbed.bench.result import Result
from testbed.lab.layout import STANDARD_FUNCTIONS, Layout
from testbed.lab.network import temporary_lab

BENCHMARKS: dict[str, Callable[[Arena], Result]] = {
    "sustained-attack": survival.sustained_attack,
    "reaction": reaction.run,
    "shifting": shifting.run,
    "no-signature": survival.no_signature,
    "paper": paper.run,
    "calm": calm.run,
    "controller": controller.run,
    "failover": failover.run,
    "pool": pool.run,
    "agent": agent.run,
    "api": api.run,
    "fabric": fabric.run,
    "links": links.run,
    "faults": faults.run,
    "scale": scale.run,
    "soak": soak.run,
    "detection-latency": detection.run,
    "proportional": proportional.run,
}

# These ask nothing of switches and members but that they carry the traffic.
ANY_TESTBED = ("sustained-attack", "reaction", "shifting")

_LAYOUTS: dict[str, Callable[[], Layout]] = {"fabric": lambda: Layout.shipped("paper.yaml"), "links": links.layout}


def run_benchmark(
    name: str, seeds: Sequence[int], testbed: Path | None, *, quick: bool, as_json: bool, plot: Path | None
) -> None:
    if name not in BENCHMARKS:
        raise LabError(f"there is no benchmark {name!r}; use one of {', '.join(BENCHMARKS)}")
    if testbed and name not in ANY_TESTBED:
        raise LabError(f"{name} needs a lab of its own making; with --testbed use one of {', '.join(ANY_TESTBED)}")
    layout = Layout.read(testbed) if testbed else _LAYOUTS.get(name, Layout.shipped)()
    if testbed and sorted(layout.chain["functions"]) != sorted(STANDARD_FUNCTIONS):
        raise LabError(f"{testbed}: the benchmarks need all of {', '.join(STANDARD_FUNCTIONS)} in the chain")
    if testbed and any(layout.edge(host) in layout.ports and host not in layout.hosts for host in ("client", "server")):
        raise LabError(f"{testbed}: the benchmarks need the lab's client and server; name their interfaces under hosts")
    with temporary_lab(layout) as lab:
        arena = Arena(lab, seeds, quick)
        result = BENCHMARKS[name](arena)
    facts = {"name": name, "quick": quick, "seeds": list(seeds), "ids": lab.ids_kind, "capacities": arena.note}
    if as_json:
        print(json.dumps(facts | result.as_json()))
    else:
        result.show(Console(highlight=False, markup=False), arena.note)
    plot = plot or Path(f"rechain-{name}.png")
    result.plot(arena.note, plot)
    arena.say(f"The plot is in {plot.resolve()}")
