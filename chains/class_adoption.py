"""Read a chain's classes back from their rules. A rule's cookie has a hash of its signature, which settles doubt."""

from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_network
from itertools import groupby

from chains import headers as hdr
from chains.adoption import Found
from chains.model import Chain, Headers, Order, Port, Prefix, Topology
from chains.orders import permitted_orders
from chains.plan import ClassPlan
from chains.rules import Masked, Pattern, Purpose, Value, Verb
from chains.signature import IS_FRAGMENT, KIND, Signature
from chains.steering import SPARED, class_owner
from chains.streams import BUCKETS, whole

_BUCKET_BITS = BUCKETS.bit_length() - 1


def adopt_classes(
    topology: Topology, chain: Chain, found: Mapping[int, Sequence[Found]]
) -> list[tuple[ClassPlan, int | None]]:
    """The narrowest first, each with the number of its meter."""
    functions = [topology.functions[name] for name in chain.functions]
    behind: dict[Port | None, str] = {
        port: one.name for one in functions for each in one.instances for port in each.ports
    }
    classes = []
    for owner, own in found.items():
        entry = next((each.rule for each in own if each.rule.purpose == Purpose.CLASS), None)
        onward = [
            each
            for each in own
            if each.rule.purpose == Purpose.SURVIVOR and not each.rule.picks_share and each.source in behind
        ]
        possible = readings(dict(onward[0].rule.match)) if entry and onward else ()
        if entry and (signature := next((each for each in possible if class_owner(chain.name, each) == owner), None)):
            meter = next((int(value) for verb, value in entry.actions if verb is Verb.METER), None)
            if plan := _plan(chain, signature, onward, behind, spared=bool(entry.slot & SPARED)):
                classes.append((-onward[0].rule.priority, plan, meter))
    return [(plan, meter) for _, plan, meter in sorted(classes, key=lambda each: each[0])]


def _plan(
    chain: Chain, signature: Signature, onward: Sequence[Found], behind: Mapping[Port | None, str], *, spared: bool
) -> ClassPlan | None:
    pattern, orders, split_by = signature.pattern, dict[int, Order](), None
    for rule, source, target, _ in onward:
        front = tuple(behind[port] for port in (source, target) if port in behind)
        order = next((each for each in permitted_orders(chain, front) if each[: len(front)] == front), None)
        value, mask = 0, 0
        for name, held in rule.match:
            if name.endswith(("_src", "_dst")) and pattern.get(name) != held:
                split_by, (value, mask) = name, held if isinstance(held, Masked) else (int(held), BUCKETS - 1)
        if order:
            orders |= {bucket: order for bucket in range(BUCKETS) if (bucket ^ value) & mask % BUCKETS == 0}
    if not orders:
        return None
    route = tuple((order, len(list(run))) for order, run in groupby(orders[each] for each in sorted(orders)))
    if len(orders) < BUCKETS or len(route) == 1:
        return ClassPlan(signature, whole(route[0][0]), spared=spared)
    return ClassPlan(signature, route, split_by, spared)


def readings(match: Pattern) -> Iterator[Signature]:
    """Every signature that could have given this match, since a split adds low bits to one field."""
    version = 6 if match.get("eth_type") == hdr.ETH_TYPES[6] else 4
    protocol = _exact(match.get("ip_proto"))
    src_port, dst_port = (_exact(match.get(f"{hdr.PORT_PROTOCOLS.get(protocol or 0)}_{end}")) for end in ("src", "dst"))
    sources, destinations = (_prefixes(match.get(f"ipv{version}_{end}"), version) for end in ("src", "dst"))
    kind = match.get("tcp_flags", match.get(f"icmpv{version}_type"))
    for src in sources:
        signature = Signature.of(Headers(protocol, src, destinations[0], src_port, dst_port), version)
        if "ip_frag" in match:
            signature = signature.narrowed(IS_FRAGMENT.mask, IS_FRAGMENT.mask)
        if kind is not None:
            signature = signature.narrowed(
                int(kind.value if isinstance(kind, Masked) else kind) << KIND.shift, KIND.mask
            )
        yield signature


def _exact(value: Value | None) -> int | None:
    return value if isinstance(value, int) else None


def _prefixes(held: Value | None, version: int) -> list[Prefix | None]:
    if held is None:
        return [None]
    bits = 128 if version == 6 else 32
    value, mask = held if isinstance(held, Masked) else (int(held), (1 << bits) - 1)
    longest = bits - (mask ^ (1 << bits) - 1).bit_length()
    lengths = [longest, *range(longest - 1, bits - _BUCKET_BITS - 1, -1)]
    return [ip_network((value.to_bytes(bits // 8), each), strict=False) if each else None for each in lengths]
