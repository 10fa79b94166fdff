"""Keep one switch's table equal to the desired rules. Starting, reconnecting and repairing are all this one operation.

Nothing wipes the table, and a change counts as applied only at the barrier reply.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from math import inf
from typing import NamedTuple

from chains.counters import growth
from chains.difference import difference
from chains.rules import CONTROLLER, DROP_PURPOSES, NARROWED_PURPOSES, Match, Priority, Purpose, Rule
from orchestrator.errors import NotConfirmed
from orchestrator.ground import Ground
from orchestrator.history import History
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch

log = logging.getLogger(__name__)

# Drift is repaired within a second. The table is listed for that: asking Open vSwitch 3.1 to report changes instead,
# with the extension for OpenFlow 1.3, got a corrupt reply.
AUDIT_S = 0.7

# Listing a rule costs the switch and the daemon about 15 µs each, so a very large table is listed less often.
AUDIT_RULE_S = 0.00005

# A switch that has refused a rule is given half of its migrations' rules for this long.
CROWDED_S = 60.0

_TIMER_SLACK_S = 0.002


class _Table(NamedTuple):
    steering: list[Rule]
    passing: list[Rule]
    """Blocks and the like, kept apart so that they are quick to change however large the steering is."""


_NOTHING = _Table([], [])


def _migration_rules(rules: Iterable[Rule]) -> int:
    return sum(rule.purpose == Purpose.MIGRATED for rule in rules)


class Reconciler:
    def __init__(self, name: str, switch: Switch, installed: dict[Rule, int], meters: Meters, history: History) -> None:
        self._name, self._switch, self._meters, self._history = name, switch, meters, history
        self._loop = asyncio.get_running_loop()
        self._audit_s = self._loop.time() + AUDIT_S
        self.installed = installed
        self._by_key = {rule.key: rule for rule in installed}
        self._desired = _NOTHING
        self._ports: Collection[int] = ()
        self._probe_keys: set[tuple[int, Match]] = set()
        self._changed = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] = []
        self._applied: _Table | None = None
        self.problem: str | None = "its rules are being installed"
        self.rules_sent = self.drifted = 0
        self.ground = Ground(name, switch)
        self._urgent = self._cramped = self._has_classes = self.refused_a_class = False
        self.foreign = sum(not rule.ours for rule in installed)
        self._migration_room, self._crowded_s = 0, -inf
        self.on_refusal: Callable[[], None] = lambda: None
        self.drops: Counter[tuple[int, Purpose]] = Counter()
        """Frames dropped by the switch since it connected, by the port that they came from and the cause."""
        self.on_counted: Callable[[Counter[tuple[int, int]]], None] = lambda packets: None
        """Is given, at each audit, the new packets of classes' and migrations' rules, by purpose and owner."""

    @property
    def rule_count(self) -> int:
        return sum(map(len, self._desired))

    @property
    def other_rules(self) -> int:
        """Those that take up room beside the steering. Migrations make way."""
        return len(self._desired.passing) - _migration_rules(self._desired.passing) + self.foreign

    @property
    def migration_room(self) -> float:
        """In rules, as far as refusals have shown."""
        return self._migration_room if self._loop.time() - self._crowded_s < CROWDED_S else inf

    @property
    def settled(self) -> bool:
        return self._applied is self._desired

    @property
    def catches_probes(self) -> bool:
        """Whether the rules that catch probes are known to be in the switch."""
        if self.settled:
            return True
        held = (self._by_key.get(key) for key in self._probe_keys)
        return self._desired is not _NOTHING and all(rule and rule.output == CONTROLLER for rule in held)

    def want(self, steering: list[Rule], passing: list[Rule], ports: Collection[int], *, urgent: bool = False) -> None:
        if steering is self._desired.steering and (passing, ports) == (self._desired.passing, self._ports):
            return
        if steering is not self._desired.steering:
            self._probe_keys = {
                rule.key for rule in steering if rule.purpose == Purpose.PROBE and rule.priority == Priority.PROBE
            }
            self._has_classes = any(rule.optional for rule in steering)
            if len(self.ground.peers) > 1:
                held = (self._by_key.get(rule.key) for rule in steering if rule.carries_on and not rule.optional)
                self.ground.expected = not all(rule and rule.actions for rule in held)
        self._urgent = urgent or (self._urgent and not self.settled)
        self._desired, self._ports = _Table(steering, passing), ports
        self._changed.set()

    def wake(self) -> None:
        """A meter's rate has changed."""
        self._changed.set()

    async def confirmed(self) -> None:
        """Return once the switch holds what is wanted now, or something wanted later."""
        if self._switch.closed.done():
            raise NotConfirmed(f"switch {self._name}: it disconnected")
        self._waiters.append(asyncio.get_running_loop().create_future())
        self._changed.set()
        await self._waiters[-1]

    async def run(self) -> None:
        try:
            while True:
                timer = self._loop.call_at(self._audit_s, self._changed.set)
                await self._changed.wait()
                timer.cancel()
                if self._loop.time() >= self._audit_s - _TIMER_SLACK_S:
                    self._audit_s = self._loop.time() + max(AUDIT_S, len(self.installed) * AUDIT_RULE_S)
                    self._audit(await self._switch.read_rules())
                    await self._meters.audit()
                await self._converge()
        finally:
            self._answer(len(self._waiters), "it disconnected")

    def _audit(self, installed: dict[Rule, int]) -> None:
        counted: Counter[tuple[int, int]] = Counter()
        for rule, packets in installed.items():
            if packets:
                new = growth(packets, self.installed.get(rule, 0))
                if rule.purpose in DROP_PURPOSES and isinstance(port := rule.in_port, int):
                    self.drops[port, Purpose(rule.purpose)] += new
                elif rule.purpose in NARROWED_PURPOSES:
                    counted[rule.purpose, rule.owner] += new
        self.on_counted(counted)
        if installed.keys() != self.installed.keys():
            if not self.problem and (drift := difference(installed, chain(*self._applied or ()), self._ports)):
                self.drifted += len(drift)
                change = f"switch {self._name}: {len(drift)} rules were changed by someone else; repairing them"
                self._history.note("switch", change, level=logging.WARNING)
            self._applied = None
            self._take(installed)
        self.installed = installed

    def _take(self, installed: dict[Rule, int]) -> None:
        self.installed, self._by_key = installed, {rule.key: rule for rule in installed}
        self.foreign = sum(not rule.ours for rule in installed)

    async def _converge(self) -> None:
        self._changed.clear()
        desired, waiting = self._desired, len(self._waiters)
        problem = None
        if desired is not _NOTHING and (not self.settled or self._meters.pending):
            try:
                if not await self._apply(desired):
                    return
            except NotConfirmed as error:
                if self._switch.closed.done():
                    raise
                problem, self._applied = str(error), None
                self._take(await self._switch.read_rules())
                if crowded := _migration_rules(desired.passing):
                    self._migration_room = min(crowded, _migration_rules(self.installed)) // 2
                    self._crowded_s, self.refused_a_class = self._loop.time(), False
                if crowded or self.refused_a_class:  # The plan does without it.
                    self.on_refusal()
                    if self._desired is not desired:
                        return
                if problem != self.problem:
                    log.error("switch %s: %s", self._name, problem)
            self.problem = problem
        self._answer(waiting, problem)

    async def _apply(self, desired: _Table) -> bool:
        """False if other rules came to be wanted while it waited."""
        held: Collection[Rule]
        wanted: Iterable[Rule]
        if self.settled:
            held, wanted = (), ()
        elif self._applied and self._applied.steering is desired.steering:
            held, wanted = self._applied.passing, desired.passing
        else:
            held, wanted = self.installed, chain(*desired)
        steps, cramped, self._cramped = difference(held, wanted, self._ports), self._cramped, True
        if steps:
            self._applied = None
        with self.ground.laying(steps.lays_ground):
            await self._delete([rule for rule in steps.delete if rule.optional and cramped])
            await self._write([rule for rule in steps.prepare if rule.purpose != Purpose.BLOCKED])
        unblocked = None
        try:
            await self._write([rule for rule in steps.prepare if rule.purpose == Purpose.BLOCKED])
        except NotConfirmed as error:  # Steering goes on without it.
            unblocked = error
        diverts = steps.extend or steps.redirect or steps.delete
        if diverts and not await self.ground.firm(lambda: self._desired is not desired, urgent=self._urgent):
            self._cramped = cramped
            return False
        # A rule may name a meter only while it exists, and deleting a meter deletes the rules that name it.
        unused = await self._meters.write()
        for rules in (steps.extend, steps.redirect):
            await self._write(rules)
        await self._delete([rule for rule in steps.delete if rule in self.installed])
        await self._meters.delete(unused)
        if unblocked:
            raise unblocked
        self._applied, self._cramped = desired, False
        return True

    async def _write(self, rules: list[Rule]) -> None:
        if not rules:
            return
        refusals = await self._switch.write_rules(rules)
        for rule in (rule for rule in rules if rule not in refusals):
            self.installed.pop(self._by_key.get(rule.key, rule), None)
            self.installed[rule], self._by_key[rule.key] = 0, rule
        self.rules_sent += len(rules) - len(refusals)
        for rule, cause in refusals.items():
            self.refused_a_class = rule.purpose != Purpose.BLOCKED and self._has_classes
            raise NotConfirmed(f"the switch refused the rule for {dict(rule.match)}: {cause}")

    async def _delete(self, rules: list[Rule]) -> None:
        if rules:
            await self._switch.delete_rules(rules)
            for rule in rules:
                self.installed.pop(rule, None)
                self._by_key.pop(rule.key, None)
            self.rules_sent += len(rules)

    def _answer(self, count: int, problem: str | None) -> None:
        answered, self._waiters = self._waiters[:count], self._waiters[count:]
        for waiter in answered:
            if waiter.done():
                continue
            if problem:
                waiter.set_exception(NotConfirmed(f"switch {self._name}: {problem}"))
            else:
                waiter.set_result(None)
