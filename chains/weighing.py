"""What is known about one class, and how each window's samples add to it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, inf, prod, sqrt
from typing import NamedTuple

from chains.estimate import Observation
from chains.evidence import MEMORY_S, MIN_EXPECTED, Evidence
from chains.gauge import FLOOD_MIN_PPS, Window
from chains.model import Direction, Order
from chains.routing import MIN_DROP_SHARE, droppers
from chains.samples import Batch, Leg
from chains.signature import Signature
from chains.streams import BUCKETS, Route, Stream, reach, whole

# A rate is averaged over about this long, unless it jumps by more than sampling explains.
SMOOTHING_S = 0.5

# A function that drops more than this share of a class is the class's function, unless another has a part too.
SOLE_SHARE = 0.6

Sorted = Mapping[Leg, Sequence[int]]
"""One class's sampled headers on each leg."""


class Tally(NamedTuple):
    """The share of a class that one function drops, averaged across changes of route, which do not alter it."""

    dropped: float = 0.0
    whole: float = 0.0

    def added(self, dropped_pps: float, whole_pps: float, elapsed_s: float) -> "Tally":
        keep = exp(-elapsed_s / MEMORY_S)
        return Tally(self.dropped * keep + dropped_pps * elapsed_s, self.whole * keep + whole_pps * elapsed_s)

    @property
    def share(self) -> float:
        return min(1.0, self.dropped / self.whole) if self.whole else 0.0


@dataclass(eq=False)
class Class:
    signature: Signature
    seen_s: float
    flooding_s: float
    """When a function was last dropping a flood of it."""
    has_users: bool = False
    rate_pps: float = 0.0
    steady_pps: float = 0.0
    """The rate with the noise of sampling smoothed out."""
    evidence: dict[str, Evidence] = field(default_factory=dict)
    tallies: dict[str, Tally] = field(default_factory=dict)
    drops: dict[str, float] = field(default_factory=dict)
    route: Route = ()
    """Empty while it follows the chain's order."""
    routed_s: float = -inf
    split_by: str | None = None
    limit_pps: float | None = None
    over_limit_s: float = -inf

    def stream(self, order: Order) -> Stream:
        return Stream(self.steady_pps, self.route or whole(order), self.drops)

    @property
    def dropper(self) -> str | None:
        """The one function that drops most of it, if no other has a part."""
        names = droppers(self.drops)
        return names[0] if len(names) == 1 and self.drops[names[0]] > SOLE_SHARE else None

    @property
    def admitted_share(self) -> float:
        return min(1.0, self.limit_pps / self.rate_pps) if self.limit_pps and self.rate_pps else 1.0


class Scale:
    """Weighs one window's samples of any class against the gauges."""

    def __init__(
        self,
        batches: Mapping[Leg, Batch],
        groups: Mapping[Class, Sorted],
        observations: Mapping[str, Observation],
        window: Window,
        elapsed_s: float,
        one_in: int,
    ) -> None:
        self._batches, self._observations, self._window, self._elapsed_s = batches, observations, window, elapsed_s
        self._exit_pps = dict.fromkeys(observations, one_in / (window.end_s - window.start_s))
        for (source, _), batch in batches.items():
            if source:
                self._exit_pps[source] = max(self._exit_pps[source], batch.each_pps)
        self._entering_pps: defaultdict[str | None, float] = defaultdict(float)
        for each, legs in groups.items():
            each.rate_pps = self._rates_pps(legs, 1.0)[0]
            for name, rate_pps in self._rates_pps(legs, each.admitted_share)[1].items():
                self._entering_pps[name] += rate_pps

    def _rates_pps(
        self, legs: Sorted, admitted: float
    ) -> tuple[float, dict[str | None, float], dict[str | None, float]]:
        """At the edge, and into and out of each function. Samples are taken before a meter has had its say."""
        into: dict[str | None, float] = {}
        out_of: dict[str | None, float] = {}
        for (source, target), headers in legs.items():
            rate_pps = len(headers) * self._batches[source, target].each_pps
            into[target] = into.get(target, 0.0) + rate_pps * (1.0 if source else admitted)
            out_of[source] = out_of.get(source, 0.0) + rate_pps
        return out_of.get(None, 0.0), into, out_of

    def weigh(self, each: Class, legs: Sorted, parent: Class, order: Order) -> None:
        """`parent` is the class whose route and meter these packets are under."""
        now_s, window_s = self._window.end_s, self._window.end_s - self._window.start_s
        each.rate_pps, into, out_of = self._rates_pps(legs, parent.admitted_share)
        noise_pps = 3 * sqrt(max(each.steady_pps, each.rate_pps) * min(self._exit_pps.values()))
        step = (
            1.0
            if abs(each.rate_pps - each.steady_pps) > noise_pps or each.seen_s == now_s
            else self._elapsed_s / SMOOTHING_S
        )
        each.steady_pps += step * (each.rate_pps - each.steady_pps)
        # What each function sees of a mixed class depends on its route, so a window across a change says nothing.
        if parent.dropper is None and parent.routed_s > self._window.start_s:
            each.evidence = {}
            return

        route, dropping = parent.route or whole(order), False
        served = {name: seen.readings[Direction.INBOUND].served_share for name, seen in self._observations.items()}
        for name in route[0][0]:
            reading = self._observations[name].readings[Direction.INBOUND]
            share = into.get(name, 0.0) / self._entering_pps[name] if self._entering_pps[name] else 0.0
            entered = sum(len(headers) for leg, headers in legs.items() if leg[1] == name)
            exit_pps = self._exit_pps[name]
            new = Evidence.of(reading, share, entered, out_of.get(name, 0.0) / exit_pps, exit_pps)
            evidence = each.evidence[name] = each.evidence.get(name, new).updated(new, self._elapsed_s, window_s)

            # What the function drops of the class, against what it would if it dropped all that overload let through.
            drops = evidence.proves_verdict or (new.expected >= 4 * MIN_EXPECTED and reading.least_drop_share > 0)
            dropped_pps = share * reading.handled_pps * (1 - evidence.likely_pass_share) if drops else 0.0
            whole_pps = each.rate_pps * parent.admitted_share * _survival(route, name, served)
            if new.telling and (drops or not (reading.overloaded or reading.doubtful) or reading.most_drop_share < MIN_DROP_SHARE):
                each.tallies[name] = each.tallies.get(name, Tally()).added(dropped_pps, whole_pps, self._elapsed_s)
            reaching = reach(route, each.drops | {name: 0.0})[name]
            sole = each.dropper == name or dropped_pps > SOLE_SHARE * whole_pps > 0
            if evidence.proves_verdict and evidence.pass_share < 1 - SOLE_SHARE and sole and len(route) == 1:
                each.drops[name] = (1 - evidence.pass_share) * reaching
            elif each.dropper and each.dropper != name:
                each.drops[name] = min(each.tallies.get(name, Tally()).share, reaching)
            elif new.telling or each.dropper is None:
                if each.dropper:
                    each.tallies[name] = Tally().added(dropped_pps, whole_pps, self._elapsed_s)
                each.drops[name] = each.tallies.get(name, Tally()).share
            current = evidence.proves_verdict and (new.telling or each.limit_pps is not None)
            dropping |= current and each.drops.get(name, 0.0) * each.rate_pps >= FLOOD_MIN_PPS
        if dropping and droppers(each.drops):
            each.flooding_s = now_s


def _survival(route: Route, name: str, served: Mapping[str, float]) -> float:
    """The share of a class that overload spares up to and in a function."""
    return sum(
        buckets / BUCKETS * prod(served[each] for each in order[: order.index(name) + 1]) for order, buckets in route
    )
