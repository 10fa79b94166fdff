"""Routes for chains: their order, their mode and their classes."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from chains.model import Mode
from orchestrator.api.exchange import Control, Listing, Paging, answer, look_up, read_body
from orchestrator.api.openapi import ChainName, gives, takes
from orchestrator.config.schema import MAX_LIFETIME_S
from orchestrator.status import ChainStatus, ClassStatus

_CHAINS, _CLASSES = Listing("chains", ChainStatus), Listing("classes", ClassStatus)

_CLASS = {
    "name": "ipv4 udp from 198.19.0.0/17 port 1900",
    "order": ["ddos", "firewall", "ids"],
    "cause": "ddos drops 100% of 41.0 kpps by verdict",
    **{"rate_pps": 41000, "split": [], "limit_pps": 9000, "shed_pps": 32000, "protocol": 17},
}


class OrderBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    order: list[str]
    lifetime_s: Annotated[int, Field(ge=1, le=MAX_LIFETIME_S, strict=True)] | None = None


class ModeBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    mode: Mode


def routes(control: Control) -> APIRouter:
    router = APIRouter(prefix="/chains", tags=["chains"])

    def known(name: str) -> ChainStatus:
        return look_up("chain", name, control.status.chains)

    @router.get("", response_model=_CHAINS.model)
    async def list_chains(paging: Paging) -> Response:
        return _CHAINS.by_name(control.status.chains, paging)

    @router.get("/{name}", response_model=ChainStatus)
    async def get_chain(name: ChainName) -> Response:
        return answer(known(name))

    @router.get("/{name}/classes", response_model=_CLASSES.model, responses=gives({"classes": [_CLASS], "next": None}))
    async def list_classes(name: ChainName, paging: Paging) -> Response:
        return _CLASSES.by_name({each.name: each for each in known(name).classes}, paging)

    example = {"order": ["firewall", "ddos", "ids"], "lifetime_s": 600}

    @router.put("/{name}/order", response_model=ChainStatus, openapi_extra=takes(OrderBody, example))
    async def pin_order(name: ChainName, request: Request) -> Response:
        """Answers once the switch confirms. A pin removes all classes, and outlasts a restart."""
        known(name)
        body = await read_body(request, OrderBody)
        return answer(await control.run(control.commands(request).pin(name, tuple(body.order), body.lifetime_s)))

    @router.delete("/{name}/order", response_model=ChainStatus)
    async def unpin_order(name: ChainName, request: Request) -> Response:
        return answer(await control.run(control.commands(request).unpin(known(name).name)))

    @router.put("/{name}/mode", response_model=ChainStatus, openapi_extra=takes(ModeBody, {"mode": "observe"}))
    async def set_mode(name: ChainName, request: Request) -> Response:
        """A chain that observes keeps its configured order, and records what it would have done."""
        known(name)
        body = await read_body(request, ModeBody)
        return answer(await control.run(control.commands(request).set_mode(name, body.mode)))

    return router
