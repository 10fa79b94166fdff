"""Prometheus metrics, read from one snapshot. Labels come from the config alone, so no attack can add a series."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from chains.admission import State
from chains.plan import Service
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
    "overloaded": ("Whether the member has a standing queue or loses heartbeats.", lambda each: each.load.overloaded),
    "offered_packets_per_second": ("Load offered, both directions.", lambda member: member.load.offered_pps),
    "verdict_drops_per_second": ("Packets dropped by the member's rules.", lambda each: each.load.verdict_drops_pps),
    "overload_drops_per_second": ("Packets lost to overload.", lambda member: member.load.overload_drops_pps),
    "delay_seconds": ("Time that heartbeats spend in the member.", lambda member: member.load.delay_s),
    "capacity_packets_per_second": ("Learned rate at which it can pass packets.", lambda each: each.load.capacity_pps),
    "utilisation_ratio": ("Offered load over learned capacity.", lambda member: member.load.utilisation),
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
