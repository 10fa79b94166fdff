"""Sense one fabric: read its counters, send its members and links their probes, and have it measured."""

import asyncio
import random
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import product
from math import inf

from chains.admission import ROUND_S, State
from chains.labels import Tag
from chains.model import Direction, Port
from chains.rules import CONTROLLER
from orchestrator import frames
from orchestrator.attachment import Attachment
from orchestrator.attention import Attention
from orchestrator.lineup import Lineup
from orchestrator.measurer import Measurer
from orchestrator.member import Member
from orchestrator.ports import Ports
from orchestrator.probed import Probed

# Counters are read and heartbeats sent this often: quickly while a member is pressed or quiet or the plan is changing,
# and else slowly, also in a flood that is under control. Each tick takes time from a software switch.
QUICK_TICK_S = 0.025
SLOW_TICK_S = 0.05

# Links are tried this often, so that one which falls silent is routed around within 100 ms.
LINK_TICK_S = 0.02

# Under pressure, overload loss is measured with heartbeats this far apart on average. Random gaps keep them from
# falling into step with a member's own rhythm.
PRESSED_BEAT_S = 0.003

# In a large fabric an admitted member gets a full-size heartbeat in one of this many rounds.
THRIFTY_ROUNDS = 5

# Rounds that the frame with two tags may go unanswered before listed VLANs are shut out.
STACKED_TAG_PATIENCE = 10

_WAYS = tuple(Direction)


class Sensor:
    def __init__(self, ports: Ports, measurer: Measurer, *, takes_vlans: bool) -> None:
        self._ports, self._measurer, self._takes_vlans = ports, measurer, takes_vlans
        self._loop = asyncio.get_running_loop()
        self._stacked_tag_misses: dict[str, int] = {}
        self._rounds = self._turns = 0
        self._pressed_timer: asyncio.TimerHandle | None = None
        self._watched: list[Probed] = []

    def watch(self, lineup: Lineup, attachments: Mapping[str, Attachment], candidates: Sequence[Member]) -> None:
        """`candidates` are probed and get no traffic. One may be on the same ports as a member that serves."""
        self._lineup, self._attachments = lineup, attachments
        self._probed, self._watched, self._heard_from = [*lineup.probed, *candidates], [], dict[Probed, None]()
        self._attention = Attention(lineup, self._ports)
        self._exits: dict[Port, list[tuple[Probed, Direction]]] = {}
        for each, way in product(self._probed, Direction):
            self._exits.setdefault(each.span.exit(way), []).append((each, way))
        self._measurer.watch(lineup, attachments, candidates)
        chains = lineup.topology.chains.values()
        misses = 0 if self._takes_vlans else STACKED_TAG_PATIENCE
        tagged = (port.switch for chain in chains if chain.vlans for port in chain.ports)
        self._stacked_tag_misses = {name: self._stacked_tag_misses.get(name, misses) for name in tagged}
        self._takes_vlans = False
        self._pressed: dict[Probed, None] = {}

    @property
    def blind_to_stacked_tags(self) -> str | None:
        """A switch with listed VLANs that has not shown that it can tell two tags from one."""
        return next((name for name, misses in self._stacked_tag_misses.items() if misses >= STACKED_TAG_PATIENCE), None)

    @property
    def sees_stacked_tags(self) -> bool:
        return self.blind_to_stacked_tags is None

    async def run(self, on_tick: Callable[[], None]) -> None:
        round_s = measured_s = -inf
        try:
            while True:
                asked_s, attention, cables = self._loop.time(), self._attention, self._lineup.cables.values()
                # Between two of the members' ticks, only the links are tried.
                due = not cables or asked_s - measured_s >= self._tick_s(asked_s) - LINK_TICK_S / 2
                groups = attention.restless(self._measurer.busy, asked_s) if due else []
                sweep = due and attention.sweep_due(asked_s)
                counted = {name for group in groups for name in group.switches}
                counted |= {name for each in cables if each.troubled(asked_s) for name in each.span.switches}
                answers = await self._ports.poll(
                    self._attachments if sweep or (due and not attention.thrifty) else counted
                )
                now_s = min(answers.values(), default=self._ports.read_s)
                if attention is not self._attention:
                    continue
                watched = self._catching(each for each in (self._probed if due else cables) if each.has_news)
                if due:
                    self._watched, measured_s = watched, asked_s
                    self._measurer.measure(attention.after_sweep(groups, now_s) if sweep else groups, answers, now_s)
                self._heard_from |= dict.fromkeys(watched)
                for each in watched:
                    each.feel_pulse(now_s)
                if due and now_s - round_s >= ROUND_S - QUICK_TICK_S / 2:
                    round_s = now_s
                    self._next_round()
                self._beat(watched, {each for group in groups for each in group.members})
                if due or any(each.shunned(now_s) or not each.admission.trusted for each in cables):
                    on_tick()
                tick_s = LINK_TICK_S if cables else self._tick_s(now_s)
                await asyncio.sleep(max(asked_s + tick_s - self._loop.time(), tick_s / 5))
        finally:
            if self._pressed_timer:
                self._pressed_timer.cancel()

    def frame_returned(self, located: Port, frame: bytes, now_s: float) -> bool:
        """Tell whether a member or a link failed by it."""
        port = self._ports.by_number.get(located)
        if located.id == CONTROLLER:
            if located.switch in self._stacked_tag_misses:
                self._stacked_tag_misses[located.switch] = 0
            return False
        exits = self._exits.get(port, ()) if port else ()
        if port and exits:
            self._ports.probes_received[port.switch][port] += 1
        states = [each.admission.state for each, _ in exits]
        if not sum(each.receive(direction, frame, now_s) for each, direction in exits):
            for other in self._probed:
                if other.prober.owns(frame):
                    other.strayed(f"{port}, a port of {exits[0][0].span.name}" if exits else str(port or located))
        return states != [each.admission.state for each, _ in exits]

    def beat(self, member: Member, way: Direction) -> None:
        """Ahead of the next tick."""
        if member in self._probed and self._catching([member]):
            member.beat(way, self._loop.time())
            self._ports.flush()

    def _catching(self, probed: Iterable[Probed]) -> list[Probed]:
        """Until the rules that catch probes are known to be there, a probe could leave the chain."""
        ready = {name for name, each in self._attachments.items() if each.reconciler.catches_probes and not each.away}
        return [each for each in probed if each.span.outside.switch in ready and each.span.inside.switch in ready]

    def _tick_s(self, now_s: float) -> float:
        quiet = (each.pulse.quiet and each.admission.trusted for each in self._watched)
        return QUICK_TICK_S if self._pressed_timer or self._measurer.changing(now_s) or any(quiet) else SLOW_TICK_S

    def _next_round(self) -> None:
        for each in self._catching(self._heard_from):
            each.next_round(
                self._loop.time(), checking=not self._attention.thrifty or self._rounds % THRIFTY_ROUNDS == 0
            )
        for each in (each for each in self._probed if each not in self._heard_from):
            each.check_ports()
        self._heard_from, self._rounds = {}, self._rounds + 1
        for name in self._stacked_tag_misses:
            if self._ports.present(name) and self._attachments[name].reconciler.catches_probes:
                self._stacked_tag_misses[name] += 1
                frame = frames.heartbeat_header(Direction.INBOUND).ljust(frames.MIN_FRAME_BYTES, b"\0")
                self._ports.switches[name].offer_frame(frames.tagged(frames.tagged(frame, Tag(1, 0)), Tag(1, 0)))

    def _beat(self, probed: Sequence[Probed], followed: Container[Probed]) -> None:
        """Members that are not being followed take one direction at a time."""
        now_s, pressed = self._loop.time(), []
        self._turns += any(isinstance(each, Member) for each in probed)
        for each in probed:
            thrifty = isinstance(each, Member) and each.admission.state is State.ADMITTED and each not in followed
            for way in _WAYS[self._turns % 2 :][:1] if thrifty else _WAYS:
                each.beat(way, now_s)
            pressed += [each] if each.troubled(now_s) else []
        self._ports.flush()
        self._pressed |= dict.fromkeys(pressed)
        if self._pressed and self._pressed_timer is None:
            self._pressed_timer = self._loop.call_later(random.uniform(0, 2 * PRESSED_BEAT_S), self._beat_pressed)

    def _beat_pressed(self) -> None:
        now_s = self._loop.time()
        ways = [(each, way) for each in self._catching(self._pressed) for way in _WAYS if each.pressed(way, now_s)]
        for each, way in ways:
            each.beat(way, now_s)
        self._ports.flush()
        self._pressed, gap_s = dict.fromkeys(each for each, _ in ways), random.uniform(0, 2 * PRESSED_BEAT_S)
        self._pressed_timer = self._loop.call_later(gap_s, self._beat_pressed) if ways else None
