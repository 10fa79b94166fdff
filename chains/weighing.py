"""What is known about one class, and how each window's samples add to it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, inf, prod, sqrt
from typing import NamedTuple

from chains.crossings import NO_CROSSINGS, Crossings, Leg
from chains.estimate import Observation
from chains.evidence import MEMORY_S, Evidence
from chains.gauge import FLOOD_MIN_PPS, Reading, Window
from chains.model import Direction, Order
from chains.plan import ClassPlan
from chains.routing import MIN_DROP_SHARE, droppers
from chains.samples import ELSEWHERE, Batch
from chains.signature import Signature
from chains.streams import BUCKETS, Route, Stream, reach, whole

# A rate is averaged over about this long, unless it jumps by more than sampling explains.
SMOOTHING_S = 0.5

# A function that drops more than this share of a class is the class's function, unless another has a part too.
SOLE_SHARE = 0.6

# A class that has flooded this long without one function standing out is taken to be a mix of what each drops.
MIXED_AFTER_S = 0.25

# Functions that drop this share of a class's rate, beyond what their own classes account for, may be dropping it.
RIVAL_SHARE = 0.25

# A function that stands first for this many buckets of a split class, and passes less than this of it, needs no help.
FIRST_BUCKETS, ALONE_PASS_SHARE = 2, 0.05

# Trunks are losing packets when fewer than this share of those sampled going in are sampled coming out.
TRUNKS_LOSING = 0.75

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


class Count(NamedTuple):
    """What the counters of a class's rules showed between two readings."""

    start_s: float
    end_s: float
    entered: int
    survived: int
    """Packets that its first function passed."""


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
    advised: set[str | None] = field(default_factory=set)
    """The droppers for which a chain that only observes has said what it would do. A first estimate may be rough."""
    reported: bool = False
    """It rests on an agent's word, and was not found in samples."""
    passes: bool = False
    """The counters have shown its function passing some of it."""
    counts: tuple[Count, ...] = ()

    @classmethod
    def resumed(cls, plan: ClassPlan, limit_pps: float | None, now_s: float) -> "Class":
        """As an earlier daemon left it."""
        drops = {order[0]: buckets / BUCKETS for order, buckets in plan.route}
        return cls(
            *(plan.signature, now_s, now_s, plan.spared),
            drops=drops,
            route=plan.route,
            split_by=plan.split_by,
            limit_pps=limit_pps,
            over_limit_s=now_s if limit_pps else -inf,
        )

    def stream(self, order: Order, crossings: Crossings = NO_CROSSINGS) -> Stream:
        total = max(1.0, sum(self.drops.values()))  # Each share is measured apart, with its own error.
        drops = {name: share / total for name, share in self.drops.items()}
        return Stream(self.steady_pps, self.route or whole(order), drops, crossings)

    @property
    def plan(self) -> ClassPlan:
        return ClassPlan(self.signature, self.route, self.split_by if len(self.route) > 1 else None, self.has_users)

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
        self._batches, self._window, self._elapsed_s = batches, window, elapsed_s
        self._readings = {name: seen.readings[Direction.INBOUND] for name, seen in observations.items()}
        self._exit_pps = dict.fromkeys(observations, one_in / (window.end_s - window.start_s))
        for (source, _), batch in batches.items():
            if source in self._exit_pps:
                self._exit_pps[source] = max(self._exit_pps[source], batch.each_pps)
        self._entering_pps: defaultdict[str | None, float] = defaultdict(float)
        self._unclaimed_pps = {
            name: each.handled_pps * each.drop_share if each.least_drop_share else 0.0
            for name, each in self._readings.items()
        }
        for each, legs in groups.items():
            each.rate_pps = self._rates_pps(legs, 1.0)[0]
            for name, rate_pps in self._rates_pps(legs, each.admitted_share)[1].items():
                self._entering_pps[name] += rate_pps
                if name and name == each.dropper:
                    self._unclaimed_pps[name] -= rate_pps
        arrived_pps = sum(len(batch.headers) * batch.each_pps for leg, batch in batches.items() if leg[0] == ELSEWHERE)
        sent_pps = self._entering_pps[ELSEWHERE]
        self._carried = arrived_pps / sent_pps if 0 < arrived_pps < TRUNKS_LOSING * sent_pps else 1.0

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
        for name in route[0][0]:
            reading, exit_pps = self._readings[name], self._exit_pps[name]
            share = into.get(name, 0.0) / self._entering_pps[name] if self._entering_pps[name] else 0.0
            entered = sum(len(headers) for leg, headers in legs.items() if leg[1] == name)
            new = Evidence.of(reading, share, entered, out_of.get(name, 0.0) / exit_pps, exit_pps)
            evidence = each.evidence[name] = each.evidence.get(name, new).updated(new, self._elapsed_s, window_s)
            if new.telling:
                self._judge(each, name, route, share * reading.handled_pps, each.rate_pps * parent.admitted_share)
            elif each.dropper not in (None, name):
                each.drops[name] = min(each.drops.get(name, 0.0), reach(route, each.drops | {name: 0.0})[name])
            current = evidence.proves_verdict and (new.telling or each.limit_pps is not None)
            dropping |= current and each.drops.get(name, 0.0) * each.rate_pps >= FLOOD_MIN_PPS
        if dropping and droppers(each.drops):
            each.flooding_s = now_s

    def _judge(self, each: Class, name: str, route: Route, handled_pps: float, admitted_pps: float) -> None:
        """Update the share of the class that a function drops. The rates are the class's own."""
        reading, evidence = self._readings[name], each.evidence[name]
        tally = Tally() if each.dropper == name else each.tallies.get(name, Tally())
        survival = _survival(route, name, self._readings) * self._carried
        known = tally.share >= MIN_DROP_SHARE or (each.flooding_s > each.seen_s + MIXED_AFTER_S and not each.dropper)
        if evidence.proves_verdict or (reading.least_drop_share > 0 and (known or evidence.suggests_verdict)):
            dropped_pps = handled_pps * (1 - evidence.likely_pass_share)
        elif reading.most_drop_share >= MIN_DROP_SHARE and each.dropper != name and (known or not evidence.plentiful):
            return  # Overload or a shortage of samples hides the verdict, so what was known stands.
        else:
            dropped_pps = 0.0
        each.tallies[name] = tally = tally.added(dropped_pps, admitted_pps * survival, self._elapsed_s)
        each.drops[name] = tally.share
        if not evidence.proves_verdict:
            return
        if len(route) > 1:
            first = sum(buckets for order, buckets in route if order[0] == name)
            if first >= FIRST_BUCKETS and evidence.pass_share < ALONE_PASS_SHARE:
                each.drops, each.tallies = {name: 1 - evidence.pass_share}, {}
        elif evidence.pass_share < 1 - SOLE_SHARE:
            # A function that passes next to none of what reaches it is the class's own, unless others drop the rest.
            # Behind an overloaded function that cannot be told, and trying it first is the quickest way to find out.
            ahead = route[0][0][: route[0][0].index(name)]
            rivalled = sum(max(0.0, self._unclaimed_pps[other]) for other in ahead) > RIVAL_SHARE * admitted_pps
            if not rivalled or dropped_pps > admitted_pps * survival / 2 or survival < SOLE_SHARE:
                each.drops[name] = (1 - evidence.pass_share) * reach(route, each.drops | {name: 0.0})[name]


def _survival(route: Route, name: str, readings: Mapping[str, Reading]) -> float:
    """The share of a class that overload spares up to and in a function."""
    return sum(
        buckets / BUCKETS * prod(readings[each].served_share for each in order[: order.index(name) + 1])
        for order, buckets in route
    )
