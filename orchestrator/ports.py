"""The configured ports of one fabric: their numbers, their state, and the traffic through each."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from math import inf

from chains.admission import Fault, Finding
from chains.counters import Series
from chains.gauge import FLOOD_MIN_PPS, Window
from chains.model import Port, PortId, Span
from orchestrator.errors import NotConfirmed
from orchestrator.openflow.switch import Switch
from orchestrator.openflow.wire import PortCounts

# Once one switch has answered, the others are waited for this long. A later answer counts at the next reading.
STRAGGLER_S = 0.008

ROUND_TRIPS_KEPT = 8

# A switch that has missed this many readings may be dead, and counts as stalled for this long after.
STALL_POLLS = 4
STALLED_S = 2.0

# The preamble, the checksum and the gap between frames.
_WIRE_BYTES = 24


class Ports:
    def __init__(self, configured: Iterable[Port], switches: Mapping[str, Switch], identity: bytes) -> None:
        self.identity = identity
        """Which daemon this is, for heartbeats to say."""
        self.received: defaultdict[Port, Series] = defaultdict(Series)
        self.sent: defaultdict[Port, Series] = defaultdict(Series)
        self.probes_received: defaultdict[str, Counter[Port]] = defaultdict(Counter)
        self.stirred_s: defaultdict[Port, float] = defaultdict(lambda: -inf)
        """The last reading that showed anything but probes to have arrived."""
        self.read_s = 0.0
        self.heard_s: defaultdict[str, float] = defaultdict(lambda: -inf)
        self._stalled_s: defaultdict[str, float] = defaultdict(lambda: -inf)
        self._missed: Counter[str] = Counter()
        self._loop = asyncio.get_running_loop()
        self._sent_bytes: defaultdict[Port, Series] = defaultdict(Series)
        """Only for ports whose line rate has been asked for."""
        self._probes_sent: defaultdict[str, Counter[Port]] = defaultdict(Counter)
        self._round_trips_s: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=ROUND_TRIPS_KEPT))
        self._last: dict[Port, PortCounts] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._answered: dict[str, float] = {}
        self._owed: set[str] = set()
        """Switches whose counters are wanted. One may still be answering a ping."""
        self.configure(configured, switches)

    def configure(self, ports: Iterable[Port], switches: Mapping[str, Switch]) -> None:
        """`switches` are those that have connected, though they may have gone again."""
        self.configured, self.switches = dict.fromkeys(ports), switches
        self._last = {port: counts for port, counts in self._last.items() if port in self.configured}
        self.refresh()

    def locate(self, port: Port) -> Port | None:
        """The same port by its number."""
        return port if isinstance(port.id, int) else self._by_name.get(port)

    def refresh(self) -> None:
        self._by_name = {
            Port(name, state.name): Port(name, number)
            for name, switch in self.switches.items()
            for number, state in switch.ports.items()
        }
        claims: dict[Port, list[Port]] = {}
        self.findings: dict[Port, Finding] = {}
        for port in (each for each in self.configured if each.switch in self.switches):
            if located := self.locate(port):
                claims.setdefault(located, []).append(port)
            if not located or not (state := self.switches[port.switch].ports.get(int(located.id))):
                self.findings[port] = Finding(Fault.NO_PORT, f"the switch has no port {port}")
            elif not state.up:
                self.findings[port] = Finding(Fault.LINK_DOWN, str(port))
        # Every claimed number is owned, so that other rules for it are removed, but only a sole claim is steered.
        self.by_number = {located: ports[0] for located, ports in claims.items() if len(ports) == 1}
        self.owned: dict[str, set[int]] = {name: set() for name in self.switches}
        self.numbers: dict[str, dict[PortId, int]] = {name: {} for name in self.switches}
        for (name, number), ports in claims.items():
            self.owned[name].add(int(number))
            if len(ports) == 1:
                self.numbers[name][ports[0].id] = int(number)
            else:
                same = Finding(Fault.NO_PORT, f"{ports[0]} and {ports[1]} are the same port; name it one way")
                self.findings |= dict.fromkeys(ports, same)
        self._counted = {
            name: [(number, Port(name, each)) for each, number in own.items()] for name, own in self.numbers.items()
        }

    def present(self, switch: str) -> bool:
        return switch in self.switches and not self.switches[switch].closed.done()

    def stalled(self, switch: str) -> bool:
        """It has lately kept silent while other switches answered, for far longer than it usually takes."""
        return self.read_s - self._stalled_s[switch] < STALLED_S

    def delay_s(self, span: Span) -> float:
        """The round trip to its switches, which every heartbeat takes."""
        return max(min(self._round_trips_s[port.switch], default=0.0) for port in span.ports)

    def line_rate_pps(self, port: Port, window: Window) -> float | None:
        """What the port's speed allows, of frames like those that it is sending."""
        located, rate_pps, sent_bytes = self.locate(port), self.sent[port].rate_pps(*window[:2]), self._sent_bytes[port]
        if rate_pps < FLOOD_MIN_PPS or not located or port in self.findings:
            return None
        frame_bytes = sent_bytes.rate_pps(*window[:2]) / rate_pps + _WIRE_BYTES
        return self.switches[port.switch].ports[int(located.id)].speed_bps / 8 / frame_bytes or None

    def send_probe(self, port: Port, frame: bytes) -> None:
        if port not in self.findings and port.switch in self.switches:
            self.switches[port.switch].send_frame(self.numbers[port.switch][port.id], frame)
            self._probes_sent[port.switch][port] += 1

    def flush(self) -> None:
        for switch in self.switches.values():
            switch.connection.flush()

    async def poll(self, counted: Container[str]) -> dict[str, float]:
        """Read these switches' counters, and only ask the others for a sign of life.

        Gives the switches whose counters have come since the last time, and when.
        """
        asking = [self._ask(name, counting=name in counted) for name in self.switches if self.present(name)]
        if len(asking) == 1:
            await asking[0]
        elif asking:
            _, slower = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
            if slower:
                await asyncio.wait(slower, timeout=STRAGGLER_S)
        answered, self._answered = self._answered, {}
        for name in self._asking:
            self._missed[name] += 1
            usual_s = max(self._round_trips_s[name], default=inf)
            if self._missed[name] >= STALL_POLLS and self.read_s - self.heard_s[name] > STALL_POLLS * usual_s:
                self._stalled_s[name] = self.read_s
        return answered

    async def read_anew(self, switches: Iterable[str]) -> None:
        """Counts that are no older than this call."""
        names = list(switches)
        for asking in ([self._asking[name] for name in names if name in self._asking], map(self._ask, names)):
            await asyncio.gather(*map(asyncio.shield, asking))

    def _ask(self, name: str, *, counting: bool = True) -> "asyncio.Task[None]":
        self._owed |= {name} if counting else set()
        if name not in self._asking:
            counting = name in self._owed
            self._asking[name] = self._loop.create_task(self._read(name, self.switches[name], counting))
        return self._asking[name]

    async def _read(self, name: str, switch: Switch, counting: bool) -> None:
        """rechain's own probes are left out of the counts."""
        asked_s, probes_sent = (
            self._loop.time(),
            self._probes_sent.pop(name, Counter()) if counting else Counter[Port](),
        )
        with suppress(NotConfirmed):
            if counting:
                counts = await switch.read_counters()
            else:
                await switch.ping()
            now_s, self._missed[name] = switch.connection.answered_s, 0
            self._round_trips_s[name].append(now_s - asked_s)
            self.read_s = self.heard_s[name] = self._loop.time()
            if counting:
                self._answered[name] = now_s
                self._owed.discard(name)
                self._record(name, counts, self.probes_received.pop(name, {}), probes_sent, now_s)
        del self._asking[name]

    def _record(
        self,
        name: str,
        counts: Mapping[int, PortCounts],
        received: Mapping[Port, int],
        sent: Mapping[Port, int],
        now_s: float,
    ) -> None:
        for number, port in self._counted.get(name, ()):
            now = counts.get(number, (0, 0, 0))
            last, self._last[port] = self._last.get(port, now), now
            # A counter that went back was reset, and that one interval is taken as empty.
            arrived = max(0, now[0] - last[0]) - received.get(port, 0)
            self.received[port].add(now_s, arrived)
            if arrived > 0:
                self.stirred_s[port] = self.read_s
            self.sent[port].add(now_s, max(0, now[1] - last[1]) - sent.get(port, 0))
            if port in self._sent_bytes:
                self._sent_bytes[port].add(now_s, max(0, now[2] - last[2]))
