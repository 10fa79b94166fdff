"""Choose an order. A change needs a predicted gain, and may not take a risk unless the chain is already in trouble.

Each flood is taken to be dropped by its one function only. Moving a function ahead of another then takes its flood
off the other's load and puts the other's flood on its own.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from chains.capacity import Costs
from chains.estimate import Estimate
from chains.model import Chain, Direction, Order
from chains.orders import permitted_orders

# Above BUSY a function needs relief; up to SAFE it may be given more. The gap keeps the two aims from taking turns.
BUSY = 0.85
SAFE = 0.7

# Both gains are well above the error of an estimate, and differences within TIE are within it.
MIN_RELIEF = 0.15
MIN_SAVING = 0.1
TIE = 0.05

# A function never seen overloaded is hoped to carry this many times the chain's load. If not, that is soon learned.
HOPED_HEADROOM = 2.0


class Cause(StrEnum):
    RELIEF = "relief"
    """It lowers the utilisation of the busiest function or trunk."""
    SAVING = "saving"
    """It lowers the packets handled by all functions together."""
    TRIAL = "trial"
    """It shows whether another function drops the flood that overloads this one."""
    CALM = "calm"
    PIN = "pin"
    SIGNATURE = "signature"
    SPLIT = "split"
    SHED = "shed"
    RELEASE = "release"
    LAPSE = "lapse"
    POOL = "pool"
    """A function's traffic moved between its instances, or the function went out of service or came back."""


@dataclass(frozen=True)
class Forecast:
    order: Order
    loads_pps: Mapping[str, float]
    utilisations: Mapping[str, float]
    fullest_trunk: float = 0.0

    @property
    def busiest(self) -> float:
        return max(self.fullest_trunk, *self.utilisations.values())

    @property
    def work_pps(self) -> int:
        return round(sum(self.loads_pps.values()))

    def gain_over(self, other: "Forecast", cause: Cause) -> float:
        new, old = (self.work_pps, other.work_pps) if cause is Cause.SAVING else (self.busiest, other.busiest)
        gain = 1 - new / old if old else 0.0
        # A function that is as busy either way must not hide the relief of a trunk.
        if cause is Cause.RELIEF and other.fullest_trunk > BUSY and not self.burdened_beyond(other):
            return max(gain, 1 - self.fullest_trunk / other.fullest_trunk)
        return gain

    def burdened_beyond(self, other: "Forecast") -> list[str]:
        """The functions that get more than they do in the other."""
        return [name for name, load_pps in self.loads_pps.items() if load_pps > other.loads_pps[name] * (1 + TIE)]


@dataclass(frozen=True)
class Proposal:
    order: Order
    cause: Cause
    gain: float | None = None


def forecast(estimate: Estimate, order: Order) -> Forecast:
    now, then = _spared_pps(estimate, estimate.order), _spared_pps(estimate, order)
    hoped = Costs.flat(HOPED_HEADROOM * max(max(each.load_pps, each.proven_pps) for each in estimate.demands.values()))
    loads, utilisations = {}, {}
    for name, demand in estimate.demands.items():
        loads[name] = max(demand.flood_pps, demand.load_pps + now[name] - then[name])
        utilisations[name] = (demand.costs or hoped).utilisation(loads[name] - demand.flood_pps, demand.flood_pps)
    own_pps, next_pps = estimate.trunk_loads_pps(estimate.order), estimate.trunk_loads_pps(order)
    trunks = {
        name: (max(0.0, seen.offered_pps - own_pps[name]) + next_pps[name]) * costs.pass_s
        for name, seen in estimate.carriage.trunks.items()
        if (costs := seen.costs) and (own_pps[name] or next_pps[name])
    }
    return Forecast(order, loads, utilisations, max(trunks.values(), default=0.0))


def propose(chain: Chain, estimate: Estimate) -> Proposal | None:
    if not estimate.flooded and not estimate.congested:
        return None
    now = forecast(estimate, estimate.order)
    floods_pps = {name: demand.flood_pps for name, demand in estimate.demands.items() if demand.flood_pps}
    leaders = sorted(floods_pps, key=floods_pps.__getitem__, reverse=True)
    leaders += [name for name in estimate.order if estimate.congested and name not in leaders]
    options = [forecast(estimate, order) for order in permitted_orders(chain, leaders)]
    if now.busiest > BUSY:
        lightest = _about_least(options, lambda each: each.busiest)
        safest = _about_least(lightest, lambda each: _risk(estimate, each))
        best = min(_about_least(safest, lambda each: max(BUSY, each.fullest_trunk)), key=lambda each: each.work_pps)
        if (gain := best.gain_over(now, Cause.RELIEF)) >= MIN_RELIEF:
            return Proposal(best.order, Cause.RELIEF, gain)
    best = min(
        (each for each in options if _harmless(estimate, now, each)), key=lambda each: each.work_pps, default=now
    )
    if (gain := best.gain_over(now, Cause.SAVING)) >= MIN_SAVING:
        return Proposal(best.order, Cause.SAVING, gain)
    return None


def propose_trial(chain: Chain, estimate: Estimate, seen_ahead: Collection[tuple[str, str]]) -> Proposal | None:
    """Show a flood that overloads its function to the functions behind, which may drop it too, and more cheaply.

    `seen_ahead` holds each (a, b) for which a has already stood ahead of b while b had its flood.
    """
    for name, demand in estimate.demands.items():
        if not demand.overloaded or demand.floods_pps[Direction.INBOUND] < demand.load_pps / 2:
            continue
        assert demand.costs, "an overloaded function has costs"
        untried = [
            other
            for other in estimate.order[estimate.order.index(name) + 1 :]
            if (other, name) not in seen_ahead
            and (
                (costs := estimate.demands[other].costs) is None
                or costs.drop_s < demand.costs.drop_s * (1 - MIN_RELIEF)
            )
        ]
        shown = {
            order: sum(order.index(other) < order.index(name) for other in untried)
            for order in permitted_orders(chain, untried)
        }
        best = max(shown, key=shown.__getitem__)
        if shown[best]:
            return Proposal(best, Cause.TRIAL)
    return None


def _spared_pps(estimate: Estimate, order: Order) -> dict[str, float]:
    """For each function, the floods that are dropped before they reach it."""
    spared = dict.fromkeys(order, 0.0)
    for direction in Direction:
        dropped_pps = 0.0
        for name in direction.along(order):
            spared[name] += dropped_pps
            dropped_pps += estimate.demands[name].floods_pps[direction]
    return spared


def _about_least(options: list[Forecast], measure: Callable[[Forecast], float]) -> list[Forecast]:
    least = min(map(measure, options))
    return [option for option in options if measure(option) <= least * (1 + TIE)]


def _risk(estimate: Estimate, option: Forecast) -> float:
    """How far an order leans on hope: the most that it asks of a function over what that is known to carry."""
    unknown = ((name, demand) for name, demand in estimate.demands.items() if demand.costs is None)
    return max((1.0, *(option.loads_pps[name] / max(demand.proven_pps, 1) for name, demand in unknown)))


def _harmless(estimate: Estimate, now: Forecast, option: Forecast) -> bool:
    """Whether no function or trunk would get more than it has now or is known to carry."""
    return option.fullest_trunk <= max(SAFE, now.fullest_trunk * (1 + TIE)) and all(
        option.utilisations[name] <= SAFE if demand.costs else option.loads_pps[name] <= demand.proven_pps
        for name, demand in ((name, estimate.demands[name]) for name in option.burdened_beyond(now))
    )
