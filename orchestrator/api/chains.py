"""Routes for chains and their order."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict

from orchestrator.api.exchange import Control, look_up, read_body
from orchestrator.status import ChainStatus


class OrderBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    order: list[str]


def routes(control: Control) -> APIRouter:
    router, controller = APIRouter(prefix="/api/v1/chains"), control.controller

    @router.get("")
    async def chains() -> dict[str, list[ChainStatus]]:
        return {"chains": list(controller.status.chains.values())}

    @router.get("/{name}")
    async def chain(name: str) -> ChainStatus:
        return look_up("chain", name, controller.status.chains)

    @router.put("/{name}/order")
    async def pin(name: str, request: Request) -> ChainStatus:
        await chain(name)
        body = await read_body(request, OrderBody, '{"order": ["NAME", ...]}')
        return await control.run(controller.pin(name, tuple(body.order)))

    @router.delete("/{name}/order")
    async def unpin(name: str) -> ChainStatus:
        await chain(name)
        return await control.run(controller.unpin(name))

    return router
