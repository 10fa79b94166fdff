"""Turn one fabric's counters, heartbeats and samples into observations, and hand them to the strategy."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from functools import partial
from itertools import product

from chains.attribution import Stop, portions, sole_feeders
from chains.counters import Series
from chains.counting import add_count
from chains.crossings import Crossings, find_crossings
from chains.estimate import Carriage
from chains.gauge import Upstream, Window
from chains.model import Chain, Direction, Port
from chains.paths import Trunk
from chains.plan import Gate, Plan, Service
from chains.rules import Purpose
from chains.steering import class_owner
from chains.strategy import Entering, Strategy
from chains.weighing import Count
from orchestrator.attachment import Attachment
from orchestrator.attention import Group
from orchestrator.lineup import Lineup
from orchestrator.member import Member
from orchestrator.ports import Ports
from orchestrator.sflow.presence import Presence
from orchestrator.sflow.sorter import SampleSorter

# Rates are taken over this long. A change has settled once a whole window, and the lag of the switch's cache, is past.
WINDOW_S = 0.2
SETTLE_S = WINDOW_S + 0.01

# For this long after a change of plan, its effect is watched closely.
CHANGING_S = 0.5


class Measurer:
    def __init__(self, ports: Ports, strategy: Strategy) -> None:
        self._ports, self._strategy, self._loop = ports, strategy, asyncio.get_running_loop()
        self.sorter = SampleSorter()
        self._plan, self._sorted_by = Plan({}, {}), object()
        self._feeders: dict[Stop, set[Port]] = {}
        self._crossings: dict[str, tuple[Crossings, set[str]]] = {}
        self._rerouted_s: dict[str, float] = {}
        self._sampled: defaultdict[Port, Series] = defaultdict(Series)
        self._presence: dict[str, Presence] = {}
        self._counted_s = self._loop.time()
        self._audited_s: dict[str, float] = {}
        self._packets: Counter[tuple[int, int]] = Counter()

    def watch(self, lineup: Lineup, attachments: Mapping[str, Attachment], candidates: Sequence[Member]) -> None:
        self._lineup, self._attachments, self._candidates, self._sorted_by = lineup, attachments, candidates, None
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
        self._rerouted_s = {name: self._rerouted_s.get(name, self._loop.time()) for name in lineup.labels}
        for name, attachment in attachments.items():
            attachment.reconciler.on_counted = partial(self._counted, name)

    def changing(self, now_s: float) -> bool:
        return now_s - max(self._rerouted_s.values(), default=0) < CHANGING_S

    def busy(self, chain: str) -> bool:
        """It has classes, or has just left its configured order."""
        reordered = self._lineup.topology.chains[chain].functions != self._plan.chains[chain].order
        lately = self._ports.read_s - self._rerouted_s[chain] < CHANGING_S
        return bool(self._strategy.books[chain].classes) or (reordered and lately)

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

    def measure(self, groups: Sequence[Group], counted: Container[str], now_s: float) -> None:
        """`counted` are the switches whose counters are fresh."""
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
        trunks = product(lineup.cables.items(), Direction)
        self._losing = {str(Trunk.of(link, way)) for (link, cable), way in trunks if cable.losing(way, now_s)}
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
        if (
            plain
            # What a link loses on the way is no fault of the function behind it.
            and all(self._losing.isdisjoint(self._crossings[chain][1]) for chain in users)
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
        for pool in self._lineup.pools.values():
            pool.staffing.migrator.counted(lambda each: packets[Purpose.MIGRATED, each.owner], self._counted_s)
        for name, book in self._strategy.books.items():
            for each in book.classes:
                owner = class_owner(name, each.signature)
                add_count(
                    each,
                    Count(start_s, self._counted_s, packets[Purpose.CLASS, owner], packets[Purpose.SURVIVOR, owner]),
                )
