"""Reorder a chain that is steered by port: close the entrances, wait until it is empty, change the rules, open again.

A barrier reply does not show that a switch has stopped forwarding by cached copies of the old rules. So each step is
followed by marks in the rules that catch probes, and counts as done when heartbeats come back with those marks.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from chains.model import Chain, Direction, Order, Port
from chains.plan import Gate
from orchestrator.errors import NotConfirmed
from orchestrator.ports import Ports
from orchestrator.probed import Probed

log = logging.getLogger(__name__)

# Open vSwitch renews its cache in passes. The first mark may show in one that began too early, the second shows that
# a later one has begun, and the third that it has ended.
MARKS = 3

BEAT_S = 0.001

# Longer than any member's queue. A chain that is not empty by then opens in its old order, and tries again later.
EMPTY_S = 10.0
RETRY_S = 5.0

_marks = count(1)


class Parts(NamedTuple):
    """Those that are in service now."""

    members: Sequence[Probed]
    cables: Sequence[Probed]
    longest_path: int


class Changeover:
    def __init__(
        self,
        chain: Chain,
        order: Order | None,
        ports: Ports,
        parts: Callable[[], Parts],
        apply: Callable[[], Awaitable[None]],
        cut_tunnels: Callable[[], bool],
    ) -> None:
        """`order` is the one that the switches hold, if that is known. `apply` waits until they hold the plan."""
        self.chain, self.order, self._ports, self._parts, self._apply = chain, order, ports, parts, apply
        self._cut_tunnels = cut_tunnels
        self.gate = Gate.OPEN if order else Gate.EMPTYING
        self.marks: dict[Port, int] = {}
        self.gap_s: float | None = None
        """For how long the entrances were closed the last time."""
        self.task: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._retry_s = 0.0

    def is_due(self, order: Order) -> bool:
        return not self.task and (order, Gate.OPEN) != (self.order, self.gate) and self._loop.time() >= self._retry_s

    def begin(self, order: Order) -> None:
        self.task = self._loop.create_task(self._change(order))

    async def _change(self, order: Order) -> None:
        began_s, was = self._loop.time(), self.gate
        try:
            async with asyncio.timeout(EMPTY_S):
                self.gate = Gate.CLOSED if self.order else Gate.EMPTYING
                await self._take_hold()
                await self._empty()
                while self._cut_tunnels():  # A link that traffic has left may still hold frames.
                    await self._take_hold()
                    await self._empty()
                self.order, self.gate, was = order, Gate.CLOSED, Gate.CLOSED
                await self._take_hold()
            self.gate, self.gap_s = Gate.OPEN, self._loop.time() - began_s
        except (TimeoutError, NotConfirmed) as error:
            self.gate, self._retry_s = was, self._loop.time() + RETRY_S * (was is Gate.OPEN) + BEAT_S * 100
            cause = str(error) or f"its members were not empty within {EMPTY_S:.0f} s"
            log.warning("chain %s could not change its order: %s", self.chain.name, cause)
        self.marks = {}
        with suppress(NotConfirmed):
            await self._apply()
        self.task = None

    async def _take_hold(self) -> None:
        await self._apply()
        for _ in range(MARKS):
            mark, (members, cables, _) = next(_marks), self._parts()
            self.marks = {port: mark for each in (*members, *cables) for port in each.span.ports}
            await self._apply()
            while not self._shows(mark):
                await self._beat()

    def _shows(self, mark: int) -> bool:
        members, cables, _ = self._parts()
        ports = [port for each in (*members, *cables) for port in each.span.ports if port in self.marks]
        switches, numbers = self._ports.switches, self._ports.numbers
        shown = {port.switch for port in ports if switches[port.switch].shows(numbers[port.switch][port.id], mark)}
        return all(port.switch in shown for port in ports)

    async def _empty(self) -> None:
        """Heartbeats queue behind the traffic. If nothing else moved while they went through, nothing is left."""
        quiet, moved = 0, await self._moved()
        while quiet <= self._parts().longest_path:
            since_s = self._loop.time()
            while any(min(each.prober.answered_s.values()) < since_s for own in self._parts()[:2] for each in own):
                await self._beat()
            before, moved = moved, await self._moved()
            quiet = quiet + 1 if moved == before else 0

    async def _moved(self) -> list[float]:
        ports = [port for each in self._parts().members for port in each.span.ports]
        await self._ports.read_anew({port.switch for port in ports})
        return [self._ports.sent[port].total for port in ports]

    async def _beat(self) -> None:
        members, cables, _ = self._parts()
        for each in (*members, *cables):
            for way in Direction:
                each.prober.beat(way, self._loop.time())
        await asyncio.sleep(BEAT_S)
