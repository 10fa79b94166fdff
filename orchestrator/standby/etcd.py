"""One cluster's keys in etcd. Every call blocks, and one that fails moves on to the next server."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from orchestrator.config import schema
from orchestrator.database import Row
from orchestrator.errors import RechainError, Unreachable

# Short enough to try a second server before the lease runs out, which is the shortest that etcd grants by default.
TIMEOUT_S = 0.5
LEASE_S = 2

T = TypeVar("T")
Json = dict[str, Any]


class View(NamedTuple):
    leader: Mapping[str, str] | None
    """Its `id` and its `url`."""
    generation: int
    version: int
    """Changes with any fact."""
    switches: Mapping[str, int]
    """How many are connected to each daemon, by its id."""


class Etcd:
    def __init__(self, settings: schema.Standby, directory: Path, own: Mapping[str, str]) -> None:
        try:
            from etcd3gw.client import Etcd3Client
        except ImportError:
            raise RechainError(
                "standby needs etcd3gw; install rechain with its extra: pip install '.[standby]'"
            ) from None
        files = {key: str(directory / value) for key, value in settings.tls or ()}
        for path in (each for each in files.values() if not Path(each).is_file()):
            raise RechainError(f"cannot load the files under standby.tls: there is no {path}")
        clients = [
            Etcd3Client(
                url.hostname or "",
                url.port or 2379,
                url.scheme,
                files.get("authority"),
                files.get("key"),
                files.get("certificate"),
                TIMEOUT_S,
                "/v3/",
            )
            for url in map(urlsplit, settings.etcd)
        ]
        for each in clients:
            each.session.trust_env = False
        self._clients = cycle(clients)
        self._client, self._prefix, self._own = next(self._clients), f"/rechain/{settings.cluster}/", own
        self._lease, self._told = 0, -1

    def stay(self, switches: int) -> None:
        """Keep this daemon's keys alive, or make them anew."""
        if not self._lease or int(self._post("/lease/keepalive", {"ID": self._lease})["result"].get("TTL", 0)) <= 0:
            self._lease, self._told = int(self._post("/lease/grant", {"TTL": LEASE_S})["ID"]), -1
        if switches != self._told:
            self._commit([], [self._put(f"election/daemons/{self._own['id']}", str(switches), self._lease)])
            self._told = switches

    def leave(self) -> None:
        lease, self._lease = self._lease, 0
        if lease:
            self._post("/kv/lease/revoke", {"ID": lease})

    def look(self) -> View:
        found = self._range("election/")
        switches = {key.removeprefix("daemons/"): int(value) for key, (value, _) in found.items() if "/" in key}
        leader = json.loads(found["leader"][0]) if "leader" in found else None
        return View(leader, int(found.get("generation", ("0", 0))[0]), found.get("version", ("", 0))[1], switches)

    def facts(self) -> list[Row]:
        split = ((key.partition("/"), value) for key, (value, _) in self._range("facts/").items())
        return [(kind, name, value) for (kind, _, name), value in split]

    def claim(self, after: int) -> bool:
        """Become the leader, if there is none and the generation is still `after`."""
        unchanged = self._holds("election/generation", str(after)) if after else self._lacks("election/generation")
        changes = (
            self._put("election/leader", json.dumps(self._own), self._lease),
            self._put("election/generation", str(after + 1)),
        )
        return bool(self._lease) and self._commit([self._lacks("election/leader"), unchanged], changes)

    def raise_generation(self, generation: int) -> bool:
        return self._as_leader([self._put("election/generation", str(generation))])

    def write(self, rows: Iterable[Row]) -> bool:
        changes = [
            {"request_delete_range": {"key": self._key(f"facts/{kind}/{name}")}}
            if value is None
            else self._put(f"facts/{kind}/{name}", value)
            for kind, name, value in rows
        ]
        return self._as_leader([*changes, self._put("election/version", "")])

    def _as_leader(self, changes: Iterable[Json]) -> bool:
        return self._commit([self._holds("election/leader", json.dumps(self._own))], changes)

    def _commit(self, conditions: list[Json], changes: Iterable[Json]) -> bool:
        transaction = {"compare": conditions, "success": list(changes)}
        return bool(self._call(lambda: self._client.transaction(transaction)).get("succeeded"))

    def _range(self, folder: str) -> dict[str, tuple[str, int]]:
        """Each value with the revision of its last change."""
        span = {"key": self._key(folder), "range_end": self._key(folder[:-1] + chr(ord("/") + 1))}
        return {
            b64decode(each["key"]).decode().removeprefix(self._prefix + folder): (
                b64decode(each.get("value", "")).decode(),
                int(each["mod_revision"]),
            )
            for each in self._post("/kv/range", span).get("kvs", ())
        }

    def _holds(self, key: str, value: str) -> Json:
        return {"key": self._key(key), "result": "EQUAL", "target": "VALUE", "value": _coded(value)}

    def _lacks(self, key: str) -> Json:
        return {"key": self._key(key), "result": "EQUAL", "target": "CREATE", "create_revision": 0}

    def _put(self, key: str, value: str, lease: int = 0) -> Json:
        return {"request_put": {"key": self._key(key), "value": _coded(value), "lease": lease}}

    def _key(self, key: str) -> str:
        return _coded(self._prefix + key)

    def _post(self, path: str, body: Json) -> Any:
        return self._call(lambda: self._client.post(self._client.get_url(path), json=body))

    def _call(self, request: Callable[[], T]) -> T:
        try:
            answer = request()
            if isinstance(answer, dict) and "error" in answer:
                raise OSError(answer["error"])
            return answer
        except Exception as error:  # Its own errors, and those of requests.
            failed, self._client = self._client, next(self._clients)
            raise Unreachable(f"etcd at {failed.base_url} does not answer ({type(error).__name__})") from None


def _coded(text: str) -> str:
    return b64encode(text.encode()).decode()
