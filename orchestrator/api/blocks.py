"""Routes for blocks."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field, model_validator
from starlette.exceptions import HTTPException

from chains.blocks import bystander
from chains.model import Response
from orchestrator.api.exchange import Control, look_up, read_body
from orchestrator.config import schema
from orchestrator.config.values import suggestion
from orchestrator.report import Text
from orchestrator.status import BlockStatus


class BlockBody(schema.Headers):
    chains: Annotated[list[schema.Name], Field(min_length=1), schema.OneOrMore] | None = None
    lifetime_s: schema.Lifetime = Response.lifetime_s
    reason: Text = "an operator asked for it"

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: object) -> object:
        """The config's parsers read text."""
        if not isinstance(data, dict):
            return data
        return {key: str(value) if isinstance(value, int | float) else value for key, value in data.items()}


def routes(control: Control) -> APIRouter:
    router, controller = APIRouter(prefix="/api/v1/blocks"), control.controller

    @router.get("")
    async def blocks() -> dict[str, list[BlockStatus]]:
        return {"blocks": [BlockStatus.of(each) for each in controller.status.blocks]}

    @router.post("", status_code=201)
    async def block(request: Request) -> BlockStatus:
        body = await read_body(request, BlockBody, '{"src": "PREFIX", "lifetime_s": 300} or other headers')
        known = controller.topology.chains
        for name in body.chains or ():
            if name not in known:
                raise HTTPException(422, f"chains: unknown chain {name}{suggestion(name, known)}")
        chains = list(dict.fromkeys(body.chains or known))
        if other := bystander(controller.topology, body.headers, chains):
            raise HTTPException(
                422,
                f"chains: {other} shares an edge and would lose packets too; name it as well, or narrow the headers",
            )
        return await control.run(controller.block(body.headers, chains, body.lifetime_s, body.reason))

    @router.get("/{name}")
    async def one(name: str) -> BlockStatus:
        found = {each.id: each for each in controller.status.blocks if each.id == name}
        return BlockStatus.of(look_up("block", name, found))

    @router.delete("/{name}", status_code=204)
    async def unblock(name: str) -> None:
        await one(name)
        await control.run(controller.unblock(name))

    return router
