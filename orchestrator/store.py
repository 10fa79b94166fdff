"""The state directory and its database: what operators have asked for, and what a restart should not change."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Literal, NamedTuple

from chains.blocks import Block
from chains.model import Headers, Order
from orchestrator.errors import RechainError

FORMAT_VERSION = 1

_TABLES = """
    CREATE TABLE IF NOT EXISTS pins (chain TEXT PRIMARY KEY, functions TEXT NOT NULL, expires_s REAL);
    CREATE TABLE IF NOT EXISTS drains (instance TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS blocks (
        id TEXT PRIMARY KEY, protocol INTEGER, src TEXT, dst TEXT, src_port INTEGER, dst_port INTEGER,
        chains TEXT NOT NULL, expires_s REAL NOT NULL, cause TEXT NOT NULL, function TEXT
    );
    CREATE TABLE IF NOT EXISTS tokens (name TEXT PRIMARY KEY, role TEXT NOT NULL, instance TEXT, sha256 TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS facts (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name));
    CREATE TABLE IF NOT EXISTS decisions (
        id INTEGER PRIMARY KEY, time_s REAL NOT NULL, chain TEXT, record TEXT NOT NULL
    );
"""

Fact = Literal["mode", "labels", "holders"]
"""A chain's mode as an operator set it, a chain's labels, and a function's holders."""


class Pin(NamedTuple):
    order: Order
    expires_s: float | None = None


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / "state.db"
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(directory, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._database = self._open()
        except BlockingIOError:
            raise RechainError(f"another rechain is running on the state_dir {directory}") from None
        except (OSError, ValueError) as error:
            raise RechainError(f"cannot use the state_dir {directory}: {error}") from None
        except sqlite3.Error as error:
            raise RechainError(
                f"cannot open {self.path}: {error}; move it aside to start without what it held"
            ) from None

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, isolation_level=None)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise RechainError(f"{self.path} has format {version}, from a newer rechain; upgrade this one")
        # In WAL mode a commit survives a crash of the daemon without making the control loop wait for the disk.
        # Checkpoints do wait for it, so they are left to the history's thread, which writes at every change.
        database.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = 0;
            {_TABLES}
            PRAGMA user_version = {FORMAT_VERSION};
        """)
        return database

    def pins(self) -> dict[str, Pin]:
        rows = self._database.execute("SELECT chain, functions, expires_s FROM pins")
        return {chain: Pin(tuple(json.loads(functions)), expires_s) for chain, functions, expires_s in rows}

    def set_pin(self, chain: str, pin: Pin | None) -> None:
        if pin is None:
            self._write("DELETE FROM pins WHERE chain = ?", chain)
        else:
            self._write("INSERT OR REPLACE INTO pins VALUES (?, ?, ?)", chain, json.dumps(pin.order), pin.expires_s)

    def facts(self, kind: Fact) -> dict[str, Any]:
        rows = self._database.execute("SELECT name, value FROM facts WHERE kind = ?", (kind,))
        return {name: json.loads(value) for name, value in rows}

    def set_fact(self, kind: Fact, name: str, value: object) -> None:
        if value is None:
            self._write("DELETE FROM facts WHERE kind = ? AND name = ?", kind, name)
        else:
            self._write("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", kind, name, json.dumps(value))

    def tokens(self) -> list[tuple[str, str, str | None, str]]:
        return self._database.execute("SELECT name, role, instance, sha256 FROM tokens").fetchall()

    def add_token(self, name: str, role: str, instance: str | None, digest: str) -> None:
        self._write("INSERT INTO tokens VALUES (?, ?, ?, ?)", name, role, instance, digest)

    def remove_token(self, name: str) -> None:
        self._write("DELETE FROM tokens WHERE name = ?", name)

    def drains(self) -> set[str]:
        return {instance for (instance,) in self._database.execute("SELECT instance FROM drains")}

    def set_drain(self, instance: str, drained: bool) -> None:
        statement = "INSERT OR REPLACE INTO drains VALUES (?)" if drained else "DELETE FROM drains WHERE instance = ?"
        self._write(statement, instance)

    def blocks(self) -> Iterator[Block]:
        for name, protocol, src, dst, src_port, dst_port, chains, *rest in self._database.execute(
            "SELECT * FROM blocks"
        ):
            headers = Headers(protocol, src and ip_network(src), dst and ip_network(dst), src_port, dst_port)
            yield Block(name, headers, tuple(json.loads(chains)), *rest)

    def add_block(self, block: Block) -> None:
        fields = block.headers
        self._write(
            "INSERT OR REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(block.id, fields.protocol, fields.src and str(fields.src), fields.dst and str(fields.dst)),
            *(fields.src_port, fields.dst_port, json.dumps(block.chains), block.expires_s, block.cause, block.function),
        )

    def remove_block(self, name: str) -> None:
        self._write("DELETE FROM blocks WHERE id = ?", name)

    def _write(self, statement: str, *values: object) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise RechainError(f"cannot write {self.path}: {error}; nothing was changed") from None

    def close(self) -> None:
        self._database.close()
        os.close(self._lock)
