"""Plan all of one fabric's chains, in rising strength: order, signatures, split, shed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from math import inf
from statistics import median
from typing import NamedTuple

from chains.capacity import Costs
from chains.classes import ClassBook
from chains.decisions import Decision, class_change, class_seen, relief
from chains.estimate import Carriage, Demand, Estimate, Observation, estimate
from chains.gauge import FLOOD_MIN_PPS, Window
from chains.governor import Governor
from chains.model import Chain, Direction, Order, Topology
from chains.orders import permitted_orders
from chains.plan import ClassPlan
from chains.planner import Cause
from chains.routing import Mixed, droppers, soonest
from chains.shedder import Shedder
from chains.shedding import FILL, Strain, burdened
from chains.splitter import UNKNOWN_HEADROOM, Splitter
from chains.streams import Route, Stream, reach, route_words, total_work, whole
from chains.weighing import Class

# Meters that were adopted stay as they are until samples and counters have had time to arrive.
RESUME_S = 2.0

_NO_CARRIAGE = Carriage()

Portions = Callable[[Chain], Mapping[tuple[str, Direction], float]]


class Entering(NamedTuple):
    """The traffic at the outside edges, by port counters and by samples."""

    counted_pps: float
    sampled_pps: float | None
    """None while the switch is sending no samples."""


class Strategy:
    def __init__(self, topology: Topology, governors: Mapping[str, Governor]) -> None:
        self.carriages: Mapping[str, Carriage] = {}
        """By chain, for those that cross links."""
        self.books: dict[str, ClassBook] = {}
        self.held_fragments: Collection[str] = ()
        """The chains whose fragments keep to the configured order."""
        self._active: dict[str, ClassBook] = {}
        self._resumed_s: float | None = None
        self._assumed: dict[str, Costs] = {}
        self._splitter, self._shedder = Splitter(), Shedder()
        self._observations: Mapping[str, Observation] = {}
        self._allowlist = topology.allowlist
        self._estimates: dict[str, Estimate] = {}
        self.configure(topology, governors)

    def configure(self, topology: Topology, governors: Mapping[str, Governor]) -> None:
        """A chain that has not changed keeps its classes, so a reload in the middle of an attack costs it nothing."""
        kept = {
            name: book for name, book in self.books.items() if name in governors and governors[name].chain == book.chain
        }
        kept = kept if topology.allowlist == self._allowlist else {}
        self._governors, self._allowlist = governors, topology.allowlist
        self.books = {
            name: kept.get(name) or ClassBook(each.chain, topology.allowlist) for name, each in governors.items()
        }
        self._estimates = {name: each for name, each in self._estimates.items() if name in kept}

    def class_plans(self, name: str) -> tuple[ClassPlan, ...]:
        classes = self.books[name].classes if self._seeking(name) and not self._governors[name].observing else ()
        return tuple(each.plan for each in classes if each.route)

    def resume(self, name: str, classes: Sequence[tuple[ClassPlan, float | None]], now_s: float) -> None:
        """Carry on with the classes and limits that the switches hold."""
        if classes and self._seeking(name):
            self.books[name].keep(Class.resumed(*each, now_s) for each in classes[: self.books[name].chain.max_classes])
            self._resumed_s = now_s if any(limit_pps for _, limit_pps in classes) else self._resumed_s

    def make_room(self, chains: Collection[str], rules: int) -> bool:
        """Give up classes of these chains, and tell whether they had any."""
        fullest = max(
            (self.books[name] for name in chains if self.class_plans(name)), key=lambda book: book.rules, default=None
        )
        if fullest:
            fullest.give_up(rules)
        return fullest is not None

    def _seeking(self, name: str) -> bool:
        book = self.books[name]
        return not (self._governors[name].pinned or book.chain.by_port or book.fit.fixed) and book.chain.max_classes > 0

    def _stream(self, name: str, each: Class) -> Stream:
        return each.stream(self._governors[name].order, self.carriages.get(name, _NO_CARRIAGE).crossings)

    @property
    def _trunks(self) -> dict[str, Observation]:
        return {name: seen for each in self.carriages.values() for name, seen in each.trunks.items()}

    def step(
        self,
        observations: Mapping[str, Observation],
        window: Window,
        entering: Entering,
        portions: Portions,
        settled: Collection[str],
    ) -> None:
        """For the chains whose functions are observed. `settled` names those whose routes outlast the window."""
        self._active = {name: book for name, book in self.books.items() if book.chain.functions[0] in observations}
        self._observations, now_s = observations, window.end_s
        before = {
            name: {each: (each.route, each.limit_pps) for each in book.classes} for name, book in self._active.items()
        }
        counted_pps, sampled_pps = entering
        for name, book in self._active.items():
            governor = self._governors[name]
            seeking = self._seeking(name)
            own = {each: observations[each] for each in book.chain.functions}
            if sampled_pps is None:
                book.update_unsampled(own, counted_pps, now_s, seeking=seeking)
            else:
                book.update(own, window, governor.order, seeking=seeking, needed=any(before.values()))
        if any(before.values()) or any(book.classes for book in self._active.values()):
            one_in = max(book.samples.one_in for book in self._active.values())
            strain = self._shedder.strain
            self._shedder.strain = (
                Strain() if sampled_pps is None else strain.after(counted_pps, sampled_pps, one_in, now_s)
            )
            costs = self._costs()
            self._route(costs, now_s)
            for book in self._active.values():
                book.keep_within_rule_budget()
            if self._resumed_s is None:
                self._shed(costs, now_s)
            elif now_s - self._resumed_s >= RESUME_S:
                self._assume_filled(now_s)
            for name, book in self._active.items():
                self._record(book, before[name], costs, now_s)
        else:
            self._resumed_s, self._assumed = None, {}
        for name, book in self._active.items():
            governor = self._governors[name]
            if sampled_pps is not None and any(each.route for each in book.classes):
                self._estimates[name] = self._as_if_one_order(book)
            elif name in settled and not book.fit.fixed:
                previous, carriage = self._estimates.get(name), self.carriages.get(name, _NO_CARRIAGE)
                measured = estimate(governor.order, observations, portions(book.chain), previous, carriage)
                self._estimates[name] = measured.without_floods_of(book.flooded(now_s))
            else:
                continue
            governor.consider(self._estimates[name], now_s)

    def _costs(self) -> dict[str, Costs]:
        known = {name: costs for name, seen in self._observations.items() if (costs := seen.capacity.costs)}
        peers_pps = median(1 / costs.pass_s for costs in known.values()) if known else 0.0
        return {
            name: known.get(name)
            or self._assumed.get(name)
            or Costs.flat(max(peers_pps, UNKNOWN_HEADROOM * seen.capacity.proven_pps, FLOOD_MIN_PPS))
            for name, seen in self._observations.items()
        } | {name: costs for name, seen in self._trunks.items() if (costs := seen.capacity.costs or seen.costs)}

    def _streams(self, leaving_out: Collection[Class] = ()) -> list[Stream]:
        """All traffic as it is routed and metered now."""
        streams = [
            Stream(seen.readings[Direction.OUTBOUND].offered_pps, whole((name,)))
            for name, seen in self._observations.items()
        ]
        for name, book in self._active.items():
            for each in (*book.classes, book.rest):
                if each not in leaving_out:
                    stream = self._stream(name, each)
                    streams.append(replace(stream, rate_pps=min(stream.rate_pps, each.limit_pps or inf)))
        return streams

    def _route(self, costs: Mapping[str, Costs], now_s: float) -> None:
        mixed: dict[Class, Mixed] = {}
        for name, book in self._active.items():
            for each in book.classes:
                held = each.signature.fragment and name in self.held_fragments
                orders = (book.chain.functions,) if held else permitted_orders(book.chain, droppers(each.drops))
                if self._governors[name].observing:
                    self._advise(book, each, orders, now_s)
                elif each.dropper and (route := whole(soonest(orders, each.dropper))) != each.route:
                    each.route, each.routed_s = route, now_s
                elif not each.dropper and droppers(each.drops) and each.steady_pps >= FLOOD_MIN_PPS:
                    mixed[each] = Mixed(self._stream(name, each), orders, each.split_by is not None)
                if not each.route and any(other.limit_pps for other in book.classes):
                    # With no rule of its own it would fall into a wider class's meter.
                    each.route = whole(self._governors[name].order)
        if any(seen.capacity.costs and seen.overloaded for seen in {**self._observations, **self._trunks}.values()):
            self._splitter.step(mixed, self._streams, self._observations, costs, now_s)

    def _advise(self, book: ClassBook, each: Class, orders: Sequence[Order], now_s: float) -> None:
        each.route, each.limit_pps = (), None
        news = each.dropper not in each.advised if each.dropper else not each.advised
        if news and droppers(each.drops) and each.steady_pps >= FLOOD_MIN_PPS:
            each.advised.add(each.dropper)
            change = (
                f"would go {route_words(whole(soonest(orders, each.dropper)))}" if each.dropper else "could be split"
            )
            change += ", and could be shed" if book.fit.has_meters and book.sheddable(each) else ""
            loads_pps = {name: round(self._observations[name].offered_pps) for name in book.chain.functions}
            self._governors[book.chain.name].journal.add(
                Decision(
                    now_s,
                    Cause.SIGNATURE,
                    f"{each.signature} {change}",
                    class_seen(each),
                    None,
                    loads_pps,
                    applied=False,
                )
            )

    def _assume_filled(self, now_s: float) -> None:
        """What the adopted meters let in is taken to be all that their functions should get, until more is learned."""
        self._resumed_s, loads_pps = None, total_work(self._streams(), dict.fromkeys(self._observations, Costs(1, 1)))
        metered = (
            self._stream(name, each) for name, book in self._active.items() for each in book.classes if each.limit_pps
        )
        for name in {name for stream in metered for name in burdened(stream)} & loads_pps.keys():
            self._assumed[name] = Costs.flat(max(loads_pps[name], FLOOD_MIN_PPS) / FILL)
            self._shedder.resume(name, now_s)

    def _shed(self, costs: Mapping[str, Costs], now_s: float) -> None:
        floods = {}
        for name, book in self._active.items():
            for each in book.classes:
                if book.fit.has_meters and each.route and book.sheddable(each):
                    floods[each] = self._stream(name, each)
                else:
                    each.limit_pps, each.over_limit_s = None, -inf
        self._shedder.step(floods, self._streams(floods), {**self._observations, **self._trunks}, costs, now_s)

    def _as_if_one_order(self, book: ClassBook) -> Estimate:
        """The chain as it would be with no classes. The order then stays the best one for a flood that slips out."""
        order = self._governors[book.chain.name].order
        streams = [each.stream(order) for each in (*book.classes, book.rest)]
        demands = {}
        for name in order:
            seen = self._observations[name]
            flood_pps = sum(each.rate_pps * each.drops.get(name, 0.0) for each in streams)
            load_pps = sum(each.rate_pps * reach(whole(order), each.drops)[name] for each in streams)
            floods = {Direction.INBOUND: flood_pps if flood_pps >= FLOOD_MIN_PPS else 0.0, Direction.OUTBOUND: 0.0}
            load_pps += seen.readings[Direction.OUTBOUND].offered_pps
            demands[name] = Demand(load_pps, floods, proven_pps=seen.capacity.proven_pps)
        carriage = self.carriages.get(book.chain.name, _NO_CARRIAGE)
        entering_pps = {**carriage.entering_pps, Direction.INBOUND: sum(each.rate_pps for each in streams)}
        return Estimate(order, demands, replace(carriage, entering_pps=entering_pps))

    def _record(
        self,
        book: ClassBook,
        before: Mapping[Class, tuple[Route, float | None]],
        costs: Mapping[str, Costs],
        now_s: float,
    ) -> None:
        governor = self._governors[book.chain.name]
        loads_pps = {name: round(self._observations[name].offered_pps) for name in book.chain.functions}
        governor.journal.judge_classes(loads_pps, costs, now_s)
        for each in dict.fromkeys([*before, *book.classes]):
            was = before.get(each, ((), None))
            if not (change := class_change(each, *was, lapsed=each not in book.classes or governor.observing)):
                continue
            others = self._streams([each])
            old = Stream(min(each.steady_pps, was[1] or inf), was[0] or whole(governor.order), each.drops)
            gain = relief(total_work([*others, old], costs), total_work(self._streams(), costs))
            governor.journal.add(
                Decision(
                    now_s,
                    *change,
                    class_seen(each),
                    None if change[0] in (Cause.RELEASE, Cause.LAPSE) else gain,
                    loads_pps,
                )
            )
