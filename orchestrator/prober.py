"""Send one member or link its probes, and turn what comes back into evidence for admission and for the gauges."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count, cycle

from chains.admission import PATIENCE_ROUNDS, Admission, Check, Fault, State
from chains.counters import HISTORY_S
from chains.gauge import Beat
from chains.labels import LABEL_VALUES, Tag
from chains.model import Direction, MustDrop
from orchestrator import frames

# Rounds between new must_drop flows, and between fragment probes: once a second keeps a member's tables small.
SLOW_ROUNDS = 10

# Fragment probes that may go unanswered before the member is taken to hold fragments back.
FRAGMENT_PATIENCE = 3

_NONCE_BYTES = 8


class FragmentTrial(Enum):
    NONE = auto()
    LABELS = auto()
    """Each fragment has a label of its own, and must come back with it."""
    HALVES = auto()
    """Only first fragments are sent, and must come back by themselves."""


@dataclass
class _Heartbeat:
    direction: Direction
    frame: bytes
    sent_s: float
    check: Check | None = None
    number: int = 0
    since_s: float = 0.0
    returned: bool = False


class Prober:
    def __init__(
        self,
        admission: Admission,
        must_drop: MustDrop | None,
        mtus: dict[int, int],
        send: Callable[[Direction, bytes], None],
        on_beat: Callable[[Direction, Beat], None],
        fragments: FragmentTrial,
        identity: bytes,
    ) -> None:
        self._admission, self._must_drop, self._mtus = admission, must_drop, mtus
        self._send, self._on_beat, self._identity = send, on_beat, identity
        self._tag = Tag(next(iter(mtus)), 0)
        self._labels = cycle([Tag(vlan_id, label) for label in LABEL_VALUES for vlan_id in mtus])
        self._secret = secrets.token_bytes(_NONCE_BYTES)
        self._serials = count()
        self._heartbeats: OrderedDict[bytes, _Heartbeat] = OrderedDict()
        self._last_beat = dict.fromkeys(Direction, (0, 0.0))
        self._round = 0
        self._must_drop_frames: list[bytes] = []
        self._untagged_sent = False
        self._untagged_leak_round = -PATIENCE_ROUNDS
        self._fragments = {
            frames.tagged(frame, self._tag._replace(priority=1 + index % 2))
            for index, frame in enumerate(frames.fragment_frames() if fragments is not FragmentTrial.NONE else ())
            if fragments is FragmentTrial.LABELS or index % 2 == 0
        }
        self._fragments_out: set[bytes] = set()
        self._fragment_misses = 0
        self.keeps_fragment_labels = False
        self.answered_s = dict.fromkeys(Direction, 0.0)
        """When the newest heartbeat that has come back was sent."""

    def beat(self, direction: Direction, now_s: float) -> None:
        """A small heartbeat, to measure delay and loss as traffic meets them."""
        number, since_s = self._last_beat[direction]
        heartbeat = self._heartbeat(direction, self._tag, frames.MIN_FRAME_BYTES, now_s)
        heartbeat.number, heartbeat.since_s = number + 1, since_s
        self._last_beat[direction] = number + 1, now_s

    def next_round(self, checks: Sequence[Check], now_s: float, *, busy: bool) -> None:
        if self._must_drop:
            self._send_must_drop(self._must_drop)
        if self._round % SLOW_ROUNDS == 0 or self._admission.state is State.PROBING:
            self._send_fragments(busy)
        for check in checks:
            size = frames.HEADER_BYTES + self._mtus[check.vlan_id]
            self._heartbeat(check.direction, Tag(check.vlan_id, check.label), size, now_s).check = check
        self._round += 1

    def receive(self, direction: Direction, frame: bytes, now_s: float) -> bool:
        """Take a probe that came out of the port where `direction`'s traffic does. False if it is not one of ours."""
        bare, tag = frames.untagged(frame)
        at = bare.find(self._secret, frames.HEADER_BYTES, frames.MIN_FRAME_BYTES)
        if at >= 0:
            if heartbeat := self._heartbeats.get(bare[at : at + 2 * _NONCE_BYTES]):
                self._heartbeat_returned(heartbeat, direction, frame, now_s)
            return True
        if direction is Direction.INBOUND and frames.from_fragment_probe(bare):
            self._fragment_returned(frame)
            return True
        # A member may trim a short frame's padding.
        if direction is Direction.INBOUND and any(sent.startswith(bare) for sent in self._must_drop_frames):
            self._leaked(tagged=tag is not None)
            return True
        return False

    def owns(self, frame: bytes) -> bool:
        return self._secret in frame

    def _heartbeat(self, direction: Direction, tag: Tag, size: int, now_s: float) -> _Heartbeat:
        while self._heartbeats and now_s - self._heartbeats[oldest := next(iter(self._heartbeats))].sent_s > HISTORY_S:
            del self._heartbeats[oldest]
        nonce = self._secret + next(self._serials).to_bytes(_NONCE_BYTES)
        frame = frames.tagged((frames.heartbeat_header(direction) + self._identity + nonce).ljust(size, b"\0"), tag)
        self._heartbeats[nonce] = _Heartbeat(direction, frame, now_s)
        self._send(direction, frame)
        return self._heartbeats[nonce]

    def _heartbeat_returned(self, sent: _Heartbeat, direction: Direction, frame: bytes, now_s: float) -> None:
        if direction is not sent.direction:
            self._admission.fail(Fault.MISCABLED, "the port that it was sent into")
        elif frame != sent.frame:
            was, now = frames.untagged(sent.frame)[1], frames.untagged(frame)[1]
            if was == now and sent.frame.startswith(frame):
                self._admission.fail(Fault.TOO_SMALL, direction)
            else:
                self._admission.fail(
                    Fault.ALTERS, "its bytes changed" if was == now else f"{_words(now)}, not {_words(was)}"
                )
        elif sent.returned:
            self._admission.fail(Fault.DOUBLES)
        else:
            sent.returned = True
            self.answered_s[direction] = max(self.answered_s[direction], sent.sent_s)
            self._admission.heard(direction, sent.check)
            if sent.check is None:
                self._on_beat(direction, Beat(sent.number, sent.since_s, sent.sent_s, now_s))

    def _send_must_drop(self, must_drop: MustDrop) -> None:
        if self._round % SLOW_ROUNDS == 0:
            newest = frames.must_drop_frame(must_drop, self._round // SLOW_ROUNDS)
            self._must_drop_frames = [newest, *self._must_drop_frames[: int(HISTORY_S)]]
        # The untagged copy serves only to name the cause. It goes first, so that its fate is known by then.
        self._untagged_sent = self._admission.state is not State.ADMITTED and 0 not in self._mtus
        if self._untagged_sent:
            self._send(Direction.INBOUND, self._must_drop_frames[0])
        self._send(Direction.INBOUND, frames.tagged(self._must_drop_frames[0], next(self._labels)))

    def _leaked(self, *, tagged: bool) -> None:
        if 0 in self._mtus:
            self._admission.fail(Fault.LEAKS)
        elif not tagged:
            self._untagged_leak_round = self._round
        elif self._round - self._untagged_leak_round < PATIENCE_ROUNDS:
            self._admission.fail(Fault.NO_RULE)
        else:
            self._admission.fail(Fault.IGNORES_TAGS if self._untagged_sent else Fault.LEAKS)

    def _send_fragments(self, busy: bool) -> None:
        self._fragment_misses += bool(self._fragments_out) and not busy
        if self._fragment_misses >= FRAGMENT_PATIENCE:
            self.keeps_fragment_labels = False
        self._fragments_out = set(self._fragments)
        for frame in sorted(self._fragments):
            self._send(Direction.INBOUND, frame)

    def _fragment_returned(self, frame: bytes) -> None:
        if frame not in self._fragments:
            self.keeps_fragment_labels = False
        elif frame in self._fragments_out:
            self._fragments_out.remove(frame)
            if not self._fragments_out:
                self.keeps_fragment_labels, self._fragment_misses = True, 0


def _words(tag: Tag | None) -> str:
    return f"VLAN {tag.vlan_id} priority {tag.priority}" if tag else "no tag"
