"""Which of a pool's instances are parked, and which connections are in its bulk lane.

Both move connections by choice, there and back, so both need instances that pick them up and survive a gap.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from statistics import mean

from chains.migration import Migrator
from chains.model import Function, Lane
from chains.parking import Duty, Roster
from chains.pools import Holders
from orchestrator.causes import why_not_moved_onto
from orchestrator.member import Member
from orchestrator.memory import Memory
from orchestrator.ports import Ports
from orchestrator.probed import COPING_LOSS

# The bulk lane is there to queue, so its instances are held to no shorter delay than this.
BULK_DELAY_S = 0.1


class Staffing:
    def __init__(self, ports: Ports, memory: Memory) -> None:
        self._ports, self._memory, self.migrator = ports, memory, Migrator()
        self.rosters = {lane: Roster() for lane in Lane}
        self._usable: Collection[str] = ()
        self._reported: set[str] = set()

    def resume(self, function: Function, holders: Holders) -> None:
        """From the shares that the switches hold."""
        if holders and function.parking:
            roster = self.rosters[Lane.PRIORITY]
            roster.parked = {each.name for each in function.instances if not (each.standby or each.bulk)} - set(holders)
            roster.seen = "it had no traffic when the daemon started"

    def take_charge(
        self, function: Function, members: Mapping[str, Member], chains: Mapping[str, Collection[str]]
    ) -> None:
        """`chains` has each one's switches."""
        self._function, self._members, self._chains = function, members, chains
        self.migrator.takers = {}
        self.migrator.budget = function.max_migrations if function.bulk_lane else 0
        for lane, roster in self.rosters.items():
            if not function.parking or not roster.parked <= set(self._lane(lane, members)):
                roster.wake_all("the config has changed")

    @property
    def parked(self) -> set[str]:
        return {name for roster in self.rosters.values() for name in roster.parked}

    @property
    def obstacle(self) -> str | None:
        """Why no connection is moved by choice."""
        for name in (name for switches in self._chains.values() for name in switches):
            if not self._ports.present(name):  # It would go on sending one direction to the old instance.
                return f"switch {name} is not connected"
        for name in self._usable:
            tracking = self._members[name].tracker.tracking
            if not (tracking and tracking.picks_up and tracking.survives_gap):
                return f"{name}: {why_not_moved_onto(tracking, self._function)}"
        return None

    def follow(self, usable: Collection[str], now_s: float) -> None:
        """Where an instance that was at work has gone, the parked ones stand in at once."""
        if not (self._function.parking or self._function.bulk_lane or self.migrator.migrations):
            self._usable = usable
            return
        for name in (each for each in self._usable if each not in usable and each not in self.parked):
            for roster in self.rosters.values():
                roster.wake_all(f"{name} has left the pool")
        self._usable = usable
        for lane, roster in self.rosters.items():
            if all(name in roster.parked or self._is_standby(name) for name in self._lane(lane, usable)):
                roster.wake_all("no other instance can serve")
        if self.migrator.budget or self.migrator.migrations:
            bulk = [name for name in self._lane(Lane.BULK, usable) if name not in self.parked]
            self.migrator.takers = {} if self.obstacle else {name: self._members[name].instance.weight for name in bulk}
            self.migrator.keep(self._chains, bulk, now_s)

    def step(self, serving: Collection[str], now_s: float) -> None:
        """After each measurement. `serving` are the instances that hold shares."""
        function = self._function
        if not function.parking and not function.bulk_lane:
            return
        # One that has gone while parked stays parked, and is woken last. Only then does a standby stand in for it.
        able = [name for name in self._usable if name in serving or not self._is_standby(name)]
        gone = sorted(self.parked.difference(self._usable))
        duties = self._duties([*able, *gone], now_s)
        front = [duties[name] for name in self._lane(Lane.PRIORITY, duties) if name in serving]
        if function.bulk_lane and (loads := [each.load_pps / each.capacity_pps for each in front if each.capacity_pps]):
            self.migrator.adapt(mean(min(1.0, each) for each in loads), now_s)
        if terms := function.parking:
            # While a standby stands in, the pool is short already.
            movable = () if self.obstacle or any(map(self._is_standby, duties)) else duties.keys()
            loose = replace(terms, delay_target_s=max(terms.delay_target_s, BULK_DELAY_S))
            for lane, roster in self.rosters.items():
                own = {name: each for name, each in duties.items() if self._members[name].instance.lane is lane}
                roster.step(loose if lane is Lane.BULK else terms, own, movable, now_s)

    def report(self) -> bool:
        """Record the bulk lane's parks and wakes, which move no shares. Tell whether there was one."""
        roster, before = self.rosters[Lane.BULK], self._reported
        if roster.parked == before:
            return False
        self._reported = set(roster.parked)
        for name in sorted(roster.parked ^ before):
            change = f"{name} ({self._function.name}) is {'woken' if name in before else 'parked'}"
            self._memory.history.note("instance", change, roster.seen)
        return True

    def _duties(self, names: Collection[str], now_s: float) -> dict[str, Duty]:
        """An instance whose capacity is unknown is taken to be like the others, for its weight."""
        known = {name: rate_pps for name in names if (rate_pps := self._capacity_pps(name, now_s))}
        unit_pps = min((each / self._members[name].instance.weight for name, each in known.items()), default=0.0)
        duties = {}
        for name in names:
            seen, weight = self._members[name].observation, self._members[name].instance.weight
            capacity_pps = known.get(name, unit_pps * weight) or None
            lasting = any(each.flat_out_pps for each in seen.readings.values())
            losing = lasting and seen.lost_pps > COPING_LOSS * seen.offered_pps
            duties[name] = Duty(
                weight, seen.offered_pps, seen.delay_s, seen.overloaded, losing, capacity_pps, seen.capacity.proven_pps
            )
        return duties

    def _capacity_pps(self, name: str, now_s: float) -> float:
        costs, witness = self._members[name].observation.capacity.costs, self._memory.witnesses.get(name)
        return max(1 / costs.pass_s if costs else 0.0, (witness and witness.told(now_s).capacity_pps) or 0.0)

    def _lane(self, lane: Lane, names: Collection[str]) -> list[str]:
        return [each.name for each in self._function.instances if each.lane is lane and each.name in names]

    def _is_standby(self, name: str) -> bool:
        return self._members[name].instance.standby
