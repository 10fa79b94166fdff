"""Prove a member before trusting it, and go on proving it. Only evidence fails a member; overload is no evidence.

Time is counted in rounds of probes that the switch has really sent, so a paused daemon raises no false alarm.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from itertools import cycle
from typing import NamedTuple

from chains.labels import LABEL_VALUES
from chains.model import Direction

ROUND_S = 0.1

# A must_drop packet has had this many chances to show before its absence is believed.
PROOF_ROUNDS = 3

# Rounds without an answer before that is a fault, and rounds for which a fault stays the cause that is named.
PATIENCE_ROUNDS = 10

# Clean rounds needed after a failure. Each failure that follows soon on a return doubles them.
HOLD_DOWN_ROUNDS = 10
LONGEST_HOLD_DOWN_ROUNDS = 320
FLAP_ROUNDS = 600

# Full-size frames sent in one round: few enough to fit any member's queue.
MAX_CHECKS_PER_ROUND = 32

# A member that failed under a load that it was not coping with may only be overwhelmed. It is left unloaded for twice
# the time that its backlog would need at its proven rate, within these bounds, and is dead only if it fails after that.
LEAST_GRACE_ROUNDS = 12
MOST_GRACE_ROUNDS = 100


class State(StrEnum):
    PROBING = "probing"
    ADMITTED = "admitted"
    FAILED = "failed"


class Fault(Enum):
    """In the order in which they are reported: a cause comes before its symptoms."""

    NO_PORT = auto()
    LINK_DOWN = auto()
    MISCABLED = auto()
    ALTERS = auto()
    DOUBLES = auto()
    NO_RULE = auto()
    IGNORES_TAGS = auto()
    LEAKS = auto()
    SILENT = auto()
    TOO_SMALL = auto()
    DROPS_LABEL = auto()
    TRACKS_VLAN = auto()


# Only these can lead to a bypass: the member is gone, or it inspects nothing. The others are mistakes in its set-up.
_GONE = (Fault.NO_PORT, Fault.LINK_DOWN)
_DEATH = (*_GONE, Fault.SILENT, Fault.NO_RULE, Fault.IGNORES_TAGS, Fault.LEAKS)


class Check(NamedTuple):
    """A full-size heartbeat with one label."""

    direction: Direction
    vlan_id: int
    label: int


@dataclass(frozen=True)
class Finding:
    fault: Fault
    detail: str = ""


class Admission:
    def __init__(self, vlan_ids: Iterable[int], *, trusted: bool) -> None:
        """`trusted` is for a member that the switch was already using: it serves while it is proved again."""
        self._checks = [Check(way, vid, label) for vid in vlan_ids for way in Direction for label in LABEL_VALUES]
        self._rotation = cycle(self._checks)
        self._unanswered = dict.fromkeys(self._checks, 0)
        self._silence = dict.fromkeys(Direction, 0)
        self._faults: dict[Fault, tuple[int, str]] = {}
        self._round = self._clean_rounds = self._grace_ends = self._hold_down = 0
        self._admitted_round: int | None = None
        self._trusted = trusted
        self._last: Finding | None = None
        self.state = State.PROBING
        self.dead = False
        self.backlog_s = 0.0
        """Zero while it copes; otherwise the time needed for all that it was sent since it last answered."""
        self.awaited = False
        """Whether a further proof is still outstanding."""

    @property
    def finding(self) -> Finding | None:
        return self._last if self.state is State.FAILED else None

    @property
    def trusted(self) -> bool:
        return self.state is State.ADMITTED or self._trusted

    @property
    def answering(self) -> bool:
        return all(rounds <= 1 for rounds in self._silence.values())

    @property
    def held_down(self) -> bool:
        """It has stopped failing, and only waits out its time."""
        return self.state is State.FAILED and PROOF_ROUNDS <= self._clean_rounds < self._hold_down

    def heard(self, direction: Direction, check: Check | None = None) -> None:
        self._silence[direction] = 0
        if check:
            self._unanswered.pop(check, None)

    def fail(self, fault: Fault, detail: str = "") -> None:
        self._faults[fault] = self._round, detail
        first = min(self._faults, key=lambda each: each.value)
        self._last = Finding(first, self._faults[first][1])
        if self.state is not State.FAILED:
            self._unanswered = dict.fromkeys(self._checks, 0) | self._unanswered
            grace = min(MOST_GRACE_ROUNDS, max(LEAST_GRACE_ROUNDS, int(2 * self.backlog_s / ROUND_S)))
            self._grace_ends = self._round + (grace if self.backlog_s else 0)
            flapping = self._admitted_round is not None and self._round - self._admitted_round < FLAP_ROUNDS
            self._hold_down = min(LONGEST_HOLD_DOWN_ROUNDS, max(HOLD_DOWN_ROUNDS, 2 * self._hold_down * flapping))
        self.dead = first in _GONE or (first in _DEATH and (self.dead or self._round >= self._grace_ends))
        self.state, self._trusted, self._clean_rounds = State.FAILED, False, 0

    def next_round(self, *, busy: bool, checking: bool = True) -> list[Check]:
        """Judge the round that has ended, and return the checks to send in the next.

        `busy`: the member is overloaded, yet shows that it is at work.
        """
        self._round += 1
        self._faults = {fault: seen for fault, seen in self._faults.items() if self._round - seen[0] <= PATIENCE_ROUNDS}
        answering = not any(self._silence.values())
        if not busy:
            self._judge_silence()
        if answering and not busy:
            self._judge_checks()
        if answering and self._round > 1:
            self._clean_rounds += 1
        proved = self._clean_rounds >= max(PROOF_ROUNDS, self._hold_down) and not (self._unanswered or self.awaited)
        if proved and self.state is not State.ADMITTED:
            self.state, self._trusted, self.dead, self._admitted_round = State.ADMITTED, False, False, self._round
            self._faults = {}

        due = list(self._unanswered)[:MAX_CHECKS_PER_ROUND] or ([next(self._rotation)] if checking else [])
        for check in due:
            self._unanswered[check] = self._unanswered.pop(check, 0) + (answering and not busy)
        return due

    def _judge_silence(self) -> None:
        silent = [direction for direction, rounds in self._silence.items() if rounds >= PATIENCE_ROUNDS]
        if silent:
            self.fail(Fault.SILENT, " or ".join(silent))
        for direction in Direction:
            self._silence[direction] += 1

    def _judge_checks(self) -> None:
        missing = [check for check, rounds in self._unanswered.items() if rounds >= PATIENCE_ROUNDS]
        if not missing:
            return
        way, vlan_id, label = missing[0]
        if sum(check.direction is way for check in self._unanswered) == len(self._checks) // len(Direction):
            self.fail(Fault.TOO_SMALL, way)
        else:
            way, vlan_id, label = min(missing)
            self.fail(Fault.DROPS_LABEL, f"{way} frames on VLAN {vlan_id} with priority {label}")
