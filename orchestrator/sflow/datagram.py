"""Parse sFlow v5. Any bytes give either a datagram or `Malformed`, in time that grows only with their length."""

from dataclasses import dataclass
from struct import Struct, error

from chains.headers import PORT_PROTOCOLS
from chains.signature import ICMP, TCP, TCP_KIND_MASK, pack

# No switch samples more sparsely; a larger figure would only let one sample claim a flood.
MAX_ONE_IN = 1 << 20

_FLOW, _COUNTERS, _EXPANDED_FLOW, _EXPANDED_COUNTERS = 1, 2, 3, 4
_RAW_HEADER, _OPENFLOW_PORT = 1, 1004
_ETHERNET = 1
_AGENT_BYTES = {1: 4, 2: 16}

_PAIR = Struct("!II").unpack_from
_FLOW_HEAD = Struct("!8xI8xIII").unpack_from
_EXPANDED_FLOW_HEAD = Struct("!12xI8xIIIII").unpack_from
_HEADER_HEAD = Struct("!II4xI").unpack_from
_PORT = Struct("!QI").unpack_from
_WORDS = Struct("!IIII").unpack_from
_SHORTS = Struct("!HH").unpack_from
_IPV4 = Struct("!B5xHxB2xII").unpack_from

_SKIPPED_EXTENSIONS, _FRAGMENT_EXTENSION = (0, 43, 60), 44

Sample = tuple[int, int, int, int, int, int, bytes]
"""Input and output ifIndex, the sampling rate, the frame's length, and what `frame_header` gives."""


class Malformed(Exception):
    pass


@dataclass(frozen=True)
class Datagram:
    agent: bytes
    samples: list[Sample]
    ports: list[tuple[int, int, int]]
    """An ifIndex, with the dpid and OpenFlow port that it stands for."""


def parse(data: bytes) -> Datagram:
    try:
        version, agent_type = _PAIR(data)
        if version != 5 or agent_type not in _AGENT_BYTES:
            raise Malformed
        offset = 8 + _AGENT_BYTES[agent_type]
        datagram = Datagram(data[8:offset], [], [])
        count = _WORDS(data, offset)[3]
        offset += 16
        for _ in range(count):
            kind, length = _PAIR(data, offset)
            body = data[offset + 8 : offset + 8 + length]
            if len(body) < length:
                raise Malformed
            if kind in (_FLOW, _EXPANDED_FLOW):
                _flow_sample(body, kind, datagram.samples)
            elif kind in (_COUNTERS, _EXPANDED_COUNTERS):
                _counter_sample(body, kind, datagram.ports)
            offset += 8 + length
    except error:
        raise Malformed from None
    return datagram


def _record(body: bytes, offset: int, count: int, wanted: int) -> int | None:
    for _ in range(count):
        kind, length = _PAIR(body, offset)
        if kind == wanted:
            return offset + 8
        offset += 8 + length
    return None


def _flow_sample(body: bytes, kind: int, samples: list[Sample]) -> None:
    if kind == _FLOW:
        one_in, source, target, count = _FLOW_HEAD(body)
        at = _record(body, 32, count, _RAW_HEADER)
    else:
        one_in, source_form, source, target_form, target, count = _EXPANDED_FLOW_HEAD(body)
        at = None if source_form or target_form else _record(body, 44, count, _RAW_HEADER)
    if not 0 < one_in <= MAX_ONE_IN:
        raise Malformed
    if at is not None:
        protocol, frame_bytes, length = _HEADER_HEAD(body, at)
        if protocol == _ETHERNET and (parsed := frame_header(body[at + 16 : at + 16 + length])):
            samples.append((source, target, one_in, frame_bytes, *parsed))


def _counter_sample(body: bytes, kind: int, ports: list[tuple[int, int, int]]) -> None:
    _, first, second, third = _WORDS(body)
    index, count, offset = (first & 0xFFFFFF, second, 12) if kind == _COUNTERS else (second, third, 16)
    if (at := _record(body, offset, count, _OPENFLOW_PORT)) is not None:
        ports.append((index, *_PORT(body, at)))


def frame_header(frame: bytes) -> tuple[int, int, bytes] | None:
    """The VLAN id (0 if untagged), the packed header as a switch would match it, and the eight bytes after the ports.

    None for all but IP, and for a frame cut short.
    """
    try:
        eth_type, tag = _SHORTS(frame, 12)
        vlan_id, at = 0, 14
        if eth_type == 0x8100:
            vlan_id, eth_type, at = tag & 0xFFF, frame[16] << 8 | frame[17], 18
        if eth_type == 0x0800:
            first, offset, protocol, src, dst = _IPV4(frame, at)
            version, fragment, at = 4, offset & 0x3FFF != 0, at + (first & 0xF) * 4
        elif eth_type == 0x86DD:
            version, protocol = 6, frame[at + 6]
            src, dst = int.from_bytes(frame[at + 8 : at + 24]), int.from_bytes(frame[at + 24 : at + 40])
            at += 40
            while protocol in _SKIPPED_EXTENSIONS:
                protocol, at = frame[at], at + (frame[at + 1] + 1) * 8
            fragment = protocol == _FRAGMENT_EXTENSION
        else:
            return None
        if fragment:
            return vlan_id, pack(version, src, dst, protocol, fragment=1), b""
        if protocol in PORT_PROTOCOLS:
            kind = frame[at + 13] & TCP_KIND_MASK if protocol == TCP else 0
            return vlan_id, pack(version, src, dst, protocol, kind, *_SHORTS(frame, at)), frame[at + 4 : at + 12]
        return vlan_id, pack(version, src, dst, protocol, frame[at] if protocol == ICMP[version] else 0), b""
    except (error, IndexError):
        return None
