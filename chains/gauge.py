"""Tell what a member drops by verdict from what it loses to overload, in one direction.

Port counters alone cannot: both make packets go in and not come out. Heartbeats share the member's queue with the
traffic, which gives two more facts. Two that came back bracket the same packets at both ports, however long the queue.
And overload loses heartbeats as it loses traffic, while no verdict does.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf, sqrt
from typing import NamedTuple

from chains.counters import Series

# Fewer packets a second than this trouble no member, and are too few to measure in a fifth of a second.
FLOOD_MIN_PPS = 400.0

# A queue that never gets shorter than this for a whole interval is a standing one: the test that CoDel uses.
# A few heartbeats may all be unlucky, so it takes many to believe in a queue as short as a link's.
STANDING_INTERVAL_S = 0.1
SHORT_QUEUE_S = 0.0005
LONG_QUEUE_S = 0.02
FEW_BEATS = 3
MANY_BEATS = 12

# A queue that fills at once loses most heartbeats and holds up the rest, so none may come back to show it. It is taken
# to be full when they have been awaited this long, and the load has grown by this factor since the last one.
SWAMPED_S, SWAMPED_LOAD = 0.045, 2.0

# A link is suspected when this share of what the switch had for it was not sent.
MIN_GAP_SHARE = 0.04

# One lost heartbeat is an accident; overload loses several, and a clear share.
MIN_LOST_BEATS = 2
MIN_LOST_SHARE = 0.08

# Loss with no queue, at less than this part of a load that the member has carried before, happens somewhere else.
PLAUSIBLE_LOAD = 0.7

# Members work in bursts, so counters read between samples are off by about this much.
COUNTER_SLACK = 0.15

# A lone heartbeat finds room in a full queue more often than a packet in a burst does. The share of heartbeats that
# got in is raised to these powers to give the likely share of packets, and the least.
LIKELY_LUCK = 1.25
MOST_LUCK = 1.75

# A short queue may be full for bursts and lose no heartbeat at all, so this much more may be lost there unseen.
UNSEEN_LOSS = 0.3

# The weight that earlier readings keep in telling whether losses happen on the link.
_LINK_MEMORY = 0.99

# Overload must have lasted this long before the rate at which the member worked is taken as its capacity.
STEADY_S = 0.06

# Standard deviations by which heartbeat luck must be ruled out before a loss counts as a verdict.
CONFIDENCE = 3.0

_BEATS_KEPT = 256


class Beat(NamedTuple):
    """A heartbeat that came back. It stands for the traffic sent since the heartbeat before it."""

    number: int
    since_s: float
    sent_s: float
    back_s: float

    @property
    def delay_s(self) -> float:
        return self.back_s - self.sent_s


class Upstream(NamedTuple):
    """What the switch took in for a member. From counters the two are equal; from samples they are not."""

    likely_pps: float
    least_pps: float


class Window(NamedTuple):
    start_s: float
    end_s: float
    control_delay_s: float
    """The round trip to the switch, which is part of every heartbeat's delay and none of the member's doing."""


@dataclass(frozen=True)
class Reading:
    offered_pps: float = 0.0
    handled_pps: float = 0.0
    """What the member got to judge: the offered load less what was lost or is still queued."""
    passed_pps: float = 0.0
    drop_share: float = 0.0
    """The best guess at the share of handled packets dropped by verdict; the next two bound it."""
    least_drop_share: float = 0.0
    most_drop_share: float = 0.0
    delay_s: float = 0.0
    overloaded: bool = False
    flat_out_pps: float | None = None
    """The rate at which it handled packets since the overload began, once that has lasted."""
    surely_handled_pps: float = 0.0
    doubtful: bool = False
    """There are signs of overload that more heartbeats would settle."""

    @property
    def served_share(self) -> float:
        return min(1.0, self.handled_pps / self.offered_pps) if self.overloaded and self.offered_pps else 1.0


class Gauge:
    def __init__(self, sent: Series, returned: Series) -> None:
        self._sent, self._returned = sent, returned
        self._beats: deque[Beat] = deque(maxlen=_BEATS_KEPT)
        self._idle_delay_s = inf
        self._link_evidence_pps = 0.0
        self._awaited_s = inf

    def beat_sent(self, now_s: float) -> None:
        self._awaited_s = min(self._awaited_s, now_s)

    def beat_returned(self, beat: Beat) -> None:
        self._awaited_s = inf
        if not self._beats or beat.number > self._beats[-1].number:
            self._beats.append(beat)
            self._idle_delay_s = min(self._idle_delay_s, beat.delay_s)

    def read(self, window: Window, upstream: Upstream, proven_pps: float) -> Reading:
        start_s, end_s, control_delay_s = window
        sent_pps = self._sent.rate_pps(start_s, end_s)
        passed_pps = self._returned.rate_pps(start_s, end_s)
        loaded = sent_pps >= FLOOD_MIN_PPS
        gap = loaded and sent_pps < upstream.least_pps * (1 - MIN_GAP_SHARE)
        beats = self._window(start_s, end_s)
        if len(beats) < 2:
            offered_pps, most = upstream.least_pps if gap else sent_pps, _share_missing(passed_pps, sent_pps)
            return Reading(offered_pps, passed_pps, passed_pps, 0, 0, most, end_s - start_s, loaded, None, passed_pps)

        first, last = beats[0], beats[-1]
        asked = last.number - first.number
        lost = asked - (len(beats) - 1)
        idle_s = self._idle_delay_s + control_delay_s
        recent = sum(beat.back_s >= last.back_s - STANDING_INTERVAL_S for beat in beats)
        waits_s = [beat.delay_s - idle_s for beat in beats[-max(recent, FEW_BEATS) :]]
        standing_s = SHORT_QUEUE_S if len(waits_s) >= MANY_BEATS or gap else LONG_QUEUE_S
        lossy = lost >= (1 if gap else max(MIN_LOST_BEATS, MIN_LOST_SHARE * asked))
        plausible = max(sent_pps, upstream.least_pps) >= PLAUSIBLE_LOAD * proven_pps
        overloaded = loaded and (min(waits_s) > standing_s or (lossy and plausible))
        long_queue = waits_s[-1] > LONG_QUEUE_S

        went_in, answered, came_out = self._passage(beats)
        offered_pps, likely_in, surely_in = upstream.likely_pps if gap and overloaded else sent_pps, 1.0, 1.0
        if loaded and not long_queue and self._loses_on_link(sent_pps, upstream, answered, gap=gap and overloaded):
            if overloaded and not gap:
                offered_pps /= max(answered, 1 - UNSEEN_LOSS)
        elif overloaded or lost:
            likely_in = answered**LIKELY_LUCK
            surely_in = _at_least(answered, asked) ** MOST_LUCK * (1 if long_queue else 1 - UNSEEN_LOSS)

        # As a flood begins, the one burst ahead of the last heartbeat may be most of all that has come out.
        at_most_out = self._returned.between(first.back_s, self._returned.next_sample_s(last.back_s))
        least = _share_missing(max(at_most_out, came_out * (1 + COUNTER_SLACK)), went_in * surely_in)
        handled = max(came_out, went_in * likely_in)
        span_s = max(last.back_s - first.back_s, (end_s - start_s) / 2)
        awaited_s = end_s - self._awaited_s - idle_s
        swamped = loaded and awaited_s > SWAMPED_S and sent_pps > SWAMPED_LOAD * handled / span_s
        # A short queue that loses nothing may only mean that the member's host is busy with something else.
        falling_behind = overloaded and (lossy or gap or long_queue)
        # With no verdict proved, lucky heartbeats are all that speaks for more than came out.
        got_in = likely_in if least or likely_in == 1 else likely_in**MOST_LUCK
        return Reading(
            offered_pps=offered_pps,
            handled_pps=handled / span_s,
            passed_pps=passed_pps,
            drop_share=_share_missing(came_out, handled),
            least_drop_share=least,
            most_drop_share=_share_missing(came_out, went_in),
            delay_s=max(0.0, sum(waits_s) / len(waits_s) + self._idle_delay_s),
            overloaded=overloaded or swamped,
            flat_out_pps=self._flat_out_pps(beats, idle_s + standing_s, got_in) if falling_behind else None,
            surely_handled_pps=max(came_out, went_in * surely_in) / span_s,
            doubtful=loaded
            and (
                gap
                or lost > 0
                or awaited_s > LONG_QUEUE_S
                or min(beat.delay_s for beat in beats) > idle_s + SHORT_QUEUE_S
            ),
        )

    def _loses_on_link(self, sent_pps: float, upstream: Upstream, answered: float, *, gap: bool) -> bool:
        """Whether overload loses packets before the port counts them as sent, so that all that it counts got in.

        It does if the switch had more for the member than it sent, by at least half of what the heartbeats lost.
        """
        if upstream.likely_pps and (gap or answered < 1):
            lost_pps = sent_pps * (1 / max(answered, 0.25) - 1)
            self._link_evidence_pps *= _LINK_MEMORY
            self._link_evidence_pps += upstream.likely_pps - sent_pps - lost_pps / 2
        return gap or self._link_evidence_pps > 0

    def _passage(self, beats: Sequence[Beat]) -> tuple[float, float, float]:
        """From the first heartbeat to the last: packets sent, the share whose heartbeat came back, and packets out."""
        went_in = self._sent.between(beats[0].sent_s, beats[-1].sent_s)
        unanswered = sum(self._sent.between(a.sent_s, b.since_s) for a, b in pairwise(beats) if b.number > a.number + 1)
        answered = max(0.0, 1 - unanswered / went_in) if went_in else 1.0
        return went_in, answered, self._returned.between(beats[0].back_s, beats[-1].back_s)

    def _flat_out_pps(self, beats: Sequence[Beat], late_s: float, got_in: float) -> float | None:
        troubled = [at for at, (a, b) in enumerate(pairwise(beats)) if a.delay_s > late_s or b.number > a.number + 1]
        beats = beats[troubled[0] : troubled[-1] + 1] if troubled else beats[:1]
        span_s = beats[-1].back_s - beats[0].back_s
        if span_s < STEADY_S:
            return None
        went_in, _, came_out = self._passage(beats)
        return max(came_out, went_in * got_in) / span_s

    def _window(self, start_s: float, end_s: float) -> list[Beat]:
        """The heartbeats that came back in the window, and the one before them."""
        beats = []
        for beat in reversed(self._beats):
            if beat.back_s <= end_s:
                beats.append(beat)
                if beat.back_s <= start_s:
                    break
        return beats[::-1]


def _share_missing(part: float, whole: float) -> float:
    return max(0.0, 1 - part / whole) if whole > 0 else 0.0


def _at_least(share: float, trials: int) -> float:
    """The lower end of Wilson's score interval."""
    spread = CONFIDENCE**2 / trials
    margin = sqrt(max(0.0, spread * share * (1 - share)) + spread**2 / 4)
    return max(0.0, (share + spread / 2 - margin) / (1 + spread))
