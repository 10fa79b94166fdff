"""Judge an IDS's threads and capture buffer by the load that it has seen lately."""

from collections import deque
from collections.abc import Iterator

from orchestrator.report import Advice, Summary

# Suricata's counts of loss come some seconds late, so they are set against the busiest moment of this long.
LAG_S = 12.0
REMEMBERED_S = 600.0

SATURATED, AT_EASE = 0.9, 0.6

# An alert that comes this late has waited in a buffer that no burst needs.
LATE_S = 0.5

_BUFFER = "ring-size in Suricata, buffer_size_mb in Snort"


class LoadWatch:
    def __init__(self) -> None:
        self._busy: deque[tuple[float, float]] = deque()
        self._found: dict[str, tuple[Advice, float]] = {}

    def advice(self, summary: Summary, now_s: float) -> list[Advice]:
        self._busy.append((now_s, summary.busy))
        while self._busy[0][0] < now_s - LAG_S:
            self._busy.popleft()
        for advice in _misfits(summary, max(busy for _, busy in self._busy)) if summary.processes else ():
            self._found[advice.mend] = advice, now_s
        return [advice for advice, found_s in self._found.values() if now_s - found_s < REMEMBERED_S]


def _misfits(summary: Summary, most_busy: float) -> Iterator[Advice]:
    if summary.busiest_thread >= SATURATED and len(summary.cores) - sum(summary.cores) >= SATURATED:
        yield Advice(
            problem=f"a thread of the IDS has lately been {summary.busiest_thread:.0%} busy while a core stood idle",
            mend="give it more packet threads: threads in Suricata, -z and fanout_type in Snort",
        )
    if summary.overload_drops_pps and most_busy < AT_EASE:
        yield Advice(
            problem=f"the IDS has lately lost {summary.overload_drops_pps:,.0f} packets a second while at most "
            f"{most_busy:.0%} busy, so bursts overflow its capture buffer",
            mend=f"raise {_BUFFER}; `rechain tune` finds a size",
        )
    if (delay_s := max(summary.detection_delays_s, default=0.0)) >= LATE_S:
        yield Advice(
            problem=f"a packet has lately waited {delay_s:.1f} s in the IDS, so its capture buffer only postpones loss",
            mend=f"lower {_BUFFER}, and add capacity; `rechain tune` finds a size",
        )
