"""The record of each change: what was seen, what changed, what it was expected to gain and what it did gain."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from chains.capacity import Costs
from chains.estimate import Estimate
from chains.gauge import FLOOD_MIN_PPS
from chains.model import Order
from chains.planner import Cause
from chains.routing import droppers
from chains.streams import Route, rate_words, route_words
from chains.weighing import Class

DECISIONS_KEPT = 50

# A change is judged once the queues that were filled before it have had time to empty.
JUDGE_AFTER_S = 0.5

_ABOUT_CLASSES = (Cause.SIGNATURE, Cause.SPLIT, Cause.SHED, Cause.RELEASE, Cause.LAPSE)


@dataclass(eq=False)
class Decision:
    time_s: float
    cause: Cause
    change: str
    seen: str
    expected_gain: float | None
    loads_before_pps: Mapping[str, int]
    measured_gain: float | None = None
    loads_after_pps: Mapping[str, int] | None = None
    actor: str | None = None
    """Who asked for it. None for the planner."""
    applied: bool = True
    """False for what a chain that only observes would have done."""


class Journal:
    def __init__(self) -> None:
        self.decisions: deque[Decision] = deque(maxlen=DECISIONS_KEPT)
        self.counts = dict.fromkeys(Cause, 0)
        self._fresh: dict[Decision, None] = {}

    def add(self, decision: Decision) -> None:
        self.decisions.append(decision)
        self.counts[decision.cause] += decision.applied
        self._fresh[decision] = None

    def judge(self, decision: Decision, loads_pps: Mapping[str, int], gain: float | None) -> None:
        decision.loads_after_pps, decision.measured_gain = loads_pps, gain
        self._fresh[decision] = None

    def take_fresh(self) -> list[Decision]:
        """Those that were added or judged since the last time."""
        fresh, self._fresh = self._fresh, {}
        return list(fresh)

    def judge_classes(self, loads_pps: Mapping[str, int], costs: Mapping[str, Costs], now_s: float) -> None:
        """Changes to classes come in bunches, so each is credited with all that the busiest function gained."""
        for each in (each for each in self.decisions if each.loads_before_pps.keys() == loads_pps.keys()):
            if (
                each.cause in _ABOUT_CLASSES
                and each.applied
                and each.loads_after_pps is None
                and now_s - each.time_s >= JUDGE_AFTER_S
            ):
                before, after = (
                    {name: load * costs[name].pass_s for name, load in loads.items()}
                    for loads in (each.loads_before_pps, loads_pps)
                )
                self.judge(each, loads_pps, None if each.expected_gain is None else relief(before, after))


def relief(before: Mapping[str, float], after: Mapping[str, float]) -> float:
    """The most that any function is relieved by, as a share of the busiest one's utilisation before."""
    busiest = max(before.values())
    return max(before[name] - after[name] for name in before) / busiest if busiest else 0.0


def effect(decision: Decision, capacities_pps: Mapping[str, float]) -> str:
    """What it did to the function that it relieved most or, until that is measured, what it is expected to gain."""
    before, after = decision.loads_before_pps, decision.loads_after_pps
    if not decision.expected_gain:
        return ""
    if not after or before.keys() != after.keys():
        return f"expected gain {decision.expected_gain:.0%}"
    largest_pps = max([1.0, *before.values(), *capacities_pps.values()])
    name = max(before, key=lambda name: (before[name] - after[name]) / capacities_pps.get(name, largest_pps))
    if after[name] >= before[name]:
        return "no function's load fell"
    if name in capacities_pps:
        was, now = (loads[name] / capacities_pps[name] for loads in (before, after))
        return f"{name} load fell from {was:.0%} to {now:.0%}"
    return f"{name} load fell from {before[name] / 1000:.1f} to {after[name] / 1000:.1f} kpps"


def order_change(order: Order, *, applied: bool = True) -> str:
    return f"the order {'is now' if applied else 'would be'} {', '.join(order)}"


def estimate_seen(estimate: Estimate) -> str:
    facts = []
    for name, demand in estimate.demands.items():
        if demand.flood_pps:
            facts.append(_drops(name, demand.flood_pps / demand.load_pps, demand.load_pps))
        if demand.overloaded:
            facts.append(f"{name} is overloaded")
    facts += [f"the link {name} is overloaded" for name in estimate.congested]
    return "; ".join(facts) or "no function is dropping a flood"


def class_change(each: Class, route: Route, limit_pps: float | None, *, lapsed: bool) -> tuple[Cause, str] | None:
    """What has changed about a class that had this route and limit. A meter's rate moves without record."""
    if lapsed:
        return (Cause.LAPSE, f"{each.signature} is no longer a class") if route else None
    routed = route_words(each.route)
    if each.limit_pps and not limit_pps:
        return Cause.SHED, f"{each.signature} goes {routed}, held to {rate_words(each.limit_pps)}"
    if each.route != route:
        return Cause.SPLIT if len(each.route) > 1 else Cause.SIGNATURE, f"{each.signature} goes {routed}"
    return (Cause.RELEASE, f"{each.signature} is no longer shed") if limit_pps and not each.limit_pps else None


def class_seen(each: Class) -> str:
    if each.reported and each.dropper and not each.evidence:
        return f"an agent reports that {each.dropper} drops it"
    if each.rate_pps < FLOOD_MIN_PPS or not droppers(each.drops):
        return "no function is dropping a flood of it"
    facts = [_drops(name, each.drops[name], each.steady_pps) for name in droppers(each.drops)]
    return "; ".join([*facts, *(["users share its headers, so it is never shed"] if each.has_users else [])])


def loads_pps(estimate: Estimate | None) -> dict[str, int]:
    return {name: round(demand.load_pps) for name, demand in estimate.demands.items()} if estimate else {}


def _drops(name: str, share: float, rate_pps: float) -> str:
    return f"{name} drops {share:.0%} of {rate_words(rate_pps)} by verdict"
