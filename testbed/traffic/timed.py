"""Datagrams from every user in turn that carry the time, to measure the delay that traffic meets in the chain."""

import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from testbed.addresses import SERVER, USERS
from testbed.lab.network import Lab
from testbed.traffic.judged import repeating
from testbed.traffic.sockets import SO_RCVBUFFORCE

_PORT, _EVERY_S = 40001, 0.005
_TIMESTAMPNS = 35


@contextmanager
def timed(lab: Lab) -> Iterator[list[tuple[float, float]]]:
    """At the end, the list has each one that arrived: when it was sent, on the monotonic clock, and its delay."""
    delays: list[tuple[float, float]] = []
    with ExitStack() as stack:
        with lab.server.entered():
            receiver = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
        receiver.setsockopt(socket.SOL_SOCKET, _TIMESTAMPNS, 1)
        receiver.bind((SERVER[4], _PORT))
        with lab.client.entered():
            senders = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in USERS[4]]
        for sender, user in zip(senders, USERS[4], strict=True):
            sender.bind((user, 0))

        def send(number: int) -> None:
            senders[number % len(senders)].sendto(struct.pack("dd", time.monotonic(), time.time()), (SERVER[4], _PORT))

        with repeating(send, _EVERY_S):
            yield delays
        with suppress(BlockingIOError):
            while True:
                data, extras, *_ = receiver.recvmsg(64, 64, socket.MSG_DONTWAIT)
                (sent_s, stamp_s), (seconds, nanoseconds) = struct.unpack("dd", data), struct.unpack("ll", extras[0][2])
                delays.append((sent_s, seconds + nanoseconds / 1e9 - stamp_s))
