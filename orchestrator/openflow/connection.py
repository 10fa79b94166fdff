"""One TCP connection from a switch, serving as os-ken's datapath object.

os-ken's own listener cannot be stopped or bound safely, and its queues block. This one runs on the daemon's loop, never
waits, and parses only the messages that rechain asks for, since some of os-ken's parsers spin on a zero length.
"""

import asyncio
import logging
import ssl
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Any, cast

from os_ken.controller import ofp_event
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser
from os_ken.ofproto.ofproto_protocol import ProtocolDesc

from orchestrator.errors import NotConfirmed

log = logging.getLogger(__name__)

# A switch that leaves this much unread, or sends this much in one reply, is not working.
MAX_BUFFERED_BYTES = 32 * 1024 * 1024

# A peer's messages get this much of the loop at a time, and then wait as long, so no peer has more than half of it.
TURN_S = 0.002

# What a peer may send before it has said which switch it is.
MAX_STRANGER_MESSAGES = 32

# The switch starts on a long update while the rest of it is being written.
_BATCH = 64

_TLS_HANDSHAKE = 22
_HEADER = struct.Struct("!BBHI")
_MULTIPART = struct.Struct("!HH")
_UNPARSED = {
    ofp.OFPMP_PORT_STATS: parser.OFPPortStatsReply,
    ofp.OFPMP_FLOW: parser.OFPFlowStatsReply,
    ofp.OFPMP_TABLE_FEATURES: parser.OFPTableFeaturesStatsReply,
    ofp.OFPMP_METER_CONFIG: parser.OFPMeterConfigStatsReply,
}
_REPLIES = (ofp.OFPT_ROLE_REPLY, ofp.OFPT_FEATURES_REPLY, ofp.OFPT_BARRIER_REPLY, ofp.OFPT_MULTIPART_REPLY)
_MAX_PARSED_BYTES = 1 << 20
_PARSERS = {
    ofp.OFPT_ERROR: parser.OFPErrorMsg,
    ofp.OFPT_ECHO_REQUEST: parser.OFPEchoRequest,
    ofp.OFPT_FEATURES_REPLY: parser.OFPSwitchFeatures,
    ofp.OFPT_PACKET_IN: parser.OFPPacketIn,
    ofp.OFPT_PORT_STATUS: parser.OFPPortStatus,
    ofp.OFPT_ROLE_REPLY: parser.OFPRoleReply,
    ofp.OFPT_BARRIER_REPLY: parser.OFPBarrierReply,
    ofp.OFPT_MULTIPART_REPLY: parser.OFPMultipartReply,
}
_MATCH_AT = ofp.OFP_PACKET_IN_SIZE - ofp.OFP_MATCH_SIZE


@lru_cache(maxsize=256)
def _match(raw: bytes) -> Any:
    return parser.OFPMatch.parser(raw, 0)


@dataclass
class _Awaited:
    future: asyncio.Future[list[Any]]
    kind: tuple[int, int | None]
    """The reply's type, and what it lists if it comes in parts."""
    entries: list[Any] = field(default_factory=list)
    size_bytes: int = 0


class Connection(asyncio.Protocol, ProtocolDesc):  # type: ignore[misc]
    def __init__(self, on_open: Callable[["Connection"], None], on_event: Callable[[Any], None]) -> None:
        ProtocolDesc.__init__(self, ofp.OFP_VERSION)
        self._on_open, self._on_event = on_open, on_event
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._outgoing: list[bytes] = []
        self._xids = count(1)
        self._waiting: dict[int, _Awaited] = {}
        self._securing = self._resting = False
        self.messages_left: float = MAX_STRANGER_MESSAGES
        self._refusals: dict[int, str | None] = {}
        self.greeted = asyncio.Event()
        self.closed: asyncio.Future[str] = self._loop.create_future()
        self.received_s = self.answered_s = self._arrived_s = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.host: str = (transport.get_extra_info("peername") or ("0.0.0.0",))[0]
        self._on_open(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(str(exc or "it closed the connection"))

    def close(self, cause: str) -> None:
        if not self.closed.done():
            self.closed.set_result(cause)
            self._transport.abort()
            for xid in list(self._waiting):
                self._fail(xid, f"the connection ended: {cause}")

    async def secure(self, context: ssl.SSLContext) -> Any:
        """Go over to TLS, and give the peer's certificate."""
        self._securing = True
        transport = await self._loop.start_tls(self._transport, self, context, server_side=True)
        if transport is None or self.closed.done():
            raise NotConfirmed("it closed the connection")
        self._transport, self._securing = transport, False
        self._work()
        return transport.get_extra_info("peercert")

    def hold(self) -> None:
        """Read nothing until `secure`."""
        self._transport.pause_reading()

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._arrived_s = self._loop.time()
        if not self._resting and not self._securing:
            self._work()

    def _work(self) -> None:
        buffer, offset, until_s = self._received, 0, self._loop.time() + TURN_S
        self.received_s, rested, self._resting = self._arrived_s, self._resting, False
        while len(buffer) - offset >= _HEADER.size and not self.closed.done():
            version, kind, length, xid = _HEADER.unpack_from(buffer, offset)
            if kind != ofp.OFPT_HELLO and version == _TLS_HANDSHAKE:
                return self.close("it speaks TLS; add openflow.tls to the config")
            if length < _HEADER.size or (kind == ofp.OFPT_HELLO) == self.greeted.is_set():
                return self.close("it does not speak OpenFlow")
            if version < ofp.OFP_VERSION or (version > ofp.OFP_VERSION and kind != ofp.OFPT_HELLO):
                return self.close("it does not speak OpenFlow 1.3; enable that version on the switch")
            if len(buffer) - offset < length:
                break
            if not self.messages_left:
                return self.close("it sent too much before saying which switch it is")
            self.messages_left -= 1
            self._receive(kind, xid, bytes(buffer[offset : offset + length]))
            offset += length
            if self._loop.time() > until_s and len(buffer) > offset:
                self._resting = True
                self._loop.call_later(self._loop.time() - until_s + TURN_S, self._work)
                break
        del buffer[:offset]
        if self._resting != rested and not self.closed.done():
            self._transport.pause_reading() if self._resting else self._transport.resume_reading()
        return None

    def _receive(self, kind: int, xid: int, raw: bytes) -> None:
        if kind == ofp.OFPT_HELLO:
            self.greeted.set()
        elif kind in _PARSERS:
            try:
                message = self._parse(kind, xid, raw)
            except Exception as error:  # os-ken's parsers raise whatever the bytes lead them to.
                self.close(f"it sent a malformed message of type {kind} ({type(error).__name__})")
            else:
                self._on_event(ofp_event.ofp_msg_to_ev(message))

    def _parse(self, kind: int, xid: int, raw: bytes) -> Any:
        if kind in _REPLIES:
            in_parts = kind == ofp.OFPT_MULTIPART_REPLY
            part, flags = _MULTIPART.unpack_from(raw, _HEADER.size) if in_parts else (None, 0)
            awaited = self._waiting.get(xid)
            if awaited is None or awaited.kind != (kind, part):
                raise LookupError("a reply that was not asked for")
            awaited.size_bytes += len(raw)
            if awaited.size_bytes > (MAX_BUFFERED_BYTES if part in _UNPARSED else _MAX_PARSED_BYTES):
                raise OverflowError("a reply without end")
            if part in _UNPARSED:
                # Left as bytes for `wire`, which decodes each distinct entry once and not at every audit.
                message = _UNPARSED[part](self, body=[raw[ofp.OFP_MULTIPART_REPLY_SIZE :]], flags=flags)
                message.xid = xid
                return message
        if kind == ofp.OFPT_PACKET_IN:  # Probes come back by the hundred, each with the same match as the last.
            end = _MATCH_AT + (int.from_bytes(raw[_MATCH_AT + 2 : _MATCH_AT + 4]) + 7) // 8 * 8
            cookie = int.from_bytes(raw[_MATCH_AT - 8 : _MATCH_AT])
            return parser.OFPPacketIn(self, cookie=cookie, match=_match(raw[_MATCH_AT:end]), data=raw[end + 2 :])
        return _PARSERS[kind].parser(self, ofp.OFP_VERSION, kind, len(raw), xid, raw)

    def send_msg(self, message: Any) -> int:
        if message.xid is None:
            message.set_xid(next(self._xids) & ofp.MAX_XID)
        message.serialize()
        self.send(bytes(message.buf))
        return int(message.xid)

    def send(self, message: bytes) -> None:
        if not self._outgoing:
            self._loop.call_soon(self.flush)
        self._outgoing.append(message)
        if len(self._outgoing) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        if self._outgoing and not self.closed.done() and not self._securing:
            self._transport.write(b"".join(self._outgoing))
            if self._transport.get_write_buffer_size() > MAX_BUFFERED_BYTES:
                self.close("it stopped reading")
        self._outgoing.clear()

    def request(self, message: Any) -> asyncio.Future[list[Any]]:
        """Send a message, and get its reply, or all the entries of a reply in parts."""
        future: asyncio.Future[list[Any]] = self._loop.create_future()
        xid = self.send_msg(message)
        self._waiting[xid] = _Awaited(future, (message.cls_msg_type + 1, getattr(message, "cls_stats_type", None)))
        if self.closed.done():
            self._fail(xid, f"the connection ended: {self.closed.result()}")
        return future

    async def attempt(self, messages: Sequence[Any]) -> list[str | None]:
        """Send messages, and once the switch has dealt with all of them give the cause of each refusal."""
        self._refusals = refusals = dict.fromkeys(self.send_msg(message) for message in messages)
        await self.request(parser.OFPBarrierRequest(self))
        return list(refusals.values())

    async def confirm(self, what: str, messages: Sequence[Any]) -> None:
        for refusal in filter(None, await self.attempt(messages)):
            raise NotConfirmed(f"the switch refused {what}: {refusal}")

    def replied(self, xid: int, entries: Sequence[Any], *, more: bool = False) -> None:
        awaited = self._waiting[xid]
        awaited.entries += entries
        if not more:
            del self._waiting[xid]
            self.answered_s = self.received_s
            if not awaited.future.done():
                awaited.future.set_result(awaited.entries)

    def refused(self, xid: int, cause: str) -> None:
        if "IS_SLAVE" in cause:
            self.close("another controller has taken charge of it")
        elif xid in self._refusals:
            self._refusals[xid] = cause
        elif xid in self._waiting:
            self._fail(xid, f"the switch refused a request: {cause}")
        else:
            log.debug("%s refused a probe: %s", self.host, cause)

    def _fail(self, xid: int, cause: str) -> None:
        future = self._waiting.pop(xid).future
        if not future.done():
            future.set_exception(NotConfirmed(cause))
