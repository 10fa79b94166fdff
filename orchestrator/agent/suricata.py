"""Suricata's counters, from its socket or from EVE's stats records. They are totals that move every few seconds."""

import json
import socket
from contextlib import suppress
from math import inf
from typing import Any

from chains.counters import growth
from orchestrator.agent.source import Drops
from orchestrator.errors import RechainError

# Workers publish their counters this often, and the totals are made every stats.interval, by default 8 s.
WORKER_PERIOD_S = 3.0
USUAL_INTERVAL_S = 8.0

SOCKET_TIMEOUT_S = 0.5
MAX_REPLY_BYTES = 16 << 20

_STATS_RECORD = b'"event_type":"stats"'


class _Rate:
    def __init__(self) -> None:
        self._total: float | None = None
        self._moved_s, self._rate_pps = -inf, 0.0

    def add(self, total: float, period_s: float, now_s: float) -> None:
        if self._total is not None and (packets := growth(total, self._total)):
            self._rate_pps = packets / max(1.0, min(now_s - self._moved_s, period_s))
            self._moved_s = now_s
        self._total = total

    def at(self, period_s: float, now_s: float) -> float:
        return self._rate_pps if now_s - self._moved_s < 1.25 * period_s + 1 else 0.0


class Counters:
    """Fed with EVE, or by `SuricataSocket`."""

    def __init__(self) -> None:
        self.period_s = USUAL_INTERVAL_S
        self._verdicts, self._overload = _Rate(), _Rate()
        self._heard_s = -inf

    def add(self, stats: Any, now_s: float) -> None:
        """`ips.blocked` counts every drop of the engine's, also those for want of memory."""
        ips = stats.get("ips", {})
        short = sum(float(count) for name, count in ips.get("drop_reason", {}).items() if name.endswith("memcap"))
        stopped = float(ips.get("blocked", 0)) + float(ips.get("rejected", 0))
        self._verdicts.add(max(0.0, stopped - short), self.period_s, now_s)
        self._overload.add(float(stats.get("capture", {}).get("kernel_drops", 0)) + short, self.period_s, now_s)
        self._heard_s = now_s

    def scan(self, eve: bytes, now_s: float) -> None:
        if (at := eve.rfind(_STATS_RECORD)) >= 0:
            gap_s = now_s - self._heard_s
            self.period_s = max(WORKER_PERIOD_S, gap_s) if gap_s < inf else self.period_s
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                self.add(json.loads(eve[eve.rfind(b"\n", 0, at) + 1 : eve.find(b"\n", at)])["stats"], now_s)

    def read(self, now_s: float) -> Drops:
        if now_s - self._heard_s > 2 * self.period_s:
            return Drops()
        return Drops(self._verdicts.at(self.period_s, now_s), self._overload.at(self.period_s, now_s))


class SuricataSocket:
    def __init__(self, path: str) -> None:
        self._path, self._counters, self._asked_s = path, Counters(), -inf

    def read(self, now_s: float) -> Drops:
        """A new connection each time, so that a restart of Suricata needs no care."""
        if now_s - self._asked_s >= 1:
            try:
                self._ask(now_s)
            except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                cause = getattr(error, "strerror", None) or error
                raise RechainError(f"cannot read Suricata's socket {self._path}: {cause}") from None
            self._asked_s = now_s
        return self._counters.read(now_s)

    def _ask(self, now_s: float) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(SOCKET_TIMEOUT_S)
            connection.connect(self._path)
            with connection.makefile("rb") as replies:

                def ask(request: object) -> Any:
                    connection.sendall(json.dumps(request).encode() + b"\n")
                    reply = json.loads(replies.readline(MAX_REPLY_BYTES))
                    return reply.get("message") if reply["return"] == "OK" else None

                ask({"version": "0.2"})
                interval = ask({"command": "conf-get", "arguments": {"variable": "stats.interval"}})
                self._counters.period_s = max(WORKER_PERIOD_S, float(interval or USUAL_INTERVAL_S))
                if stats := ask({"command": "dump-counters"}):  # Refused until the first totals are made.
                    self._counters.add(stats, now_s)
