"""The REST API. It runs on its own thread, so that no client can delay the control loop."""

import asyncio
from collections.abc import Mapping
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from orchestrator.api import blocks, chains, instances
from orchestrator.api.access import RequireToken
from orchestrator.api.exchange import Control, problem
from orchestrator.controller import Controller
from orchestrator.metrics import metrics_registry


def create_api(
    controller: Controller, control_loop: asyncio.AbstractEventLoop, token: str, agent_tokens: Mapping[str, str]
) -> ASGIApp:
    api = FastAPI(title="rechain", version=version("rechain"), openapi_url=None)
    registry = metrics_registry(lambda: controller.status)
    for module in (chains, instances, blocks):
        api.include_router(module.routes(Control(controller, control_loop)))

    @api.exception_handler(HTTPException)
    async def as_problem(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, error.headers)

    @api.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return problem(422, f"{first['loc'][-1]}: {first['msg']}")

    @api.exception_handler(ClientDisconnect)
    async def gone(_: Request, __: ClientDisconnect) -> Response:
        return problem(400, "the body was cut short")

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

    return RequireToken(api, token, agent_tokens)
