"""Snort's performance CSV, of version 3 or 2.9. Each row holds one interval's counts, and each thread has a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from orchestrator.agent.follow import File, Follower
from orchestrator.agent.source import Drops
from orchestrator.errors import RechainError

_VERDICTS = (b"daq.block", b"daq.blacklist", b"total_blocked_verdicts")
_OVERLOAD = (b"daq.dropped", b"pkt_stats.pkts_drop")
_HEADER = b"#time"

# Rows beyond the last two of a reading are past.
_ROWS_READ = 2


@dataclass
class _Table:
    columns: list[bytes] = field(default_factory=list)
    rows: bool = False
    stamp: int | None = None
    rates_pps: tuple[float, float] = (0.0, 0.0)
    good_until_s: float = 0.0


class PerfMonitor:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._follower = Follower(patterns)
        self._tables: WeakKeyDictionary[File, _Table] = WeakKeyDictionary()

    def read(self, now_s: float) -> Drops:
        for file, data, *_ in self._follower.read(now_s):
            if file not in self._tables:
                self._tables[file] = _Table(_columns(file.last_line_with(_HEADER)))
            table = self._tables[file]
            if columns := _columns(data):  # Snort has started again.
                table.columns, table.stamp = columns, None
            for row in data.splitlines()[-_ROWS_READ:]:
                _take(table, row.strip(b"\0").split(b","), now_s)
        if self._follower.problems:
            raise RechainError(self._follower.problems[0])
        if any(set(_VERDICTS).isdisjoint(table.columns) for table in self._tables.values() if table.rows):
            raise RechainError(
                "perf_monitor has no header with daq counters; add { name = 'daq' } to its modules, and restart Snort"
            )
        current = [table.rates_pps for table in self._tables.values() if now_s < table.good_until_s]
        return Drops(sum(each[0] for each in current), sum(each[1] for each in current)) if current else Drops()


def _columns(data: bytes) -> list[bytes]:
    at = data.rfind(_HEADER)
    return data[at:].partition(b"\n")[0].rstrip().split(b",") if at >= 0 else []


def _take(table: _Table, row: Sequence[bytes], now_s: float) -> None:
    """A row that is cut short or garbled is passed over."""
    counts = [
        [value for name, value in zip(table.columns, row, strict=False) if name in names]
        for names in (_VERDICTS, _OVERLOAD)
    ]
    if len(row) < len(table.columns) or not all(
        each.isdigit() and len(each) < 15 for each in (row[0], *counts[0], *counts[1])
    ):
        return
    before, table.stamp, table.rows = table.stamp, int(row[0]), True
    if before is not None and table.columns:
        span_s = max(1, table.stamp - before)
        table.rates_pps = sum(map(int, counts[0])) / span_s, sum(map(int, counts[1])) / span_s
        table.good_until_s = now_s + 1 + 1.5 * span_s
