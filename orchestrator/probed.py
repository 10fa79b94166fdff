"""What members and links have in common: two ports, probes from one to the other, and a verdict on them."""

from collections.abc import Mapping
from math import inf

from chains.admission import Admission, Fault, State
from chains.capacity import Capacity
from chains.counters import HISTORY_S
from chains.estimate import Observation, observe
from chains.gauge import COUNTER_SLACK, FLOOD_MIN_PPS, Beat, Gauge, Reading, Upstream, Window
from chains.model import Direction, MustDrop, Span
from chains.pulse import Pulse
from orchestrator.ports import Ports
from orchestrator.prober import FragmentTrial, Prober

# How long extra heartbeats go on after the last sign of pressure.
PRESSED_S = 0.25

# A member copes while it loses less than this share and delays less than this, which a CPU quota alone does not reach.
COPING_LOSS = 0.1
COPING_DELAY_S = 0.05

# Load that has grown by this factor, against the time before, may be why a member has fallen silent.
SURGE = 1.5
BEFORE_S = 0.5


class Probed:
    def __init__(
        self,
        span: Span,
        ports: Ports,
        mtus: dict[int, int],
        capacity: Capacity,
        *,
        trusted: bool,
        must_drop: MustDrop | None = None,
        fragments: FragmentTrial = FragmentTrial.NONE,
    ) -> None:
        """`mtus` has an entry for each VLAN id that it will see, where 0 stands for no tag."""
        self.span, self._ports, self.mtu = span, ports, max(mtus.values())
        self._gauges = {way: Gauge(ports.sent[span.entrance(way)], ports.received[span.exit(way)]) for way in Direction}
        self.admission, self.pulse = Admission(mtus, trusted=trusted), Pulse()
        self.prober = Prober(
            self.admission, must_drop, mtus, self._send, self._beat_returned, fragments, ports.identity
        )
        self.observation = Observation(dict.fromkeys(Direction, Reading()), capacity)
        self._pressed_s = dict.fromkeys(Direction, -inf)
        self._coping = True
        self.bulk_only = False
        """It has only migrated connections. An IDS pauses over those, so it is spared the quick verdict on silence."""
        self._felt_s = -inf
        self.reported: object = State.PROBING, None, None
        """The last state that was recorded."""

    @property
    def cause(self) -> str | None:
        if self.admission.finding:
            cause = self._explain()
            return f"it answers again and is held down; before, {cause}" if self.admission.held_down else cause
        return "probes have not proved it yet" if self.admission.state is State.PROBING else None

    def _explain(self) -> str:
        raise NotImplementedError

    @property
    def _queue_unknown(self) -> bool:
        """It was under load when its switch connected, and no heartbeat has yet got through what it had queued."""
        readings = self.observation.readings
        return any(readings[way].overloaded and not self.prober.answered_s[way] for way in Direction)

    def pressed(self, direction: Direction, now_s: float) -> bool:
        return now_s - self._pressed_s[direction] < PRESSED_S

    def troubled(self, now_s: float) -> bool:
        return now_s - max(self._pressed_s.values()) < PRESSED_S or (self.pulse.quiet and self.admission.trusted)

    def press(self, direction: Direction, now_s: float) -> None:
        self._pressed_s[direction] = now_s

    def sent_pps(self, start_s: float, end_s: float) -> float:
        return sum(self._ports.sent[port].rate_pps(start_s, end_s) for port in self.span.ports)

    def measure(self, window: Window, upstream: Mapping[Direction, Upstream]) -> None:
        capacity, window = self.observation.capacity, window._replace(control_delay_s=self._ports.delay_s(self.span))
        readings = {way: self._gauges[way].read(window, upstream[way], capacity.proven_pps) for way in Direction}
        self.observation = observe(readings, capacity, window.end_s)
        for way, reading in readings.items():
            missing_pps = reading.offered_pps * (1 - COUNTER_SLACK) - reading.passed_pps
            losing = missing_pps >= FLOOD_MIN_PPS and not reading.least_drop_share
            if reading.overloaded or reading.doubtful or losing:
                self.press(way, window.end_s)

    @property
    def has_news(self) -> bool:
        """Both of its switches have answered since its pulse was last felt."""
        heard_s = self._ports.heard_s
        return heard_s[self.span.outside.switch] > self._felt_s < heard_s[self.span.inside.switch]

    def feel_pulse(self, now_s: float) -> None:
        """After each reading of the counters."""
        self.pulse.tick(now_s, came_out=any(self._ports.stirred_s[port] > self._felt_s for port in self.span.ports))
        self._felt_s = self._ports.read_s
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
        if not (surged or self._queue_unknown or self.bulk_only) and self.pulse.stopped(overloaded=not self._coping):
            self.admission.fail(Fault.SILENT, " or ".join(Direction))

    def check_ports(self) -> None:
        for port in self.span.ports:
            if finding := self._ports.findings.get(port):
                self.admission.fail(finding.fault, finding.detail)

    def next_round(self, now_s: float, *, checking: bool) -> None:
        """Unless `checking`, one that is admitted is spared the full-size heartbeat."""
        self.check_ports()
        seen = self.observation
        flooded = self._queue_unknown or seen.offered_pps > SURGE * max(seen.capacity.proven_pps, FLOOD_MIN_PPS)
        busy = seen.overloaded and ((flooded and self.pulse.alive) or seen.handled_pps >= FLOOD_MIN_PPS / 10)
        self._examine()
        self.prober.next_round(self.admission.next_round(busy=busy, checking=checking), now_s, busy=busy)

    def _examine(self) -> None:
        """Further probes, once a round."""

    def beat(self, direction: Direction, now_s: float) -> None:
        self._gauges[direction].beat_sent(now_s)
        self.prober.beat(direction, now_s)

    def receive(self, direction: Direction, frame: bytes, now_s: float) -> bool:
        """Take a probe that came out of the port where `direction`'s traffic does. False if it is another's."""
        return self.prober.receive(direction, frame, now_s)

    def strayed(self, place: str) -> None:
        """One of its heartbeats has turned up somewhere else."""
        self.admission.fail(Fault.MISCABLED, place)

    def _send(self, direction: Direction, frame: bytes) -> None:
        self._ports.send_probe(self.span.entrance(direction), frame)

    def _beat_returned(self, direction: Direction, beat: Beat) -> None:
        self._gauges[direction].beat_returned(beat)
        self.pulse.felt(beat.back_s)
