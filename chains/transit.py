"""Carry frames between switches in tunnels. A tunnel's VLAN id stands for one port to deliver to, and one path there.

The priority bits keep the owed set all the way, and the last switch puts the chain's own id back. No id changes its
meaning while any switch may hold it: a new path gets new rules, and only then is anything sent into them. So switches
that update at different times can neither deliver a frame to the wrong port nor send it round a loop.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain as joined
from itertools import product
from typing import NamedTuple

from chains.labels import Labels
from chains.model import Chain, Direction, Port, Topology
from chains.paths import Path, Paths
from chains.rules import VLAN_PRESENT, Action, Priority, Purpose, Rule, Verb, owner_id, rule

# Clear of the default VLAN, and of the high ids that switches reserve.
TUNNEL_IDS = range(2, 3900)

# Half of the ids, since a path that moves needs a second one until the first is idle.
MAX_DELIVERIES = len(TUNNEL_IDS) // 2

_PATH_BITS = 16


class Delivery(NamedTuple):
    port: Port
    vlan_id: int
    untags: bool = False


class Tunnel(NamedTuple):
    delivery: Delivery
    path: Path

    @property
    def start(self) -> Port:
        return self.path[0].start

    @property
    def owner(self) -> int:
        """The high bits tell the delivery, and the low ones the path."""
        delivery = owner_id(*map(str, self.delivery)) >> _PATH_BITS
        return delivery << _PATH_BITS | owner_id(*map(str, (*self.delivery, *self.path))) % (1 << _PATH_BITS)


Held = Mapping[tuple[Port, int], int]
"""The owner of each tunnel that a switch may hold, by the port that it comes in at and its id there."""


@dataclass(frozen=True)
class Transit:
    paths: Paths = field(default_factory=dict)
    ids: Mapping[Tunnel, int] = field(default_factory=dict)
    """On the first link of its path. The rest of a tunnel is a tunnel too."""

    def path(self, first: str, last: str, *, encrypted: bool) -> Path | None:
        return () if first == last else self.paths.get((first, last, encrypted))

    def tunnel(self, first: str, delivery: Delivery, *, encrypted: bool) -> Tunnel | None:
        tunnel = Tunnel(delivery, self.path(first, delivery.port.switch, encrypted=encrypted) or ())
        return tunnel if tunnel in self.ids else None

    @cached_property
    def starts(self) -> frozenset[Port]:
        """The ports that any tunnel is sent out of."""
        return frozenset(tunnel.start for tunnel in self.ids)

    def rules_on(self, switch: str) -> list[Rule]:
        return self._rules.get(switch, [])

    @cached_property
    def _rules(self) -> dict[str, list[Rule]]:
        rules: dict[str, list[Rule]] = {}
        for tunnel, vlan_id in self.ids.items():
            delivery, port, rest = tunnel.delivery, tunnel.path[0].end, tunnel._replace(path=tunnel.path[1:])
            retag = Action(Verb.SET_VLAN, self.ids[rest] if rest.path else delivery.vlan_id)
            actions = (
                Action(Verb.POP_TAG) if delivery.untags and not rest.path else retag,
                Action(Verb.OUTPUT, (rest.start if rest.path else delivery.port).id),
            )
            match = {"in_port": port.id, "vlan_vid": VLAN_PRESENT | vlan_id}
            rules.setdefault(port.switch, []).append(
                rule(Purpose.TRANSIT, Priority.HOP, match, actions, owner=tunnel.owner)
            )
        return rules


def deliveries(topology: Topology, chain: Chain, labels: Labels) -> Iterator[tuple[str, Delivery]]:
    """Each that any order could need, with the other switch that it would start from."""
    instances = [(name, each) for name in chain.functions for each in topology.functions[name].instances]
    for way, arrival in product(Direction, chain.arrivals):
        vlan_ids = labels.vlan_ids(arrival)
        sources = [("", chain.entrance(way)), *((name, each.exit(way)) for name, each in instances)]
        stops = [(None, Delivery(chain.exit(way), vlan_ids[0], arrival is None))] + [
            (name, Delivery(each.entrance(way), vlan_id, arrival is None and chain.by_port))
            for name, each in instances
            for vlan_id in vlan_ids[: 1 if chain.by_port else None]
        ]
        for name, delivery in stops:
            switches = {port.switch for other, port in sources if other != name} - {delivery.port.switch}
            yield from ((switch, delivery) for switch in sorted(switches))


def plan_transit(topology: Topology, labels: Mapping[str, Labels], paths: Paths, held: Held) -> Transit:
    tunnels = (
        Tunnel(delivery, path[at:])
        for chain in topology.chains.values()
        for first, delivery in deliveries(topology, chain, labels[chain.name])
        for path in [paths.get((first, delivery.port.switch, chain.encrypted), ())]
        for at in reversed(range(len(path)))
    )
    return Transit(paths, _number(dict.fromkeys(tunnels), held))


def _number(tunnels: Iterable[Tunnel], held: Held) -> dict[Tunnel, int]:
    """An id serves one delivery throughout the fabric, so even a frame on the wrong cable goes nowhere else."""
    known = {(port, owner): vlan_id for (port, vlan_id), owner in held.items()}
    serving = {vlan_id: owner >> _PATH_BITS for (_, vlan_id), owner in held.items()}
    taken, ids = set(held), dict[Tunnel, int]()
    for tunnel in tunnels:
        port, owner, rest = tunnel.path[0].end, tunnel.owner, tunnel._replace(path=tunnel.path[1:])
        delivery = owner >> _PATH_BITS
        first = delivery % len(TUNNEL_IDS)
        free = (
            each
            for each in joined(TUNNEL_IDS[first:], TUNNEL_IDS[:first])
            if serving.get(each, delivery) == delivery and (port, each) not in taken
        )
        if (rest in ids or not rest.path) and (vlan_id := known.get((port, owner)) or next(free, None)):
            ids[tunnel], serving[vlan_id] = vlan_id, delivery
            taken.add((port, vlan_id))
    return ids
