"""Prove a member before trusting it, and go on proving it. Only evidence fails a member; overload is no evidence.

Time is counted in rounds of probes that the switch has really sent, so a paused daemon raises no false alarm.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from itertools import cycle
from typing import NamedTuple

from chains.labels import LABEL_VALUES
from chains.model import Direction, OnFailure
from chains.plan import Service

ROUND_S = 0.1

# A must_drop packet has had this many chances to show before its absence is believed.
PROOF_ROUNDS = 3

# Rounds without an answer before that is a fault, and rounds without a fault before it is forgiven.
PATIENCE_ROUNDS = 10

# Full-size frames sent in one round: few enough to fit any member's queue.
MAX_CHECKS_PER_ROUND = 32

# A member that fell silent under load may be working through a backlog. It is given twice the time that it would
# need at its proven rate, up to this many rounds, before it can be bypassed.
MAX_BACKLOG_ROUNDS = 100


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


# Only these can lead to a bypass. A member that forwards anything at all is alive, however wrongly it does it.
_DEATH = (Fault.NO_PORT, Fault.LINK_DOWN, Fault.SILENT)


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
        self._round = self._clean_rounds = self._backlog_rounds = 0
        self._trusted = trusted
        self._last: Finding | None = None
        self.state = State.PROBING

    @property
    def finding(self) -> Finding | None:
        return self._last if self.state is State.FAILED else None

    def service(self, on_failure: OnFailure) -> Service:
        if self.state is State.ADMITTED or self._trusted:
            return Service.SERVE
        dead = self.finding is not None and self.finding.fault in _DEATH and not self._backlog_rounds
        return Service.BYPASS if dead and on_failure is OnFailure.BYPASS else Service.BLOCK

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
        self.state, self._trusted, self._clean_rounds = State.FAILED, False, 0

    def next_round(self, *, busy: bool, backlog_s: float) -> list[Check]:
        """Judge the round that has ended, and return the checks to send in the next.

        `busy`: the member is overloaded, yet packets come out of it. `backlog_s`: the time that it would need for all
        that it was sent since its last answer.
        """
        self._round += 1
        self._faults = {fault: seen for fault, seen in self._faults.items() if self._round - seen[0] <= PATIENCE_ROUNDS}
        answering = not any(self._silence.values())
        if self._backlog_rounds and any(self._silence.values()):
            self._backlog_rounds -= 1
        if not busy:
            self._judge_silence(backlog_s)
        if answering and not busy:
            self._judge_checks()
        if answering and self._round > 1:
            self._clean_rounds += 1
        if self._clean_rounds >= PROOF_ROUNDS and not self._faults and not self._unanswered:
            self.state, self._trusted, self._backlog_rounds = State.ADMITTED, False, 0

        due = list(self._unanswered)[:MAX_CHECKS_PER_ROUND] or [next(self._rotation)]
        for check in due:
            self._unanswered[check] = self._unanswered.pop(check, 0) + (answering and not busy)
        return due

    def _judge_silence(self, backlog_s: float) -> None:
        silent = [direction for direction, rounds in self._silence.items() if rounds >= PATIENCE_ROUNDS]
        if silent:
            if self.state is not State.FAILED:
                self._backlog_rounds = min(MAX_BACKLOG_ROUNDS, int(2 * backlog_s / ROUND_S))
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
