"""The thread that talks to etcd: it stands for leader, shares the leader's changes, and follows another's.

A leader that cannot reach etcd goes on leading. If another is elected meanwhile, the switches tell it so.
"""

import logging
import threading
import time
from collections.abc import Callable
from itertools import islice
from math import inf
from typing import NamedTuple

from orchestrator.database import Row
from orchestrator.errors import RechainError
from orchestrator.standby.etcd import Etcd, View

log = logging.getLogger(__name__)

TURN_S = 0.1
RENEW_S = 0.3

# One server may fail without that being news.
TROUBLE_S = 1.5

# A daemon whose control loop has not turned for this long lets its lease run out.
HUNG_S = 1.0

# A leader that has had no switch for this long gives way to a daemon that has some.
IDLE_S = 10.0

# etcd takes 128 changes at a time.
_BATCH = 100


class News(NamedTuple):
    generation: int | None
    """This daemon's, while it leads."""
    leader_url: str | None
    facts: list[Row] | None
    """All of them, if they are to replace this daemon's own."""
    problem: str | None


class Election(threading.Thread):
    def __init__(self, etcd: Etcd, own_id: str, tell: Callable[[News], None]) -> None:
        super().__init__(name="election", daemon=True)
        self._etcd, self._id, self._tell = etcd, own_id, tell
        self.pulse: tuple[float, int] = (-inf, 0)
        """When the control loop last turned, and how many switches were connected."""
        self.outranked_by: int | None = None
        """A generation that a switch holds, which is above this daemon's."""
        self.stopping, self.wake, self.lock = False, threading.Event(), threading.Lock()
        self.unshared: dict[tuple[str, str], str | None] = {}
        self.discards = 0
        """How often changes were dropped, because this daemon no longer led."""
        self._generation: int | None = None
        self._version, self._renewed_s = 0, -inf
        self._answered_s = self._had_switches_s = time.monotonic()

    def run(self) -> None:
        told = None
        while not self.stopping:
            self.wake.clear()
            news = told or News(None, None, None, None)
            try:
                if time.monotonic() - self.pulse[0] < HUNG_S:
                    news, self._answered_s = self._turn(), time.monotonic()
            except RechainError as error:
                if self.outranked_by is not None:
                    self._step_down()
                late = time.monotonic() - self._answered_s > TROUBLE_S
                news = News(
                    self._generation,
                    None if late else news.leader_url,
                    None,
                    news.problem or (str(error) if late else None),
                )
            if news != told:
                self._tell(news)
            told = news._replace(facts=None)
            self.wake.wait(TURN_S)
        try:
            self._share()
            self._etcd.leave()
        except RechainError as error:
            log.warning("%s", error)

    def _turn(self) -> News:
        now_s, switches = time.monotonic(), self.pulse[1]
        self._had_switches_s = now_s if switches else self._had_switches_s
        if now_s - self._renewed_s >= RENEW_S:
            self._etcd.stay(switches)
            self._renewed_s = now_s
        view, facts = self._etcd.look(), None
        better_placed = not switches and any(count for name, count in view.switches.items() if name != self._id)
        if not self._leads(view):
            if view.leader or view.generation != self._generation:
                self._step_down()
            if view.leader is None and not better_placed and self._generation is not None:
                self._go_on(view.generation + 1, self._etcd.claim(view.generation))
            elif view.leader is None and not better_placed and self._etcd.claim(view.generation):
                self.wake.set()  # It takes office at the next turn, with the facts as they are then.
        elif better_placed and now_s - self._had_switches_s > IDLE_S:
            self._renewed_s = -inf
            self._etcd.leave()
            self._step_down()
        elif self._generation is None:
            facts = self._etcd.facts() if view.version else None
            self._generation = view.generation
        if self._generation is None and view.version not in (0, self._version):
            facts, self._version = self._etcd.facts(), view.version
        if self._generation is not None and (seen := self.outranked_by) is not None:
            raised = (max(seen, view.generation) + 1) % (1 << 64)
            self._go_on(raised, self._etcd.raise_generation(raised))
        self._share()
        return News(self._generation, (view.leader and view.leader["url"]) or None, facts, None)

    def _leads(self, view: View) -> bool:
        return view.leader is not None and view.leader["id"] == self._id

    def _go_on(self, generation: int, still_leading: bool) -> None:
        self._generation, self.outranked_by = generation, None
        if not still_leading:
            self._step_down()

    def _step_down(self) -> None:
        if self._generation is not None:
            self._version = -1
        with self.lock:
            self.discards += bool(self.unshared)
            self.unshared.clear()
        self._generation = self.outranked_by = None

    def _share(self) -> None:
        while self._generation is not None and self.unshared:
            with self.lock:
                batch = dict(islice(self.unshared.items(), _BATCH))
            if not self._etcd.write((*key, value) for key, value in batch.items()):
                return
            with self.lock:
                for key in [key for key, value in batch.items() if self.unshared.get(key, ...) == value]:
                    del self.unshared[key]
