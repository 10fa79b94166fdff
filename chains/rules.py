"""OpenFlow rules as plain data. Two rules are equal exactly when a switch would hold them as the same entry."""

from collections.abc import Iterator, Mapping
from enum import IntEnum, StrEnum
from functools import lru_cache
from hashlib import blake2s
from typing import NamedTuple

from chains.model import PortId

CONTROLLER = 0xFFFFFFFD
VLAN_PRESENT = 0x1000

# Locally administered addresses that only probes carry. Each stays on its own side of a member, as a host's would.
PROBE_OUTSIDE_MAC = 0x02_72_63_68_6E_01
PROBE_INSIDE_MAC = 0x02_72_63_68_6E_02
PROBE_MACS = (PROBE_OUTSIDE_MAC, PROBE_INSIDE_MAC)


class Masked(NamedTuple):
    value: int
    mask: int


def aligned_runs(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut a range into the fewest runs that one mask each can select: the start and size of each."""
    while start < end:
        size = 1 << (end - start).bit_length() - 1
        size = min(size, start & -start or size)
        yield start, size
        start += size


Value = int | str | Masked
Pattern = Mapping[str, Value]
"""Values by OpenFlow field name. A port may be given by name until the rule is bound to a switch."""

Match = tuple[tuple[str, Value], ...]


class Verb(StrEnum):
    METER = "meter"
    PUSH_TAG = "push_tag"
    POP_TAG = "pop_tag"
    SET_VLAN = "set_vlan"
    SET_PRIORITY = "set_priority"
    OUTPUT = "output"
    OTHER = "other"
    """Anything read from a switch that rechain would not have written."""


class Action(NamedTuple):
    verb: Verb
    value: PortId = 0


Actions = tuple[Action, ...]


# Rules that steer have even priorities. The odd one above is for those that pick a share of a pool out of them.
STEP = 2


class Priority(IntEnum):
    """All lie above OpenFlow's default of 32768, so a rule added without thought cannot get ahead of them."""

    PROBE = 65000
    GUARD = 64000
    BLOCK = 63500
    FRAGMENT_HOP = 63000
    MIGRATED_HOP = 62000
    HOP = 61000
    NEIGHBOUR = 60600
    FIRST_ENTRY = 60000
    ANY_NEIGHBOUR = 33002
    TAGGED = 33001
    FLOOR = 33000
    LOST_PROBE = 32999


class Purpose(IntEnum):
    """Why a rule exists. Those from TAGGED on drop frames, and name the counter that the drops appear under."""

    ENTRY = 1
    HOP = 2
    PROBE = 3
    CLASS = 4
    SURVIVOR = 5
    TRANSIT = 6
    PORT_HOP = 7
    MIGRATED = 8
    TAGGED = 16
    UNMATCHED = 17
    FORGED_PROBE = 18
    AMBIGUOUS_FRAGMENT = 19
    STRAY = 20
    CLOSED = 21
    BLOCKED = 22


DROP_PURPOSES = tuple(purpose for purpose in Purpose if purpose >= Purpose.TAGGED)
NARROWED_PURPOSES = (Purpose.CLASS, Purpose.SURVIVOR, Purpose.MIGRATED)
"""The rules of classes and migrations."""
_UNDER_WAY = frozenset({Purpose.HOP, Purpose.TRANSIT, Purpose.PORT_HOP})
_COOKIE_MARK = 0x7263


class Rule(NamedTuple):
    priority: int
    match: Match
    actions: Actions
    cookie: int
    """From the top: 16 bits that mark the rule as ours, 8 of purpose, 4 of slot and 36 of owner.

    A hop rule gives its function's slot. An entry rule's slot is 1 if it holds fragments to the configured order.
    A probe rule's slot is 1 if it catches on any port.
    A block's owner is the second since the epoch at which the switch is to remove it, or 0 if it is not.
    """

    @property
    def key(self) -> tuple[int, Match]:
        return self.priority, self.match

    @property
    def in_port(self) -> Value | None:
        return dict(self.match).get("in_port")

    @property
    def output(self) -> int | None:
        """The number of the port that a bound rule sends to."""
        return next((value for verb, value in self.actions if verb is Verb.OUTPUT and isinstance(value, int)), None)

    @property
    def picks_share(self) -> bool:
        return self.priority % STEP == 1

    @property
    def optional(self) -> bool:
        """A class's rule, a migration's or a block: traffic is steered without it."""
        return self.purpose in (Purpose.CLASS, Purpose.MIGRATED, Purpose.BLOCKED) or (
            self.ours and Priority.HOP + STEP <= self.priority < Priority.FRAGMENT_HOP
        )

    @property
    def state(self) -> tuple[Value, ...]:
        """Where a packet that is under way comes in, and with what tag."""
        return tuple(value for name, value in self.match if name in ("in_port", "vlan_vid", "vlan_pcp"))

    @property
    def carries_on(self) -> bool:
        """It forwards packets that are already in a chain."""
        return bool(self.actions) and self.purpose in _UNDER_WAY

    @property
    def ours(self) -> bool:
        return self.cookie >> 48 == _COOKIE_MARK

    @property
    def purpose(self) -> int:
        return self.cookie >> 40 & 0xFF if self.ours else 0

    @property
    def slot(self) -> int:
        return self.cookie >> 36 & 0xF

    @property
    def owner(self) -> int:
        return self.cookie & (1 << 36) - 1


@lru_cache(maxsize=4096)
def owner_id(*names: str) -> int:
    return int.from_bytes(blake2s("/".join(names).encode(), digest_size=5).digest()) >> 4


def rule(
    purpose: Purpose, priority: int, pattern: Pattern, actions: Actions = (), *, owner: int = 0, slot: int = 0
) -> Rule:
    cookie = _COOKIE_MARK << 48 | purpose << 40 | slot << 36 | owner
    return Rule(int(priority), tuple(sorted(pattern.items())), actions, cookie)


def bind(rules: list[Rule], numbers: Mapping[PortId, int]) -> list[Rule]:
    """Put port numbers in place of ports. A rule from a missing port goes; a rule to one drops."""
    known = {**numbers, CONTROLLER: CONTROLLER}
    bound = []
    for each in rules:
        port = each.in_port
        if not isinstance(port, int | str) or port not in known:
            continue
        match = each.match
        if known[port] != port:
            match = tuple((name, known[port] if name == "in_port" else value) for name, value in match)
        actions = each.actions
        if actions and known.get(target := actions[-1].value) != target:
            actions = (*actions[:-1], Action(Verb.OUTPUT, known[target])) if target in known else ()
        bound.append(Rule(each.priority, match, actions, each.cookie))
    return bound
