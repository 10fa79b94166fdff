"""Take sFlow from the switches and from nobody else. A bad datagram costs a counter."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from functools import lru_cache
from ipaddress import ip_address

from chains.model import Prefix
from orchestrator.session import Session
from orchestrator.sflow.datagram import Datagram, Malformed, parse

SFLOW_COUNTS = {
    "samples": "Samples of IP packets received.",
    "malformed_datagrams": "Datagrams that were not sFlow version 5.",
    "refused_datagrams": "Datagrams from an address that is not a switch's.",
}

# Bytes read at one go, about two milliseconds of work. Then the control loop has its turn, however much is waiting.
TURN_BYTES = 64 * 1024
_LEAST_COST_BYTES = 512

Agent = tuple[str, bytes]
"""The address that datagrams come from, and the one that they name."""


class Collector:
    def __init__(self, allow: Sequence[Prefix], sessions: Mapping[str, Session]) -> None:
        self._sessions = sessions
        self.allow(allow)
        self._interfaces: dict[tuple[Agent, int], tuple[str, int]] = {}
        self._keys: dict[tuple[str, int], tuple[Agent, int]] = {}
        self.counts = dict.fromkeys(SFLOW_COUNTS, 0)

    def allow(self, prefixes: Sequence[Prefix]) -> None:
        self._allowed = lru_cache(maxsize=1024)(lambda host: any(ip_address(host) in each for each in prefixes))

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        loop = asyncio.get_running_loop()
        loop.add_reader(listener, self._read, listener, loop)

    def knows_ports(self, session: Session) -> bool:
        return all((session.name, number) in self._keys for number in session.ports.by_number)

    def _read(self, listener: socket.socket, loop: asyncio.AbstractEventLoop) -> None:
        left, now_s = TURN_BYTES, loop.time()
        while left > 0:
            try:
                data, (host, *_) = listener.recvfrom(65535)
            except OSError:
                return
            left -= max(len(data), _LEAST_COST_BYTES)
            if not any(self._speaks_for(host, session) for session in self._sessions.values()):
                self.counts["refused_datagrams"] += 1
                continue
            try:
                self._take(host, parse(data), now_s)
            except Malformed:
                self.counts["malformed_datagrams"] += 1

    def _speaks_for(self, host: str, session: Session) -> bool:
        return host == session.switch.connection.host or self._allowed(host)

    def _take(self, host: str, datagram: Datagram, now_s: float) -> None:
        agent = host, datagram.agent
        for index, dpid, number in datagram.ports:
            for session in self._sessions.values():
                # Only configured ports are remembered, each once, so no sender can make the tables grow.
                if (
                    session.switch.dpid == dpid
                    and number in session.ports.by_number
                    and self._speaks_for(host, session)
                ):
                    port = session.name, number
                    self._interfaces.pop(self._keys.get(port, (agent, index)), None)
                    self._keys[port] = agent, index
                    self._interfaces[agent, index] = port
        self.counts["samples"] += len(datagram.samples)
        for source, target, one_in, vlan_id, header in datagram.samples:
            came, went = self._interfaces.get((agent, source)), self._interfaces.get((agent, target))
            if came and (owner := self._sessions.get(came[0])) and came[1] in owner.ports.by_number:
                ports = owner.ports.by_number
                owner.sensor.sorter.add(
                    ports[came[1]], ports.get(went[1]) if went else None, vlan_id, header, one_in, now_s
                )
