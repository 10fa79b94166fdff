"""A roster, run against instances that are M/M/1 queues."""

from math import cos, pi

from chains.model import Parking
from chains.parking import Duty, Roster

NAMES = ("a", "b", "c", "d")
CAPACITY_PPS = 10_000
TERMS = Parking(delay_target_s=0.002, after_s=1)


def run(load_pps, duration_s, terms=TERMS, believed_pps=CAPACITY_PPS, movable=NAMES, noise_s=0.0):
    """At each tick: the instances at work, and the load of each."""
    roster, seen = Roster(), []
    for tick in range(round(duration_s * 20)):
        active = len(NAMES) - len(roster.parked)
        each_pps = load_pps(tick / 20) / active
        loads = {name: 0.0 if name in roster.parked else each_pps for name in NAMES}
        duties = {
            name: Duty(1, own, noise_s + 1 / max(CAPACITY_PPS - own, 10), *[own >= CAPACITY_PPS] * 2, believed_pps)
            for name, own in loads.items()
        }
        roster.step(terms, duties, movable, tick / 20)
        seen.append((active, each_pps))
    return seen


def test_over_a_day_instances_follow_the_load_and_wake_before_the_target_is_missed():
    seen = run(lambda time_s: 16_000 - 14_000 * cos(2 * pi * time_s / 120), 120)
    assert [seen[at][0] for at in (150, 1200, -1)] == [1, 4, 1]
    assert max(1 / (CAPACITY_PPS - each_pps) for _, each_pps in seen) <= TERMS.delay_target_s


def test_a_sudden_overload_wakes_all_at_the_next_tick():
    assert [active for active, _ in run(lambda time_s: 1000 if time_s < 10 else 30_000, 11)[200:202]] == [1, 4]


def test_late_heartbeats_overrule_a_capacity_that_is_believed_too_high_and_the_roster_then_rests():
    seen = run(lambda _: 19_200, 120, believed_pps=50_000)
    assert {active for active, _ in seen[400:]} == {3}


def test_delay_that_parked_instances_show_too_wakes_none():
    roster = Roster()
    roster.parked = {"b"}
    for tick in range(100):
        roster.step(TERMS, {"a": Duty(1, 500, 0.01), "b": Duty(1, 0, 0.01)}, NAMES, tick / 20)
    assert roster.parked == {"b"}


def test_with_no_capacity_known_the_heartbeats_give_one():
    assert run(lambda _: 12_000, 30, believed_pps=None)[-1][0] == 2


def test_the_minimum_stays_at_work_and_so_do_instances_that_cannot_be_moved():
    assert run(lambda _: 0, 20, Parking(0.002, min_active=2, after_s=1))[-1][0] == 2
    assert run(lambda _: 0, 20, movable=())[-1][0] == 4


def test_an_instance_that_loses_packets_from_a_short_queue_wakes_the_rest():
    roster = Roster()
    roster.parked = {"b"}
    roster.step(TERMS, {"a": Duty(1, 9000, 0.001, True, True, 50_000), "b": Duty(1, 0, 0.0001)}, NAMES, 0)
    assert not roster.parked
