"""Put frames on a lab host's interface, and see exactly what arrives at one."""

import socket
import struct
from contextlib import suppress
from itertools import count
from typing import SupportsBytes

from testbed.addresses import CLIENT_MAC
from testbed.lab.host import Host
from testbed.traffic.sockets import SO_RCVBUFFORCE
from testbed.waiting import wait_for

# These frames are addressed to no host, so that none answers them.
NOBODY = "02:00:00:00:00:0f"
ETHERNET = bytes.fromhex((NOBODY + CLIENT_MAC).replace(":", ""))

_IGNORE_OUTGOING = 23
_SOL_PACKET, _AUXDATA, _VLAN_VALID = 263, 8, 0x10
_serials = count()


class Tap:
    def __init__(self, host: Host, interface: str = "eth0") -> None:
        with host.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 512 << 20)
        self._socket.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        self._socket.bind((interface, 3))
        self._frames: list[bytes] = []

    def send(self, *frames: SupportsBytes) -> None:
        for frame in frames:
            self._socket.send(bytes(frame))

    def frames(self, containing: bytes = b"") -> list[bytes]:
        """All that has arrived so far, with the tag that the kernel took off put back."""
        with suppress(BlockingIOError):
            while True:
                frame, extras, *_ = self._socket.recvmsg(10_000, 64, socket.MSG_DONTWAIT)
                status, *_, tci, tpid = struct.unpack("IIIHHHH", extras[0][2])
                if status & _VLAN_VALID:
                    frame = frame[:12] + struct.pack("!HH", tpid, tci) + frame[12:]
                self._frames.append(frame)
        return [frame for frame in self._frames if containing in frame]


def flush(near: Tap, far: Tap) -> None:
    """Wait until what was sent from one tap before now has had its chance to reach the other."""

    def crossed() -> list[bytes]:
        near.send(marker)
        return far.frames(marker)

    for _ in range(2):  # The switch may swap frames of different flows within one batch, but not across two.
        marker = ETHERNET + b"\x88\xb6" + f"flush {next(_serials)}.".encode().ljust(46)
        wait_for(crossed, "a frame to cross the chain")
