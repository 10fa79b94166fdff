"""The record of a change of order: what was seen, what changed, what it was expected to gain and what it did gain."""

from collections.abc import Mapping
from dataclasses import dataclass

from chains.estimate import Estimate
from chains.model import Order
from chains.planner import Cause


@dataclass(frozen=True)
class Decision:
    time_s: float
    cause: Cause
    previous: Order
    order: Order
    seen: str
    expected_gain: float | None
    loads_before_pps: Mapping[str, int]
    measured_gain: float | None = None
    """The gain over the previous order, worked out again from what was measured in the new one."""
    loads_after_pps: Mapping[str, int] | None = None


def describe(estimate: Estimate) -> str:
    facts = []
    for name, demand in estimate.demands.items():
        if demand.flood_pps:
            share = demand.flood_pps / demand.load_pps
            facts.append(f"{name} drops {share:.0%} of {demand.load_pps / 1000:.1f} kpps by verdict")
        if demand.overloaded:
            facts.append(f"{name} is overloaded")
    return "; ".join(facts) or "no function is dropping a flood"


def loads_pps(estimate: Estimate | None) -> dict[str, int]:
    return {name: round(demand.load_pps) for name, demand in estimate.demands.items()} if estimate else {}
