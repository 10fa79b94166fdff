"""The highest rate of three floods at once at which 95% of benign requests are served."""

import json
from collections.abc import Callable, Sequence

import yaml

import testbed
from chains.prediction import GOOD_SERVICE
from testbed.bench.arena import (
    FUNCTIONS,
    MEMBER_PPS,
    NO_SHEDDING,
    ORACLE,
    PUBLISHED,
    RECHAIN,
    Arena,
    Player,
    fixed_orders,
)
from testbed.bench.port_steering import PERIOD_S
from testbed.bench.result import Measure, Result, Target
from testbed.lab.host import run
from testbed.scenario import USERS_RPS, Phase
from testbed.traffic.floods import FLOODS, disguised, mixed

FIRST_PPS, LAST_PPS = 12_000, 768_000

# The packets that a request sends inbound.
_PACKETS_EACH_WAY = 5

# The server does not answer a frame to this address.
_NOBODY = bytes.fromhex("02000000000f")


def sustained_attack(arena: Arena) -> Result:
    floods = {FLOODS[name].dropped_by: FLOODS[name] for name in ("reflection", "http", "ids")}
    survived = _compare(arena, lambda function, seed: floods[function].frames(seed))
    best = survived.median(ORACLE)
    return Result(
        [survived, *([_prediction_error(arena, survived, signature=True)] if arena.ids_pps else [])],
        [
            Target("rechain over the best fixed order", survived.median(RECHAIN) / best, 10),
            Target("the same with shedding off", survived.median(NO_SHEDDING) / best, 2),
        ],
    )


def no_signature(arena: Arena) -> Result:
    # The floods come from the users' own addresses, so the SYN rate limits would drop the users in any order.
    arena.lab.ddos.run("nft", "flush", "chain", "bridge", "ddos", "syn")
    survived = _compare(arena, disguised)
    return Result(
        [survived, _prediction_error(arena, survived, signature=False)],
        [Target("rechain over the best fixed order", survived.median(RECHAIN) / survived.median(ORACLE), 1.3)],
    )


def _compare(arena: Arena, draw: Callable[[str, int], Sequence[bytes]]) -> Measure:
    """`draw` gives, for a function and a seed, the flood that the function drops."""
    # The IDS is scaled by the benchmark's own test, so that it carries as much as the other two do beside the users.
    alone = [_NOBODY + frame[6:] for frame in mixed((draw(function, 0) for function in FUNCTIONS), 0)]
    arena.scale(carried_pps=lambda player: _search(player, alone, arena.quick))
    survived = Measure("attack survived", "kpps")
    for seed in arena.seeds:
        frames = mixed((draw(function, seed) for function in FUNCTIONS), seed)
        for name in arena.everyone():
            if name == ORACLE:  # Under a steady attack, it holds whichever fixed order did best.
                arena.record(survived, name, max(survived.runs[each][-1] for each in fixed_orders()))
                continue
            with arena.contender(name) as player:
                if name == PUBLISHED:
                    player([Phase("its first period", PERIOD_S, frames, FIRST_PPS)])
                elif name in (NO_SHEDDING, RECHAIN):
                    player([Phase("calm", 2)])
                arena.record(survived, name, _search(player, frames, arena.quick) / 1000)
    return survived


def _search(player: Player, frames: Sequence[bytes], quick: bool) -> float:
    """Double the rate until service fails, then halve the gap. What counts is the rate that was really sent."""
    settle_s, judged_s, halvings = (0.75, 0.6, 3) if quick else (1.0, 1.25, 4)
    survived_pps = 0.0

    def survives(rate_pps: float) -> bool:
        nonlocal survived_pps
        recording = player([Phase("attack", settle_s + judged_s, frames, rate_pps)])
        if good := recording.served(settle_s, settle_s + judged_s) >= GOOD_SERVICE:
            survived_pps = max(survived_pps, recording.sent[0] / recording.duration_s)
        return good

    low, high = float(FIRST_PPS), 2.0 * FIRST_PPS
    while high < LAST_PPS and survives(high):
        low, high = high, 2 * high
    for _ in range(halvings):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if survives(middle) else (low, middle)
    while not survived_pps and low > FIRST_PPS / 8 and not survives(low):
        low /= 2**0.5
    return survived_pps or low


def _prediction_error(arena: Arena, survived: Measure, *, signature: bool) -> Measure:
    """`rechain plan`, told the lab's capacities, against what was measured."""
    users_pps = USERS_RPS * _PACKETS_EACH_WAY
    capacities = {"ddos": MEMBER_PPS, "firewall": MEMBER_PPS, "ids": (arena.ids_pps + users_pps) * GOOD_SERVICE}
    mix = {
        "functions": {name: {"capacity": f"{rate_pps:.0f} pps"} for name, rate_pps in capacities.items()},
        "users": f"{users_pps} pps",
        "floods": [{"rate": "10 kpps", "dropped_by": name, "signature": signature} for name in FUNCTIONS],
    }
    path = arena.lab.ledger.directory / "mix.yaml"
    path.write_text(yaml.safe_dump(mix))
    steps = json.loads(run(*testbed.RECHAIN, "plan", path, "--json"))["steps"]
    error = Measure("error of rechain plan", "%")
    for name, step in {**{each: each for each in fixed_orders()}, NO_SHEDDING: "+ split"}.items():
        error.runs[name] = [100 * (steps[step]["survives_pps"] / 1000 / each - 1) for each in survived.runs[name]]
    return error
