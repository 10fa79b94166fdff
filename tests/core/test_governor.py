"""Estimator, planner and governor in a closed loop, against a fluid model of the members."""

from random import Random

import pytest

from chains.capacity import Capacity, Costs
from chains.decisions import Decision, Journal
from chains.estimate import estimate, observe
from chains.gauge import Reading
from chains.governor import CALM_S, Governor
from chains.model import Direction
from chains.orders import permitted_orders
from chains.planner import Cause
from tests.networks import chain

TICK_S = 0.025
USERS_PPS = 1500


class World:
    def __init__(self, capacities_pps, web=None, noise=0.04):
        self.governor = Governor(web or chain())
        self.capacities_pps, self.noise = capacities_pps, noise
        self.learned = dict.fromkeys(capacities_pps, Capacity())
        self.random, self.now_s, self.estimate, self.served = Random(1), 0.0, None, 1.0

    def run(self, seconds, floods=(), users_pps=USERS_PPS):
        """Each flood is the functions that would drop it, and its rate. Returns the changes of order."""
        changes = sum(self.governor.journal.counts.values())
        for _ in range(round(seconds / TICK_S)):
            self.now_s += TICK_S
            self._tick([*floods, ((), users_pps)])
        return sum(self.governor.journal.counts.values()) - changes

    def _tick(self, flows):
        order, observations, self.served = self.governor.order, {}, 1.0
        for name in order:
            offered = sum(rate for _, rate in flows)
            served = min(1, self.capacities_pps[name] / offered)
            flows = [(droppers, rate * served) for droppers, rate in flows if name not in droppers]
            passed = sum(rate for _, rate in flows)
            handled = offered * served * self.random.gauss(1, self.noise if served < 1 else 0.002)
            share = max(0, 1 - passed / handled)
            reading = Reading(
                offered, handled, passed, share, max(0, 1 - 1.3 * passed / handled), 1 - passed / offered,
                overloaded=served < 1, flat_out_pps=handled if served < 1 else None,
            )  # fmt: skip
            readings = {Direction.INBOUND: reading, Direction.OUTBOUND: Reading()}
            observations[name] = observe(readings, self.learned[name], self.now_s)
            self.learned[name] = observations[name].capacity
            self.served *= served
        self.estimate = estimate(order, observations, {}, self.estimate)
        self.governor.consider(self.estimate, self.now_s)


def strong(name):
    return {"ddos": 20_000, "firewall": 20_000, "ids": 20_000, name: 80_000}


@pytest.mark.parametrize("dropper", ["ddos", "firewall", "ids"])
@pytest.mark.parametrize("start", permitted_orders(chain()))
def test_the_function_that_drops_a_flood_goes_first_stays_there_and_then_goes_back(start, dropper):
    world = World(strong(dropper), chain(functions=start))
    assert world.run(0.3, [([dropper], 60_000)]) == (start[0] != dropper)
    assert (world.governor.order[0], world.served) == (dropper, 1)
    assert world.run(30, [([dropper], 60_000)]) == 0
    assert world.run(CALM_S - 0.5) == 0
    world.run(1)
    assert world.governor.order == start


def test_a_decision_records_what_was_seen_expected_and_gained():
    world = World(strong("ids"))
    world.run(2, [(["ids"], 60_000)])
    (decision,) = world.governor.journal.decisions
    assert "ids drops 98%" in decision.seen
    assert "ddos is overloaded" in decision.seen
    assert decision.measured_gain == pytest.approx(decision.expected_gain, abs=0.1)
    assert decision.loads_before_pps["ddos"] > 60_000 > 2000 > decision.loads_after_pps["ddos"]


def test_a_surge_of_users_changes_nothing():
    assert World(strong("ddos")).run(30, users_pps=70_000) == 0


def test_background_noise_changes_nothing():
    assert World(strong("ids")).run(30, [(["ids"], 200)]) == 0


def test_constraints_hold_even_against_a_gain():
    world = World(strong("ids") | {"firewall": 80_000}, chain(before=(("firewall", "ids"),)))
    world.run(5, [(["ids"], 60_000)])
    assert world.governor.order == ("firewall", "ids", "ddos")


def test_a_flood_hidden_behind_an_overloaded_function_is_found_by_a_trial():
    world = World(strong("firewall"), chain(functions=("ids", "ddos", "firewall")))
    world.run(2, [(["ids", "firewall"], 60_000)])
    assert (world.governor.order[0], world.served) == ("firewall", 1)


def test_a_chain_that_keeps_up_is_not_gambled_on_an_unknown_capacity():
    world = World({"ddos": 90_000, "firewall": 90_000, "ids": 20_000})
    for _ in range(200):
        world.run(TICK_S, [(["ids"], 16_000), (["firewall"], 10_000)])
        assert world.served == 1


@pytest.mark.parametrize("seed", range(10))
def test_floods_that_no_order_can_carry_do_not_make_it_flap(seed):
    random = Random(seed)
    world = World({name: random.uniform(16_000, 24_000) for name in ("ddos", "firewall", "ids")})
    floods = [([name], random.uniform(10_000, 40_000)) for name in world.capacities_pps]
    world.run(5, floods)
    assert world.run(60, floods) <= 1


def test_pulses_soon_stop_moving_the_order():
    world = World(strong("ids"))
    changes = sum(world.run(1, [(["ids"], 60_000)]) + world.run(CALM_S + 1) for _ in range(10))
    assert (changes, world.governor.order[0]) == (3, "ids")


def test_a_pin_holds_under_attack_and_the_planner_resumes_without_it():
    world = World(strong("ids"))
    world.governor.pin(("firewall", "ddos", "ids"), 0)
    assert world.run(2, [(["ids"], 60_000)]) == 0
    world.governor.unpin(world.now_s)
    world.run(0.3, [(["ids"], 60_000)])
    assert world.governor.order[0] == "ids"


def test_a_decision_about_functions_that_a_reload_has_removed_is_left_unjudged():
    journal = Journal()
    journal.add(stale := Decision(0.0, Cause.LAPSE, "", "", None, {"gone": 5}))
    journal.judge_classes({"ids": 5}, {"ids": Costs.flat(10)}, 9.0)
    assert stale.loads_after_pps is None
