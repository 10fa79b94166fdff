"""Keep one switch's table equal to the desired rules. Starting, reconnecting and repairing are all this one operation.

Nothing wipes the table, and a change counts as applied only at the barrier reply.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from chains.counters import growth
from chains.difference import difference
from chains.rules import DROP_PURPOSES, Purpose, Rule
from orchestrator.errors import NotConfirmed
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch

log = logging.getLogger(__name__)

# Drift is found within a second, and a software switch spends little time listing its table.
AUDIT_S = 0.8

# Listing a rule costs the switch and the daemon about 15 µs each, so a large table is listed less often.
AUDIT_RULE_S = 0.0004


class _Table(NamedTuple):
    steering: list[Rule]
    passing: list[Rule]
    """Blocks and the like, kept apart so that they are quick to change however large the steering is."""


class Reconciler:
    def __init__(self, name: str, switch: Switch, installed: dict[Rule, int], meters: Meters) -> None:
        self._name, self._switch, self._meters = name, switch, meters
        self._installed = installed
        self._desired = _Table([], [])
        self._ports: Collection[int] = ()
        self._probe_rules: set[Rule] = set()
        self._changed = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] = []
        self._applied: _Table | None = None
        self.problem: str | None = "its rules are being installed"
        self.rules_sent = 0
        self.drops: Counter[tuple[int, Purpose]] = Counter()
        """Frames dropped by the switch since it connected, by the port that they came from and the cause."""
        self.on_counted: Callable[[Counter[tuple[int, int]]], None] = lambda packets: None
        """Is given, at each audit, the new packets that the rules of classes have met, by purpose and owner."""

    @property
    def rule_count(self) -> int:
        return sum(map(len, self._desired))

    @property
    def settled(self) -> bool:
        return self._applied is self._desired

    @property
    def catches_probes(self) -> bool:
        """Whether the rules that catch probes are known to be in the switch."""
        return self.settled or self._probe_rules <= self._installed.keys()

    def want(self, steering: list[Rule], passing: list[Rule], ports: Collection[int]) -> None:
        if steering is not self._desired.steering:
            self._probe_rules = {rule for rule in steering if rule.purpose == Purpose.PROBE}
        self._desired, self._ports = _Table(steering, passing), ports
        self._changed.set()

    def wake(self) -> None:
        """A meter's rate has changed."""
        self._changed.set()

    async def confirmed(self) -> None:
        """Return once the switch holds what is wanted now, or something wanted later."""
        self._waiters.append(asyncio.get_running_loop().create_future())
        self._changed.set()
        await self._waiters[-1]

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        audit_s = loop.time() + AUDIT_S
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(audit_s):
                        await self._changed.wait()
                if loop.time() >= audit_s:
                    self._audit(await self._switch.read_rules())
                    await self._meters.audit()
                    audit_s = loop.time() + max(AUDIT_S, len(self._installed) * AUDIT_RULE_S)
                await self._converge()
        finally:
            self._answer(len(self._waiters), "it disconnected")

    def _audit(self, installed: dict[Rule, int]) -> None:
        counted: Counter[tuple[int, int]] = Counter()
        for rule, packets in installed.items():
            if packets:
                new = growth(packets, self._installed.get(rule, 0))
                if rule.purpose in DROP_PURPOSES and isinstance(port := rule.in_port, int):
                    self.drops[port, Purpose(rule.purpose)] += new
                elif rule.purpose in (Purpose.CLASS, Purpose.SURVIVOR):
                    counted[rule.purpose, rule.owner] += new
        self.on_counted(counted)
        if installed.keys() != self._installed.keys():
            if not self.problem and (drift := difference(installed, chain(*self._applied or ()), self._ports)):
                log.warning("switch %s: %d rules were changed by someone else; repairing them", self._name, len(drift))
            self._applied = None
        self._installed = installed

    async def _converge(self) -> None:
        self._changed.clear()
        desired, waiting = self._desired, len(self._waiters)
        problem = None
        if not self.settled or self._meters.pending:
            try:
                await self._apply(desired)
            except NotConfirmed as error:
                if self._switch.closed.done():
                    raise
                problem, self._applied = str(error), None
                self._installed = await self._switch.read_rules()
                if problem != self.problem:
                    log.error("switch %s: %s", self._name, problem)
            self.problem = problem
        self._answer(waiting, problem)

    async def _apply(self, desired: _Table) -> None:
        held: Collection[Rule]
        wanted: Iterable[Rule]
        if self.settled:
            held, wanted = (), ()
        elif self._applied and self._applied.steering is desired.steering:
            held, wanted = self._applied.passing, desired.passing
        else:
            held, wanted = self._installed, chain(*desired)
        steps = difference(held, wanted, self._ports)
        # A rule may name a meter only while it exists, and deleting a meter deletes the rules that name it.
        unused = await self._meters.write()
        for rules in (steps.prepare, steps.redirect):
            if rules:
                await self._switch.write_rules(rules)
        if steps.delete:
            await self._switch.delete_rules(steps.delete)
        await self._meters.delete(unused)
        written = steps.prepare + steps.redirect
        gone = {rule.key for rule in written + steps.delete}
        for rule in [rule for rule in held if rule.key in gone]:
            self._installed.pop(rule, None)
        self._installed |= dict.fromkeys(written, 0)
        self._applied = desired
        self.rules_sent += len(steps)

    def _answer(self, count: int, problem: str | None) -> None:
        answered, self._waiters = self._waiters[:count], self._waiters[count:]
        for waiter in answered:
            if waiter.done():
                continue
            if problem:
                waiter.set_exception(NotConfirmed(f"switch {self._name}: {problem}"))
            else:
                waiter.set_result(None)
