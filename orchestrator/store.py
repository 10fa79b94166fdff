"""The state directory: the tokens, and what operators have asked for, kept across restarts."""

import fcntl
import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from pathlib import Path
from tempfile import NamedTemporaryFile

from chains.blocks import Block
from chains.model import Headers, Order
from orchestrator.errors import RechainError

FORMAT_VERSION = 1


class Store:
    def __init__(self, directory: Path, instances: Iterable[str] = ()) -> None:
        self._path = directory / "state.db"
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(directory, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.token = _token(directory / "token")
            (directory / "agents").mkdir(mode=0o700, exist_ok=True)
            self.agent_tokens = {name: _token(directory / "agents" / name) for name in instances}
            self._database = self._open()
        except BlockingIOError:
            raise RechainError(f"another rechain is running on the state_dir {directory}") from None
        except (OSError, ValueError) as error:
            raise RechainError(f"cannot use the state_dir {directory}: {error}") from None
        except sqlite3.Error as error:
            raise RechainError(
                f"cannot open {self._path}: {error}; move it aside to start without pins, drains and blocks"
            ) from None

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, isolation_level=None)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise RechainError(f"{self._path} has format {version}, from a newer rechain; upgrade this one")
        # In WAL mode a commit survives a crash of the daemon without making the control loop wait for the disk.
        database.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS pins (chain TEXT PRIMARY KEY, functions TEXT NOT NULL);
            CREATE TABLE IF NOT EXISTS drains (instance TEXT PRIMARY KEY);
            CREATE TABLE IF NOT EXISTS blocks (
                id TEXT PRIMARY KEY, protocol INTEGER, src TEXT, dst TEXT, src_port INTEGER, dst_port INTEGER,
                chains TEXT NOT NULL, expires_s REAL NOT NULL, cause TEXT NOT NULL, function TEXT
            );
            PRAGMA user_version = {FORMAT_VERSION};
        """)
        return database

    def pins(self) -> dict[str, Order]:
        rows = self._database.execute("SELECT chain, functions FROM pins")
        return {chain: tuple(json.loads(functions)) for chain, functions in rows}

    def set_pin(self, chain: str, order: Order | None) -> None:
        if order is None:
            self._write("DELETE FROM pins WHERE chain = ?", chain)
        else:
            self._write("INSERT OR REPLACE INTO pins VALUES (?, ?)", chain, json.dumps(order))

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
            raise RechainError(f"cannot write {self._path}: {error}; nothing was changed") from None

    def close(self) -> None:
        self._database.close()
        os.close(self._lock)


def _token(path: Path) -> str:
    if path.exists() and (token := path.read_text(encoding="utf-8-sig").strip()):
        return token
    token = secrets.token_urlsafe(32)
    # Written aside and moved in, so that a script waiting for the file never reads half of it.
    with NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(token + "\n")
    Path(draft.name).replace(path)
    return token
