"""One instance on a connected switch: whether it can be trusted, and how loaded it is."""

import logging
from collections.abc import Mapping
from math import inf

from chains.admission import Admission, State
from chains.capacity import Capacity
from chains.estimate import Observation, observe
from chains.gauge import COUNTER_SLACK, FLOOD_MIN_PPS, Gauge, Reading, Upstream, Window
from chains.model import Direction, Function
from chains.plan import Service
from orchestrator.causes import explain
from orchestrator.ports import Ports
from orchestrator.prober import Prober

log = logging.getLogger(__name__)

# How long extra heartbeats go on after the last sign of pressure.
PRESSED_S = 0.25


class Member:
    def __init__(
        self, function: Function, mtus: dict[int, int], ports: Ports, capacity: Capacity, *, trusted: bool
    ) -> None:
        self.function, self.instance = function, function.instance
        self._ports, self._mtu = ports, max(mtus.values())
        self._gauges = {
            way: Gauge(ports.sent[self.instance.entrance(way)], ports.received[self.instance.exit(way)])
            for way in Direction
        }
        self.admission = Admission(mtus, trusted=trusted)
        self.prober = Prober(
            self.admission,
            function.must_drop,
            mtus,
            send=lambda way, frame: ports.send_probe(self.instance.entrance(way), frame),
            on_beat=lambda way, beat: self._gauges[way].beat_returned(beat),
        )
        self.observation = Observation(dict.fromkeys(Direction, Reading()), capacity)
        self._pressed_s = dict.fromkeys(Direction, -inf)
        self._reported = State.PROBING, self.cause, self.service

    @property
    def service(self) -> Service:
        return self.admission.service(self.function.on_failure)

    @property
    def cause(self) -> str | None:
        if finding := self.admission.finding:
            return explain(finding, self.function, self._mtu)
        return "probes have not proved it yet" if self.admission.state is State.PROBING else None

    def pressed(self, direction: Direction, now_s: float) -> bool:
        return now_s - self._pressed_s[direction] < PRESSED_S

    def measure(self, window: Window, upstream: Mapping[Direction, Upstream]) -> None:
        capacity = self.observation.capacity
        readings = {way: self._gauges[way].read(window, upstream[way], capacity.proven_pps) for way in Direction}
        self.observation = observe(readings, capacity, window.end_s)
        for way, reading in readings.items():
            missing_pps = reading.offered_pps * (1 - COUNTER_SLACK) - reading.passed_pps
            losing = missing_pps >= FLOOD_MIN_PPS and not reading.least_drop_share
            if reading.overloaded or reading.doubtful or losing:
                self._pressed_s[way] = window.end_s

    def check_ports(self) -> None:
        for port in self.instance.ports:
            if finding := self._ports.findings.get(port):
                self.admission.fail(finding.fault, finding.detail)

    def next_round(self, now_s: float) -> None:
        self.check_ports()
        seen = self.observation
        busy = seen.overloaded and seen.handled_pps >= FLOOD_MIN_PPS / 10
        unanswered = sum(self._ports.sent[port].between(self.prober.answered_s, now_s) for port in self.instance.ports)
        backlog_s = unanswered / max(seen.capacity.proven_pps, FLOOD_MIN_PPS)
        self.prober.next_round(self.admission.next_round(busy=busy, backlog_s=backlog_s), now_s, busy=busy)

    def report(self) -> bool:
        """Log a change of state, and tell whether there was one."""
        now = self.admission.state, self.cause, self.service
        if now == self._reported:
            return False
        self._reported = now
        if self.admission.state is State.FAILED:
            outcome = "is bypassed" if self.service is Service.BYPASS else "gets no traffic, and its chains are closed"
            log.error("%s (%s) %s: %s", self.instance.name, self.function.name, outcome, self.cause)
        else:
            log.info("%s (%s) is admitted", self.instance.name, self.function.name)
        return True
