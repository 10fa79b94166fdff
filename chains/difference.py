"""What to send so that a switch's table equals the desired rules. Rules that concern other ports are left alone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

from chains.rules import Priority, Purpose, Rule


@dataclass(frozen=True)
class Difference:
    """Four steps, each to be confirmed before the next, so that no rule is ever relied on before it is there."""

    prepare: list[Rule]
    """Rules that drop or catch probes, and the way on from states that no packet can be in yet.

    None of them sends a packet that is under way anywhere new, and closing a path waits on no other step.
    """
    extend: list[Rule]
    """Other new rules. Highest priority first, so that a guard is in place before the wider rule that it guards."""
    redirect: list[Rule]
    delete: list[Rule]
    """Lowest priority first, for the same reason."""

    def __len__(self) -> int:
        return len(self.prepare) + len(self.extend) + len(self.redirect) + len(self.delete)

    @property
    def lays_ground(self) -> bool:
        return any(rule.carries_on for rule in self.prepare)


def difference(installed: Iterable[Rule], desired: Iterable[Rule], ports: Collection[int]) -> Difference:
    held = {rule.key: rule for rule in installed}
    wanted = {rule.key: rule for rule in desired}
    live = cache(lambda: {rule.state for rule in held.values() if rule.carries_on})
    steps = Difference(
        [], [], [], [rule for key, rule in held.items() if key not in wanted and _in_the_way(rule, ports)]
    )
    steps.delete.sort(key=lambda rule: rule.priority)
    for rule in sorted(
        (rule for key, rule in wanted.items() if held.get(key) != rule), key=lambda rule: -rule.priority
    ):
        was = held.get(rule.key)
        if was and was.actions and rule.actions:
            steps.redirect.append(rule)
        elif not rule.actions or rule.purpose == Purpose.PROBE or (rule.carries_on and rule.state not in live()):
            steps.prepare.append(rule)
        else:
            (steps.redirect if was else steps.extend).append(rule)
    return steps


def _in_the_way(rule: Rule, ports: Collection[int]) -> bool:
    if rule.in_port is None:
        return rule.ours or rule.priority >= Priority.FLOOR
    return rule.ours or rule.in_port in ports
