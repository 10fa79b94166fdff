"""The state directory: the admin token, and what operators have asked for, kept across restarts."""

import fcntl
import json
import os
import secrets
import sqlite3
from pathlib import Path
from tempfile import NamedTemporaryFile

from chains.model import Order
from orchestrator.errors import RechainError

FORMAT_VERSION = 1


class Store:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "state.db"
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(directory, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.token = _token(directory / "token")
            self._database = self._open()
        except BlockingIOError:
            raise RechainError(f"another rechain is running on the state_dir {directory}") from None
        except (OSError, ValueError) as error:
            raise RechainError(f"cannot use the state_dir {directory}: {error}") from None
        except sqlite3.Error as error:
            raise RechainError(f"cannot open {self._path}: {error}; move it aside to start without pins") from None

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
            PRAGMA user_version = {FORMAT_VERSION};
        """)
        return database

    def pins(self) -> dict[str, Order]:
        rows = self._database.execute("SELECT chain, functions FROM pins")
        return {chain: tuple(json.loads(functions)) for chain, functions in rows}

    def set_pin(self, chain: str, order: Order | None) -> None:
        try:
            if order is None:
                self._database.execute("DELETE FROM pins WHERE chain = ?", (chain,))
            else:
                self._database.execute("INSERT OR REPLACE INTO pins VALUES (?, ?)", (chain, json.dumps(order)))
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
