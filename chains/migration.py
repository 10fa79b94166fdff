"""Pick the connections that have passed a pool's cutoff, and so move from its priority lane to its bulk lane.

Most attacks lie early in a connection and most bytes lie late, so this keeps the queues short where alerts are raised
(the LEoNIDS paper). A wrong guess is harmless to inspection: both lanes are the same function.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from chains.model import Direction, Headers
from chains.rules import owner_id
from chains.signature import DST_PORT, KIND, PROTOCOL, SRC_PORT, TCP, TCP_FLAGS, Signature, turned

# The first 500 KB of a flow held 99% of the paper's attacks, and a higher cutoff only added delay there.
# Web servers take request lines of up to 8 KB.
LEAST_CUTOFF_BYTES, MOST_CUTOFF_BYTES = 8 << 10, 500 << 10

# The priority lane is held between these, by its mean over ADAPT_S.
LOW_UTILISATION, HIGH_UTILISATION = 0.3, 0.5
ADAPT_S = 1.0
CUT, GROWTH = 0.5, 1.25

# A migration ends when its rules have met no packet for this long, or for less if its place is needed.
IDLE_S, NEEDED_IDLE_S = 5.0, 1.5

# Connections whose size is being followed. The one that was sampled longest ago makes way.
FOLLOWED = 4096

_SEQUENCE = 1 << 32


@dataclass(frozen=True)
class Migration:
    chain: str
    header: int
    """Of its inbound packets, with no flags."""
    instance: str
    ways: tuple[Direction, ...] = tuple(Direction)
    """At first only the client's, which is taken to be the end with the higher port."""

    @cached_property
    def headers(self) -> Headers:
        return Signature.exactly(self.header).headers

    @cached_property
    def owner(self) -> int:
        return owner_id(self.chain, self.instance, f"{self.header:x}")


class Sighting(NamedTuple):
    """A sampled packet on its way into or out of an instance."""

    direction: Direction
    header: int
    sampled_bytes: float
    """The traffic that it stands for."""
    numbers: bytes
    """TCP's sequence and acknowledgement numbers."""
    chain: str | None
    """Known only for one that came out, which also shows that the function passes the connection."""


@dataclass
class _Size:
    sampled_bytes: float = 0.0
    chain: str | None = None
    spans: dict[Direction, tuple[int, int]] = field(default_factory=dict)
    """The first sequence number seen each way, and how far beyond it the furthest was."""

    def reach(self, direction: Direction, number: int) -> None:
        first, furthest = self.spans.get(direction, (number, 0))
        beyond = (number - first) % _SEQUENCE
        self.spans[direction] = first, max(furthest, beyond if beyond < _SEQUENCE // 2 else 0)

    @property
    def known_bytes(self) -> float:
        """Samples can overstate it by luck or by retransmissions, and sequence numbers by forgery."""
        return min(self.sampled_bytes, sum(furthest for _, furthest in self.spans.values()) if self.spans else inf)


class Migrator:
    def __init__(self) -> None:
        self.cutoff_bytes, self.budget = MOST_CUTOFF_BYTES, 0
        self.migrations: dict[int, Migration] = {}
        """By header, the oldest first."""
        self.takers: Mapping[str, float] = {}
        """The bulk instances that may be given connections, each with its weight."""
        self._active_s: dict[int, float] = {}
        self._sizes: OrderedDict[int, _Size] = OrderedDict()
        self._utilisations: list[float] = []
        self._adapted_s = -inf

    def resume(self, migrations: Iterable[Migration], now_s: float) -> None:
        for each in migrations:
            self.migrations[each.header], self._active_s[each.header] = each, now_s

    def sight(self, seen: Sighting, now_s: float) -> Migration | None:
        """The migration that it begins, if any. That needs `complete`."""
        protocol, flags = PROTOCOL.of(seen.header), KIND.of(seen.header)
        ported = seen.header & SRC_PORT.mask and seen.header & DST_PORT.mask
        header = (seen.header if seen.direction is Direction.INBOUND else turned(seen.header)) & ~KIND.mask
        if not ported or header in self.migrations:
            return None
        if flags & (TCP_FLAGS["syn"] | TCP_FLAGS["fin"] | TCP_FLAGS["rst"]):
            self._sizes.pop(header, None)
            return None
        size = self._follow(header, seen.sampled_bytes)
        size.chain = seen.chain or size.chain
        if protocol == TCP:
            size.reach(seen.direction, int.from_bytes(seen.numbers[:4]))
            size.reach(seen.direction.back, int.from_bytes(seen.numbers[4:]))
        if not size.chain or size.known_bytes < self.cutoff_bytes or not self.takers or not self._make_room(now_s):
            return None
        del self._sizes[header]
        way = Direction.INBOUND if SRC_PORT.of(header) > DST_PORT.of(header) else Direction.OUTBOUND
        self.resume([begun := Migration(size.chain, header, self._taker(now_s), (way,))], now_s)
        return begun

    def complete(self, begun: Migration) -> None:
        """Move the server's packets too."""
        if self.migrations.get(begun.header) == begun:
            self.migrations[begun.header] = replace(begun, ways=Migration.ways)

    def keep(self, chains: Iterable[str], instances: Iterable[str], now_s: float) -> None:
        """Those on any other instance go to another taker or, with none, back to the priority lane."""
        known, sound = set(chains), set(instances)
        for at, (header, each) in enumerate(list(self.migrations.items())):
            if each.chain not in known or at >= self.budget or not (each.instance in sound or self.takers):
                self._end(header)
            elif each.instance not in sound:
                self.migrations[header] = Migration(each.chain, header, self._taker(now_s))

    def counted(self, packets: Callable[[Migration], int], now_s: float) -> None:
        """`packets` gives what a migration's rules have met since the last time."""
        for header, each in list(self.migrations.items()):
            if packets(each):
                self._active_s[header] = now_s
            elif now_s - self._active_s[header] >= IDLE_S:
                self._end(header)

    def adapt(self, utilisation: float, now_s: float) -> None:
        """To the priority lane's utilisation."""
        self._utilisations.append(utilisation)
        if now_s - self._adapted_s < ADAPT_S:
            return
        mean = sum(self._utilisations) / len(self._utilisations)
        factor = CUT if mean > HIGH_UTILISATION else GROWTH if mean < LOW_UTILISATION else 1
        self.cutoff_bytes = min(MOST_CUTOFF_BYTES, max(LEAST_CUTOFF_BYTES, round(self.cutoff_bytes * factor)))
        self._utilisations, self._adapted_s = [], now_s

    def _follow(self, header: int, sampled_bytes: float) -> _Size:
        """The first sample counts for nothing: the smallest connection may be sampled once."""
        if size := self._sizes.get(header):
            size.sampled_bytes += sampled_bytes
            self._sizes.move_to_end(header)
            return size
        if len(self._sizes) >= FOLLOWED:
            self._sizes.popitem(last=False)
        return self._sizes.setdefault(header, _Size())

    def _make_room(self, now_s: float) -> bool:
        if len(self.migrations) >= self.budget > 0:
            idlest = min(self._active_s, key=self._active_s.__getitem__)
            if now_s - self._active_s[idlest] >= NEEDED_IDLE_S:
                self._end(idlest)
        return len(self.migrations) < self.budget

    def _taker(self, now_s: float) -> str:
        """By connections at work, and not by load: one TCP transfer fills an instance as much as ten do."""
        working = (each for header, each in self.migrations.items() if now_s - self._active_s[header] < NEEDED_IDLE_S)
        counts = Counter(each.instance for each in working)
        return min(self.takers, key=lambda name: (counts[name] + 1) / self.takers[name])

    def _end(self, header: int) -> None:
        del self.migrations[header], self._active_s[header]
