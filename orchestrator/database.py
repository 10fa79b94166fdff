"""The SQLite file. One that is damaged is set aside, never written over, and a full disk stops only writes."""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from orchestrator.errors import RechainError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

# In WAL mode a commit survives a crash of the daemon without making the control loop wait for the disk. Checkpoints do
# wait for it, so they are left to the history's thread, which writes at every change.
_SET_UP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 0;
    CREATE TABLE IF NOT EXISTS facts (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name));
    CREATE TABLE IF NOT EXISTS decisions (
        id INTEGER PRIMARY KEY, time_s REAL NOT NULL, chain TEXT, record TEXT NOT NULL
    );
    PRAGMA user_version = {FORMAT_VERSION};
"""

_NOT_THE_FILE = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
)

Row = tuple[str, str, str | None]
"""A fact's kind, name and JSON, or None to remove it."""


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    def __init__(self, path: Path, everything: Callable[[], Iterable[Row]]) -> None:
        """`everything` gives the facts to fill a new file with."""
        self.path, self._everything = path, everything
        self._connection: sqlite3.Connection | None = None
        self.last_decision = 0
        self.damage: str | None = None
        self.failure: str | None = None
        """Why the last write failed."""

    def read(self, take: Callable[[str, str, str], None]) -> None:
        """Hand over all facts that can be read. `take` raises ValueError at one that makes no sense."""
        if not self.path.exists():
            return
        with closing(self._reader()) as reader:
            try:
                damage = self._read(reader, take)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_THE_FILE:
                    raise RechainError(f"cannot read {self.path}: {error}") from None
                damage = str(error)
            if damage:
                self.set_aside(damage)

    def _read(self, reader: sqlite3.Connection, take: Callable[[str, str, str], None]) -> str | None:
        (version,), damage = reader.execute("PRAGMA user_version").fetchone(), None
        if version > FORMAT_VERSION:
            raise RechainError(f"{self.path} has format {version}, from a newer rechain; upgrade this one")
        for row in reader.execute("SELECT kind, name, value FROM facts") if version else ():
            try:
                take(*row)
            except (ValueError, KeyError):
                damage = "a record makes no sense"
        if version:
            (self.last_decision,) = reader.execute("SELECT coalesce(max(id), 0) FROM decisions").fetchone()
        return (
            damage if reader.execute("PRAGMA quick_check(1)").fetchone() == ("ok",) else "it fails SQLite's own check"
        )

    def _reader(self) -> sqlite3.Connection:
        """With the file to itself SQLite needs no index beside it, for which the disk may have no room."""
        reader = sqlite3.connect(self.path, timeout=0)
        try:
            reader.execute("PRAGMA user_version")
        except sqlite3.Error:
            reader.close()
            reader = sqlite3.connect(self.path)
            reader.execute("PRAGMA locking_mode = EXCLUSIVE")
        return reader

    def write(self, rows: Sequence[Row], *, anew: bool = False) -> None:
        try:
            try:
                self._write(rows, anew=anew)
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
                self.set_aside(str(error))
                self._write(rows, anew=anew)
        except (sqlite3.Error, OSError) as error:
            if self.failure is None:
                log.error("cannot write %s: %s; steering goes on", self.path, error)
            self.failure = f"cannot write {self.path}: {error}"
            raise RechainError(f"{self.failure}; nothing was changed") from None
        self.failure = None

    def _write(self, rows: Sequence[Row], *, anew: bool) -> None:
        anew |= self._connection is None or self.failure is not None
        self._connection = self._connection or self._connect()
        with self._connection as connection:
            if anew:
                connection.execute("DELETE FROM facts")
            for kind, name, value in (*(self._everything() if anew else ()), *rows):
                if value is None:
                    connection.execute("DELETE FROM facts WHERE kind = ? AND name = ?", (kind, name))
                else:
                    connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", (kind, name, value))

    def _connect(self) -> sqlite3.Connection:
        if not self.path.exists():  # With a standby it holds tokens. SQLite gives its other files the same mode.
            self.path.touch(0o600)
        connection = sqlite3.connect(self.path, timeout=0.2)
        try:
            connection.executescript(_SET_UP)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def checkpoint(self) -> None:
        """For a standby, whose history is too quiet to see to that."""
        with suppress(sqlite3.Error):
            if self._connection:
                self._connection.execute("PRAGMA wal_checkpoint")

    def set_aside(self, cause: str) -> None:
        """The files move while they are still open, since closing would write to them."""
        stem = f"{self.path}.damaged-{time.strftime('%Y%m%dT%H%M%S')}"
        aside = next(each for number in count() if not (each := Path(f"{stem}-{number}" if number else stem)).exists())
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
        self.close()
        self.damage = f"{self.path} was damaged ({cause}) and is now {aside.name}; all that could be read is kept"
        log.error("%s", self.damage)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
