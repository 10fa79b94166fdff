"""`rechain trace`: compile a config's rules, run one packet through them, and tell its stops in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from chains.compiler import compile_rules
from chains.labels import Tag, assign_labels
from chains.model import Order, Port, Topology
from chains.orders import objection
from chains.plan import ChainPlan, Plan, PoolPlan
from chains.rules import Purpose, owner_id
from chains.trace import Hop, Packet, member_wiring, trace
from orchestrator.errors import RechainError

_DROPS: dict[int, str] = {
    Purpose.TAGGED: "it has a tag that no chain here lists, or two tags",
    Purpose.UNMATCHED: "no chain on this port takes it",
    Purpose.AMBIGUOUS_FRAGMENT: "it could belong to several chains, and none of them has all of their functions",
}


def trace_lines(
    topology: Topology, port: Port, packet: Packet, vlan_ids: Sequence[int], order: Order | None
) -> Iterator[str]:
    chains = [chain for chain in topology.chains.values() if port in chain.ports]
    if not chains:
        edges = dict.fromkeys(str(edge) for chain in topology.chains.values() for edge in chain.ports)
        raise RechainError(f"--from: {port} is not the edge of a chain; use one of {', '.join(edges)}")
    if order and all(objection(chain, order) for chain in chains):
        raise RechainError(f"--order: {objection(chains[0], order)}")
    labels = assign_labels(topology, port.switch, {})
    plan = Plan(
        {
            chain.name: ChainPlan(
                order if order and not objection(chain, order) else chain.functions, labels[chain.name]
            )
            for chain in topology.chains_on(port.switch)
        },
        {name: PoolPlan.at_full_strength(function) for name, function in topology.functions.items()},
    )
    packet = replace(packet, tags=tuple(Tag(vlan_id, 0) for vlan_id in vlan_ids))
    hops = list(trace(topology, compile_rules(topology, plan, port.switch), port, packet))
    entered = hops[0].rule
    chain = next((each for each in chains if entered and entered.owner == owner_id(each.name)), None)
    yield f"enters {f'chain {chain.name} ' if chain else ''}at {port}"
    wiring = member_wiring(topology, port.switch)
    for at, hop in enumerate(hops, 1):
        if hop.out_port and hop.out_port in wiring:
            function, _, instance = wiring[hop.out_port]
            yield f"  {at}. {function} ({instance}) by {port.switch}:{hop.out_port}, {_tags(hop)}"
        elif hop.out_port is not None:
            yield f"leaves at {port.switch}:{hop.out_port}, {_tags(hop)}"
        else:
            yield f"is dropped: {_DROPS.get(hop.rule.purpose if hop.rule else 0, 'no rule forwards it')}"


def _tags(hop: Hop) -> str:
    return ", ".join(f"VLAN {tag.vlan_id} priority {tag.priority}" for tag in hop.packet.tags) or "untagged"
