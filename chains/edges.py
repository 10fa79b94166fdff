"""Sort the frames that arrive at an edge into chains. What no chain can safely take is dropped and counted."""

from collections.abc import Iterator, Sequence

from chains import headers as hdr
from chains.class_rules import ENTRY_PRIORITIES, FRAGMENT_OFFSET, class_entry_rules
from chains.model import Direction, Headers, Port
from chains.rules import PROBE_MACS, STEP, VLAN_PRESENT, Masked, Pattern, Priority, Purpose, Rule, rule
from chains.steering import Course

MAX_MATCHES = 256

# 802.1Q, 802.1ad and the older QinQ type. A switch that parses one tag shows a second one as the frame's type.
TAG_TYPES = (0x8100, 0x88A8, 0x9100)

_SOLICITATION, _ADVERTISEMENT = (
    {"eth_type": hdr.ETH_TYPES[6], "ip_proto": hdr.PROTOCOLS["icmpv6"], "icmpv6_type": kind} for kind in (135, 136)
)
_NEIGHBOUR_PATTERNS: tuple[Pattern, ...] = ({"eth_type": hdr.ARP}, _SOLICITATION, _ADVERTISEMENT)

Claim = tuple[Course, Headers | None]
"""A course and the packets that it asks for, as they look at this edge. None asks for every frame."""


def edge_rules(edge: Port, courses: Sequence[Course]) -> Iterator[Rule]:
    port: Pattern = {"in_port": edge.id}
    yield rule(Purpose.UNMATCHED, Priority.FLOOR, port)
    yield rule(Purpose.TAGGED, Priority.TAGGED, {**port, "vlan_vid": Masked(VLAN_PRESENT, VLAN_PRESENT)})
    for mac in PROBE_MACS:
        yield rule(Purpose.FORGED_PROBE, Priority.GUARD + 1, {**port, "eth_src": mac})
    for eth_type in TAG_TYPES:
        yield rule(Purpose.TAGGED, Priority.GUARD, {**port, "eth_type": eth_type})

    for base, rivals in _by_arrival(edge, courses):
        yield from _entry_rules(base, _claims(rivals))
        yield from _neighbour_rules(base, rivals)


def claims_at(course: Course, courses: Sequence[Course]) -> Iterator[tuple[int, Pattern]]:
    """The priority and pattern by which a course takes IP packets in, given all the courses of its switch."""
    at_edge = [each for each in courses if each.edge == course.edge and each.edge.switch == each.switch]
    for base, rivals in _by_arrival(course.edge, at_edge):
        for index, (claimant, claimed) in enumerate(_claims(rivals)):
            for version in hdr.versions(claimed or Headers()) if claimant is course else ():
                yield _priority(index), {**base, **hdr.pattern(claimed or Headers(), version)}


def _by_arrival(edge: Port, courses: Sequence[Course]) -> list[tuple[Pattern, list[Course]]]:
    rivals: dict[int, list[Course]] = {}
    for course in courses:
        if course.arrival is None or course.plan.sees_stacked_tags:
            rivals.setdefault(VLAN_PRESENT | course.arrival.id if course.arrival else 0, []).append(course)
    return [({"in_port": edge.id, "vlan_vid": vlan_vid}, own) for vlan_vid, own in rivals.items()]


def _priority(index: int) -> int:
    return Priority.FIRST_ENTRY - (index + 1) * ENTRY_PRIORITIES


def _claims(courses: Sequence[Course]) -> list[Claim]:
    """The first chain listed wins a packet, and a chain with no match takes what is left."""
    claims: list[Claim] = [
        (course, hdr.facing(each, course.direction)) for course in courses for each in course.chain.match
    ]
    return claims + [(course, None) for course in courses if not course.chain.match]


def _entry_rules(base: Pattern, claims: Sequence[Claim]) -> Iterator[Rule]:
    for index, (course, claimed) in enumerate(claims):
        priority = _priority(index)
        if claimed is None:
            yield from course.entry_rules(priority, base)
        headers = claimed or Headers()
        for version in hdr.versions(headers):
            pattern = {**base, **hdr.pattern(headers, version)}
            if claimed is not None:
                yield from course.entry_rules(priority, pattern)
            seen = hdr.seen_in_fragments(headers, version)
            yield from class_entry_rules(course, pattern, priority, fragments=seen == headers)
            fragments = {**base, **hdr.pattern(seen, version), **hdr.FRAGMENT}
            if seen == headers:
                if course.chain_plan.hold_fragments:
                    yield from course.entry_rules(priority + FRAGMENT_OFFSET, fragments, fragment=True)
            elif strictest := _strictest(seen, version, claims[index:]):
                yield from strictest.entry_rules(priority + FRAGMENT_OFFSET, fragments, fragment=True)
            else:
                yield rule(Purpose.AMBIGUOUS_FRAGMENT, priority + FRAGMENT_OFFSET, fragments)


def _strictest(seen: Headers, version: int, claims: Sequence[Claim]) -> Course | None:
    """The course that does all that any course would do which the fragment might belong to.

    Otherwise a sender could pick the shortest chain by hiding its ports in a fragment.
    """
    rivals = [
        course
        for course, claimed in claims
        if claimed is None
        or (version in hdr.versions(claimed) and hdr.overlap(seen, hdr.seen_in_fragments(claimed, version)))
    ]
    if len({course.chain.exit(course.direction) for course in rivals}) > 1:
        return None
    needed = {name for course in rivals for name in course.chain.functions}
    return next((course for course in rivals if needed <= set(course.chain.functions)), None)


def _neighbour_rules(base: Pattern, courses: Sequence[Course]) -> Iterator[Rule]:
    """Carry ARP and neighbour discovery, which no match asks for and every matched host needs."""
    if len({course.chain.exit(course.direction) for course in courses}) > 1:
        asked = [(course, each.dst) for course in courses for each in course.chain.match if each.dst]
        for index, (course, hosts) in enumerate(asked):
            if course.direction is Direction.INBOUND:
                fields = ("arp_tpa", None, None) if hosts.version == 4 else (None, "ipv6_nd_target", "ipv6_dst")
                for kind, field in zip(_NEIGHBOUR_PATTERNS, fields, strict=True):
                    if field:
                        pattern = {**base, **kind, **hdr.prefix_pattern(field, hosts)}
                        yield from course.entry_rules(Priority.NEIGHBOUR - STEP * index, pattern)
    if all(course.chain.match for course in courses):
        for kind in _NEIGHBOUR_PATTERNS:
            yield from courses[0].entry_rules(Priority.ANY_NEIGHBOUR, {**base, **kind})
