"""Find the heavy groups in a sample of headers, each under the narrowest signature that holds it.

This only proposes. Whether any function drops a group is for the evidence to show.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import sqrt

from chains.headers import PORT_PROTOCOLS
from chains.signature import (
    DST,
    DST_PORT,
    ICMP,
    IS_FRAGMENT,
    IS_IPV6,
    KIND,
    PROTOCOL,
    SRC,
    SRC_PORT,
    TCP,
    Field,
    Signature,
)

# Fewer samples than this say too little about which fields a group has in common.
MIN_SAMPLES = 8

# A port or a kind is part of a signature if this share of its group has it. Random ones never come close.
HEAVY_SHARE = 0.15

# A group is cut into at most this many source prefixes, and only where that leaves out nearly all of the space.
MAX_PREFIXES = 4
WORTHWHILE_BITS = 4

# Where a flood's prefix holds users too, up to this many of its busiest sources are named one by one.
MAX_HOSTS = 12

_FIELDS = (IS_IPV6, IS_FRAGMENT, PROTOCOL, KIND, DST_PORT, SRC_PORT)

Group = tuple[Signature, int]
"""A signature and the number of samples that it was drawn from."""


def discover(headers: Sequence[int], has_users: Callable[[Signature], bool], *, kinds: bool = True) -> list[Group]:
    """The largest group first. `kinds`: the headers show TCP flags and ICMP types."""
    fields = [field for field in _FIELDS if kinds or field is not KIND]
    groups = [
        group
        for signature, members in _by_fields(headers, Signature(), fields)
        for group in _by_address(members, signature, has_users)
    ]
    return sorted(groups, key=lambda group: -group[1])


def _by_fields(
    headers: Sequence[int], signature: Signature, fields: Sequence[Field]
) -> Iterator[tuple[Signature, Sequence[int]]]:
    if len(headers) < MIN_SAMPLES:
        return
    if not fields:
        yield signature, headers
        return
    field, mask = fields[0], fields[0].mask
    if _can_match(signature, field):
        least = 1 if field in _FIELDS[:3] else max(MIN_SAMPLES / 2, HEAVY_SHARE * len(headers))
        heavy = {
            value for value, count in Counter([header & mask for header in headers]).most_common(4) if count >= least
        }
        if field is IS_FRAGMENT:
            heavy -= {0}
        for value in heavy:
            members = [header for header in headers if header & mask == value]
            yield from _by_fields(members, signature.narrowed(value, mask), fields[1:])
        headers = [header for header in headers if header & mask not in heavy]
    if field is not IS_IPV6:
        yield from _by_fields(headers, signature, fields[1:])


def _can_match(signature: Signature, field: Field) -> bool:
    protocol = signature.fixed(PROTOCOL)
    if signature.fragment:
        return field is PROTOCOL and signature.version == 4
    if field is KIND:
        return protocol in (TCP, ICMP[signature.version])
    return protocol in PORT_PROTOCOLS or field not in (SRC_PORT, DST_PORT)


def _by_address(
    headers: Sequence[int], signature: Signature, has_users: Callable[[Signature], bool]
) -> Iterator[Group]:
    width = 128 if signature.version == 6 else 32

    def within(field: Field, address: int, length: int) -> Signature:
        return signature.narrowed(address << field.shift, field.top(min(length, width)))

    address, length, _ = max(_prefixes(sorted(map(DST.of, headers)), 1), key=lambda prefix: prefix[2])
    signature = within(DST, address, length)
    sources = sorted(map(SRC.of, headers))
    for address, length, count in _prefixes(sources, MAX_PREFIXES):
        group = within(SRC, address, length)
        if has_users(group):
            busiest = Counter(sources).most_common(MAX_HOSTS)
            hosts = [(within(SRC, host, width), samples) for host, samples in busiest if samples >= MIN_SAMPLES]
            hosts = [host for host in hosts if group.covers(host[0]) and not has_users(host[0])]
            if sum(samples for _, samples in hosts) > count / 2:
                yield from hosts
                continue
        yield group, count


def _prefixes(addresses: Sequence[int], budget: int) -> list[tuple[int, int, int]]:
    """Cover nearly all of the sorted addresses: each prefix as an address in it, its length and its count."""
    free_bits = (addresses[0] ^ addresses[-1]).bit_length()
    whole = [(addresses[0], 128 - free_bits, len(addresses))]
    if not free_bits:
        return whole
    middle = bisect_left(addresses, addresses[-1] >> free_bits - 1 << free_bits - 1)
    minor, major = sorted((addresses[:middle], addresses[middle:]), key=len)
    # Addresses drawn from one prefix fall about evenly into its halves. Far from that, there are two crowds.
    lopsided = len(minor) < min(len(addresses) / 4, len(addresses) / 2 - 2 * sqrt(len(addresses)))
    if len(minor) < MIN_SAMPLES or budget == 1:
        if lopsided and len(minor) < max(MIN_SAMPLES, HEAVY_SHARE * len(addresses)):
            return _prefixes(major, budget)
        return whole
    parts = _prefixes(major, budget - budget // 2) + _prefixes(minor, budget // 2)
    space = sum(1 << 128 - length for _, length, _ in parts)
    return parts if lopsided or space << WORTHWHILE_BITS <= 1 << free_bits else whole
