"""Open-loop TCP connections that each end in an attack: short ones, and long transfers.

It runs as its own process and prints, for each connection, its port and how long it took (nan if it broke).
"""

import asyncio
import math
import pickle
import socket
import sys
import time
from typing import NamedTuple

from testbed.addresses import SERVER, USERS
from testbed.traffic.sockets import RESET_ON_CLOSE

ATTACK_RULE = 9000006

# Linux's default. BBR keeps queues short by itself.
CONGESTION = "cubic"

DEADLINE_S = 120.0

# A connection that is cut gets no answer, so a short one waits only this long for its last.
PATIENCE_S = 2.0

_ATTACK = b"GET / HTTP/1.1\r\nHost: lab\r\nX: /bin/", b"sh -i\r\n\r\n"
_ANSWER = b"served through the chain\n"


class Connection(NamedTuple):
    port: int
    """Its own, by which it is known."""
    due_s: float
    user: int
    transfer_bytes: int = 0
    """The attack follows the transfer."""
    upload: bool = False
    split: bool = False
    """The attack begins ahead of a download."""
    length_s: float = 0.0
    """With no transfer, how long after the attack it makes its last request."""


async def _hold(plan: Connection, link: socket.socket) -> None:
    loop, space = asyncio.get_running_loop(), bytearray(1 << 18)

    async def read(least_bytes: int, ending: bytes = b"") -> None:
        tail = b""
        while least_bytes > 0 or not tail.endswith(ending):
            if not (count := await loop.sock_recv_into(link, space)):
                raise ConnectionError
            least_bytes, tail = least_bytes - count, (tail + space[max(0, count - 64) : count])[-64:]

    if not plan.transfer_bytes:
        await loop.sock_sendall(link, b"".join(_ATTACK))
        await asyncio.sleep(plan.length_s)
        await loop.sock_sendall(link, b"GET /last HTTP/1.1\r\nHost: lab\r\n\r\n")
        await asyncio.sleep(PATIENCE_S)
        return
    if plan.upload:
        await loop.sock_sendall(
            link, b"POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: %d\r\n\r\n" % plan.transfer_bytes
        )
        for start in range(0, plan.transfer_bytes, len(space)):
            await loop.sock_sendall(link, memoryview(space)[: plan.transfer_bytes - start])
        await read(0, _ANSWER)
    else:
        request = b"GET /bulk HTTP/1.1\r\nHost: lab\r\nRange: bytes=1-%d\r\n\r\n" % plan.transfer_bytes
        await loop.sock_sendall(link, request + _ATTACK[0] * plan.split)
        await read(plan.transfer_bytes)
    await loop.sock_sendall(link, b"".join(_ATTACK[plan.split :]))
    await read(0, _ANSWER)


async def connect(plan: Connection) -> None:
    version, took_s = (4, 6)[plan.user // 4 % 2], math.nan
    with socket.socket(socket.AF_INET if version == 4 else socket.AF_INET6) as link:
        link.setblocking(False)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, CONGESTION.encode())
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        try:
            link.bind((USERS[version][plan.user], plan.port))
            async with asyncio.timeout(DEADLINE_S if plan.transfer_bytes else 5 * PATIENCE_S):
                await asyncio.get_running_loop().sock_connect(link, (SERVER[version], 80))
                await _hold(plan, link)
            took_s = time.monotonic() - plan.due_s
        except OSError:
            pass
    print(plan.port, f"{took_s:.4f}", flush=True)


async def main(plans: list[Connection]) -> None:
    async with asyncio.TaskGroup() as connections:
        for plan in sorted(plans, key=lambda plan: plan.due_s):
            await asyncio.sleep(plan.due_s - time.monotonic())
            connections.create_task(connect(plan))


if __name__ == "__main__":
    asyncio.run(main([Connection(*each) for each in pickle.load(sys.stdin.buffer)]))
