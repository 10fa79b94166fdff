"""Stand between a real switch and the daemon: delay its control channel, or hold it to a hardware switch's limits."""

import socket
import struct
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from queue import SimpleQueue

from testbed.lab.switch import OPENFLOW_PORT, Switch

_HEADER = struct.Struct("!BBHI")
_ERROR, _FLOW_MOD, _MULTIPART_REPLY = 1, 14, 19
_METER_FEATURES = b"\x00\x0b"
_MATCH_AT, _COMMAND_AT, _ADD = 48, 25, 0
_BAD_MATCH_FIELD = struct.pack("!HH", 4, 6)
_BASIC, _VLAN_PCP = 0x8000, 7
_PUSH_VLAN = struct.pack("!HHH", 17, 8, 0x8100)
_POP_VLAN = struct.pack("!HH4x", 18, 8)

FEATURES = ("tags", "priorities", "masks", "extensions", "meters")


class Channel:
    def __init__(self, switch: Switch, bridge: str, *, without: Collection[str] = ()) -> None:
        """`without` names those of FEATURES that the switch is to lack."""
        self._switch, self._without = switch, without
        self.delay_s = 0.0
        """Added to what the daemon sends."""
        self.passing = threading.Event()
        """While it is cleared, nothing gets through either way, and neither end is told."""
        self.passing.set()
        with switch.entered():
            self._listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()
        switch.call(f"tcp:127.0.0.1:{self._listener.getsockname()[1]}", bridge)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                below = self._listener.accept()[0]
                try:
                    with self._switch.entered():
                        above = socket.create_connection(("127.0.0.1", OPENFLOW_PORT))
                except OSError:
                    below.close()
                    continue
                for each in (below, above):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                upwards, downwards = SimpleQueue[tuple[float, bytes]](), SimpleQueue[tuple[float, bytes]]()
                for job, *words in (
                    (self._read, below, upwards, None),
                    (self._read, above, downwards, upwards),
                    (self._write, above, upwards),
                    (self._write, below, downwards),
                ):
                    threading.Thread(target=job, args=words, daemon=True).start()

    def _read(
        self,
        source: socket.socket,
        onward: "SimpleQueue[tuple[float, bytes]]",
        back: "SimpleQueue[tuple[float, bytes]] | None",
    ) -> None:
        with suppress(OSError), source.makefile("rb") as stream:
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                version, kind, length, xid = _HEADER.unpack(header)
                message = header + stream.read(length - _HEADER.size)
                if back and kind == _FLOW_MOD and message[_COMMAND_AT] == _ADD and self._refuses(message):
                    back.put((0.0, _HEADER.pack(version, _ERROR, 76, xid) + _BAD_MATCH_FIELD + message[:64].ljust(64)))
                elif kind == _MULTIPART_REPLY and message[8:10] == _METER_FEATURES and "meters" in self._without:
                    onward.put((0.0, message[:16].ljust(length, b"\0")))
                else:
                    onward.put((time.monotonic() + self.delay_s if back else 0.0, message))
        onward.put((0.0, b""))

    def _write(self, target: socket.socket, waiting: "SimpleQueue[tuple[float, bytes]]") -> None:
        with suppress(OSError):
            for due_s, message in iter(waiting.get, (0.0, b"")):
                if (early_s := due_s - time.monotonic()) > 0:
                    time.sleep(early_s)
                self.passing.wait()
                target.sendall(message)
        self.passing.wait()
        with suppress(OSError), target:
            target.shutdown(socket.SHUT_RDWR)

    def _refuses(self, flow_mod: bytes) -> bool:
        end = _MATCH_AT + int.from_bytes(flow_mod[_MATCH_AT + 2 : _MATCH_AT + 4])
        used = {"tags"} if _PUSH_VLAN in flow_mod[end:] or _POP_VLAN in flow_mod[end:] else set()
        at = _MATCH_AT + 4
        while at < end:
            group, field, size = struct.unpack_from("!HBB", flow_mod, at)
            mask = int.from_bytes(flow_mod[at + 4 + size // 2 : at + 4 + size])
            if group != _BASIC:
                used.add("extensions")
            elif field >> 1 == _VLAN_PCP:
                used.add("priorities")
            elif field & 1 and mask + (mask & -mask) != 1 << 4 * size:
                used.add("masks")
            at += 4 + size
        return not used.isdisjoint(self._without)
