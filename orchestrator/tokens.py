"""Who holds which token. The admin's and each agent's lie in files; others are shown once and kept as hashes."""

import secrets
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from pathlib import Path

from orchestrator.errors import RechainError, Refused
from orchestrator.store import MadeToken, Store

MAX_TOKENS = 1024


class Role(StrEnum):
    ADMIN = "admin"
    READ = "read"
    AGENT = "agent"


@dataclass(frozen=True)
class Holder:
    name: str
    role: Role
    instance: str | None = None
    file: str | None = None
    """Within state_dir, for a token that the daemon made by itself."""


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._holders: Mapping[str, Holder] = {}
        """By digest. It is replaced and never changed, since the API's thread reads it."""

    @property
    def holders(self) -> dict[str, Holder]:
        return {holder.name: holder for holder in self._holders.values()}

    def holder_of(self, token: str) -> Holder | None:
        return self._holders.get(_digest(token))

    def provide_for(self, instances: Iterable[str]) -> None:
        """Read the files, and write those that are missing."""
        own = [Holder(f"agent:{name}", Role.AGENT, name, f"agents/{name}") for name in instances]
        own.append(Holder("admin", Role.ADMIN, file="token"))
        stored = self._store.facts("tokens").items()
        made = {digest: Holder(name, Role(role), instance) for name, (role, instance, digest) in stored}
        self._holders = made | {_digest(self._read(holder)): holder for holder in own}

    def make(self, name: str, role: Role, instance: str | None) -> str:
        if name in self.holders:
            raise Refused(f"there is a token named {name} already; revoke it, or choose another name")
        if sum(each.file is None for each in self._holders.values()) >= MAX_TOKENS:
            raise Refused(f"there are {MAX_TOKENS} tokens already; revoke some")
        token = secrets.token_urlsafe(32)
        self._store.set_fact("tokens", name, MadeToken(role.value, instance, _digest(token)))
        self._holders = {**self._holders, _digest(token): Holder(name, role, instance)}
        return token

    def revoke(self, holder: Holder) -> None:
        """One that lies in a file is replaced there, so that nobody can be locked out."""
        if not holder.file:
            self._store.set_fact("tokens", holder.name, None)
        others = {digest: each for digest, each in self._holders.items() if each != holder}
        self._holders = others | ({_digest(self._read(holder, anew=True)): holder} if holder.file else {})

    def _read(self, holder: Holder, *, anew: bool = False) -> str:
        """With a standby, the file follows what the leader has shared."""
        store, path = self._store, self._store.directory / str(holder.file)
        try:
            held = path.read_text(encoding="utf-8-sig").strip() if path.exists() else ""
            shared = store.facts("secrets").get(holder.name) if store.share else None
            token = ("" if anew else shared or held) or secrets.token_urlsafe(32)
            with nullcontext() if anew else suppress(RechainError):
                store.set_fact("secrets", holder.name, token if store.share else None)
            if token != held:
                with suppress(OSError) if token == shared else nullcontext():  # It holds, with or without its file.
                    _write(path, token)
            return token
        except (OSError, ValueError) as error:
            raise RechainError(f"cannot use the token file {path}: {error}") from None


def _write(path: Path, token: str) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    # Written aside and moved in, so that a script waiting for the file never reads half of it.
    draft = path.with_name(f".{path.name}.new")
    draft.touch(0o600)
    draft.write_text(token + "\n")
    draft.replace(path)


def _digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()
