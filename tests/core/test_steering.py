"""The first three promises, over the compiled rules."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chains.headers import ARP
from chains.labels import Labels, Tag, assign_labels
from chains.model import Direction, Headers, Vlan
from chains.orders import objection, permitted_orders
from chains.plan import ClassPlan, Service
from chains.signature import IS_FRAGMENT, Signature
from chains.streams import BUCKETS
from chains.trace import Packet, forward, ip_packet
from tests.networks import INSIDE, NAMES, OUTSIDE, chain, journey, rules_for, topology, wiring_of

TCP = ip_packet(Headers(6, dst_port=80), 4)
FRAGMENTS = [ip_packet(Headers(17), version, fragment=True) for version in (4, 6)]
PACKETS = [
    TCP,
    ip_packet(Headers(17, src_port=53), 6),
    Packet({"eth_type": ARP}),
    Packet({"eth_type": 0x88CC}),
    *FRAGMENTS,
]


@st.composite
def chains(draw):
    functions = draw(st.permutations(NAMES))[: draw(st.integers(1, 4))]
    pairs = list(combinations(functions, 2))
    before = draw(st.lists(st.sampled_from(pairs), max_size=3)) if pairs else []
    vlans = draw(
        st.lists(st.builds(Vlan, st.integers(1, 4094), st.integers(0, 7)), max_size=2, unique_by=lambda v: v.id)
    )
    return chain(functions=functions, before=tuple(before), vlans=tuple(vlans))


SIGNATURES = [
    Signature.of(Headers(6, dst_port=80), 4),
    Signature.of(Headers(17, src_port=53), 6),
    Signature.of(Headers(), 4).narrowed(IS_FRAGMENT.mask, IS_FRAGMENT.mask),
    Signature.of(Headers(), 6),
]


@st.composite
def classes(draw, web):
    plans = []
    for signature in draw(st.lists(st.sampled_from(SIGNATURES), unique=True, max_size=3)):
        one, other = (draw(st.sampled_from(permitted_orders(web))) for _ in range(2))
        buckets = draw(st.integers(1, BUCKETS))
        route = ((one, buckets), (other, BUCKETS - buckets))
        plans.append(ClassPlan(signature, route, f"ipv{signature.version}_src"))
    return plans


def walk(network, tables, random, port, packet):
    """Follow a packet while, before each hop, every rule is drawn anew from any of the tables."""
    wiring, visited, in_port = wiring_of(network), [], port.id
    by_key = [{rule.key: rule for rule in table} for table in tables]
    keys = list(dict.fromkeys(key for table in by_key for key in table))
    for _ in range(10):
        mix = [rule for key in keys if (rule := random.choice(by_key).get(key))]
        hop = forward(mix, in_port, packet)
        if hop.out_port not in wiring:
            return visited, hop
        assert len(hop.packet.tags) == 1, "a member must see exactly one tag"
        name, in_port, _ = wiring[hop.out_port]
        visited.append(name)
        packet = hop.packet
    pytest.fail(f"the packet loops: {visited}")


@settings(max_examples=250)
@given(chains(), st.data(), st.randoms(use_true_random=True))
def test_any_mix_of_plans_visits_each_function_once_in_a_permitted_order_and_changes_nothing(web, data, random):
    network = topology(web)
    plans = data.draw(
        st.lists(st.tuples(st.sampled_from(permitted_orders(web)), st.booleans()), min_size=1, max_size=4)
    )
    tables = [
        rules_for(network, {"web": order}, hold_fragments=hold, classes=data.draw(classes(web)))
        for order, hold in plans
    ]
    for direction in Direction:
        for arrival in web.arrivals:
            packet = Packet(random.choice(PACKETS).fields, (Tag(arrival.id, arrival.priority),) if arrival else ())
            visited, last = walk(network, tables, random, web.entrance(direction), packet)
            assert objection(web, direction.along(tuple(visited))) is None
            assert (last.out_port, last.packet) == (web.exit(direction).id, packet)


@settings(max_examples=200)
@given(chains(), st.data(), st.randoms(use_true_random=True))
def test_a_packet_that_leaves_has_skipped_only_bypassed_functions(web, data, random):
    network = topology(web)
    services = st.fixed_dictionaries(dict.fromkeys(web.functions, st.sampled_from([*Service, Service.SERVE])))
    plans = data.draw(st.lists(st.tuples(st.sampled_from(permitted_orders(web)), services), min_size=1, max_size=3))
    tables = [rules_for(network, {"web": order}, service) for order, service in plans]
    excused = {name for _, service in plans for name in service if service[name] is Service.BYPASS}
    for _ in range(3):
        visited, last = walk(network, tables, random, OUTSIDE, TCP)
        assert len(visited) == len(set(visited))
        assert last.out_port is None or set(web.functions) - set(visited) <= excused


@given(chains(), st.data(), st.randoms(use_true_random=True))
def test_held_fragments_take_one_order_under_any_mix_of_plans(web, data, random):
    network = topology(web)
    orders = data.draw(st.lists(st.sampled_from(permitted_orders(web)), min_size=2, max_size=3))
    tables = [
        rules_for(network, {"web": order}, hold_fragments=True, classes=data.draw(classes(web))) for order in orders
    ]
    for fragment in FRAGMENTS:
        assert tuple(walk(network, tables, random, OUTSIDE, fragment)[0]) == web.functions


@given(chains(), chains(), st.randoms(use_true_random=True))
def test_a_change_of_config_half_applied_skips_no_function_that_stays(old, new, random):
    before, after = topology(old), topology(new)
    old_labels = assign_labels(before, {})
    tables = [rules_for(before), rules_for(after, labels=assign_labels(after, old_labels))]
    everything = topology(chain(functions=NAMES))
    for _ in range(5):
        visited, last = walk(everything, tables, random, OUTSIDE, TCP)
        assert last.out_port is None or set(old.functions) & set(new.functions) <= set(visited)


@pytest.mark.parametrize("order", permitted_orders(chain()))
def test_one_plan_gives_its_order_inbound_and_the_reverse_outbound(order):
    network = topology()
    rules = rules_for(network, {"web": order})
    assert journey(network, rules, TCP)[0] == order
    assert journey(network, rules, TCP, INSIDE)[0] == order[::-1]


def test_a_blocked_function_closes_the_chain_before_any_member_sees_the_packet():
    network = topology()
    visited, last = journey(network, rules_for(network, service={"ids": Service.BLOCK}), TCP)
    assert (visited, last.out_port) == ((), None)


def test_a_bypassed_function_is_left_out_and_the_others_are_not():
    network = topology()
    visited, last = journey(network, rules_for(network, service={"firewall": Service.BYPASS}), TCP)
    assert (visited, last.out_port, last.packet) == (("ddos", "ids"), INSIDE.id, TCP)


def test_a_function_keeps_its_slot_and_a_chain_its_tag_when_the_config_changes():
    held = {"web": Labels(2222, {"ids": 0, "firewall": 3, "gone": 1})}
    labels = assign_labels(topology(chain(functions=NAMES)), held)["web"]
    assert labels == Labels(2222, {"ids": 0, "firewall": 3, "ddos": 1, "waf": 2})


def test_an_automatic_tag_avoids_every_vlan_in_use():
    usual = assign_labels(topology(), {})["web"].tag
    assert assign_labels(topology(chain(vlans=(Vlan(usual, 0),))), {})["web"].tag != usual
