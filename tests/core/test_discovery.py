from ipaddress import ip_address, ip_network
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chains.discovery import discover
from chains.model import Headers
from chains.samples import SAMPLES_PER_LEG, Samples
from chains.signature import Signature, pack

SERVER = {4: "198.18.0.2", 6: "2001:db8::2"}
TCP, UDP, SYN = 6, 17, 2


def packets(count, prefix, protocol, kind=0, src_port=None, dst_port=None, fragment=0):
    random, network = Random(f"{prefix} {protocol} {src_port} {dst_port}"), ip_network(prefix)
    server = int(ip_address(SERVER[network.version]))
    sources = (int(network[random.randrange(network.num_addresses)]) for _ in range(count))
    ports = (
        [0 if fragment else port or random.randrange(1024, 65536) for port in (src_port, dst_port)]
        for _ in range(count)
    )
    return [pack(network.version, source, server, protocol, kind, *next(ports), fragment) for source in sources]


def found(*groups, has_users=lambda signature: False):
    names = [str(signature) for signature, _ in discover([header for group in groups for header in group], has_users)]
    return [
        name.replace(" to 198.18.0.2/32", " to server").replace(" to 2001:db8::2/128", " to server") for name in names
    ]


def test_floods_are_told_apart_by_protocol_ports_prefix_and_kind_in_both_ip_versions():
    assert found(
        packets(120, "198.19.0.0/16", UDP, src_port=1900),
        packets(100, "2001:db8:bad::/48", UDP, dst_port=53),
        packets(80, "198.19.128.0/20", TCP, SYN, dst_port=8080),
        packets(60, "0.0.0.0/0", UDP, fragment=1),
        packets(40, "2001:db8::/32", 58, kind=128),
        packets(5, "198.18.1.0/24", TCP, SYN, dst_port=80),
    ) == [
        "ipv4 udp from 198.19.0.0/16 port 1900 to server",
        "ipv6 udp from 2001:db8:bad::/48 to server port 53",
        "ipv4 tcp syn from 198.19.128.0/20 to server port 8080",
        "ipv4 udp fragments to server",
        "ipv6 icmpv6 type 128 from 2001:db8::/32 to server",
    ]


def test_a_few_users_among_a_flood_do_not_widen_its_prefix():
    flood, users = (
        packets(200, "198.19.0.0/17", TCP, SYN, dst_port=80),
        packets(5, "198.18.1.0/24", TCP, SYN, dst_port=80),
    )
    assert found(flood, users) == ["ipv4 tcp syn from 198.19.0.0/17 to server port 80"]


def test_a_few_bots_among_the_users_are_named_one_by_one():
    bots = [packets(40, f"198.18.1.{host}", TCP, SYN, dst_port=80) for host in (3, 70, 99, 130, 180, 222, 250)]
    user = Signature.of(Headers(src=ip_network("198.18.1.100")), 4)
    names = found(*bots, has_users=lambda signature: signature.headers.src.overlaps(user.headers.src))
    assert not any(ip_network(name.split()[4]).overlaps(user.headers.src) for name in names)
    assert len(names) >= 6


def test_noise_has_no_narrow_signature():
    assert found(packets(400, "0.0.0.0/0", UDP)) == ["ipv4 udp to server"]


PREFIXES = st.builds(lambda a, n: ip_network((a, n), strict=False), st.integers(0, 2**32 - 1), st.integers(1, 32))
HEADERS = st.builds(
    Headers, st.just(UDP), st.none() | PREFIXES, st.none() | PREFIXES, *[st.none() | st.integers(1, 3)] * 2
)


@given(HEADERS, HEADERS)
def test_a_join_covers_both_and_is_still_one_match(one, other):
    signatures = [Signature.of(headers, 4) for headers in (one, other)]
    assert [each.headers for each in signatures] == [one, other]
    joined = signatures[0].joined(signatures[1])
    assert all(joined.covers(each) for each in signatures)
    assert Signature.of(joined.headers, 4) == joined


def test_samples_take_fixed_memory_and_still_give_the_rate():
    samples = Samples()
    for number in range(100_000):
        samples.add((None, "ids"), number, 64, number / 20_000)
    (batch,) = samples.window(4.8, 5.0).values()
    assert len(batch.headers) == SAMPLES_PER_LEG
    assert len(batch.headers) * batch.each_pps == pytest.approx(64 * 20_000, rel=0.01)
