"""Watch what else the daemon leans on: the clock, the disk and the agents. None can stop the steering."""

import logging
from math import inf

from orchestrator import clock
from orchestrator.memory import Memory
from orchestrator.pins import Pins

RETRY_S = 2.0


class Health:
    def __init__(self, memory: Memory, pins: Pins) -> None:
        self._memory, self._pins = memory, pins
        self._retried_s, self._lost = -inf, 0
        self._silent: set[str] = set()

    @property
    def problems(self) -> list[str]:
        database = self._memory.store.database
        return list(filter(None, [database.damage, database.failure]))

    def check(self, now_s: float) -> None:
        memory, history = self._memory, self._memory.history
        if step_s := clock.catch_up():
            self._pins.shift(step_s)
            memory.blocks.shift(step_s)
            seen = "pins and blocks keep the time that they had left"
            history.note("clock", f"the clock has jumped by {step_s:+.0f} s", seen, level=logging.WARNING)
        if (memory.store.database.failure or history.lost > self._lost) and now_s - self._retried_s >= RETRY_S:
            self._retried_s, self._lost = now_s, history.lost
            memory.store.retry(history.damage)
            history.damage = None
        silent = {name for name, witness in memory.witnesses.items() if witness.silent(now_s)}
        for name in silent - self._silent:
            history.note("instance", f"the agent of {name} has fallen silent", level=logging.WARNING)
        self._silent = silent
