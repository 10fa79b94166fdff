"""How long packets are lost when a member fails or is drained, and attacks get through when one stops inspecting."""

import signal
from collections.abc import Callable
from copy import deepcopy
from random import Random

from testbed.addresses import USERS
from testbed.bench.arena import RECHAIN, Arena, fixed_orders
from testbed.bench.result import Measure, Result, Target
from testbed.lab.layout import Json
from testbed.lab.members import FILES
from testbed.lab.network import Lab
from testbed.traffic.numbered import CLOSED_PORT, OPEN_PORT, arrivals, span_ms, template
from testbed.waiting import wait_for

GOAL_MS = 250
TRIALS, QUICK_TRIALS = 3, 2
DURATION_S, EARLIEST_S = 2.0, 0.7

PLAIN = next(iter(fixed_orders()))
POOL, BYPASS = "rechain, pool of two", "rechain, bypass"

Action = Callable[[], object]


def run(arena: Arena) -> Result:
    lab, pool = arena.lab, arena.lab.config()
    lab.start_ids(pickup=True)
    bypass = deepcopy(pool)
    bypass["functions"]["ids"]["on_failure"] = "bypass"
    lab.add_instance(pool, "ids", "ids2")
    lab.add_instance(pool, "firewall", "fw2")
    lab.start_ids("ids2", pickup=True)
    configs = {PLAIN: None, POOL: pool, BYPASS: bypass}

    outages = {name: Measure(f"{name}: packets are lost for", "ms") for name in _faults(lab)}
    leak = Measure("firewall rules flushed: attacks get through for", "ms")
    drain = Measure("drain and resume: packets lost", "in all")
    for seed in arena.seeds:
        random = Random(seed)
        for trial in range(QUICK_TRIALS if arena.quick else TRIALS):
            for name, config in list(configs.items())[bool(trial) :]:
                for title, (fault, repair) in _faults(lab).items():
                    arrived = _trial(arena, config, OPEN_PORT, fault, random)
                    arena.record(outages[title], name, span_ms([not each for each in arrived]))
                    repair()
                if name != BYPASS:
                    arrived = _trial(
                        arena,
                        config,
                        CLOSED_PORT,
                        lambda: lab.firewall.run("iptables", "-P", "FORWARD", "ACCEPT"),
                        random,
                    )
                    arena.record(leak, name, span_ms(arrived))
                    lab.firewall.run("iptables-restore", FILES / "iptables.rules")
            arena.record(
                drain, POOL, _trial(arena, pool, OPEN_PORT, lambda: _drain_and_resume(lab), random).count(False)
            )
    worst_ms = max(max(each.runs.get(name, [0])) for each in (*outages.values(), leak) for name in (POOL, BYPASS))
    return Result(
        [*outages.values(), leak, drain],
        [
            Target(f"the {GOAL_MS} ms allowed, over the longest of any failover", GOAL_MS / worst_ms, 1),
            Target("packets lost in drains", sum(drain.runs[POOL]), 0, at_least=False),
        ],
    )


def _faults(lab: Lab) -> dict[str, tuple[Action, Action]]:
    """Each with its repair."""

    def send(how: signal.Signals) -> Action:
        return lambda: lab.processes["ids1"].send_signal(how)

    def restart() -> None:
        lab.start_ids(pickup=True)

    return {
        "IDS killed": (send(signal.SIGKILL), restart),
        "IDS frozen": (send(signal.SIGSTOP), send(signal.SIGCONT)),
        "link down": (lambda: lab.ids.ip("link set inside down"), restart),
    }


def _trial(arena: Arena, config: Json | None, port: int, event: Action, random: Random) -> list[bool]:
    """Each has a new daemon, or the hold-down would grow. The event falls anywhere between two heartbeats."""
    lab = arena.lab
    with arena.contender(RECHAIN if config else PLAIN, config=config):
        if config:
            wait_for(lambda: all(each["tracking"] for each in lab.daemon.chain()["members"]), "the tracking probes")
        templates = [template(user, port) for user in USERS[4]]
        return arrivals(lab, templates, port, DURATION_S, event, EARLIEST_S + random.uniform(0, 0.1))


def _drain_and_resume(lab: Lab) -> None:
    for method in ("PUT", "DELETE"):
        lab.daemon.call(method, "/api/v1/instances/ids1/drain")
