"""What operators have asked for, and what a restart should not change. It is all in memory, and written through."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from chains.blocks import Block
from chains.labels import Labels
from chains.model import Mode, Order
from chains.pools import Holders
from orchestrator.database import Database, Row
from orchestrator.errors import RechainError


class Pin(NamedTuple):
    order: Order
    expires_s: float | None = None


class MadeToken(NamedTuple):
    role: Literal["admin", "read", "agent"]
    instance: str | None
    sha256: str


Fact = Literal["pins", "mode", "drains", "blocks", "tokens", "secrets", "labels", "holders", "table_size"]

_SHAPES: dict[str, TypeAdapter[Any]] = {
    "pins": TypeAdapter(Pin),
    "mode": TypeAdapter(Mode),
    "drains": TypeAdapter(bool),
    "blocks": TypeAdapter(Block),
    "tokens": TypeAdapter(MadeToken),
    "secrets": TypeAdapter(str),
    "labels": TypeAdapter(Labels),
    "holders": TypeAdapter(Holders),
    "table_size": TypeAdapter(int),
}


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / "state.db"
        self._facts: dict[str, dict[str, Any]] = {kind: {} for kind in _SHAPES}
        self.database = Database(self.path, self.rows)
        self.share: Callable[[Row], None] | None = None
        """With a standby, this takes each change or refuses it, and the file is only a copy."""
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(directory, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.database.read(self._take)
        except BlockingIOError:
            raise RechainError(f"another rechain is running on the state_dir {directory}") from None
        except (OSError, ValueError, sqlite3.Error) as error:
            raise RechainError(f"cannot use the state_dir {directory}: {error}") from None
        self.retry()

    def facts(self, kind: Fact) -> Mapping[str, Any]:
        return dict(self._facts[kind])

    def set_fact(self, kind: Fact, name: str, value: object) -> None:
        """None removes it. If it cannot be stored, this raises and nothing is changed."""
        if self._facts[kind].get(name) == value:
            return
        row = self._row(kind, name, value)
        (self.share or self._write)(row)
        if value is None:
            del self._facts[kind][name]
        else:
            self._facts[kind][name] = value
        if self.share:
            with suppress(RechainError):
                self._write(row)

    def rows(self) -> Iterator[Row]:
        for kind, own in self._facts.items():
            yield from (self._row(kind, name, value) for name, value in own.items())

    def replace(self, rows: Iterable[Row]) -> None:
        """With what the leader has. A fact from a later version is passed over."""
        before, self._facts = self._facts, {kind: {} for kind in _SHAPES}
        for kind, name, value in rows:
            with suppress(ValueError, KeyError):
                self._take(kind, name, value or "")
        changed = [
            self._row(kind, name, now.get(name))
            for kind, now in self._facts.items()
            for name in now.keys() | before[kind].keys()
            if now.get(name) != before[kind].get(name)
        ]
        with suppress(RechainError):
            self.database.write(changed)
        self.database.checkpoint()

    def retry(self, damage: str | None = None) -> None:
        """Write the file anew, if the disk allows. `damage` is what another reader has found wrong with it."""
        with suppress(RechainError, OSError):
            if damage:
                self.database.set_aside(damage)
            self.database.write((), anew=True)

    @staticmethod
    def _row(kind: str, name: str, value: object) -> Row:
        return kind, name, None if value is None else _SHAPES[kind].dump_json(value).decode()

    def _take(self, kind: str, name: str, value: str) -> None:
        self._facts[kind][name] = _SHAPES[kind].validate_json(value)

    def _write(self, row: Row) -> None:
        self.database.write([row])

    def close(self) -> None:
        self.database.close()
        os.close(self._lock)
