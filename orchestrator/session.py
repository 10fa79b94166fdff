"""The control loop for one connected switch: sense, estimate, plan, compile, reconcile.

A session starts from the rules that the switch already holds, and leaves them in place when it ends.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from math import inf

from chains.admission import Fault
from chains.blocks import block_rules
from chains.compiler import compile_rules, member_port_rules
from chains.decisions import Decision
from chains.lingering import lingering
from chains.model import Chain, Span, Topology
from chains.plan import ChainPlan, Plan, Service
from chains.planner import Cause
from chains.rules import Priority, Purpose, Rule, bind, rule
from chains.strategy import Strategy
from orchestrator.errors import NotConfirmed
from orchestrator.lineup import Lineup, adopt_lineup
from orchestrator.member import Member
from orchestrator.memory import Memory
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch
from orchestrator.pool import Pool
from orchestrator.ports import Ports
from orchestrator.reconciler import Reconciler
from orchestrator.sensor import Sensor
from orchestrator.succession import Succession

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
        self.name, self.switch, self._meters = name, switch, meters
        self._memory, self._on_tick = memory, on_tick
        self._loop = asyncio.get_running_loop()
        self.ports = Ports(topology.ports_on(name), switch)
        self.reconciler = Reconciler(name, switch, installed, meters)
        self.strategy = Strategy(topology, {}, has_meters=meters.count > 0)
        self.lineup, takes_vlans = adopt_lineup(topology, name, list(installed), self.ports, memory, self._loop.time())
        self.sensor = Sensor(name, switch, self.ports, self.strategy, self.reconciler, takes_vlans=takes_vlans)
        self._opening, self._abandoned = True, False
        self._served: set[str] = set()
        self._steering: list[Rule] = []
        self.lingering: list[Rule] = []
        self.plan = Plan({}, {})
        self._follow(self.lineup)

    @property
    def pools(self) -> Mapping[str, Pool]:
        return self.lineup.pools

    def try_out(self, topology: Topology) -> Succession:
        """Start to probe what a new config asks of the members. `take` or `end_trial` ends that."""
        succession = Succession(self.lineup, topology, self.name, self.ports, self._memory)
        if succession.candidates:
            self._follow(self.lineup, list(succession.candidates.values()))
            self._ports_changed()
        return succession

    def end_trial(self) -> None:
        if self._candidates and not self._abandoned:
            self._follow(self.lineup)
            self.replan(force=True)

    def take(self, lineup: Lineup) -> None:
        """Go over to another config. The rules that packets inside the members still need stay until `let_go`."""
        before, roles = self._steering, self._roles()
        self._follow(lineup)
        for member in lineup.members:
            member.check_ports()
        self.replan(force=True)
        reassigned = [number for number, role in self._roles().items() if roles.get(number, role) != role]
        self.lingering = lingering(before, self._steering, reassigned)
        self.install()

    def let_go(self) -> None:
        self.lingering = []
        self.install()

    def abandon(self, cause: str) -> None:
        """Leave the switch as it is."""
        self._abandoned = True
        self.switch.connection.close(cause)

    def _follow(self, lineup: Lineup, candidates: Sequence[Member] = ()) -> None:
        self.lineup, self._candidates, self._topology = lineup, candidates, lineup.topology
        self._chains = lineup.topology.chains_on(self.name)
        self._governors = {chain.name: self._memory.governors[chain.name] for chain in self._chains}
        self._served &= lineup.pools.keys()
        self.ports.configure(
            [*lineup.topology.ports_on(self.name), *(port for each in candidates for port in each.instance.ports)]
        )
        for pool in lineup.pools.values():
            pool.take_charge()
        self.strategy.configure(lineup.topology, self._governors)
        self.sensor.watch(lineup, candidates)

    def _roles(self) -> dict[int, object]:
        """What is behind each port."""
        spans: list[tuple[str | None, Span]] = [(None, chain) for chain in self._chains]
        spans += [(each.function.name, each.instance) for each in self.lineup.members]
        ends = (
            (self.ports.number_of(port), (name, side)) for name, span in spans for side, port in enumerate(span.ports)
        )
        return {number: role for number, role in ends if number}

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
        self._memory.keep(plan)
        rules = compile_rules(self._topology, plan, self.name)
        on_trial = (
            {port for each in self._candidates for port in each.instance.ports}
            - set(self._topology.ports_on(self.name))
            if self._candidates
            else ()
        )
        self._steering = bind(
            [*rules, *(each for port in on_trial for each in member_port_rules(port))], self.ports.numbers
        )
        unsteered = self.ports.owned - self.ports.by_number.keys()
        self._steering += [rule(Purpose.STRAY, Priority.FLOOR, {"in_port": number}) for number in unsteered]
        self.install()
        return True

    def install(self) -> None:
        """Blocks come and go without the steering being compiled again."""
        blocks = block_rules(self._topology, self.name, self._memory.blocks, time.time())
        self.reconciler.want(self._steering, bind(blocks, self.ports.numbers) + self.lingering, self.ports.owned)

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
        labels = self.lineup.labels[chain.name]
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
        if not self._abandoned:
            self._on_tick(any([self.replan(force=force), *(pool.report() for pool in self.pools.values())]))

    def _frame_returned(self, number: int, frame: bytes, now_s: float) -> None:
        if self.sensor.frame_returned(number, frame, now_s):
            self._tick()

    def _ports_changed(self) -> None:
        self.ports.refresh()
        for member in (*self.lineup.members, *self._candidates):
            member.check_ports()
        self._tick(force=True)


def _openness(plan: Plan) -> object:
    return {name: pool.service for name, pool in plan.pools.items()}, plan.sees_stacked_tags
