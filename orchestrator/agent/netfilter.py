"""Turn the counters of a kernel filter's dropping rules into rates. Its overload happens at the NIC, not here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from itertools import islice, product
from typing import TypeVar

from chains.counters import growth
from orchestrator.agent.source import Drops
from orchestrator.report import MAX_PATTERNS, MAX_RULES, Fields, FiringRule

EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
"""A source that says only which IP version a rule is for."""

Choices = Mapping[str, Sequence[object]]
"""The values that a rule allows for each field of `Fields`. What does not fit is left out, which only widens it."""


Chain = TypeVar("Chain")


def reachable(starts: Iterable[Chain], jumps: Mapping[Chain, Iterable[Chain]]) -> set[Chain]:
    """The chains that forwarded packets can get to. The others guard the host itself."""
    found, waiting = set(), list(starts)
    while waiting:
        if (chain := waiting.pop()) not in found:
            found.add(chain)
            waiting += jumps.get(chain, ())
    return found


@dataclass(frozen=True)
class DroppingRule:
    id: str
    key: str
    """Stays the same while other rules come and go."""
    packets: int
    text: str
    choices: Callable[[], Choices]


class Netfilter:
    def __init__(self, list_rules: Callable[[], Iterable[DroppingRule]]) -> None:
        self._list_rules = list_rules
        self._packets: dict[str, int] = {}
        self._read_s: float | None = None

    def read(self, now_s: float) -> Drops:
        rules = list(self._list_rules())
        before, before_s = self._packets, self._read_s
        self._packets, self._read_s = {rule.key: rule.packets for rule in rules}, now_s
        if before_s is None or not rules:
            return Drops()
        rates = [
            (growth(each.packets, before.get(each.key, each.packets)) / (now_s - before_s), each) for each in rules
        ]
        firing = [
            FiringRule(
                id=rule.id,
                text=rule.text,
                rate_per_s=round(rate_pps, 1),
                drops=True,
                headers=_headers(rule.choices()),
                is_match=True,
            )
            for rate_pps, rule in nlargest(MAX_RULES, rates, key=lambda pair: pair[0])
            if rate_pps
        ]
        return Drops(sum(rate_pps for rate_pps, _ in rates), None, firing)


def _headers(choices: Choices) -> list[Fields]:
    found = []
    for values in islice(product(*choices.values()), MAX_PATTERNS) if choices else ():
        with suppress(ValueError):
            found.append(Fields.model_validate(dict(zip(choices, values, strict=True))))
    return found
