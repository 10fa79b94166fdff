"""Gather all of an agent's sources into one report. A source that fails costs a note, and a slow one is asked less."""

import time
from dataclasses import dataclass, field
from functools import partial
from glob import escape
from math import inf
from pathlib import Path

from orchestrator.agent import formats, iptables, nftables
from orchestrator.agent.alerts import AlertLog
from orchestrator.agent.host import Host
from orchestrator.agent.netfilter import Netfilter
from orchestrator.agent.power import Throttle, Wattmeter
from orchestrator.agent.settings import Settings
from orchestrator.agent.snort import PerfMonitor
from orchestrator.agent.source import Drops, Source
from orchestrator.agent.suricata import Counters, SuricataSocket
from orchestrator.doctor.host import examine_host
from orchestrator.doctor.load import LoadWatch
from orchestrator.errors import RechainError
from orchestrator.report import MAX_NOTES, MAX_RULES, Advice, Report, Summary

# No source is read for more than this share of the time.
SOURCE_SHARE = 0.04
LONGEST_WAIT_S = 10.0

# The host's set-up is examined no more often than this, and for no more than this share of the time.
EXAMINE_S = 5.0
EXAMINE_SHARE = 0.01


@dataclass
class _Paced:
    source: Source
    due_s: float = -inf
    drops: Drops = field(default_factory=Drops)
    problem: str | None = None

    def read(self, now_s: float) -> None:
        if now_s >= self.due_s:
            started_s = time.monotonic()
            try:
                self.drops, self.problem = self.source.read(now_s), None
            except RechainError as error:
                self.drops, self.problem = Drops(), str(error)
            self.due_s = now_s + min(LONGEST_WAIT_S, (time.monotonic() - started_s) / SOURCE_SHARE)


class Summariser:
    def __init__(self, settings: Settings, directory: Path, now_s: float) -> None:
        def paths(patterns: list[str]) -> list[str]:
            return [str(Path(escape(str(directory)), each)) for each in patterns]

        self.host, self._ports = Host(settings.ports), settings.ports
        sources: list[Source] = []
        self.alerts: AlertLog | None = None
        if settings.suricata_socket:
            sources.append(SuricataSocket(str(directory / settings.suricata_socket)))
        if settings.eve:
            counters = None if settings.suricata_socket else Counters()
            sources += [counters] if counters else []
            self.alerts = AlertLog(paths(settings.eve), formats.EVE, counters.scan if counters else None)
        elif settings.alert_json:
            self.alerts = AlertLog(paths(settings.alert_json), formats.SNORT_JSON)
        elif settings.alert_fast:
            self.alerts = AlertLog(paths(settings.alert_fast), formats.FAST)
        if settings.perf_monitor:
            sources.append(PerfMonitor(paths(settings.perf_monitor)))
        if settings.iptables:
            sources.append(Netfilter(iptables.dropping_rules))
        if settings.nftables:
            sources.append(Netfilter(partial(nftables.dropping_rules, beside_iptables=settings.iptables)))
        self._sources = [_Paced(source) for source in sources]
        self.reported_s, self._examined_s = now_s, -inf
        self._advice: list[Advice] = []
        self._wattmeter, self._load_watch = Wattmeter(), LoadWatch()

    def report(self, mtu: int, throttle: Throttle | None, now_s: float) -> Report:
        interval_s, self.reported_s = now_s - self.reported_s, now_s
        load = self.host.read(interval_s, now_s)
        alerts_per_s, rules, alerts = self.alerts.take(interval_s) if self.alerts else (0.0, [], [])
        for source in self._sources:
            source.read(now_s)
            rules += source.drops.rules
        if now_s - self._examined_s >= EXAMINE_S:
            self._advice = list(examine_host(self._ports, mtu))
            self._examined_s = now_s + (time.monotonic() - now_s) / EXAMINE_SHARE
        problems = [each.problem for each in (*self._sources, throttle) if each and each.problem]
        problems += self.alerts.problems if self.alerts else []
        summary = Summary(
            **dict(load),
            interval_s=interval_s,
            verdict_drops_pps=_total([each.drops.verdict_pps for each in self._sources]),
            overload_drops_pps=_total([each.drops.overload_pps for each in self._sources]),
            alerts_per_s=round(alerts_per_s, 1),
            rules=sorted(rules, key=lambda rule: -rule.rate_per_s)[:MAX_RULES],
            problems=problems[:MAX_NOTES],
            detection_delays_s=self.alerts.take_delays_s() if self.alerts else [],
            power_w=self._wattmeter.watts(now_s),
            frequency_hz=throttle.frequency_hz if throttle else None,
            speed=throttle.speed if throttle else 1.0,
        )
        advice = [*self._advice, *self._load_watch.advice(summary, now_s)][:MAX_NOTES]
        return Report(summary=summary.model_copy(update={"advice": advice}), alerts=alerts)


def _total(rates_pps: list[float | None]) -> float | None:
    known = [each for each in rates_pps if each is not None]
    return round(min(sum(known), 1e12)) if known else None
