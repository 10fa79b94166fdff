"""What one instance's agent has said, and what the planner may make of it. It is never taken for proof."""

from collections.abc import Sequence
from math import inf
from operator import add
from typing import NamedTuple

from chains.estimate import Told
from chains.gauge import FLOOD_MIN_PPS
from chains.headers import versions
from chains.signature import Signature, pack
from orchestrator.frames import PROBE_HOSTS
from orchestrator.report import Report, Summary

# After this long without a report, nothing that the agent said counts.
SILENT_S = 3.0

# Below this, idle work is too large a part of a member's CPU time for its capacity to be worked out from it.
MIN_BUSY = 0.2

# A host this short of memory has no room for the flows that more traffic would bring.
FULL_MEMORY = 0.95


# The upper ends of the buckets that detection delays are counted in.
DELAY_BOUNDS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, inf)


class Delays(NamedTuple):
    counts: tuple[int, ...] = (0,) * len(DELAY_BOUNDS_S)
    """Of those up to each bound."""
    total_s: float = 0.0

    def added(self, delays_s: Sequence[float]) -> "Delays":
        new = (sum(each <= bound_s for each in delays_s) for bound_s in DELAY_BOUNDS_S)
        return Delays(tuple(map(add, self.counts, new)), self.total_s + sum(delays_s))


class Witness:
    def __init__(self) -> None:
        self.summary: Summary | None = None
        self.heard_s, self.delays = -inf, Delays()
        self._capacity_pps: float | None = None

    def silent(self, now_s: float) -> bool:
        return now_s - self.heard_s > SILENT_S

    @property
    def losing(self) -> bool:
        summary = self.summary
        return summary is not None and summary.nic_drops_pps + (summary.overload_drops_pps or 0) >= FLOOD_MIN_PPS / 10

    def hear(self, summary: Summary, load_pps: float, now_s: float) -> None:
        """`load_pps` is what the switch sent the instance in the time that the summary covers."""
        self.summary, self.heard_s = summary, now_s
        self.delays = self.delays.added(summary.detection_delays_s)
        busy = 1.0 if summary.memory_share >= FULL_MEMORY else summary.busy
        if load_pps >= FLOOD_MIN_PPS and busy >= MIN_BUSY and not self.losing:
            new_pps = load_pps / busy / summary.speed
            self._capacity_pps = (new_pps + (self._capacity_pps or new_pps)) / 2  # CPU time is counted in ticks.

    def told(self, now_s: float) -> Told:
        if self.summary is None or self.silent(now_s):
            return Told()
        return Told(self._capacity_pps, self.summary.verdict_drops_pps or 0.0)


def dropped_headers(report: Report) -> list[int]:
    """Of the packets that an IDS dropped, packed as samples are."""
    return [
        pack(
            *(each.src.version, int(each.src.network_address), int(each.dst.network_address), each.protocol),
            *(0, each.src_port or 0, each.dst_port or 0),
        )
        for each in report.alerts
        if each.dropped and each.src and each.dst and each.protocol is not None and each.src not in PROBE_HOSTS
    ]


def dropping_matches(summary: Summary) -> list[Signature]:
    """Of a kernel filter's rules that are dropping a flood. A rule that matches everything gives no class."""
    flooded = (rule for rule in summary.rules if rule.is_match and rule.drops and rule.rate_per_s >= FLOOD_MIN_PPS)
    return [
        Signature.of(each.headers, version)
        for rule in flooded
        for each in rule.headers
        if each.protocol is not None or any(prefix and prefix.prefixlen for prefix in (each.src, each.dst))
        for version in versions(each.headers)
    ]
