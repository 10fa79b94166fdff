"""Copy the live state into a `Status`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from chains.decisions import class_seen
from chains.estimate import Observation
from chains.governor import Governor
from chains.model import Chain, Direction, Function, Instance, Link, Switch, Topology
from chains.plan import Service
from chains.pools import SHARES
from chains.rules import DROP_PURPOSES
from chains.streams import BUCKETS
from orchestrator.attachment import Attachment
from orchestrator.blocks import OUTCOMES
from orchestrator.causes import why_fixed
from orchestrator.config.values import LAST_PORT
from orchestrator.fabrics import Fabrics
from orchestrator.kinds import KINDS
from orchestrator.memory import Memory
from orchestrator.obstacles import obstacles
from orchestrator.report import printable
from orchestrator.session import Session
from orchestrator.sflow.collector import Collector
from orchestrator.status import (
    AgentStatus,
    ChainStatus,
    ClassStatus,
    DaemonStatus,
    FunctionStatus,
    LinkStatus,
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
    fabrics: Fabrics,
    collector: Collector | None,
    daemon: DaemonStatus,
    now_s: float,
) -> Status:
    sessions = fabrics.sessions
    switches = {
        name: _switch(each, fabrics.attachments.get(name), sessions.get(name))
        for name, each in topology.switches.items()
    }
    functions, members = {}, dict[str, MemberStatus]()
    for function in topology.used_functions:
        session = sessions.get(function.instances[0].outside.switch)
        functions[function.name] = _function(function, topology, session)
        members |= {each.name: _member(function, each, session, fabrics, memory, now_s) for each in function.instances}
    links = {link.name: _link(link, sessions.get(link.outside.switch), fabrics) for link in topology.links}
    chains = {}
    for name, governor in memory.governors.items():
        own = tuple(members[each] for function in governor.chain.functions for each in functions[function].instances)
        chain = governor.chain
        session = sessions.get(chain.outside.switch)
        causes = list(obstacles(session, chain) if session else _absences(fabrics, topology.switches_of(chain)))
        edges = [each for port in chain.ports for each in switches[port.switch].ports if each.used_as == str(port)]
        chains[name] = _chain(governor, session, causes, own, edges, collector, memory)
    responding = (name for name, function in topology.functions.items() if function.response)
    responses = {(name, outcome): memory.blocks.outcomes[name, outcome] for name in responding for outcome in OUTCOMES}
    plans = {name: session.plan for name, session in sessions.items()}
    sflow = dict(collector.counts) if collector else {}
    delays = {
        name: each.delays
        for name, each in memory.witnesses.items()
        if name in members and KINDS[members[name].kind].raises_alerts
    }
    migrations = tuple(each for session in fabrics for each in session.tables.migrated.in_force)
    return Status(
        *(topology, plans, daemon, functions, chains, members, switches, links, sflow),
        *(tuple(memory.blocks), responses, migrations, delays),
    )


def _absences(fabrics: Fabrics, switches: Iterable[str]) -> list[str]:
    return [f"switch {name} {fabrics.held_off.get(name, 'is not connected')}" for name in fabrics.missing(switches)]


def _link(link: Link, session: Session | None, fabrics: Fabrics) -> LinkStatus:
    absent = "; ".join(_absences(fabrics, (port.switch for port in link.ports)))
    status = LinkStatus(link.name, (str(link.outside), str(link.inside)), link.encrypted, cause=absent)
    if session is None:
        return status
    cable = session.lineup.cables[link]
    return replace(
        status,
        state="unknown" if absent and not cable.finding else cable.admission.state,
        cause=cable.cause if cable.finding else absent or cable.cause,
        in_use=not session.plan.transit.starts.isdisjoint(link.ports),
        loads=(_load(cable.ways[Direction.INBOUND]), _load(cable.ways[Direction.OUTBOUND])),
    )


def _switch(switch: Switch, attachment: Attachment | None, session: Session | None) -> SwitchStatus:
    if attachment is None or attachment.away:
        return SwitchStatus(switch.name, f"{switch.dpid:016x}")
    reconciler = attachment.reconciler
    used = (
        {number: f"{switch.name}:{name}" for name, number in session.ports.numbers[switch.name].items()}
        if session
        else {}
    )
    dropped: dict[int, dict[str, int]] = {}
    for (number, purpose), packets in reconciler.drops.items():
        dropped.setdefault(number, {})[purpose.name.lower()] = packets
    ports = tuple(
        PortStatus(number, printable(name), up, used.get(number), dropped.get(number, {}))
        for number, (name, up, _) in sorted(attachment.switch.ports.items())
        if number <= LAST_PORT
    )
    return SwitchStatus(
        *(switch.name, f"{switch.dpid:016x}", True, attachment.switch.connection.host, reconciler.problem),
        *(reconciler.rule_count, reconciler.rules_sent, attachment.meters.count > 0, ports),
        *(attachment.table_size, tuple(attachment.limits), reconciler.drifted),
    )


def _function(function: Function, topology: Topology, session: Session | None) -> FunctionStatus:
    chains = tuple(chain.name for chain in topology.chains_through(function.name))
    status = FunctionStatus(
        function.name, function.kind, function.on_failure, chains, tuple(each.name for each in function.instances)
    )
    if session is None:
        return status
    pool = session.pools[function.name]
    if function.parking:
        status = replace(status, parking=f"off: {cause}" if (cause := pool.staffing.obstacle) else "on")
    cutoff_bytes = pool.staffing.migrator.cutoff_bytes if function.bulk_lane else None
    return replace(status, service=pool.plan.service, load=_load(pool.observation), cutoff_bytes=cutoff_bytes)


def _member(
    function: Function, instance: Instance, session: Session | None, fabrics: Fabrics, memory: Memory, now_s: float
) -> MemberStatus:
    name, witness, agent = instance.name, memory.witnesses.get(instance.name), None
    if witness and witness.summary:
        agent = AgentStatus(witness.silent(now_s), round(now_s - witness.heard_s, 3), witness.summary)
    cause = "; ".join(_absences(fabrics, (port.switch for port in instance.ports)))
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
        lane=instance.lane,
    )
    if session is None:
        return status
    pool = session.pools[function.name]
    member, working = pool.members[name], pool.shares[name] or name in pool.staffing.migrator.takers
    return replace(
        status,
        state="unknown" if cause else member.admission.state,
        cause=cause or pool.cause(name),
        service="idle" if pool.plan.service is Service.SERVE and not working else pool.plan.service,
        share=pool.shares[name] / SHARES,
        safe_to_stop=status.drained
        and not pool.shares[name]
        and not any(each.reconciler.problem or each.away for each in session.attachments.values())
        and member.is_empty(now_s),
        tracking=member.tracker.tracking,
        load=_load(member.observation),
        migrations=sum(each.instance == name for each in session.tables.migrated.in_force),
        parked=name in pool.staffing.parked,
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
    causes: Sequence[str],
    members: tuple[MemberStatus, ...],
    edges: Sequence[PortStatus],
    collector: Collector | None,
    memory: Memory,
) -> ChainStatus:
    chain = governor.chain
    pin_end_s = memory.pins_end_s.get(chain.name)
    fixed = session is not None and session.fits[chain.name].fixed
    reported = any(member.agent and not member.agent.silent for member in members)
    signatures = _signatures(governor, session, collector, reported=reported)
    shedding = signatures
    if governor.observing:
        shedding = "off: the chain only observes"
    elif not chain.shed:
        shedding = "off: the config says shed: false"
    elif session and not session.fits[chain.name].has_meters:
        shedding = f"off: switch {chain.outside.switch} has no meters that count packets"
    return ChainStatus(
        name=chain.name,
        order=chain.functions if fixed else governor.order,
        mode="pinned" if governor.pinned else "observe" if governor.observing else "adaptive",
        pin_expires=datetime.fromtimestamp(round(pin_end_s, 3), UTC) if pin_end_s else None,
        configured_order=chain.functions,
        ready=not causes,
        cause="; ".join(causes) or None,
        tag=session.lineup.labels[chain.name].tag if session and chain.untagged and not chain.by_port else None,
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
        steering=chain.steering,
        reorder_gap_s=round(gap_s, 4) if session and (gap_s := session.changeovers.gap_s(chain.name)) else None,
    )


def _signatures(governor: Governor, session: Session | None, collector: Collector | None, *, reported: bool) -> str:
    if not governor.chain.max_classes:
        return "off: the config has max_classes: 0"
    if governor.pinned:
        return "off: the order is pinned"
    chain = governor.chain
    if session and session.fits[chain.name].fixed:
        return f"off: the order is fixed: {why_fixed(session.lineup.reassemblers(chain))}"
    if chain.by_port:
        return "off: with steering: port a chain has one order"
    silent = (
        collector.silent_switches(session, session.needed_switches(chain))
        if collector and session
        else [chain.outside.switch]
    )
    if session and (stopped := session.measurer.samples_stopped) and not reported:
        return f"waiting: sFlow from switch {stopped} has stopped, so classes stay and no new one is found"
    if not silent and not (session and session.measurer.samples_stopped):
        return "on"
    if reported:
        return "on: from agents' reports, since there is no sFlow"
    if collector is None:
        return "off: the config has no sflow section, and no agent reports"
    return f"waiting: switch {silent[0]} has not sent sFlow counter records for its ports"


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
    holders = session.lineup.reassemblers(chain)
    if chain.by_port and holders and not session.fits[chain.name].fixed:
        cause = f"{', '.join(holders)} may hold some back, so they are dropped there for a minute after a reorder"
        yield ClassStatus("fragments", plan.order, cause)
    elif plan.hold_fragments:
        cause = f"{', '.join(holders)} may reassemble them under one label"
        yield ClassStatus("fragments", chain.functions, cause if holders else "an IDS needs them all on one VLAN id")
