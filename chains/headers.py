"""Turn a set of headers into the OpenFlow patterns that select it, one for each IP version."""

from dataclasses import replace

from chains.model import Direction, Headers, Prefix
from chains.rules import Masked, Pattern, Value

ARP = 0x0806
ETH_TYPES = {4: 0x0800, 6: 0x86DD}
PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "gre": 47, "esp": 50, "icmpv6": 58, "sctp": 132}
PROTOCOL_SPELLINGS = PROTOCOLS | {"ipv6-icmp": PROTOCOLS["icmpv6"]}
"""As members write them."""
PORT_PROTOCOLS = {PROTOCOLS[name]: name for name in ("tcp", "udp", "sctp")}

_MASKABLE_BITS = {"ipv4": 32, "ipv6": 128, **dict.fromkeys(PORT_PROTOCOLS.values(), 16)}

# OpenFlow 1.3 cannot match fragments; this is Open vSwitch's field for it.
FRAGMENT: Pattern = {"ip_frag": Masked(1, 1)}


def versions(headers: Headers) -> tuple[int, ...]:
    prefix = headers.src or headers.dst
    return (prefix.version,) if prefix else (4, 6)


def facing(headers: Headers, direction: Direction) -> Headers:
    """Headers are written as inbound packets carry them; replies have the ends swapped."""
    if direction is Direction.INBOUND:
        return headers
    return Headers(headers.protocol, headers.dst, headers.src, headers.dst_port, headers.src_port)


def prefix_pattern(field: str, prefix: Prefix | None) -> Pattern:
    """In the form that a switch reports back: no field for /0, and no mask for a single address."""
    if prefix is None or prefix.prefixlen == 0:
        return {}
    address = int(prefix.network_address)
    return {field: address if prefix.num_addresses == 1 else Masked(address, int(prefix.netmask))}


def pattern(headers: Headers, version: int) -> Pattern:
    fields: dict[str, Value] = {"eth_type": ETH_TYPES[version]}
    fields |= prefix_pattern(f"ipv{version}_src", headers.src)
    fields |= prefix_pattern(f"ipv{version}_dst", headers.dst)
    if headers.protocol is not None:
        fields["ip_proto"] = headers.protocol
        for end, port in (("src", headers.src_port), ("dst", headers.dst_port)):
            if port is not None:
                fields[f"{PORT_PROTOCOLS[headers.protocol]}_{end}"] = port
    return fields


def seen_in_fragments(headers: Headers, version: int) -> Headers:
    """What every fragment of a datagram still shows: never the ports, and in IPv6 not the protocol either."""
    return replace(headers, protocol=headers.protocol if version == 4 else None, src_port=None, dst_port=None)


def overlap(one: Headers, other: Headers) -> bool:
    """Whether some packet is in both sets."""
    numbers = ((one.protocol, other.protocol), (one.src_port, other.src_port), (one.dst_port, other.dst_port))
    return (
        bool(set(versions(one)) & set(versions(other)))
        and all(a is None or b is None or a == b for a, b in numbers)
        and all(a is None or b is None or a.overlaps(b) for a, b in ((one.src, other.src), (one.dst, other.dst)))
    )


def covers(wide: Headers, narrow: Headers) -> bool:
    """Whether every packet of the narrow set is in the wide one."""
    if not overlap(wide, narrow):
        return False
    prefixes = ((wide.src, narrow.src), (wide.dst, narrow.dst))
    numbers = ((wide.protocol, narrow.protocol), (wide.src_port, narrow.src_port), (wide.dst_port, narrow.dst_port))
    return all(a is None or b is not None for a, b in numbers) and all(
        a is None or (b is not None and a.prefixlen <= b.prefixlen) for a, b in prefixes
    )


def intersection(one: Pattern, other: Pattern) -> Pattern | None:
    """The pattern of the packets that match both, or None if there are none."""
    both = dict(one)
    for name, value in other.items():
        if both.setdefault(name, value) == value:
            continue
        full = (1 << _MASKABLE_BITS.get(name.partition("_")[0], 64)) - 1
        a, b = (each if isinstance(each, Masked) else Masked(int(each), full) for each in (both[name], value))
        if (a.value ^ b.value) & a.mask & b.mask:
            return None
        both[name] = a.value | b.value if a.mask | b.mask == full else Masked(a.value | b.value, a.mask | b.mask)
    return both
