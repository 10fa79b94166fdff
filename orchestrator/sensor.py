"""Sense one fabric: read its counters, send its members and links their probes, and tell the strategy."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from math import inf

from chains.admission import ROUND_S
from chains.attribution import Stop, portions, sole_feeders
from chains.counters import Series
from chains.counting import add_count
from chains.crossings import Crossings, find_crossings
from chains.estimate import Carriage
from chains.gauge import Upstream, Window
from chains.labels import Tag
from chains.model import Direction, Port
from chains.paths import Trunk
from chains.plan import Gate, Plan, Service
from chains.rules import CONTROLLER, Purpose
from chains.steering import class_owner
from chains.strategy import Entering, Strategy
from chains.weighing import Count
from orchestrator import frames
from orchestrator.attachment import Attachment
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

# Rounds that the frame with two tags may go unanswered before listed VLANs are shut out.
STACKED_TAG_PATIENCE = 10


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
        self._pressed_timer: asyncio.TimerHandle | None = None
        self._watched: list[Probed] = []
        self._sampled, self._presence = Series(), dict[str, Presence]()
        self._counted_s, self._audited_s, self._packets = (
            self._loop.time(),
            dict[str, float](),
            Counter[tuple[int, int]](),
        )

    def watch(self, lineup: Lineup, attachments: Mapping[str, Attachment], candidates: Sequence[Member] = ()) -> None:
        """`candidates` are probed and get no traffic. One may be on the same ports as a member that serves."""
        self._lineup, self._attachments, self._candidates = lineup, attachments, candidates
        self._probed, self._watched, self._heard_from = [*lineup.probed, *candidates], [], dict[Probed, None]()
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
        self._sorted_by = None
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
                asked_s = self._loop.time()
                answers = await self._ports.poll()
                now_s = min(answers.values(), default=asked_s)
                tick_s = QUICK_TICK_S if self._hurried(now_s) else SLOW_TICK_S
                due = not self._lineup.cables or now_s - measured_s >= tick_s - LINK_TICK_S / 2
                # Between two of the members' ticks, only the links are tried.
                probed = self._probed if due else self._lineup.cables.values()
                watched = self._catching(each for each in probed if each.has_news)
                if due:
                    self._watched, measured_s = watched, now_s
                    self._measure(now_s)
                self._heard_from |= dict.fromkeys(watched)
                for each in watched:
                    each.feel_pulse(now_s)
                if due and now_s - round_s >= ROUND_S - QUICK_TICK_S / 2:
                    round_s = now_s
                    self._next_round()
                self._beat(watched)
                on_tick()
                tick_s = LINK_TICK_S if self._lineup.cables else QUICK_TICK_S if self._hurried(now_s) else SLOW_TICK_S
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

    def _hurried(self, now_s: float) -> bool:
        changing = now_s - max(self._rerouted_s.values(), default=0) < QUICK_AFTER_CHANGE_S
        return (
            bool(self._pressed_timer)
            or changing
            or any(each.pulse.quiet and each.admission.trusted for each in self._watched)
        )

    def _next_round(self) -> None:
        for each in self._catching(self._heard_from):
            each.next_round(self._loop.time())
        for each in (each for each in self._probed if each not in self._heard_from):
            each.check_ports()
        self._heard_from = {}
        for name in self._stacked_tag_misses:
            if self._ports.present(name) and self._attachments[name].reconciler.catches_probes:
                self._stacked_tag_misses[name] += 1
                frame = frames.heartbeat_header(Direction.INBOUND).ljust(frames.MIN_FRAME_BYTES, b"\0")
                self._ports.switches[name].offer_frame(frames.tagged(frames.tagged(frame, Tag(1, 0)), Tag(1, 0)))

    def _beat(self, probed: Sequence[Probed] | None = None) -> None:
        """All of these, or else only those that are pressed."""
        now_s, pressure = self._loop.time(), False
        for each in self._catching(self._watched) if probed is None else probed:
            for way in Direction:
                pressed = each.pressed(way, now_s)
                pressure |= pressed
                if pressed or probed is not None:
                    each.prober.beat(way, now_s)
        self._ports.flush()
        if probed is None or self._pressed_timer is None:
            gap_s = random.uniform(0, 2 * PRESSED_BEAT_S)
            self._pressed_timer = self._loop.call_later(gap_s, self._beat) if pressure else None

    def _measure(self, now_s: float) -> None:
        window, lineup = Window(now_s - WINDOW_S, now_s, 0.0), self._lineup
        settled = [
            name
            for name, at_s in self._rerouted_s.items()
            if now_s - at_s >= SETTLE_S and self._plan.chains[name].gate is Gate.OPEN
        ]
        for each in (*self._candidates, *lineup.cables.values()):
            each.measure(window, dict.fromkeys(Direction, Upstream(0.0, 0.0)))
        self._strategy.carriages = self._carriages(window)
        for name, pool in lineup.pools.items():
            pool.measure(window, {way: self._upstream(name, way, window, settled) for way in Direction})

        def missing_pps(entrance: Port, exit_: Port) -> float:
            entered, left = self._ports.received[entrance], self._ports.sent[exit_]
            return max(0.0, entered.rate_pps(window.start_s, now_s) - left.rate_pps(window.start_s, now_s))

        observations = {name: pool.observation for name, pool in lineup.pools.items()}
        self._strategy.step(
            observations,
            window,
            self._entering(window),
            lambda chain: portions(lineup.topology, chain, missing_pps),
            settled,
        )

    def _carriages(self, window: Window) -> dict[str, Carriage]:
        known = {
            str(Trunk.of(link, way)): seen
            for link, cable in self._lineup.cables.items()
            for way, seen in cable.ways.items()
            if seen.costs
        }
        carriages = {}
        for name, chain in self._lineup.topology.chains.items() if known else ():
            crossings, trunks = self._crossings[name]
            entering_pps = {way: self._ports.received[chain.entrance(way)].rate_pps(*window[:2]) for way in Direction}
            carriages[name] = Carriage(crossings, {each: known[each] for each in trunks if each in known}, entering_pps)
        return carriages

    def _entering(self, window: Window) -> Entering:
        """Classes can be weighed by samples only while every switch with an entrance or a member is sending them."""
        start_s, now_s, _ = window
        for name, presence in self._presence.items():
            presence.update(self._sources[name], self._ports, self.sorter, now_s)
        self._sampled.add(now_s, sum(self.sorter.sampled[edge] for edge in self._edges))
        self.sorter.sampled.clear()
        counted_pps = sum(self._ports.received[edge].rate_pps(start_s, now_s) for edge in self._edges)
        sampling = all(each.sampling for each in self._presence.values())
        return Entering(counted_pps, self._sampled.rate_pps(start_s, now_s) if sampling else None)

    def _upstream(self, name: str, way: Direction, window: Window, settled: Collection[str]) -> Upstream:
        """From the counters where one order leads to the function, and else from samples."""
        users = [chain for chain, plan in self._plan.chains.items() if name in plan.order]
        plain = all(chain in settled and not self._plan.chains[chain].classes for chain in users)
        carriages = (self._strategy.carriages.get(chain) for chain in users)
        if (
            plain
            and not any(seen.overloaded for each in carriages if each for seen in each.trunks.values())
            and (name, way) in self._feeders
            and all(each.service is Service.SERVE for each in self._plan.pools.values())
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
