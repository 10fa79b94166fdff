"""Routes for blocks."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic import Field, model_validator

from chains import model
from chains.blocks import bystander
from orchestrator.api.exchange import Control, Listing, Paging, answer, look_up, read_body
from orchestrator.api.openapi import takes
from orchestrator.config import schema
from orchestrator.config.values import suggestion
from orchestrator.errors import NotPermitted
from orchestrator.report import Text
from orchestrator.status import BlockStatus

_BLOCKS = Listing("blocks", BlockStatus)

BlockId = Annotated[str, Path(examples=["5f1c09a7e2b4"])]


class BlockBody(schema.Headers):
    chains: Annotated[list[schema.Name], Field(min_length=1), schema.OneOrMore] | None = None
    lifetime_s: schema.Lifetime = model.Response.lifetime_s
    reason: Text = "an operator asked for it"

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: object) -> object:
        """The config's parsers read text."""
        if not isinstance(data, dict):
            return data
        return {key: str(value) if isinstance(value, int | float) else value for key, value in data.items()}


def routes(control: Control) -> APIRouter:
    router = APIRouter(prefix="/blocks", tags=["blocks"])

    def known(name: str) -> BlockStatus:
        return BlockStatus.of(
            look_up("block", name, {each.id: each for each in control.status.blocks if each.id == name})
        )

    @router.get("", response_model=_BLOCKS.model)
    async def list_blocks(paging: Paging) -> Response:
        return _BLOCKS.by_name({each.id: each for each in control.status.blocks}, paging, BlockStatus.of)

    example = {"src": "198.19.0.0/16", "protocol": "udp", "lifetime_s": 3600, "reason": "reflection"}

    @router.post("", status_code=201, response_model=BlockStatus, openapi_extra=takes(BlockBody, example))
    async def add_block(request: Request) -> Response:
        """Headers are as inbound packets carry them. The same block again gets a new lifetime."""
        body, topology = await read_body(request, BlockBody), control.status.topology
        chains = list(dict.fromkeys(body.chains or topology.chains))
        for name in (each for each in chains if each not in topology.chains):
            raise NotPermitted(f"chains: unknown chain {name}{suggestion(name, topology.chains)}")
        if other := bystander(topology, body.headers, chains):
            raise NotPermitted(
                f"chains: {other} shares an edge and would lose packets too; name it, or narrow the headers"
            )
        work = control.commands(request).block(body.headers, chains, body.lifetime_s, body.reason)
        return answer(await control.run(work), 201)

    @router.get("/{name}", response_model=BlockStatus)
    async def get_block(name: BlockId) -> Response:
        return answer(known(name))

    @router.delete("/{name}", status_code=204)
    async def remove_block(name: BlockId, request: Request) -> None:
        await control.run(control.commands(request).unblock(known(name).id))

    return router
