"""Build probe frames. scapy builds each one once; labelling it or numbering it afterwards is a splice of bytes."""

import struct
from functools import cache, lru_cache
from ipaddress import ip_network
from zlib import crc32

from scapy.config import conf
from scapy.interfaces import IFACES

conf.route_autoload = conf.route6_autoload = False  # Probes are never routed, and a sandbox may hide the tables.
IFACES.reload = lambda: None  # Listing them takes seconds on a host with hundreds.

from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment  # noqa: E402
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6, IPv6ExtHdrFragment, fragment6  # noqa: E402
from scapy.layers.l2 import Ether  # noqa: E402
from scapy.layers.sctp import SCTP, SCTPChunkInit  # noqa: E402

from chains.headers import PROTOCOLS, versions  # noqa: E402
from chains.labels import Tag  # noqa: E402
from chains.model import Direction, Headers, MustDrop, Prefix  # noqa: E402
from chains.rules import PROBE_MACS  # noqa: E402

# IEEE's type for local experiments. It is not IP, so no address filter or rate limit has a say on a heartbeat.
HEARTBEAT_TYPE = 0x88B5
HEADER_BYTES = 14
MIN_FRAME_BYTES = 60
IDENTITY_BYTES = 4

OUTSIDE_MAC, INSIDE_MAC = (mac.to_bytes(6) for mac in PROBE_MACS)

# The ranges set aside for benchmarks and documentation, where must_drop names no address.
_SOURCES = {4: ip_network("198.19.255.1"), 6: ip_network("2001:db8:ffff::1")}
_DESTINATIONS = {4: ip_network("198.19.255.2"), 6: ip_network("2001:db8:ffff::2")}
_FRAGMENT_SOURCES = {4: ip_network("198.19.255.3"), 6: ip_network("2001:db8:ffff::3")}
_TRACKING_SOURCES = {4: ip_network("198.19.255.4"), 6: ip_network("2001:db8:ffff::4")}
PROBE_HOSTS = frozenset([*_SOURCES.values(), *_FRAGMENT_SOURCES.values(), *_TRACKING_SOURCES.values()])
_EPHEMERAL_PORTS = range(49152, 65536)

_TAG = struct.Struct("!HH")
_8021Q = 0x8100


def tagged(frame: bytes, tag: Tag) -> bytes:
    """VLAN 0 stands for no tag."""
    return frame[:12] + _TAG.pack(_8021Q, tag.priority << 13 | tag.vlan_id) + frame[12:] if tag.vlan_id else frame


def untagged(frame: bytes) -> tuple[bytes, Tag | None]:
    if len(frame) < 12 + _TAG.size or (fields := _TAG.unpack_from(frame, 12))[0] != _8021Q:
        return frame, None
    return frame[:12] + frame[12 + _TAG.size :], Tag(fields[1] & 0xFFF, fields[1] >> 13)


def _ether(direction: Direction = Direction.INBOUND, **fields: int) -> Ether:
    source, destination = direction.along((OUTSIDE_MAC.hex(":"), INSIDE_MAC.hex(":")))
    return Ether(src=source, dst=destination, **fields)


@cache
def heartbeat_header(direction: Direction) -> bytes:
    return bytes(_ether(direction, type=HEARTBEAT_TYPE))


def sender_of(frame: bytes) -> bytes | None:
    """The identity of the daemon that sent a heartbeat."""
    bare = untagged(frame)[0]
    is_heartbeat = any(bare.startswith(heartbeat_header(way)) for way in Direction)
    return bare[HEADER_BYTES : HEADER_BYTES + IDENTITY_BYTES] if is_heartbeat else None


@lru_cache(maxsize=1024)
def must_drop_frame(must_drop: MustDrop, serial: int, *, tracking: bool = False, ipv6: bool = False) -> bytes:
    """Each serial gives a new flow, so that the member's rules judge it and not its memory of the last one.

    `tracking` keeps the flow apart from those of admission. `ipv6` is followed where the headers leave the choice.
    """
    headers = must_drop.headers
    version = versions(headers)[-1 if ipv6 or headers.protocol == PROTOCOLS["icmpv6"] else 0]
    ip = _ip(headers, version, (_TRACKING_SOURCES if tracking else _SOURCES)[version])
    spare_port = _EPHEMERAL_PORTS[serial % len(_EPHEMERAL_PORTS)]
    ports = {"sport": headers.src_port or spare_port, "dport": headers.dst_port or spare_port}
    protocol = PROTOCOLS["udp"] if headers.protocol is None else headers.protocol
    if protocol == PROTOCOLS["udp"]:
        ip /= UDP(**ports)
    elif protocol == PROTOCOLS["tcp"]:
        ip /= TCP(**ports, flags="PA" if must_drop.payload else "S")
    elif protocol == PROTOCOLS["sctp"]:
        ip /= SCTP(**ports) / SCTPChunkInit()
    elif protocol == PROTOCOLS["icmp"] and version == 4:
        ip /= ICMP(id=spare_port)
    elif protocol == PROTOCOLS["icmpv6"] and version == 6:
        ip /= ICMPv6EchoRequest(id=spare_port)
    else:
        setattr(ip, "proto" if version == 4 else "nh", protocol)
    return bytes(_ether() / ip / must_drop.payload).ljust(MIN_FRAME_BYTES, b"\0")


def halves(frame: bytes) -> list[bytes]:
    """A frame's datagram as two fragments, cut just behind its transport header."""
    ip = Ether(frame).payload
    protocol, length = (ip.proto, ip.len - 20) if ip.version == 4 else (ip.nh, ip.plen)
    body, cut, serial = bytes(ip.payload)[:length], 24 if protocol == PROTOCOLS["tcp"] else 8, crc32(frame) & 0xFFFF

    def header(offset: int) -> IP | IPv6:
        if ip.version == 4:
            return IP(src=ip.src, dst=ip.dst, proto=protocol, id=serial, flags=int(not offset), frag=offset // 8)
        return IPv6(src=ip.src, dst=ip.dst) / IPv6ExtHdrFragment(
            nh=protocol, id=serial, m=not offset, offset=offset // 8
        )

    parts = (0, body[:cut]), (cut, body[cut:])
    return [bytes(_ether() / header(offset) / part).ljust(MIN_FRAME_BYTES, b"\0") for offset, part in parts]


def segment_frame(
    connection: Headers, serial: int, direction: Direction, flags: str, seq: int, ack: int, payload: bytes
) -> bytes:
    """A TCP segment of the connection that the serial picks, whose client is outside."""
    template, tcp_at = _segment(connection, direction, flags, seq, ack, payload)
    frame, port = bytearray(template), _EPHEMERAL_PORTS[serial % len(_EPHEMERAL_PORTS)]
    port_at, checksum_at = tcp_at + 2 * (direction is Direction.OUTBOUND), tcp_at + 16
    frame[port_at : port_at + 2] = port.to_bytes(2)
    frame[checksum_at : checksum_at + 2] = (
        (int.from_bytes(frame[checksum_at : checksum_at + 2]) - port) % 0xFFFF
    ).to_bytes(2)
    return bytes(frame)


@lru_cache(maxsize=1024)
def _segment(
    connection: Headers, direction: Direction, flags: str, seq: int, ack: int, payload: bytes
) -> tuple[bytes, int]:
    """From the client's port 0. Also gives where its TCP header starts."""
    version = versions(connection)[0]
    ip, ports = _ip(connection, version, _TRACKING_SOURCES[version]), [0, connection.dst_port]
    if direction is Direction.OUTBOUND:
        ip.src, ip.dst, ports = ip.dst, ip.src, ports[::-1]
    options = [("MSS", 1460)] if "S" in flags else []
    tcp = TCP(sport=ports[0], dport=ports[1], flags=flags, seq=seq, ack=ack, options=options)
    return bytes(_ether(direction) / ip / tcp / payload).ljust(MIN_FRAME_BYTES, b"\0"), HEADER_BYTES + len(ip)


def _ip(headers: Headers, version: int, source: Prefix) -> IP | IPv6:
    ends = {"src": _host(headers.src or source), "dst": _host(headers.dst or _DESTINATIONS[version])}
    return (IP if version == 4 else IPv6)(**ends)


@cache
def fragment_frames() -> tuple[bytes, ...]:
    """An echo request of each IP version in two fragments: the datagram that a firewall is likeliest to pass."""
    ends = {
        version: {"src": _host(_FRAGMENT_SOURCES[version]), "dst": _host(_DESTINATIONS[version])} for version in (4, 6)
    }
    four = fragment(IP(**ends[4]) / ICMP() / bytes(1400), 1232)
    # No shorter than IPv6's least MTU: Linux discards a first fragment that is.
    six = fragment6(IPv6(**ends[6]) / IPv6ExtHdrFragment(id=1) / ICMPv6EchoRequest(data=bytes(1400)), 1280)
    return tuple(bytes(_ether() / each) for each in (*four, *six))


def from_fragment_probe(frame: bytes) -> bool:
    """Whether an untagged frame is one of `fragment_frames`, or was put together from them."""
    return any(source.network_address.packed in frame[22:38] for source in _FRAGMENT_SOURCES.values())


def _host(prefix: Prefix) -> str:
    return str(prefix[min(1, prefix.num_addresses - 1)])
