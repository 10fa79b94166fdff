"""The rules of migrations. Each is a rule of today's way, narrowed to one connection and sent to another instance.

So it has the form of every other rule, and may be there or not. A packet that misses it goes to the priority lane.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from chains import headers as hdr
from chains.adoption import Found
from chains.class_adoption import readings
from chains.class_rules import MIGRATION_OFFSET
from chains.compiler import courses_on
from chains.edges import claims_at
from chains.migration import Migration
from chains.model import Direction, Port, Topology
from chains.plan import Gate, Plan, Service
from chains.pools import SHARES
from chains.rules import Masked, Priority, Purpose, Rule, rule
from chains.signature import KIND, TCP_FLAGS, Signature
from chains.steering import Course

Moulds = Mapping[tuple[str, str], Sequence[tuple[Direction, Rule]]]
"""By chain and bulk instance, the rules that would send all of the chain's traffic there."""


def migration_moulds(topology: Topology, plan: Plan, switch: str) -> Moulds:
    moulds: dict[tuple[str, str], list[tuple[Direction, Rule]]] = {}
    for function in topology.used_functions:
        pool = plan.pools[function.name]
        for name in function.bulk_lane if pool.service is Service.SERVE else ():
            diverted = replace(plan, pools={**plan.pools, function.name: replace(pool, holders=(name,) * SHARES)})
            for course, each in _towards(function.name, courses_on(topology, diverted, switch)):
                moulds.setdefault((course.chain.name, name), []).append((course.direction, each))
    return moulds


def migration_rules(moulds: Moulds, plan: Plan, migration: Migration) -> list[Rule]:
    """A connection that is in a class has none, since they would take it round the class's order and meter.

    A class of SYNs holds no packet of a connection that is under way, and keeps any SYN that copies its headers.
    """
    if not (own := moulds.get((migration.chain, migration.instance))):
        return []
    connection = Signature.exactly(migration.header)
    classes = [each.signature for each in plan.chains[migration.chain].classes if each.signature.meets(connection)]
    if not all((each.fixed(KIND) or 0) & TCP_FLAGS["syn"] for each in classes):
        return []
    patterns = {way: hdr.pattern(hdr.facing(migration.headers, way), connection.version) for way in Direction}
    if classes:
        patterns[Direction.INBOUND] = {**patterns[Direction.INBOUND], "tcp_flags": Masked(0, TCP_FLAGS["syn"])}
    return [
        rule(Purpose.MIGRATED, mould.priority, pattern, mould.actions, owner=migration.owner)
        for way, mould in own
        if way in migration.ways and (pattern := hdr.intersection(dict(mould.match), patterns[way]))
    ]


def adopt_migrations(topology: Topology, found: Mapping[int, Iterable[Found]]) -> Iterator[Migration]:
    """From the inbound rules. The hash in the cookie tells the chain."""
    behind: dict[Port | None, str] = {
        each.outside: each.name for each in topology.instances(topology.used_functions) if each.bulk
    }
    for each in (each for own in found.values() for each in own):
        if each.rule.purpose == Purpose.MIGRATED and (instance := behind.get(each.target)):
            header = next(readings(dict(each.rule.match))).value
            for chain in topology.chains_through(topology.function_of[instance].name):
                if (migration := Migration(chain.name, header, instance)).owner == each.rule.owner:
                    yield migration


def _towards(function: str, courses: Sequence[Course]) -> Iterator[tuple[Course, Rule]]:
    for course in courses:
        order = course.chain_plan.order
        way = course.way(order) if course.chain_plan.gate is not Gate.EMPTYING else []
        for before, (name, _) in zip([None, *way], way, strict=False):
            if name == function and before:
                yield from ((course, each) for each in course.hop_rules(Priority.MIGRATED_HOP, before, {}, order))
            elif name == function:
                for priority, pattern in claims_at(course, courses):
                    yield from ((course, each) for each in course.entry_rules(priority + MIGRATION_OFFSET, pattern))
