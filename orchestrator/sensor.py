"""Sense one fabric: read its counters, send its members and links their probes, and tell the strategy."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from math import inf

from chains.admission import ROUND_S, State
from chains.attribution import Stop, portions, sole_feeders
from chains.counters import Series
from chains.counting import add_count
from chains.crossings import Crossings, find_crossings
from chains.estimate import Carriage
from chains.gauge import Upstream, Window
from chains.labels import Tag
from chains.model import Chain, Direction, Port
from chains.paths import Trunk
from chains.plan import Gate, Plan, Service
from chains.rules import CONTROLLER, Purpose
from chains.steering import class_owner
from chains.strategy import Entering, Strategy
from chains.weighing import Count
from orchestrator import frames
from orchestrator.attachment import Attachment
from orchestrator.attention import Attention, Group
from orchestrator.lineup import Lineup
from orchestrator.member import Member
from orchestrator.ports import Ports
from orchestrator.probed import Probed
from orchestrator.sflow.presence import Presence
from orchestrator.sflow.sorter import SampleSorter

# Counters are read and heartbeats sent this often: quickly while a member is pressed or quiet or the plan is changing,
# and else slowly, also in a flood that is under control. Each tick takes time from a software switch.
QUICK_TICK_S = 0.025
SLOW_TICK_S = 0.05
QUICK_AFTER_CHANGE_S = 0.5

# Links are tried this often, so that one which falls silent is routed around within 100 ms.
LINK_TICK_S = 0.02

# Under pressure, overload loss is measured with heartbeats this far apart on average. Random gaps keep them from
# falling into step with a member's own rhythm.
PRESSED_BEAT_S = 0.003

# Rates are taken over this long. A change has settled once a whole window, and the lag of the switch's cache, is past.
WINDOW_S = 0.2
SETTLE_S = WINDOW_S + 0.01

# In a large fabric an admitted member gets a full-size heartbeat in one of this many rounds.
THRIFTY_ROUNDS = 5

# Rounds that the frame with two tags may go unanswered before listed VLANs are shut out.
STACKED_TAG_PATIENCE = 10

_WAYS = tuple(Direction)


class Sensor:
    def __init__(self, ports: Ports, strategy: Strategy, *, takes_vlans: bool) -> None:
        self._ports, self._strategy, self._takes_vlans = ports, strategy, takes_vlans
        self._loop = asyncio.get_running_loop()
        self.sorter = SampleSorter()
        self._stacked_tag_misses: dict[str, int] = {}
        self._plan, self._sorted_by = Plan({}, {}), object()
        self._feeders: dict[Stop, set[Port]] = {}
        self._crossings: dict[str, tuple[Crossings, set[str]]] = {}
        self._rerouted_s: dict[str, float] = {}
        self._rounds = self._turns = 0
        self._pressed_timer: asyncio.TimerHandle | None = None
        self._watched: list[Probed] = []
        self._sampled, self._presence = defaultdict[Port, Series](Series), dict[str, Presence]()
        self._counted_s, self._audited_s, self._packets = (
            self._loop.time(),
            dict[str, float](),
            Counter[tuple[int, int]](),
        )

    def watch(self, lineup: Lineup, attachments: Mapping[str, Attachment], candidates: Sequence[Member] = ()) -> None:
        """`candidates` are probed and get no traffic. One may be on the same ports as a member that serves."""
        self._lineup, self._attachments, self._candidates = lineup, attachments, candidates
        self._probed, self._watched, self._heard_from = [*lineup.probed, *candidates], [], dict[Probed, None]()
        self._attention = Attention(lineup, self._ports)
        self._exits: dict[Port, list[tuple[Probed, Direction]]] = {}
        for each, way in product(self._probed, Direction):
            self._exits.setdefault(each.span.exit(way), []).append((each, way))
        chains = lineup.topology.chains.values()
        self._edges = {chain.outside for chain in chains}
        self._sources: dict[str, list[Port]] = {}
        entrances = {edge.switch for edge in self._edges}
        for port in (
            *self._edges,
            *(each.span.inside for each in lineup.members if each.span.inside.switch not in entrances),
        ):
            self._sources.setdefault(port.switch, []).append(port)
        self._presence = {
            name: self._presence.get(name) or Presence(presumed=name not in entrances) for name in self._sources
        }
        misses = 0 if self._takes_vlans else STACKED_TAG_PATIENCE
        tagged = (port.switch for chain in chains if chain.vlans for port in chain.ports)
        self._stacked_tag_misses = {name: self._stacked_tag_misses.get(name, misses) for name in tagged}
        self._takes_vlans = False
        self._rerouted_s = {name: self._rerouted_s.get(name, self._loop.time()) for name in lineup.labels}
        self._sorted_by, self._pressed = None, dict[Probed, None]()
        for name, attachment in attachments.items():
            attachment.reconciler.on_counted = partial(self._counted, name)

    @property
    def blind_to_stacked_tags(self) -> str | None:
        """A switch with listed VLANs that has not shown that it can tell two tags from one."""
        return next((name for name, misses in self._stacked_tag_misses.items() if misses >= STACKED_TAG_PATIENCE), None)

    @property
    def sees_stacked_tags(self) -> bool:
        return self.blind_to_stacked_tags is None

    @property
    def samples_stopped(self) -> str | None:
        """A switch that was sending samples, and no longer does."""
        return next((name for name, each in self._presence.items() if each.stopped), None)

    def follow(self, plan: Plan) -> None:
        """The plan has changed, and measurements that span the change say little."""
        topology, moved = self._lineup.topology, plan.transit is not self._sorted_by
        for name, new in plan.chains.items():
            dealt = any(plan.pools[each] != self._plan.pools.get(each) for each in new.order)
            if moved or dealt:
                holders = {each: plan.pools[each].holders for each in new.order}
                crossings = find_crossings(topology, topology.chains[name], holders, plan.transit)
                self._crossings[name] = crossings, {trunk for shares in crossings.legs.values() for trunk in shares}
            if dealt or new != self._plan.chains.get(name) or plan.transit is not self._plan.transit:
                self._rerouted_s[name] = self._loop.time()
        if moved:
            self.sorter.configure(topology, self._lineup.labels, plan.transit, self._strategy.books)
        self._plan, self._sorted_by = plan, plan.transit
        self._feeders = sole_feeders(topology, {name: each.order for name, each in plan.chains.items()})

    async def run(self, on_tick: Callable[[], None]) -> None:
        round_s = measured_s = -inf
        try:
            while True:
                asked_s, attention, cables = self._loop.time(), self._attention, self._lineup.cables.values()
                # Between two of the members' ticks, only the links are tried.
                due = not cables or asked_s - measured_s >= self._tick_s(asked_s) - LINK_TICK_S / 2
                groups = attention.restless(self._busy, asked_s) if due else []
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
                    self._measure(attention.after_sweep(groups, now_s) if sweep else groups, answers, now_s)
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

    def _catching(self, probed: Iterable[Probed]) -> list[Probed]:
        """Until the rules that catch probes are known to be there, a probe could leave the chain."""
        ready = {name for name, each in self._attachments.items() if each.reconciler.catches_probes and not each.away}
        return [each for each in probed if each.span.outside.switch in ready and each.span.inside.switch in ready]

    def _busy(self, chain: str) -> bool:
        changing = self._ports.read_s - self._rerouted_s[chain] < QUICK_AFTER_CHANGE_S
        return bool(self._strategy.books[chain].classes) or (
            changing and self._lineup.topology.chains[chain].functions != self._plan.chains[chain].order
        )

    def _tick_s(self, now_s: float) -> float:
        return QUICK_TICK_S if self._hurried(now_s) else SLOW_TICK_S

    def _hurried(self, now_s: float) -> bool:
        changing = now_s - max(self._rerouted_s.values(), default=0) < QUICK_AFTER_CHANGE_S
        return (
            bool(self._pressed_timer)
            or changing
            or any(each.pulse.quiet and each.admission.trusted for each in self._watched)
        )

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
                each.prober.beat(way, now_s)
            pressed += [each] if each.troubled(now_s) else []
        self._ports.flush()
        self._pressed |= dict.fromkeys(pressed)
        if self._pressed and self._pressed_timer is None:
            self._pressed_timer = self._loop.call_later(random.uniform(0, 2 * PRESSED_BEAT_S), self._beat_pressed)

    def _beat_pressed(self) -> None:
        now_s = self._loop.time()
        ways = [(each, way) for each in self._catching(self._pressed) for way in _WAYS if each.pressed(way, now_s)]
        for each, way in ways:
            each.prober.beat(way, now_s)
        self._ports.flush()
        self._pressed, gap_s = dict.fromkeys(each for each, _ in ways), random.uniform(0, 2 * PRESSED_BEAT_S)
        self._pressed_timer = self._loop.call_later(gap_s, self._beat_pressed) if ways else None

    def _measure(self, groups: Sequence[Group], counted: Container[str], now_s: float) -> None:
        window, lineup = Window(now_s - WINDOW_S, now_s, 0.0), self._lineup
        chains = [chain for group in groups for chain in group.chains]
        settled = [
            each.name
            for each in chains
            if now_s - self._rerouted_s[each.name] >= SETTLE_S and self._plan.chains[each.name].gate is Gate.OPEN
        ]
        for each in (*self._candidates, *lineup.cables.values()):
            if each.span.outside.switch in counted and each.span.inside.switch in counted:
                each.measure(window, dict.fromkeys(Direction, Upstream(0.0, 0.0)))
        self._strategy.carriages = self._carriages(chains, window)
        pools = {name: lineup.pools[name] for group in groups for name in group.functions}
        for name, pool in pools.items():
            pool.measure(window, {way: self._upstream(name, way, window, settled) for way in Direction})

        def missing_pps(entrance: Port, exit_: Port) -> float:
            entered, left = self._ports.received[entrance], self._ports.sent[exit_]
            return max(0.0, entered.rate_pps(window.start_s, now_s) - left.rate_pps(window.start_s, now_s))

        observations = {name: pool.observation for name, pool in pools.items()}
        self._strategy.step(
            observations,
            window,
            self._entering({chain.outside for chain in chains}, window),
            lambda chain: portions(lineup.topology, chain, missing_pps),
            settled,
        )

    def _carriages(self, chains: Sequence[Chain], window: Window) -> dict[str, Carriage]:
        known = {
            str(Trunk.of(link, way)): seen
            for link, cable in self._lineup.cables.items()
            for way, seen in cable.ways.items()
            if seen.costs
        }
        carriages = {}
        for name, chain in ((each.name, each) for each in chains if known):
            crossings, trunks = self._crossings[name]
            entering_pps = {way: self._ports.received[chain.entrance(way)].rate_pps(*window[:2]) for way in Direction}
            carriages[name] = Carriage(crossings, {each: known[each] for each in trunks if each in known}, entering_pps)
        return carriages

    def _entering(self, edges: Collection[Port], window: Window) -> Entering:
        """Classes can be weighed by samples only while every switch with an entrance or a member is sending them."""
        start_s, now_s, _ = window
        for name, presence in self._presence.items():
            presence.update(self._sources[name], self._ports, self.sorter, now_s)
        for edge in self._edges:
            self._sampled[edge].add(now_s, self.sorter.sampled.get(edge, 0))
        self.sorter.sampled.clear()
        counted_pps, sampled_pps = (
            sum(each[edge].rate_pps(start_s, now_s) for edge in edges) for each in (self._ports.received, self._sampled)
        )
        sampling = all(each.sampling for each in self._presence.values())
        return Entering(counted_pps, sampled_pps if sampling else None)

    def _upstream(self, name: str, way: Direction, window: Window, settled: Collection[str]) -> Upstream:
        """From the counters where one order leads to the function, and else from samples."""
        users = [chain.name for chain in self._lineup.topology.chains_through(name)]
        plain = all(chain in settled and not self._plan.chains[chain].classes for chain in users)
        carriages = (self._strategy.carriages.get(chain) for chain in users)
        if (
            plain
            and not any(seen.overloaded for each in carriages if each for seen in each.trunks.values())
            and (name, way) in self._feeders
            and all(
                self._plan.pools[each].service is Service.SERVE
                for chain in users
                for each in self._plan.chains[chain].order
            )
        ):
            rate_pps = sum(self._ports.received[each].rate_pps(*window[:2]) for each in self._feeders[name, way])
            return Upstream(rate_pps, rate_pps)
        sampled = [self._strategy.books[chain].sampled_upstream(name) for chain in users if way is Direction.INBOUND]
        return Upstream(sum(each.likely_pps for each in sampled), sum(each.least_pps for each in sampled))

    def _counted(self, switch: str, new: Counter[tuple[int, int]]) -> None:
        """A class's rules are on several switches, so a count is whole once each of them has been read."""
        self._packets += new
        self._audited_s.setdefault(switch, self._loop.time())
        if any(name not in self._audited_s and self._ports.present(name) for name in self._attachments):
            return
        start_s, self._counted_s = self._counted_s, min(self._audited_s.values())
        packets, self._packets, self._audited_s = self._packets, Counter(), {}
        for name, book in self._strategy.books.items():
            for each in book.classes:
                owner = class_owner(name, each.signature)
                add_count(
                    each,
                    Count(start_s, self._counted_s, packets[Purpose.CLASS, owner], packets[Purpose.SURVIVOR, owner]),
                )
