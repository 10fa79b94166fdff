"""The gauge, against a packet-by-packet simulation of a member with a finite queue."""

from collections import deque
from random import Random

import pytest

from chains.capacity import Capacity
from chains.counters import Series
from chains.gauge import Beat, Gauge, Upstream, Window


def measure(offered_pps, capacity_pps, drop_share, queue=2000, counted_after_loss=False, duration_s=0.6):
    random = Random(1)
    sent, returned = Series(), Series()
    gauge = Gauge(sent, returned)
    waiting, free_s, since_s, number = deque(), 0.0, 0.0, 0
    went = came = 0
    now_s, poll_s, beat_s = 0.0, 0.0, 0.0
    while now_s < duration_s:
        now_s += random.expovariate(offered_pps)
        while waiting and waiting[0][0] <= now_s:
            done_s, beat = waiting.popleft()
            if beat:
                gauge.beat_returned(Beat(*beat, done_s))
            else:
                came += random.random() >= drop_share
        beat = None
        if now_s >= beat_s:
            number, beat_s = number + 1, now_s + random.uniform(0, 0.006)
            beat, since_s = (number, since_s, now_s), now_s
        room = len(waiting) < queue
        went += not beat and (room or not counted_after_loss)
        if room:
            free_s = max(free_s, now_s) + 1 / capacity_pps
            waiting.append((free_s, beat))
        if now_s >= poll_s:
            sent.add(now_s, went)
            returned.add(now_s, came)
            polled_s, poll_s, went, came = now_s, now_s + 0.025, 0, 0
    return gauge.read(Window(polled_s - 0.2, polled_s, 0.0), Upstream(offered_pps, offered_pps), 0.0)


@pytest.mark.parametrize("drop_share", [0.3, 0.6, 0.98])
def test_a_member_that_keeps_up_shows_its_verdicts(drop_share):
    reading = measure(20_000, 50_000, drop_share)
    assert not reading.overloaded
    assert 0 < reading.least_drop_share < drop_share
    assert reading.drop_share == pytest.approx(drop_share, abs=0.03)


@pytest.mark.parametrize("counted_after_loss", [False, True], ids=["ring", "link"])
@pytest.mark.parametrize("queue", [64, 2000, 100_000])
@pytest.mark.parametrize("offered_pps", [40_000, 60_000, 150_000])
def test_overload_is_not_taken_for_verdicts(offered_pps, queue, counted_after_loss):
    reading = measure(offered_pps, 20_000, 0.0, queue, counted_after_loss)
    assert reading.overloaded
    assert reading.least_drop_share == 0
    assert reading.offered_pps == pytest.approx(offered_pps, rel=0.1)
    assert reading.flat_out_pps == pytest.approx(20_000, rel=0.4)


@pytest.mark.parametrize("counted_after_loss", [False, True], ids=["ring", "link"])
def test_verdicts_show_through_overload(counted_after_loss):
    reading = measure(60_000, 20_000, 0.95, counted_after_loss=counted_after_loss)
    assert reading.overloaded
    assert reading.least_drop_share > 0.7


@pytest.mark.parametrize(("later_pps", "overloaded"), [(90_000, True), (10_000, False)], ids=["flood", "freeze"])
def test_overload_shows_before_any_heartbeat_has_got_through_the_full_queue(later_pps, overloaded):
    sent, returned = Series(), Series()
    gauge = Gauge(sent, returned)
    for tick in range(1, 17):
        now_s = tick * 0.025
        sent.add(now_s, round(0.025 * (10_000 if tick <= 12 else later_pps)))
        returned.add(now_s, 0)
        gauge.beat_sent(now_s)
        if tick <= 12:
            gauge.beat_returned(Beat(tick, now_s - 0.025, now_s, now_s + 0.001))
    reading = gauge.read(Window(0.2, 0.4, 0.0), Upstream(0, 0), 0.0)
    assert (reading.overloaded, reading.doubtful) == (overloaded, True)


def test_the_costs_of_passing_and_dropping_are_learned_apart():
    capacity = Capacity()
    for _ in range(200):
        capacity = capacity.after_overload(20_000, 0, 0).after_overload(0, 50_000, 0)
    assert 1 / capacity.costs.pass_s == pytest.approx(20_000, rel=0.01)
    assert 1 / capacity.costs.drop_s == pytest.approx(50_000, rel=0.01)


def test_keeping_up_with_more_corrects_a_capacity_that_was_too_low():
    capacity = Capacity().after_overload(10_000, 0, 0).after_keeping_up(30_000, 0, 1)
    assert 1 / capacity.costs.pass_s == pytest.approx(30_000)
