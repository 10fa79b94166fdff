"""A connected switch, in the daemon's own terms: ports, counters, frames and rules."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from chains.abilities import TRIALS, Ability
from chains.rules import CONTROLLER, PROBE_INSIDE_MAC, Action, Purpose, Rule, Verb, rule
from orchestrator.errors import NotConfirmed
from orchestrator.openflow import wire
from orchestrator.openflow.connection import Connection
from orchestrator.openflow.wire import PortCounts

MAX_PORTS = 8192

_NOBODY = PROBE_INSIDE_MAC + 1


class PortState(NamedTuple):
    name: str
    up: bool
    speed_bps: int = 0


class Switch:
    def __init__(self, connection: Connection, dpid: int) -> None:
        self.connection, self.dpid = connection, dpid
        self.ports: dict[int, PortState] = {}
        self.on_frame: Callable[[int, bytes, float], None] = lambda port, frame, now_s: None
        self.on_ports_changed: Callable[[], None] = lambda: None
        self._cookies: dict[int, int] = {}
        self._entries = wire.EntryReader()

    @classmethod
    async def greet(cls, connection: Connection) -> "Switch":
        connection.send_msg(parser.OFPHello(connection))
        (features,) = await connection.request(parser.OFPFeaturesRequest(connection))
        return cls(connection, features.datapath_id)

    async def read_ports(self) -> None:
        for description in await self.connection.request(parser.OFPPortDescStatsRequest(self.connection)):
            self.port_changed(description)

    def port_changed(self, description: Any, *, deleted: bool = False) -> None:
        if deleted:
            self.ports.pop(description.port_no, None)
        elif len(self.ports) >= MAX_PORTS and description.port_no not in self.ports:
            self.connection.close(f"it has more than {MAX_PORTS} ports")
        else:
            down = description.state & ofp.OFPPS_LINK_DOWN or description.config & ofp.OFPPC_PORT_DOWN
            self.ports[description.port_no] = PortState(
                description.name.decode(errors="replace"), not down, 1000 * description.curr_speed
            )
        self.on_ports_changed()

    async def read_counters(self) -> dict[int, PortCounts]:
        parts = await self.connection.request(parser.OFPPortStatsRequest(self.connection, 0, ofp.OFPP_ANY))
        return wire.port_counts(b"".join(parts))

    async def ping(self) -> None:
        await self.connection.request(parser.OFPBarrierRequest(self.connection))

    async def read_rules(self) -> dict[Rule, int]:
        """The first table's rules, each with the packets that have met it."""
        parts = await self.connection.request(parser.OFPFlowStatsRequest(self.connection, table_id=0))
        return self._entries.read(b"".join(parts))

    async def write_rules(self, rules: Sequence[Rule]) -> dict[Rule, str]:
        """Gives those that it refused, and why."""
        refusals = await self.connection.attempt([wire.add(self.connection, rule) for rule in rules])
        return {rule: cause for rule, cause in zip(rules, refusals, strict=True) if cause}

    async def delete_rules(self, rules: Iterable[Rule]) -> None:
        await self.connection.confirm(
            "to delete a rule", [self._entries.delete(self.connection, rule) for rule in rules]
        )

    async def find_lacking(self) -> frozenset[Ability]:
        """Offer it rules that no traffic can meet, and take them out again. A full table proves nothing."""
        trials = {
            rule(
                Purpose.PROBE, 1, {**pattern, "eth_dst": _NOBODY}, (*actions, Action(Verb.OUTPUT, CONTROLLER))
            ): ability
            for ability, own in TRIALS.items()
            for pattern, actions in own
        }
        refusals = await self.write_rules(list(trials))
        await self.delete_rules(each for each in trials if each not in refusals)
        return frozenset(trials[each] for each, cause in refusals.items() if "TABLE_FULL" not in cause)

    async def read_table_size(self) -> int | None:
        try:
            parts = await self.connection.request(parser.OFPTableFeaturesStatsRequest(self.connection))
        except NotConfirmed:
            return None
        return wire.first_table_size(b"".join(parts[:1]))

    async def read_generation(self) -> int:
        (reply,) = await self.connection.request(parser.OFPRoleRequest(self.connection, ofp.OFPCR_ROLE_NOCHANGE, 0))
        return int(reply.generation_id)

    async def become_master(self, generation: int) -> bool:
        """False if the switch has seen a later generation."""
        try:
            await self.connection.request(
                parser.OFPRoleRequest(self.connection, ofp.OFPCR_ROLE_MASTER, generation % (1 << 64))
            )
        except NotConfirmed as error:
            if self.closed.done():
                raise
            return "STALE" not in str(error)
        return True

    async def count_meters(self) -> int:
        """How many meters the switch has that can drop by packets a second."""
        try:
            features = await self.connection.request(parser.OFPMeterFeaturesStatsRequest(self.connection))
        except NotConfirmed:
            return 0
        return max(
            (
                each.max_meter
                for each in features
                if each.capabilities & ofp.OFPMF_PKTPS and each.band_types & 1 << ofp.OFPMBT_DROP
            ),
            default=0,
        )

    async def read_meters(self) -> dict[int, int]:
        """Each meter's rate."""
        return wire.meter_rates(
            b"".join(await self.connection.request(parser.OFPMeterConfigStatsRequest(self.connection)))
        )

    async def write_meters(self, rates_pps: Mapping[int, int | None], held: Collection[int]) -> None:
        """A rate of None deletes the meter, and with it any rule that still uses it."""
        await self.connection.confirm(
            "a meter",
            [
                wire.meter(self.connection, number, rate_pps, held=number in held)
                for number, rate_pps in rates_pps.items()
            ],
        )

    def caught(self, port: int | None, frame: bytes, cookie: int) -> None:
        if port in self.ports or port == CONTROLLER:
            self._cookies[port] = cookie
            self.on_frame(port, frame, self.connection.received_s)

    def caught_on_known_port(self, port: int) -> bool:
        """Whether the last probe on a port came from a member or a link, and not from just anywhere."""
        return port != CONTROLLER and Rule(0, (), (), self._cookies.get(port, 0)).slot != 1

    def shows(self, port: int, mark: int) -> bool:
        """Whether the last probe on a port was caught by a rule with this mark. A switch need not say which rule."""
        catcher = Rule(0, (), (), self._cookies.get(port, 0))
        return port in self._cookies and (catcher.owner == mark or not catcher.ours)

    def send_frame(self, port: int, frame: bytes) -> None:
        self.connection.send(wire.packet_out_head(port, len(frame)) + frame)

    def offer_frame(self, frame: bytes) -> None:
        """Put a frame through the switch's own table."""
        self.send_frame(ofp.OFPP_TABLE, frame)

    @property
    def closed(self) -> asyncio.Future[str]:
        return self.connection.closed
