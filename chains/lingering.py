"""The rules of an old config that packets inside the members still need, for a moment after a reload."""

from collections.abc import Collection, Sequence

from chains.rules import Priority, Purpose, Rule


def lingering(old: Sequence[Rule], new: Sequence[Rule], reassigned: Collection[int]) -> list[Rule]:
    """The way on from each state that the new rules do not know. No entry rule is among them, so they fall idle.

    A packet that meets them completes the old config. `reassigned` are the ports that now lead to something else.
    """
    known = {rule.state for rule in new if rule.purpose == Purpose.HOP}
    keys = {rule.key for rule in new}
    onward = [
        rule for rule in old if rule.purpose == Purpose.HOP and rule.priority <= Priority.HOP + 1 and rule.actions
    ]
    kept = [rule for rule in onward if rule.state not in known]
    if not kept or any(rule.in_port in reassigned or rule.output in reassigned for rule in kept):
        return []
    ports = {rule.in_port for rule in kept}
    return kept + [
        rule for rule in old if rule.purpose == Purpose.PROBE and rule.in_port in ports and rule.key not in keys
    ]
