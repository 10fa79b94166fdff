"""Blocks: sets of packets that the switch drops at the edges, both ways, until a time. They only ever drop."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from chains import headers as hdr
from chains.model import Direction, Headers, PortId, Topology
from chains.rules import Priority, Purpose, Rule, rule

# The longest that OpenFlow lets a switch count down by itself, less the slack below.
LONGEST_TIMEOUT_S = 65_000

# The switch's own timer runs out this much later, so that it acts only when the daemon is away.
_SLACK_S = 2


@dataclass(frozen=True)
class Block:
    id: str
    headers: Headers
    """As inbound packets carry them."""
    chains: tuple[str, ...]
    expires_s: float
    """Since the epoch."""
    cause: str
    function: str | None = None
    """The function whose alert made it. An alert does not say which end is outside, so such a block holds for both."""


def bystander(topology: Topology, headers: Headers, chains: Collection[str]) -> str | None:
    """Another chain whose packets a block at these chains' edges could drop."""
    for own in (topology.chains[name] for name in chains):
        all_own = any(hdr.covers(each, headers) for each in own.match)
        for other in (
            each for each in topology.chains.values() if each.name not in chains and set(each.ports) & set(own.ports)
        ):
            takes_the_rest = not other.match and not (all_own and set(other.arrivals) <= set(own.arrivals))
            if takes_the_rest or any(hdr.overlap(each, headers) for each in other.match):
                return other.name
    return None


def block_rules(topology: Topology, switch: str, blocks: Iterable[Block], now_s: float) -> list[Rule]:
    """Where two blocks need the same rule, the one that lasts longer gives it its timeout."""
    rules: dict[object, Rule] = {}
    for block in sorted(blocks, key=lambda block: block.expires_s):
        ends_s = ceil(block.expires_s) + _SLACK_S if block.expires_s - now_s < LONGEST_TIMEOUT_S else 0
        for chain in (topology.chains[name] for name in block.chains if name in topology.chains):
            for direction in Direction:
                if (edge := chain.entrance(direction)).switch == switch:
                    rules |= _rules(block, edge.id, direction, ends_s)
    return list(rules.values())


@lru_cache(maxsize=8192)
def _rules(block: Block, port: PortId, direction: Direction, ends_s: int) -> dict[object, Rule]:
    rules = (
        rule(Purpose.BLOCKED, Priority.BLOCK, {"in_port": port, **hdr.pattern(headers, version)}, owner=ends_s)
        for headers in (hdr.facing(block.headers, each) for each in (Direction if block.function else (direction,)))
        for version in hdr.versions(headers)
    )
    return {each.key: each for each in rules}
