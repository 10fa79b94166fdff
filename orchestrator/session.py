"""The control loop for one connected switch: sense, estimate, plan, compile, reconcile.

A session starts from the rules that the switch already holds, and leaves them in place when it ends.
"""

import asyncio
import random
from collections import deque
from collections.abc import Callable, Collection, Mapping, MutableMapping
from math import inf

from chains.admission import ROUND_S, Fault
from chains.adoption import adopt
from chains.attribution import portions, sole_feeders
from chains.capacity import Capacity
from chains.compiler import compile_rules
from chains.counters import Series
from chains.gauge import Upstream, Window
from chains.governor import Governor
from chains.labels import assign_labels
from chains.model import Chain, Direction, Port, Topology
from chains.plan import ChainPlan, Plan, Service
from chains.rules import CONTROLLER, Priority, Purpose, Rule, bind, rule
from chains.strategy import Entering, Strategy
from chains.trace import Tag
from orchestrator import frames
from orchestrator.errors import NotConfirmed
from orchestrator.member import Member
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch
from orchestrator.ports import Ports
from orchestrator.reconciler import Reconciler
from orchestrator.sflow.sorter import SampleSorter

# Counters are read and heartbeats sent this often: quickly while a member is pressed or the plan is changing, and else
# slowly, also in a flood that is under control. Each tick takes time from a software switch.
QUICK_TICK_S = 0.025
SLOW_TICK_S = 0.05
QUICK_AFTER_CHANGE_S = 0.5

# Under pressure, overload loss is measured with heartbeats this far apart on average. Random gaps keep them from
# falling into step with a member's own rhythm.
PRESSED_BEAT_S = 0.003

# Rates are taken over this long. A change has settled once a whole window, and the lag of the switch's cache, is past.
WINDOW_S = 0.2
SETTLE_S = WINDOW_S + 0.01

# Counter requests that a switch may leave unanswered, one each second, before it is taken to be gone.
PATIENCE_POLLS = 3

# Rounds that the frame with two tags may go unanswered before listed VLANs are shut out.
STACKED_TAG_PATIENCE = 10


class Session:
    def __init__(
        self,
        topology: Topology,
        name: str,
        switch: Switch,
        installed: dict[Rule, int],
        meters: Meters,
        governors: Mapping[str, Governor],
        capacities: MutableMapping[str, Capacity],
        on_tick: Callable[[bool], None],
    ) -> None:
        """`on_tick` is told whether anything changed that a reader should see at once."""
        self._topology, self.name, self.switch, self._meters = topology, name, switch, meters
        self._capacities, self._on_tick = capacities, on_tick
        self._loop = asyncio.get_running_loop()
        self._chains = topology.chains_on(name)
        self._governors = {chain.name: governors[chain.name] for chain in self._chains}
        self.ports = Ports(topology.ports_on(name), switch)
        self.reconciler = Reconciler(name, switch, installed, meters)
        self.strategy = Strategy(topology, self._governors, has_meters=meters.count > 0)

        held = {chain.name: adopt(topology, chain, list(installed), self.ports.numbers) for chain in self._chains}
        self.labels = assign_labels(topology, name, {chain: each.labels for chain, each in held.items()})
        self.members: dict[str, Member] = {}
        for function in topology.functions_on(name):
            users = topology.chains_through(function.name)
            mtus = {self.labels[each.name].vlan_id(vlan): each.mtu for each in users for vlan in each.arrivals}
            serving = [held[each.name] for each in users if function.name in held[each.name].serving]
            capacity = capacities.get(function.name, Capacity())
            member = self.members[function.name] = Member(function, mtus, self.ports, capacity, trusted=bool(serving))
            if any(function.name in held[each.name].bypassed for each in users):
                member.admission.fail(Fault.SILENT, " or ".join(Direction))
            member.prober.keeps_fragment_labels = any(not each.holds_fragments for each in serving)
        for chain in self._chains:
            self._governors[chain.name].resume(held[chain.name].order, self._loop.time())

        self._tests_stacked_tags = any(chain.vlans for chain in self._chains)
        self._stacked_tag_misses = 0 if any(each.takes_vlans for each in held.values()) else STACKED_TAG_PATIENCE
        self._exits = {
            member.instance.exit(way): (member, way) for member in self.members.values() for way in Direction
        }
        self._feeders: dict[Port, set[Port]] = {}
        self._rerouted_s = dict.fromkeys(self._governors, self._loop.time())
        self.sorter = SampleSorter(topology, name, self.labels, self.strategy.books)
        self._control_delays_s: deque[float] = deque(maxlen=round(WINDOW_S / QUICK_TICK_S))
        self._pressed_timer: asyncio.TimerHandle | None = None
        self._sampled = Series()
        self._opening = True
        self.plan = Plan({}, {})

    async def run(self) -> None:
        self.switch.on_frame, self.switch.on_ports_changed = self._frame_returned, self._ports_changed
        self._ports_changed()
        tasks = [asyncio.create_task(job) for job in (self.reconciler.run(), self._sense(), self._watch())]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            if self._pressed_timer:
                self._pressed_timer.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def replan(self, *, force: bool = False) -> bool:
        """Bring the switch into line with the governors and members, and tell whether that changed the plan."""
        chain_plans = {chain.name: self._chain_plan(chain) for chain in self._chains}
        limits_pps = {
            (name, each.signature): each.limit_pps
            for name, book in self.strategy.books.items()
            for each in book.classes
            if each.limit_pps and chain_plans[name].classes
        }
        plan = Plan(
            chain_plans,
            {name: member.service for name, member in self.members.items()},
            sees_stacked_tags=self._stacked_tag_misses < STACKED_TAG_PATIENCE or not self._tests_stacked_tags,
            meters=self._meters.want(limits_pps),
        )
        self.strategy.has_meters = self._meters.count > 0
        if self._meters.pending:
            self.reconciler.wake()
        if plan == self.plan and not force:
            return False
        for name, chain_plan in plan.chains.items():
            if chain_plan != self.plan.chains.get(name):
                self._rerouted_s[name] = self._loop.time()
        self.strategy.held_fragments = [name for name, each in plan.chains.items() if each.hold_fragments]
        opens = (plan.service, plan.sees_stacked_tags) != (self.plan.service, self.plan.sees_stacked_tags)
        self._opening = opens or (self._opening and not self.reconciler.settled)
        self.plan = plan
        self._feeders = sole_feeders(self._topology, {name: each.order for name, each in plan.chains.items()})
        rules = bind(compile_rules(self._topology, plan, self.name), self.ports.numbers)
        unsteered = self.ports.owned - self.ports.by_number.keys()
        rules += [rule(Purpose.STRAY, Priority.FLOOR, {"in_port": number}) for number in unsteered]
        self.reconciler.want(rules, self.ports.owned)
        return True

    def obstacles(self, chain: Chain) -> list[str]:
        """What, apart from its members, keeps a chain from carrying traffic as planned."""
        found = []
        for edge in chain.ports:
            if (finding := self.ports.findings.get(edge)) and finding.fault is Fault.NO_PORT:
                found.append(finding.detail)
        if chain.vlans and not self.plan.sees_stacked_tags:
            found.append(
                f"switch {self.name} has not shown that it can tell two tags from one, so listed VLANs are shut out; "
                "on Open vSwitch set other_config:vlan-limit to 1"
            )
        if self.reconciler.problem:
            found.append(f"switch {self.name}: {self.reconciler.problem}")
        elif not self.reconciler.settled and self._opening:
            found.append(f"switch {self.name}: its rules are being installed")
        return found

    def _chain_plan(self, chain: Chain) -> ChainPlan:
        members = (self.members[name] for name in chain.functions)
        hold = any(each.service is not Service.BYPASS and not each.prober.keeps_fragment_labels for each in members)
        return ChainPlan(
            self._governors[chain.name].order, self.labels[chain.name], hold, self.strategy.class_plans(chain.name)
        )

    async def _watch(self) -> None:
        """Counted in wake-ups and not by the clock, so that a daemon that was paused does not blame the switch."""
        missed, heard_s = 0, -inf
        while missed < PATIENCE_POLLS:
            await asyncio.sleep(1)
            missed = missed + 1 if self.switch.connection.received_s == heard_s else 0
            heard_s = self.switch.connection.received_s
        raise NotConfirmed(f"it has not answered for {PATIENCE_POLLS} s")

    async def _sense(self) -> None:
        round_s = -inf
        while True:
            asked_s = self._loop.time()
            now_s = await self.ports.poll()
            self._control_delays_s.append(now_s - asked_s)
            self._measure(now_s)
            # Until the rules that catch probes are known to be there, a probe could leave the chain.
            if self.reconciler.catches_probes:
                if now_s - round_s >= ROUND_S - QUICK_TICK_S / 2:
                    round_s = now_s
                    self._next_round()
                self._beat()
            self._changed(self.replan())
            quick = self._pressed_timer or now_s - max(self._rerouted_s.values(), default=0) < QUICK_AFTER_CHANGE_S
            tick_s = QUICK_TICK_S if quick else SLOW_TICK_S
            await asyncio.sleep(max(asked_s + tick_s - self._loop.time(), tick_s / 5))

    def _changed(self, replanned: bool) -> None:
        self._on_tick(any([replanned, *(member.report() for member in self.members.values())]))

    def _next_round(self) -> None:
        for member in self.members.values():
            member.next_round(self._loop.time())
        if self._tests_stacked_tags:
            self._stacked_tag_misses += 1
            frame = frames.heartbeat_header(Direction.INBOUND).ljust(frames.MIN_FRAME_BYTES, b"\0")
            self.switch.offer_frame(frames.tagged(frames.tagged(frame, Tag(1, 0)), Tag(1, 0)))

    def _beat(self, *, pressed_only: bool = False) -> None:
        now_s, pressure = self._loop.time(), False
        for member in self.members.values() if self.reconciler.catches_probes else ():
            for way in Direction:
                pressed = member.pressed(way, now_s)
                pressure |= pressed
                if pressed or not pressed_only:
                    member.prober.beat(way, now_s)
        self.switch.connection.flush()
        if pressed_only or self._pressed_timer is None:
            gap_s = random.uniform(0, 2 * PRESSED_BEAT_S)
            self._pressed_timer = (
                self._loop.call_later(gap_s, lambda: self._beat(pressed_only=True)) if pressure else None
            )

    def _measure(self, now_s: float) -> None:
        window = Window(now_s - WINDOW_S, now_s, min(self._control_delays_s))
        settled = [name for name, at_s in self._rerouted_s.items() if now_s - at_s >= SETTLE_S]
        for name, member in self.members.items():
            member.measure(window, {way: self._upstream(member, way, window, settled) for way in Direction})
            self._capacities[name] = member.observation.capacity

        def missing_pps(entrance: Port, exit_: Port) -> float:
            entered, left = self.ports.received[entrance], self.ports.sent[exit_]
            return max(0.0, entered.rate_pps(window.start_s, now_s) - left.rate_pps(window.start_s, now_s))

        observations = {name: member.observation for name, member in self.members.items()}
        edges = {chain.outside for chain in self._chains}
        counted_pps = sum(self.ports.received[edge].rate_pps(window.start_s, now_s) for edge in edges)
        self._sampled.add(now_s, sum(self.sorter.sampled.pop(edge, 0) for edge in edges))
        entering = Entering(counted_pps, self._sampled.rate_pps(window.start_s, now_s))
        self.strategy.step(
            observations, window, entering, lambda chain: portions(self._topology, chain, missing_pps), settled
        )

    def _upstream(self, member: Member, way: Direction, window: Window, settled: Collection[str]) -> Upstream:
        """From the counters where one order leads to the member, and else from samples."""
        port, name = member.instance.entrance(way), member.function.name
        users = [chain for chain, plan in self.plan.chains.items() if name in plan.order]
        plain = all(chain in settled and not self.plan.chains[chain].classes for chain in users)
        if plain and port in self._feeders and all(each is Service.SERVE for each in self.plan.service.values()):
            rate_pps = sum(self.ports.received[each].rate_pps(*window[:2]) for each in self._feeders[port])
            return Upstream(rate_pps, rate_pps)
        sampled = [self.strategy.books[chain].sampled_upstream(name) for chain in users if way is Direction.INBOUND]
        return Upstream(sum(each.likely_pps for each in sampled), sum(each.least_pps for each in sampled))

    def _frame_returned(self, number: int, frame: bytes, now_s: float) -> None:
        port = self.ports.by_number.get(number)
        if number == CONTROLLER:
            self._stacked_tag_misses = 0
        elif port in self._exits:
            member, direction = self._exits[port]
            self.ports.probes_received[port] += 1
            state = member.admission.state
            if not member.prober.receive(direction, frame, now_s):
                for other in self.members.values():
                    if other.prober.owns(frame):
                        other.admission.fail(Fault.MISCABLED, f"{port}, a port of {member.instance.name}")
            if member.admission.state is not state:
                self._changed(self.replan())

    def _ports_changed(self) -> None:
        self.ports.refresh()
        for member in self.members.values():
            member.check_ports()
        self._changed(self.replan(force=True))
