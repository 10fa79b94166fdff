"""Sense one switch: read its counters, send its members their probes, and hand what was seen to the strategy."""

import asyncio
import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from itertools import product
from math import inf

from chains.admission import ROUND_S, Fault
from chains.attribution import Stop, portions, sole_feeders
from chains.counters import Series
from chains.counting import add_count
from chains.gauge import Upstream, Window
from chains.labels import Tag
from chains.model import Direction, Port
from chains.plan import Plan, Service
from chains.rules import CONTROLLER, Purpose
from chains.steering import class_owner
from chains.strategy import Entering, Strategy
from chains.weighing import Count
from orchestrator import frames
from orchestrator.lineup import Lineup
from orchestrator.member import Member
from orchestrator.openflow.switch import Switch
from orchestrator.ports import Ports
from orchestrator.reconciler import Reconciler
from orchestrator.sflow.sorter import SampleSorter

# Counters are read and heartbeats sent this often: quickly while a member is pressed or quiet or the plan is changing,
# and else slowly, also in a flood that is under control. Each tick takes time from a software switch.
QUICK_TICK_S = 0.025
SLOW_TICK_S = 0.05
QUICK_AFTER_CHANGE_S = 0.5

# Under pressure, overload loss is measured with heartbeats this far apart on average. Random gaps keep them from
# falling into step with a member's own rhythm.
PRESSED_BEAT_S = 0.003

# Rates are taken over this long. A change has settled once a whole window, and the lag of the switch's cache, is past.
WINDOW_S = 0.2
SETTLE_S = WINDOW_S + 0.01

# Samples have stopped when this many are missing, which is several datagrams' worth, and for most of a window.
MISSING_SAMPLES = 30
MISSING_S = 0.15

# Rounds that the frame with two tags may go unanswered before listed VLANs are shut out.
STACKED_TAG_PATIENCE = 10


class Sensor:
    def __init__(
        self, name: str, switch: Switch, ports: Ports, strategy: Strategy, reconciler: Reconciler, *, takes_vlans: bool
    ) -> None:
        self._name, self._switch, self._ports = name, switch, ports
        self._strategy, self._reconciler = strategy, reconciler
        self._loop = asyncio.get_running_loop()
        self._stacked_tag_misses = 0 if takes_vlans else STACKED_TAG_PATIENCE
        self._plan = Plan({}, {})
        self._feeders: dict[Stop, set[Port]] = {}
        self._rerouted_s: dict[str, float] = {}
        self._control_delays_s: deque[float] = deque(maxlen=round(WINDOW_S / QUICK_TICK_S))
        self._pressed_timer: asyncio.TimerHandle | None = None
        self._sampled, self._sampled_s, self._unsampled = Series(), -inf, True
        self._counted_s = self._loop.time()
        reconciler.on_counted = self._counted

    def watch(self, lineup: Lineup, candidates: Sequence[Member] = ()) -> None:
        """`candidates` are probed and get no traffic. One may be on the same ports as a member that serves."""
        self._topology, self._pools, self._candidates = lineup.topology, lineup.pools, candidates
        self._members = [*lineup.members, *candidates]
        self._exits: dict[Port, list[tuple[Member, Direction]]] = {}
        for member, way in product(self._members, Direction):
            self._exits.setdefault(member.instance.exit(way), []).append((member, way))
        chains = lineup.topology.chains_on(self._name)
        self._edges = {chain.outside for chain in chains}
        self._tests_stacked_tags = any(chain.vlans for chain in chains)
        self.sorter = SampleSorter(lineup.topology, self._name, lineup.labels, self._strategy.books)
        self._rerouted_s = {name: self._rerouted_s.get(name, self._loop.time()) for name in lineup.labels}

    @property
    def sees_stacked_tags(self) -> bool:
        return self._stacked_tag_misses < STACKED_TAG_PATIENCE or not self._tests_stacked_tags

    def follow(self, plan: Plan) -> None:
        """The plan has changed, and measurements that span the change say little."""
        for name, new in plan.chains.items():
            if new != self._plan.chains.get(name) or any(
                plan.pools[each] != self._plan.pools[each] for each in new.order
            ):
                self._rerouted_s[name] = self._loop.time()
        self._plan = plan
        self._feeders = sole_feeders(self._topology, {name: each.order for name, each in plan.chains.items()})

    async def run(self, on_tick: Callable[[], None]) -> None:
        round_s = -inf
        try:
            while True:
                asked_s = self._loop.time()
                now_s = await self._ports.poll()
                self._control_delays_s.append(now_s - asked_s)
                self._measure(now_s)
                # Until the rules that catch probes are known to be there, a probe could leave the chain.
                if self._reconciler.catches_probes:
                    for member in self._members:
                        member.feel_pulse(now_s)
                    if now_s - round_s >= ROUND_S - QUICK_TICK_S / 2:
                        round_s = now_s
                        self._next_round()
                    self._beat()
                on_tick()
                tick_s = QUICK_TICK_S if self._hurried(now_s) else SLOW_TICK_S
                await asyncio.sleep(max(asked_s + tick_s - self._loop.time(), tick_s / 5))
        finally:
            if self._pressed_timer:
                self._pressed_timer.cancel()

    def frame_returned(self, number: int, frame: bytes, now_s: float) -> bool:
        """Tell whether a member failed by it."""
        port = self._ports.by_number.get(number)
        if number == CONTROLLER:
            self._stacked_tag_misses = 0
        if port not in self._exits:
            return False
        self._ports.probes_received[port] += 1
        members = [member for member, _ in self._exits[port]]
        states = [member.admission.state for member in members]
        if not sum(member.receive(direction, frame, now_s) for member, direction in self._exits[port]):
            for other in self._members:
                if other.prober.owns(frame):
                    other.admission.fail(Fault.MISCABLED, f"{port}, a port of {members[0].instance.name}")
        return states != [member.admission.state for member in members]

    def _hurried(self, now_s: float) -> bool:
        changing = now_s - max(self._rerouted_s.values(), default=0) < QUICK_AFTER_CHANGE_S
        return (
            bool(self._pressed_timer)
            or changing
            or any(each.pulse.quiet and each.admission.trusted for each in self._members)
        )

    def _next_round(self) -> None:
        for member in self._members:
            member.next_round(self._loop.time())
        if self._tests_stacked_tags:
            self._stacked_tag_misses += 1
            frame = frames.heartbeat_header(Direction.INBOUND).ljust(frames.MIN_FRAME_BYTES, b"\0")
            self._switch.offer_frame(frames.tagged(frames.tagged(frame, Tag(1, 0)), Tag(1, 0)))

    def _beat(self, *, pressed_only: bool = False) -> None:
        now_s, pressure = self._loop.time(), False
        for member in self._members if self._reconciler.catches_probes else ():
            for way in Direction:
                pressed = member.pressed(way, now_s)
                pressure |= pressed
                if pressed or not pressed_only:
                    member.prober.beat(way, now_s)
        self._switch.connection.flush()
        if pressed_only or self._pressed_timer is None:
            gap_s = random.uniform(0, 2 * PRESSED_BEAT_S)
            self._pressed_timer = (
                self._loop.call_later(gap_s, lambda: self._beat(pressed_only=True)) if pressure else None
            )

    def _measure(self, now_s: float) -> None:
        window = Window(now_s - WINDOW_S, now_s, min(self._control_delays_s))
        settled = [name for name, at_s in self._rerouted_s.items() if now_s - at_s >= SETTLE_S]
        for name, pool in self._pools.items():
            pool.measure(window, {way: self._upstream(name, way, window, settled) for way in Direction})
        for candidate in self._candidates:
            candidate.measure(window, dict.fromkeys(Direction, Upstream(0.0, 0.0)))

        def missing_pps(entrance: Port, exit_: Port) -> float:
            entered, left = self._ports.received[entrance], self._ports.sent[exit_]
            return max(0.0, entered.rate_pps(window.start_s, now_s) - left.rate_pps(window.start_s, now_s))

        observations = {name: pool.observation for name, pool in self._pools.items()}
        self._strategy.step(
            observations,
            window,
            self._entering(window),
            lambda chain: portions(self._topology, chain, missing_pps),
            settled,
        )

    def _entering(self, window: Window) -> Entering:
        start_s, now_s, _ = window
        counters = [self._ports.received[edge] for edge in self._edges]
        sampled = sum(self.sorter.sampled.pop(edge, 0) for edge in self._edges)
        self._sampled.add(now_s, sampled)
        if sampled:
            self._sampled_s, self._unsampled = now_s, False
        elif not self._unsampled and now_s - self._sampled_s >= MISSING_S:
            missed = sum(each.between(self._sampled_s, now_s) for each in counters)
            self._unsampled = missed > MISSING_SAMPLES * self.sorter.one_in
        counted_pps = sum(each.rate_pps(start_s, now_s) for each in counters)
        return Entering(counted_pps, None if self._unsampled else self._sampled.rate_pps(start_s, now_s))

    def _upstream(self, name: str, way: Direction, window: Window, settled: Collection[str]) -> Upstream:
        """From the counters where one order leads to the function, and else from samples."""
        users = [chain for chain, plan in self._plan.chains.items() if name in plan.order]
        plain = all(chain in settled and not self._plan.chains[chain].classes for chain in users)
        if (
            plain
            and (name, way) in self._feeders
            and all(each.service is Service.SERVE for each in self._plan.pools.values())
        ):
            rate_pps = sum(self._ports.received[each].rate_pps(*window[:2]) for each in self._feeders[name, way])
            return Upstream(rate_pps, rate_pps)
        sampled = [self._strategy.books[chain].sampled_upstream(name) for chain in users if way is Direction.INBOUND]
        return Upstream(sum(each.likely_pps for each in sampled), sum(each.least_pps for each in sampled))

    def _counted(self, packets: Counter[tuple[int, int]]) -> None:
        start_s, self._counted_s = self._counted_s, self._loop.time()
        for name, book in self._strategy.books.items():
            for each in book.classes:
                owner = class_owner(name, each.signature)
                add_count(
                    each,
                    Count(start_s, self._counted_s, packets[Purpose.CLASS, owner], packets[Purpose.SURVIVOR, owner]),
                )
