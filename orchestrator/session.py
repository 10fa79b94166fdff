"""The control loop for one fabric: sense, estimate, plan, compile, reconcile.

A session starts from the rules that its switches already hold, and leaves them in place when it ends. A switch that
goes away keeps its last rules, and the others carry on.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from chains.abilities import Ability, Fit, why_closed
from chains.admission import State
from chains.decisions import Decision
from chains.model import Chain, Port, Span, Topology
from chains.plan import ChainPlan, Gate, Plan, Service
from chains.planner import Cause
from chains.signature import Signature
from chains.strategy import Strategy
from orchestrator.attachment import Attachment
from orchestrator.changeovers import Changeovers
from orchestrator.errors import NotConfirmed
from orchestrator.lineup import Lineup, adopt_lineup
from orchestrator.measurer import Measurer
from orchestrator.member import Member
from orchestrator.memory import Memory
from orchestrator.mover import Mover
from orchestrator.pool import Pool
from orchestrator.ports import Ports
from orchestrator.routes import Routes
from orchestrator.sensor import Sensor
from orchestrator.sflow.lookout import Lookout
from orchestrator.succession import Succession
from orchestrator.tables import Tables


class Session:
    def __init__(
        self, topology: Topology, attachments: Mapping[str, Attachment], memory: Memory, on_tick: Callable[[bool], None]
    ) -> None:
        """`attachments` has every switch that has connected. `on_tick` is told whether a reader should look at once."""
        self._connected, self._memory, self._on_tick = attachments, memory, on_tick
        self._loop = asyncio.get_running_loop()
        self.attachments = own = {name: attachments[name] for name in topology.switches if name in attachments}
        self.ports = Ports(topology.ports, {name: each.switch for name, each in own.items()}, memory.identity)
        self.lineup, adopted = adopt_lineup(topology, own, self.ports, memory, self._loop.time())
        self.strategy, self.routes = Strategy(topology, {}), Routes(self.ports, self._loop.time())
        self.tables = Tables(own, self.ports, memory.blocks)
        self.measurer = Measurer(self.ports, self.strategy)
        self.sensor = Sensor(self.ports, self.measurer, takes_vlans=any(each.takes_vlans for each in adopted.values()))
        self.changeovers = Changeovers(self.ports, self.tables, self._apply, adopted)
        self._mover = Mover(
            self._migrate, lambda: self._held(list(filter(self.ports.present, self.attachments))), self.sensor.beat
        )
        self.plan, self.fits = Plan({}, {}), dict[str, Fit]()
        self.opening, self._ended, self._listening = True, False, False
        self._served: set[str] = set()
        self._unsampled: str | None = None
        self._follow(self.lineup)
        for name, held in adopted.items():
            if entrance := own.get(topology.chains[name].outside.switch):
                classes = [(plan, entrance.meters.adopt((name, plan.signature), meter)) for plan, meter in held.classes]
                self.strategy.resume(name, classes, self._loop.time())
        self._replan_by_ports()
        self.task = self._loop.create_task(self.sensor.run(self._tick))

    @property
    def pools(self) -> Mapping[str, Pool]:
        return self.lineup.pools

    @property
    def topology(self) -> Topology:
        return self.lineup.topology

    def end(self) -> None:
        """Leave the switches as they are."""
        self._ended = True
        self.task.cancel()
        self.changeovers.end()
        self._mover.end()

    def try_out(self, topology: Topology) -> Succession:
        """Start to probe what a new config asks of the members. `take` or `end_trial` ends that."""
        succession = Succession(self.lineup, topology, self.ports, self._memory, self.is_open)
        if succession.candidates:
            self._follow(self.lineup, list(succession.candidates.values()))
            self._check_ports()
        return succession

    def end_trial(self) -> None:
        if self._candidates and not self._ended:
            self._follow(self.lineup)
            self.replan(force=True)

    def take(self, lineup: Lineup) -> None:
        """Go over to another config. The rules that packets inside the members still need stay until `let_go`."""
        before, roles = self.tables.steering(), self._roles()
        self._follow(lineup)
        reassigned = [port for port, role in self._roles().items() if roles.get(port, role) != role]
        if (reassigned or not lineup.legible) and (away := [name for name in before if not self.ports.present(name)]):
            # What such a switch sends by its old rules would be misread, so it is cut off until it is back.
            self._follow(lineup.without_trust_in(away, self.ports))
        self._replan_by_ports()
        self.tables.linger(before if lineup.legible else {}, reassigned)
        if self.lineup is not lineup:
            self.tables.cut_tunnels()
        self.tables.install()

    def let_go(self) -> None:
        self.tables.let_go()
        self.tables.install()

    def _follow(self, lineup: Lineup, candidates: Sequence[Member] = ()) -> None:
        self.lineup, self._candidates, topology = lineup, candidates, lineup.topology
        self.attachments = own = {name: self._connected[name] for name in topology.switches if name in self._connected}
        self._governors = {name: self._memory.governors[name] for name in topology.chains}
        self._served &= lineup.pools.keys()
        self._on_trial = {port for each in candidates for port in each.instance.ports}.difference(topology.ports)
        self.ports.configure([*topology.ports, *self._on_trial], {name: each.switch for name, each in own.items()})
        self.tables.attach(own)
        for name, each in own.items():
            each.switch.on_frame, each.switch.on_ports_changed = (
                partial(self._frame_returned, name),
                self._ports_changed,
            )
            each.reconciler.on_refusal = partial(self._tick, force=True)
        self.fits = {name: self._fit(chain) for name, chain in topology.chains.items()}
        for name, pool in lineup.pools.items():
            users = {each.name: topology.switches_of(each) for each in topology.chains_through(name)}
            divisible = all(Ability.ADDRESS_MASKS not in self.fits[each].lacking for each in users)
            pool.take_charge(users, divisible=divisible)
        self.lookout = Lookout(lineup, self._mover.begin)
        self.strategy.configure(topology, self._governors)
        self.sensor.watch(lineup, own, candidates)
        self.changeovers.follow(lineup)

    def _fit(self, chain: Chain) -> Fit:
        own = [self.attachments[name] for name in self.topology.switches_of(chain) if name in self.attachments]
        causes = (why_closed(self.topology, chain, each.name, each.lacking) for each in own)
        return Fit(frozenset().union(*(each.lacking for each in own)), closed=next(filter(None, causes), None))

    def _roles(self) -> dict[Port, object]:
        """What is behind each port, by its number."""
        spans: list[tuple[object, Span]] = [(None, chain) for chain in self.topology.chains.values()]
        spans += [(each.function.name, each.instance) for each in self.lineup.members]
        ends = ((self.ports.locate(port), (name, side)) for name, span in spans for side, port in enumerate(span.ports))
        links = ((self.ports.locate(near), self.ports.locate(far)) for near, far in self.topology.far_ends.items())
        return {port: role for port, role in (*ends, *links) if port}

    def replan(self, *, force: bool = False) -> bool:
        """Bring the switches into line with governors, members and links, and tell whether the plan changed."""
        if self._ended:
            return False
        self.routes.replan(self.lineup, self.attachments, self.tables.held_tunnels, self._loop.time())
        pools = {name: pool.replan(self._loop.time()) for name, pool in self.pools.items()}
        chain_plans = {name: self._chain_plan(chain) for name, chain in self.topology.chains.items()}
        meters = self._meters(chain_plans)
        plan = Plan(
            chain_plans, pools, self.sensor.sees_stacked_tags, meters, self.routes.transit, self.changeovers.marks
        )
        listening = any(each.admission.state is State.FAILED for each in self.lineup.cables.values())
        if plan == self.plan and listening == self._listening and not force:
            self._migrate()
            return False
        self.measurer.follow(plan)
        self._record_pools()
        self.strategy.held_fragments = [name for name, each in plan.chains.items() if each.hold_fragments]
        self.opening = _openness(plan) != _openness(self.plan) or (self.opening and not self._settled)
        self.plan, self._listening = plan, listening
        self._memory.keep(plan)
        self.tables.compile(self.topology, plan, self._on_trial, listening=listening)
        for switch, rules in self.tables.excess():
            users = [name for name, each in self.topology.chains.items() if switch in self.topology.switches_of(each)]
            if rules and self.strategy.make_room(users, rules):
                return self.replan(force=True)
        self.tables.migrations = self.lineup.migrations()
        self.tables.install(urgent=self.routes.lost_a_link)
        return True

    def _migrate(self) -> None:
        if not self._ended and (migrations := self.lineup.migrations()) != self.tables.migrations:
            self.tables.migrations = migrations
            self.tables.install()

    async def confirmed(self, switches: Collection[str]) -> None:
        """Return once those of the switches that are connected hold the plan."""
        self.replan()
        await self.changeovers.done(switches, lambda name: self._governors[name].order, self.fits)
        await self._apply([name for name in switches if self.ports.present(name)])

    async def _apply(self, switches: Collection[str]) -> None:
        self.replan()
        if away := next((name for name in switches if not self.ports.present(name)), None):
            raise NotConfirmed(f"switch {away} is not connected")
        await self._held(switches)

    async def _held(self, switches: Collection[str]) -> None:
        await asyncio.gather(*(self.attachments[name].reconciler.confirmed() for name in switches))

    @property
    def _settled(self) -> bool:
        return all(each.reconciler.settled or each.away for each in self.attachments.values())

    def is_open(self, name: str) -> bool:
        chain = self.topology.chains[name]
        served = all(self.pools[each].plan.service is not Service.BLOCK for each in chain.functions)
        return served and self.routes.connects(chain) and not self.fits[name].closed

    def needed_switches(self, chain: Chain) -> Collection[str]:
        pools = (self.pools[name] for name in chain.functions)
        spans = [chain, *(pool.members[name].instance for pool in pools for name in pool.shares or pool.members)]
        return dict.fromkeys(port.switch for span in spans for port in span.ports)

    def _chain_plan(self, chain: Chain) -> ChainPlan:
        labels, governor, fit = self.lineup.labels[chain.name], self._governors[chain.name], self.fits[chain.name]
        # Suricata puts together only fragments with one VLAN id, whatever it is told about flows.
        hold = (labels.id_count > 1 and not chain.by_port) or bool(self.lineup.reassemblers(chain))
        fixed = hold and Ability.FRAGMENTS in fit.lacking
        entrance = self.attachments.get(chain.outside.switch)
        if (now := (bool(entrance and entrance.meters.count), fixed)) != (fit.has_meters, fit.fixed):
            fit = self.fits[chain.name] = replace(fit, has_meters=now[0], fixed=now[1])
        self.strategy.books[chain.name].fit = fit
        order, gate = chain.functions if fixed else governor.order, Gate.OPEN
        if chain.by_port:
            order, gate = self.changeovers.steer(governor, order, self.routes.transit, fit)
        if fit.closed or not self.routes.connects(chain):
            gate = Gate.EMPTYING if fit.closed or gate is Gate.EMPTYING else Gate.CLOSED
        return ChainPlan(order, labels, hold and not chain.by_port, self.strategy.class_plans(chain.name), gate)

    def _meters(self, chain_plans: Mapping[str, ChainPlan]) -> dict[tuple[str, Signature], int]:
        limits_pps: dict[str, dict[tuple[str, Signature], float]] = {}
        for name, book in self.strategy.books.items():
            for each in book.classes if chain_plans[name].classes else ():
                if each.limit_pps:
                    limits_pps.setdefault(book.chain.outside.switch, {})[name, each.signature] = each.limit_pps
        numbers: dict[tuple[str, Signature], int] = {}
        for name, attachment in self.attachments.items():
            numbers |= attachment.meters.want(limits_pps.get(name, {}))
            if attachment.meters.pending:
                attachment.reconciler.wake()
        return numbers

    def _record_pools(self) -> None:
        """A pool's first opening is no decision."""
        for name, pool in self.pools.items():
            if name in self._served and (change := pool.change_since(self.plan.pools[name])):
                for chain in self.topology.chains_through(name):
                    loads_pps = {each: round(self.pools[each].observation.offered_pps) for each in chain.functions}
                    self._governors[chain.name].journal.add(
                        Decision(self._loop.time(), Cause.POOL, *change, None, loads_pps)
                    )
            if pool.plan.service is not Service.BLOCK:
                self._served.add(name)

    def _tick(self, *, force: bool = False, changed: bool = False) -> None:
        if not self._ended:
            replanned = changed or self.replan(force=force)
            self.tables.tidy(self._loop.time())
            if self._unsampled != self.measurer.samples_stopped:
                self._unsampled = self.measurer.samples_stopped
                change = f"sFlow from switch {self._unsampled} has stopped" if self._unsampled else "sFlow has resumed"
                self._memory.history.note("switch", change, level=logging.WARNING if self._unsampled else logging.INFO)
            self._on_tick(self.lineup.report(self._memory.history) or replanned)

    def _frame_returned(self, switch: str, number: int, frame: bytes, now_s: float) -> None:
        if not self._ended and self.sensor.frame_returned(Port(switch, number), frame, now_s):
            self._tick()

    def _ports_changed(self) -> None:
        before = self.ports.by_number, self.ports.owned, self.ports.findings
        self.ports.refresh()
        if before != (self.ports.by_number, self.ports.owned, self.ports.findings):
            self._check_ports()

    def _check_ports(self) -> None:
        self._replan_by_ports()
        self._tick(changed=True)

    def _replan_by_ports(self) -> None:
        for each in (*self.lineup.probed, *self._candidates):
            each.check_ports()
        self.replan(force=True)


def _openness(plan: Plan) -> object:
    services = {name: pool.service for name, pool in plan.pools.items()}
    return services, plan.sees_stacked_tags, plan.transit.paths.keys()
