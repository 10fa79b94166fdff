"""Numbered datagrams at a steady rate, judged at the server. A packet's number says when it was sent."""

import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

from scapy.layers.inet import UDP

from testbed.lab.network import Lab
from testbed.traffic.floods import to_server
from testbed.traffic.judged import numbered
from testbed.traffic.load import LEAD_S, Sending
from testbed.traffic.sender import Burst
from testbed.traffic.sockets import SO_RCVBUFFORCE

RATE_PPS = 2000
OPEN_PORT, CLOSED_PORT = 443, 7

_NUMBER = struct.Struct("!II")

# Longer than any queue that is not overloaded.
_IN_FLIGHT_S = 0.1


def template(source: str, port: int = OPEN_PORT, src_port: int = 40000, payload: bytes = b"") -> bytes:
    return to_server(4, source, UDP(sport=src_port, dport=port) / (payload.ljust(32) + bytes(_NUMBER.size)))


def arrivals(
    lab: Lab, templates: Sequence[bytes], port: int, duration_s: float, event: Callable[[], object], after_s: float
) -> list[bool]:
    """Send the templates in turn, let the event happen meanwhile, and tell for each packet whether it arrived."""
    count = round(duration_s * RATE_PPS)
    frames = [numbered(templates[number % len(templates)], number) for number in range(count)]
    with lab.server.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        receiver.bind(("0.0.0.0", port))
        start_s = time.monotonic() + LEAD_S
        sending = Sending(lab.client, [Burst(frames, RATE_PPS, start_s, duration_s)])
        time.sleep(max(0.0, start_s + after_s - time.monotonic()))
        event()
        sending.wait()
        time.sleep(_IN_FLIGHT_S)
        arrived = set()
        with suppress(BlockingIOError):
            while True:
                arrived.add(_NUMBER.unpack(receiver.recv(2048, socket.MSG_DONTWAIT)[-_NUMBER.size :])[0])
    return [number in arrived for number in range(sending.sent[0])]


def span_ms(happened: Sequence[bool]) -> float:
    """From the first packet to which it happened to the last. Infinity if it had not stopped by the end."""
    numbers = [number for number, each in enumerate(happened) if each]
    if numbers and numbers[-1] > len(happened) - RATE_PPS // 10:
        return inf
    return 1000 * (numbers[-1] - numbers[0] + 1) / RATE_PPS if numbers else 0.0
