"""Carry out migrations. An IDS takes the first end that it hears for the client, so that end's packets move first.

Each direction has a queue of its own in each instance, so no fixed wait is long enough. Heartbeats show when the client
has been heard: its last packets through the old instance, the answers to those, and what it sent next through the new.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from chains.migration import Migration
from chains.model import Direction
from orchestrator.errors import NotConfirmed
from orchestrator.member import Member
from orchestrator.pool import Pool

# After its barrier reply, Open vSwitch may go on using cached copies of the old rules for this long.
CACHE_S = 0.006

# The connection is split between two instances meanwhile, so the server's packets wait no longer than this.
LONGEST_HEAD_START_S = 0.5

POLL_S = 0.002


class Mover:
    def __init__(
        self,
        install: Callable[[], None],
        confirmed: Callable[[], Awaitable[object]],
        beat: Callable[[Member, Direction], None],
    ) -> None:
        """`install` hands the migrations to the switches."""
        self._install, self._confirmed, self._beat = install, confirmed, beat
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def begin(self, pool: Pool, old: str, begun: Migration) -> None:
        self._tasks.add(task := self._loop.create_task(self._move(pool, old, begun)))
        task.add_done_callback(self._tasks.remove)

    def end(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _move(self, pool: Pool, old: str, begun: Migration) -> None:
        (way,) = begun.ways
        self._install()
        with suppress(TimeoutError, NotConfirmed):
            async with asyncio.timeout(LONGEST_HEAD_START_S):
                await self._confirmed()
                await asyncio.sleep(CACHE_S)
                for name, queue in ((old, way), (old, way.back), (begun.instance, way)):
                    await self._sound(pool.members[name], queue)
        pool.staffing.migrator.complete(begun)
        self._install()

    async def _sound(self, member: Member, way: Direction) -> None:
        sent_s = self._loop.time()
        self._beat(member, way)
        while member.prober.answered_s[way] < sent_s:
            await asyncio.sleep(POLL_S)
