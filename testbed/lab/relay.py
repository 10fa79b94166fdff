"""Let this machine's browser reach one port on a lab host's loopback. It prints the port that it listens on."""

import asyncio
import socket
import sys
from contextlib import closing, suppress
from pathlib import Path

from testbed.lab.host import enter_namespace


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError), closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def _serve(listener: socket.socket, port: int) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))

    await (await asyncio.start_server(relay, sock=listener)).serve_forever()


def main(namespace: str, port: int) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    with Path("/run/netns", namespace).open() as there:
        enter_namespace(there.fileno())
    asyncio.run(_serve(listener, port))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
