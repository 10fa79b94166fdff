"""What every route shares: reading a body, running a command on the control loop, paging, and answering."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, TypeAdapter, ValidationError, create_model
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from orchestrator.commands import Commands
from orchestrator.config.values import suggestion
from orchestrator.controller import Controller
from orchestrator.reloading import Reloader
from orchestrator.status import Status

# Far above any order or block.
MAX_BODY_BYTES = 16 * 1024
BODY_TIMEOUT_S = 10

PAGE, LONGEST_PAGE = 256, 1000

PROBLEM_TYPE = "application/problem+json"

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)


class Problem(BaseModel):
    """An error, as RFC 9457 describes it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


def bearer(scope: Scope) -> str:
    scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    text = detail.encode(errors="replace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=text).model_dump_json()
    return Response(body, status, headers, PROBLEM_TYPE)


@dataclass
class Control:
    controller: Controller
    reloader: Reloader
    loop: asyncio.AbstractEventLoop
    stopping: bool = False

    @property
    def status(self) -> Status:
        return self.controller.status

    def commands(self, request: Request) -> Commands:
        return Commands(self.controller, self.actor(request))

    def actor(self, request: Request) -> str:
        """Asked again at the last moment, since a body may be sent long after its token was revoked."""
        if (holder := self.controller.tokens.holder_of(bearer(request.scope))) is None:
            raise HTTPException(401, "the token has been revoked", {"WWW-Authenticate": "Bearer"})
        return holder.name

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """It runs to its end even if the client goes away."""
        return await asyncio.shield(asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop)))


def answer(value: object, status: int = 200) -> Response:
    """Straight from the snapshot, which needs no checking."""
    return Response(_adapter(type(value)).dump_json(value), status, media_type="application/json")  # type: ignore[arg-type]


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def look_up(what: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise HTTPException(404, f"no such {what}{suggestion(name, known)}")
    return known[name]


@dataclass(frozen=True)
class _Paging:
    limit: int
    cursor: str | None


async def _paging(
    limit: Annotated[int, Query(ge=1, le=LONGEST_PAGE)] = PAGE,
    cursor: Annotated[str | None, Query(description="`next` of the page before.")] = None,
) -> _Paging:
    return _Paging(limit, cursor)


Paging = Annotated[_Paging, Depends(_paging)]


class Listing:
    """A list under its own key, with the cursor of the next page."""

    def __init__(self, key: str, item: type) -> None:
        fields: dict[str, Any] = {key: (list[item], ...), "next": (str | None, ...)}  # type: ignore[valid-type]
        self._key, self.model = key, create_model(f"{key.title()}Page", **fields)

    def of(self, items: Sequence[object], cursor: str | None) -> Response:
        return answer(self.model.model_construct(**{self._key: list(items), "next": cursor}))

    def by_name(
        self, items: Mapping[str, T], paging: _Paging, shown: Callable[[T], object] = lambda item: item
    ) -> Response:
        names = sorted(items)
        names = names[bisect_right(names, paging.cursor or "") :]
        page = names[: paging.limit]
        return self.of([shown(items[name]) for name in page], page[-1] if len(names) > len(page) else None)


async def read_body(request: Request, model: type[Body], limit: int = MAX_BODY_BYTES) -> Body:
    """Read as JSON whatever the content type says, since `curl -d` says something else."""
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise HTTPException(413, f"the body is larger than {limit} bytes")
    except TimeoutError:
        raise HTTPException(408, f"the body did not arrive within {BODY_TIMEOUT_S} s") from None
    try:
        return model.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(str(step) for step in first["loc"]) or "body"
        known = suggestion(where, model.model_fields) if first["type"] == "extra_forbidden" else ""
        raise HTTPException(422, f"{where}: {first['msg'].removeprefix('Value error, ')}{known}") from None
