"""What every route shares: reading a body, running a command on the control loop, and answering with an error."""

import asyncio
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from orchestrator.config.values import suggestion
from orchestrator.controller import Controller
from orchestrator.errors import OrderNotPermitted, RechainError, Refused

# Far above any order or block.
MAX_BODY_BYTES = 16 * 1024

_STATUSES = {OrderNotPermitted: 422, Refused: 409}

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """An RFC 9457 error."""
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return JSONResponse(body, status, headers, media_type="application/problem+json")


@dataclass(frozen=True)
class Control:
    controller: Controller
    loop: asyncio.AbstractEventLoop

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))
        except RechainError as error:
            raise HTTPException(_STATUSES.get(type(error), 503), str(error)) from None


def look_up(what: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise HTTPException(404, f"no such {what}{suggestion(name, known)}")
    return known[name]


async def read_body(request: Request, model: type[Body], example: str, limit: int = MAX_BODY_BYTES) -> Body:
    """Read as JSON whatever the content type says, since `curl -d` says something else."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"the body is larger than {limit} bytes")
    try:
        return model.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(str(step) for step in first["loc"]) or "body"
        raise HTTPException(422, f"expected {example}; {where}: {first['msg'].removeprefix('Value error, ')}") from None
