"""Read back from the switches' rules what an earlier daemon had decided, so that a restart disturbs no packet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from chains.labels import Labels
from chains.model import Chain, Function, Order, Port, Topology
from chains.orders import objection
from chains.plan import ClassPlan
from chains.pools import SHARES, Holders, address_bits
from chains.rules import NARROWED_PURPOSES, VLAN_PRESENT, Action, Masked, Priority, Purpose, Rule, Verb, owner_id


class Found(NamedTuple):
    """An installed rule with the configured ports that it leads from and to, through any tunnel."""

    rule: Rule
    source: Port | None
    target: Port | None
    untags: bool


@dataclass(frozen=True)
class Adopted:
    labels: Labels
    order: Order | None
    """None unless an inbound packet meets every function."""
    trusted: frozenset[str]
    """The instances whose traffic was trusted, on the very ports that the config gives them now."""
    holders: Mapping[str, Holders]
    bypassed: frozenset[str]
    holds_fragments: bool
    takes_vlans: bool
    classes: Sequence[tuple[ClassPlan, int | None]] = ()


def gather(
    topology: Topology, tables: Mapping[str, Iterable[Rule]], by_number: Mapping[Port, Port]
) -> dict[int, list[Found]]:
    """The rules that say what was decided, by owner. `by_number` gives the config's name for a port."""

    def named(switch: str, number: object) -> Port | None:
        return by_number.get(Port(switch, number)) if isinstance(number, int) else None

    ours = [(name, rule) for name, rules in tables.items() for rule in rules if rule.ours]
    tunnels = {
        (named(name, rule.in_port), rule.state[1:]): rule for name, rule in ours if rule.purpose == Purpose.TRANSIT
    }
    found: dict[int, list[Found]] = {}
    for name, rule in ours:
        plain = rule.purpose in (Purpose.ENTRY, Purpose.HOP, Purpose.PORT_HOP) and rule.priority <= Priority.HOP + 1
        if plain or rule.purpose in NARROWED_PURPOSES:
            last, target = rule, named(name, rule.output)
            for _ in topology.switches:
                if target and (far := topology.far_ends.get(target)):
                    vlan_id = next((int(value) for verb, value in last.actions if verb is Verb.SET_VLAN), 0)
                    last = tunnels.get((far, (VLAN_PRESENT | vlan_id,)), rule._replace(actions=()))
                    target = named(far.switch, last.output)
            untags = Action(Verb.POP_TAG) in last.actions
            found.setdefault(rule.owner, []).append(Found(rule, named(name, rule.in_port), target, untags))
    return found


def adopt(topology: Topology, chain: Chain, found: Mapping[int, Sequence[Found]]) -> Adopted:
    functions = [topology.functions[name] for name in chain.functions]
    purpose = Purpose.PORT_HOP if chain.by_port else Purpose.HOP
    owned = {name: found.get(owner_id(chain.name, name), ()) for name in chain.functions}
    hops = {
        name: kept for name, own in owned.items() if (kept := [each for each in own if each.rule.purpose == purpose])
    }
    every_hop = [each for own in hops.values() for each in own]
    entries = found.get(owner_id(chain.name), ())
    untagging = (dict(each.rule.match).get("vlan_vid") for each in every_hop if each.untags)
    tag = min((vid & ~VLAN_PRESENT for vid in untagging if isinstance(vid, int) and vid), default=None)
    labels = Labels() if chain.by_port else Labels(tag, {name: own[0].rule.slot for name, own in hops.items()})

    forwarding = {each.source for each in every_hop if each.rule.actions}
    ours = {name: {each.source for each in hops.get(name, ())} for name in chain.functions}
    trusted = frozenset(
        each.name
        for function in functions
        for each in function.instances
        if set(each.ports) <= forwarding & ours[function.name]
    )
    return Adopted(
        labels,
        order=_order(chain, functions, labels, entries, hops),
        trusted=trusted,
        holders={function.name: _holders(function, [*entries, *every_hop]) for function in functions},
        bypassed=frozenset(name for name in hops if entries and not forwarding & ours[name]),
        holds_fragments=any(each.rule.slot for each in entries) or not entries or chain.by_port,
        takes_vlans=any(dict(each.rule.match).get("vlan_vid") for each in entries),
    )


def _order(
    chain: Chain,
    functions: Sequence[Function],
    labels: Labels,
    entries: Sequence[Found],
    hops: Mapping[str, Sequence[Found]],
) -> Order | None:
    """Follow an inbound packet from the edge."""
    behind: dict[Port | None, str] = {each.outside: one.name for one in functions for each in one.instances}
    order: list[str] = []
    onward: Iterable[Found] = (each for each in entries if not each.rule.slot)
    arrival = chain.arrivals[0]
    if len(hops) < len(functions) or not (arrival or labels.tag or chain.by_port):
        return None
    while (stop := next(filter(None, (behind.get(each.target) for each in onward)), None)) and stop not in order:
        order.append(stop)
        onward = hops[stop]
        if not chain.by_port:
            tag = labels.tag_for(arrival, stop, set(chain.functions).difference(order))
            state = {("vlan_vid", VLAN_PRESENT | tag.vlan_id), ("vlan_pcp", tag.priority)}
            onward = [each for each in onward if state.issubset(each.rule.match)]
    return None if objection(chain, order) else tuple(order)


def _holders(function: Function, found: Iterable[Found]) -> Holders:
    names: dict[Port | None, str] = {each.outside: each.name for each in function.instances}
    holders, rest = dict[int, str](), None
    for rule, _, target, _ in found:
        if (name := names.get(target)) is None:
            continue
        fields = dict(rule.match)
        if not rule.picks_share:
            rest = name
        elif isinstance(bits := fields.get("ipv4_src", fields.get("ipv6_src")), int | Masked):
            value, mask = bits if isinstance(bits, Masked) else (bits, SHARES - 1)
            holders |= {share: name for share in range(SHARES) if (address_bits(share) ^ value) & mask % SHARES == 0}
    return tuple(holders.get(share, rest or "") for share in range(SHARES)) if holders or rest else ()
