"""Numbered datagrams both ways among attacks, for as long as something takes, and judged where they arrive."""

import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from testbed.addresses import CLIENT_MAC, SERVER, USERS
from testbed.lab.network import Lab
from testbed.traffic import MAX_DURATION_S
from testbed.traffic.floods import to_server
from testbed.traffic.taps import ETHERNET, NOBODY, Tap, flush

MARK = b"lab-test"
ATTACK = MARK + b"-attack"
ETHER = Ether(src=CLIENT_MAC, dst=NOBODY)

_NUMBERED = MARK + b"-number-"


def benign(version: int = 4, payload: bytes = MARK, user: int = 0, src_port: int = 40000) -> bytes:
    return ETHERNET + to_server(version, USERS[version][user], UDP(sport=src_port, dport=40001) / payload)[12:]


def reply(version: int = 4, user: int = 0, payload: bytes = MARK) -> bytes:
    """To `benign`."""
    ip = (IP if version == 4 else IPv6)(src=SERVER[version], dst=USERS[version][user])
    return bytes(ETHER / ip / UDP(sport=40001, dport=40000) / payload)


def attacks() -> list[bytes]:
    """For each IP version, a packet that only the DDoS filter drops, one that only the firewall does, one the IDS."""
    transports = (
        UDP(sport=1900, dport=40001) / ATTACK,
        TCP(sport=40000, dport=23, flags="S") / ATTACK,
        UDP(sport=40002, dport=40003) / (b"${jndi:" + ATTACK),
    )
    return [to_server(version, USERS[version][9], transport) for version in (4, 6) for transport in transports]


@contextmanager
def repeating(action: Callable[[int], object], every_s: float = 0.002) -> Iterator[list[int]]:
    """Call `action` with 0, 1, 2... in the background, and at the end put the number of calls in the list yielded."""
    stop, calls = threading.Event(), list[int]()

    def work() -> None:
        number, deadline_s = 0, time.monotonic() + MAX_DURATION_S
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


@dataclass
class Verdict:
    """All but `arrived` is known only at the end."""

    arrived: Callable[[], int]
    rounds: int = 0
    lost: list[int] = field(default_factory=list)
    extra: list[int] = field(default_factory=list)
    leaked: int = 0


@contextmanager
def judged(lab: Lab, every_s: float = 0.002, blocked: Sequence[bytes] = ()) -> Iterator[Verdict]:
    """`blocked` are further frames that must not arrive, and hold ATTACK."""
    client, server, hostile = Tap(lab.client), Tap(lab.server), [*attacks(), *blocked]
    flush(client, server)
    # From an odd and an even address, so that in a pool of two each instance carries some both ways.
    inbound = [benign(version, _NUMBERED + bytes(8), user) for version, user in ((4, 0), (6, 1))]
    outbound = [reply(version, user, _NUMBERED + bytes(8)) for version, user in ((4, 1), (6, 0))]

    def send(number: int) -> None:
        client.send(*(numbered(frame, number) for frame in inbound), *hostile)
        server.send(*(numbered(frame, number) for frame in outbound))

    verdict = Verdict(lambda: len(server.frames(_NUMBERED)))
    with repeating(send, every_s) as calls:
        yield verdict
    flush(client, server)
    flush(server, client)
    verdict.rounds, verdict.leaked = calls[0], len(server.frames(ATTACK))
    for tap, templates in ((server, inbound), (client, outbound)):
        sent = Counter(numbered(frame, number) for frame in templates for number in range(calls[0]))
        arrived = Counter(tap.frames(_NUMBERED))
        verdict.lost += (int.from_bytes(frame[-8:-4]) for frame in sent - arrived)
        verdict.extra += (int.from_bytes(frame[-8:-4]) for frame in arrived - sent)


def numbered(template: bytes, number: int) -> bytes:
    """In place of its last eight bytes, which are zeros. The number and its complement add nothing to the checksum."""
    return template[:-8] + struct.pack("!II", number, ~number & 0xFFFFFFFF)
