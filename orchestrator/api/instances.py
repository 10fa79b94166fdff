"""Routes for instances: their state, maintenance, and their agents' reports."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from chains.parking import SLOWED_SHARE
from orchestrator.api.exchange import Control, Listing, Paging, answer, look_up, read_body
from orchestrator.api.openapi import InstanceName, gives, takes
from orchestrator.report import MAX_REPORT_BYTES, Instructions, Report
from orchestrator.status import MemberStatus, Status

_INSTANCES = Listing("instances", MemberStatus)

Force = Annotated[bool, Query(description="Move traffic even if open connections may break.")]


def routes(control: Control) -> APIRouter:
    router = APIRouter(prefix="/instances", tags=["instances"])

    def known(name: str, status: Status | None = None) -> MemberStatus:
        return look_up("instance in any chain", name, (status or control.status).members)

    @router.get("", response_model=_INSTANCES.model)
    async def list_instances(paging: Paging) -> Response:
        return _INSTANCES.by_name(control.status.members, paging)

    @router.get("/{name}", response_model=MemberStatus)
    async def get_instance(name: InstanceName) -> Response:
        return answer(known(name))

    @router.put("/{name}/drain", response_model=MemberStatus)
    async def drain_instance(name: InstanceName, request: Request, force: Force = False) -> Response:
        """Answers once `safe_to_stop` is true, or after 8 s. 409 if no other instance can take its traffic."""
        return answer(await control.run(control.commands(request).drain(known(name).name, force=force)))

    @router.delete("/{name}/drain", response_model=MemberStatus)
    async def resume_instance(name: InstanceName, request: Request, force: Force = False) -> Response:
        return answer(await control.run(control.commands(request).resume(known(name).name, force=force)))

    @router.post(
        "/{name}/reports",
        response_model=Instructions,
        responses=gives({"urgent_rules": ["1:9000005"], "mtu": 1500}),
        openapi_extra=takes(Report, {"summary": {"interval_s": 1.0, "busy": 0.4, "verdict_drops_pps": 12}}),
    )
    async def take_report(name: InstanceName, request: Request) -> Response:
        """For `rechain agent`, with this instance's own token."""
        status = control.status
        function = status.topology.functions[known(name, status).function]
        await control.run(control.controller.hear(name, await read_body(request, Report, MAX_REPORT_BYTES)))
        mtu = max(chain.mtu for chain in status.topology.chains_through(function.name))
        load, terms = status.members[name].load, function.parking
        held = terms and not load.overloaded and load.delay_s < terms.delay_target_s
        target_s = SLOWED_SHARE * terms.delay_target_s if terms and held else None
        urgent = sorted(function.response.rules) if function.response else []
        return answer(Instructions(urgent_rules=urgent, mtu=mtu, delay_target_s=target_s))

    return router
