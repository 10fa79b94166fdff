"""What the planner makes of an agent's report, with only the switch's counters to check it by."""

import pytest

from chains.capacity import Capacity
from chains.counting import add_count
from chains.estimate import Observation, Told, estimate
from chains.gauge import Reading, Window
from chains.governor import Governor
from chains.model import Direction, Headers
from chains.planner import propose
from chains.signature import Signature
from chains.strategy import Entering, Strategy
from chains.weighing import Count
from tests.networks import chain, topology

WEB = chain(functions=("firewall", "ids"))
UDP = Signature.of(Headers(17), 4)
CALM = Reading(100, 100, 100, surely_handled_pps=100)
SWAMPED = Reading(50_000, 10_000, 100, 0.99, 0.95, 1.0, 0.01, True, 10_000, 9000)


def seen(reading, told=None):
    return Observation({Direction.INBOUND: reading, Direction.OUTBOUND: Reading()}, Capacity(), told or Told())


def after_report(survived, *, entered=40_000, ids=SWAMPED, seconds=3, odd=None):
    """The classes, some time after the IDS's agent has named UDP."""
    strategy = Strategy(topology(WEB), {"web": Governor(WEB)})
    book = strategy.books["web"]
    book.hints.add("ids", [], [UDP], 0.0)
    for tick in range(1, round(seconds * 10)):
        now_s = tick / 10
        for each in book.classes if tick % 8 == 0 else ():
            add_count(each, Count(now_s - 0.8, now_s, entered, survived))
        observations = {"firewall": seen(CALM), "ids": seen(odd if odd and tick == 20 else ids)}
        strategy.step(observations, Window(now_s - 0.2, now_s, 0), Entering(50_000, None), lambda _: {}, ["web"])
    return book.classes


def test_a_report_gives_a_class_its_order_at_once_and_a_meter_only_when_the_counters_agree():
    ((early,), (later,)) = after_report(0, seconds=0.7), after_report(0)
    assert (early.route[0][0], early.limit_pps) == (("ids", "firewall"), None)
    assert later.limit_pps


@pytest.mark.parametrize(
    "odd", [Reading(4000, 9000, 9000, overloaded=True), Reading(), Reading(9000, 9000, 9000)], ids=str
)
def test_one_window_in_which_nothing_goes_missing_does_not_end_the_meter_for_good(odd):
    (each,) = after_report(0, odd=odd)
    assert each.limit_pps


@pytest.mark.parametrize("survived", [1, 80])
def test_a_class_that_the_counters_show_passing_is_never_shed(survived):
    (each,) = after_report(survived)
    assert each.limit_pps is None


def test_a_class_that_no_packet_meets_lapses_and_a_calm_chain_gets_none():
    assert after_report(0, entered=0, seconds=5) == []
    assert after_report(0, ids=CALM, seconds=1) == []


def test_reported_verdicts_name_a_flood_that_overload_hides_but_no_more_than_is_missing():
    hidden = Reading(20_000, 10_000, 9000, 0.1, 0.0, 0.5, 0.01, True)
    floods = [
        estimate(("ids",), {"ids": seen(hidden, told)}, {}, None).demands["ids"].flood_pps
        for told in (Told(), Told(verdict_pps=2000), Told(verdict_pps=1e9))
    ]
    assert floods == [0, 4000, 10_000]


def test_a_reported_capacity_keeps_a_flood_off_a_function_that_was_never_overloaded():
    passing, dropping = Reading(20_000, 20_000, 20_000), Reading(20_000, 20_000, 100, 0.99, 0.9, 1.0)

    def proposal(told):
        return propose(WEB, estimate(WEB.functions, {"firewall": seen(passing, told), "ids": seen(dropping)}, {}, None))

    assert proposal(Told()).cause == "saving"
    assert proposal(Told(capacity_pps=21_000)).cause == "relief"
