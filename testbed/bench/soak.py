"""Half an hour of floods that keep changing, from a million forged sources. Nothing in the daemon may keep growing."""

import time
from collections.abc import Sequence
from random import Random
from statistics import median

import psutil

from testbed.bench.arena import MEMBER_PPS, RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target
from testbed.lab.network import Capacities
from testbed.scenario import Phase
from testbed.traffic.floods import FLOODS, mixed
from testbed.traffic.judged import numbered

DURATION_S, QUICK_DURATION_S, ROUND_S = 1800, 120, 10.0
SOURCES = 7168
PARTS = 6

# Eight bytes of the source address that are zero in every flood.
_ZEROS_AT = 28


def run(arena: Arena) -> Result:
    lab, random = arena.lab, Random(arena.seeds[0])
    lab.limit(capacities := Capacities(MEMBER_PPS, MEMBER_PPS, 0.15))
    memory, rules = Measure("memory", "MB"), Measure("rules in the switch", "in all")
    series, served = Measure("metric series", "in all"), Measure("benign requests served", "%")
    duration_s, turn = QUICK_DURATION_S if arena.quick else DURATION_S, 0
    with arena.contender(RECHAIN) as player:
        assert lab.daemon.process
        daemon = psutil.Process(lab.daemon.process.pid)
        start_s = time.monotonic()
        while (done := (time.monotonic() - start_s) / duration_s) < 1:
            names = random.sample(["http", "ids", "reflection"], random.randint(1, 3))
            seed = random.getrandbits(32)
            old, new = (mixed((FLOODS[name].frames(seed, [each]) for name in names), seed) for each in (4, 6))
            frames = mixed([old * (SOURCES // 3 // len(old)), _forged(new, turn * SOURCES)], seed)
            flood = Phase("flood", ROUND_S - 1, frames, random.uniform(30_000, 100_000))
            recording, part = player([Phase("calm", 0.5), flood]), f"rechain, part {int(done * PARTS) + 1}"
            served.runs[part].append(100 * recording.served(0, recording.duration_s))
            rules.runs[part].append(len(lab.switch.ofctl("dump-flows", "--no-stats").splitlines()))
            series.runs[part].append(
                sum(line[0] != "#" for line in lab.daemon.request("GET", "/metrics").text.splitlines())
            )
            arena.record(memory, part, daemon.memory_info().rss / 1e6)
            turn += 1
    arena.note = f"{capacities} {turn * SOURCES:,} forged IPv6 sources in {duration_s // 60} minutes."
    early, late = "rechain, part 2", f"rechain, part {PARTS}"
    return Result(
        [memory, rules, series, served],
        [
            Target("memory early on, over that at the end", memory.median(early) / memory.median(late), 0.98),
            Target(
                "rules at the end, over those early on",
                median(rules.runs[late]) / max(rules.runs[early]),
                1,
                at_least=False,
            ),
            Target("series added", max(series.runs[late]) - max(series.runs[early]), 0, at_least=False),
        ],
    )


def _forged(frames: Sequence[bytes], first: int) -> list[bytes]:
    """Each from an IPv6 address of its own."""
    forged = []
    for number in range(first, first + SOURCES):
        frame = frames[number % len(frames)]
        forged.append(numbered(frame[: _ZEROS_AT + 8], number) + frame[_ZEROS_AT + 8 :])
    return forged
