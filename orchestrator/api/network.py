"""Routes that show the network: functions, switches, links, and the way that a packet takes through it now."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from orchestrator.api.exchange import Control, Listing, Paging, answer, look_up
from orchestrator.api.openapi import gives
from orchestrator.errors import NotConfirmed
from orchestrator.status import FunctionStatus, LinkStatus, SwitchStatus
from orchestrator.tracing import Described, Trace, trace_packet

_FUNCTIONS, _SWITCHES = Listing("functions", FunctionStatus), Listing("switches", SwitchStatus)
_LINKS = Listing("links", LinkStatus)

_STOP = {"function": "ddos", "instance": "ddos1", "port": "s1:7", "tags": "VLAN 3889 priority 0"}
_TRACE = {"enters": "s1:1", "chain": "web", "stops": [_STOP], "leaves": "s1:2", "outcome": "leaves at s1:2, untagged"}


def routes(control: Control) -> APIRouter:
    router = APIRouter(tags=["network"])

    @router.get("/functions", response_model=_FUNCTIONS.model)
    async def list_functions(paging: Paging) -> Response:
        return _FUNCTIONS.by_name(control.status.functions, paging)

    @router.get("/functions/{name}", response_model=FunctionStatus)
    async def get_function(name: Annotated[str, Path(examples=["ids"])]) -> Response:
        return answer(look_up("function in any chain", name, control.status.functions))

    @router.get("/switches", response_model=_SWITCHES.model)
    async def list_switches(paging: Paging) -> Response:
        return _SWITCHES.by_name(control.status.switches, paging)

    @router.get("/switches/{name}", response_model=SwitchStatus)
    async def get_switch(name: Annotated[str, Path(examples=["s1"])]) -> Response:
        return answer(look_up("switch", name, control.status.switches))

    @router.get("/links", response_model=_LINKS.model)
    async def list_links(paging: Paging) -> Response:
        return _LINKS.by_name(control.status.links, paging)

    @router.get("/trace", response_model=Trace, responses=gives(_TRACE))
    async def trace(packet: Annotated[Described, Query()]) -> Response:
        """Run a packet through the rules of the plan in force, with its classes, pools and blocks."""
        status = control.status
        switch = packet.edge(status.topology).switch
        if switch not in status.plans or not status.plans[switch].chains:
            raise NotConfirmed(f"switch {switch} is not connected")
        return answer(trace_packet(status.topology, status.plans[switch], packet, status.blocks, status.migrations))

    return router
