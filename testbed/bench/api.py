"""How quickly the API answers during an attack, what a crowd of clients costs, and how long a reload takes."""

import time
from copy import deepcopy
from statistics import median, quantiles

from testbed.bench.arena import RECHAIN, Arena
from testbed.bench.reaction import recovery_s
from testbed.bench.result import Measure, Result, Target
from testbed.scenario import Phase
from testbed.traffic.floods import FLOODS, mixed
from testbed.traffic.load import Reading

FLOOD_PPS, CALM_S, FLOOD_S = 60_000, 2.0, 5.0
READ_GOAL_MS = 10

# Clients, and the time between each one's requests.
ONE, HUNDRED, FLAT_OUT = (
    "rechain, 1 client at 20 a second",
    "rechain, 100 clients at 1 a second",
    "rechain, 100 clients flat out",
)
CROWDS = {ONE: (1, 0.05), HUNDRED: (100, 1.0), FLAT_OUT: (100, 0.0)}


def run(arena: Arena) -> Result:
    lab, pool = arena.lab, arena.lab.config()
    single = deepcopy(pool)
    lab.add_instance(pool, "firewall", "fw2")
    arena.scale()
    typical, slow = Measure("a chain's status is read in, median", "ms"), Measure("the same, 95th percentile", "ms")
    rate, lag = Measure("reads answered", "a second"), Measure("the control loop's worst lag", "ms")
    recovery, reload = Measure("service is back after three floods begin", "s"), Measure("a reload takes", "ms")
    for seed in arena.seeds:
        frames = mixed((FLOODS[name].frames(seed) for name in ("reflection", "http", "ids")), seed)
        for name, (clients, every_s) in CROWDS.items():
            with arena.contender(RECHAIN) as player:
                reading = Reading(
                    lab.switch, "/api/v1/chains/web", lab.daemon.token, clients, CALM_S + FLOOD_S, every_s
                )
                recording = player([Phase("calm", CALM_S), Phase("three", FLOOD_S, frames, FLOOD_PPS)])
                reading.wait()
                arena.record(lag, name, 1000 * lab.daemon.call("GET", "/api/v1/daemon")["loop_lag_s"])
            answered_s = reading.answered_s
            attacked_s = answered_s[round(len(answered_s) * CALM_S / recording.duration_s) :]
            arena.record(typical, name, 1000 * median(attacked_s))
            arena.record(slow, name, 1000 * quantiles(attacked_s, n=20)[-1])
            arena.record(rate, name, len(answered_s) / recording.duration_s)
            arena.record(recovery, name, recovery_s(recording, CALM_S))
        with arena.contender(RECHAIN):
            for name, config in (("no change", single), ("an instance added", pool), ("an instance removed", single)):
                lab.daemon.write(config)
                start_s = time.perf_counter()
                lab.daemon.call("POST", "/api/v1/reload")
                arena.record(reload, f"rechain, {name}", 1000 * (time.perf_counter() - start_s))
    return Result(
        [typical, slow, rate, lag, recovery, reload],
        [
            Target(f"the {READ_GOAL_MS} ms allowed for a read, over the median", READ_GOAL_MS / typical.median(ONE), 1),
            Target("service is back under 100 clients flat out, s", recovery.median(FLAT_OUT), 0.5, at_least=False),
        ],
    )
