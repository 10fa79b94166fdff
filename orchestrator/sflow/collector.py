"""Take sFlow from the switches and from nobody else. A bad datagram costs a counter."""

import asyncio
import socket
from collections.abc import Collection, Sequence
from functools import lru_cache
from ipaddress import ip_address

from chains.model import Port, Prefix
from orchestrator.attachment import Attachment
from orchestrator.fabrics import Fabrics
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
    def __init__(self, allow: Sequence[Prefix], fabrics: Fabrics) -> None:
        self._attachments, self._sessions = fabrics.attachments, fabrics.sessions
        self.allow(allow)
        self._interfaces: dict[tuple[Agent, int], Port] = {}
        self._keys: dict[Port, tuple[Agent, int]] = {}
        self.counts = dict.fromkeys(SFLOW_COUNTS, 0)

    def allow(self, prefixes: Sequence[Prefix]) -> None:
        self._allowed = lru_cache(maxsize=1024)(lambda host: any(ip_address(host) in each for each in prefixes))

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        loop = asyncio.get_running_loop()
        loop.add_reader(listener, self._read, listener, loop)

    def silent_switches(self, session: Session, switches: Collection[str]) -> list[str]:
        """Those that have yet to say which interface each of their ports is."""
        unknown = {port.switch for port in session.ports.by_number if port not in self._keys}
        return [name for name in switches if name in unknown]

    def _read(self, listener: socket.socket, loop: asyncio.AbstractEventLoop) -> None:
        left, now_s = TURN_BYTES, loop.time()
        while left > 0:
            try:
                data, (host, *_) = listener.recvfrom(65535)
            except OSError:
                return
            left -= max(len(data), _LEAST_COST_BYTES)
            if not any(self._speaks_for(host, each) for each in self._attachments.values()):
                self.counts["refused_datagrams"] += 1
                continue
            try:
                self._take(host, parse(data), now_s)
            except Malformed:
                self.counts["malformed_datagrams"] += 1

    def _speaks_for(self, host: str, attachment: Attachment) -> bool:
        return host == attachment.switch.connection.host or self._allowed(host)

    def _take(self, host: str, datagram: Datagram, now_s: float) -> None:
        agent = host, datagram.agent
        for index, dpid, number in datagram.ports:
            for name, each in self._attachments.items():
                # Only configured ports are remembered, each once, so no sender can make the tables grow.
                if (
                    each.switch.dpid == dpid
                    and (session := self._sessions.get(name))
                    and (port := Port(name, number)) in session.ports.by_number
                    and self._speaks_for(host, each)
                ):
                    self._interfaces.pop(self._keys.get(port, (agent, index)), None)
                    self._keys[port] = agent, index
                    self._interfaces[agent, index] = port
        self.counts["samples"] += len(datagram.samples)
        for sample in datagram.samples:
            source, target, one_in, _, vlan_id, header, _ = sample
            came, went = self._interfaces.get((agent, source)), self._interfaces.get((agent, target))
            if came and (owner := self._sessions.get(came.switch)) and came in (ports := owner.ports.by_number):
                came, went = ports[came], ports.get(went) if went else None
                owner.measurer.sorter.add(came, went, vlan_id, header, one_in, now_s)
                if owner.lookout.watching:
                    owner.lookout.add(came, went, sample, now_s)
