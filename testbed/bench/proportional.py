"""A day's load, compressed, on a pool that parks instances and on one that is always on."""

import re
import time
from copy import deepcopy
from itertools import pairwise
from random import Random
from statistics import quantiles

import psutil

from testbed.bench.arena import RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target, mean
from testbed.lab.agents import Agents
from testbed.lab.limits import deepen_buffers
from testbed.lab.network import Capacities, Lab
from testbed.traffic.floods import datagrams
from testbed.traffic.judged import repeating
from testbed.traffic.load import LEAD_S, Sending
from testbed.traffic.sender import Burst
from testbed.traffic.timed import timed

ALWAYS, ALONE, AGENTS = "always on", "rechain, heartbeats alone", "rechain, with agents"

INSTANCES, INSTANCE_CORES = 6, 0.12

# An instance's capacity is the load at which it uses this much of its quota.
# Overloaded it forwards more, since it then works in batches.
FULL = 0.9

# Percent of the peak at each hour from midnight, shaped like a workplace's uplink.
DAY = (16, 12, 10, 9, 9, 11, 17, 32, 60, 86, 97, 100, 92, 96, 98, 91, 78, 58, 43, 36, 32, 28, 24, 20, 16)

# The pool is sized to be 80% full at the peak with one instance lost.
PEAK = 0.8 * (INSTANCES - 1) / INSTANCES

HOUR_S, QUICK_HOUR_S, STEPS = 5.0, 2.0, 8

# The period of the CPU quota, for most of which an instance may stand still at any load.
TARGET_S = 0.02

# Parking waits for a quarter of an hour of the compressed day.
PATIENCE_HOURS = 0.25

WATCH_S = 0.2

_SINK = "table inet sink { chain input { type filter hook input priority 0; udp dport 443 counter drop; }; }"


def run(arena: Arena) -> Result:
    lab, always = arena.lab, arena.lab.config()
    lab.pool(always, INSTANCES, ballast=True)
    deepen_buffers(lab.switch.forwarder.pid)
    lab.limit(Capacities(ids_cores=INSTANCE_CORES))
    arena.ids_pps = _capacity_pps(arena)
    lab.server.run("nft", _SINK)
    hour_s, agents, parking = QUICK_HOUR_S if arena.quick else HOUR_S, Agents(lab, always), deepcopy(always)
    parking["functions"]["ids"]["parking"] = {"delay_target_s": TARGET_S, "after_s": PATIENCE_HOURS * hour_s}
    arena.note = (
        f"Capacities are scaled down: {INSTANCES} IDS instances of {arena.ids_pps / 1000:.1f} kpps, on "
        f"{INSTANCE_CORES:.0%} of a core each. "
        f"An hour lasts {hour_s:g} s, and the peak fills {PEAK:.0%} of the pool."
    )
    work, cpu, lost = (
        Measure("instance-seconds", "s"),
        Measure("CPU-seconds of the IDS", "s"),
        Measure("lost", "packets"),
    )
    worst, tail = Measure("mean delay in the worst hour", "ms"), Measure("99th percentile of delay", "ms")
    contenders = {ALWAYS: always, **({} if arena.quick else {ALONE: parking}), AGENTS: parking}
    for seed in arena.seeds:
        for name, config in contenders.items():
            with arena.contender(RECHAIN, ("ids",), config=config):
                lab.daemon.wait_tracking()
                agents.start(*(lab.processes if name == AGENTS else ()))
                figures = _day(lab, seed, PEAK * INSTANCES * arena.ids_pps, hour_s)
                agents.stop()
            for measure, figure in zip((work, cpu, lost, worst, tail), figures, strict=True):
                arena.record(measure, name, figure)
    return Result(
        [work, cpu, lost, worst, tail],
        [
            Target("instance-seconds always on, over those with parking", work.median(ALWAYS) / work.median(AGENTS), 2),
            Target("packets lost with parking", max(lost.runs[AGENTS]), 0, at_least=False),
            Target("mean delay in the worst hour, ms", max(worst.runs[AGENTS]), 1000 * TARGET_S, at_least=False),
        ],
    )


def _capacity_pps(arena: Arena) -> float:
    rate_pps, process = 1000.0, [psutil.Process(arena.lab.processes["ids1"].pid)]
    with arena.contender("the IDS alone", ("ids",)):
        for _ in range(5):
            before_s = _cpu_s(process)
            Sending(arena.lab.client, [Burst(datagrams(0), rate_pps, None, 2)]).wait()
            rate_pps *= FULL * INSTANCE_CORES * 2 / (_cpu_s(process) - before_s)
    return rate_pps


def _day(lab: Lab, seed: int, peak_pps: float, hour_s: float) -> tuple[float, ...]:
    random, frames, start_s, step_s = Random(seed), datagrams(seed), time.monotonic() + LEAD_S, hour_s / STEPS
    shares = [(a + (b - a) * step / STEPS) / 100 for a, b in pairwise(DAY) for step in range(STEPS)]
    bursts = [
        Burst(frames, peak_pps * share * random.uniform(0.95, 1.05), start_s + at * step_s, step_s)
        for at, share in enumerate(shares)
    ]
    processes = [psutil.Process(each.pid) for each in lab.processes.values()]
    readings: list[tuple[float, int]] = []
    cpu_s, arrived = _cpu_s(processes), _arrived(lab)
    with timed(lab) as delays:
        sending = Sending(lab.client, bursts)
        with repeating(lambda _: readings.append((time.monotonic(), _at_work(lab))), WATCH_S):
            sending.wait()
        time.sleep(1)  # For the queues to empty.
    working_s = sum((end_s - begin_s) * count for (begin_s, count), (end_s, _) in pairwise(readings))
    hours = [[each for sent_s, each in delays if (sent_s - start_s) // hour_s == hour] for hour in range(24)]
    return (
        *(working_s, _cpu_s(processes) - cpu_s, sum(sending.sent) - (_arrived(lab) - arrived)),
        *(1000 * max(map(mean, hours)), 1000 * quantiles([each for _, each in delays], n=100)[-1]),
    )


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def _at_work(lab: Lab) -> int:
    return sum(each["share"] > 0 for each in lab.daemon.chain()["members"])


def _arrived(lab: Lab) -> int:
    return int(re.findall(r"packets (\d+)", lab.server.run("nft", "list table inet sink"))[0])
