"""The rules of classes. They only pick another ranking or add a meter, so any part of them may be missing."""

from collections.abc import Iterator
from functools import lru_cache

from chains import headers as hdr
from chains.model import Direction, Headers, Order
from chains.plan import ClassPlan
from chains.rules import Masked, Pattern, Priority, Rule
from chains.steering import Lane
from chains.streams import BUCKETS

MAX_CLASSES = 32

# Above a match's own entry rule: its classes, the allowlist, the rule that holds fragments; then fragment classes.
FRAGMENT_OFFSET = MAX_CLASSES + 2
MAX_FRAGMENT_CLASSES = 12
ENTRY_PRIORITIES = FRAGMENT_OFFSET + MAX_FRAGMENT_CLASSES + 2


def class_entry_rules(lane: Lane, claim: Pattern, priority: int, *, fragments: bool) -> Iterator[Rule]:
    """For the part of each class that is within a match. `fragments` says whether its fragments are this chain's."""
    if lane.direction is not Direction.INBOUND:
        return
    classes = lane.chain_plan.classes
    whole = [each for each in classes if not each.signature.fragment]
    broken = [each for each in classes if each.signature.fragment and fragments][:MAX_FRAGMENT_CLASSES]
    for group, floor, room in (
        (whole, priority, MAX_CLASSES),
        (broken, priority + FRAGMENT_OFFSET, MAX_FRAGMENT_CLASSES),
    ):
        fragment = group is broken
        for rank, each in enumerate(reversed(group), 1):
            for order, part in _parts(each):
                if pattern := hdr.intersection(claim, part):
                    meter = lane.plan.meters.get((lane.chain.name, each.signature))
                    yield lane.entry_rule(floor + rank, pattern, fragment=fragment, order=order, meter=meter)
        for prefix in lane.topology.allowlist if group else ():
            exempt = {**hdr.pattern(Headers(src=prefix), prefix.version), **(hdr.FRAGMENT if fragment else {})}
            if pattern := hdr.intersection(claim, exempt):
                yield lane.entry_rule(floor + room + 1, pattern, fragment=fragment)


def class_hop_rules(lane: Lane) -> Iterator[Rule]:
    """Only along each class's own way. From any other state its packets follow the chain's order."""
    if lane.direction is Direction.INBOUND:
        for rank, each in enumerate(reversed(lane.chain_plan.classes), 1):
            for order, part in _parts(each):
                for at, name in enumerate(order[:-2]):
                    yield lane.hop_rule(Priority.HOP + rank, name, order[at + 1 :], part, order)


@lru_cache(maxsize=1024)
def rule_count(each: ClassPlan) -> int:
    """For one match and one way of arriving."""
    return sum(max(1, len(order) - 1) for order, _ in _parts(each))


def _parts(each: ClassPlan) -> Iterator[tuple[Order, Pattern]]:
    """Each order with the patterns of its buckets, in runs as long as one mask can select."""
    pattern, start = each.signature.pattern, 0
    for order, buckets in each.route:
        end = start + buckets
        while start < end:
            size = min(start & -start or BUCKETS, 1 << (end - start).bit_length() - 1)
            run = {each.split_by: Masked(start, BUCKETS - size)} if each.split_by and size < BUCKETS else {}
            if part := hdr.intersection(pattern, run):
                yield order, part
            start += size
