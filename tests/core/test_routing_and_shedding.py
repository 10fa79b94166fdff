from itertools import permutations
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chains import prediction
from chains.capacity import Capacity, Costs
from chains.estimate import Observation
from chains.gauge import Reading
from chains.model import Direction
from chains.routing import Mixed, rerouted, split
from chains.shedding import FILL, LEAST_RATE_PPS, Budget, limits_pps
from chains.streams import BUCKETS, Stream, total_work, whole

NAMES = "ddos", "firewall", "ids"
ORDERS = tuple(permutations(NAMES))
EQUAL = dict.fromkeys(NAMES, Costs.flat(20_000))


def busiest(streams, costs=EQUAL):
    return max(total_work(streams, costs).values())


def test_three_equal_floods_split_evenly_load_each_function_by_two_thirds():
    mixed = [Mixed(Stream(30_000, whole(NAMES), dict.fromkeys(NAMES, 1 / 3)), ORDERS)]
    assert busiest([mixed[0].stream]) == pytest.approx(1.5)
    assert busiest(rerouted(mixed, split(mixed, [], EQUAL))) == pytest.approx(1.0, abs=0.04)


@given(
    st.lists(st.floats(0, 0.33), min_size=3, max_size=3),
    st.lists(st.integers(5_000, 100_000), min_size=3, max_size=3),
    st.lists(st.sampled_from(ORDERS), min_size=1, unique=True),
    st.booleans(),
)
def test_a_split_uses_permitted_orders_and_is_about_as_good_as_the_best_of_them_or_better(
    drops, rates, orders, divisible
):
    costs = {name: Costs.flat(rate) for name, rate in zip(NAMES, rates, strict=True)}
    mixed = [Mixed(Stream(30_000, whole(orders[0]), dict(zip(NAMES, drops, strict=True))), orders, divisible)]
    (route,) = split(mixed, [], costs)
    assert sum(buckets for _, buckets in route) == BUCKETS
    assert {order for order, _ in route} <= set(orders)
    assert divisible or len(route) == 1
    best = min(busiest(rerouted(mixed, [whole(order)]), costs) for order in orders)
    assert busiest(rerouted(mixed, [route]), costs) <= best * 1.07


def flood(rate_pps, order=NAMES, dropper="ddos"):
    return Stream(rate_pps, whole(order), {dropper: 1.0})


def test_floods_share_what_users_leave_and_a_small_one_is_left_alone():
    users = [Stream(4000, whole(NAMES))]
    floods = [flood(100_000), flood(2000), flood(50_000), flood(90_000, NAMES[::-1], "ids")]
    assert limits_pps(floods, users, EQUAL, {"ddos": 0.8}) == pytest.approx([5000, 4000, 5000, inf])


def test_a_flood_is_held_for_a_function_that_has_to_stand_ahead_of_its_own():
    costs = EQUAL | {"ids": Costs.flat(1e6)}
    assert limits_pps([flood(100_000, dropper="ids")], [], costs, {"ddos": 0.5, "ids": 0.5}) == pytest.approx([10_000])


def test_a_meter_never_closes():
    assert limits_pps([flood(100_000)], [Stream(90_000, whole(NAMES))], EQUAL, {"ddos": 0.8}) == [LEAST_RATE_PPS]


@pytest.mark.parametrize("true_capacity", [0.3, 0.7, 1.0])
def test_heartbeats_bring_a_budget_to_just_under_the_true_capacity(true_capacity):
    def seen(fill):
        reading = Reading(fill, min(fill, true_capacity), overloaded=fill > true_capacity)
        return Observation({Direction.INBOUND: reading}, Capacity())

    budget, fills = Budget.first(seen(5), 0, strained=False), []
    for tick in range(1, 2400):
        budget = budget.after(seen(budget.fill), tick / 20, strained=False)
        fills.append(budget.fill)
    assert sum(fill > true_capacity for fill in fills) < 0.02 * len(fills)
    assert sum(fills[400:]) / len(fills[400:]) > 0.99 * FILL * true_capacity


def test_the_prediction_agrees_with_the_arithmetic():
    mix = prediction.Mix(EQUAL, ORDERS, 1000, [prediction.Flood(10_000, name) for name in NAMES])
    assert prediction.served_share(prediction.fixed(NAMES)(mix), EQUAL) == pytest.approx(20 / 31, abs=0.001)
    assert prediction.survives_pps(prediction.best_order, mix) == pytest.approx(20_000 / 0.95 - 1000, rel=0.01)
    assert prediction.survives_pps(prediction.signatures, mix) == pytest.approx(3 * 19_350, rel=0.02)
    assert prediction.survives_pps(prediction.shedding, mix) == inf
