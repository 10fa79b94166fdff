"""An open-loop HTTP client: requests start on time whatever became of earlier ones, each on a new connection.

It runs as its own process and prints, for each request, when it was due and how long it took (nan if not served).
"""

import asyncio
import math
import pickle
import socket
import sys
import time

from testbed.addresses import SERVER, USERS
from testbed.traffic.sockets import RESET_ON_CLOSE

# Under Linux's first SYN retry, at one second: a request whose SYN was lost counts as lost.
DEADLINE_S = 0.9

_REQUEST = b"GET / HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n"


async def request(number: int, due_s: float) -> None:
    loop = asyncio.get_running_loop()
    version = (4, 6)[number % 2]
    took_s = math.nan
    with socket.socket(socket.AF_INET if version == 4 else socket.AF_INET6) as connection:
        connection.setblocking(False)
        try:
            connection.bind((USERS[version][number // 2 % len(USERS[version])], 0))
            async with asyncio.timeout_at(due_s + DEADLINE_S):
                await loop.sock_connect(connection, (SERVER[version], 80))
                await loop.sock_sendall(connection, _REQUEST)
                if (await loop.sock_recv(connection, 4096)).startswith(b"HTTP/1.1 200"):
                    took_s = time.monotonic() - due_s
        except OSError:
            # Leave nothing behind that would go on retransmitting into the next measurement.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    print(f"{due_s:.4f} {took_s:.4f}", flush=True)


async def main(times_s: list[float]) -> None:
    async with asyncio.TaskGroup() as requests:
        for number, due_s in enumerate(times_s):
            await asyncio.sleep(due_s - time.monotonic())
            requests.create_task(request(number, due_s))


if __name__ == "__main__":
    asyncio.run(main(pickle.load(sys.stdin.buffer)))
