"""Chains of five to eight functions, whose labels reach into the VLAN id."""

from random import Random

import pytest

from chains.difference import difference
from chains.labels import Labels, Tag, assign_labels
from chains.model import Direction, Headers, Vlan
from chains.orders import objection, permitted_orders
from chains.plan import Service
from chains.trace import Packet, forward, ip_packet
from tests.networks import EIGHT, INSIDE, adopted, chain, journey, rules_for, topology, wiring_of

TCP = ip_packet(Headers(6), 4)


@pytest.mark.parametrize("length", range(5, 9))
def test_any_mix_of_orders_visits_each_function_once_and_changes_nothing(length):
    random = Random(length)
    web = chain(functions=EIGHT[:length], before=(("ddos", "waf"),), vlans=(Vlan(100, 5),))
    network, tables = topology(web, ids=(1, 2)), []
    for _ in range(3):
        order = random.choice(permitted_orders(web, random.sample(web.functions, length)))
        by_state = {}
        for rule in rules_for(network, {"web": order}):
            by_state.setdefault(rule.in_port, []).append(rule)
        tables.append(by_state)
    wiring = wiring_of(network)
    for direction in Direction:
        for tags in [(), (Tag(100, 5),)] * 10:
            sent = packet = Packet(TCP.fields | {"ipv4_src": random.getrandbits(8)}, tags)
            port, visited = web.entrance(direction).id, []
            while (hop := forward(random.choice(tables)[port], port, packet)).out_port in wiring:
                name, port, _ = wiring[hop.out_port]
                visited.append(name)
                packet = hop.packet
            assert objection(web, direction.along(tuple(visited))) is None
            assert (hop.out_port, hop.packet) == (web.exit(direction).id, sent)


def test_a_listed_vlan_leaves_with_its_own_id_when_the_last_functions_are_bypassed():
    network = topology(chain(functions=EIGHT[:6], vlans=(Vlan(100, 0),)))
    rules = rules_for(network, service=dict.fromkeys(EIGHT[3:6], Service.BYPASS))
    visited, last = journey(network, rules, Packet(TCP.fields, (Tag(100, 0),)))
    assert (visited, last.out_port, last.packet.tags) == (EIGHT[:3], INSIDE.id, (Tag(100, 0),))


def test_a_reorder_rewrites_a_few_rules_and_is_read_back():
    web = chain(functions=EIGHT)
    network = topology(web)
    numbers, reversed_rules = (
        {port.id: port.id for port in network.ports},
        rules_for(network, {"web": EIGHT[::-1]}),
    )
    assert len(difference(rules_for(network), reversed_rules, numbers)) <= 4 * len(EIGHT)
    held = adopted(network, reversed_rules)
    assert (held.order, held.labels) == (EIGHT[::-1], assign_labels(network, {})["web"])


def test_any_function_can_be_brought_to_the_front_as_far_as_the_constraints_allow():
    web = chain(functions=EIGHT, before=(("ids", "tap"),))
    orders = permitted_orders(web, ["tap", "geo", "dlp", "waf", "proxy"])
    assert len(orders) < 100
    assert all(objection(web, order) is None for order in orders)
    assert {order[:2] for order in orders} >= {("ids", "tap"), ("geo", "dlp"), ("waf", "geo")}


def test_automatic_tags_keep_whole_runs_of_ids_apart():
    network = topology(*(chain(f"c{n}", EIGHT) for n in range(60)))
    ids = [vlan_id for labels in assign_labels(network, {}).values() for vlan_id in labels.vlan_ids(None)]
    assert len(set(ids)) == len(ids) == 60 * 16


def test_a_chain_that_has_shrunk_keeps_its_slots_unless_their_ids_are_taken():
    held = {"web": Labels(300, {"ddos": 7, "ids": 0})}
    alone, crowded = (
        topology(chain(functions=("ddos", "ids"), tag=300, vlans=vlans)) for vlans in ((), (Vlan(301, 0),))
    )
    assert assign_labels(alone, held) == held
    assert assign_labels(crowded, held)["web"].id_count == 1
