"""The REST API. It runs on its own thread, so that no client can hold up the control loop."""

from functools import cache
from http import HTTPStatus
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from orchestrator.api import admin, blocks, chains, decisions, instances, network
from orchestrator.api.access import Access
from orchestrator.api.exchange import Control, problem
from orchestrator.api.openapi import describe, methods_at
from orchestrator.errors import RechainError
from orchestrator.metrics import metrics_registry


def create_api(control: Control) -> ASGIApp:
    api = FastAPI(
        title="rechain",
        summary="Steer traffic through security functions, in the order that suits the attack.",
        version=version("rechain"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    api.openapi = cache(lambda: describe(api))  # type: ignore[method-assign]
    registry = metrics_registry(lambda: control.status)
    for module in (chains, instances, network, blocks, decisions, admin):
        api.include_router(module.routes(control), prefix="/api/v1")

    @api.exception_handler(HTTPException)
    async def as_problem(request: Request, error: HTTPException) -> Response:
        if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:  # The router names only one route's methods.
            allowed = ", ".join(methods_at(api.openapi(), request.scope["path"]) or ["GET"])
            return problem(error.status_code, f"use {allowed}", {"Allow": allowed})
        return problem(error.status_code, error.detail, error.headers)

    @api.exception_handler(RechainError)
    async def refused(_: Request, error: RechainError) -> Response:
        return problem(error.http_status, str(error))

    @api.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return problem(
            422, f"{'.'.join(map(str, first['loc'][1:])) or 'query'}: {first['msg'].removeprefix('Value error, ')}"
        )

    @api.exception_handler(ClientDisconnect)
    async def gone(_: Request, __: ClientDisconnect) -> Response:
        return problem(400, "the body was cut short")

    @api.exception_handler(Exception)
    async def failed(_: Request, __: Exception) -> Response:
        return problem(500, "the daemon has a fault; its log has the details")

    @api.get("/healthz", tags=["daemon"])
    async def healthz() -> dict[str, bool]:
        return {"alive": True}

    @api.get("/readyz", tags=["daemon"], response_model=dict[str, bool])
    async def readyz() -> dict[str, bool]:
        """200 when every chain is installed and admitted."""
        if control.status.daemon.role == "standby":
            raise HTTPException(503, "this daemon is standing by; /api/v1/daemon names the leader")
        # Causes describe the defences, so they are for those who hold a token.
        if waiting := [chain.name for chain in control.status.chains.values() if not chain.ready]:
            raise HTTPException(503, f"not ready: {', '.join(waiting)}; /api/v1/chains gives the cause")
        return {"ready": True}

    @api.get("/metrics", tags=["daemon"], response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return Access(api, control.controller.tokens, lambda: control.status.daemon)
