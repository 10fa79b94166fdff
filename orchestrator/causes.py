"""Say why a member gets no traffic, and how to mend it."""

from collections.abc import Sequence

from chains.admission import Fault, Finding
from chains.labels import TAG_BYTES
from chains.model import Function
from orchestrator.kinds import KINDS
from orchestrator.tracking import Tracking


def explain(finding: Finding, function: Function, mtu: int) -> str:
    kind, detail = KINDS[function.kind], finding.detail
    match finding.fault:
        case Fault.ALTERS:
            return f"a heartbeat came back with {detail}; a member must forward frames and their tag unchanged"
        case Fault.DOUBLES:
            return "a heartbeat came back twice; check that the kernel does not bridge the ports beside the filter"
        case Fault.NO_RULE:
            return (
                "its must_drop packet came through, tagged and untagged; "
                "check that its rules are loaded, see bridged frames and drop that packet"
            )
        case Fault.IGNORES_TAGS:
            return f"it ignores tagged frames: it drops its must_drop packet only untagged; {kind.when_ignoring_tags}"
        case Fault.LEAKS:
            return "its must_drop packet came through"
        case Fault.SILENT:
            return f"no {detail} heartbeat comes through; {kind.when_silent}"
        case Fault.TOO_SMALL:
            also = f", and {kind.when_too_small} to {mtu + 22}" if kind.when_too_small else ""
            return (
                f"small frames come through but full-size {detail} ones do not; "
                f"raise the MTU at both ends of its links to {mtu + TAG_BYTES}{also}"
            )
        case Fault.DROPS_LABEL:
            return f"it drops {detail}; a member must forward every priority on the chain's VLAN"
        case Fault.TRACKS_VLAN:
            return (
                "it tracks flows by VLAN id, which changes with the order in a chain of five or more functions; "
                f"{kind.when_tracking_vlans}"
            )
        case _:
            return _explain_cabling(finding)


def _explain_cabling(finding: Finding) -> str:
    match finding.fault:
        case Fault.LINK_DOWN:
            return f"the link on port {finding.detail} is down"
        case Fault.MISCABLED:
            return f"a heartbeat came back on {finding.detail}; check the cabling against the config"
        case _:
            return finding.detail


def explain_link(finding: Finding, mtu: int) -> str:
    match finding.fault:
        case Fault.SILENT:
            return "no heartbeat crosses it; check the cable, and the tunnel if it is one"
        case Fault.TOO_SMALL:
            return f"small frames cross it but full-size ones do not; raise its MTU to {mtu + TAG_BYTES}"
        case Fault.ALTERS:
            return f"a heartbeat came back with {finding.detail}; a link must carry frames and their tag unchanged"
        case Fault.DROPS_LABEL:
            return "it drops some VLAN priorities; a link must carry all of them"
        case Fault.DOUBLES:
            return "a heartbeat crossed it twice; check that it is a plain cable from one port to the other"
        case _:
            return _explain_cabling(finding)


def why_not_moved_onto(tracking: Tracking | None, function: Function) -> str:
    """Why connections that are under way would break on an instance."""
    kind = KINDS[function.kind]
    if tracking is None:
        return "probes have not yet shown whether it picks up connections mid-stream"
    if tracking.picks_up is None:
        return "no test connection got through it; name a port that it allows under must_pass"
    if not tracking.picks_up:
        return f"it does not pick up connections mid-stream; {kind.when_not_picking_up}"
    return f"it drops connections that it knew and has missed a part of; restart it, or {kind.when_dropping_after_gap}"


def why_fixed(reassemblers: Sequence[str]) -> str:
    need = (
        f"{', '.join(reassemblers)} may reassemble fragments"
        if reassemblers
        else "an IDS needs fragments on one VLAN id"
    )
    return f"{need}, and a switch cannot match them to hold them to one order"
