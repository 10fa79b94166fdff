"""A peer on the daemon's OpenFlow port that says whatever a test tells it to. Real switches are in the lab's tests."""

import socket
import struct
from contextlib import suppress

HELLO, ECHO, FEATURES, PACKET_IN, PORT_STATUS, FLOW_MOD, MULTIPART, BARRIER, ROLE = 0, 2, 5, 10, 12, 14, 18, 20, 24


def message(kind, body=b"", version=4, xid=0):
    return struct.pack("!BBHI", version, kind, 8 + len(body), xid) + body


def port(number):
    return struct.pack("!I4x6s2x16s8I", number, bytes(6), f"p{number}".encode(), *[0] * 8)


class Peer:
    def __init__(self, api, context=None):
        self.socket = socket.create_connection(("127.0.0.1", api.openflow_port), timeout=10)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = context.wrap_socket(self.socket) if context else self.socket
        self._stream, self.heard = self.socket.makefile("rb"), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def converse(self, dpid, requests, alter=lambda reply: reply):
        """Answer so many requests as an empty switch would. False if the daemon hangs up first."""
        with suppress(OSError):
            if not self.heard:
                self.socket.sendall(alter(message(HELLO)))
            while requests and len(header := self._stream.read(8)) == 8:
                _, kind, length, xid = struct.unpack("!BBHI", header)
                body = self._stream.read(length - 8)
                self.heard.append(kind)
                ports = b"".join(map(port, range(1, 9))) if body[:2] == b"\x00\x0d" else b""
                replies = {
                    FEATURES: struct.pack("!QIBB2xII", dpid, 0, 1, 0, 0, 0),
                    MULTIPART: body[:2] + bytes(6) + ports,
                    BARRIER: b"",
                    ROLE: body,
                }
                if kind in replies:
                    self.socket.sendall(alter(message(kind + 1, replies[kind], xid=xid)))
                    requests -= 1
        return not requests
