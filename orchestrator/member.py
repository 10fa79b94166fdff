"""One instance on a connected switch: whether it can be trusted, and how loaded it is."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from chains.admission import Admission, Fault, State
from chains.capacity import Capacity
from chains.counters import HISTORY_S
from chains.estimate import Observation, observe
from chains.gauge import COUNTER_SLACK, FLOOD_MIN_PPS, Beat, Gauge, Reading, Upstream, Window
from chains.headers import PROTOCOLS
from chains.labels import Labels
from chains.model import Chain, Direction, Function, Headers, Instance, MustDrop, Port
from chains.pulse import Pulse
from orchestrator.causes import explain
from orchestrator.ports import Ports
from orchestrator.prober import Prober
from orchestrator.tracker import USUAL_SERVICES, Tracker

# How long extra heartbeats go on after the last sign of pressure.
PRESSED_S = 0.25

# A member copes while it loses less than this share and delays less than this, which a CPU quota alone does not reach.
COPING_LOSS = 0.1
COPING_DELAY_S = 0.05

# Load that has grown by this factor, against the time before, may be why a member has fallen silent.
SURGE = 1.5
BEFORE_S = 0.5

# A member is empty when heartbeats have come back that went in this long after the last packet.
QUIET_S = 0.1


class Demands(NamedTuple):
    """All that admission's verdict on a member rests on."""

    ports: tuple[Port, Port]
    kind: str
    must_drop: MustDrop | None
    runs: list[tuple[range, int]]
    """VLAN ids, each run with its MTU."""
    services: list[Headers]


def demands(function: Function, instance: Instance, users: Sequence[tuple[Chain, Labels]]) -> Demands:
    runs = [(labels.vlan_ids(arrival), chain.mtu) for chain, labels in users for arrival in chain.arrivals]
    matched = [
        each for chain, _ in users for each in chain.match if each.protocol == PROTOCOLS["tcp"] and each.dst_port
    ]
    services = [function.must_pass] if function.must_pass else [*matched[:2], *USUAL_SERVICES]
    return Demands(instance.ports, function.kind, function.must_drop, runs, services)


class Member:
    def __init__(
        self,
        function: Function,
        instance: Instance,
        users: Sequence[tuple[Chain, Labels]],
        ports: Ports,
        capacity: Capacity,
        *,
        trusted: bool,
    ) -> None:
        self.function, self.instance, self._ports = function, instance, ports
        self.demands = demands(function, instance, users)
        runs = self.demands.runs
        mtus = {vlan_id: mtu for vlan_ids, mtu in runs for vlan_id in vlan_ids}
        self.mtu = max(mtus.values())
        self._gauges = {
            way: Gauge(ports.sent[instance.entrance(way)], ports.received[instance.exit(way)]) for way in Direction
        }
        self.admission, self.pulse = Admission(mtus, trusted=trusted), Pulse()
        self.prober = Prober(self.admission, function.must_drop, mtus, self._send, self._beat_returned)
        longest = max((vlan_ids for vlan_ids, _ in runs), key=len)
        self.tracker = Tracker(self.demands.services, function, longest, self._send)
        self._needs_tracking_proof = self.admission.awaited = len(longest) > 1
        self.observation = Observation(dict.fromkeys(Direction, Reading()), capacity)
        self._pressed_s = dict.fromkeys(Direction, -inf)
        self._coping = True
        self.reported: object = State.PROBING, None, None
        """The last state that was recorded."""

    @property
    def cause(self) -> str | None:
        if finding := self.admission.finding:
            cause = explain(finding, self.function, self.mtu)
            return f"it answers again and is held down; before, {cause}" if self.admission.held_down else cause
        return "probes have not proved it yet" if self.admission.state is State.PROBING else None

    @property
    def _queue_unknown(self) -> bool:
        """It was under load when its switch connected, and no heartbeat has yet got through what it had queued."""
        readings = self.observation.readings
        return any(readings[way].overloaded and not self.prober.answered_s[way] for way in Direction)

    def pressed(self, direction: Direction, now_s: float) -> bool:
        return now_s - self._pressed_s[direction] < PRESSED_S

    def press(self, direction: Direction, now_s: float) -> None:
        self._pressed_s[direction] = now_s

    def sent_pps(self, start_s: float, end_s: float) -> float:
        return sum(self._ports.sent[port].rate_pps(start_s, end_s) for port in self.instance.ports)

    def is_empty(self, now_s: float) -> bool:
        """Whether no packet has gone in that has not had its chance to come out."""
        since_s = min(self.prober.answered_s.values()) if self.admission.trusted else now_s
        return all(self._ports.sent[port].between(since_s - QUIET_S, now_s) < 0.5 for port in self.instance.ports)

    def measure(self, window: Window, upstream: Mapping[Direction, Upstream]) -> None:
        capacity = self.observation.capacity
        readings = {way: self._gauges[way].read(window, upstream[way], capacity.proven_pps) for way in Direction}
        self.observation = observe(readings, capacity, window.end_s)
        for way, reading in readings.items():
            missing_pps = reading.offered_pps * (1 - COUNTER_SLACK) - reading.passed_pps
            losing = missing_pps >= FLOOD_MIN_PPS and not reading.least_drop_share
            if reading.overloaded or reading.doubtful or losing:
                self.press(way, window.end_s)

    def feel_pulse(self, now_s: float) -> None:
        """After each reading of the counters."""
        self.pulse.tick(now_s, came_out=not self._ports.stirring.isdisjoint(self.instance.ports))
        seen, alive_s, surged = self.observation, self.pulse.alive_s, False
        self.admission.backlog_s = HISTORY_S if self._queue_unknown else 0.0
        if alive_s is None:
            return
        if self.pulse.quiet:
            surged = self.sent_pps(alive_s, now_s) > SURGE * self.sent_pps(alive_s - BEFORE_S, alive_s) + FLOOD_MIN_PPS
        else:
            self._coping = seen.lost_pps <= COPING_LOSS * seen.offered_pps and seen.delay_s < COPING_DELAY_S
        if (surged or not self._coping) and not self._queue_unknown:
            answered_s = max(min(self.prober.answered_s.values()), now_s - HISTORY_S)
            waiting = self.sent_pps(answered_s, now_s) * (now_s - answered_s)
            self.admission.backlog_s = max(waiting, 1.0) / max(seen.capacity.proven_pps, FLOOD_MIN_PPS)
        if not surged and not self._queue_unknown and self.pulse.stopped(overloaded=not self._coping):
            self.admission.fail(Fault.SILENT, " or ".join(Direction))

    def check_ports(self) -> None:
        for port in self.instance.ports:
            if finding := self._ports.findings.get(port):
                self.admission.fail(finding.fault, finding.detail)

    def next_round(self, now_s: float) -> None:
        self.check_ports()
        seen, admission, tracker = self.observation, self.admission, self.tracker
        flooded = self._queue_unknown or seen.offered_pps > SURGE * max(seen.capacity.proven_pps, FLOOD_MIN_PPS)
        busy = seen.overloaded and ((flooded and self.pulse.alive) or seen.handled_pps >= FLOOD_MIN_PPS / 10)
        if not admission.answering and admission.state is State.FAILED:
            tracker.forget()
        tracker.next_round(
            reliable=admission.answering and not self.pulse.quiet and self._coping and not seen.overloaded
        )
        admission.awaited = self._needs_tracking_proof and tracker.tracking is None
        if tracker.tracking and tracker.tracking.by_vlan:
            admission.fail(Fault.TRACKS_VLAN)
        self.prober.next_round(admission.next_round(busy=busy), now_s, busy=busy)

    def receive(self, direction: Direction, frame: bytes, now_s: float) -> bool:
        """Take a probe that came out of the port where `direction`'s traffic does. False if it is not this member's."""
        return self.prober.receive(direction, frame, now_s) or self.tracker.receive(frame)

    def _send(self, direction: Direction, frame: bytes) -> None:
        self._ports.send_probe(self.instance.entrance(direction), frame)

    def _beat_returned(self, direction: Direction, beat: Beat) -> None:
        self._gauges[direction].beat_returned(beat)
        self.pulse.felt(beat.back_s)
