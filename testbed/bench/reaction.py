"""The time from a flood's start until 95% of benign requests are served again."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from random import Random

from chains.prediction import GOOD_SERVICE
from testbed.bench.arena import FUNCTIONS, MEMBER_PPS, NO_SHEDDING, PUBLISHED, RECHAIN, Arena, fixed_orders
from testbed.bench.port_steering import PERIOD_S
from testbed.bench.result import Measure, Result, Target
from testbed.scenario import Phase, Recording
from testbed.traffic.floods import FLOODS, mixed

USERS_RPS = 300
CARRIED_PPS, BEYOND_PPS = 48_000, 120_000

# Service is back once a window this long, and all that follows taken together, are good.
WINDOW_S = 0.2
_STEP_S = 0.01


def run(arena: Arena) -> Result:
    carried = Measure(f"one flood of {CARRIED_PPS // 1000} kpps that the firewall can carry", "s")
    one, three = (Measure(f"{what} of {BEYOND_PPS // 1000} kpps in all", "s") for what in ("one flood", "three floods"))
    # No order at all carries the last two, so one fixed order stands for the baselines there.
    few = next(iter(fixed_orders())), NO_SHEDDING, RECHAIN

    arena.scale(firewall_pps=4 * MEMBER_PPS)
    for seed in arena.seeds:
        _compare(
            arena,
            carried,
            arena.everyone(),
            Phase("http", 0, FLOODS["http"].frames(seed), CARRIED_PPS, ["firewall"]),
            seed,
        )
    arena.scale()
    for seed in arena.seeds:
        names = "reflection", "http", "ids"
        _compare(arena, one, few, Phase("one", 0, FLOODS[names[seed % 3]].frames(seed), BEYOND_PPS), seed)
        _compare(
            arena,
            three,
            few,
            Phase("three", 0, mixed((FLOODS[each].frames(seed) for each in names), seed), BEYOND_PPS),
            seed,
        )
    arena.note += f" First case: firewall {4 * MEMBER_PPS // 1000} kpps." if "firewall" in arena.lab.hosts else ""
    targets = [
        Target("one flood, s", max(carried.median(RECHAIN), one.median(RECHAIN)), 0.25, at_least=False),
        Target("three floods, s", three.median(RECHAIN), 0.5, at_least=False),
    ]
    if PUBLISHED in carried.runs:
        speedup = carried.median(PUBLISHED) / max(carried.median(RECHAIN), _STEP_S)
        targets.insert(0, Target("times faster than the published controller", speedup, 10))
    return Result([carried, one, three], targets)


def _compare(arena: Arena, measure: Measure, contenders: Sequence[str], flood: Phase, seed: int) -> None:
    for name in contenders:
        calm_s, flood_s = (2.0, 2.5) if name in (NO_SHEDDING, RECHAIN) else (0.2, 1.5)
        if name == PUBLISHED:  # The flood begins at a random moment of its period.
            calm_s = Random(seed).uniform(0, PERIOD_S - 1)
            flood_s = PERIOD_S - calm_s + 2
        with arena.contender(name, FUNCTIONS, USERS_RPS) as player:
            recording = player([Phase("calm", calm_s), replace(flood, duration_s=flood_s)])
        arena.record(measure, name, recovery_s(recording, calm_s))


def recovery_s(recording: Recording, onset_s: float) -> float:
    end_s = recording.duration_s
    for step in range(int((end_s - onset_s - 1) / _STEP_S)):
        at_s = onset_s + step * _STEP_S
        if min(recording.served(at_s, at_s + WINDOW_S), recording.served(at_s, end_s)) >= GOOD_SERVICE:
            return step * _STEP_S
    return inf
