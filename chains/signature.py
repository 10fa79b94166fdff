"""A signature is a set of packets that one OpenFlow match selects.

A packet's headers are packed into one integer, and a signature is a value and a mask over it, so testing a sample
costs one AND and one comparison.
"""

from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

from chains import headers as hdr
from chains.model import Headers, Prefix
from chains.rules import Masked, Pattern


class Field(NamedTuple):
    shift: int
    bits: int

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1 << self.shift

    def of(self, header: int) -> int:
        return (header & self.mask) >> self.shift

    def top(self, bits: int) -> int:
        """The mask of a prefix of the field."""
        return (1 << bits) - 1 << self.shift + self.bits - bits


IS_IPV6, IS_FRAGMENT, PROTOCOL = Field(0, 1), Field(1, 1), Field(2, 8)
KIND = Field(10, 8)
"""The TCP flags that open and close a connection, or the ICMP type."""
SRC_PORT, DST_PORT = Field(18, 16), Field(34, 16)
SRC, DST = Field(50, 128), Field(178, 128)
"""An IPv4 address stands in the top 32 bits."""

IPV4_SHIFT = 128 - 32
TCP_FLAGS = {"fin": 0x01, "syn": 0x02, "rst": 0x04, "ack": 0x10}
TCP_KIND_MASK = sum(TCP_FLAGS.values())
ICMP = {4: hdr.PROTOCOLS["icmp"], 6: hdr.PROTOCOLS["icmpv6"]}
TCP = hdr.PROTOCOLS["tcp"]

_PROTOCOL_NAMES = {number: name for name, number in hdr.PROTOCOLS.items()}


def pack(
    version: int,
    src: int,
    dst: int,
    protocol: int,
    kind: int = 0,
    src_port: int = 0,
    dst_port: int = 0,
    fragment: int = 0,
) -> int:
    """Spelled out with the fields' shifts, because it runs for every sample."""
    addresses = dst << 128 | src if version == 6 else (dst << 128 | src) << IPV4_SHIFT
    return addresses << 50 | (
        dst_port << 34 | src_port << 18 | kind << 10 | protocol << 2 | fragment << 1 | (version == 6)
    )


def turned(header: int) -> int:
    """As a reply would carry it."""
    for one, other in ((SRC, DST), (SRC_PORT, DST_PORT)):
        header = header & ~(one.mask | other.mask) | one.of(header) << other.shift | other.of(header) << one.shift
    return header


class Signature(NamedTuple):
    value: int = 0
    mask: int = 0

    @classmethod
    def of(cls, headers: Headers, version: int) -> "Signature":
        signature = cls(version == 6, IS_IPV6.mask)
        for field, number in ((PROTOCOL, headers.protocol), (SRC_PORT, headers.src_port), (DST_PORT, headers.dst_port)):
            if number is not None:
                signature = signature.narrowed(number << field.shift, field.mask)
        for field, prefix in ((SRC, headers.src), (DST, headers.dst)):
            if prefix:
                address = int(prefix.network_address) << field.shift + field.bits - prefix.max_prefixlen
                signature = signature.narrowed(address, field.top(prefix.prefixlen))
        return signature

    @classmethod
    def exactly(cls, header: int) -> "Signature":
        """One direction of the connection that a packet belongs to."""
        bits = 128 if header & IS_IPV6.mask else 32
        fields = IS_IPV6.mask | IS_FRAGMENT.mask | PROTOCOL.mask | SRC_PORT.mask | DST_PORT.mask
        return cls().narrowed(header, fields | SRC.top(bits) | DST.top(bits))

    def meets(self, other: "Signature") -> bool:
        return not (self.value ^ other.value) & self.mask & other.mask

    def narrowed(self, value: int, mask: int) -> "Signature":
        return Signature(self.value | value & mask, self.mask | mask)

    def without(self, mask: int) -> "Signature":
        return Signature(self.value & ~mask, self.mask & ~mask)

    def covers(self, other: "Signature") -> bool:
        return not self.mask & ~other.mask and other.value & self.mask == self.value

    def joined(self, other: "Signature") -> "Signature":
        """The narrowest signature that covers both, which must be of one IP version and protocol."""
        differing = (self.value ^ other.value) | ~(self.mask & other.mask)
        lost = sum(field.mask for field in (KIND, SRC_PORT, DST_PORT) if differing & field.mask)
        for field in (SRC, DST):
            lost |= (1 << field.of(differing).bit_length()) - 1 << field.shift
        return self.without(lost)

    def fixed(self, field: Field) -> int | None:
        return field.of(self.value) if self.mask & field.mask else None

    @property
    def version(self) -> int:
        return 6 if self.value & IS_IPV6.mask else 4

    @property
    def fragment(self) -> bool:
        return bool(self.value & IS_FRAGMENT.mask)

    @property
    def headers(self) -> Headers:
        return Headers(
            self.fixed(PROTOCOL), self._prefix(SRC), self._prefix(DST), self.fixed(SRC_PORT), self.fixed(DST_PORT)
        )

    @property
    def pattern(self) -> Pattern:
        pattern = dict(hdr.pattern(self.headers, self.version))
        if self.fragment:
            pattern |= hdr.FRAGMENT
        if (kind := self.fixed(KIND)) is not None:
            tcp = self.fixed(PROTOCOL) == TCP
            pattern |= {"tcp_flags": Masked(kind, TCP_KIND_MASK)} if tcp else {f"icmpv{self.version}_type": kind}
        return pattern

    def __str__(self) -> str:
        headers, kind = self.headers, self.fixed(KIND)
        marks = ["fragments"] if self.fragment else []
        if kind is not None and headers.protocol == TCP:
            marks.append("+".join(name for name, bit in TCP_FLAGS.items() if kind & bit) or "no flags")
        elif kind is not None:
            marks.append(f"type {kind}")
        return f"ipv{self.version} {headers_words(headers, *marks)}".rstrip()

    def _prefix(self, field: Field) -> Prefix | None:
        length, address = field.of(self.mask).bit_count(), field.of(self.value)
        if not length:
            return None
        return IPv6Network((address, length)) if self.version == 6 else IPv4Network((address >> IPV4_SHIFT, length))


def headers_words(headers: Headers, *marks: str) -> str:
    """`marks` go behind the protocol."""
    protocol = (
        [] if headers.protocol is None else [_PROTOCOL_NAMES.get(headers.protocol, f"protocol {headers.protocol}")]
    )
    words = [*protocol, *marks]
    for word, prefix, port in (("from", headers.src, headers.src_port), ("to", headers.dst, headers.dst_port)):
        if prefix or port is not None:
            words += [word, *([str(prefix)] if prefix else []), *([] if port is None else [f"port {port}"])]
    return " ".join(words)
