"""One switch's connection, with what was found out about it and the reconciler that keeps its table."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from chains.abilities import LOSSES, Ability
from orchestrator.errors import NotConfirmed, RechainError
from orchestrator.history import History
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch
from orchestrator.reconciler import Reconciler
from orchestrator.store import Store

# Seconds for which a switch may leave every request unanswered before it is taken to be gone.
PATIENCE_POLLS = 3


@dataclass(frozen=True, eq=False)
class Attachment:
    name: str
    switch: Switch
    reconciler: Reconciler
    meters: Meters
    lacking: frozenset[Ability]
    table_size: int | None

    @classmethod
    async def read(cls, name: str, switch: Switch, store: Store, history: History) -> "Attachment":
        lacking, installed = await switch.find_lacking(), await switch.read_rules()
        # The answer takes Open vSwitch long enough to lose packets, so one that is at work is not asked again.
        table_size = store.facts("table_size").get(f"{switch.dpid:x}")
        if not any(rule.ours for rule in installed):
            table_size = await switch.read_table_size()
            with suppress(RechainError):
                store.set_fact("table_size", f"{switch.dpid:x}", table_size)
        meters = await Meters.read(switch, installed)
        reconciler = Reconciler(name, switch, installed, meters, history)
        return cls(name, switch, reconciler, meters, lacking, table_size)

    @property
    def away(self) -> bool:
        return self.switch.closed.done()

    @property
    def limits(self) -> list[str]:
        """What it cannot do, and what is lost by that."""
        limits = [f"it cannot {each}, so {loss}" for each, loss in LOSSES.items() if each in self.lacking]
        return limits + ([] if self.meters.count else ["it has no meters that count packets, so no flood is shed"])

    async def run(self) -> None:
        """Ends only by raising `NotConfirmed`."""
        tasks = [asyncio.create_task(job) for job in (self.reconciler.run(), self._watch())]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _watch(self) -> None:
        """Counted in wake-ups and not by the clock, so that a daemon that was paused does not blame the switch."""
        missed, heard_s = 0, -inf
        while missed < PATIENCE_POLLS:
            await asyncio.wait([self.switch.closed], timeout=1)
            if self.away:
                raise NotConfirmed(f"the connection ended: {self.switch.closed.result()}")
            missed = missed + 1 if self.switch.connection.answered_s == heard_s else 0
            heard_s = self.switch.connection.answered_s
        raise NotConfirmed(f"it has not answered for {PATIENCE_POLLS} s")
