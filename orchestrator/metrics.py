"""Prometheus metrics, read from one snapshot. Labels come from the config alone, so no attack can add a series."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from chains.admission import State
from chains.plan import Service
from orchestrator.report import Summary
from orchestrator.sflow.collector import SFLOW_COUNTS
from orchestrator.status import ChainStatus, MemberStatus, Status

_CHAIN_GAUGES: dict[str, tuple[str, Callable[[ChainStatus], float]]] = {
    "ready": ("Whether the chain is installed and all of its members are admitted.", lambda chain: chain.ready),
    "pinned": ("Whether an operator has pinned the order.", lambda chain: chain.mode == "pinned"),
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

_AGENT_GAUGES: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
    "busy_ratio": ("Use of the CPU that would run out first.", lambda report: report.busy),
    "busiest_core_ratio": ("Use of the host's busiest core.", lambda report: max(report.cores, default=None)),
    "process_cpu_cores": ("CPU used by the IDS.", lambda report: sum(each.cpu_cores for each in report.processes)),
    "memory_ratio": ("Use of the host's memory.", lambda report: report.memory_share),
    "nic_drops_per_second": ("Frames that the two ports dropped.", lambda report: report.nic_drops_pps),
    "verdict_drops_per_second": ("Dropped by rules, by its own count.", lambda report: report.verdict_drops_pps),
    "overload_drops_per_second": ("Lost to overload, by its own count.", lambda report: report.overload_drops_pps),
    "alerts_per_second": ("Alerts that the IDS logs.", lambda report: report.alerts_per_s),
}


class StatusCollector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        yield from _chains(status)
        for name, (text, read) in _MEMBER_GAUGES.items():
            family = GaugeMetricFamily(f"rechain_member_{name}", text, labels=["function", "member"])
            for member in status.members.values():
                if (value := read(member)) is not None:
                    family.add_metric([member.function, member.name], value)
            yield family
        yield from _agents(status)
        yield from _blocks(status)
        yield from _switches(status)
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


def _agents(status: Status) -> Iterator[Metric]:
    for name, (text, read) in _AGENT_GAUGES.items():
        family = GaugeMetricFamily(f"rechain_agent_{name}", text, labels=["function", "member"])
        for member in status.members.values():
            if member.agent and not member.agent.silent and (value := read(member.agent.report)) is not None:
                family.add_metric([member.function, member.name], value)
        yield family


def _blocks(status: Status) -> Iterator[Metric]:
    blocks = GaugeMetricFamily("rechain_blocks", "Blocks in force.", labels=["origin"])
    automatic = sum(block.function is not None for block in status.blocks)
    blocks.add_metric(["alert"], automatic)
    blocks.add_metric(["operator"], len(status.blocks) - automatic)
    responses = CounterMetricFamily(
        "rechain_responses", "Alerts of the rules to respond to.", labels=["function", "outcome"]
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
    for name, switch in status.switches.items():
        connected.add_metric([name], switch.connected)
        rules.add_metric([name], switch.rules)
        sent.add_metric([name], switch.rules_sent)
        for (port, cause), frames in switch.dropped.items():
            dropped.add_metric([name, port, cause], frames)
    yield from (connected, rules, sent, dropped)


def metrics_registry(status: Callable[[], Status]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(StatusCollector(status))
    ProcessCollector(namespace="rechain", registry=registry)
    return registry
