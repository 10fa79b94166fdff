"""Hold floods to the capacity that users leave spare. The loss was happening anyway; this chooses where it falls.

Each function has a budget: the utilisation, by its learned costs, that it may be filled to. Heartbeats correct it, down
quickly while they show overload and up slowly while they do not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import exp, inf, sqrt

from chains.capacity import Costs
from chains.estimate import Observation
from chains.streams import Stream, total_work, work

# A function is filled to this, which leaves room for users' bursts. It starts lower: there is a queue to drain, and a
# capacity learned in the first moments of an overload may be too high.
FILL = 0.8
FIRST_FILL = 0.6

# Each cut is given time to show before the next. Growth is slow, since going over costs users and going under does not.
CUT = 0.85
CUT_EVERY_S = 0.25
RECOVERY_PER_S = 0.02
PROBING_PER_S = 0.005
LEAST_FILL = 0.1

# A software switch spends far more on a packet that it forwards than on one that a meter drops. When it is losing
# packets itself, users' among them, the budgets are cut to this share.
STRAINED_CUT = 0.35
STRAIN_MEMORY_S = 0.4
STRAIN_SHARE = 0.03

# A meter never goes below this, so that the function goes on showing that it drops the class.
LEAST_RATE_PPS = 500.0

# A class is held back only for the sake of functions that see at least this share of it.
MIN_REACH = 0.3


@dataclass(frozen=True)
class Strain:
    """Packets that an edge port counts and the switch never gets to: they are missing from its samples."""

    missing_pps: float = 0.0
    time_s: float = -inf
    strained: bool = False

    def after(self, counted_pps: float, sampled_pps: float, one_in: int, now_s: float) -> "Strain":
        keep = exp(-min(now_s - self.time_s, STRAIN_MEMORY_S / 4) / STRAIN_MEMORY_S)
        missing_pps = self.missing_pps * keep + (counted_pps - sampled_pps) * (1 - keep)
        noise_pps = 3 * sqrt(counted_pps * one_in / (2 * STRAIN_MEMORY_S))
        return Strain(missing_pps, now_s, missing_pps > STRAIN_SHARE * counted_pps + noise_pps)


@dataclass(frozen=True)
class Budget:
    fill: float
    time_s: float
    cut_s: float
    delay_s: float
    was_cut: bool

    @classmethod
    def first(cls, seen: Observation, now_s: float, *, strained: bool) -> "Budget":
        costs = seen.capacity.costs
        proven = min(1.0, max(0.5, seen.capacity.proven_pps * costs.drop_s)) if costs else 1.0
        return cls(FIRST_FILL * (STRAINED_CUT if strained else proven), now_s, now_s, seen.delay_s, strained)

    def after(self, seen: Observation, now_s: float, *, strained: bool) -> "Budget":
        """One step of feedback, while a meter is holding traffic to this budget."""
        if not seen.overloaded and not strained:
            growth = PROBING_PER_S if self.was_cut else RECOVERY_PER_S
            fill = min(FILL, self.fill + growth * min(now_s - self.time_s, CUT_EVERY_S))
            return replace(self, fill=fill, time_s=now_s, delay_s=seen.delay_s)
        if now_s - self.cut_s < CUT_EVERY_S:
            return replace(self, time_s=now_s)
        served = max(0.5, 1 - seen.lost_pps / seen.offered_pps) if seen.offered_pps else 1.0
        draining = seen.delay_s < self.delay_s * CUT
        fill = self.fill * STRAINED_CUT if strained else self.fill if draining else min(self.fill * CUT * served, FILL)
        return Budget(max(LEAST_FILL, fill), now_s, now_s, seen.delay_s, self.was_cut or strained or not draining)


def burdened(stream: Stream) -> list[str]:
    return [name for name, share in stream.burdens.items() if share >= MIN_REACH]


def limits_pps(
    floods: Sequence[Stream], others: Sequence[Stream], costs: Mapping[str, Costs], fills: Mapping[str, float]
) -> list[float]:
    """A fair share of the spare capacity for each flood, or infinity where no function in `fills` sees it."""
    used = total_work(others, costs)
    spare = {name: fill - used[name] for name, fill in fills.items()}
    units = []
    for flood in floods:
        unit = work(replace(flood, rate_pps=1.0), costs)
        units.append({name: unit[name] for name in burdened(flood) if name in spare})
    waiting = {name: sum(unit.get(name, 0.0) for unit in units) for name in spare}
    limits = [inf] * len(floods)
    # The smallest first, so that what they leave unused goes to the larger.
    for at in sorted(range(len(floods)), key=lambda at: floods[at].rate_pps):
        limits[at] = max(LEAST_RATE_PPS, min((spare[name] / waiting[name] for name in units[at]), default=inf))
        for name, unit_s in units[at].items():
            spare[name] -= unit_s * min(limits[at], floods[at].rate_pps)
            waiting[name] -= unit_s
    return limits
