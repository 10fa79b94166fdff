"""Who may call what. An agent's token opens one route: the one that takes its own instance's reports."""

import secrets
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.api.exchange import problem


class RequireToken:
    """Stands ahead of routing, so that nothing under /api is looked up or read for a stranger."""

    def __init__(self, app: ASGIApp, token: str, agent_tokens: Mapping[str, str]) -> None:
        self._app, self._token = app, token
        self._agents = {f"/api/v1/instances/{name}/reports": each for name, each in agent_tokens.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, path = self._app, scope["path"]
        if path.startswith("/api"):
            wanted = self._agents.get(path, self._token)
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(
                token.strip().encode("latin-1"), wanted.encode()
            ):
                file = "agents/INSTANCE" if path.endswith("/reports") else "token"
                detail = f"send `Authorization: Bearer TOKEN`, with the contents of the file `{file}` in state_dir"
                app = problem(401, detail, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)
