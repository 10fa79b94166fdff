"""One declared link: whether it leads where the config says, whether it is alive, and what it can carry."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

from chains.admission import Fault, Finding
from chains.capacity import Capacity
from chains.estimate import Observation, Told, observe
from chains.gauge import Beat, Reading, Upstream, Window
from chains.model import Direction, Link
from chains.transit import TUNNEL_IDS
from orchestrator.causes import explain_link
from orchestrator.ports import Ports
from orchestrator.probed import Probed

# A direction that has missed two heartbeats and carried nothing is avoided, wherever there is another way, for this
# long after. That costs nothing if it was only slow, so it need not wait for proof.
FALTER_BEATS = 2
SHUNNED_S = 2.0

# For this long after a lost heartbeat, that direction is taken to be losing traffic.
LOSING_S = 0.5

# For this long a stray heartbeat explains why the link is silent, or its port down.
STRAY_S = 2.0


class Cable(Probed):
    def __init__(self, link: Link, mtu: int, ports: Ports, *, trusted: bool) -> None:
        super().__init__(link, ports, {TUNNEL_IDS[0]: mtu}, Capacity(), trusted=trusted)
        self.ways = {way: Observation(dict.fromkeys(Direction, Reading()), Capacity()) for way in Direction}
        """Each direction by itself, read as inbound."""
        self._missed = dict.fromkeys(Direction, 0)
        """Readings of the counters since each direction last showed life, with the one that showed it."""
        self._faltered_s = self._strayed_s = -inf
        self._leads_to = ""
        self._numbers, self._lost_s = dict.fromkeys(Direction, 0), dict.fromkeys(Direction, -inf)

    def shunned(self, now_s: float) -> bool:
        return now_s - self._faltered_s < SHUNNED_S

    def losing(self, direction: Direction, now_s: float) -> bool:
        return (
            self.ways[direction].overloaded or self._missed[direction] > 1 or now_s - self._lost_s[direction] < LOSING_S
        )

    def feel_pulse(self, now_s: float) -> None:
        for way in Direction:
            stirred = self._ports.stirred_s[self.span.exit(way)] > self._felt_s
            self._missed[way] = 1 if stirred else self._missed[way] + 1
            if self._missed[way] > FALTER_BEATS and self.admission.trusted and self.prober.answered_s[way]:
                self._faltered_s = now_s
        super().feel_pulse(now_s)

    def measure(self, window: Window, upstream: Mapping[Direction, Upstream]) -> None:
        super().measure(window, upstream)
        for way, read in self.observation.readings.items():
            # A link gives no verdicts, so all that it handled is what came out.
            carried = Reading(
                *(max(read.offered_pps, read.passed_pps), read.passed_pps, read.passed_pps),
                delay_s=read.delay_s,
                overloaded=read.flat_out_pps is not None,
                flat_out_pps=read.flat_out_pps,
                surely_handled_pps=read.passed_pps,
            )
            seen = observe(
                {Direction.INBOUND: carried, Direction.OUTBOUND: Reading()}, self.ways[way].capacity, window.end_s
            )
            self.ways[way] = replace(seen, told=Told(self._ports.line_rate_pps(self.span.entrance(way), window)))

    def strayed(self, place: str) -> None:
        if self._ports.read_s - self._strayed_s >= STRAY_S / 2 or place == self._leads_to:  # Each end may stray.
            self._leads_to, self._strayed_s = place, self._ports.read_s
        super().strayed(place)

    @property
    def finding(self) -> Finding | None:
        strayed = self.admission.finding and self._ports.read_s - self._strayed_s < STRAY_S
        return Finding(Fault.MISCABLED, self._leads_to) if strayed else self.admission.finding

    def _explain(self) -> str:
        return explain_link(self.finding, self.mtu) if self.finding else ""

    def _beat_returned(self, direction: Direction, beat: Beat) -> None:
        super()._beat_returned(direction, beat)
        if beat.number > self._numbers[direction] + 1:
            self._lost_s[direction] = beat.back_s
        self._missed[direction], self._numbers[direction] = 0, beat.number
