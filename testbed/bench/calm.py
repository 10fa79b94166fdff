"""With no attack, rechain should change nothing and cost next to nothing."""

from random import Random

from testbed.bench.arena import MEMBER_PPS, RECHAIN, Arena, fixed_orders
from testbed.bench.result import Measure, Result, Target
from testbed.lab.network import Capacities
from testbed.scenario import Phase
from testbed.traffic.floods import datagrams

PLAIN = next(iter(fixed_orders()))
TOTAL_S, QUICK_S, PHASE_S = 300, 60, 2.0

# More than the lab forwards through three members that are not scaled down.
UNSCALED_OFFER_PPS = 100_000


def run(arena: Arena) -> Result:
    unscaled = Measure("throughput with members at full speed", "kpps")
    scaled = Measure("throughput", "kpps")
    changes, served = Measure("changes of plan", "in all"), Measure("requests served", "%")

    arena.lab.limit(Capacities())
    _throughput(arena, unscaled, UNSCALED_OFFER_PPS)
    arena.scale()
    _throughput(arena, scaled, 1.5 * MEMBER_PPS)
    for seed in arena.seeds:
        random, frames = Random(seed), datagrams(seed)
        count = int((QUICK_S if arena.quick else TOTAL_S) / len(arena.seeds) / PHASE_S)
        with arena.contender(RECHAIN) as player:
            recording = player(
                [Phase("users", PHASE_S, frames, random.uniform(100, 0.7 * MEMBER_PPS)) for _ in range(count)]
            )
            arena.record(changes, RECHAIN, sum(arena.lab.daemon.chain()["changes"].values()))
        arena.record(served, RECHAIN, 100 * recording.served(0, recording.duration_s))
    return Result(
        [scaled, unscaled, changes, served],
        [
            Target(
                "throughput over that of plain port-to-port rules", scaled.median(RECHAIN) / scaled.median(PLAIN), 0.95
            ),
            Target("the same with members at full speed", unscaled.median(RECHAIN) / unscaled.median(PLAIN), 0.95),
            Target("changes of plan", sum(changes.runs[RECHAIN]), 0, at_least=False),
        ],
    )


def _throughput(arena: Arena, measure: Measure, offered_pps: float) -> None:
    for _ in arena.seeds:
        for name in (PLAIN, RECHAIN):
            with arena.contender(name):
                arena.record(measure, name, arena.throughput_pps(offered_pps, 3) / 1000)
