"""Routes for instances: their state, maintenance, and their agents' reports."""

import time

from fastapi import APIRouter, Request
from starlette.exceptions import HTTPException

from orchestrator.api.exchange import Control, look_up, read_body
from orchestrator.report import MAX_REPORT_BYTES, MAX_REPORTS_PER_S, Instructions, Report
from orchestrator.status import MemberStatus


def routes(control: Control) -> APIRouter:
    router, controller = APIRouter(prefix="/api/v1/instances"), control.controller
    reported: dict[str, tuple[int, int]] = {}

    @router.get("")
    async def instances() -> dict[str, list[MemberStatus]]:
        return {"instances": list(controller.status.members.values())}

    @router.get("/{name}")
    async def instance(name: str) -> MemberStatus:
        return look_up("instance in any chain", name, controller.status.members)

    @router.put("/{name}/drain")
    async def drain(name: str, force: bool = False) -> MemberStatus:
        await instance(name)
        return await control.run(controller.drain(name, force=force))

    @router.delete("/{name}/drain")
    async def resume(name: str, force: bool = False) -> MemberStatus:
        await instance(name)
        return await control.run(controller.resume(name, force=force))

    @router.post("/{name}/reports")
    async def report(name: str, request: Request) -> Instructions:
        await instance(name)
        second, (last, count) = int(time.monotonic()), reported.get(name, (0, 0))
        reported[name] = second, count * (second == last) + 1
        if reported[name][1] > MAX_REPORTS_PER_S:
            raise HTTPException(429, f"more than {MAX_REPORTS_PER_S} reports in a second", {"Retry-After": "1"})
        await control.run(controller.hear(name, await read_body(request, Report, "a report", MAX_REPORT_BYTES)))
        function = controller.topology.function_of[name]
        return Instructions(
            urgent_rules=sorted(function.response.rules) if function.response else [],
            mtu=max(chain.mtu for chain in controller.topology.chains_through(function.name)),
        )

    return router
