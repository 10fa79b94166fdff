"""Say why a chain is not ready."""

from collections.abc import Iterator

from chains.admission import Fault
from chains.model import Chain
from orchestrator.session import Session


def obstacles(session: Session, chain: Chain) -> Iterator[str]:
    """What keeps a chain from carrying traffic as planned. An instance that others stand in for is no obstacle."""
    pools = [session.pools[name] for name in chain.functions]
    switches = session.needed_switches(chain)
    yield from (f"switch {name} is not connected" for name in switches if not session.ports.present(name))
    yield from filter(None, [session.fits[chain.name].closed, session.changeovers.obstacle(chain.name)])
    yield from session.routes.obstacles(chain)
    for pool in pools:
        yield from (f"{name}: {cause}" for name in pool.shares or pool.members if (cause := pool.cause(name)))
    for edge in chain.ports:
        if (finding := session.ports.findings.get(edge)) and finding.fault is Fault.NO_PORT:
            yield finding.detail
    if chain.vlans and not session.plan.sees_stacked_tags:
        yield (
            f"switch {session.sensor.blind_to_stacked_tags} has not shown that it can tell two tags from one, so "
            "listed VLANs are shut out; on Open vSwitch set other_config:vlan-limit to 1"
        )
    for name, each in ((name, each) for name, each in session.attachments.items() if not each.away):
        if each.reconciler.problem and (name in switches or session.opening):
            yield f"switch {name}: {each.reconciler.problem}"
        elif not each.reconciler.settled and session.opening:
            yield f"switch {name}: its rules are being installed"
