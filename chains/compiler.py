"""From topology and plan to one switch's rules. Every port that rechain uses ends in a rule that drops."""

from collections.abc import Iterator

from chains.class_rules import class_hop_rules
from chains.edges import TAG_TYPES, edge_rules
from chains.model import Direction, Port, Topology
from chains.plan import Plan
from chains.rules import CONTROLLER, PROBE_MACS, PROBE_OUTSIDE_MAC, Action, Pattern, Priority, Purpose, Rule, Verb, rule
from chains.steering import Lane

_TO_CONTROLLER = (Action(Verb.OUTPUT, CONTROLLER),)


def compile_rules(topology: Topology, plan: Plan, switch: str) -> list[Rule]:
    rules: list[Rule] = []
    lanes_at: dict[Port, list[Lane]] = {}
    chains = topology.chains_on(switch)
    for chain in chains:
        for direction in Direction:
            for arrival in chain.arrivals:
                lane = Lane(topology, plan, chain, direction, arrival)
                lanes_at.setdefault(chain.entrance(direction), []).append(lane)
                rules += [*lane.state_rules(), *class_hop_rules(lane)]
    for edge, lanes in lanes_at.items():
        rules += edge_rules(edge, lanes)
    for function in topology.functions_on(switch):
        for port in (port for instance in function.instances for port in instance.ports):
            rules += member_port_rules(port)
    if any(chain.vlans for chain in chains):
        rules += _stacked_tag_test_rules()
    return rules


def member_port_rules(port: Port) -> Iterator[Rule]:
    yield rule(Purpose.STRAY, Priority.FLOOR, {"in_port": port.id})
    # Both addresses on both ports: a member's answer to a probe, such as a TCP reset, must not leave the chain either.
    for mac in PROBE_MACS:
        yield rule(Purpose.PROBE, Priority.PROBE, {"in_port": port.id, "eth_src": mac}, _TO_CONTROLLER)


def _stacked_tag_test_rules() -> Iterator[Rule]:
    """Hand back a probe with two tags only if the match that guards the edges would have caught it."""
    probe: Pattern = {"in_port": CONTROLLER, "eth_src": PROBE_OUTSIDE_MAC}
    yield rule(Purpose.PROBE, Priority.PROBE, {**probe, "eth_type": TAG_TYPES[0]}, _TO_CONTROLLER)
    yield rule(Purpose.PROBE, Priority.GUARD, probe)
