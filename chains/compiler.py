"""From topology and plan to one switch's rules. Every port that rechain uses ends in a rule that drops."""

from collections.abc import Iterator
from itertools import product

from chains.class_rules import class_hop_rules
from chains.edges import TAG_TYPES, edge_rules
from chains.model import Direction, Port, Topology
from chains.plan import Gate, Plan
from chains.port_steering import PortCourse
from chains.rules import CONTROLLER, PROBE_MACS, PROBE_OUTSIDE_MAC, Action, Pattern, Priority, Purpose, Rule, Verb, rule
from chains.steering import Course

_TO_CONTROLLER = (Action(Verb.OUTPUT, CONTROLLER),)


def compile_rules(topology: Topology, plan: Plan, switch: str) -> list[Rule]:
    rules: list[Rule] = []
    courses_at: dict[Port, list[Course]] = {}
    for course in courses_on(topology, plan, switch):
        if course.edge.switch == switch:
            courses_at.setdefault(course.edge, []).append(course)
        if course.chain_plan.gate is not Gate.EMPTYING:
            rules += [*course.state_rules(), *class_hop_rules(course)]
    for edge, courses in courses_at.items():
        rules += edge_rules(edge, courses)
    for span in (*topology.instances(topology.used_functions), *topology.links):
        for port in (port for port in span.ports if port.switch == switch):
            rules += probed_port_rules(port, plan.marks.get(port, 0))
    rules += plan.transit.rules_on(switch)
    if any(course.arrival for courses in courses_at.values() for course in courses):
        rules += _stacked_tag_test_rules()
    return rules


def courses_on(topology: Topology, plan: Plan, switch: str) -> list[Course]:
    return [
        (PortCourse if chain.by_port else Course)(topology, plan, chain, direction, arrival, switch)
        for chain in topology.chains.values()
        if switch in topology.switches_of(chain)
        for direction, arrival in product(Direction, chain.arrivals)
    ]


def probed_port_rules(port: Port, mark: int = 0) -> Iterator[Rule]:
    """For the port of a member or a link."""
    yield rule(Purpose.STRAY, Priority.FLOOR, {"in_port": port.id})
    # Both addresses on both ports: a member's answer to a probe, such as a TCP reset, must not leave the chain either.
    for mac in PROBE_MACS:
        yield rule(Purpose.PROBE, Priority.PROBE, {"in_port": port.id, "eth_src": mac}, _TO_CONTROLLER, owner=mark)


def lost_probe_rules() -> list[Rule]:
    """Catch probes on ports that the config does not name, which tells where a cable really leads."""
    return [rule(Purpose.PROBE, Priority.LOST_PROBE, {"eth_src": mac}, _TO_CONTROLLER, slot=1) for mac in PROBE_MACS]


def _stacked_tag_test_rules() -> Iterator[Rule]:
    """Hand back a probe with two tags only if the match that guards the edges would have caught it."""
    probe: Pattern = {"in_port": CONTROLLER, "eth_src": PROBE_OUTSIDE_MAC}
    yield rule(Purpose.PROBE, Priority.PROBE, {**probe, "eth_type": TAG_TYPES[0]}, _TO_CONTROLLER)
    yield rule(Purpose.PROBE, Priority.GUARD, probe)
