"""Benchmarks. Each runs its contenders in turn on one lab, with floods drawn from a seed that the daemon never sees."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from testbed import LabError
from testbed.bench import agent, api, calm, controller, failover, paper, pool, reaction, shifting, survival
from testbed.bench.arena import Arena
from testbed.bench.result import Result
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
}


def run_benchmark(name: str, seeds: Sequence[int], *, quick: bool, as_json: bool, plot: Path | None) -> None:
    if name not in BENCHMARKS:
        raise LabError(f"there is no benchmark {name!r}; use one of {', '.join(BENCHMARKS)}")
    with temporary_lab() as lab:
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
