"""Put frames on a lab host's interface, and see exactly what arrives at one."""

import http.client
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import Ether

from testbed.addresses import CLIENT_MAC, SERVER, USERS
from testbed.traffic.floods import to_server
from testbed.waiting import wait_for

MARK = b"lab-test"
ATTACK = MARK + b"-attack"
# Test frames are addressed to no host, so that none answers them.
NOBODY = "02:00:00:00:00:0f"
ETHERNET = bytes.fromhex((NOBODY + CLIENT_MAC).replace(":", ""))
ETHER = Ether(src=CLIENT_MAC, dst=NOBODY)

_SOL_PACKET, _AUXDATA, _RCVBUFFORCE, _VLAN_VALID = 263, 8, 33, 0x10
_serials = count()


class Tap:
    def __init__(self, host, interface="eth0"):
        with host.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._socket.setsockopt(socket.SOL_SOCKET, _RCVBUFFORCE, 512 << 20)
        self._socket.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self._socket.bind((interface, 3))
        self._frames = []

    def send(self, *frames):
        for frame in frames:
            self._socket.send(bytes(frame))

    def frames(self, containing=b""):
        """All that has arrived so far, with the tag that the kernel took off put back."""
        with suppress(BlockingIOError):
            while True:
                frame, extras, _, address = self._socket.recvmsg(10_000, 64, socket.MSG_DONTWAIT)
                status, *_, tci, tpid = struct.unpack("IIIHHHH", extras[0][2])
                if status & _VLAN_VALID:
                    frame = frame[:12] + struct.pack("!HH", tpid, tci) + frame[12:]
                if address[2] != socket.PACKET_OUTGOING:
                    self._frames.append(frame)
        return [frame for frame in self._frames if containing in frame]


def flush(near, far):
    """Wait until what was sent from one tap before now has had its chance to reach the other."""
    for _ in range(2):  # The switch may swap frames of different flows within one batch, but not across two.
        marker = ETHERNET + b"\x88\xb6" + f"flush {next(_serials)}.".encode().ljust(46)
        wait_for(lambda marker=marker: near.send(marker) or far.frames(marker), "a frame to cross the chain")


def tag(frame, vlan_id, priority=0, tpid=0x8100):
    return frame[:12] + struct.pack("!HH", tpid, priority << 13 | vlan_id) + frame[12:]


def benign(version=4, payload=MARK, user=0, src_port=40000):
    return ETHERNET + to_server(version, USERS[version][user], UDP(sport=src_port, dport=40001) / payload)[12:]


def reply(version=4, user=0, payload=MARK):
    """To `benign`."""
    ip = (IP if version == 4 else IPv6)(src=SERVER[version], dst=USERS[version][user])
    return bytes(ETHER / ip / UDP(sport=40001, dport=40000) / payload)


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


def attacks():
    """For each IP version, a packet that only the DDoS filter drops, one that only the firewall does, one the IDS."""
    transports = (
        UDP(sport=1900, dport=40001) / ATTACK,
        TCP(sport=40000, dport=23, flags="S") / ATTACK,
        UDP(sport=40002, dport=40003) / (b"${jndi:" + ATTACK),
    )
    return [to_server(version, USERS[version][9], transport) for version in (4, 6) for transport in transports]


@contextmanager
def repeating(action, every_s=0.002, limit_s=120):
    """Call `action` with 0, 1, 2... in the background, and at the end put the number of calls in the list yielded."""
    stop, calls = threading.Event(), []

    def work():
        number, deadline_s = 0, time.monotonic() + limit_s
        while not stop.wait(every_s) and time.monotonic() < deadline_s:
            action(number)
            number += 1
        calls.append(number)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield calls
    finally:
        stop.set()
        thread.join()


@contextmanager
def numbered_traffic(lab, every_s=0.002):
    """Numbered datagrams both ways, among attacks. Afterwards each must have arrived once, and no attack at all."""
    client, server, hostile = Tap(lab.client), Tap(lab.server), attacks()
    flush(client, server)

    def numbered(template, number):
        # The number and its complement add nothing to the checksum.
        return template[:-8] + struct.pack("!II", number, ~number & 0xFFFFFFFF)

    # From an odd and an even address, so that in a pool of two each instance carries some both ways.
    inbound = [benign(version, MARK + b"-number-" + bytes(8), user) for version, user in ((4, 0), (6, 1))]
    outbound = [reply(version, user, MARK + b"-number-" + bytes(8)) for version, user in ((4, 1), (6, 0))]

    def send(number):
        client.send(*(numbered(frame, number) for frame in inbound), *hostile)
        server.send(*(numbered(frame, number) for frame in outbound))

    with repeating(send, every_s) as calls:
        yield lambda: len(server.frames(b"-number-"))
    flush(client, server)
    flush(server, client)
    assert server.frames(ATTACK) == []
    for tap, templates in ((server, inbound), (client, outbound)):
        sent = Counter(numbered(frame, number) for frame in templates for number in range(calls[0]))
        arrived = Counter(tap.frames(b"-number-"))
        lost, extra = ([int.from_bytes(frame[-8:-4]) for frame in each] for each in (sent - arrived, arrived - sent))
        assert (lost, extra) == ([], []), f"by number, of {calls[0]}"
