"""Send prepared frames at a steady rate. It runs as its own process, and imports little so that it starts at once."""

import ctypes
import pickle
import socket
import struct
import sys
import time
from typing import NamedTuple

# Frames in one system call, which is also the longest burst that the switch's receive buffer has to take.
BATCH = 64

# A sender that was kept waiting catches up at no more than this multiple of its rate, as a link would not let it burst.
# One that is further behind than MAX_LAG_S skips ahead, and reports the shortfall.
CATCH_UP = 1.6
MAX_LAG_S = 0.02

_NAP_S = 0.0003
_SOL_PACKET, _PACKET_QDISC_BYPASS = 263, 20
_IOVEC, _MMSGHDR = struct.Struct("PN"), struct.Struct("PIPNPNi4xI4x")


class Burst(NamedTuple):
    """The frames go round in turn for as long as the burst lasts."""

    frames: list[bytes]
    rate_pps: float
    start_s: float | None
    """None for as soon as the frames are prepared."""
    duration_s: float


def send(link: socket.socket, burst: Burst) -> int:
    sendmmsg = ctypes.CDLL(None).sendmmsg
    buffers = [ctypes.create_string_buffer(frame, len(frame)) for frame in burst.frames]
    vectors = ctypes.create_string_buffer(b"".join(_IOVEC.pack(ctypes.addressof(each), len(each)) for each in buffers))
    # One batch longer than the frames, so that a batch never has to wrap.
    places = (ctypes.addressof(vectors) + _IOVEC.size * (n % len(buffers)) for n in range(len(buffers) + BATCH))
    headers = ctypes.create_string_buffer(b"".join(_MMSGHDR.pack(0, 0, place, 1, 0, 0, 0, 0) for place in places))

    start_s = burst.start_s or time.monotonic()
    time.sleep(max(0.0, start_s - time.monotonic()))
    sent, skipped, free_s = 0, 0.0, 0.0
    while (elapsed_s := time.monotonic() - start_s) < burst.duration_s:
        due = elapsed_s * burst.rate_pps - sent - skipped
        skipped += max(0.0, due - max(BATCH, MAX_LAG_S * burst.rate_pps))
        if due >= 1 and elapsed_s >= free_s:
            count = min(BATCH, int(due))
            free_s = elapsed_s + count / (CATCH_UP * burst.rate_pps)
            first = ctypes.byref(headers, _MMSGHDR.size * (sent % len(buffers)))
            sent += max(0, sendmmsg(link.fileno(), first, count, 0))
        if due < BATCH:
            time.sleep(_NAP_S)
        elif (early_s := start_s + free_s - time.monotonic()) > _NAP_S / 4:
            time.sleep(early_s - _NAP_S / 5)  # A sleep overruns by about that much.
    return sent


def main() -> None:
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
        link.bind((sys.argv[1], 0))
        link.setsockopt(_SOL_PACKET, _PACKET_QDISC_BYPASS, 1)
        for fields in pickle.load(sys.stdin.buffer):
            print(send(link, Burst(*fields)), flush=True)


if __name__ == "__main__":
    main()
