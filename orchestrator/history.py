"""Every change, with who made it and why: logged, kept in SQLite and offered live, off the control loop."""

import logging
import sqlite3
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from queue import Full, Queue
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter

from chains.decisions import Decision, Journal, effect
from orchestrator import clock
from orchestrator.database import is_damage
from orchestrator.status import DecisionStatus

log = logging.getLogger(__name__)

KEPT_RECORDS = 100_000
KEPT_S = 90 * 24 * 3600

# Held in memory, for live readers and for the writer. A disk that falls further behind than this loses records.
RECENT_RECORDS = 1000

DAEMON = "rechain"

RECORD = TypeAdapter(DecisionStatus)


class History:
    def __init__(self, path: Path, last_id: int) -> None:
        self._path, self._last_id = path, last_id
        self.damage: str | None = None
        """What the writer has found wrong with the file, until that is seen to."""
        self._records: WeakKeyDictionary[Decision, DecisionStatus] = WeakKeyDictionary()
        self._recent: deque[DecisionStatus] = deque(maxlen=RECENT_RECORDS)
        self._added, self._lock = 0, threading.Lock()
        self._unwritten: Queue[DecisionStatus | None] = Queue(RECENT_RECORDS)
        self.lost = 0
        self._writer = threading.Thread(target=self._write, name="history", daemon=True)
        self._writer.start()

    def note(
        self,
        cause: str,
        change: str,
        seen: str = "",
        *,
        actor: str = DAEMON,
        chain: str | None = None,
        level: int = logging.INFO,
    ) -> None:
        """A change that the planner did not make."""
        self._last_id += 1
        sentence = _sentence(change, seen, "" if actor == DAEMON else f"asked for by {actor}")
        log.log(level, "%s%s", f"chain {chain}: " if chain else "", sentence)
        self._add(DecisionStatus(self._last_id, _moment(clock.now_s()), chain, actor, cause, change, seen, sentence))

    def take(self, chain: str, journal: Journal, capacities_pps: Mapping[str, float], epoch_s: float) -> None:
        """Record what is new in a journal, and what has been judged since. `epoch_s` is when its clock read zero."""
        for decision in journal.take_fresh():
            former = self._records.get(decision)
            self._last_id += former is None
            expected, measured = (gain and round(gain, 3) for gain in (decision.expected_gain, decision.measured_gain))
            asked = f"asked for by {decision.actor}" if decision.actor else ""
            record = self._records[decision] = DecisionStatus(
                former.id if former else self._last_id,
                former.time if former else _moment(epoch_s + decision.time_s),
                *(chain, decision.actor or DAEMON, decision.cause, decision.change, decision.seen),
                _sentence(decision.change, decision.seen, effect(decision, capacities_pps), asked),
                *(decision.applied, expected, measured, decision.loads_before_pps, decision.loads_after_pps),
            )
            if former is None:
                log.info("chain %s: %s", chain, record.sentence)
            self._add(record)

    def of(self, journal: Journal) -> tuple[DecisionStatus, ...]:
        return tuple(self._records[each] for each in journal.decisions)

    def since(self, place: int | None) -> tuple[list[DecisionStatus], int]:
        """From any thread: the records added after a place that this returned before, and the new place."""
        with self._lock:
            new = 0 if place is None else self._added - place
            return list(self._recent)[-new:] if new else [], self._added

    def newest(self, limit: int, *, below: int, above: int = 0, chain: str | None = None) -> list[DecisionStatus]:
        """From any thread, the newest first. A chain's records include those that belong to no chain."""
        found = {
            each.id: each
            for each in self.since(0)[0]
            if above < each.id < below and each.chain in (chain or each.chain, None)
        }
        query = "SELECT id, record FROM decisions WHERE id > ? AND id < ? AND coalesce(chain = ?, true)"
        query += " ORDER BY id DESC LIMIT ?"
        with suppress(sqlite3.Error, ValueError), closing(self._connect()) as database:  # The recent ones still show.
            rows = database.execute(query, (above, below, chain, limit)).fetchall()
            found |= {number: RECORD.validate_json(record) for number, record in rows if number not in found}
        return [found[number] for number in sorted(found, reverse=True)[:limit]]

    def close(self) -> None:
        self._unwritten.put(None)
        self._writer.join()

    def _add(self, record: DecisionStatus) -> None:
        with self._lock:
            self._recent.append(record)
            self._added += 1
        try:
            self._unwritten.put_nowait(record)
        except Full:
            self.lost += 1

    def _connect(self) -> sqlite3.Connection:
        """Only the store makes the file."""
        return sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=rw", isolation_level=None, uri=True)

    def _write(self) -> None:
        failing, database, inode = False, None, None
        while record := self._unwritten.get():
            row = record.id, record.time.timestamp(), record.chain, RECORD.dump_json(record).decode()
            try:
                if database is None or inode != self._path.stat().st_ino:  # The file may have been set aside.
                    inode, database = self._path.stat().st_ino, self._connect()
                    database.execute("PRAGMA synchronous = NORMAL")
                database.execute("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?)", row)
                # A few at a time, so that the control loop never waits long for the lock.
                database.execute(
                    "DELETE FROM decisions WHERE id IN (SELECT id FROM decisions ORDER BY id LIMIT 16) "
                    "AND (id <= ? OR time_s < ?)",
                    (record.id - KEPT_RECORDS, clock.earliest_s() - KEPT_S),
                )
                failing = False
            except (sqlite3.Error, OSError) as error:
                self.lost += 1
                self.damage = str(error) if isinstance(error, sqlite3.Error) and is_damage(error) else None
                if not failing:
                    log.error("cannot record decisions in %s: %s", self._path, error)
                failing = True
        if database:
            database.close()


def _moment(epoch_s: float) -> datetime:
    return datetime.fromtimestamp(round(epoch_s, 3), UTC)


def _sentence(change: str, *clauses: str) -> str:
    return ": ".join(filter(None, [change, "; ".join(filter(None, clauses))]))
