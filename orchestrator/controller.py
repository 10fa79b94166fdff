"""Own all mutable state, on one loop. Other threads send it commands and read its snapshots."""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from math import inf

from chains.model import Direction, Topology
from orchestrator import clock
from orchestrator.attachment import Attachment
from orchestrator.blocks import Blocks
from orchestrator.charge import Rival, identity_of, take_charge
from orchestrator.config import Config
from orchestrator.errors import NotConfirmed, RechainError
from orchestrator.fabrics import Fabrics
from orchestrator.health import Health
from orchestrator.history import History
from orchestrator.memory import Memory
from orchestrator.openflow.switch import Switch
from orchestrator.pins import Pins
from orchestrator.report import Report
from orchestrator.session import Session
from orchestrator.sflow.collector import Collector
from orchestrator.snapshot import take_status
from orchestrator.standby.cluster import Cluster
from orchestrator.status import DaemonStatus
from orchestrator.store import Store
from orchestrator.tokens import Tokens
from orchestrator.witness import Witness, dropped_headers, dropping_matches

log = logging.getLogger(__name__)

# Loads in a snapshot are this old, or this many times as old as a snapshot takes to make. Changes come sooner.
STATUS_S = 0.19
STATUS_COST, CHANGE_COST = 50, 8

CONFIRM_TIMEOUT_S = 5.0

# The loop's lag is sampled this often, and the worst of this many samples is shown: enough for a scrape to catch it.
PULSE_S = 0.2
LAGS_KEPT = 75


class Controller:
    def __init__(self, config: Config, store: Store, history: History) -> None:
        self.config, self.history = config, history
        self._loop = asyncio.get_running_loop()
        self.cluster = Cluster(config, store, history) if config.standby else None
        self.tokens = Tokens(store)
        self._claimed: set[int] = set()
        self._rivals: defaultdict[str, Rival] = defaultdict(Rival)
        blocks = Blocks(self.topology, store, history, self._blocks_changed)
        self.memory = Memory(store, history, blocks, identity_of(config))
        self.pins = Pins(self.memory, self._replan)
        self.fabrics = Fabrics(self.topology, self.memory, self._ticked)
        self.health = Health(self.memory, self.pins)
        self._restore()
        self.collector = Collector(config.sflow.allow, self.fabrics) if config.sflow else None
        self.reloads: Counter[str] = Counter(applied=0, refused=0)
        self.reload_problem: str | None = None
        self._lags_s: deque[float] = deque([0.0], maxlen=LAGS_KEPT)
        self._published_s = -inf
        self.publish()
        if self.cluster:
            self.cluster.on_change = self._cluster_changed
            self.cluster.start()

    @property
    def topology(self) -> Topology:
        return self.config.topology

    async def pulse(self, on_beat: Callable[[], None]) -> None:
        """Run for as long as the loop turns, with or without a switch."""
        while True:
            due_s = self._loop.time() + PULSE_S
            await asyncio.sleep(PULSE_S)
            self._lags_s.append(self._loop.time() - due_s)
            self.health.check(self._loop.time())
            if self.cluster:
                self.cluster.pulse(len(self._claimed))
            self._ticked(False)
            on_beat()

    async def serve(self, switch: Switch) -> None:
        """Run a switch's chains for as long as it stays connected."""
        name = self._name_of(switch)
        if switch.dpid in self._claimed:
            raise NotConfirmed(f"switch {name} is connected already")
        self._claimed.add(switch.dpid)
        self.fabrics.arriving.add(name)
        try:
            await take_charge(
                switch, self.memory.identity, self.cluster, self._rivals[name], lambda: self._hold_off(name)
            )
            self.fabrics.held_off.pop(name, None)
            async with asyncio.timeout(CONFIRM_TIMEOUT_S):
                attachment = await Attachment.read(name, switch, self.memory.store, self.history)
            await self.fabrics.await_company(name)
            if self._name_of(switch) != name or self.standing_by:
                raise NotConfirmed("the config has changed under it")
            held = f"holding {len(attachment.reconciler.installed)} rules"
            change = f"switch {name} connected from {switch.connection.host}, {held}"
            self.history.note("switch", change, "; ".join(attachment.limits))
            self.fabrics.attach(attachment)
            await attachment.run()
        except (NotConfirmed, TimeoutError) as error:
            cause = str(error) or "it does not answer"
            self.history.note(
                "switch", f"switch {name} is lost, and keeps its last rules", cause, level=logging.WARNING
            )
        finally:
            self._claimed.remove(switch.dpid)
            self.fabrics.arriving.discard(name)
            self.fabrics.held_off.pop(name, None)
            if (own := self.fabrics.attachments.get(name)) and own.switch is switch:
                switch.connection.close("the daemon is done with it")
            self.fabrics.arrange()

    async def hear(self, name: str, report: Report) -> None:
        if (function := self.topology.function_of.get(name)) is None:
            return
        now_s, summary = self._loop.time(), report.summary
        self.memory.blocks.respond(function, name, report.alerts)
        session = self.fabrics.sessions.get(function.instances[0].outside.switch)
        member = session.pools[function.name].members[name] if session and function.name in session.pools else None
        if summary:
            witness = self.memory.witnesses.setdefault(name, Witness())
            witness.hear(summary, member.sent_pps(now_s - summary.interval_s, now_s) if member else 0.0, now_s)
            if member and witness.losing:
                member.press(Direction.INBOUND, now_s)
        if session and summary:
            headers, matches = dropped_headers(report), dropping_matches(summary)
            for chain in self.topology.chains_through(function.name):
                session.strategy.books[chain.name].hints.add(function.name, headers, matches, now_s)

    def connected(self, switches: Sequence[str]) -> Session:
        """The session of switches that belong to one fabric."""
        session = self.fabrics.sessions.get(switches[0])
        if away := self.fabrics.missing(switches):
            raise NotConfirmed(f"switch {away[0]} is not connected; nothing was changed")
        assert session, "only a missing switch keeps a session from starting"
        return session

    async def confirmed(self, switches: Iterable[str], *, required: bool = False) -> None:
        """Wait until they hold the plan. One that is away is an error only if it is `required`."""
        names = list(dict.fromkeys(switches))
        try:
            async with asyncio.timeout(CONFIRM_TIMEOUT_S):
                for session in self.fabrics:
                    if own := [name for name in names if name in session.topology.switches]:
                        await session.confirmed(own)
            if required and (away := self.fabrics.missing(names)):
                raise NotConfirmed(f"switch {away[0]} is not connected")
        except TimeoutError:
            late = (name for name, each in self.fabrics.attachments.items() if not each.reconciler.settled)
            raise NotConfirmed(f"switch {next(late, names[0])} did not answer") from None
        finally:
            self.publish()

    def _ticked(self, changed: bool) -> None:
        """However large the network, snapshots take a small share of the loop."""
        self._stale |= changed
        if self._loop.time() - self._published_s >= (
            CHANGE_COST * self._cost_s if self._stale else max(STATUS_S, STATUS_COST * self._cost_s)
        ):
            self.publish()

    def publish(self) -> None:
        now_s, began_s = self._loop.time(), time.thread_time()
        self._published_s, memory, cluster = now_s, self.memory, self.cluster
        learned = ((name, each.costs) for (name, instance), each in memory.capacities.items() if not instance)
        capacities_pps = {name: 1 / costs.pass_s for name, costs in learned if costs}
        for name, governor in memory.governors.items():
            self.history.take(name, governor.journal, capacities_pps, clock.now_s() - now_s)
        daemon = DaemonStatus(
            *(round(max(self._lags_s), 4), dict(self.reloads), self.reload_problem, self.history.lost),
            role="alone" if cluster is None else "leader" if cluster.leading else "standby",
            leader=(cluster.url if cluster.leading else cluster.leader_url) if cluster else None,
            problems=tuple(filter(None, [*self.health.problems, cluster.problem if cluster else None])),
        )
        self.status = take_status(self.topology, memory, self.fabrics, self.collector, daemon, now_s)
        self._stale, self._cost_s = False, time.thread_time() - began_s

    async def shared(self) -> None:
        """Wait until a standby would know of every change so far."""
        if self.cluster:
            await self.cluster.shared()

    @property
    def standing_by(self) -> bool:
        return self.cluster is not None and not self.cluster.leading

    def _restore(self) -> None:
        """Start from what the store holds."""
        self.memory.load()
        self.memory.blocks.load()
        self.pins.forget()
        self.pins.govern(self.topology)
        if not self.standing_by:
            self.pins.forget_the_impossible()
            self.memory.blocks.forget_orphans()
        self.tokens.provide_for(self.topology.function_of)

    def _cluster_changed(self, role_changed: bool) -> None:
        if role_changed:
            self.fabrics.let_go("this daemon no longer leads")
        if role_changed or self.standing_by:
            try:
                self._restore()
            except RechainError as error:
                log.error("%s", error)
        self.publish()

    def _hold_off(self, name: str) -> None:
        if name not in self.fabrics.held_off:
            words = self.fabrics.held_off[name] = "is run by another rechain, so this one leaves it alone"
            self.history.note("switch", f"switch {name} {words}", "stop one of them", level=logging.ERROR)

    def _name_of(self, switch: Switch) -> str:
        name = next((each.name for each in self.topology.switches.values() if each.dpid == switch.dpid), None)
        if name is None:
            raise NotConfirmed(f"no switch in the config has dpid {switch.dpid:#x}")
        return name

    def _replan(self) -> None:
        for session in self.fabrics:
            session.replan()
        self.publish()

    def _blocks_changed(self) -> None:
        for session in self.fabrics:
            session.tables.install()
