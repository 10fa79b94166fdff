"""Weigh a class by the counters of its own rules, where there are no samples. They are slow, but they are exact.

An agent's word gives a class its order and nothing more: it counts as holding users until the counters have shown that
its function passes none of it.
"""

from collections.abc import Mapping

from chains.estimate import Observation
from chains.evidence import Evidence
from chains.gauge import FLOOD_MIN_PPS
from chains.model import Direction
from chains.routing import droppers
from chains.weighing import Class, Count

# Rule counters are up to half a second late, so one interval alone may be off by that much.
COUNTS_KEPT = 2
COUNTER_LAG_S = 0.5


def add_count(each: Class, count: Count) -> None:
    each.counts = (*each.counts, count._replace(start_s=max(count.start_s, each.seen_s)))[-COUNTS_KEPT:]


def weigh_by_counts(each: Class, observations: Mapping[str, Observation], entering_pps: float, now_s: float) -> None:
    """`entering_pps` is the edge's own count, which is live and so shows at once that a flood has ended."""
    span_s = sum(count.end_s - count.start_s for count in each.counts)
    entered, survived = sum(count.entered for count in each.counts), sum(count.survived for count in each.counts)
    if span_s < COUNTER_LAG_S and not entered:
        return
    each.rate_pps = each.steady_pps = min(entering_pps, entered / max(span_s, COUNTER_LAG_S / 2))
    admitted_pps = each.rate_pps * each.admitted_share
    # Its function is asked even while it seems to drop nothing, or one odd window would end the class's meter for good.
    for name in droppers(each.drops) or [order[0] for order, _ in each.route if len(each.route) == 1]:
        reading = observations[name].readings[Direction.INBOUND]
        if [order[0] for order, _ in each.route] == [name] and reading.offered_pps:
            share = min(1.0, admitted_pps / reading.offered_pps)
            evidence = Evidence.of(reading, share, entered, survived, 1 / max(span_s, COUNTER_LAG_S / 2))
            if evidence.telling:
                each.evidence[name], each.drops[name] = evidence, 1 - evidence.pass_share
            if each.reported:
                # What is still in the member's queue has not had its chance to be counted.
                proved = (
                    evidence.proves_verdict and each.counts[-1].end_s - each.seen_s > COUNTER_LAG_S + reading.delay_s
                )
                each.passes |= survived > 0
                each.has_users = each.passes or (each.has_users and not proved)
        missing_pps = reading.offered_pps - reading.passed_pps
        if missing_pps < min(FLOOD_MIN_PPS, admitted_pps * each.drops[name]) / 2:
            # What comes out of a backlog went in before this window, and says nothing about what goes in now.
            if each.rate_pps >= FLOOD_MIN_PPS and not reading.overloaded:
                each.drops[name] = 0.0
        elif each.rate_pps * each.drops[name] >= FLOOD_MIN_PPS:
            each.flooding_s = now_s
