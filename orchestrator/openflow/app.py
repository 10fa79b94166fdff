"""The Ryu (os-ken) application: a thin shim from OpenFlow events to whoever owns the switch. Handlers never wait."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from ipaddress import ip_address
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

log = logging.getLogger(__name__)

HANDSHAKE_S = 5.0

# Far more than the switches of one site connect at once, and far fewer than the daemon's file descriptors.
MAX_HANDSHAKES = 128


class RechainApp(OSKenApp):  # type: ignore[misc]
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, allow: Sequence[Prefix], serve: Callable[[Switch], Coroutine[Any, Any, None]]) -> None:
        super().__init__()
        register_instance(self)
        self.allow, self._serve = allow, serve
        self._sessions: dict[Connection, asyncio.Task[None]] = {}
        self._switches: dict[Connection, Switch] = {}
        self._last_refusal = ""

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

    def _opened(self, connection: Connection) -> None:
        address = ip_address(connection.host)
        if not address.is_loopback and not any(address in prefix for prefix in self.allow):
            self._refuse(connection, "its address is not under openflow.allow")
            return
        handshakes = [each for each in self._sessions if each not in self._switches and not each.closed.done()]
        if len(handshakes) >= MAX_HANDSHAKES:
            handshakes[0].close("too many connections are opening at once")
        self._sessions[connection] = asyncio.create_task(self._session(connection))

    async def _session(self, connection: Connection) -> None:
        try:
            async with asyncio.timeout(HANDSHAKE_S):
                switch = self._switches[connection] = await Switch.greet(connection)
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

    def _refuse(self, connection: Connection, cause: str) -> None:
        connection.close(cause)
        refusal = f"refused a connection from {connection.host}: {cause}"
        if refusal != self._last_refusal:  # A switch retries for ever.
            log.warning("%s", refusal)
        self._last_refusal = refusal

    @set_ev_cls(events.EventOFPEchoRequest)  # type: ignore[untyped-decorator]
    def echo(self, event: Any) -> None:
        reply = parser.OFPEchoReply(event.msg.datapath, bytes(event.msg.data))
        reply.set_xid(event.msg.xid)
        event.msg.datapath.send_msg(reply)

    @set_ev_cls([events.EventOFPSwitchFeatures, events.EventOFPBarrierReply])  # type: ignore[untyped-decorator]
    def reply(self, event: Any) -> None:
        event.msg.datapath.replied(event.msg.xid, [event.msg])

    @set_ev_cls(  # type: ignore[untyped-decorator]
        [
            events.EventOFPPortDescStatsReply,
            events.EventOFPPortStatsReply,
            events.EventOFPFlowStatsReply,
            events.EventOFPMeterFeaturesStatsReply,
            events.EventOFPMeterConfigStatsReply,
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
            switch.on_frame(message.match.get("in_port"), bytes(message.data), message.datapath.received_s)

    @set_ev_cls(events.EventOFPPortStatus)  # type: ignore[untyped-decorator]
    def port_status(self, event: Any) -> None:
        if switch := self._switches.get(event.msg.datapath):
            switch.port_changed(event.msg.desc, deleted=event.msg.reason == ofp.OFPPR_DELETE)
