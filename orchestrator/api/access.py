"""Who may call what, and how often. It stands ahead of routing, so nothing under /api is read for a stranger."""

import time
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote

from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.allowance import Allowance
from orchestrator.api.exchange import bearer, problem
from orchestrator.report import MAX_REPORTS_PER_S
from orchestrator.status import DaemonStatus
from orchestrator.tokens import Holder, Role, Tokens

# For each token, and for each address that calls without one. A hundred dashboards need a fifth of this.
MAX_REQUESTS_PER_S = 500
BURST_S = 2

# Both threads share one interpreter. Beyond a short burst the API takes no more than this share of it.
CPU_SHARE = 0.4
CPU_BURST_S = 0.25

_HEALTH = ("/healthz", "/readyz", "/metrics")
_EACH_DAEMONS_OWN = ("/api/v1/daemon", "/api/v1/reload")


def _objection(holder: Holder, method: str, path: str) -> str | None:
    if holder.role is Role.AGENT or (method == "POST" and path.endswith("/reports")):
        own = method == "POST" and path == f"/api/v1/instances/{holder.instance}/reports" and holder.role is Role.AGENT
        return None if own else "an agent's token is good for its own instance's reports, and no other token is"
    if holder.role is Role.READ and (method not in ("GET", "HEAD") or path.startswith("/api/v1/tokens")):
        return "this token is read-only; that needs an admin's"
    return None


def _referral(scope: Scope, leader: str | None) -> ASGIApp:
    if leader is None:
        return problem(503, "this daemon is standing by, and knows of no leader", {"Retry-After": "1"})
    query = b"?" + scope["query_string"] if scope["query_string"] else b""
    place = leader.rstrip("/") + quote(scope["raw_path"] + query, safe="/?&=%")
    return problem(307, f"this daemon is standing by; the leader is at {leader}", {"Location": place})


class Access:
    def __init__(self, app: ASGIApp, tokens: Tokens, daemon: Callable[[], DaemonStatus]) -> None:
        self._app, self._tokens, self._daemon = app, tokens, daemon
        self._allowance = lru_cache(maxsize=4096)(lambda caller, per_s: Allowance(per_s, BURST_S * per_s))
        self._free_s, self._spent_s = 0.0, 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._pace()
        app, path = self._app, scope["path"]
        holder = self._tokens.holder_of(bearer(scope))
        per_s = MAX_REPORTS_PER_S if holder and holder.role is Role.AGENT else MAX_REQUESTS_PER_S
        # Readers cannot use up what changes or a health check need.
        caller = holder or (scope["client"] or [None])[0], scope["method"] in ("GET", "HEAD"), path in _HEALTH and path
        if not self._allowance(caller, per_s).take(1, time.monotonic()):
            app = problem(429, f"more than {per_s} requests a second", {"Retry-After": "1"})
        elif path.startswith("/api") and holder is None:
            detail = "send `Authorization: Bearer TOKEN`; the admin's is in the file `token` in state_dir"
            app = problem(401, detail, {"WWW-Authenticate": "Bearer"})
        elif path.startswith("/api") and holder and (objection := _objection(holder, scope["method"], path)):
            app = problem(403, objection)
        elif path.startswith("/api") and path not in _EACH_DAEMONS_OWN and self._daemon().role == "standby":
            app = _referral(scope, self._daemon().leader)
        await app(scope, receive, send)

    def _pace(self) -> None:
        """The whole thread sleeps, on purpose: that leaves the interpreter to the control loop."""
        now_s, spent_s = time.monotonic(), time.thread_time()
        self._free_s = (
            max(self._free_s, now_s - CPU_BURST_S) + min(spent_s - self._spent_s, CPU_BURST_S / 10) / CPU_SHARE
        )
        self._spent_s = spent_s
        if self._free_s > now_s:
            time.sleep(self._free_s - now_s)
