"""Between a function's load and its instances': share out what was sent to the pool, and sum up what they did."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from chains.estimate import Told, pooled
from chains.gauge import Reading, Upstream, Window
from chains.model import Direction
from chains.pools import SHARES
from orchestrator.member import Member
from orchestrator.ports import Ports
from orchestrator.probed import COPING_LOSS
from orchestrator.witness import Witness


def divided(
    members: Mapping[str, Member], ports: Ports, upstream: Upstream, way: Direction, window: Window
) -> dict[str, Upstream]:
    """What was meant for the pool and not sent to any instance was lost on the links of those that are pressed."""
    if len(members) == 1:
        return dict.fromkeys(members, upstream)
    sent_pps = {
        name: ports.sent[member.instance.entrance(way)].rate_pps(window.start_s, window.end_s)
        for name, member in members.items()
    }
    suspects = [name for name, each in members.items() if each.observation.readings[way].overloaded] or sent_pps
    total_pps, suspect_pps = sum(sent_pps.values()), max(1.0, sum(sent_pps[name] for name in suspects))
    return {
        name: Upstream(
            *(
                max(0.0, own + (each - total_pps) * own / suspect_pps * (name in suspects)) if each else 0.0
                for each in upstream
            )
        )
        for name, own in sent_pps.items()
    }


def together(members: Iterable[Member], way: Direction) -> Reading:
    """One download fills a bulk instance. That tells nothing of the pool's capacity, and is overload if it hurts."""
    readings = []
    for member in members:
        reading = member.observation.readings[way]
        if member.bulk_only:
            hurts = reading.overloaded and reading.served_share < 1 - COPING_LOSS
            reading = replace(reading, overloaded=hurts, flat_out_pps=None)
        readings.append(reading)
    return pooled(readings)


def told(
    members: Mapping[str, Member], shares: Mapping[str, int], witnesses: Mapping[str, Witness], now_s: float
) -> Told:
    """The pool is full when the first of those with shares is. What the bulk lane carries comes on top."""
    own = {name: witnesses[name].told(now_s) for name in shares if name in witnesses}
    limits_pps = [each.capacity_pps * SHARES / shares[name] for name, each in own.items() if each.capacity_pps]
    bulk_pps = sum(each.observation.offered_pps for name, each in members.items() if name not in shares)
    return Told(min(limits_pps) + bulk_pps if limits_pps else None, sum(each.verdict_pps for each in own.values()))
