"""Build probe frames. scapy builds each one once; labelling it or numbering it afterwards is a splice of bytes."""

import struct
from functools import cache
from ipaddress import ip_network

from scapy.config import conf

conf.route_autoload = conf.route6_autoload = False  # Probes are never routed, and a sandbox may hide the tables.

from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment  # noqa: E402
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6, IPv6ExtHdrFragment, fragment6  # noqa: E402
from scapy.layers.l2 import Ether  # noqa: E402
from scapy.layers.sctp import SCTP, SCTPChunkInit  # noqa: E402

from chains.headers import PROTOCOLS, versions  # noqa: E402
from chains.model import Direction, MustDrop, Prefix  # noqa: E402
from chains.rules import PROBE_MACS  # noqa: E402
from chains.trace import Tag  # noqa: E402

# IEEE's type for local experiments. It is not IP, so no address filter or rate limit has a say on a heartbeat.
HEARTBEAT_TYPE = 0x88B5
HEADER_BYTES = 14
MIN_FRAME_BYTES = 60

OUTSIDE_MAC, INSIDE_MAC = (mac.to_bytes(6) for mac in PROBE_MACS)

# The ranges set aside for benchmarks and documentation, where must_drop names no address.
_SOURCES = {4: ip_network("198.19.255.1"), 6: ip_network("2001:db8:ffff::1")}
_DESTINATIONS = {4: ip_network("198.19.255.2"), 6: ip_network("2001:db8:ffff::2")}
_FRAGMENT_SOURCES = {4: ip_network("198.19.255.3"), 6: ip_network("2001:db8:ffff::3")}
_EPHEMERAL_PORTS = range(49152, 65536)

_TAG = struct.Struct("!HH")
_8021Q = 0x8100


def tagged(frame: bytes, tag: Tag) -> bytes:
    return frame[:12] + _TAG.pack(_8021Q, tag.priority << 13 | tag.vlan_id) + frame[12:]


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


def must_drop_frame(must_drop: MustDrop, serial: int) -> bytes:
    """Each serial gives a new flow, so that the member's rules judge it and not its memory of the last one."""
    headers = must_drop.headers
    version = versions(headers)[0] if headers.protocol != PROTOCOLS["icmpv6"] else versions(headers)[-1]
    source, destination = _host(headers.src or _SOURCES[version]), _host(headers.dst or _DESTINATIONS[version])
    ip = (IP if version == 4 else IPv6)(src=source, dst=destination)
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
