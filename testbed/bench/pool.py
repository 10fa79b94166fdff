"""What two equal instances of a function carry, against one."""

from copy import deepcopy

from testbed.bench.arena import RECHAIN, Arena, fixed_orders
from testbed.bench.result import Measure, Result, Target
from testbed.lab.limits import limit_link
from testbed.lab.network import Capacities

# Low enough for the software switch to feed two of them through the whole chain.
INSTANCE_PPS = 10_000
OFFER = 1.3

PLAIN = next(iter(fixed_orders()))
ONE, TWO = "rechain, one instance", "rechain, two instances"


def run(arena: Arena) -> Result:
    lab, single = arena.lab, arena.lab.config()
    pools = {function: deepcopy(single) for function in ("ids", "firewall")}
    lab.add_instance(pools["ids"], "ids", "ids2")
    lab.add_instance(pools["firewall"], "firewall", "fw2")
    arena.scale(ddos_pps=None, firewall_pps=None, ids_pps=INSTANCE_PPS)

    measures = []
    for function, pool in pools.items():
        if function == "firewall":
            lab.limit(Capacities(firewall_pps=INSTANCE_PPS))
            limit_link(lab.switch, "fw2-out", INSTANCE_PPS)
        measures.append(measure := Measure(f"benign throughput where {function} is the limit", "kpps"))
        for _ in arena.seeds:
            for name, config, instances in ((PLAIN, None, 1), (ONE, single, 1), (TWO, pool, 2)):
                with arena.contender(RECHAIN if config else PLAIN, config=config):
                    arena.record(measure, name, arena.throughput_pps(OFFER * instances * INSTANCE_PPS, 4) / 1000)
    arena.note = (
        f"Capacities are scaled down: each IDS to {arena.ids_pps / 1000:.1f} kpps by a CPU quota, "
        f"then each firewall to {INSTANCE_PPS // 1000} kpps by link shaping."
    )
    ratios = {function: each.median(TWO) / each.median(ONE) for function, each in zip(pools, measures, strict=True)}
    return Result(measures, [Target(f"two instances of {name} over one", ratio, 1.8) for name, ratio in ratios.items()])
