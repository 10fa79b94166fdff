"""From each member's readings to one picture of a chain: what is asked of each function, and whose floods are there.

A function sees only what survived those ahead of it. So its numbers are scaled up by what overload lost on the way,
and a flood is kept as packets a second, which stays the same wherever in the order its function stands.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from chains.capacity import Capacity, Costs
from chains.crossings import NO_CROSSINGS, Crossings
from chains.gauge import COUNTER_SLACK, FLOOD_MIN_PPS, Reading
from chains.model import Direction, Order

# However much overload loses on the way, rates are not scaled up further than this: the rest would be noise.
MAX_SCALE = 50.0


@dataclass(frozen=True)
class Told:
    """What agents say. It fills gaps within the bounds that the switch shows, and serves only to pick an order."""

    capacity_pps: float | None = None
    verdict_pps: float = 0.0


@dataclass(frozen=True)
class Observation:
    """One instance, or all of a function's, over one window."""

    readings: Mapping[Direction, Reading]
    capacity: Capacity
    told: Told = Told()

    @property
    def overloaded(self) -> bool:
        return any(reading.overloaded for reading in self.readings.values())

    @property
    def offered_pps(self) -> float:
        return sum(reading.offered_pps for reading in self.readings.values())

    @property
    def handled_pps(self) -> float:
        return sum(reading.handled_pps for reading in self.readings.values())

    @property
    def dropped_pps(self) -> float:
        """By verdict. Under overload only what neither heartbeat luck nor a member's bursts explain is counted."""
        noise_pps = FLOOD_MIN_PPS / 2 if self.overloaded else 0.0
        proved = (each for each in self.readings.values() if each.handled_pps * each.least_drop_share > noise_pps)
        return sum(each.handled_pps * each.drop_share for each in proved)

    @property
    def delay_s(self) -> float:
        return max(reading.delay_s for reading in self.readings.values())

    @property
    def lost_pps(self) -> float:
        """To overload."""
        return sum(each.offered_pps * (1 - each.served_share) for each in self.readings.values())

    @property
    def costs(self) -> Costs | None:
        """The learned costs, unless the instance is overloaded: then what it handles now is its capacity."""
        if not self.overloaded:
            told_pps = self.told.capacity_pps
            return self.capacity.costs or (Costs.flat(max(told_pps, self.capacity.proven_pps)) if told_pps else None)
        costs = self.capacity.costs or Costs.flat(self.handled_pps)
        utilisation = costs.utilisation(self.handled_pps - self.dropped_pps, self.dropped_pps)
        return costs.faster(utilisation) if utilisation else Costs.flat(0)

    @property
    def utilisation(self) -> float | None:
        costs = self.costs
        if costs is None:
            return None
        dropped_pps = self.offered_pps * self.dropped_pps / self.handled_pps if self.handled_pps else 0.0
        return costs.utilisation(self.offered_pps - dropped_pps, dropped_pps)


def pooled(readings: Sequence[Reading]) -> Reading:
    """Several instances' readings as one function's."""
    if len(readings) == 1:
        return readings[0]
    handled_pps = sum(each.handled_pps for each in readings)
    weights = [(each.handled_pps / handled_pps if handled_pps else 0.0, each) for each in readings]
    flat_out = any(each.flat_out_pps for each in readings)
    return Reading(
        offered_pps=sum(each.offered_pps for each in readings),
        handled_pps=handled_pps,
        passed_pps=sum(each.passed_pps for each in readings),
        drop_share=sum(weight * each.drop_share for weight, each in weights),
        least_drop_share=sum(weight * each.least_drop_share for weight, each in weights),
        most_drop_share=max(
            (each.most_drop_share for each in readings if each.offered_pps >= FLOOD_MIN_PPS / 4), default=0.0
        ),
        delay_s=max((each.delay_s for each in readings), default=0.0),
        overloaded=any(each.overloaded for each in readings),
        flat_out_pps=sum(each.flat_out_pps or each.handled_pps for each in readings) if flat_out else None,
        surely_handled_pps=sum(each.surely_handled_pps for each in readings),
        doubtful=any(each.doubtful for each in readings),
    )


def observe(readings: Mapping[Direction, Reading], capacity: Capacity, now_s: float) -> Observation:
    """Learn from a window's readings."""
    seen = Observation(readings, capacity)
    passed_pps, dropped_pps = seen.handled_pps - seen.dropped_pps, seen.dropped_pps
    if not seen.overloaded:
        return Observation(readings, capacity.after_keeping_up(passed_pps, dropped_pps, now_s))
    surely_pps = sum(reading.surely_handled_pps for reading in readings.values())
    capacity = replace(capacity, proven_pps=max(capacity.proven_pps, surely_pps))
    if any(reading.flat_out_pps for reading in readings.values()) and seen.handled_pps >= FLOOD_MIN_PPS:
        speed = sum(each.flat_out_pps or each.handled_pps for each in readings.values()) / seen.handled_pps
        return Observation(readings, capacity.after_overload(passed_pps * speed, dropped_pps * speed, now_s))
    return Observation(readings, capacity)


@dataclass(frozen=True)
class Demand:
    """What one function would be asked to do, in the present order, if none ahead of it were overloaded."""

    load_pps: float
    floods_pps: Mapping[Direction, float]
    """The part of this chain's traffic that the function drops by verdict."""
    costs: Costs | None = None
    proven_pps: float = 0.0
    overloaded: bool = False

    @property
    def flood_pps(self) -> float:
        return sum(self.floods_pps.values())


@dataclass(frozen=True)
class Carriage:
    """One chain's traffic on the trunks."""

    crossings: Crossings = NO_CROSSINGS
    trunks: Mapping[str, Observation] = field(default_factory=dict)
    """Those whose capacity is known. Each reads as inbound."""
    entering_pps: Mapping[Direction, float] = field(default_factory=dict)

    def congested(self, direction: Direction, source: str | None, target: str | None) -> bool:
        crossed = self.crossings.legs.get((direction, (source, target)), ())
        return any(self.trunks[name].overloaded for name in crossed if name in self.trunks)


@dataclass(frozen=True)
class Estimate:
    order: Order
    demands: Mapping[str, Demand]
    carriage: Carriage = Carriage()

    @cached_property
    def congested(self) -> list[str]:
        """The overloaded trunks that the present order crosses."""
        crossed = self.trunk_loads_pps(self.order)
        return [name for name, seen in self.carriage.trunks.items() if seen.overloaded and crossed[name]]

    def trunk_loads_pps(self, order: Order) -> dict[str, float]:
        """This chain's own part."""
        loads = dict.fromkeys(self.carriage.trunks, 0.0)
        for way, entering_pps in self.carriage.entering_pps.items() if loads else ():
            floods_pps = {name: demand.floods_pps[way] for name, demand in self.demands.items()}
            for name, load_pps in self.carriage.crossings.loads(order, entering_pps, floods_pps, way).items():
                if name in loads:
                    loads[name] += load_pps
        return loads

    @property
    def flooded(self) -> bool:
        return any(demand.flood_pps for demand in self.demands.values())

    @property
    def overloaded(self) -> bool:
        return any(demand.overloaded for demand in self.demands.values()) or bool(self.congested)

    def without_floods_of(self, functions: Collection[str]) -> "Estimate":
        """For choosing the order of what is left, once classes take these functions' floods to them."""
        calm = dict.fromkeys(Direction, 0.0)
        relieved = {name: replace(self.demands[name], floods_pps=calm) for name in functions}
        return Estimate(self.order, {**self.demands, **relieved}, Carriage() if relieved else self.carriage)


def estimate(
    order: Order,
    observations: Mapping[str, Observation],
    portions: Mapping[tuple[str, Direction], float],
    previous: Estimate | None,
    carriage: Carriage = Estimate.carriage,
) -> Estimate:
    """`portions` gives this chain's part in the drops of a function that it shares with other chains.

    `carriage` has what the edges counted, which is relied on only where a trunk is losing packets.
    """
    entering_pps: dict[Direction, float] = {}
    loads = dict.fromkeys(order, 0.0)
    floods: dict[str, dict[Direction, float]] = {name: {} for name in order}
    for direction in Direction:
        scale, source, sent_pps = 1.0, None, carriage.entering_pps.get(direction, 0.0)
        for name in direction.along(order):
            reading = observations[name].readings[direction]
            if carriage.congested(direction, source, name) and sent_pps > reading.offered_pps >= FLOOD_MIN_PPS:
                scale = min(MAX_SCALE, scale * sent_pps / reading.offered_pps)
            source, sent_pps, load_pps = name, reading.passed_pps, reading.offered_pps * scale
            entering_pps.setdefault(direction, load_pps)
            loads[name] += load_pps
            believed_pps = previous.demands[name].floods_pps[direction] if previous else 0.0
            if direction is Direction.INBOUND and reading.overloaded and reading.handled_pps:
                told_pps = load_pps * observations[name].told.verdict_pps / reading.handled_pps
                believed_pps = max(believed_pps, told_pps if told_pps >= FLOOD_MIN_PPS else 0.0)
            floods[name][direction] = _flood_pps(reading, load_pps * portions.get((name, direction), 1), believed_pps)
            scale = min(MAX_SCALE, scale / max(reading.served_share, 1 / MAX_SCALE))
    demands = {
        name: Demand(loads[name], floods[name], seen.costs, seen.capacity.proven_pps, seen.overloaded)
        for name, seen in ((name, observations[name]) for name in order)
    }
    return Estimate(order, demands, replace(carriage, entering_pps=entering_pps))


def _flood_pps(reading: Reading, load_pps: float, believed_pps: float) -> float:
    # Judged on what was really counted as well: scaling up must not turn a few stray drops into a flood.
    if min(load_pps, reading.offered_pps) * reading.least_drop_share >= FLOOD_MIN_PPS:
        return load_pps * reading.drop_share
    if reading.overloaded:
        # Overload hides verdicts. Forgetting the flood for that reason would undo the very change that it led to.
        kept_pps = min(believed_pps, load_pps * reading.most_drop_share)
        return kept_pps if kept_pps >= load_pps * COUNTER_SLACK / 2 else 0.0
    return 0.0
