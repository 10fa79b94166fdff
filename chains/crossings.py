"""Which trunks a chain's traffic crosses between one stop and the next. An order may cross the same one many times."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise, permutations

from chains.model import Chain, Direction, Order, Port, Topology
from chains.pools import SHARES, Holders
from chains.transit import Transit

Leg = tuple[str | None, str | None]
"""From one function to the next. None is the edge."""


@dataclass(frozen=True, eq=False)
class Crossings:
    legs: Mapping[tuple[Direction, Leg], Mapping[str, float]] = field(default_factory=dict)
    """The share of a leg's traffic on each trunk."""

    def loads(
        self, order: Order, entering: float, dropped: Mapping[str, float], direction: Direction = Direction.INBOUND
    ) -> dict[str, float]:
        """On each trunk, when this much enters the chain and each function drops so much of it."""
        loads: dict[str, float] = {}
        for leg in pairwise((None, *direction.along(order), None)) if self.legs else ():
            entering -= dropped.get(leg[0] or "", 0.0)
            for trunk, share in self.legs.get((direction, leg), {}).items():
                loads[trunk] = loads.get(trunk, 0.0) + share * max(entering, 0.0)
        return loads


NO_CROSSINGS = Crossings()


def find_crossings(topology: Topology, chain: Chain, holders: Mapping[str, Holders], transit: Transit) -> Crossings:
    """A function with no holders is taken to stand at the outside edge."""
    if len(topology.switches_of(chain)) == 1:
        return NO_CROSSINGS
    instances = {each.name: each for each in topology.instances(topology.functions[name] for name in chain.functions)}

    def ports(name: str | None, way: Direction, *, entrances: bool) -> list[Port]:
        if name is None or not holders[name]:
            return [chain.outside if name else chain.exit(way) if entrances else chain.entrance(way)] * SHARES
        return [instances[each].entrance(way) if entrances else instances[each].exit(way) for each in holders[name]]

    legs: dict[tuple[Direction, Leg], dict[str, float]] = {}
    for way in Direction:
        for source, target in permutations((None, *chain.functions), 2):
            pairs = Counter(zip(ports(source, way, entrances=False), ports(target, way, entrances=True), strict=True))
            shares = legs[way, (source, target)] = {}
            for (first, last), count in pairs.items():
                for trunk in map(str, transit.path(first.switch, last.switch, encrypted=chain.encrypted) or ()):
                    shares[trunk] = shares.get(trunk, 0.0) + count / SHARES
    return Crossings(legs)
