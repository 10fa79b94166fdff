"""Run one described packet through the compiled rules, and tell its stops."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, model_validator

from chains.blocks import Block, block_rules
from chains.compiler import compile_rules
from chains.headers import ARP, PORT_PROTOCOLS, PROTOCOLS, prefix_pattern, versions
from chains.labels import Tag, assign_labels
from chains.migration import Migration
from chains.migration_rules import migration_moulds, migration_rules
from chains.model import Headers, Order, Port, Prefix, Topology
from chains.orders import objection
from chains.paths import Trunk, find_paths
from chains.plan import ChainPlan, Plan, PoolPlan
from chains.rules import Purpose, Rule, owner_id
from chains.steering import class_owner
from chains.trace import Hop, Packet, ip_packet, member_wiring, trace
from chains.transit import plan_transit
from orchestrator import clock
from orchestrator.config import schema, values
from orchestrator.errors import NotPermitted

_DROPS: dict[int, str] = {
    Purpose.TAGGED: "it has a tag that no chain here lists, or two tags",
    Purpose.UNMATCHED: "no chain on this port takes it",
    Purpose.AMBIGUOUS_FRAGMENT: "it could belong to several chains, and none of them has all of their functions",
    Purpose.CLOSED: "its chain is closed",
    Purpose.BLOCKED: "it is blocked",
}


def _protocol(value: object) -> int | None:
    return None if values.text(str(value)).lower() == "arp" else values.protocol(str(value))


Host = Annotated[Prefix, PlainValidator(values.host, str)]
TransportPort = Annotated[int, Field(ge=1, le=65535)]


class Described(BaseModel):
    model_config = ConfigDict(extra="forbid")
    port: schema.Port | None = Field(None, description="The edge to enter at. Default: the first chain's outside.")
    protocol: Annotated[int | None, PlainValidator(_protocol, str)] = Field(
        PROTOCOLS["tcp"], json_schema_extra={"default": "tcp"}
    )
    src: Host | None = None
    dst: Host | None = None
    src_port: TransportPort | None = None
    dst_port: TransportPort | None = None
    vlan: list[Annotated[int, Field(ge=0, le=4095)]] = Field([], max_length=8, description="Tags that it arrives with.")
    fragment: bool = False

    @model_validator(mode="after")
    def _possible(self) -> Self:
        schema.one_version(self.src, self.dst)
        if (self.src_port or self.dst_port) and self.protocol not in PORT_PROTOCOLS:
            raise ValueError("ports need a protocol that has them: tcp, udp or sctp")
        return self

    def edge(self, topology: Topology) -> Port:
        edges = dict.fromkeys(edge for chain in topology.chains.values() for edge in chain.ports)
        if self.port and self.port not in edges:
            raise NotPermitted(f"{self.port} is not the edge of a chain; use one of {', '.join(map(str, edges))}")
        return self.port or next(iter(edges))

    @property
    def packet(self) -> Packet:
        headers = Headers(self.protocol, self.src, self.dst, self.src_port, self.dst_port)
        if self.protocol is None:
            packet = Packet({"eth_type": ARP, **prefix_pattern("arp_tpa", self.dst)})
        else:
            packet = ip_packet(headers, versions(headers)[0], fragment=self.fragment)
        return replace(packet, tags=tuple(Tag(vlan_id, 0) for vlan_id in self.vlan))


@dataclass(frozen=True)
class Stop:
    function: str
    instance: str
    port: str
    tags: str
    links: tuple[str, ...] = ()
    """Those crossed on the way there."""


@dataclass(frozen=True)
class Trace:
    enters: str
    chain: str | None
    stops: tuple[Stop, ...]
    leaves: str | None
    outcome: str

    def __str__(self) -> str:
        stops = (
            f"  {at}. {each.function} ({each.instance}) by {each.port}, {each.tags}{_over(each.links)}"
            for at, each in enumerate(self.stops, 1)
        )
        return "\n".join(
            [f"enters {f'chain {self.chain} ' if self.chain else ''}at {self.enters}", *stops, self.outcome]
        )


def plan_at_rest(topology: Topology, port: Port, order: Order | None) -> Plan:
    """With every member well, and `order` for each chain at the port that may take it."""
    chains = [chain for chain in topology.chains.values() if port in chain.ports]
    if order and all(objection(chain, order) for chain in chains):
        raise NotPermitted(f"--order: {objection(chains[0], order)}")
    topology = topology.fabric_of(port.switch)
    labels = assign_labels(topology, {})
    orders = {
        name: order if order and not objection(each, order) else each.functions
        for name, each in topology.chains.items()
    }
    transit = plan_transit(topology, labels, find_paths(topology, dict.fromkeys(topology.links, 1)), {})
    pools = {name: PoolPlan.at_full_strength(function) for name, function in topology.functions.items()}
    return Plan({name: ChainPlan(each, labels[name]) for name, each in orders.items()}, pools, transit=transit)


def trace_packet(
    topology: Topology,
    plan: Plan,
    described: Described,
    blocks: Collection[Block] = (),
    migrations: Collection[Migration] = (),
) -> Trace:
    port = described.edge(topology)
    topology = topology.fabric_of(port.switch)

    @cache
    def table(switch: str) -> list[Rule]:
        moulds = migration_moulds(topology, plan, switch)
        migrated = [rule for each in migrations for rule in migration_rules(moulds, plan, each)]
        return compile_rules(topology, plan, switch) + block_rules(topology, switch, blocks, clock.now_s()) + migrated

    *hops, last = trace(topology, table, port, described.packet)
    owners = {
        owner: name
        for name, each in plan.chains.items()
        for owner in (owner_id(name), *(class_owner(name, one.signature) for one in each.classes))
    } | {each.owner: each.chain for each in migrations}
    wiring, entered = member_wiring(topology), (hops or [last])[0].rule
    stops, crossed = [], list[str]()
    for hop in hops:
        if hop.out and hop.out in wiring:
            stops.append(Stop(wiring[hop.out][0], wiring[hop.out][2], str(hop.out), _tags(hop), tuple(crossed)))
            crossed = []
        elif hop.out:
            crossed.append(str(Trunk(hop.out, topology.far_ends[hop.out])))
    leaves = str(last.out) if last.out else None
    cause = _DROPS.get(last.rule.purpose if last.rule else 0, "no rule forwards it")
    outcome = f"leaves at {leaves}, {_tags(last)}" if leaves else f"is dropped: {cause}"
    chain = owners.get(entered.owner) if entered else None
    return Trace(str(port), chain, tuple(stops), leaves, outcome + _over(crossed))


def _over(links: Sequence[str]) -> str:
    return f", over {' and '.join(links)}" if links else ""


def _tags(hop: Hop) -> str:
    return ", ".join(f"VLAN {tag.vlan_id} priority {tag.priority}" for tag in hop.packet.tags) or "untagged"
