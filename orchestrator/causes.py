"""Say why a member was not admitted, and how to mend it."""

from chains.admission import Fault, Finding
from chains.model import Function
from orchestrator.kinds import KINDS

_TAG_BYTES = 4


def explain(finding: Finding, function: Function, mtu: int) -> str:
    kind, detail = KINDS[function.kind], finding.detail
    match finding.fault:
        case Fault.NO_PORT:
            return detail
        case Fault.LINK_DOWN:
            return f"the link on port {detail} is down"
        case Fault.MISCABLED:
            return f"a heartbeat came back on {detail}; check the cabling against the config"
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
                f"raise the MTU at both ends of its links to {mtu + _TAG_BYTES}{also}"
            )
        case Fault.DROPS_LABEL:
            return f"it drops {detail}; a member must forward every priority on the chain's VLAN"
