"""How soon short attack connections are detected among heavy transfers, with a priority lane and without."""

import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import count, product
from math import isnan, log
from random import Random
from statistics import quantiles

from testbed import LabError
from testbed.addresses import USERS
from testbed.bench.arena import RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target, mean
from testbed.lab.agents import Agents
from testbed.lab.alerts import watched_alerts
from testbed.lab.ends import control_congestion, last_requests
from testbed.lab.layout import Json
from testbed.lab.limits import deepen_buffers
from testbed.lab.network import Capacities
from testbed.traffic.connections import ATTACK_RULE, CONGESTION, Connection
from testbed.traffic.load import LEAD_S, Connecting

EVEN, LANES = "even sharing", "rechain, priority lane"

INSTANCES, INSTANCE_CORES = 4, 0.06
DURATION_S, QUICK_DURATION_S = 60, 25

# Transfers ask for this share of what the whole pool can carry.
LOAD = 0.6

# Their sizes are spread evenly over the logarithm. The lighter ones are mostly over before TCP has filled a queue.
HEAVY, LIGHT = "20-100 MB", "1-20 MB"
SIZES_BYTES = {HEAVY: (20 << 20, 100 << 20), LIGHT: (1 << 20, 20 << 20)}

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
    deepen_buffers(lab.switch.forwarder.pid)
    control_congestion(lab.server, CONGESTION)
    carried_bps = _carried_bps(arena, even, ports)
    arena.note = (
        f"Capacities are scaled down: {INSTANCES} IDS instances of {INSTANCE_CORES:.0%} of a core each, which carry "
        f"{carried_bps / 1e6:.0f} Mbit/s together. Transfers ask for {LOAD:.0%} of that."
    )
    arena.say(arena.note)

    delay, tail = Measure("mean detection delay", "ms"), Measure("99th percentile of detection delay", "ms")
    found, cut = Measure("short attacks detected", "%"), Measure("offending connections cut, by length", "%")
    late, split = (
        Measure("attacks after a transfer detected", "%"),
        Measure("attacks split by a download detected", "%"),
    )
    whole, took = Measure("transfers completed", "%"), Measure("mean time of a transfer", "s")
    duration_s = QUICK_DURATION_S if arena.quick else DURATION_S
    for seed, sizes in product(arena.seeds, [HEAVY] if arena.quick else SIZES_BYTES):
        for name, config in ((f"{sizes}: {EVEN}", even), (f"{sizes}: {LANES}", lanes)):
            with arena.contender(RECHAIN, config=config):
                lab.daemon.wait_tracking()
                agents.start(*lab.processes)
                plans = _draw(Random(seed), ports, carried_bps * duration_s / 8, SIZES_BYTES[sizes], duration_s)
                with watched_alerts(lab, ATTACK_RULE) as delays_s:
                    took_s = Connecting(lab.client, plans).outcomes()
            short, transfers = ([each for each in plans if bool(each.transfer_bytes) is long] for long in (False, True))
            seen_ms = [1000 * delays_s[each.port] for each in short if each.port in delays_s]
            arena.record(delay, name, mean(seen_ms))
            arena.record(tail, name, quantiles(seen_ms, n=100, method="inclusive")[-1])
            arena.record(found, name, 100 * len(seen_ms) / len(short))
            ended = last_requests(lab.server)
            for length_s in LENGTHS_S:
                own = [each.port in delays_s and each.port not in ended for each in short if each.length_s == length_s]
                arena.record(cut, f"{name}, {length_s * 1000:g} ms", 100 * mean(own))
            for measure in (late, split):
                own = [each.port in delays_s for each in transfers if each.split is (measure is split)]
                arena.record(measure, name, 100 * mean(own))
            done_s = [took_s[each.port] for each in transfers if not isnan(took_s[each.port])]
            arena.record(whole, name, 100 * len(done_s) / len(transfers))
            arena.record(took, name, mean(done_s))
    ratios = [
        Target(
            f"{sizes}: mean delay, even sharing over the lane",
            delay.median(f"{sizes}: {EVEN}") / delay.median(laned),
            20,
        )
        for sizes in SIZES_BYTES
        if (laned := f"{sizes}: {LANES}") in delay.runs
    ]
    complete = [
        Target(
            f"{each.title} with the lane, %", min(min(runs) for name, runs in each.runs.items() if LANES in name), 100
        )
        for each in (found, whole)
    ]
    return Result([delay, tail, found, cut, late, split, whole, took], [*ratios, *complete])


def _carried_bps(arena: Arena, config: Json, ports: Iterator[int]) -> float:
    """With a download through each instance at once."""
    with arena.contender(RECHAIN, config=config):
        due_s, size = time.monotonic() + LEAD_S, SIZES_BYTES[HEAVY][0]
        plans = [Connection(next(ports), due_s, user, size) for user in range(INSTANCES)]
        carried_bps = sum(8 * size / each for each in Connecting(arena.lab.client, plans).outcomes().values())
    if isnan(carried_bps):
        raise LabError("a download through the idle pool broke")
    return carried_bps


def _draw(
    random: Random, ports: Iterator[int], carried_bytes: float, sizes_bytes: tuple[int, int], duration_s: float
) -> Sequence[Connection]:
    least, most = sizes_bytes
    start_s, mean_bytes = time.monotonic() + LEAD_S, (most - least) / log(most / least)

    def arrival() -> tuple[int, float, int]:
        return next(ports), start_s + random.uniform(0, duration_s), random.randrange(len(USERS[4]))

    transfers = round(LOAD * carried_bytes / mean_bytes)
    sizes = (round(least * (most / least) ** ((at + 0.5) / transfers)) for at in range(transfers))
    return [
        *(Connection(*arrival(), size, upload=at % 2 == 1, split=at % 4 == 0) for at, size in enumerate(sizes)),
        *(
            Connection(*arrival(), length_s=LENGTHS_S[at % len(LENGTHS_S)])
            for at in range(round(ATTACKS_PER_S * duration_s))
        ),
    ]
