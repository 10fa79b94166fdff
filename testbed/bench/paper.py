"""The two experiments of Iffländer and Fella (ICPE 2019): a firewall and an IDS, in both orders, under rising load.

In the paper the firewall is the quicker of the two on an HTTP flood and the slower on an IDS flood of large packets. So
here its link is narrowed in bytes as well as in packets.
"""

from dataclasses import replace

from testbed.bench.arena import RECHAIN, Arena, fixed_orders
from testbed.bench.result import Measure, Result, Target
from testbed.lab.limits import limit_link
from testbed.scenario import Phase
from testbed.traffic.floods import FLOODS, Flood

FUNCTIONS = "firewall", "ids"
FIREWALL_PPS, IDS_PPS = 100_000, 60_000

# The firewall carries FIREWALL_PPS up to this frame size, and about 17 kpps of the IDS flood's frames.
LEAST_BYTES = 200
LARGE_BYTES = 1100

RATES_PPS = {"http": (24_000, 48_000, 72_000, 96_000), "ids": (14_000, 28_000, 42_000, 56_000)}


def run(arena: Arena) -> Result:
    arena.scale(None, FIREWALL_PPS, IDS_PPS)
    for side in ("out", "in"):
        limit_link(arena.lab.switch, f"firewall-{side}", FIREWALL_PPS, LEAST_BYTES)
    large = replace(
        FLOODS["ids"], transport=lambda random, port: FLOODS["ids"].transport(random, port) / bytes(LARGE_BYTES)
    )
    http, ids = _experiment(arena, FLOODS["http"], RATES_PPS["http"]), _experiment(arena, large, RATES_PPS["ids"])
    firewall_first, ids_first = fixed_orders(FUNCTIONS)
    against_winner = (each.median(RECHAIN) / max(map(each.median, (firewall_first, ids_first))) for each in (http, ids))
    return Result(
        [http, ids],
        [
            Target("rechain over the winner, in its worse experiment", min(against_winner), 0.97),
            Target(
                "HTTP flood: firewall first over IDS first", http.median(firewall_first) / http.median(ids_first), 1
            ),
            Target("IDS flood: IDS first over firewall first", ids.median(ids_first) / ids.median(firewall_first), 1),
        ],
    )


def _experiment(arena: Arena, flood: Flood, rates_pps: tuple[int, ...]) -> Measure:
    served = Measure(f"requests served as the {flood.title} rises to {rates_pps[-1] // 1000} kpps", "%")
    step_s = 1.5 if arena.quick else 2.5
    for seed in arena.seeds:
        phases = [Phase(flood.title, step_s, flood.frames(seed), rate, [flood.dropped_by]) for rate in rates_pps]
        for name in arena.everyone(FUNCTIONS):
            with arena.contender(name, FUNCTIONS) as player:
                recording = player([Phase("calm", 1), *phases])
            arena.record(served, name, 100 * recording.served(1, recording.duration_s))
    return served
