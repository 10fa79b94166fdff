"""Which function a class is taken to belong to, from one window's samples and gauges."""

import pytest

from chains.gauge import Reading, Window
from chains.samples import Batch
from chains.signature import Signature
from chains.weighing import Class, Scale, Tally
from tests.core.test_agents_word import seen

ORDER = "ids", "ddos"
EACH_PPS = 320


def reading(handled_pps, passed_pps):
    share = 1 - passed_pps / handled_pps
    return Reading(handled_pps, handled_pps, passed_pps, share, 0.8 * share, share, surely_handled_pps=handled_pps)


def dropper(each, legs_pps, **readings):
    legs = {leg: [0] * (rate_pps // EACH_PPS) for leg, rate_pps in legs_pps.items()}
    batches = {leg: Batch(headers, EACH_PPS) for leg, headers in legs.items()}
    observations = {name: seen(own) for name, own in readings.items()}
    Scale(batches, {each: legs}, observations, Window(0.8, 1.0, 0), 0.025, 64).weigh(each, legs, each, ORDER)
    return each.dropper


@pytest.mark.parametrize(
    ("ids", "owner"), [(reading(6000, 6000), "ddos"), (reading(20_000, 6000), None)], ids=["queued", "dropped"]
)
def test_a_function_that_passes_none_of_a_class_is_its_own_unless_one_ahead_is_dropping_the_rest(ids, owner):
    legs_pps = {(None, "ids"): 20_000, ("ids", "ddos"): 6000}
    assert dropper(Class(Signature(), 1.0, 1.0), legs_pps, ids=ids, ddos=reading(6000, 0)) == owner


def test_a_class_that_was_split_by_mistake_goes_to_the_function_that_drops_it_unaided():
    each = Class(Signature(), 0.0, 0.9, drops={"ids": 0.7, "ddos": 0.6}, tallies={"ids": Tally(7e4, 1e5)})
    each.route = (ORDER, 10), (ORDER[::-1], 6)
    legs_pps = {(None, "ids"): 20_000, (None, "ddos"): 12_000, ("ids", "ddos"): 6000}
    swamped = Reading(20_000, 6000, 6000, 0, 0, 0.7, 0.1, overloaded=True, surely_handled_pps=6000)
    assert dropper(each, legs_pps, ids=swamped, ddos=reading(18_000, 0)) == "ddos"
