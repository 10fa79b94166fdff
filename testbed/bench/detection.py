"""How soon short attack connections are detected among heavy downloads, with a priority lane and without."""

import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import count
from math import isnan, log
from random import Random
from statistics import mean, quantiles

from testbed.addresses import USERS
from testbed.bench.arena import RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target
from testbed.lab.agents import Agents
from testbed.lab.alerts import watched_alerts
from testbed.lab.ends import last_requests
from testbed.lab.layout import Json
from testbed.lab.network import Capacities
from testbed.traffic.connections import ATTACK_RULE, Connection
from testbed.traffic.load import LEAD_S, Connecting

EVEN, LANES = "even sharing", "rechain, priority lane"

INSTANCES, INSTANCE_CORES = 4, 0.08
DURATION_S, QUICK_DURATION_S = 60, 30

# Downloads ask for this share of what the whole pool can carry.
LOAD = 0.6

# Their sizes are spread evenly over the logarithm. 8% of the bytes are then in the first 500 KB; the paper had 10%.
LEAST_BYTES, MOST_BYTES = 1 << 20, 20 << 20

ATTACKS_PER_S = 8
LENGTHS_S = (0.01, 0.02, 0.05, 0.1, 0.3)


def run(arena: Arena) -> Result:
    lab, even, ports = arena.lab, arena.lab.config(), count(2000)
    lab.pool(even, INSTANCES)
    even["functions"]["ids"]["respond"] = {"rules": [ATTACK_RULE], "lifetime_s": 3, "budget": 4096}
    agents, lanes = Agents(lab, even), deepcopy(even)
    for entry in list(lanes["functions"]["ids"]["instances"].values())[1:]:
        entry["lane"] = "bulk"
    lab.limit(Capacities(ids_cores=INSTANCE_CORES))
    carried_bps = _carried_bps(arena, even, ports)
    arena.note = (
        f"Capacities are scaled down: {INSTANCES} IDS instances of {INSTANCE_CORES:.0%} of a core each, which carry "
        f"{carried_bps / 1e6:.0f} Mbit/s together. Downloads ask for {LOAD:.0%} of that."
    )
    arena.say(arena.note)

    delay, tail = Measure("mean detection delay", "ms"), Measure("99th percentile of detection delay", "ms")
    found, cut = Measure("short attacks detected", "%"), Measure("offending connections cut, by length", "%")
    late, split = Measure("attacks after a download detected", "%"), Measure("attacks split by one detected", "%")
    whole, took = Measure("downloads completed", "%"), Measure("mean time of a download", "s")
    for seed in arena.seeds:
        for name, config in ((EVEN, even), (LANES, lanes)):
            with arena.contender(RECHAIN, config=config):
                lab.daemon.wait_tracking()
                agents.start(*lab.processes)
                plans = _draw(Random(seed), ports, carried_bps, QUICK_DURATION_S if arena.quick else DURATION_S)
                with watched_alerts(lab, ATTACK_RULE) as delays_s:
                    took_s = Connecting(lab.client, plans).outcomes()
            short, downloads = ([each for each in plans if bool(each.download_bytes) is long] for long in (False, True))
            seen_ms = [1000 * delays_s[each.port] for each in short if each.port in delays_s]
            arena.record(delay, name, mean(seen_ms))
            arena.record(tail, name, quantiles(seen_ms, n=100, method="inclusive")[-1])
            arena.record(found, name, 100 * len(seen_ms) / len(short))
            ended = last_requests(lab.server)
            for length_s in LENGTHS_S:
                own = [each.port not in ended for each in short if each.length_s == length_s]
                arena.record(cut, f"{name}, {length_s * 1000:g} ms", 100 * mean(own))
            for measure in (late, split):
                own = [each.port in delays_s for each in downloads if each.split is (measure is split)]
                arena.record(measure, name, 100 * mean(own))
            done_s = [took_s[each.port] for each in downloads if not isnan(took_s[each.port])]
            arena.record(whole, name, 100 * len(done_s) / len(downloads))
            arena.record(took, name, mean(done_s))
    return Result(
        [delay, tail, found, cut, late, split, whole, took],
        [
            Target(
                "mean delay with even sharing, over that with the lane", delay.median(EVEN) / delay.median(LANES), 20
            ),
            Target("short attacks detected with the lane, %", min(found.runs[LANES]), 100),
            Target("downloads completed with the lane, %", min(whole.runs[LANES]), 100),
        ],
    )


def _carried_bps(arena: Arena, config: Json, ports: Iterator[int]) -> float:
    """With a download through each instance at once."""
    with arena.contender(RECHAIN, config=config):
        due_s = time.monotonic() + LEAD_S
        plans = [Connection(next(ports), due_s, user, MOST_BYTES) for user in range(INSTANCES)]
        return sum(8 * MOST_BYTES / each for each in Connecting(arena.lab.client, plans).outcomes().values())


def _draw(random: Random, ports: Iterator[int], carried_bps: float, duration_s: float) -> Sequence[Connection]:
    start_s, mean_bytes = time.monotonic() + LEAD_S, (MOST_BYTES - LEAST_BYTES) / log(MOST_BYTES / LEAST_BYTES)

    def arrival() -> tuple[int, float, int]:
        return next(ports), start_s + random.uniform(0, duration_s), random.randrange(len(USERS[4]))

    downloads = round(LOAD * carried_bps / 8 / mean_bytes * duration_s)
    sizes = (round(LEAST_BYTES * (MOST_BYTES / LEAST_BYTES) ** ((at + 0.5) / downloads)) for at in range(downloads))
    return [
        *(Connection(*arrival(), size, split=at % 4 > 1) for at, size in enumerate(sizes)),
        *(
            Connection(*arrival(), length_s=LENGTHS_S[at % len(LENGTHS_S)])
            for at in range(round(ATTACKS_PER_S * duration_s))
        ),
    ]
