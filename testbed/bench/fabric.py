"""On the paper's four switches: how long packets are lost when a link fails, and at a reorder by tag or by port."""

from collections.abc import Callable
from functools import partial
from random import Random

from testbed.addresses import USERS
from testbed.bench.arena import FUNCTIONS, RECHAIN, Arena
from testbed.bench.result import Measure, Result, Target
from testbed.lab.layout import Port
from testbed.lab.network import Lab, interface_of, temporary_lab
from testbed.traffic.numbered import OPEN_PORT, arrivals, span_ms, template
from testbed.waiting import wait_for

GOAL_MS = 100
TRIALS, QUICK_TRIALS = 4, 3
DURATION_S, EARLIEST_S = 1.2, 0.4

_SILENCE = "root", "pfifo", "limit", "0"


def run(arena: Arena) -> Result:
    lab = arena.lab
    outages = {name: Measure(f"{name}: packets are lost for", "ms") for name in ("link down", "link silent")}
    back, reorder = Measure("link back: packets lost", "in all"), Measure("reorder: packets are lost for", "ms")
    trials = QUICK_TRIALS if arena.quick else TRIALS
    for seed in arena.seeds:
        random = Random(seed)
        for link in random.sample(lab.config()["links"], trials):
            ends = [interface_of(Port.of(end)) for end in link["ends"]]
            for title, (fault, repair) in _faults(lab, ends).items():
                with arena.contender(RECHAIN):
                    arena.record(outages[title], RECHAIN, _lost_ms(lab, fault, random))
                    arena.record(back, RECHAIN, _arrived(lab, repair, random, 3.5).count(False))
        with temporary_lab() as single:
            for name, own, steering in (
                ("rechain, by tag, four switches", lab, "tag"),
                ("rechain, by port, four switches", lab, "port"),
                ("rechain, by port, one switch", single, "port"),
            ):
                _reorders(Arena(own, [seed], arena.quick), reorder, name, steering, trials, random)
    worst_ms = max(max(each.runs[RECHAIN]) for each in outages.values())
    return Result(
        [*outages.values(), back, reorder],
        [
            Target(f"the {GOAL_MS} ms allowed, over the longest of any reroute", GOAL_MS / max(worst_ms, 0.5), 1),
            Target("packets lost when links come back", sum(back.runs[RECHAIN]), 0, at_least=False),
        ],
    )


def _faults(lab: Lab, ends: list[str]) -> dict[str, tuple[Callable[[], object], Callable[[], object]]]:
    """Each with its repair. A silent link keeps its carrier, as one through a tunnel or a converter would."""

    def queues(*words: str) -> Callable[[], object]:
        script = "".join(f"qdisc replace dev {end} {' '.join(words)}\n" for end in ends)
        return lambda: lab.switch.run("tc", "-batch", "-", stdin=script)

    def carrier(state: str) -> Callable[[], object]:
        return lambda: lab.switch.ip(f"link set {ends[0]} {state}")

    return {
        "link down": (carrier("down"), carrier("up")),
        "link silent": (queues(*_SILENCE), queues("root", "noqueue")),
    }


def _reorders(arena: Arena, measure: Measure, name: str, steering: str, trials: int, random: Random) -> None:
    lab, config = arena.lab, arena.lab.config()
    config["chains"]["web"]["steering"] = steering
    with arena.contender(RECHAIN, config=config):
        wait_for(lambda: all(each["tracking"] for each in lab.daemon.chain()["members"]), "the tracking probes")
        for turn in range(1, 2 * trials + 1):
            order = FUNCTIONS[turn % 3 :] + FUNCTIONS[: turn % 3]
            arena.record(measure, name, _lost_ms(lab, partial(lab.daemon.pin, order), random))
        lab.daemon.unpin()


def _arrived(lab: Lab, event: Callable[[], object], random: Random, duration_s: float = DURATION_S) -> list[bool]:
    templates = [template(user) for user in USERS[4]]
    return arrivals(lab, templates, OPEN_PORT, duration_s, event, EARLIEST_S + random.uniform(0, 0.1))


def _lost_ms(lab: Lab, event: Callable[[], object], random: Random) -> float:
    return span_ms([not each for each in _arrived(lab, event, random)])
