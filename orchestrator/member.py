"""One instance on connected switches: whether it can be trusted, and whether traffic can get to it."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from chains.admission import Fault, State
from chains.capacity import Capacity
from chains.headers import PROTOCOLS
from chains.labels import Labels
from chains.model import Chain, Direction, Function, Headers, Instance, MustDrop, Port, Vlan
from orchestrator.causes import explain
from orchestrator.ports import Ports
from orchestrator.probed import Probed
from orchestrator.prober import FragmentTrial
from orchestrator.tracker import USUAL_SERVICES, Tracker

# A member is empty when heartbeats have come back that went in this long after the last packet.
QUIET_S = 0.1


class Reach(Enum):
    OPEN = auto()
    AWAITED = auto()
    """The links to it are being probed."""
    SHUT = auto()
    """A link to it is set up wrongly."""
    GONE = auto()
    """Every path to it has a dead link, which counts as its own death."""


class Demands(NamedTuple):
    """All that admission's verdict on a member rests on."""

    ports: tuple[Port, Port]
    kind: str
    must_drop: MustDrop | None
    runs: list[tuple[range, int]]
    """VLAN ids, each run with its MTU."""
    services: list[Headers]
    labelled: bool


def demands(function: Function, instance: Instance, users: Sequence[tuple[Chain, Labels]]) -> Demands:
    runs = [
        (_own_id(arrival) if chain.by_port else labels.vlan_ids(arrival), chain.mtu)
        for chain, labels in users
        for arrival in chain.arrivals
    ]
    matched = [
        each for chain, _ in users for each in chain.match if each.protocol == PROTOCOLS["tcp"] and each.dst_port
    ]
    services = [function.must_pass] if function.must_pass else [*matched[:2], *USUAL_SERVICES]
    labelled = not any(chain.by_port for chain, _ in users)
    return Demands(instance.ports, function.kind, function.must_drop, runs, services, labelled)


def _own_id(arrival: Vlan | None) -> range:
    return range(arrival.id, arrival.id + 1) if arrival else range(1)


class Member(Probed):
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
        self.function, self.instance, self.demands = function, instance, demands(function, instance, users)
        runs = self.demands.runs
        mtus = {vlan_id: mtu for vlan_ids, mtu in runs for vlan_id in vlan_ids}
        trial = FragmentTrial.LABELS if self.demands.labelled else FragmentTrial.HALVES
        super().__init__(
            instance, ports, mtus, capacity, trusted=trusted, must_drop=function.must_drop, fragments=trial
        )
        longest = max((vlan_ids for vlan_ids, _ in runs), key=len)
        self.tracker = Tracker(self.demands.services, function, longest, self._send)
        self._needs_tracking_proof = self.admission.awaited = len(longest) > 1
        self.reach = Reach.OPEN

    def is_empty(self, now_s: float) -> bool:
        """Whether no packet has gone in that has not had its chance to come out."""
        since_s = min(self.prober.answered_s.values()) if self.admission.trusted else now_s
        return all(self._ports.sent[port].between(since_s - QUIET_S, now_s) < 0.5 for port in self.instance.ports)

    def receive(self, direction: Direction, frame: bytes, now_s: float) -> bool:
        return super().receive(direction, frame, now_s) or self.tracker.receive(frame)

    def _explain(self) -> str:
        return explain(self.admission.finding, self.function, self.mtu) if self.admission.finding else ""

    def _examine(self) -> None:
        admission, tracker = self.admission, self.tracker
        if not admission.answering and admission.state is State.FAILED:
            tracker.forget()
        prompt = admission.answering and not self.pulse.quiet and self._coping
        tracker.next_round(reliable=prompt and not self.observation.overloaded)
        admission.awaited = self._needs_tracking_proof and tracker.tracking is None
        if tracker.tracking and tracker.tracking.by_vlan:
            admission.fail(Fault.TRACKS_VLAN)
