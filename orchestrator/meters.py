"""One switch's meters: which class has which, and at what rate. Other people's meters are left alone."""

import logging
from collections.abc import Collection, Iterable, Mapping

from chains.rules import Rule, Verb
from chains.signature import Signature
from orchestrator.errors import NotConfirmed
from orchestrator.openflow.switch import Switch

log = logging.getLogger(__name__)

Owner = tuple[str, Signature]


class Meters:
    def __init__(self, switch: Switch, count: int, held: dict[int, int], ours: set[int]) -> None:
        self._switch, self.count = switch, count
        self._held, self._ours = held, ours
        self._numbers: dict[Owner, int] = {}
        self._wanted: dict[int, int] = {}

    @classmethod
    async def read(cls, switch: Switch, installed: Iterable[Rule]) -> "Meters":
        count = await switch.count_meters()
        ours = {
            int(action.value) for rule in installed if rule.ours for action in rule.actions if action.verb is Verb.METER
        }
        return cls(switch, count, await switch.read_meters() if count else {}, ours)

    def adopt(self, owner: Owner, number: int | None) -> int | None:
        """Give a class the meter that its rules name, and return its rate."""
        if number not in self._held or number is None:
            return None
        self._numbers[owner] = number
        return self._held[number]

    def want(self, limits_pps: Mapping[Owner, float]) -> dict[Owner, int]:
        """Give each class a meter, as long as there are any, and return their numbers."""
        numbers = {owner: number for owner, number in self._numbers.items() if owner in limits_pps}
        free = (number for number in range(1, self.count + 1) if number not in self._held and number not in self._ours)
        numbers |= dict(zip([owner for owner in limits_pps if owner not in numbers], free, strict=False))
        self._numbers, self._wanted = numbers, {number: round(limits_pps[owner]) for owner, number in numbers.items()}
        self._ours |= self._wanted.keys()
        return numbers

    @property
    def pending(self) -> bool:
        return any(self._held.get(number) != self._wanted.get(number) for number in self._ours)

    async def audit(self) -> None:
        if self._ours:
            self._held = await self._switch.read_meters()

    async def write(self) -> set[int]:
        """Set the meters that are wanted now, and return those of ours that are not."""
        unused = self._ours - self._wanted.keys()
        if changed := {number: rate for number, rate in self._wanted.items() if self._held.get(number) != rate}:
            try:
                await self._switch.write_meters(changed, self._held)
                self._held |= changed
            except NotConfirmed as error:
                # It has fewer than it said. Going without must not hold up the rules, which may be closing a chain.
                self._held = await self._switch.read_meters()
                self.count = min(self.count, max(self._held.keys() & self._ours, default=0))
                self._numbers = {owner: number for owner, number in self._numbers.items() if number in self._held}
                self._ours &= self._held.keys()
                log.warning("%s; going on with %d meters", error, self.count)
        return unused

    async def delete(self, numbers: Collection[int]) -> None:
        if numbers:
            await self._switch.write_meters(dict.fromkeys(numbers), self._held)
            self._held = {number: rate for number, rate in self._held.items() if number not in numbers}
            self._ours.difference_update(numbers)
