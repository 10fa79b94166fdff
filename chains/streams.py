"""A stream is traffic that shares one route. This is the model that routing, shedding and `rechain plan` share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from chains.capacity import Costs
from chains.crossings import NO_CROSSINGS, Crossings
from chains.model import Order

# A split deals a class into this many buckets, by the low bits of a header field.
BUCKETS = 16

Route = tuple[tuple[Order, int], ...]
"""Orders, each with its number of buckets."""


def whole(order: Order) -> Route:
    return ((order, BUCKETS),)


@dataclass(frozen=True)
class Stream:
    rate_pps: float
    route: Route
    drops: Mapping[str, float] = field(default_factory=dict)
    """The share of the whole stream that each function drops by verdict. No two functions drop the same packet."""
    crossings: Crossings = NO_CROSSINGS

    @property
    def burdens(self) -> dict[str, float]:
        """The share of it that gets to each function, and that crosses each trunk, which may be several times over."""
        shares = reach(self.route, self.drops)
        for order, buckets in self.route:
            for trunk, share in self.crossings.loads(order, 1.0, self.drops).items():
                shares[trunk] = shares.get(trunk, 0.0) + share * buckets / BUCKETS
        return shares


def reach(route: Route, drops: Mapping[str, float]) -> dict[str, float]:
    """The share of a stream that gets as far as each function."""
    shares = dict.fromkeys(route[0][0], 0.0)
    for order, buckets in route:
        left = 1.0
        for name in order:
            shares[name] += max(left, drops.get(name, 0.0)) * buckets / BUCKETS
            left -= drops.get(name, 0.0)
    return shares


def work(stream: Stream, costs: Mapping[str, Costs]) -> dict[str, float]:
    """The stream's part in the utilisation of each function, and of each trunk whose cost is known."""
    utilisations = {}
    for name, share in stream.burdens.items():
        if name in costs:
            dropped = stream.drops.get(name, 0.0)
            utilisations[name] = stream.rate_pps * costs[name].utilisation(share - dropped, dropped)
    return utilisations


def total_work(streams: Iterable[Stream], costs: Mapping[str, Costs]) -> dict[str, float]:
    totals = dict.fromkeys(costs, 0.0)
    for stream in streams:
        for name, utilisation in work(stream, costs).items():
            totals[name] += utilisation
    return totals


def route_words(route: Route) -> str:
    return " and ".join(
        f"{'' if buckets == BUCKETS else f'{buckets}/{BUCKETS} '}by {', '.join(order)}" for order, buckets in route
    )


def rate_words(rate_pps: float) -> str:
    return f"{rate_pps / 1e6:.2f} Mpps" if rate_pps >= 1e6 else f"{max(0.0, rate_pps) / 1e3:.1f} kpps"
