"""Clients that read the daemon's API, each on its own connection and each at a steady rate, or as fast as it can.

It runs as its own process and prints, for each request, its status and how long it took.
"""

import asyncio
import pickle
import re
import sys
import time


async def read(request: bytes, start_s: float, end_s: float, every_s: float) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", 8080)
    while (due_s := max(start_s, time.monotonic())) < end_s:
        await asyncio.sleep(due_s - time.monotonic())
        asked_s, start_s = time.monotonic(), due_s + every_s
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        print(int(head[9:12]), time.monotonic() - asked_s)
    writer.close()


async def main(path: str, token: str, clients: int, start_s: float, duration_s: float, every_s: float) -> None:
    request = f"GET {path} HTTP/1.1\r\nHost: lab\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
    starts_s = (start_s + every_s * number / clients for number in range(clients))
    await asyncio.gather(*(read(request, each, start_s + duration_s, every_s) for each in starts_s))


if __name__ == "__main__":
    asyncio.run(main(*pickle.load(sys.stdin.buffer)))
