"""Prometheus metrics, read from one snapshot. Labels come from the config alone, so no attack can add a series."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from itertools import product

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from chains.admission import State
from chains.headers import PROTOCOLS
from chains.plan import Service
from chains.rules import DROP_PURPOSES
from orchestrator.report import Summary
from orchestrator.sflow.collector import SFLOW_COUNTS
from orchestrator.status import ChainStatus, Load, MemberStatus, Status
from orchestrator.witness import DELAY_BOUNDS_S

_VERSION = version("rechain")
_PROTOCOLS: dict[int | None, str] = {
    PROTOCOLS[name]: name.removesuffix("v6") for name in ("tcp", "udp", "icmp", "icmpv6")
}

_CHAIN_GAUGES: dict[str, tuple[str, Callable[[ChainStatus], float]]] = {
    "ready": ("Whether the chain is installed and all of its members are admitted.", lambda chain: chain.ready),
    "pinned": ("Whether an operator has pinned the order.", lambda chain: chain.mode == "pinned"),
    "observing": ("Whether the chain only observes.", lambda chain: chain.mode == "observe"),
    "classes": ("Classes with an order of their own.", lambda chain: len(chain.classes)),
    "shed_packets_per_second": (
        "Packets dropped by meters.",
        lambda chain: sum(each.shed_pps for each in chain.classes),
    ),
}

_MEMBER_GAUGES: dict[str, tuple[str, Callable[[MemberStatus], float | None]]] = {
    "admitted": ("Whether probes have proved the member.", lambda member: member.state is State.ADMITTED),
    "bypassed": ("Whether traffic goes around the member.", lambda member: member.service is Service.BYPASS),
    "drained": ("Whether an operator has taken the member out.", lambda member: member.drained),
    "parked": ("Whether the load does not need the member.", lambda member: member.parked),
    "migrated_connections": ("Connections that it has in the bulk lane.", lambda member: member.migrations),
    "share_ratio": ("The member's part of its function's traffic.", lambda member: member.share),
    "agent_up": ("Whether its agent is reporting.", lambda member: not member.agent.silent if member.agent else None),
    "overloaded": ("Whether the member has a standing queue or loses heartbeats.", lambda each: each.load.overloaded),
    "offered_packets_per_second": ("Load offered, both directions.", lambda member: member.load.offered_pps),
    "verdict_drops_per_second": ("Packets dropped by the member's rules.", lambda each: each.load.verdict_drops_pps),
    "overload_drops_per_second": ("Packets lost to overload.", lambda member: member.load.overload_drops_pps),
    "delay_seconds": ("Time that heartbeats spend in the member.", lambda member: member.load.delay_s),
    "capacity_packets_per_second": ("Learned rate at which it can pass packets.", lambda each: each.load.capacity_pps),
    "utilisation_ratio": ("Offered load over learned capacity.", lambda member: member.load.utilisation),
}

_LINK_GAUGES: dict[str, tuple[str, Callable[[Load], float | None]]] = {
    "packets_per_second": ("What one end sends.", lambda load: load.offered_pps),
    "overloaded": ("Whether that direction queues or loses heartbeats.", lambda load: load.overloaded),
    "utilisation_ratio": ("Load over learned capacity, or else over the port's speed.", lambda load: load.utilisation),
}

_AGENT_GAUGES: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
    "busy_ratio": ("Use of the CPU that would run out first.", lambda report: report.busy),
    "busiest_core_ratio": ("Use of the host's busiest core.", lambda report: max(report.cores, default=None)),
    "process_cpu_cores": ("CPU used by the IDS.", lambda report: sum(each.cpu_cores for each in report.processes)),
    "memory_ratio": ("Use of the host's memory.", lambda report: report.memory_share),
    "nic_drops_per_second": ("Frames that the two ports dropped.", lambda report: report.nic_drops_pps),
    "verdict_drops_per_second": ("Dropped by rules, by its own count.", lambda report: report.verdict_drops_pps),
    "overload_drops_per_second": ("Lost to overload, by its own count.", lambda report: report.overload_drops_pps),
    "alerts_per_second": ("Alerts that the IDS logs.", lambda report: report.alerts_per_s),
    "power_watts": ("Drawn by the CPU packages, by RAPL.", lambda report: report.power_w),
    "cpu_frequency_hertz": ("The cap that the agent has set.", lambda report: report.frequency_hz),
}


class StatusCollector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        if status.daemon.role == "standby":  # It knows nothing of the network, which is no cause for alarm.
            yield from _daemon(status)
            return
        yield from _chains(status)
        for name, (text, read) in _MEMBER_GAUGES.items():
            family = GaugeMetricFamily(f"rechain_member_{name}", text, labels=["function", "member"])
            for member in status.members.values():
                if (value := read(member)) is not None:
                    family.add_metric([member.function, member.name], value)
            yield family
        yield from _functions(status)
        yield from _classes(status)
        yield from _daemon(status)
        yield from _agents(status)
        yield from _blocks(status)
        yield from _switches(status)
        yield from _links(status)
        for name, count in status.sflow.items():
            yield CounterMetricFamily(f"rechain_sflow_{name}", SFLOW_COUNTS[name], value=count)


def _chains(status: Status) -> Iterator[Metric]:
    for name, (text, read) in _CHAIN_GAUGES.items():
        family = GaugeMetricFamily(f"rechain_chain_{name}", text, labels=["chain"])
        for chain in status.chains.values():
            family.add_metric([chain.name], read(chain))
        yield family
    positions = GaugeMetricFamily(
        "rechain_function_position", "The function's place in the order, from 1.", labels=["chain", "function"]
    )
    decisions = CounterMetricFamily("rechain_decisions", "Changes of plan.", labels=["chain", "cause"])
    for chain in status.chains.values():
        for position, function in enumerate(chain.order, 1):
            positions.add_metric([chain.name, function], position)
        for cause, changes in chain.changes.items():
            decisions.add_metric([chain.name, cause], changes)
    yield from (positions, decisions)


def _functions(status: Status) -> Iterator[Metric]:
    family = GaugeMetricFamily(
        "rechain_function_service", "What happens to its traffic.", labels=["function", "service"]
    )
    for function, service in product(status.functions.values(), Service):
        if function.service:
            family.add_metric([function.name, service], function.service is service)
    cutoffs = GaugeMetricFamily("rechain_function_cutoff_bytes", "Where connections migrate.", labels=["function"])
    for function in status.functions.values():
        if function.cutoff_bytes:
            cutoffs.add_metric([function.name], function.cutoff_bytes)
    yield from (family, cutoffs)


def _classes(status: Status) -> Iterator[Metric]:
    """Summed by first function and protocol. A series for each signature would let an attacker make them."""
    labels = ["chain", "function", "protocol"]
    rates = GaugeMetricFamily("rechain_class_packets_per_second", "Floods with an order of their own.", labels=labels)
    shed = GaugeMetricFamily("rechain_class_shed_packets_per_second", "The part that meters drop.", labels=labels)
    for chain in status.chains.values():
        for function, protocol in product(chain.configured_order, dict.fromkeys([*_PROTOCOLS.values(), "other"])):
            own = [
                each
                for each in chain.classes
                if (each.order[0], _PROTOCOLS.get(each.protocol, "other")) == (function, protocol)
            ]
            rates.add_metric([chain.name, function, protocol], sum(each.rate_pps or 0 for each in own))
            shed.add_metric([chain.name, function, protocol], sum(each.shed_pps for each in own))
    yield from (rates, shed)


def _daemon(status: Status) -> Iterator[Metric]:
    daemon, reloads = (
        status.daemon,
        CounterMetricFamily("rechain_reloads", "Reloads of the config.", labels=["outcome"]),
    )
    for outcome, count in daemon.reloads.items():
        reloads.add_metric([outcome], count)
    yield reloads
    yield GaugeMetricFamily(
        "rechain_last_reload_successful", "0 if it was refused.", value=daemon.reload_problem is None
    )
    yield GaugeMetricFamily(
        "rechain_loop_lag_seconds", "The control loop's worst delay in 15 s.", value=daemon.loop_lag_s
    )
    yield CounterMetricFamily("rechain_lost_records", "Decisions that could not be stored.", value=daemon.lost_records)
    yield GaugeMetricFamily("rechain_standing_by", "Whether another daemon leads.", value=daemon.role == "standby")
    yield GaugeMetricFamily("rechain_problems", "With the store or with etcd.", value=len(daemon.problems))
    yield InfoMetricFamily("rechain_build", "The running version.", value={"version": _VERSION})


def _agents(status: Status) -> Iterator[Metric]:
    for name, (text, read) in _AGENT_GAUGES.items():
        family = GaugeMetricFamily(f"rechain_agent_{name}", text, labels=["function", "member"])
        for member in status.members.values():
            if member.agent and not member.agent.silent and (value := read(member.agent.report)) is not None:
                family.add_metric([member.function, member.name], value)
        yield family
    delays = HistogramMetricFamily(
        "rechain_detection_delay_seconds", "From packet to alert, for a sample.", labels=["function", "member"]
    )
    for name, (counts, total_s) in status.detection_delays.items():
        buckets = list(zip(map(floatToGoString, DELAY_BOUNDS_S), counts, strict=True))
        delays.add_metric([status.members[name].function, name], buckets, total_s)
    yield delays


def _blocks(status: Status) -> Iterator[Metric]:
    blocks = GaugeMetricFamily("rechain_blocks", "Blocks in force.", labels=["origin"])
    automatic = sum(block.function is not None for block in status.blocks)
    blocks.add_metric(["alert"], automatic)
    blocks.add_metric(["operator"], len(status.blocks) - automatic)
    responses = CounterMetricFamily(
        "rechain_responses", "Connections that a rule to respond to fired on.", labels=["function", "outcome"]
    )
    for labels, alerts in status.responses.items():
        responses.add_metric(labels, alerts)
    yield from (blocks, responses)


def _switches(status: Status) -> Iterator[Metric]:
    connected = GaugeMetricFamily("rechain_switch_connected", "Whether the switch is connected.", labels=["switch"])
    rules = GaugeMetricFamily("rechain_switch_rules", "Rules that rechain keeps in the switch.", labels=["switch"])
    sent = CounterMetricFamily("rechain_switch_rule_changes", "Rules added, replaced or deleted.", labels=["switch"])
    dropped = CounterMetricFamily(
        "rechain_switch_dropped_frames", "Frames that the switch dropped.", labels=["switch", "port", "cause"]
    )
    drifted = CounterMetricFamily("rechain_switch_drifted_rules", "Changed by someone else.", labels=["switch"])
    for name, switch in status.switches.items():
        drifted.add_metric([name], switch.drifted_rules)
        connected.add_metric([name], switch.connected)
        rules.add_metric([name], switch.rules)
        sent.add_metric([name], switch.rules_sent)
        for port, purpose in product(switch.ports, DROP_PURPOSES):
            if port.used_as:
                cause = purpose.name.lower()
                dropped.add_metric([name, port.used_as.partition(":")[2], cause], port.dropped.get(cause, 0))
    yield from (connected, rules, sent, dropped, drifted)


def _links(status: Status) -> Iterator[Metric]:
    up = GaugeMetricFamily("rechain_link_up", "Whether probes have verified the link.", labels=["link"])
    for link in status.links.values():
        up.add_metric([link.name], link.state is State.ADMITTED)
    yield up
    for name, (text, read) in _LINK_GAUGES.items():
        family = GaugeMetricFamily(f"rechain_link_{name}", text, labels=["link", "sender"])
        for link in status.links.values():
            for end, load in zip(link.ends, link.loads, strict=True):
                if (value := read(load)) is not None:
                    family.add_metric([link.name, end], value)
        yield family


def metrics_registry(status: Callable[[], Status]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(StatusCollector(status))
    ProcessCollector(namespace="rechain", registry=registry)
    return registry
