"""Learn how a member tracks flows, by holding made-up conversations through it and seeing which end."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from chains.headers import PROTOCOLS, versions
from chains.labels import Tag
from chains.model import Direction, Function, Headers, MustDrop
from orchestrator import frames
from orchestrator.kinds import KINDS
from orchestrator.tracking import Tracking

# A conversation that has not ended after this many rounds was dropped.
RUN_ROUNDS = 2

# Rounds between runs, and after one that showed a fault or that a rate limiter upset.
REPEAT_ROUNDS = 300
RETRY_ROUNDS = 10

# Asking about an old connection keeps it alive, so that is done no sooner than Suricata's stock timeout would end it.
FORGETTING_ROUNDS = 6600

# Tried in turn where the config does not say what the function lets through.
USUAL_SERVICES = tuple(Headers(PROTOCOLS["tcp"], dst_port=port) for port in (80, 443, 22))

# The conversations that begin with a SYN.
_OPENING = ("whole", "gap", "overlap")

_REQUEST = b"GET / HTTP/1.1\r\nHost: rechain.invalid\r\n\r\n"
_CLIENT, _SERVER = 1000, 5000
_FAR = 1 << 24


class _Step(NamedTuple):
    direction: Direction
    frame: bytes
    other_vlan: bool = False
    awaited: bool = True


Conversation = Iterator[_Step]


class Tracker:
    def __init__(
        self,
        services: Sequence[Headers],
        function: Function,
        vlan_ids: range,
        send: Callable[[Direction, bytes], None],
    ) -> None:
        """`vlan_ids` are those that one connection may be seen with."""
        self._services, self._must_drop, self._vlan_ids, self._send = list(services), function.must_drop, vlan_ids, send
        self._keys_fragments_as_flows = KINDS[function.kind].keys_fragments_as_flows
        self._serials = count(secrets.randbelow(1 << 14))
        self._waiting: dict[bytes, tuple[str, Conversation]] = {}
        self._begun: set[str] = set()
        self._ended: set[str] = set()
        self._rounds_left = self._untried = self._wait_rounds = self._remembers_rounds = self._connection = 0
        self._known: int | None = None
        self.stale = self._asks_known = False
        self.tracking: Tracking | None = None
        self._doubted: Tracking | None = None
        self.forget()

    @property
    def takes_live_traffic(self) -> bool:
        """Whether connections that are under way would survive being moved onto it."""
        return bool(self.tracking and self.tracking.picks_up and (self.tracking.survives_gap or not self.stale))

    def lost_traffic(self) -> None:
        """It now remembers connections that go on without it."""
        self.stale = True

    def forget(self) -> None:
        """The member has failed, and may come back with another config."""
        self.tracking, self._untried = None, len(self._services)
        self._rounds_left = self._wait_rounds = self._remembers_rounds = 0

    def next_round(self, *, reliable: bool) -> None:
        """`reliable`: it answers promptly, so that what does not come back was dropped on purpose."""
        self._wait_rounds -= 1
        self._remembers_rounds -= 1
        if not reliable:
            self._rounds_left = 0
        elif self._rounds_left:
            self._rounds_left -= 1
            if not self._rounds_left:
                self._judge()
        elif self._wait_rounds <= 0:
            self._rounds_left, self._waiting, self._begun, self._ended = RUN_ROUNDS, {}, set(), set()
            for name, conversation in self._conversations().items():
                self._go_on(name, conversation)

    def receive(self, frame: bytes) -> bool:
        """False if it is not one of ours."""
        waiting = self._waiting.pop(_key(frames.untagged(frame)[0]), None)
        if waiting:
            self._begun.add(waiting[0])
            self._go_on(*waiting)
        return waiting is not None

    def _go_on(self, name: str, conversation: Conversation) -> None:
        for step in conversation:
            self._send(step.direction, frames.tagged(step.frame, Tag(self._vlan_ids[-step.other_vlan], 0)))
            if step.awaited:
                self._waiting[_key(step.frame)] = name, conversation
                return
        self._ended.add(name)

    def _conversations(self) -> dict[str, Conversation]:
        self._connection = next(self._serials)
        planned = {
            "whole": self._whole(self._connection),
            "midstream": self._later(next(self._serials)),
            "gap": self._with_gap(),
        }
        self._asks_known = self.stale and self._known is not None and self._remembers_rounds <= 0
        if self._asks_known and self._known is not None:
            planned["forgotten"] = self._later(self._known)
        if (must_drop := self._must_drop) and len(versions(must_drop.headers)) > 1:
            twin = frames.must_drop_frame(must_drop, next(self._serials), tracking=True, ipv6=True)
            if must_drop.headers.protocol not in (PROTOCOLS["icmp"], PROTOCOLS["icmpv6"]):
                planned["ipv6"] = iter([_Step(Direction.INBOUND, twin)])
        if len(self._vlan_ids) > 1:
            planned["whole, across"] = self._whole(next(self._serials), across=True)
            planned["gap, across"] = self._with_gap(across=True)
            if must_drop and must_drop.payload:
                planned["pardon"] = self._pardon(must_drop)
                planned["pardon, across"] = self._pardon(must_drop, across=True)
            if must_drop and self._keys_fragments_as_flows:
                planned["halves"], planned["halves, across"] = (
                    self._halves(must_drop),
                    self._halves(must_drop, across=True),
                )
            planned["overlap"], planned["overlap, across"] = self._overlap(), self._overlap(across=True)
        return planned

    def _judge(self) -> None:
        ended, across = self._ended, len(self._vlan_ids) > 1
        if self._asks_known:
            self.stale, self._remembers_rounds = "forgotten" not in ended, FORGETTING_ROUNDS
        opening = {*_OPENING, *(f"{name}, across" for name in _OPENING)} if across else {"whole", "gap"}
        if opening & self._begun and not opening <= self._begun:
            self._wait_rounds = RETRY_ROUNDS
            return
        self._untried -= 1
        if "whole" not in ended and self._untried > 0:
            self._services.append(self._services.pop(0))
            return
        self._untried = len(self._services)
        if "whole" in ended and (self._known is None or not self.stale):
            self._known, self._remembers_rounds = self._connection, FORGETTING_ROUNDS
        by_vlan = across and any(
            (name in ended) != (f"{name}, across" in ended) for name in (*_OPENING, "pardon", "halves")
        )
        picks_up, survives_gap = (name in ended if "whole" in ended else None for name in ("midstream", "gap"))
        new = Tracking(picks_up, survives_gap, by_vlan, "ipv6" in ended)
        # One frame lost by accident must not condemn a member, so a change is believed when it has been seen twice.
        believed = new in (self.tracking, self._doubted) or (self.tracking is None and not by_vlan)
        self.tracking, self._doubted = (new, None) if believed else (self.tracking, new)
        self._wait_rounds = 0 if not believed else RETRY_ROUNDS if by_vlan else REPEAT_ROUNDS

    def _segment(self, serial: int, way: Direction, flags: str, seq: int, ack: int, payload: bytes = b"") -> _Step:
        return _Step(way, frames.segment_frame(self._services[0], serial, way, flags, seq, ack, payload))

    def _whole(self, serial: int, *, across: bool = False) -> Conversation:
        yield self._segment(serial, Direction.INBOUND, "S", _CLIENT, 0)
        yield self._segment(serial, Direction.OUTBOUND, "SA", _SERVER, _CLIENT + 1)._replace(other_vlan=across)
        yield self._segment(serial, Direction.INBOUND, "A", _CLIENT + 1, _SERVER + 1)
        yield self._segment(serial, Direction.INBOUND, "PA", _CLIENT + 1, _SERVER + 1, _REQUEST)

    def _later(self, serial: int) -> Conversation:
        """A request and its acknowledgement, far into a connection."""
        yield self._segment(serial, Direction.INBOUND, "PA", _CLIENT + _FAR, _SERVER + _FAR, _REQUEST)
        yield self._segment(serial, Direction.OUTBOUND, "A", _SERVER + _FAR, _CLIENT + _FAR + len(_REQUEST))

    def _with_gap(self, *, across: bool = False) -> Conversation:
        serial = next(self._serials)
        yield from self._whole(serial)
        yield from (step._replace(other_vlan=across) for step in self._later(serial))

    def _pardon(self, must_drop: MustDrop, *, across: bool = False) -> Conversation:
        """A harmless packet of a flow that has just offended. An IDS that knows it for the same flow drops it."""
        serial, harmless = next(self._serials), replace(must_drop, payload=b"harmless")
        yield _Step(Direction.INBOUND, frames.must_drop_frame(must_drop, serial, tracking=True), awaited=False)
        yield _Step(Direction.INBOUND, frames.must_drop_frame(harmless, serial, tracking=True), across)

    def _overlap(self, *, across: bool = False) -> Conversation:
        """A segment sent again with other bytes. An inline IDS that knows the connection puts the first ones back."""
        serial, other = next(self._serials), _REQUEST.swapcase()
        yield from self._whole(serial)
        yield self._segment(serial, Direction.INBOUND, "PA", _CLIENT + 1, _SERVER + 1, other)._replace(
            other_vlan=across
        )

    def _halves(self, must_drop: MustDrop, *, across: bool = False) -> Conversation:
        """The must_drop packet in two fragments. An IDS that puts them together drops the second."""
        first, second = frames.halves(frames.must_drop_frame(must_drop, next(self._serials), tracking=True))
        yield _Step(Direction.INBOUND, first, awaited=False)
        yield _Step(Direction.INBOUND, second, across)


def _key(frame: bytes) -> bytes:
    """A member may trim a short frame's padding."""
    return frame.rstrip(b"\0")
