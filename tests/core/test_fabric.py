"""The promises across switches that apply their updates at different times."""

from dataclasses import replace
from itertools import combinations, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chains.abilities import Ability, needs, why_closed
from chains.adoption import adopt, gather
from chains.capacity import Capacity, Costs
from chains.compiler import compile_rules
from chains.crossings import find_crossings
from chains.difference import difference
from chains.estimate import Carriage, Observation, estimate
from chains.gauge import Reading
from chains.governor import Governor
from chains.labels import Tag, assign_labels
from chains.model import Chain, Direction, Function, Headers, Instance, Link, Port, Steering, Switch, Topology, Vlan
from chains.orders import permitted_orders
from chains.paths import find_paths
from chains.plan import ChainPlan, Gate, Plan, PoolPlan
from chains.planner import propose
from chains.pools import home
from chains.routing import Mixed, _works
from chains.streams import Stream, whole, work
from chains.trace import ip_packet, member_wiring, trace
from chains.transit import plan_transit
from tests.networks import EIGHT, chain, rules_for, topology

TCP = ip_packet(Headers(6, dst_port=80), 4)


def network(places, links, edges=("s0", "s0"), **options):
    """`places` gives each function's instances, as the switches of their two ports."""
    numbers = count(1)

    def ports(switches):
        return [Port(switch, next(numbers)) for switch in switches]

    functions = {
        name: Function(name, "other", tuple(Instance(f"{name}{at}", *ports(each)) for at, each in enumerate(own)))
        for name, own in places.items()
    }
    web = Chain("web", *ports(edges), tuple(places), **options)
    cables = tuple(Link.between(*ports(each[:2]), encrypted=len(each) > 2) for each in links)
    switches = {name: Switch(name, 0) for name in sorted({"s0", *(name for each in links for name in each[:2])})}
    return Topology(switches, functions, {"web": web}, cables)


@st.composite
def networks(draw, steering=Steering.TAG):
    names = [f"s{at}" for at in range(draw(st.integers(2, 5)))]
    switch = st.sampled_from(names)
    tree = [(name, draw(st.sampled_from(names[:at]))) for at, name in enumerate(names) if at]
    loops = draw(st.lists(st.sampled_from(list(combinations(names, 2))), max_size=3))
    pool = st.lists(st.tuples(switch, switch), min_size=1, max_size=2)
    places = {name: draw(pool) for name in EIGHT[: draw(st.integers(1, 5))]}
    vlans = draw(st.sampled_from([(), (Vlan(100, 5),)]))
    return network(places, tree + loops, (draw(switch), draw(switch)), vlans=vlans, steering=steering)


def planned(fabric, order=None, down=(), before=(), gate=Gate.OPEN):
    """`before` are the plans whose tunnels a switch may still hold."""
    labels = assign_labels(fabric, {})
    held = {(each.path[0].end, n): each.owner for plan in before for each, n in plan.transit.ids.items()}
    paths = find_paths(fabric, {link: 1 for link in fabric.links if link not in down})
    return Plan(
        {"web": ChainPlan(order or fabric.chains["web"].functions, labels["web"], gate=gate)},
        {name: PoolPlan.at_full_strength(each) for name, each in fabric.functions.items()},
        transit=plan_transit(fabric, labels, paths, held),
    )


def tables(fabric, plan):
    return {name: compile_rules(fabric, plan, name) for name in fabric.switches}


def mixing(versions, random):
    """At each hop, every rule is drawn anew from any version of that switch's table."""
    keyed = {name: [{rule.key: rule for rule in each[name]} for each in versions] for name in versions[0]}
    keys = {name: list(dict.fromkeys(key for each in own for key in each)) for name, own in keyed.items()}
    return lambda name: [rule for key in keys[name] if (rule := random.choice(keyed[name]).get(key))]


def journeys(fabric, table, random):
    """For each direction and way of arriving: the functions visited from the outside in, and whether it came out."""
    web, wiring = fabric.chains["web"], member_wiring(fabric)
    labels = assign_labels(fabric, {})["web"]
    for way in Direction:
        for arrival in web.arrivals:
            fields = {**TCP.fields, "ipv4_src": random.getrandbits(8), "ipv4_dst": random.getrandbits(8)}
            packet = replace(TCP, fields=fields, tags=(Tag(arrival.id, arrival.priority),) if arrival else ())
            hops = list(trace(fabric, table, web.entrance(way), packet))
            assert hops[-1].out in (None, web.exit(way)), "it must not go round for ever"
            for hop in (each for each in hops if each.out in wiring):
                assert hop.packet == packet if web.by_port else hop.packet.tags[0].vlan_id in labels.vlan_ids(arrival)
                assert len(hop.packet.tags) <= 1
            assert hops[-1].out is None or hops[-1].packet == packet
            yield way.along(tuple(wiring[hop.out][0] for hop in hops if hop.out in wiring)), hops[-1].out is not None


def orders(fabric):
    return st.permutations(fabric.chains["web"].functions).map(tuple)


@settings(max_examples=60)
@given(networks(), st.data(), st.randoms(use_true_random=True))
def test_under_any_mix_of_orders_every_packet_visits_each_function_once_and_leaves_as_it_entered(fabric, data, random):
    versions = [tables(fabric, planned(fabric, data.draw(orders(fabric)))) for _ in range(3)]
    for visited, left in journeys(fabric, mixing(versions, random), random):
        assert (sorted(visited), left) == (sorted(fabric.functions), True)


@settings(max_examples=60)
@given(networks(), st.data(), st.randoms(use_true_random=True))
def test_under_any_mix_of_paths_no_packet_skips_or_loops(fabric, data, random):
    plans = []
    for _ in range(3):
        down = data.draw(st.lists(st.sampled_from(fabric.links), max_size=2))
        plans.append(planned(fabric, data.draw(orders(fabric)), down, plans))
    for visited, left in journeys(fabric, mixing([tables(fabric, each) for each in plans], random), random):
        assert len(visited) == len(set(visited))
        assert not left or len(visited) == len(fabric.functions)


RING = network(
    {"ddos": [("s1", "s1")], "firewall": [("s2", "s2")], "ids": [("s3", "s3")]},
    [("s0", "s1"), ("s1", "s2"), ("s2", "s3"), ("s3", "s0")],
)


@pytest.mark.parametrize("link", RING.links, ids=lambda link: link.name)
@given(random=st.randoms(use_true_random=True))
@settings(max_examples=5)
def test_once_the_ground_is_laid_a_path_moves_with_nothing_lost(link, random):
    first = planned(RING)
    old, new = tables(RING, first), tables(RING, planned(RING, down=[link], before=[first]))
    ground = {name: difference(old[name], new[name], ()).prepare for name in old}
    idle = {name: [rule for rule in old[name] if rule.key not in {each.key for each in new[name]}] for name in old}
    versions = [{name: old[name] + ground[name] for name in old}, {name: new[name] + idle[name] for name in old}]
    assert all(left for _, left in journeys(RING, mixing(versions, random), random))
    assert not any(Port(name, rule.output) in link.ports for name in new for rule in new[name])


@settings(max_examples=40)
@given(st.sampled_from(Steering).flatmap(networks), st.data(), st.randoms(use_true_random=True))
def test_one_plan_gives_its_order_and_a_new_daemon_reads_it_back(fabric, data, random):
    web, plan = fabric.chains["web"], planned(fabric, order := data.draw(orders(fabric)))
    installed = tables(fabric, plan)
    assert set(journeys(fabric, installed.__getitem__, random)) == {(order, True)}
    held = adopt(fabric, web, gather(fabric, installed, {port: port for port in fabric.ports}))
    assert (held.order, held.holders) == (order, {name: home(each) for name, each in fabric.functions.items()})
    assert web.by_port or held.labels == plan.chains["web"].labels
    assert planned(fabric, order, before=[plan]).transit == plan.transit


def test_a_chain_that_requires_encryption_takes_the_long_way_or_none():
    fabric = network({"ids": [("s1", "s1")]}, [("s0", "s1"), ("s0", "s2", "aes"), ("s2", "s1", "aes")], encrypted=True)
    plain, secure, _ = fabric.links
    for down, arrives in (((), True), ([secure], False)):
        hops = list(trace(fabric, tables(fabric, planned(fabric, down=down)).get, fabric.chains["web"].outside, TCP))
        assert (hops[-1].out is not None) == arrives
        assert not any(hop.out in plain.ports for hop in hops)


def test_steering_by_port_needs_nothing_of_a_switch_and_a_closed_gate_lets_nothing_in():
    fabric = network({"a": [("s0", "s0")], "b": [("s0", "s0")]}, [], steering=Steering.PORT)
    assert {each for rule in tables(fabric, planned(fabric))["s0"] for each in needs(rule)} == {Ability.TAG_MASKS}
    closed = tables(fabric, planned(fabric, gate=Gate.CLOSED))
    assert [hop.out for hop in trace(fabric, closed.get, fabric.chains["web"].outside, TCP)] == [None]


def test_what_rules_need_and_what_closes_a_chain():
    needed = {each for rule in rules_for(topology(ids=(1, 1)), hold_fragments=True) for each in needs(rule)}
    assert needed == set(Ability) - {Ability.TCP_FLAGS, Ability.PORT_MASKS}
    web, rest = chain(match=(Headers(6, dst_port=80),)), chain("rest", ("firewall",))
    both = topology(web, rest)
    assert "steering: port" in why_closed(both, web, "s1", [Ability.PRIORITIES])
    assert why_closed(both, web, "s1", [Ability.FRAGMENTS]) is None
    assert "could come this shorter way" in why_closed(both, rest, "s1", [Ability.FRAGMENTS])


ZIGZAG = network({"a": [("s1", "s1")], "b": [("s0", "s0")], "c": [("s1", "s1")]}, [("s0", "s1")])
CROSSINGS = find_crossings(
    ZIGZAG, ZIGZAG.chains["web"], {name: home(each) for name, each in ZIGZAG.functions.items()}, planned(ZIGZAG).transit
)
THERE, BACK = CROSSINGS.loads(("a", "b", "c"), 1, {})


def seen(rate_pps, capacity_pps=None):
    carried_pps = min(rate_pps, capacity_pps or rate_pps)
    reading = Reading(carried_pps, carried_pps, carried_pps, overloaded=carried_pps < rate_pps)
    costs = Costs.flat(capacity_pps) if capacity_pps else None
    return Observation({Direction.INBOUND: reading, Direction.OUTBOUND: Reading()}, Capacity(carried_pps, costs))


def zigzag_estimate(order, users_pps, through_pps, capacity_pps=None):
    crossed = CROSSINGS.loads(order, users_pps, {})
    trunks = {name: seen(load_pps, 10_000) for name, load_pps in crossed.items()}
    carriage = Carriage(CROSSINGS, trunks, {Direction.INBOUND: users_pps})
    return estimate(order, dict.fromkeys(order, seen(through_pps, capacity_pps)), {}, None, carriage)


def test_an_order_that_fills_a_trunk_is_left_and_not_returned_to_while_the_load_lasts():
    web = ZIGZAG.chains["web"]
    proposal = propose(web, zigzag_estimate(web.functions, 8000, 6000))
    assert CROSSINGS.loads(proposal.order, 1, {}) == {THERE: 1, BACK: 1}
    assert propose(web, zigzag_estimate(web.functions, 4000, 4000)) is None
    governor = Governor(web)
    for tick in range(300):
        governor.consider(zigzag_estimate(governor.order, 8000, 8000), tick / 10)
    assert (governor.order, len(governor.journal.decisions)) == (proposal.order, 1)
    for tick in range(300, 400):
        governor.consider(zigzag_estimate(governor.order, 1000, 1000), tick / 10)
    assert governor.order == web.functions


@pytest.mark.parametrize("users_pps", [5100, 5500, 6000])
def test_a_full_trunk_is_relieved_although_a_function_stays_as_busy_in_every_order(users_pps):
    web = ZIGZAG.chains["web"]
    governor = Governor(web)
    for tick in range(100):
        governor.consider(zigzag_estimate(governor.order, users_pps, users_pps, users_pps), tick / 10)
    assert CROSSINGS.loads(governor.order, 1, {}) == {THERE: 1, BACK: 1}
    assert len(governor.journal.decisions) == 1


def test_the_linear_program_charges_trunks_as_the_streams_do():
    costs = {name: Costs(1.0, 0.5) for name in (*"abc", THERE, BACK)}
    options, drops = permitted_orders(ZIGZAG.chains["web"]), {"a": 0.2, "c": 0.5}
    rows = _works(Mixed(Stream(10, whole(options[0]), drops, CROSSINGS), options), list(costs), costs)
    for order, row in zip(options, rows, strict=True):
        assert dict(zip(costs, row, strict=True)) == pytest.approx(
            work(Stream(10, whole(order), drops, CROSSINGS), costs)
        )
