"""Routes for the record of changes: in pages, and live as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from itertools import count
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from orchestrator.api.exchange import LONGEST_PAGE, PAGE, Control, Listing, bearer
from orchestrator.api.openapi import gives
from orchestrator.history import RECORD
from orchestrator.status import DecisionStatus

MAX_STREAMS = 256
POLL_S = 0.1
KEEPALIVE_POLLS = 100

_LAST_ID = 1 << 62
_DECISIONS = Listing("decisions", DecisionStatus)

_DECISION = {
    **{"id": 7, "time": "2027-01-02T10:00:00.125Z", "chain": "web", "actor": "rechain", "cause": "relief"},
    "change": "the order is now firewall, ddos, ids",
    "seen": "firewall drops 99% of 41.0 kpps by verdict",
    "sentence": "the order is now firewall, ddos, ids: firewall drops 99% of 41.0 kpps by verdict; "
    "ddos load fell from 230% to 6%",
    **{"applied": True, "expected_gain": 0.75, "measured_gain": 0.74},
}

OfChain = Annotated[str | None, Query(description="Leave out what concerns other chains.", examples=["web"])]


def routes(control: Control) -> APIRouter:
    router, history = APIRouter(tags=["decisions"]), control.controller.history
    streams: set[object] = set()

    @router.get("/decisions", response_model=_DECISIONS.model, responses=gives({"decisions": [_DECISION], "next": "7"}))
    async def list_decisions(
        chain: OfChain = None,
        limit: Annotated[int, Query(ge=1, le=LONGEST_PAGE)] = PAGE,
        cursor: Annotated[int, Query(ge=0, le=_LAST_ID, description="`next` of the page before.")] = _LAST_ID,
    ) -> Response:
        """Every change, whoever made it, the newest first."""
        records = history.newest(limit + 1, below=cursor, chain=chain)
        return _DECISIONS.of(records[:limit], str(records[limit - 1].id) if records[limit:] else None)

    @router.get("/events", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
    async def stream_events(
        request: Request, chain: OfChain = None, last_event_id: Annotated[int | None, Header(ge=0, le=_LAST_ID)] = None
    ) -> Response:
        """Each decision as it is made, and again when its gain is measured. `Last-Event-ID` replays the missed."""
        if len(streams) >= MAX_STREAMS:
            raise HTTPException(429, f"{MAX_STREAMS} streams are open already", {"Retry-After": "5"})
        _, place = history.since(None)
        missed = [] if last_event_id is None else history.newest(LONGEST_PAGE, below=_LAST_ID, above=last_event_id)
        events = _events(request, chain, missed[::-1], place, last_event_id or 0)
        return StreamingResponse(events, headers={"Cache-Control": "no-cache"}, media_type="text/event-stream")

    async def _events(
        request: Request, chain: str | None, records: list[DecisionStatus], place: int, last_id: int
    ) -> AsyncIterator[bytes]:
        streams.add(request.receive)
        try:
            for poll in count():
                if control.stopping or control.controller.tokens.holder_of(bearer(request.scope)) is None:
                    return
                for record in (each for each in records if each.chain in (chain or each.chain, None)):
                    last_id = max(last_id, record.id)
                    yield b"id: %d\ndata: %s\n\n" % (last_id, RECORD.dump_json(record))
                if poll % KEEPALIVE_POLLS == 0:
                    yield b":\n\n"
                await asyncio.sleep(POLL_S)
                records, place = history.since(place)
        finally:
            streams.discard(request.receive)

    return router
