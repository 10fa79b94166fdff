"""One function's instances on connected switches: which of them get its traffic, and how loaded they are together."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from chains.admission import State
from chains.capacity import Capacity
from chains.estimate import Observation, observe
from chains.gauge import Reading, Upstream, Window
from chains.model import Direction, Function, Lane, OnFailure
from chains.plan import PoolPlan, Service
from chains.pools import SHARES, allot
from orchestrator.causes import why_not_moved_onto
from orchestrator.member import Member, Reach
from orchestrator.memory import Memory
from orchestrator.pool_load import divided, together, told
from orchestrator.ports import Ports
from orchestrator.staffing import Staffing

_OUTCOMES = {
    Service.SERVE: "gets no traffic",
    Service.BLOCK: "gets no traffic, and its chains are closed",
    Service.BYPASS: "is bypassed",
}


class Pool:
    def __init__(
        self,
        function: Function,
        members: Mapping[str, Member],
        ports: Ports,
        memory: Memory,
        former: "Pool | None" = None,
    ) -> None:
        self.function, self.members, self._ports, self._memory = function, members, ports, memory
        capacity = memory.capacities.get((function.name, None), Capacity())
        self.observation = Observation(dict.fromkeys(Direction, Reading()), capacity)
        self.plan: PoolPlan = former.plan if former else PoolPlan(Service.BLOCK)
        self.shares: Counter[str] = Counter()
        self.staffing: Staffing = former.staffing if former else Staffing(ports, memory)
        self._opened = any(member.admission.trusted for member in members.values())
        self._standing: object = None

    def take_charge(self, chains: Mapping[str, Collection[str]], *, divisible: bool) -> None:
        """Its members may have been another config's. `divisible`: the chains' switches can deal among several."""
        self._standing, self._divisible = None, divisible
        for instance in self.function.instances:
            member = self.members[instance.name]
            member.function, member.instance, member.span = self.function, instance, instance
        self.staffing.take_charge(self.function, self.members, chains)

    @property
    def usable(self) -> list[str]:
        drained = self._memory.drained
        return [
            name
            for name, member in self.members.items()
            if member.admission.trusted and member.reach is Reach.OPEN and name not in drained
        ]

    def heirs(self, name: str) -> list[str]:
        """The instances that would get connections if this one went."""
        usable = [each for each in self.usable if each != name]
        after = Counter(allot(self.function, self.plan.holders, usable, self._picking_up(usable)))
        migrated = any(each.instance == name for each in self.staffing.migrator.migrations.values())
        return [each for each, count in after.items() if count > self.shares[each] or migrated]

    def _picking_up(self, names: Collection[str]) -> list[str]:
        return [each for each in names if self.members[each].tracker.takes_live_traffic or each in self._memory.forced]

    def cause(self, name: str) -> str | None:
        """Why an instance has no traffic, or is not yet proved."""
        member = self.members[name]
        if name in self._memory.drained:
            return "it is drained"
        if unseen := [port.switch for port in member.span.ports if port.switch not in self._ports.switches]:
            return f"switch {unseen[0]} is not connected"
        if member.reach is not Reach.OPEN and member.admission.state is not State.FAILED:
            return "the links to it are being probed" if member.reach is Reach.AWAITED else "no link leads to it"
        if member.cause or self.shares[name]:
            return member.cause
        if not self._opened:
            return "the other instances are being probed"
        if name in self.staffing.parked:
            return f"it is parked: {self.staffing.rosters[member.instance.lane].seen}"
        if member.instance.bulk:
            return self.staffing.obstacle and f"no connection migrates to it, because of {self.staffing.obstacle}"
        if not self._divisible:
            return "a switch cannot match the low bits of an address, so it stands by"
        return (
            "it is a standby" if member.instance.standby else why_not_moved_onto(member.tracker.tracking, self.function)
        )

    def replan(self, now_s: float) -> PoolPlan:
        memory, name = self._memory, self.function.name
        wanted = [member for each, member in self.members.items() if each not in memory.drained]
        # The first deal waits for every instance: one that came later might not be able to take its share.
        self._opened = self._opened or not any(map(self._undecided, wanted))
        usable = self.usable if self._opened else []
        self.staffing.follow(usable, now_s)
        parked = self.staffing.parked
        if not self._divisible:
            usable = sorted(usable, key=lambda each: (each in parked, *self._preference(each)))[:1]
        pick_up = self._picking_up(usable)
        dead = bool(wanted) and all(member.admission.dead or member.reach is Reach.GONE for member in wanted)
        trusted = frozenset(each for each, member in self.members.items() if member.admission.trusted)
        memory.forced.difference_update(self.members if self._opened and name not in memory.dealt else usable)
        if (standing := (usable, pick_up, parked, dead, trusted)) == self._standing:
            return self.plan
        self._standing, held = standing, memory.holders.get(name, ())
        if holders := allot(self.function, held, usable, pick_up, parked):
            memory.holders[name] = holders
            memory.dealt.add(name)
            self._rescale(Counter(held), Counter(holders))
        moves = zip(self.plan.holders, holders or [""] * SHARES, strict=False)
        for loser in {was for was, now in moves if was != now and was in self.members}:
            self.members[loser].tracker.lost_traffic()
        bypass = dead and self.function.on_failure is OnFailure.BYPASS
        self.shares = Counter(holders)
        for each, member in self.members.items():
            member.bulk_only = member.instance.bulk and not self.shares[each]
        self.plan = PoolPlan(
            Service.SERVE if holders else Service.BYPASS if bypass else Service.BLOCK, holders, trusted
        )
        return self.plan

    def _preference(self, name: str) -> tuple[bool, ...]:
        instance = self.members[name].instance
        return name not in self._memory.holders.get(self.function.name, ()), instance.bulk, instance.standby

    def _undecided(self, member: Member) -> bool:
        watched = all(self._ports.present(port.switch) for port in member.span.ports)
        return member.reach is Reach.AWAITED or (watched and member.admission.state is State.PROBING)

    def _rescale(self, before: Counter[str], after: Counter[str]) -> None:
        old, new = (
            sum(each.weight for each in self.function.instances if shares[each.name]) for shares in (before, after)
        )
        if old and old != new:
            self.observation = replace(self.observation, capacity=self.observation.capacity.times(new / old))

    def measure(self, window: Window, upstream: Mapping[Direction, Upstream]) -> None:
        parts = {way: divided(self.members, self._ports, upstream[way], way, window) for way in Direction}
        for name, member in self.members.items():
            member.measure(window, {way: parts[way][name] for way in Direction})
            self._memory.capacities[self.function.name, name] = member.observation.capacity
        if len(self.members) == 1:
            whole = next(iter(self.members.values())).observation
        else:
            readings = {way: together(self.members.values(), way) for way in Direction}
            whole = observe(readings, self.observation.capacity, window.end_s)
        word = told(self.members, self.shares, self._memory.witnesses, window.end_s)
        self.observation = Observation(whole.readings, whole.capacity, word)
        self._memory.capacities[self.function.name, None] = whole.capacity
        self.staffing.step(self.shares, window.end_s)

    def report(self) -> bool:
        """Record each instance's change of state, and tell whether there was one."""
        changed = self.staffing.report()
        for name, member in self.members.items():
            state = member.admission.state
            now = state, member.admission.finding, self.plan.service if state is State.FAILED else None
            if now == member.reported:
                continue
            member.reported, changed = now, True
            who, history = f"{name} ({self.function.name})", self._memory.history
            if state is State.FAILED:
                level = logging.INFO if name in self._memory.drained else logging.ERROR
                history.note("instance", f"{who} {_OUTCOMES[self.plan.service]}", member.cause or "", level=level)
            else:
                history.note("instance", f"{who} is admitted")
        return changed

    def change_since(self, before: PoolPlan) -> tuple[str, str] | None:
        """What has changed and what was seen, in words."""
        if (before.service, before.holders) == (self.plan.service, self.plan.holders):
            return None
        name, had = self.function.name, Counter(before.holders)
        dealt = ", ".join(f"{each} {count / SHARES:.0%}" for each, count in self.shares.items())
        change = {Service.SERVE: f"{name} is served by {dealt}", Service.BYPASS: f"{name} is bypassed"}
        gone = [each for each in self.members if not self.shares[each] and (had[each] or not self.shares)]
        facts = [f"{each}: {self.cause(each)}" for each in gone]
        gained = [each for each, count in self.shares.items() if count > had[each]]
        facts = facts or [f"{each} can take traffic" for each in gained]
        roster = self.staffing.rosters[Lane.PRIORITY]
        facts = [roster.seen] if gained and not gone and roster.woken.issuperset(gained) else facts
        roster.woken = set()
        facts += [f"{each} has left the config" for each in had if each not in self.members]
        return change.get(self.plan.service, f"{name} is closed"), "; ".join(facts)
