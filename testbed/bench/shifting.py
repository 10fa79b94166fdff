"""Benign requests lost over a run of floods that change, pulse and mix."""

from random import Random

from testbed.bench.arena import NO_SHEDDING, RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target
from testbed.scenario import Phase
from testbed.traffic.floods import FLOODS, mixed

RATES_PPS = 30_000, 120_000


def run(arena: Arena) -> Result:
    arena.scale()
    lost = Measure("benign requests lost", "%")
    for seed in arena.seeds:
        phases = draw_phases(seed, 2.7 if arena.quick else 4.0)
        for name in arena.everyone():
            with arena.contender(name) as player:
                recording = player(phases)
            arena.record(lost, name, 100 * (1 - recording.served(0, recording.duration_s)))
    others = min(lost.median(name) for name in arena.everyone() if name not in (NO_SHEDDING, RECHAIN))
    least = 100 / len(recording.requests)
    ratios = [loss / max(lost.median(RECHAIN), least) for loss in (min(others, lost.median(NO_SHEDDING)), others)]
    return Result(
        [lost],
        [
            Target("the best other contender's loss over rechain's", ratios[0], 10),
            Target("the same, leaving out rechain with shedding off", ratios[1], 10),
        ],
    )


def draw_phases(seed: int, each_s: float) -> list[Phase]:
    """Two floods in turn, a third that pulses, then all three at once with new ports and sources."""
    random = Random(seed)
    names = random.sample(["http", "ids", random.choice(["reflection", "syn"])], 3)

    def phase(duration_s: float, some: list[str], draw: int) -> Phase:
        frames = mixed((FLOODS[name].frames(draw) for name in some), draw)
        return Phase(
            " + ".join(some), duration_s, frames, random.uniform(*RATES_PPS), [FLOODS[name].dropped_by for name in some]
        )

    pulses = [phase(each_s / 5, names[2:], seed), Phase("calm", each_s / 5)] * 3
    singles = [phase(each_s, [name], seed) for name in names[:2]]
    return [Phase("calm", 1), *singles, *pulses, phase(each_s, names, -seed - 1)]
