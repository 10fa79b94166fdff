"""The rules of classes. They only pick another ranking or add a meter, so any part of them may be missing."""

from collections.abc import Iterator
from functools import lru_cache

from chains import headers as hdr
from chains.model import Direction, Headers, Order
from chains.plan import ClassPlan
from chains.rules import STEP, Masked, Pattern, Priority, Rule, aligned_runs
from chains.steering import Course
from chains.streams import BUCKETS

MAX_CLASSES = 32

# Above a match's own entry rule: its classes, the allowlist, migrations, held fragments, and classes of fragments.
MIGRATION_OFFSET = STEP * (MAX_CLASSES + 2)
FRAGMENT_OFFSET = MIGRATION_OFFSET + STEP
MAX_FRAGMENT_CLASSES = 12
ENTRY_PRIORITIES = FRAGMENT_OFFSET + STEP * (MAX_FRAGMENT_CLASSES + 2)


def class_entry_rules(course: Course, claim: Pattern, priority: int, *, fragments: bool) -> Iterator[Rule]:
    """For the part of each class that is within a match. `fragments` says whether its fragments are this chain's."""
    if course.direction is not Direction.INBOUND:
        return
    classes = course.chain_plan.classes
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
                    yield from course.entry_rules(
                        floor + STEP * rank,
                        pattern,
                        fragment=fragment,
                        order=order,
                        signature=each.signature,
                        spared=each.spared,
                    )
        for prefix in course.topology.allowlist if group else ():
            exempt = {**hdr.pattern(Headers(src=prefix), prefix.version), **(hdr.FRAGMENT if fragment else {})}
            if pattern := hdr.intersection(claim, exempt):
                yield from course.entry_rules(floor + STEP * (room + 1), pattern, fragment=fragment)


def class_hop_rules(course: Course) -> Iterator[Rule]:
    """Only along each class's own way, as far as there is a choice. The first also counts what its function passes."""
    if course.direction is Direction.INBOUND:
        for rank, each in enumerate(reversed(course.chain_plan.classes), 1):
            for order, part in _parts(each):
                way = course.way(order)
                for at, state in enumerate(way[: max(1, len(way) - 2)]):
                    counted = None if at else each.signature
                    yield from course.hop_rules(Priority.HOP + STEP * rank, state, part, order, counted)


@lru_cache(maxsize=1024)
def rule_count(each: ClassPlan) -> int:
    """For one match and one way of arriving, where each function has one instance."""
    return sum(max(2, len(order) - 1) for order, _ in _parts(each))


def _parts(each: ClassPlan) -> Iterator[tuple[Order, Pattern]]:
    """Each order with the patterns of its buckets."""
    pattern, first = each.signature.pattern, 0
    for order, buckets in each.route:
        for start, size in aligned_runs(first, first + buckets):
            run = {each.split_by: Masked(start, BUCKETS - size)} if each.split_by and size < BUCKETS else {}
            if part := hdr.intersection(pattern, run):
                yield order, part
        first += buckets
