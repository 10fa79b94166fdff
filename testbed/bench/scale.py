"""A ring of switches full of chains, on one core: the start, the reaction to a flood, and CPU and memory."""

import os
import time

import psutil

from testbed.bench.arena import Arena
from testbed.bench.reaction import recovery_s
from testbed.bench.result import Measure, Result, Target
from testbed.lab.annex import TwoProcesses
from testbed.lab.layout import Json, Layout, Port
from testbed.lab.network import EDGE_MTU, Capacities, Lab, interface_of, temporary_lab
from testbed.lab.switch import SWITCH_CORE
from testbed.scenario import Phase, play
from testbed.traffic.floods import FLOODS
from testbed.waiting import wait_for

# Switches and chains. Each chain has four instances.
SIZES = {"a tenth": (2, 3), "full size": (16, 32)}
# Within the means of two cores that also play all the switches.
FLOOD_PPS, DDOS_PPS = 15_000, 5000
CALM_S = 3.0


def layout(switches: int, chains: int) -> Layout:
    """Each chain has its edges and two instances on one switch, and two instances on the next."""
    config, ports = Layout.shipped().config, {at: iter(range(1, 100)) for at in range(switches)}
    kinds = config["functions"]

    def pair(at: int) -> Json:
        return {side: f"s{at % switches + 1}:{next(ports[at % switches])}" for side in ("outside", "inside")}

    config |= {"switches": {f"s{at + 1}": {"dpid": at + 1} for at in range(switches)}, "functions": {}, "chains": {}}
    ring = range(switches if switches > 2 else 1)
    config["links"] = [{"ends": [f"s{at + 1}:101", f"s{(at + 1) % switches + 1}:100"]} for at in ring]
    for at in range(chains):
        suffix = f"-{at}" if at else ""
        config["chains"][f"web{suffix}"] = {**pair(at), "functions": [name + suffix for name in kinds]}
        for name, places in (("ddos", [at]), ("firewall", [at + 1]), ("ids", [at, at + 1])):
            instances = {f"{name[:2]}{at}-{number}": pair(place) for number, place in enumerate(places)}
            # Two cores cannot run dozens of IDS processes, so kernel filters stand in for all but the first chain's.
            config["functions"][name + suffix] = kinds["ddos" if at and name == "ids" else name] | {
                "instances": instances
            }
    return Layout(config=config)


def run(arena: Arena) -> Result:
    start, reaction = Measure("cold start, until every chain is ready", "s"), Measure("service is back", "s")
    cpu, memory = Measure("CPU when calm", "% of a core"), Measure("memory after a flood", "MB")
    for size, (switches, chains) in SIZES.items():
        name = f"rechain, {size}"
        arena.say(f"Building {switches} switches, {chains} chains and {4 * chains} instances")
        with temporary_lab(layout(switches, chains), pickup=True, switches=TwoProcesses) as lab:
            _plug_idle_edges(lab)
            lab.limit(Capacities(ddos_pps=DDOS_PPS))
            for seed in arena.seeds:
                lab.switch.wipe()
                arena.record(start, name, _cold_start_s(lab))
                assert lab.daemon.process
                daemon = psutil.Process(lab.daemon.process.pid)
                lab.daemon.wait_sampling()
                play(lab, [Phase("calm", 1)])
                daemon.cpu_percent()
                play(lab, [Phase("calm", CALM_S)])
                arena.record(cpu, name, daemon.cpu_percent())
                phases = [Phase("calm", 1), Phase("http", 2.5, FLOODS["http"].frames(seed), FLOOD_PPS)]
                arena.record(reaction, name, recovery_s(play(lab, phases), 1))
                arena.record(memory, name, daemon.memory_info().rss / 1e6)
                lab.daemon.stop()
    small, full = (f"rechain, {size}" for size in SIZES)
    growth = SIZES["full size"][1] / SIZES["a tenth"][1]
    arena.note = (
        f"The daemon has one core, which it shares with the traffic's sources. ddos carries {DDOS_PPS // 1000} kpps."
    )
    return Result(
        [start, reaction, cpu, memory],
        [
            Target("the 0.5 s allowed, over the reaction at full size", 0.5 / max(reaction.median(full), 0.01), 1),
            Target("cold start, s", start.median(full), 5, at_least=False),
            Target("memory, MB", memory.median(full), 300, at_least=False),
            *(
                Target(f"growth of {what}", each.median(full) / each.median(small), growth, at_least=False)
                for what, each in (("the start", start), ("CPU", cpu), ("memory", memory))
            ),
        ],
    )


def _plug_idle_edges(lab: Lab) -> None:
    for chain in list(lab.config()["chains"].values())[1:]:
        for port in (Port.of(chain["outside"]), Port.of(chain["inside"])):
            lab.switch.ip(f"link add {interface_of(port)} type veth peer name x{interface_of(port)}")
            lab.switch.plug(port, interface_of(port), EDGE_MTU)


def _cold_start_s(lab: Lab) -> float:
    lab.daemon.cores = os.sched_getaffinity(0) - {SWITCH_CORE} or {SWITCH_CORE}
    lab.daemon.start(lab.config())
    wait_for(lambda: lab.daemon.request("GET", "/readyz").is_success, "every chain to be ready", 60, every_s=0.1)
    return time.monotonic() - lab.daemon.started_s
