"""Copy the live state into a `Status`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from chains.decisions import class_seen
from chains.estimate import Observation
from chains.governor import Governor
from chains.model import Chain, Function, Instance, Switch, Topology
from chains.plan import Service
from chains.pools import SHARES
from chains.rules import DROP_PURPOSES
from chains.streams import BUCKETS
from orchestrator.blocks import OUTCOMES
from orchestrator.config.values import LAST_PORT
from orchestrator.memory import Memory
from orchestrator.report import printable
from orchestrator.session import Session
from orchestrator.sflow.collector import Collector
from orchestrator.status import (
    AgentStatus,
    ChainStatus,
    ClassStatus,
    DaemonStatus,
    FunctionStatus,
    Load,
    MemberStatus,
    PortStatus,
    SplitStatus,
    Status,
    SwitchStatus,
)


def take_status(
    topology: Topology,
    memory: Memory,
    sessions: Mapping[str, Session],
    collector: Collector | None,
    daemon: DaemonStatus,
    now_s: float,
) -> Status:
    switches = {name: _switch(each, sessions.get(name)) for name, each in topology.switches.items()}
    functions = {
        function.name: _function(function, topology, sessions.get(name))
        for name in topology.switches
        for function in topology.functions_on(name)
    }
    members = {
        instance.name: _member(function, instance, sessions.get(name), memory, now_s)
        for name in topology.switches
        for function in topology.functions_on(name)
        for instance in function.instances
    }
    chains = {}
    for name, governor in memory.governors.items():
        own = tuple(members[each] for function in governor.chain.functions for each in functions[function].instances)
        switch = governor.chain.outside.switch
        chains[name] = _chain(governor, sessions.get(switch), own, switches[switch], collector, memory)
    responding = (name for name, function in topology.functions.items() if function.response)
    responses = {(name, outcome): memory.blocks.outcomes[name, outcome] for name in responding for outcome in OUTCOMES}
    plans = {name: session.plan for name, session in sessions.items()}
    sflow = dict(collector.counts) if collector else {}
    return Status(topology, plans, daemon, functions, chains, members, switches, sflow, tuple(memory.blocks), responses)


def _switch(switch: Switch, session: Session | None) -> SwitchStatus:
    if session is None:
        return SwitchStatus(switch.name, f"{switch.dpid:016x}")
    reconciler, used = session.reconciler, session.ports.by_number
    dropped: dict[int, dict[str, int]] = {}
    for (number, purpose), packets in reconciler.drops.items():
        dropped.setdefault(number, {})[purpose.name.lower()] = packets
    ports = tuple(
        PortStatus(number, printable(name), up, str(used[number]) if number in used else None, dropped.get(number, {}))
        for number, (name, up) in sorted(session.switch.ports.items())
        if number <= LAST_PORT
    )
    return SwitchStatus(
        *(switch.name, f"{switch.dpid:016x}", True, session.switch.connection.host, reconciler.problem),
        *(reconciler.rule_count, reconciler.rules_sent, session.strategy.has_meters, ports),
    )


def _function(function: Function, topology: Topology, session: Session | None) -> FunctionStatus:
    chains = tuple(chain.name for chain in topology.chains_through(function.name))
    status = FunctionStatus(
        function.name, function.kind, function.on_failure, chains, tuple(each.name for each in function.instances)
    )
    pool = session.pools[function.name] if session else None
    return replace(status, service=pool.plan.service, load=_load(pool.observation)) if pool else status


def _member(
    function: Function, instance: Instance, session: Session | None, memory: Memory, now_s: float
) -> MemberStatus:
    name, witness, agent = instance.name, memory.witnesses.get(instance.name), None
    if witness and witness.summary:
        agent = AgentStatus(witness.silent(now_s), round(now_s - witness.heard_s, 3), witness.summary)
    cause = f"switch {instance.outside.switch} is not connected"
    status = MemberStatus(
        name,
        function.name,
        function.kind,
        "unknown",
        cause,
        instance.weight,
        instance.standby,
        name in memory.drained,
        agent,
    )
    if session is None:
        return status
    pool = session.pools[function.name]
    member = pool.members[name]
    return replace(
        status,
        state=member.admission.state,
        cause=pool.cause(name),
        service="idle" if pool.plan.service is Service.SERVE and not pool.shares[name] else pool.plan.service,
        share=pool.shares[name] / SHARES,
        safe_to_stop=status.drained
        and not pool.shares[name]
        and not session.reconciler.problem
        and member.is_empty(now_s),
        tracking=member.tracker.tracking,
        load=_load(member.observation),
    )


def _load(seen: Observation) -> Load:
    costs, utilisation = seen.capacity.costs, seen.utilisation
    return Load(
        offered_pps=round(seen.offered_pps),
        verdict_drops_pps=round(seen.dropped_pps),
        overload_drops_pps=round(seen.lost_pps),
        overloaded=seen.overloaded,
        delay_s=round(seen.delay_s, 5),
        capacity_pps=round(1 / costs.pass_s) if costs else None,
        utilisation=None if utilisation is None else round(utilisation, 3),
    )


def _chain(
    governor: Governor,
    session: Session | None,
    members: tuple[MemberStatus, ...],
    switch: SwitchStatus,
    collector: Collector | None,
    memory: Memory,
) -> ChainStatus:
    chain = governor.chain
    edges = [port for port in switch.ports if port.used_as in (str(chain.outside), str(chain.inside))]
    pin_end_s = memory.pins_end_s.get(chain.name)
    causes = session.obstacles(chain) if session else [f"switch {chain.outside.switch} is not connected"]
    reported = any(member.agent and not member.agent.silent for member in members)
    signatures = _signatures(governor, session, collector, reported=reported)
    shedding = signatures
    if governor.observing:
        shedding = "off: the chain only observes"
    elif not chain.shed:
        shedding = "off: the config says shed: false"
    elif session and not session.strategy.has_meters:
        shedding = f"off: switch {chain.outside.switch} has no meters that count packets"
    return ChainStatus(
        name=chain.name,
        order=governor.order,
        mode="pinned" if governor.pinned else "observe" if governor.observing else "adaptive",
        pin_expires=datetime.fromtimestamp(round(pin_end_s, 3), UTC) if pin_end_s else None,
        configured_order=chain.functions,
        ready=not causes,
        cause="; ".join(causes) or None,
        tag=session.lineup.labels[chain.name].tag if session and chain.untagged else None,
        classes=tuple(_classes(chain, session)) if session else (),
        signatures=signatures,
        shedding=shedding,
        members=members,
        dropped={
            cause: sum(edge.dropped.get(cause, 0) for edge in edges)
            for cause in (purpose.name.lower() for purpose in DROP_PURPOSES)
            if cause != "stray"
        },
        changes=dict(governor.journal.counts),
        decisions=memory.history.of(governor.journal),
    )


def _signatures(governor: Governor, session: Session | None, collector: Collector | None, *, reported: bool) -> str:
    if not governor.chain.max_classes:
        return "off: the config has max_classes: 0"
    if governor.pinned:
        return "off: the order is pinned"
    if collector and session and collector.knows_ports(session):
        return "on"
    if reported:
        return "on: from agents' reports, since there is no sFlow"
    if collector is None:
        return "off: the config has no sflow section, and no agent reports"
    return "waiting: the switch has not sent sFlow counter records for its ports"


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
                protocol=each.signature.headers.protocol,
            )
    if plan.hold_fragments:
        holders = session.reassemblers(chain)
        cause = f"{', '.join(holders)} may reassemble them under one label"
        yield ClassStatus("fragments", chain.functions, cause if holders else "an IDS needs them all on one VLAN id")
