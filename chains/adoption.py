"""Read back from a switch's rules what an earlier daemon had decided, so that a restart disturbs no packet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from chains.labels import Labels
from chains.model import Chain, Function, Order, PortId, Topology
from chains.orders import objection
from chains.pools import SHARES, Holders, address_bits
from chains.rules import VLAN_PRESENT, Action, Masked, Priority, Purpose, Rule, Verb, owner_id


@dataclass(frozen=True)
class Adopted:
    labels: Labels
    order: Order
    trusted: frozenset[str]
    """The instances whose traffic was trusted, on the very ports that the config gives them now."""
    holders: Mapping[str, Holders]
    bypassed: frozenset[str]
    holds_fragments: bool
    takes_vlans: bool


def adopt(topology: Topology, chain: Chain, installed: Sequence[Rule], numbers: Mapping[PortId, int]) -> Adopted:
    functions = [topology.functions[name] for name in chain.functions]
    owners = {owner_id(chain.name, name): name for name in chain.functions}
    hops: dict[str, list[Rule]] = {}
    for rule in installed:
        if rule.purpose == Purpose.HOP and rule.owner in owners and rule.priority <= Priority.HOP + 1:
            hops.setdefault(owners[rule.owner], []).append(rule)
    every_hop = [rule for rules in hops.values() for rule in rules]
    entries = [rule for rule in installed if rule.purpose == Purpose.ENTRY and rule.owner == owner_id(chain.name)]
    untagging = (dict(rule.match).get("vlan_vid") for rule in every_hop if Action(Verb.POP_TAG) in rule.actions)
    tag = min((vid & ~VLAN_PRESENT for vid in untagging if isinstance(vid, int)), default=None)
    labels = Labels(tag, {name: rules[0].slot for name, rules in hops.items()})

    forwarding = {rule.in_port for rule in every_hop if rule.actions}
    ours = {function.name: {rule.in_port for rule in hops.get(function.name, ())} for function in functions}
    trusted = frozenset(
        each.name
        for function in functions
        for each in function.instances
        if {numbers.get(port.id) for port in each.ports} <= forwarding & ours[function.name]
    )
    return Adopted(
        labels,
        order=_order(chain, functions, labels, entries, hops, numbers),
        trusted=trusted,
        holders={function.name: _holders(function, [*entries, *every_hop], numbers) for function in functions},
        bypassed=frozenset(name for name in hops if entries and not forwarding & ours[name]),
        holds_fragments=any(rule.slot for rule in entries) or not entries,
        takes_vlans=any(dict(rule.match).get("vlan_vid") for rule in entries),
    )


def _order(
    chain: Chain,
    functions: Sequence[Function],
    labels: Labels,
    entries: Sequence[Rule],
    hops: Mapping[str, Sequence[Rule]],
    numbers: Mapping[PortId, int],
) -> Order:
    """Follow an inbound packet from the edge. If it does not meet every function, the configured order."""
    behind = {numbers.get(each.outside.id): function.name for function in functions for each in function.instances}
    order: list[str] = []
    rules: Iterable[Rule] = (rule for rule in entries if not rule.slot)
    arrival = chain.arrivals[0]
    if len(hops) < len(functions) or not (arrival or labels.tag):
        return chain.functions
    while (stop := next(filter(None, (behind.get(rule.output) for rule in rules)), None)) and stop not in order:
        order.append(stop)
        tag = labels.tag_for(arrival, stop, set(chain.functions).difference(order))
        state = {("vlan_vid", VLAN_PRESENT | tag.vlan_id), ("vlan_pcp", tag.priority)}
        rules = [rule for rule in hops[stop] if state.issubset(rule.match)]
    return chain.functions if objection(chain, order) else tuple(order)


def _holders(function: Function, rules: Iterable[Rule], numbers: Mapping[PortId, int]) -> Holders:
    names = {numbers.get(each.outside.id): each.name for each in function.instances}
    holders, rest = dict[int, str](), None
    for rule in rules:
        if rule.output is None or (name := names.get(rule.output)) is None:
            continue
        fields = dict(rule.match)
        if not rule.picks_share:
            rest = name
        elif isinstance(bits := fields.get("ipv4_src", fields.get("ipv6_src")), int | Masked):
            value, mask = bits if isinstance(bits, Masked) else (bits, SHARES - 1)
            holders |= {share: name for share in range(SHARES) if (address_bits(share) ^ value) & mask % SHARES == 0}
    return tuple(holders.get(share, rest or "") for share in range(SHARES)) if holders or rest else ()
