"""Each chain's governor, with what operators have told it: a pinned order, perhaps for a time, and a mode."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from chains.governor import Governor
from chains.model import Mode, Order, Topology
from chains.orders import objection
from orchestrator import clock
from orchestrator.errors import RechainError
from orchestrator.history import DAEMON
from orchestrator.memory import Memory
from orchestrator.store import Pin


class Pins:
    def __init__(self, memory: Memory, on_expiry: Callable[[], None]) -> None:
        self._memory, self._store, self._on_expiry = memory, memory.store, on_expiry
        self._loop = asyncio.get_running_loop()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def govern(self, topology: Topology) -> None:
        """A chain that has not changed keeps its governor, and one that has keeps its journal."""
        pins, modes, former = self._store.facts("pins"), self._store.facts("mode"), self._memory.governors
        governors = {}
        for name, chain in topology.chains.items():
            if name in former and former[name].chain == chain:
                governors[name] = former[name]
                continue
            governor = governors[name] = Governor(chain, former[name].journal if name in former else None)
            governor.observing = modes.get(name, chain.mode) == Mode.OBSERVE
            if (
                name in former
                and not objection(chain, former[name].order)
                and chain.functions == former[name].chain.functions
            ):
                governor.resume(former[name].order, self._loop.time())
            if (pin := pins.get(name)) and not objection(chain, pin.order):
                governor.order, governor.pinned = pin.order, True
                self._time(name, pin.expires_s)
        self._memory.governors = governors
        for name in self._timers.keys() - {name for name, each in governors.items() if each.pinned}:
            self._time(name, None)

    def forget_the_impossible(self) -> list[str]:
        """Remove the pins that the config does not permit, and the modes that override nothing."""
        governors = self._memory.governors
        lost = [name for name in self._store.facts("pins") if name not in governors or not governors[name].pinned]
        with suppress(RechainError):
            for name in lost:
                self._time(name, None)
                seen = "the config no longer permits its order"
                self._memory.history.note("pin", "the pin is removed", seen, chain=name, level=logging.WARNING)
                self._store.set_fact("pins", name, None)
            for name, mode in self._store.facts("mode").items():
                if name not in governors or mode == governors[name].chain.mode:
                    self._store.set_fact("mode", name, None)
        return lost

    def pin(self, name: str, order: Order, lifetime_s: int | None, actor: str) -> None:
        governor, expires_s = self._memory.governors[name], clock.now_s() + lifetime_s if lifetime_s else None
        self._store.set_fact("pins", name, Pin(order, expires_s))
        seen = f"an operator pinned the order{f' for {lifetime_s} s' if lifetime_s else ''}"
        if order == governor.order:
            self._memory.history.note("pin", f"the order stays {', '.join(order)}", seen, actor=actor, chain=name)
        governor.pin(order, self._loop.time(), seen, actor)
        self._time(name, expires_s)

    def unpin(self, name: str, actor: str) -> None:
        self._store.set_fact("pins", name, None)
        self._release(name, "an operator removed the pin", actor)

    def set_mode(self, name: str, mode: Mode, actor: str) -> None:
        """Only a mode that differs from the config's is stored, so that the config decides again once they agree."""
        governor = self._memory.governors[name]
        self._store.set_fact("mode", name, None if mode is governor.chain.mode else mode)
        self._memory.history.note("mode", f"the mode is now {mode}", actor=actor, chain=name)
        governor.observe(mode is Mode.OBSERVE, self._loop.time(), actor)

    def shift(self, step_s: float) -> None:
        """The clock has jumped. A pin keeps the time that it had left."""
        for name, end_s in self._memory.pins_end_s.items():
            self._memory.pins_end_s[name] = end_s + step_s
            with suppress(RechainError):
                self._store.set_fact("pins", name, Pin(self._memory.governors[name].order, end_s + step_s))

    def forget(self) -> None:
        """Another daemon leads."""
        for name in list(self._timers):
            self._time(name, None)
        self._memory.governors = {}

    def _release(self, name: str, seen: str, actor: str | None) -> None:
        self._time(name, None)
        governor = self._memory.governors[name]
        was_pinned, order = governor.pinned, governor.order
        governor.unpin(self._loop.time(), seen, actor)
        if was_pinned and governor.order == order:
            self._memory.history.note("pin", "the order is no longer pinned", seen, actor=actor or DAEMON, chain=name)

    def _time(self, name: str, expires_s: float | None) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        self._memory.pins_end_s.pop(name, None)
        if expires_s is not None:
            self._memory.pins_end_s[name] = expires_s
            self._timers[name] = self._loop.call_later(expires_s - clock.now_s(), self._expire, name)

    def _expire(self, name: str) -> None:
        with suppress(RechainError):
            self._store.set_fact("pins", name, None)
        if name in self._memory.governors:
            self._release(name, "the pin's lifetime has ended", None)
            self._on_expiry()
