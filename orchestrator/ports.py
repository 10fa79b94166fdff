"""The configured ports of one connected switch: their numbers, their state, and the traffic through each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from chains.admission import Fault, Finding
from chains.counters import Series
from chains.model import Port, PortId
from orchestrator.openflow.switch import PortCounts, Switch


class Ports:
    def __init__(self, configured: Sequence[Port], switch: Switch) -> None:
        self.configured, self._switch = configured, switch
        self.received: defaultdict[Port, Series] = defaultdict(Series)
        self.sent: defaultdict[Port, Series] = defaultdict(Series)
        self.probes_received: Counter[Port] = Counter()
        self.stirring: set[Port] = set()
        """The ports on which anything but probes arrived between the last two readings."""
        self._probes_sent: Counter[Port] = Counter()
        self._last: dict[Port, PortCounts] = {}
        self.numbers: dict[PortId, int] = {}
        self.by_number: dict[int, Port] = {}
        self.findings: dict[Port, Finding] = {}
        self.refresh()

    def configure(self, ports: Iterable[Port]) -> None:
        self.configured = list(dict.fromkeys(ports))
        self._last = {port: counts for port, counts in self._last.items() if port in self.configured}
        self.refresh()

    def number_of(self, port: Port) -> int | None:
        return port.id if isinstance(port.id, int) else self._by_name.get(port.id)

    def refresh(self) -> None:
        present = self._switch.ports
        self._by_name = {state.name: number for number, state in present.items()}
        claims: dict[int, list[Port]] = {}
        self.findings = {}
        for port in self.configured:
            number = self.number_of(port)
            if number is not None:
                claims.setdefault(number, []).append(port)
            if number is None or number not in present:
                self.findings[port] = Finding(Fault.NO_PORT, f"the switch has no port {port}")
            elif not present[number].up:
                self.findings[port] = Finding(Fault.LINK_DOWN, str(port))
        # Every claimed number is owned, so that other rules for it are removed, but only a sole claim is steered.
        self.owned = set(claims)
        self.by_number = {number: ports[0] for number, ports in claims.items() if len(ports) == 1}
        self.numbers = {port.id: number for number, port in self.by_number.items()}
        for ports in claims.values():
            if len(ports) > 1:
                same = Finding(Fault.NO_PORT, f"{ports[0]} and {ports[1]} are the same port; name it one way")
                self.findings |= dict.fromkeys(ports, same)

    def send_probe(self, port: Port, frame: bytes) -> None:
        if port not in self.findings:
            self._switch.send_frame(self.numbers[port.id], frame)
            self._probes_sent[port] += 1

    async def poll(self) -> float:
        """Read the counters, leaving out rechain's own probes, and return the time of the reading."""
        probes_sent, self._probes_sent = self._probes_sent, Counter()
        counts, now_s = await self._switch.read_counters()
        probes_received, self.probes_received = self.probes_received, Counter()
        self._record(counts, probes_received, probes_sent, now_s)
        return now_s

    def _record(
        self, counts: Mapping[int, PortCounts], received: Counter[Port], sent: Counter[Port], now_s: float
    ) -> None:
        self.stirring = set()
        for number, port in self.by_number.items():
            now = counts.get(number, PortCounts(0, 0))
            last = self._last.get(port, now)
            self._last[port] = now
            # A counter that went back was reset, and that one interval is taken as empty.
            arrived = max(0, now.received - last.received) - received[port]
            self.received[port].add(now_s, arrived)
            if arrived > 0:
                self.stirring.add(port)
            self.sent[port].add(now_s, max(0, now.sent - last.sent) - sent[port])
