"""The Ryu (os-ken) application: a thin shim from OpenFlow events to whoever owns the switch. Handlers never wait."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from ipaddress import ip_address
from math import inf
from typing import Any

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event as events
from os_ken.controller.handler import register_instance, set_ev_cls
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from chains.model import Prefix
from orchestrator.errors import NotConfirmed
from orchestrator.openflow.connection import Connection
from orchestrator.openflow.switch import Switch
from orchestrator.openflow.trust import Trust

log = logging.getLogger(__name__)

HANDSHAKE_S = 5.0

# Far more than the switches of one site connect at once, and far fewer than the daemon's file descriptors.
MAX_HANDSHAKES = 128

# A TLS handshake takes the loop a millisecond or two, so those from one address begin this far apart.
HANDSHAKE_GAP_S = 0.01

# A switch retries for ever, and a stranger may do anything. So many different refusals are logged in this time.
REFUSALS_LOGGED, REFUSALS_S = 10, 60.0


class RechainApp(OSKenApp):  # type: ignore[misc]
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(
        self,
        allow: Sequence[Prefix],
        serve: Callable[[Switch], Coroutine[Any, Any, None]],
        trust: Trust | None = None,
    ) -> None:
        super().__init__()
        register_instance(self)
        self._allow, self._serve, self._trust = allow, serve, trust
        self._sessions: dict[Connection, asyncio.Task[None]] = {}
        self._switches: dict[Connection, Switch] = {}
        self._strangers: dict[str, list[Connection]] = {}
        """By address, those that have not yet said which switch they are."""
        self._refused_s: dict[str, float] = {}

    def admit(self, allow: Sequence[Prefix], trust: Trust | None) -> None:
        """Connections that could not be made under these terms are ended."""
        renewed = (trust and trust.authority) != (self._trust and self._trust.authority)
        self._allow, self._trust = allow, trust
        for connection in [each for each in self._sessions if renewed or not self._allowed(each)]:
            connection.close("the config has changed under it")

    def protocol(self) -> Connection:
        return Connection(self._opened, self._dispatch)

    async def shut_down(self) -> None:
        """Leave every switch as it is."""
        for session in self._sessions.values():
            session.cancel()
        await asyncio.gather(*self._sessions.values(), return_exceptions=True)

    def _dispatch(self, event: Any) -> None:
        for handler in self.get_handlers(event):
            handler(event)

    def _allowed(self, connection: Connection) -> bool:
        address = ip_address(connection.host)
        anyone = self._trust is not None and not self._allow
        return anyone or address.is_loopback or any(address in prefix for prefix in self._allow)

    def _opened(self, connection: Connection) -> None:
        if not self._allowed(connection):
            self._refuse(connection, "its address is not under openflow.allow")
            return
        if sum(map(len, self._strangers.values())) >= MAX_HANDSHAKES:
            crowd = max(self._strangers.values(), key=len)
            crowd.pop(0).close("too many connections are opening at once")
        self._strangers.setdefault(connection.host, []).append(connection)
        self._sessions[connection] = asyncio.create_task(self._session(connection))

    async def _session(self, connection: Connection) -> None:
        try:
            async with asyncio.timeout(HANDSHAKE_S):
                switch = await self._greet(connection)
            self._switches[connection], connection.messages_left = switch, inf
            await self._serve(switch)
        except TimeoutError:
            self._refuse(connection, f"no OpenFlow handshake within {HANDSHAKE_S:.0f} s")
        except NotConfirmed as error:
            self._refuse(connection, str(error))
        except Exception:
            log.exception("dropping the connection from %s", connection.host)
        finally:
            connection.close("the daemon is done with it")
            self._switches.pop(connection, None)
            del self._sessions[connection]

    async def _greet(self, connection: Connection) -> Switch:
        others, trust = self._strangers.get(connection.host, []), self._trust
        try:
            if trust is None:
                return await Switch.greet(connection)
            connection.hold()
            await asyncio.wait([connection.closed], timeout=HANDSHAKE_GAP_S * (len(others) - 1))
            dpids = await trust.dpids_of(connection)
            switch = await Switch.greet(connection)
            if switch.dpid not in dpids:
                raise NotConfirmed(f"its certificate is not for dpid {switch.dpid:#x}")
            return switch
        finally:
            if connection in others:
                others.remove(connection)
            if not self._strangers.get(connection.host):
                self._strangers.pop(connection.host, None)

    def _refuse(self, connection: Connection, cause: str) -> None:
        connection.close(cause)
        refusal, now_s = f"refused a connection from {connection.host}: {cause}", time.monotonic()
        self._refused_s = {each: at_s for each, at_s in self._refused_s.items() if now_s - at_s < REFUSALS_S}
        if refusal not in self._refused_s and len(self._refused_s) < REFUSALS_LOGGED:
            self._refused_s[refusal] = now_s
            log.warning("%s", refusal)

    @set_ev_cls(events.EventOFPEchoRequest)  # type: ignore[untyped-decorator]
    def echo(self, event: Any) -> None:
        reply = parser.OFPEchoReply(event.msg.datapath, bytes(event.msg.data))
        reply.set_xid(event.msg.xid)
        event.msg.datapath.send_msg(reply)

    @set_ev_cls([events.EventOFPSwitchFeatures, events.EventOFPBarrierReply, events.EventOFPRoleReply])  # type: ignore[untyped-decorator]
    def reply(self, event: Any) -> None:
        event.msg.datapath.replied(event.msg.xid, [event.msg])

    @set_ev_cls(  # type: ignore[untyped-decorator]
        [
            events.EventOFPPortDescStatsReply,
            events.EventOFPPortStatsReply,
            events.EventOFPFlowStatsReply,
            events.EventOFPMeterFeaturesStatsReply,
            events.EventOFPMeterConfigStatsReply,
            events.EventOFPTableFeaturesStatsReply,
        ]
    )
    def reply_in_parts(self, event: Any) -> None:
        message = event.msg
        message.datapath.replied(message.xid, message.body, more=bool(message.flags & ofp.OFPMPF_REPLY_MORE))

    @set_ev_cls(events.EventOFPErrorMsg)  # type: ignore[untyped-decorator]
    def error(self, event: Any) -> None:
        message = event.msg
        experimental = message.type == ofp.OFPET_EXPERIMENTER
        cause = "a vendor's error" if experimental else ofp.ofp_error_code_to_str(message.type, message.code)
        message.datapath.refused(message.xid, cause)

    @set_ev_cls(events.EventOFPPacketIn)  # type: ignore[untyped-decorator]
    def packet_in(self, event: Any) -> None:
        message = event.msg
        if switch := self._switches.get(message.datapath):
            switch.caught(message.match.get("in_port"), bytes(message.data), message.cookie)

    @set_ev_cls(events.EventOFPPortStatus)  # type: ignore[untyped-decorator]
    def port_status(self, event: Any) -> None:
        if switch := self._switches.get(event.msg.datapath):
            switch.port_changed(event.msg.desc, deleted=event.msg.reason == ofp.OFPPR_DELETE)
