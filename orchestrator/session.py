"""The control loop for one connected switch: sense, estimate, plan, compile, reconcile.

A session starts from the rules that the switch already holds, and leaves them in place when it ends.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from math import inf

from chains.admission import Fault
from chains.adoption import Adopted, adopt
from chains.blocks import block_rules
from chains.capacity import Capacity
from chains.compiler import compile_rules
from chains.decisions import Decision
from chains.labels import assign_labels
from chains.model import Chain, Direction, Function, Topology
from chains.plan import ChainPlan, Plan, Service
from chains.planner import Cause
from chains.rules import Priority, Purpose, Rule, bind, rule
from chains.strategy import Strategy
from orchestrator.errors import NotConfirmed
from orchestrator.member import Member
from orchestrator.memory import Memory
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch
from orchestrator.pool import Pool
from orchestrator.ports import Ports
from orchestrator.reconciler import Reconciler
from orchestrator.sensor import Sensor

# Counter requests that a switch may leave unanswered, one each second, before it is taken to be gone.
PATIENCE_POLLS = 3


class Session:
    def __init__(
        self,
        topology: Topology,
        name: str,
        switch: Switch,
        installed: dict[Rule, int],
        meters: Meters,
        memory: Memory,
        on_tick: Callable[[bool], None],
    ) -> None:
        """`on_tick` is told whether anything changed that a reader should see at once."""
        self._topology, self.name, self.switch, self._meters = topology, name, switch, meters
        self._memory, self._on_tick = memory, on_tick
        self._loop = asyncio.get_running_loop()
        self._chains = topology.chains_on(name)
        self._governors = {chain.name: memory.governors[chain.name] for chain in self._chains}
        self.ports = Ports(topology.ports_on(name), switch)
        self.reconciler = Reconciler(name, switch, installed, meters)
        self.strategy = Strategy(topology, self._governors, has_meters=meters.count > 0)

        held = {chain.name: adopt(topology, chain, list(installed), self.ports.numbers) for chain in self._chains}
        self.labels = assign_labels(topology, name, {chain: each.labels for chain, each in held.items()})
        self.pools = {function.name: self._pool(function, held) for function in topology.functions_on(name)}
        for chain in self._chains:
            self._governors[chain.name].resume(held[chain.name].order, self._loop.time())
        self.sensor = Sensor(
            *(topology, name, switch, self.ports, self.pools, self.labels, self.strategy, self.reconciler),
            takes_vlans=any(each.takes_vlans for each in held.values()),
        )
        self._opening = True
        self._served: set[str] = set()
        self._steering: list[Rule] = []
        self.plan = Plan({}, {})

    def _pool(self, function: Function, held: Mapping[str, Adopted]) -> Pool:
        users = [(chain, self.labels[chain.name]) for chain in self._topology.chains_through(function.name)]
        adopted = [held[chain.name] for chain, _ in users]
        # If a bit has had to change its meaning, what is inside the members must be dropped before they serve again.
        legible = all(
            labels.slots[name] == slot
            for chain, labels in users
            for name, slot in held[chain.name].labels.slots.items()
        )
        members = {}
        for instance in function.instances:
            serving = [each for each in adopted if instance.name in each.trusted and legible]
            capacity = self._memory.capacities.get((function.name, instance.name), Capacity())
            member = members[instance.name] = Member(
                function, instance, users, self.ports, capacity, trusted=bool(serving)
            )
            if any(function.name in each.bypassed for each in adopted):
                member.admission.fail(Fault.SILENT, " or ".join(Direction))
            member.prober.keeps_fragment_labels = any(not each.holds_fragments for each in serving)
        if holders := next(filter(None, (each.holders[function.name] for each in adopted)), None):
            self._memory.holders[function.name] = holders
        return Pool(function, members, self.ports, self._memory)

    async def run(self) -> None:
        self.switch.on_frame, self.switch.on_ports_changed = self._frame_returned, self._ports_changed
        self._ports_changed()
        jobs = self.reconciler.run(), self.sensor.run(self._tick), self._watch()
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def replan(self, *, force: bool = False) -> bool:
        """Bring the switch into line with the governors and members, and tell whether that changed the plan."""
        pools = {name: pool.replan() for name, pool in self.pools.items()}
        chain_plans = {chain.name: self._chain_plan(chain) for chain in self._chains}
        limits_pps = {
            (name, each.signature): each.limit_pps
            for name, book in self.strategy.books.items()
            for each in book.classes
            if each.limit_pps and chain_plans[name].classes
        }
        plan = Plan(chain_plans, pools, self.sensor.sees_stacked_tags, self._meters.want(limits_pps))
        self.strategy.has_meters = self._meters.count > 0
        if self._meters.pending:
            self.reconciler.wake()
        if plan == self.plan and not force:
            return False
        self.sensor.follow(plan)
        self._record_pools()
        self.strategy.held_fragments = [name for name, each in plan.chains.items() if each.hold_fragments]
        opens = _openness(plan) != _openness(self.plan)
        self._opening = opens or (self._opening and not self.reconciler.settled)
        self.plan = plan
        self._steering = bind(compile_rules(self._topology, plan, self.name), self.ports.numbers)
        unsteered = self.ports.owned - self.ports.by_number.keys()
        self._steering += [rule(Purpose.STRAY, Priority.FLOOR, {"in_port": number}) for number in unsteered]
        self.install()
        return True

    def install(self) -> None:
        """Blocks come and go without the steering being compiled again."""
        blocks = block_rules(self._topology, self.name, self._memory.blocks, time.time())
        self.reconciler.want(self._steering, bind(blocks, self.ports.numbers), self.ports.owned)

    def obstacles(self, chain: Chain) -> list[str]:
        """What keeps a chain from carrying traffic as planned. An instance that others stand in for is no obstacle."""
        found = []
        for pool in (self.pools[name] for name in chain.functions):
            causes = ((name, pool.cause(name)) for name in pool.shares or pool.members)
            found += [f"{name}: {cause}" for name, cause in causes if cause]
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

    def reassemblers(self, chain: Chain) -> list[str]:
        """The functions with an instance that has not shown that it hands fragments back with their own labels."""
        pools = (self.pools[name] for name in chain.functions)
        return [
            pool.function.name
            for pool in pools
            if pool.plan.service is not Service.BYPASS
            and not all(pool.members[name].prober.keeps_fragment_labels for name in pool.plan.trusted or pool.members)
        ]

    def _chain_plan(self, chain: Chain) -> ChainPlan:
        labels = self.labels[chain.name]
        # Suricata puts together only fragments with one VLAN id, whatever it is told about flows.
        hold = labels.id_count > 1 or bool(self.reassemblers(chain))
        return ChainPlan(self._governors[chain.name].order, labels, hold, self.strategy.class_plans(chain.name))

    def _record_pools(self) -> None:
        """A pool's first opening is no decision."""
        for name, pool in self.pools.items():
            if name in self._served and (change := pool.change_since(self.plan.pools[name])):
                for chain in self._topology.chains_through(name):
                    loads_pps = {each: round(self.pools[each].observation.offered_pps) for each in chain.functions}
                    self._governors[chain.name].journal.add(
                        Decision(self._loop.time(), Cause.POOL, *change, None, loads_pps)
                    )
            if pool.plan.service is not Service.BLOCK:
                self._served.add(name)

    async def _watch(self) -> None:
        """Counted in wake-ups and not by the clock, so that a daemon that was paused does not blame the switch."""
        missed, heard_s = 0, -inf
        while missed < PATIENCE_POLLS:
            await asyncio.sleep(1)
            missed = missed + 1 if self.switch.connection.received_s == heard_s else 0
            heard_s = self.switch.connection.received_s
        raise NotConfirmed(f"it has not answered for {PATIENCE_POLLS} s")

    def _tick(self, *, force: bool = False) -> None:
        self._on_tick(any([self.replan(force=force), *(pool.report() for pool in self.pools.values())]))

    def _frame_returned(self, number: int, frame: bytes, now_s: float) -> None:
        if self.sensor.frame_returned(number, frame, now_s):
            self._tick()

    def _ports_changed(self) -> None:
        self.ports.refresh()
        for pool in self.pools.values():
            for member in pool.members.values():
                member.check_ports()
        self._tick(force=True)


def _openness(plan: Plan) -> object:
    return {name: pool.service for name, pool in plan.pools.items()}, plan.sees_stacked_tags
