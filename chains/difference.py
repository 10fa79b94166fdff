"""What to send so that a switch's table equals the desired rules. Rules that concern other ports are left alone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from chains.rules import Priority, Rule


@dataclass(frozen=True)
class Difference:
    """Three steps, each to be confirmed before the next, so that no rule is ever relied on before it is there."""

    prepare: list[Rule]
    """New rules, and rules that now drop: closing a path must not wait on a step that the switch may refuse.

    Highest priority first, so that a guard is in place before the wider rule that it guards.
    """
    redirect: list[Rule]
    delete: list[Rule]
    """Lowest priority first, for the same reason."""

    def __len__(self) -> int:
        return len(self.prepare) + len(self.redirect) + len(self.delete)


def difference(installed: Iterable[Rule], desired: Iterable[Rule], ports: Collection[int]) -> Difference:
    held = {rule.key: rule for rule in installed}
    wanted = {rule.key: rule for rule in desired}
    write = sorted((rule for key, rule in wanted.items() if held.get(key) != rule), key=lambda rule: -rule.priority)
    delete = [rule for key, rule in held.items() if key not in wanted and _in_the_way(rule, ports)]
    return Difference(
        [rule for rule in write if rule.key not in held or not rule.actions],
        [rule for rule in write if rule.key in held and rule.actions],
        sorted(delete, key=lambda rule: rule.priority),
    )


def _in_the_way(rule: Rule, ports: Collection[int]) -> bool:
    if rule.in_port is None:
        return rule.ours or rule.priority >= Priority.FLOOR
    return rule.ours or rule.in_port in ports
