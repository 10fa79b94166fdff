"""What each step of the plan makes of a described attack, by the same routing and shedding as the daemon's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, prod

from chains.capacity import Costs
from chains.model import Order
from chains.routing import Mixed, droppers, rerouted, soonest, split
from chains.shedding import FILL, limits_pps
from chains.streams import BUCKETS, Stream, total_work, whole

# An attack is survived if this share of users' packets gets through.
GOOD_SERVICE = 0.95

# An attack this many times what the strongest function can drop stands for one without limit.
_WITHOUT_LIMIT = 1e4
_STEPS = 30


@dataclass(frozen=True)
class Flood:
    rate_pps: float
    dropped_by: str
    has_signature: bool = True


@dataclass(frozen=True)
class Mix:
    costs: Mapping[str, Costs]
    orders: Sequence[Order]
    users_pps: float
    floods: Sequence[Flood]

    @property
    def attack_pps(self) -> float:
        return sum(flood.rate_pps for flood in self.floods)

    def at(self, attack_pps: float) -> "Mix":
        scale = attack_pps / self.attack_pps
        return replace(self, floods=[replace(flood, rate_pps=flood.rate_pps * scale) for flood in self.floods])


Step = Callable[[Mix], list[Stream]]
"""The streams that a step of the plan makes of a mix. The users are in the first."""


def fixed(order: Order) -> Step:
    return lambda mix: [_with_users(mix, mix.floods, order)]


def best_order(mix: Mix) -> list[Stream]:
    return _best([fixed(order)(mix) for order in mix.orders], mix)


def signatures(mix: Mix) -> list[Stream]:
    hidden = [flood for flood in mix.floods if not flood.has_signature]
    classes = [
        Stream(flood.rate_pps, whole(soonest(mix.orders, flood.dropped_by)), {flood.dropped_by: 1.0})
        for flood in mix.floods
        if flood.has_signature
    ]
    return _best([[_with_users(mix, hidden, order), *classes] for order in mix.orders], mix)


def splitting(mix: Mix) -> list[Stream]:
    rest, *classes = streams = signatures(mix)
    if len(droppers(rest.drops)) < 2:
        return streams
    mixed = [Mixed(rest, mix.orders)]
    return _best([streams, [*rerouted(mixed, split(mixed, classes, mix.costs)), *classes]], mix)


def shedding(mix: Mix) -> list[Stream]:
    rest, *classes = streams = splitting(mix)
    fills = {name: FILL for name, utilisation in total_work(streams, mix.costs).items() if utilisation > 1}
    limits = limits_pps(classes, [rest], mix.costs, fills)
    return [
        rest,
        *(replace(each, rate_pps=min(each.rate_pps, limit)) for each, limit in zip(classes, limits, strict=True)),
    ]


def served_share(streams: Sequence[Stream], costs: Mapping[str, Costs]) -> float:
    """Of users' packets. An overloaded function loses all traffic alike, which lightens the functions behind it."""
    served = dict.fromkeys(costs, 1.0)
    for _ in range(2 * _STEPS):
        asked = dict.fromkeys(costs, 0.0)
        for stream in streams:
            for order, buckets in stream.route:
                rate_pps, left = stream.rate_pps * buckets / BUCKETS, 1.0
                for name in order:
                    dropped = stream.drops.get(name, 0.0)
                    left -= dropped
                    asked[name] += rate_pps * costs[name].utilisation(max(left, 0.0), dropped)
                    rate_pps *= served[name]
        # Half-steps, since functions that feed each other in a split would otherwise swing.
        served = {name: (served[name] / max(asked[name], 1.0)) ** 0.5 for name in costs}
    return prod(served.values())


def survives_pps(step: Step, mix: Mix) -> float:
    """The largest attack of this make-up that the step survives, or infinity if the members set no limit."""

    def survives(attack_pps: float) -> bool:
        return served_share(step(mix.at(attack_pps)), mix.costs) >= GOOD_SERVICE

    low, high = 1.0, _WITHOUT_LIMIT / min(costs.drop_s for costs in mix.costs.values())
    if survives(high):
        return inf
    if not survives(low):
        return 0.0
    for _ in range(_STEPS // 2):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if survives(middle) else (low, middle)
    return low


def _with_users(mix: Mix, floods: Sequence[Flood], order: Order) -> Stream:
    rate_pps = mix.users_pps + sum(flood.rate_pps for flood in floods)
    drops = {name: sum(flood.rate_pps for flood in floods if flood.dropped_by == name) / rate_pps for name in order}
    return Stream(rate_pps, whole(order), drops)


def _best(options: Sequence[list[Stream]], mix: Mix) -> list[Stream]:
    """The one whose busiest function is least busy, and then the next busiest."""
    return min(
        options,
        key=lambda streams: sorted((round(each, 6) for each in total_work(streams, mix.costs).values()), reverse=True),
    )
