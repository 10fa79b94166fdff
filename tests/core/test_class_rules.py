from collections import Counter
from dataclasses import replace
from ipaddress import ip_network

import pytest

from chains.class_rules import rule_count
from chains.model import Headers
from chains.plan import ClassPlan
from chains.rules import Action, Verb
from chains.signature import Signature
from chains.streams import BUCKETS, whole
from chains.trace import forward, ip_packet
from tests.networks import OUTSIDE, chain, journey, rules_for, topology

CONFIGURED, OTHER, THIRD = ("ddos", "firewall", "ids"), ("ids", "firewall", "ddos"), ("firewall", "ids", "ddos")
UDP = Signature.of(Headers(17), 4)


def datagram(source="198.19.0.1", port=53):
    return ip_packet(Headers(17, ip_network(source), dst_port=port), 4)


def test_the_narrowest_class_gives_the_order_and_the_rest_follows_the_chain():
    network = topology()
    narrow = ClassPlan(Signature.of(Headers(17, dst_port=53), 4), whole(OTHER))
    rules = rules_for(network, classes=[narrow, ClassPlan(UDP, whole(THIRD))])
    packets = datagram(), datagram(port=54), ip_packet(Headers(6), 4)
    assert [journey(network, rules, packet)[0] for packet in packets] == [OTHER, THIRD, CONFIGURED]


@pytest.mark.parametrize("buckets", range(1, BUCKETS - 1))
def test_a_split_gives_each_order_its_buckets(buckets):
    network, route = topology(), ((OTHER, buckets), (THIRD, 1), (CONFIGURED, BUCKETS - buckets - 1))
    split = ClassPlan(UDP, route, "ipv4_src")
    rules = rules_for(network, classes=[split])
    assert Counter(journey(network, rules, datagram(f"198.19.0.{host}"))[0] for host in range(BUCKETS)) == dict(route)
    assert len(rules) - len(rules_for(network)) == rule_count(split)


def test_the_allowlist_is_never_metered():
    network = replace(topology(), allowlist=(ip_network("198.18.0.0/16"),))
    rules = rules_for(network, classes=[ClassPlan(UDP, whole(OTHER))], meters={("web", UDP): 7})
    metered = [
        Action(Verb.METER, 7) in forward(rules, OUTSIDE.id, datagram(each)).rule.actions
        for each in ("198.19.0.1", "198.18.0.1")
    ]
    assert metered == [True, False]


def test_a_class_takes_nothing_from_another_chain():
    network = topology(chain(match=(Headers(17, dst_port=53),)), chain("rest", CONFIGURED[::-1]))
    rules = rules_for(network, classes=[ClassPlan(UDP, whole(THIRD))])
    tags = {forward(rules, OUTSIDE.id, datagram(port=port)).packet.tags[0].vlan_id for port in (53, 54)}
    assert len(tags) == 2
