"""The daemon's own cost: pinning an order, taking in samples, idling, and planning."""

import time
from collections.abc import Callable
from itertools import cycle, permutations
from random import Random
from statistics import median

import psutil

from chains.capacity import Costs
from chains.routing import Mixed, rerouted, soonest, split
from chains.shedding import FILL, limits_pps
from chains.streams import Stream, whole
from testbed.bench.arena import FUNCTIONS, RECHAIN, Arena
from testbed.bench.port_steering import steer
from testbed.bench.result import Measure, Result, Target
from testbed.scenario import Phase
from testbed.traffic.floods import FLOODS, mixed

REORDERS = 200
SAMPLES = "rechain_sflow_samples_total"
BY_HAND = "ovs-ofctl add-flows"

# A real switch, sampling densely enough to send more than the target.
DENSE_SAMPLING, FLOOD_PPS = 4, 80_000


def run(arena: Arena) -> Result:
    arena.scale()
    pin, samples = Measure("order changed and confirmed", "ms"), Measure("sFlow samples taken in", "a second")
    cpu, memory = Measure("CPU", "% of a core"), Measure("memory", "MB")
    planning = Measure("plan for 4 functions", "ms")
    lab, orders = arena.lab, cycle(permutations(FUNCTIONS))
    for seed in arena.seeds:
        arena.record(pin, BY_HAND, _median_ms(lambda: steer(lab, next(orders)), REORDERS // 10))
        with arena.contender(RECHAIN) as player:
            assert lab.daemon.process
            daemon = psutil.Process(lab.daemon.process.pid)
            daemon.cpu_percent()
            player([Phase("calm", 4 if arena.quick else 10)])
            arena.record(cpu, "rechain, calm", daemon.cpu_percent())
            arena.record(memory, "rechain, calm", daemon.memory_info().rss / 1e6)

            arena.record(pin, RECHAIN, _median_ms(lambda: lab.daemon.pin(next(orders)), REORDERS))
            lab.daemon.unpin()

            lab.switch.sample(DENSE_SAMPLING)
            frames = mixed((FLOODS[name].frames(seed) for name in ("reflection", "http", "ids")), seed)
            before, _ = lab.daemon.metric(SAMPLES), daemon.cpu_percent()
            recording = player([Phase("attack", 2 if arena.quick else 5, frames, FLOOD_PPS)])
            arena.record(samples, RECHAIN, (lab.daemon.metric(SAMPLES) - before) / recording.duration_s)
            arena.record(cpu, "rechain, sampling densely", daemon.cpu_percent())
            arena.record(memory, "rechain, sampling densely", daemon.memory_info().rss / 1e6)
        for classes in (4, 32):
            arena.record(planning, f"rechain, {classes} classes", _median_ms(_planner(classes, seed), 50))
    return Result(
        [pin, samples, cpu, memory, planning],
        [
            Target("the 10 ms allowed for a pin, over the time that it takes", 10 / pin.median(RECHAIN), 1),
            Target("sFlow samples a second", samples.median(RECHAIN), 20_000),
            Target("CPU when calm, %", cpu.median("rechain, calm"), 5, at_least=False),
            Target("memory when calm, MB", memory.median("rechain, calm"), 150, at_least=False),
            Target("plan for 32 classes, ms", planning.median("rechain, 32 classes"), 10, at_least=False),
        ],
    )


def _median_ms(work: Callable[[], object], times: int) -> float:
    def once() -> float:
        start_s = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - start_s)

    return median(once() for _ in range(times))


def _planner(classes: int, seed: int) -> Callable[[], object]:
    """Half of the classes need a split, and half a meter."""
    random, names = Random(seed), ("a", "b", "c", "d")
    orders = tuple(permutations(names))
    costs = {name: Costs.flat(random.uniform(16_000, 64_000)) for name in names}
    shares = [{name: random.uniform(0.1, 0.25) for name in names} for _ in range(classes // 2)]
    splits = [Mixed(Stream(random.uniform(500, 2000), whole(names), drops), orders) for drops in shares]
    pure = [(random.uniform(1000, 50_000), random.choice(names)) for _ in range(classes // 2)]

    def plan() -> object:
        floods = [Stream(rate_pps, whole(soonest(orders, name)), {name: 1.0}) for rate_pps, name in pure]
        return limits_pps(floods, rerouted(splits, split(splits, floods, costs)), costs, dict.fromkeys(names, FILL))

    return plan
