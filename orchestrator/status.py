"""What the daemon knows, as an immutable snapshot. The API and the metrics read this and never the live state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from chains.admission import State
from chains.decisions import Decision, class_seen
from chains.governor import Governor
from chains.model import Chain, Function, Order, Topology
from chains.plan import Service
from chains.planner import Cause
from chains.rules import DROP_PURPOSES
from chains.streams import BUCKETS
from orchestrator.session import Session
from orchestrator.sflow.collector import Collector


@dataclass(frozen=True)
class Load:
    offered_pps: int = 0
    verdict_drops_pps: int = 0
    overload_drops_pps: int = 0
    overloaded: bool = False
    delay_s: float = 0.0
    capacity_pps: int | None = None
    utilisation: float | None = None


@dataclass(frozen=True)
class MemberStatus:
    name: str
    function: str
    kind: str
    state: State | Literal["unknown"]
    cause: str | None
    service: Service | None = None
    load: Load = Load()


@dataclass(frozen=True)
class SplitStatus:
    order: Order
    share: float


@dataclass(frozen=True)
class ClassStatus:
    name: str
    order: Order
    cause: str
    rate_pps: int | None = None
    split: tuple[SplitStatus, ...] = ()
    limit_pps: int | None = None
    shed_pps: int = 0


@dataclass(frozen=True)
class DecisionStatus:
    time: datetime
    cause: Cause
    change: str
    seen: str
    expected_gain: float | None
    measured_gain: float | None
    loads_before_pps: Mapping[str, int]
    loads_after_pps: Mapping[str, int] | None


@dataclass(frozen=True)
class ChainStatus:
    name: str
    order: Order
    mode: Literal["adaptive", "pinned"]
    configured_order: Order
    ready: bool
    cause: str | None
    tag: int | None
    classes: tuple[ClassStatus, ...]
    signatures: str
    shedding: str
    members: tuple[MemberStatus, ...]
    dropped: Mapping[str, int]
    changes: Mapping[Cause, int]
    decisions: tuple[DecisionStatus, ...]


@dataclass(frozen=True)
class SwitchStatus:
    connected: bool = False
    rules: int = 0
    rules_sent: int = 0
    dropped: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """By port and cause."""


@dataclass(frozen=True)
class Status:
    chains: Mapping[str, ChainStatus]
    members: Mapping[str, MemberStatus]
    switches: Mapping[str, SwitchStatus]
    sflow: Mapping[str, int]


def take_status(
    topology: Topology,
    governors: Mapping[str, Governor],
    sessions: Mapping[str, Session],
    collector: Collector | None,
    epoch_s: float,
) -> Status:
    """`epoch_s` is the time of day at which the loop's clock read zero."""
    switches = {name: _switch(sessions.get(name)) for name in topology.switches}
    members = {
        function.name: _member(function, sessions.get(name))
        for name in topology.switches
        for function in topology.functions_on(name)
    }
    chains = {}
    for name, governor in governors.items():
        switch = governor.chain.outside.switch
        own = tuple(members[function] for function in governor.chain.functions)
        chains[name] = _chain(governor, sessions.get(switch), own, switches[switch], collector, epoch_s)
    return Status(chains, members, switches, dict(collector.counts) if collector else {})


def _switch(session: Session | None) -> SwitchStatus:
    if session is None:
        return SwitchStatus()
    reconciler, ports = session.reconciler, session.ports.by_number
    dropped = {
        (str(ports[number].id), purpose.name.lower()): packets
        for (number, purpose), packets in reconciler.drops.items()
        if number in ports
    }
    return SwitchStatus(True, reconciler.rule_count, reconciler.rules_sent, dropped)


def _member(function: Function, session: Session | None) -> MemberStatus:
    names = function.instance.name, function.name, function.kind
    if session is None:
        return MemberStatus(*names, "unknown", f"switch {function.instance.outside.switch} is not connected")
    member = session.members[function.name]
    seen = member.observation
    costs, utilisation = seen.capacity.costs, seen.utilisation
    load = Load(
        offered_pps=round(seen.offered_pps),
        verdict_drops_pps=round(seen.dropped_pps),
        overload_drops_pps=round(seen.lost_pps),
        overloaded=seen.overloaded,
        delay_s=round(seen.delay_s, 5),
        capacity_pps=round(1 / costs.pass_s) if costs else None,
        utilisation=None if utilisation is None else round(utilisation, 3),
    )
    return MemberStatus(*names, member.admission.state, member.cause, member.service, load)


def _chain(
    governor: Governor,
    session: Session | None,
    members: tuple[MemberStatus, ...],
    switch: SwitchStatus,
    collector: Collector | None,
    epoch_s: float,
) -> ChainStatus:
    chain = governor.chain
    causes = [f"{member.name}: {member.cause}" for member in members if member.state is not State.ADMITTED]
    causes = causes + session.obstacles(chain) if session else [f"switch {chain.outside.switch} is not connected"]
    signatures = _signatures(governor, session, collector)
    shedding = signatures
    if not chain.shed:
        shedding = "off: the config says shed: false"
    elif session and not session.strategy.has_meters:
        shedding = f"off: switch {chain.outside.switch} has no meters that count packets"
    return ChainStatus(
        name=chain.name,
        order=governor.order,
        mode="pinned" if governor.pinned else "adaptive",
        configured_order=chain.functions,
        ready=not causes,
        cause="; ".join(causes) or None,
        tag=session.labels[chain.name].tag if session and chain.untagged else None,
        classes=tuple(_classes(chain, session)) if session else (),
        signatures=signatures,
        shedding=shedding,
        members=members,
        dropped={
            cause: sum(switch.dropped.get((str(edge.id), cause), 0) for edge in chain.ports)
            for cause in (purpose.name.lower() for purpose in DROP_PURPOSES)
            if cause != "stray"
        },
        changes=dict(governor.journal.counts),
        decisions=tuple(_decision(decision, epoch_s) for decision in governor.journal.decisions),
    )


def _signatures(governor: Governor, session: Session | None, collector: Collector | None) -> str:
    if collector is None or not governor.chain.max_classes:
        return f"off: the config has {'max_classes: 0' if collector else 'no sflow section'}"
    if governor.pinned:
        return "off: the order is pinned"
    if session is None or not collector.knows_ports(session):
        return "waiting: the switch has not sent sFlow counter records for its ports"
    return "on"


def _classes(chain: Chain, session: Session) -> Iterator[ClassStatus]:
    plan = session.plan.chains[chain.name]
    planned = {each.signature for each in plan.classes}
    for each in session.strategy.books[chain.name].classes:
        if each.signature in planned:
            parts = sorted(each.route, key=lambda part: -part[1])
            limit_pps = each.limit_pps if (chain.name, each.signature) in session.plan.meters else None
            yield ClassStatus(
                name=str(each.signature),
                order=parts[0][0],
                cause=class_seen(each),
                rate_pps=round(each.steady_pps),
                split=tuple(SplitStatus(order, buckets / BUCKETS) for order, buckets in parts if len(parts) > 1),
                limit_pps=round(limit_pps) if limit_pps else None,
                shed_pps=round(max(0.0, each.steady_pps - limit_pps)) if limit_pps else 0,
            )
    if plan.hold_fragments:
        holders = [name for name in chain.functions if not session.members[name].prober.keeps_fragment_labels]
        yield ClassStatus("fragments", chain.functions, f"{', '.join(holders)} may reassemble them under one label")


def _decision(decision: Decision, epoch_s: float) -> DecisionStatus:
    expected, measured = (gain and round(gain, 3) for gain in (decision.expected_gain, decision.measured_gain))
    time = datetime.fromtimestamp(round(epoch_s + decision.time_s, 3), UTC)
    return DecisionStatus(
        time,
        decision.cause,
        decision.change,
        decision.seen,
        expected,
        measured,
        decision.loads_before_pps,
        decision.loads_after_pps,
    )
