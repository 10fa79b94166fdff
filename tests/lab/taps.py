"""Frames and connections for the lab's tests."""

import http.client
import struct
from contextlib import contextmanager

from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6

from testbed.addresses import SERVER, USERS
from testbed.traffic.judged import ETHER, MARK, judged


def tag(frame, vlan_id, priority=0, tpid=0x8100):
    return frame[:12] + struct.pack("!HH", tpid, priority << 13 | vlan_id) + frame[12:]


def fragments(number, payload=MARK * 300, user=0):
    datagram = UDP(sport=40000, dport=40001) / payload
    four = fragment(IP(src=USERS[4][user], dst=SERVER[4], id=number) / datagram, 1480)
    six = fragment6(IPv6(src=USERS[6][user], dst=SERVER[6]) / IPv6ExtHdrFragment(id=number) / datagram, 1496)
    return [bytes(ETHER / each) for each in four + six]


@contextmanager
def connections(lab):
    """Open connections from several users, each of which must still work at the end. Yields a way to use them all."""
    opened = [
        http.client.HTTPConnection(SERVER[version], 80, timeout=5, source_address=(user, 0))
        for version in (4, 6)
        for user in USERS[version][:5]
    ]
    with lab.client.entered():
        for connection in opened:
            connection.connect()
            connection.auto_open = False

    def use_all(beyond_window=False):
        """`beyond_window` moves each on further than a member that is not watching would expect."""
        for connection in opened:
            for _ in range(20 if beyond_window else 1):
                connection.request("GET", "/", headers={"Filler": "x" * 7000 * beyond_window})
                assert connection.getresponse().read() == b"served through the chain\n"

    use_all()
    yield use_all
    use_all()
    for connection in opened:
        connection.close()


@contextmanager
def numbered_traffic(lab, every_s=0.002):
    """Afterwards each datagram must have arrived once, and no attack at all."""
    with judged(lab, every_s) as verdict:
        yield verdict.arrived
    assert (verdict.leaked, verdict.lost, verdict.extra) == (0, [], []), f"by number, of {verdict.rounds}"
