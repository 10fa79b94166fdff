"""A connected switch, in the daemon's own terms: ports, counters, frames and rules."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from chains.rules import Rule
from orchestrator.errors import NotConfirmed
from orchestrator.openflow import wire
from orchestrator.openflow.connection import Connection


class PortState(NamedTuple):
    name: str
    up: bool


class PortCounts(NamedTuple):
    received: int
    sent: int


class Switch:
    def __init__(self, connection: Connection, dpid: int) -> None:
        self.connection, self.dpid = connection, dpid
        self.ports: dict[int, PortState] = {}
        self.on_frame: Callable[[int, bytes, float], None] = lambda port, frame, now_s: None
        self.on_ports_changed: Callable[[], None] = lambda: None
        self._entries = wire.EntryReader()

    @classmethod
    async def greet(cls, connection: Connection) -> "Switch":
        connection.send_msg(parser.OFPHello(connection))
        replies = await connection.request(parser.OFPFeaturesRequest(connection))
        if len(replies) != 1 or not isinstance(replies[0], parser.OFPSwitchFeatures):
            raise NotConfirmed("it did not say which switch it is")
        return cls(connection, replies[0].datapath_id)

    async def read_ports(self) -> None:
        for description in await self.connection.request(parser.OFPPortDescStatsRequest(self.connection)):
            self.port_changed(description)

    def port_changed(self, description: Any, *, deleted: bool = False) -> None:
        if deleted:
            self.ports.pop(description.port_no, None)
        else:
            down = description.state & ofp.OFPPS_LINK_DOWN or description.config & ofp.OFPPC_PORT_DOWN
            self.ports[description.port_no] = PortState(description.name.decode(errors="replace"), up=not down)
        self.on_ports_changed()

    async def read_counters(self) -> tuple[dict[int, PortCounts], float]:
        """Each port's packet counts, and the time at which they arrived."""
        entries = await self.connection.request(parser.OFPPortStatsRequest(self.connection, 0, ofp.OFPP_ANY))
        counts = {entry.port_no: PortCounts(entry.rx_packets, entry.tx_packets) for entry in entries}
        return counts, self.connection.received_s

    async def read_rules(self) -> dict[Rule, int]:
        """The first table's rules, each with the packets that have met it."""
        parts = await self.connection.request(parser.OFPFlowStatsRequest(self.connection, table_id=0))
        return self._entries.read(b"".join(parts))

    async def write_rules(self, rules: Iterable[Rule]) -> None:
        await self.connection.confirm([wire.add(self.connection, rule) for rule in rules])

    async def delete_rules(self, rules: Iterable[Rule]) -> None:
        await self.connection.confirm([self._entries.delete(self.connection, rule) for rule in rules])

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
            [
                wire.meter(self.connection, number, rate_pps, held=number in held)
                for number, rate_pps in rates_pps.items()
            ]
        )

    def send_frame(self, port: int, frame: bytes) -> None:
        self.connection.send(wire.packet_out_head(port, len(frame)) + frame)

    def offer_frame(self, frame: bytes) -> None:
        """Put a frame through the switch's own table."""
        self.send_frame(ofp.OFPP_TABLE, frame)

    @property
    def closed(self) -> asyncio.Future[str]:
        return self.connection.closed
