import struct
from contextlib import suppress
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment
from scapy.layers.l2 import Dot1Q, Ether

from chains.signature import pack
from orchestrator.sflow.datagram import Malformed, frame_header, parse

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
V4, V6 = {"src": "198.19.0.1", "dst": "198.18.0.2"}, {"src": "2001:db8:bad::1", "dst": "2001:db8::2"}
FOUR, SIX = ((version, *(int(ip_address(each)) for each in ends.values())) for version, ends in ((4, V4), (6, V6)))
FRAME = bytes(ETHER / Dot1Q(vlan=77, prio=3) / IP(**V4) / TCP(sport=5, dport=80, flags="SE", seq=7, ack=9))
HEADER = pack(*FOUR, 6, 2, 5, 80)


def words(*values):
    return struct.pack(f"!{len(values)}I", *values)


def item(kind, body):
    body += bytes(-len(body) % 4)
    return words(kind, len(body)) + body


def datagram(*samples):
    return words(5, 1, 0x7F000001, 0, 1, 1000, len(samples)) + b"".join(samples)


RECORDS = item(1001, bytes(16)) + item(1, words(1, len(FRAME), 4, len(FRAME)) + FRAME)
PORT = item(1, bytes(88)) + item(1004, struct.pack("!QI", 2**40, 3))
SOUND = datagram(
    item(1, words(1, 9, 64, 0, 0, 11, 12, 2) + RECORDS),
    item(3, words(1, 0, 9, 128, 0, 0, 0, 13, 0, 14, 2) + RECORDS),
    item(2, words(1, 11, 2) + PORT),
    item(4, words(1, 0, 13, 2) + PORT),
    item(4413 << 12 | 1, b"a vendor's"),
)


def test_compact_and_expanded_samples_are_read_and_unknown_ones_passed_over():
    parsed = parse(SOUND)
    assert parsed.samples == [(*each, len(FRAME), 77, HEADER, words(7, 9)) for each in ((11, 12, 64), (13, 14, 128))]
    assert parsed.ports == [(11, 2**40, 3), (13, 2**40, 3)]


@pytest.mark.parametrize(
    ("packet", "header"),
    [
        (IP(**V4, options=b"\x01" * 4) / UDP(sport=1900, dport=9), pack(*FOUR, 17, 0, 1900, 9)),
        (IP(**V4, flags="MF") / UDP(sport=1900), pack(*FOUR, 17, fragment=1)),
        (IP(**V4, flags="DF") / ICMP(type=8), pack(*FOUR, 1, 8)),
        (IPv6(**V6) / IPv6ExtHdrDestOpt() / TCP(sport=1, dport=2, flags="PA"), pack(*SIX, 6, 0x10, 1, 2)),
        (IPv6(**V6) / IPv6ExtHdrFragment(m=1) / UDP(), pack(*SIX, 44, fragment=1)),
    ],
    ids=["options", "fragment", "icmp", "extension", "fragment6"],
)
def test_headers_are_read_as_a_switch_matches_them(packet, header):
    assert frame_header(bytes(ETHER / packet))[:2] == (0, header)


@pytest.mark.parametrize("length", range(0, len(SOUND), 7))
def test_a_datagram_cut_short_is_malformed(length):
    with pytest.raises(Malformed):
        parse(SOUND[:length])


@pytest.mark.parametrize("one_in", [0, 2**32 - 1])
def test_one_sample_cannot_claim_a_flood(one_in):
    with pytest.raises(Malformed):
        parse(datagram(item(1, words(1, 9, one_in, 0, 0, 11, 12, 2) + RECORDS)))


@settings(max_examples=1500)
@given(st.lists(st.tuples(st.integers(0, len(SOUND) - 1), st.binary(max_size=4) | st.just(b"\xff" * 4)), max_size=6))
def test_no_bytes_give_anything_but_samples_or_malformed(edits):
    data = bytearray(SOUND)
    for at, new in edits:
        data[at : at + len(new)] = new
    samples = []
    with suppress(Malformed):
        samples = parse(bytes(data)).samples
    assert all(one_in > 0 and 0 <= header < 1 << 306 for _, _, one_in, _, _, header, _ in samples)
