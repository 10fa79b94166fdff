"""Read back from a switch's rules what an earlier daemon had decided, so that a restart disturbs no packet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from chains.labels import Labels
from chains.model import Chain, Order, PortId, Topology
from chains.orders import permitted_orders
from chains.rules import VLAN_PRESENT, Action, Priority, Purpose, Rule, Verb, owner_id


@dataclass(frozen=True)
class Adopted:
    labels: Labels
    order: Order
    serving: frozenset[str]
    """The functions whose traffic was trusted, on the very ports that the config gives them now."""
    bypassed: frozenset[str]
    holds_fragments: bool
    takes_vlans: bool


def adopt(topology: Topology, chain: Chain, installed: Sequence[Rule], numbers: Mapping[PortId, int]) -> Adopted:
    owners = {owner_id(chain.name, name): name for name in chain.functions}
    hops: dict[str, list[Rule]] = {}
    for rule in installed:
        if rule.purpose == Purpose.HOP and rule.owner in owners:
            hops.setdefault(owners[rule.owner], []).append(rule)
    every_hop = [rule for rules in hops.values() for rule in rules]
    untagging = (dict(rule.match).get("vlan_vid") for rule in every_hop if Action(Verb.POP_TAG) in rule.actions)
    tag = next((vid & ~VLAN_PRESENT for vid in untagging if isinstance(vid, int)), None)
    labels = Labels(tag, {name: rules[0].slot for name, rules in hops.items()})

    ports = {name: [numbers.get(port.id) for port in topology.functions[name].instance.ports] for name in hops}
    serving = frozenset(
        name for name, rules in hops.items() if {rule.in_port for rule in rules if rule.actions} == set(ports[name])
    )
    entries = [rule for rule in installed if rule.purpose == Purpose.ENTRY and rule.owner == owner_id(chain.name)]

    def in_force(order: Order) -> bool:
        """Whether each stop but the last sends a packet that owes all the later ones on to the next."""
        return all(
            any(
                rule.priority == Priority.HOP
                and rule.in_port == ports[name][1]
                and ("vlan_pcp", labels.encode(name, order[at + 1 :])) in rule.match
                and Action(Verb.OUTPUT, ports[order[at + 1]][0] or 0) in rule.actions
                for rule in hops[name]
            )
            for at, name in enumerate(order[:-1])
        ) and any(Action(Verb.OUTPUT, ports[order[0]][0] or 0) in rule.actions and not rule.slot for rule in entries)

    candidates = permitted_orders(chain) if len(serving) == len(chain.functions) else ()
    return Adopted(
        labels,
        order=next(filter(in_force, candidates), chain.functions),
        serving=serving,
        bypassed=frozenset(name for name in hops if entries and not any(rule.actions for rule in hops[name])),
        holds_fragments=any(rule.slot for rule in entries) or not entries,
        takes_vlans=any(dict(rule.match).get("vlan_vid") for rule in entries),
    )
