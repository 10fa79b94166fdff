"""This daemon's place among several, as the control loop sees it."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable

from orchestrator.config import Config
from orchestrator.database import Row
from orchestrator.errors import RechainError
from orchestrator.history import History
from orchestrator.standby.election import Election, News
from orchestrator.standby.etcd import Etcd
from orchestrator.store import Store

SHARE_S = 3.0
SHARE_POLL_S = 0.002


class Cluster:
    def __init__(self, config: Config, store: Store, history: History) -> None:
        assert config.standby
        self._store, self._history, self._loop = store, history, asyncio.get_running_loop()
        self.url = config.standby.url or f"{'https' if config.api.tls else 'http'}://{config.api.listen}"
        own = {"id": secrets.token_hex(8), "url": self.url}
        self._election = Election(Etcd(config.standby, config.directory, own), own["id"], self._post)
        self.leading, self.generation, self._discards = False, 0, 0
        self.leader_url: str | None = None
        self.problem: str | None = None
        self.on_change: Callable[[bool], None] = lambda role_changed: None
        """After new facts, or a new role."""
        store.share = self._share

    def start(self) -> None:
        self.pulse(0)
        self._election.start()

    async def stop(self) -> None:
        """Another daemon takes over at once."""
        self._election.stopping = True
        self._election.wake.set()
        await asyncio.to_thread(self._election.join, SHARE_S)

    def pulse(self, switches: int) -> None:
        self._election.pulse = time.monotonic(), switches

    def outranked(self, generation: int) -> None:
        self._election.outranked_by = generation
        self._election.wake.set()

    async def shared(self) -> None:
        """Return once etcd has every change so far."""
        for _ in range(round(SHARE_S / SHARE_POLL_S)):
            with self._election.lock:
                if self._election.discards != self._discards:
                    raise RechainError("another daemon has taken the lead, and the change is undone; make it there")
                if not self._election.unshared:
                    return
            await asyncio.sleep(SHARE_POLL_S)
        raise RechainError("etcd does not answer; the change is in force, and will be shared as soon as it can be")

    def _share(self, row: Row) -> None:
        if not self.leading:
            raise RechainError("this daemon is standing by; nothing was changed")
        if self.problem:
            raise RechainError(f"{self.problem}; nothing was changed")
        with self._election.lock:
            self._election.unshared[row[:2]] = row[2]
        self._election.wake.set()

    def _post(self, news: News) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._hear, news)

    def _hear(self, news: News) -> None:
        if news.problem != self.problem:
            level = logging.ERROR if news.problem else logging.INFO
            self._history.note("standby", news.problem or "etcd answers again", level=level)
        changed = self.leading != (news.generation is not None)
        if changed and not self.leading:
            self._discards = self._election.discards
        self.leading, self.generation = news.generation is not None, news.generation or 0
        self.leader_url, self.problem = news.leader_url, news.problem
        if news.facts is not None:
            self._store.replace(news.facts)
        elif changed and self.leading:  # The first leader of all brings its own.
            for row in self._store.rows():
                self._share(row)
        if changed:
            self._history.note("standby", "this daemon leads" if self.leading else "this daemon stands by")
        self.on_change(changed)
