"""Routes for the daemon itself: its config and its tokens."""

from dataclasses import dataclass
from typing import Annotated, Self

from fastapi import APIRouter, Path, Request, Response
from pydantic import BaseModel, ConfigDict, model_validator

from orchestrator.api.exchange import Control, Listing, Paging, answer, look_up, read_body
from orchestrator.api.openapi import gives, takes
from orchestrator.config.schema import Name
from orchestrator.config.values import suggestion
from orchestrator.errors import NotPermitted
from orchestrator.history import DAEMON
from orchestrator.status import DaemonStatus
from orchestrator.tokens import Holder, Role

_TOKENS = Listing("tokens", Holder)


class TokenBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: Name
    role: Role
    instance: Name | None = None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if (self.role is Role.AGENT) != (self.instance is not None):
            raise ValueError("an agent's token needs an instance, and no other token takes one")
        if self.name in (DAEMON, "SIGHUP"):
            raise ValueError(f"{self.name} is how the daemon signs its own decisions; choose another name")
        return self


@dataclass(frozen=True)
class NewToken:
    name: str
    token: str


@dataclass(frozen=True)
class Reloaded:
    changes: list[str]


def routes(control: Control) -> APIRouter:
    router, tokens = APIRouter(tags=["daemon"]), control.controller.tokens

    @router.get("/daemon", response_model=DaemonStatus)
    async def get_daemon() -> Response:
        return answer(control.status.daemon)

    @router.post("/reload", response_model=Reloaded, responses=gives({"changes": ["instance ids2 is added"]}))
    async def reload_config(request: Request) -> Response:
        """Read the config file again. 422 leaves the old config running, and says why."""
        return answer(Reloaded(await control.run(control.reloader.reload(control.actor(request)))))

    @router.get("/tokens", response_model=_TOKENS.model)
    async def list_tokens(paging: Paging) -> Response:
        return _TOKENS.by_name(tokens.holders, paging)

    @router.post(
        "/tokens",
        status_code=201,
        response_model=NewToken,
        openapi_extra=takes(TokenBody, {"name": "noc", "role": "read"}),
    )
    async def make_token(request: Request) -> Response:
        """The token is in this answer and nowhere else."""
        body, instances = await read_body(request, TokenBody), control.status.topology.function_of
        if body.instance and body.instance not in instances:
            raise NotPermitted(f"unknown instance {body.instance}{suggestion(body.instance, instances)}")
        token = await control.run(control.commands(request).make_token(body.name, body.role, body.instance))
        return answer(NewToken(body.name, token), 201)

    @router.delete("/tokens/{name}", status_code=204)
    async def revoke_token(name: Annotated[str, Path(examples=["noc"])], request: Request) -> None:
        """A token that lies in a file in state_dir is replaced there with a new one."""
        await control.run(control.commands(request).revoke(look_up("token", name, tokens.holders)))

    return router
