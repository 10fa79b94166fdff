"""The REST API. It runs on its own thread, so that no client can delay the control loop."""

import asyncio
import secrets
from collections.abc import Coroutine, Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.controller import Controller
from orchestrator.errors import OrderNotPermitted, RechainError
from orchestrator.metrics import metrics_registry
from orchestrator.status import ChainStatus

# The longest order is under 300 bytes.
MAX_BODY_BYTES = 16 * 1024


class OrderBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    order: list[str]


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """An RFC 9457 error."""
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return JSONResponse(body, status, headers, media_type="application/problem+json")


class RequireToken:
    """Stands ahead of routing, so that nothing under /api is looked up or read for a stranger."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"].startswith("/api"):
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode("latin-1"), self._token):
                detail = "send `Authorization: Bearer TOKEN`, with the contents of the file `token` in state_dir"
                app = problem(401, detail, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def create_api(controller: Controller, control_loop: asyncio.AbstractEventLoop, token: str) -> ASGIApp:
    api = FastAPI(title="rechain", version=version("rechain"), openapi_url=None)
    registry = metrics_registry(lambda: controller.status)

    async def command(work: Coroutine[Any, Any, ChainStatus]) -> ChainStatus:
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, control_loop))
        except RechainError as error:
            raise HTTPException(422 if isinstance(error, OrderNotPermitted) else 503, str(error)) from None

    @api.exception_handler(HTTPException)
    async def as_problem(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, error.headers)

    @api.get("/healthz")
    async def healthz() -> dict[str, bool]:
        return {"alive": True}

    @api.get("/readyz")
    async def readyz() -> Response:
        # Causes describe the defences, so they are for those who hold the token.
        waiting = [chain.name for chain in controller.status.chains.values() if not chain.ready]
        if waiting:
            return problem(503, f"not ready: {', '.join(waiting)}; /api/v1/chains gives the cause")
        return JSONResponse({"ready": True})

    @api.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @api.get("/api/v1/chains")
    async def chains() -> dict[str, list[ChainStatus]]:
        return {"chains": list(controller.status.chains.values())}

    @api.get("/api/v1/chains/{name}")
    async def chain(name: str) -> ChainStatus:
        known = controller.status.chains
        if name not in known:
            raise HTTPException(404, f"no such chain; there are: {', '.join(known)}")
        return known[name]

    @api.put("/api/v1/chains/{name}/order")
    async def pin(name: str, request: Request) -> ChainStatus:
        await chain(name)
        return await command(controller.pin(name, tuple((await _order_body(request)).order)))

    @api.delete("/api/v1/chains/{name}/order")
    async def unpin(name: str) -> ChainStatus:
        await chain(name)
        return await command(controller.unpin(name))

    return RequireToken(api, token)


async def _order_body(request: Request) -> OrderBody:
    """Read as JSON whatever the content type says, since `curl -d` says something else."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES} bytes")
    try:
        return OrderBody.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(str(step) for step in first["loc"]) or "body"
        raise HTTPException(422, f'expected {{"order": ["NAME", ...]}}; {where}: {first["msg"]}') from None
