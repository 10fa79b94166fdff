"""Run a packet through rules as a switch would, to see where it goes. It knows the rules, never the plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from chains import headers as hdr
from chains.edges import TAG_TYPES
from chains.labels import MAX_FUNCTIONS, Tag
from chains.model import Direction, Headers, Port, PortId, Topology
from chains.rules import VLAN_PRESENT, Masked, Pattern, Rule, Value, Verb


@dataclass(frozen=True)
class Packet:
    fields: Pattern
    tags: tuple[Tag, ...] = ()
    """Outermost first."""


@dataclass(frozen=True)
class Hop:
    """One pass through the switch: the rule met, the packet as it leaves, and where to (None if dropped)."""

    in_port: PortId
    rule: Rule | None
    packet: Packet
    out_port: PortId | None
    switch: str = ""

    @property
    def out(self) -> Port | None:
        return None if self.out_port is None else Port(self.switch, self.out_port)


def ip_packet(headers: Headers, version: int, *, fragment: bool = False) -> Packet:
    if fragment:
        return Packet({**hdr.pattern(hdr.seen_in_fragments(headers, version), version), "ip_frag": 1})
    return Packet(hdr.pattern(headers, version))


def forward(rules: Iterable[Rule], in_port: PortId, packet: Packet) -> Hop:
    seen: dict[str, Value] = {**packet.fields, "in_port": in_port, "vlan_vid": 0}
    if packet.tags:
        seen |= {"vlan_vid": VLAN_PRESENT | packet.tags[0].vlan_id, "vlan_pcp": packet.tags[0].priority}
    if len(packet.tags) > 1:
        seen["eth_type"] = TAG_TYPES[0]
    met = max((each for each in rules if _matches(each, seen)), key=lambda each: each.priority, default=None)
    tags, out_port = list(packet.tags), None
    for verb, value in met.actions if met else ():
        match verb:
            case Verb.PUSH_TAG:
                tags.insert(0, Tag(0, 0))
            case Verb.POP_TAG:
                del tags[0]
            case Verb.SET_VLAN:
                tags[0] = tags[0]._replace(vlan_id=int(value))
            case Verb.SET_PRIORITY:
                tags[0] = tags[0]._replace(priority=int(value))
            case Verb.OUTPUT:
                out_port = value
    return Hop(in_port, met, replace(packet, tags=tuple(tags)), out_port)


def member_wiring(topology: Topology) -> Mapping[Port, tuple[str, Port, str]]:
    """For each member port: the function behind it, the port where the packet comes back, and the instance."""
    return {
        each.entrance(way): (function.name, each.exit(way), each.name)
        for function in topology.used_functions
        for each in function.instances
        for way in Direction
    }


def trace(topology: Topology, table: Callable[[str], Iterable[Rule]], port: Port, packet: Packet) -> Iterator[Hop]:
    """Follow a packet from a port until it leaves or is dropped, supposing that every member passes it.

    `table` gives a switch's rules, and is asked anew at each hop.
    """
    onward = {**topology.far_ends, **{entrance: back for entrance, (_, back, _) in member_wiring(topology).items()}}
    for _ in range((MAX_FUNCTIONS + 1) * len(topology.switches)):
        hop = replace(forward(table(port.switch), port.id, packet), switch=port.switch)
        yield hop
        if hop.out is None or hop.out not in onward:
            return
        port, packet = onward[hop.out], hop.packet


def _matches(rule: Rule, seen: Pattern) -> bool:
    for name, wanted in rule.match:
        value = seen.get(name, 0)
        if isinstance(wanted, Masked):
            if not isinstance(value, int) or value & wanted.mask != wanted.value:
                return False
        elif value != wanted:
            return False
    return True
