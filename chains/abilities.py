"""What a switch can do beyond plain OpenFlow 1.3, and what a chain gives up where one of its switches cannot."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum

from chains import headers as hdr
from chains.model import Chain, Direction, Topology
from chains.rules import VLAN_PRESENT, Action, Actions, Masked, Pattern, Rule, Verb


class Ability(StrEnum):
    TAGS = "push, rewrite and pop a VLAN tag"
    PRIORITIES = "match and set the VLAN priority"
    TAG_MASKS = "match any tag"
    ADDRESS_MASKS = "match the low bits of an address"
    PORT_MASKS = "match the low bits of a port"
    TCP_FLAGS = "match TCP flags"
    FRAGMENTS = "match IP fragments"


LOSSES = {
    Ability.TAGS: "only `steering: port` works, and no chain crosses its links",
    Ability.PRIORITIES: "only `steering: port` works",
    Ability.TAG_MASKS: "tagged frames are counted as unmatched",
    Ability.ADDRESS_MASKS: "one instance of each pool serves, and floods are not split by address",
    Ability.PORT_MASKS: "floods are not split by port",
    Ability.TCP_FLAGS: "a SYN flood's class takes in all of its TCP",
    Ability.FRAGMENTS: "fragments get no class, and a chain whose member reassembles them keeps its configured order",
}

_IPV4, _IPV6 = ({"eth_type": eth_type} for eth_type in hdr.ETH_TYPES.values())
_TCP = {**_IPV4, "ip_proto": hdr.PROTOCOLS["tcp"]}
_TAGGED = {"vlan_vid": VLAN_PRESENT | 2}

TRIALS: dict[Ability, list[tuple[Pattern, Actions]]] = {
    Ability.TAGS: [
        ({"vlan_vid": 0}, (Action(Verb.PUSH_TAG), Action(Verb.SET_VLAN, 2))),
        (_TAGGED, (Action(Verb.POP_TAG),)),
    ],
    Ability.PRIORITIES: [({**_TAGGED, "vlan_pcp": 1}, (Action(Verb.SET_PRIORITY, 2),))],
    Ability.TAG_MASKS: [({"vlan_vid": Masked(VLAN_PRESENT, VLAN_PRESENT)}, ())],
    Ability.ADDRESS_MASKS: [({**_IPV4, "ipv4_src": Masked(1, 1)}, ()), ({**_IPV6, "ipv6_src": Masked(1, 1)}, ())],
    Ability.PORT_MASKS: [({**_TCP, "tcp_src": Masked(1, 1)}, ())],
    Ability.TCP_FLAGS: [({**_TCP, "tcp_flags": Masked(2, 2)}, ())],
    Ability.FRAGMENTS: [({**_IPV4, **hdr.FRAGMENT}, ())],
}
"""The matches and actions that a switch must accept to have each."""

_FIELDS = {"vlan_pcp": Ability.PRIORITIES, "tcp_flags": Ability.TCP_FLAGS, "ip_frag": Ability.FRAGMENTS}
_VERBS = dict.fromkeys((Verb.PUSH_TAG, Verb.POP_TAG, Verb.SET_VLAN), Ability.TAGS) | {
    Verb.SET_PRIORITY: Ability.PRIORITIES
}


def mask_needed(field: str) -> Ability:
    return Ability.ADDRESS_MASKS if field.startswith("ipv") else Ability.PORT_MASKS


def needs(rule: Rule) -> Iterator[Ability]:
    yield from (_VERBS[verb] for verb, _ in rule.actions if verb in _VERBS)
    for name, value in rule.match:
        if name in _FIELDS:
            yield _FIELDS[name]
        elif name == "vlan_vid" and isinstance(value, Masked):
            yield Ability.TAG_MASKS
        elif isinstance(value, Masked) and not _is_prefix(name, value.mask):
            yield mask_needed(name)


def _is_prefix(field: str, mask: int) -> bool:
    bits = 128 if field.startswith("ipv6") else 32
    return mask.bit_length() == bits and mask + (mask & -mask) == 1 << bits


@dataclass(frozen=True)
class Fit:
    """How a chain fits its switches."""

    lacking: frozenset[Ability] = frozenset()
    has_meters: bool = True
    closed: str | None = None
    """Why it cannot be steered at all."""
    fixed: bool = False
    """It must keep its configured order, since its fragments must and cannot be told from the rest."""


def why_closed(topology: Topology, chain: Chain, switch: str, lacking: Collection[Ability]) -> str | None:
    cannot = f"switch {switch} cannot"
    if not chain.by_port:
        for ability in (each for each in (Ability.TAGS, Ability.PRIORITIES) if each in lacking):
            return f"{cannot} {ability}; give {chain.name} `steering: port`"
    if Ability.TAGS in lacking and len(topology.switches_of(chain)) > 1:
        return f"{cannot} {Ability.TAGS}, which links need; put the edges and members of {chain.name} on one switch"
    for edge in (chain.entrance(way) for way in Direction if Ability.FRAGMENTS in lacking):
        for other in (each for each in topology.chains.values() if edge in each.ports and edge.switch == switch):
            hidden = any(hdr.seen_in_fragments(each, 6) != each for each in other.match)
            if hidden and not set(other.functions) <= set(chain.functions):
                return (
                    f"{cannot} {Ability.FRAGMENTS}, so those of {other.name} could come this shorter way; "
                    f"match {other.name} by address alone"
                )
    return None
