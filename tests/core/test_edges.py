from dataclasses import replace
from ipaddress import ip_network

import pytest

from chains.headers import ARP, prefix_pattern
from chains.model import Headers, Port, Vlan
from chains.rules import PROBE_MACS, Purpose
from chains.trace import Packet, Tag, ip_packet
from tests.networks import INSIDE, OUTSIDE, chain, journey, rules_for, topology

HTTP, SMTP = Headers(6, dst_port=80), Headers(6, dst_port=25)
WEB = chain(match=(HTTP,))
REST = chain("rest", ["firewall"])


def fate(network, packet, port=OUTSIDE, **options):
    visited, last = journey(network, rules_for(network, **options), packet, port)
    return visited if last.out_port else Purpose(last.rule.purpose)


@pytest.mark.parametrize("tags", [[0], [5], [100, 5], [100, 100], [5, 100]])
def test_a_frame_with_an_unlisted_tag_or_two_tags_is_dropped(tags):
    packet = replace(ip_packet(HTTP, 4), tags=tuple(Tag(vlan_id, 0) for vlan_id in tags))
    assert fate(topology(chain(vlans=(Vlan(100, 0),))), packet) is Purpose.TAGGED


@pytest.mark.parametrize("label", range(8))
def test_a_frame_that_arrives_with_the_chains_own_tag_is_dropped(label):
    packet = replace(ip_packet(HTTP, 4), tags=(Tag(77, label),))
    assert fate(topology(chain(tag=77)), packet) is Purpose.TAGGED


@pytest.mark.parametrize("priority", range(8))
def test_the_priority_that_a_frame_arrives_with_buys_it_nothing(priority):
    network = topology(chain(vlans=(Vlan(100, 5),)))
    visited, last = journey(network, rules_for(network), replace(ip_packet(HTTP, 4), tags=(Tag(100, priority),)))
    assert (visited, last.packet.tags) == (("ddos", "firewall", "ids"), (Tag(100, 5),))


def test_listed_vlans_are_shut_out_where_the_switch_cannot_see_a_second_tag():
    packet = replace(ip_packet(HTTP, 4), tags=(Tag(100, 0),))
    assert fate(topology(chain(vlans=(Vlan(100, 0),))), packet, sees_stacked_tags=False) is Purpose.TAGGED


@pytest.mark.parametrize("mac", PROBE_MACS)
def test_no_frame_from_an_edge_passes_for_a_probe(mac):
    assert fate(topology(), Packet({"eth_type": 0x88B5, "eth_src": mac})) is Purpose.FORGED_PROBE


@pytest.mark.parametrize("version", [4, 6])
def test_a_match_picks_the_chain_in_both_directions_wherever_the_catch_all_is_listed(version):
    network = topology(REST, WEB)
    assert fate(network, ip_packet(HTTP, version)) == WEB.functions
    assert fate(network, ip_packet(Headers(6, src_port=80), version), INSIDE) == WEB.functions[::-1]
    assert fate(network, ip_packet(SMTP, version)) == ("firewall",)


def test_what_no_chain_matches_is_dropped_but_arp_and_neighbour_discovery_are_carried():
    network = topology(WEB)
    assert fate(network, ip_packet(SMTP, 4)) is Purpose.UNMATCHED
    assert fate(network, Packet({"eth_type": ARP})) == WEB.functions
    assert fate(network, Packet({"eth_type": 0x86DD, "ip_proto": 58, "icmpv6_type": 135})) == WEB.functions


def test_arp_reaches_the_inside_port_of_the_chain_whose_hosts_it_asks_for():
    first = chain(match=(Headers(dst=ip_network("198.18.0.0/28")),))
    second = chain("mail", ["ids"], inside=Port("s1", 3), match=(Headers(dst=ip_network("198.18.0.16/28")),))
    network = topology(first, second)
    asking = Packet({"eth_type": ARP, **prefix_pattern("arp_tpa", ip_network("198.18.0.17"))})
    assert journey(network, rules_for(network), asking)[1].out_port == 3


@pytest.mark.parametrize("version", [4, 6])
def test_hiding_the_ports_in_a_fragment_does_not_buy_a_shorter_chain(version):
    fragment = ip_packet(HTTP, version, fragment=True)
    assert fate(topology(WEB, REST), fragment) == WEB.functions
    assert fate(topology(replace(REST, match=(HTTP,)), chain()), fragment) == WEB.functions
    assert fate(topology(WEB, chain("mail", ["waf"], match=(SMTP,))), fragment) is Purpose.AMBIGUOUS_FRAGMENT


def test_no_two_rules_share_a_priority_and_a_match():
    both = chain(match=(HTTP, SMTP, Headers(17)), vlans=(Vlan(7, 0),))
    rules = rules_for(topology(both, REST), hold_fragments=True)
    assert len({rule.key for rule in rules}) == len(rules)
