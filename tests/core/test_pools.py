"""Dealing traffic among instances, and the rules that come of it."""

from collections import Counter
from ipaddress import ip_network

from hypothesis import given
from hypothesis import strategies as st

from chains.difference import difference
from chains.model import Headers
from chains.orders import permitted_orders
from chains.plan import ClassPlan, PoolPlan, Service
from chains.pools import SHARES, allot, home
from chains.signature import Signature
from chains.streams import whole
from chains.trace import Packet, forward, ip_packet, trace
from tests.networks import INSIDE, OUTSIDE, adopted, chain, function, rules_for, topology, wiring_of

weights = st.lists(st.integers(1, 9), min_size=2, max_size=6)


def names(pool):
    return [each.name for each in pool.instances]


def moved(before, after):
    return [(was, now) for was, now in zip(before, after, strict=True) if was != now]


def instances_met(network, rules, port, packet):
    wiring = wiring_of(network)
    return {wiring[hop.out_port][2] for hop in trace(network, lambda _: rules, port, packet) if hop.out_port in wiring}


@given(weights)
def test_shares_follow_the_weights(given_weights):
    pool = function("ids", *given_weights)
    shares = Counter(home(pool))
    assert all(abs(shares[each.name] - SHARES * each.weight / sum(given_weights)) < 1.5 for each in pool.instances)


@given(weights, st.data())
def test_only_the_share_of_an_instance_that_goes_or_comes_moves(given_weights, data):
    pool = function("ids", *given_weights)
    usable, held = set(names(pool)), home(pool)
    for name in data.draw(st.lists(st.sampled_from(names(pool)), max_size=8)):
        if usable == {name}:
            continue
        usable ^= {name}
        before, held = held, allot(pool, held, usable, usable)
        assert set(held) == usable
        assert all(name in pair for pair in moved(before, held))
        assert allot(pool, held, usable, usable) == held


@given(weights, st.integers(0, 5))
def test_an_instance_that_returns_gets_back_the_shares_that_it_had(given_weights, at):
    pool = function("ids", *given_weights)
    others = [name for name in names(pool) if name != names(pool)[at % len(given_weights)]]
    back = allot(pool, allot(pool, home(pool), others, others), names(pool), names(pool))
    assert len(moved(home(pool), back)) < len(given_weights), "only where rounding is a tie"


@given(weights, st.integers(0, 2), st.data())
def test_a_share_leaves_a_usable_instance_only_for_one_that_picks_up(given_weights, standbys, data):
    pool = function("ids", *given_weights[1:], *[None] * standbys)
    usable, held, pick_up = set(names(pool)), home(pool), data.draw(st.sets(st.sampled_from(names(pool))))
    for name in data.draw(st.lists(st.sampled_from(names(pool)), max_size=10)):
        usable ^= {name}
        before, held = held, allot(pool, held, usable, pick_up) or held
        assert all(was not in usable or now in pick_up for was, now in moved(before, held))


def test_a_standby_keeps_the_place_that_it_took():
    pool, held = function("ids", 1, 3, 3, None, None), ()
    for absent in ((), ("ids1",), ("ids1", "ids3"), ("ids3",)):
        usable = [name for name in names(pool) if name not in absent]
        before, held = held, allot(pool, held, usable, usable)
    assert set(moved(before, held)) == {("ids4", "ids1")}


def test_a_standby_takes_exactly_the_lost_share_and_gives_it_back():
    pool = function("ids", 1, 3, None)
    assert "ids3" not in home(pool)
    relieved = allot(pool, home(pool), ["ids1", "ids3"], names(pool))
    assert set(moved(home(pool), relieved)) == {("ids2", "ids3")}
    assert allot(pool, relieved, names(pool), ["ids1", "ids3"]) == relieved
    assert allot(pool, relieved, names(pool), names(pool)) == home(pool)


def test_traffic_moves_onto_an_instance_that_does_not_pick_up_only_when_it_must():
    pool = function("ids", 1, 1, 1)
    assert "ids3" not in [now for _, now in moved(home(pool), allot(pool, home(pool), ["ids2", "ids3"], ["ids2"]))]
    alone = allot(pool, home(pool), ["ids3"], [])
    assert set(alone) == {"ids3"}
    assert allot(pool, alone, names(pool), []) == alone
    assert allot(pool, alone, [], []) == ()


@given(weights, weights, st.sampled_from(permitted_orders(chain())), st.integers(0, 255), st.sampled_from([4, 6]))
def test_both_directions_and_all_fragments_meet_the_same_instances_in_every_order(ids, ddos, order, host, version):
    network = topology(ids=ids, ddos=ddos)
    user, server = (
        ip_network(f"198.18.{net}.{each}" if version == 4 else f"2001:db8:{net}::{each:x}")
        for net, each in ((1, host), (0, 2))
    )
    request, reply = Headers(6, user, server, 40000, 80), Headers(6, server, user, 80, 40000)
    usual = instances_met(network, rules_for(network), OUTSIDE, ip_packet(request, version))
    classes = [ClassPlan(Signature.of(Headers(6), version), whole(order[::-1]))]
    rules = rules_for(network, {"web": order}, hold_fragments=True, classes=classes)
    assert len(usual) == 3
    for port, headers in ((OUTSIDE, request), (INSIDE, reply)):
        for fragment in (False, True):
            assert instances_met(network, rules, port, ip_packet(headers, version, fragment=fragment)) == usual
    assert len(instances_met(network, rules, OUTSIDE, Packet({"eth_type": 0x88CC}))) == 3


def test_no_step_of_a_reorder_sends_a_connection_to_another_instance():
    network = topology(ids=(1, 2, 1), firewall=(3, 1))
    wiring, orders = wiring_of(network), permitted_orders(chain())
    packets = [ip_packet(Headers(6, ip_network(f"198.18.1.{host}")), 4) for host in range(0, SHARES, 5)]
    usual = [instances_met(network, rules_for(network), OUTSIDE, packet) for packet in packets]
    table = {rule.key: rule for rule in rules_for(network)}
    for order in (orders[3], orders[4], orders[0]):
        steps = difference(table.values(), rules_for(network, {"web": order}), [*wiring, 1, 2])
        for rule, stays in [
            *((each, True) for each in steps.prepare + steps.extend + steps.redirect),
            *((each, False) for each in steps.delete),
        ]:
            table.pop(rule.key, None)
            table |= {rule.key: rule} if stays else {}
            rules = [each for each in table.values() if each.actions]
            assert [instances_met(network, rules, OUTSIDE, packet) for packet in packets] == usual


def test_what_comes_out_of_a_failed_instance_is_dropped_and_out_of_a_drained_one_is_not():
    network = topology(ids=(1, 1))
    last = list(
        trace(network, lambda _: rules_for(network), OUTSIDE, ip_packet(Headers(6, ip_network("198.18.1.1")), 4))
    )[-2]
    back_at = wiring_of(network)[last.out_port][1]
    for trusted, out_port in (({"ids1"}, None), ({"ids1", "ids2"}, INSIDE.id)):
        rules = rules_for(network, pools={"ids": PoolPlan(Service.SERVE, ("ids1",) * SHARES, frozenset(trusted))})
        assert forward(rules, back_at, last.packet).out_port == out_port


@given(st.lists(st.sampled_from(["ids1", "ids2", "ids3"]), min_size=SHARES, max_size=SHARES), st.integers(1, 3))
def test_a_new_daemon_reads_back_who_holds_each_share(holders, length):
    web = chain(functions=("ids", "ddos", "firewall")[:length])
    network = topology(web, ids=(1, 1, 1))
    rules = rules_for(network, pools={"ids": PoolPlan(Service.SERVE, tuple(holders), frozenset(holders))})
    held = adopted(network, rules)
    assert held.holders["ids"] == tuple(holders)


def test_no_standby_stands_in_for_a_parked_instance():
    pool = function("ids", 1, 1, None)
    assert set(allot(pool, home(pool), names(pool), names(pool), ["ids2"])) == {"ids1"}
    assert set(allot(pool, home(pool), ["ids2", "ids3"], names(pool), ["ids2"])) == {"ids3"}
