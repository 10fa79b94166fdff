"""Own all mutable state, on one loop. Other threads send it commands and read its snapshots."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from math import inf

from chains.governor import Governor
from chains.model import Direction, Headers, Order, Topology
from chains.orders import objection
from orchestrator.blocks import Blocks
from orchestrator.causes import why_not_moved_onto
from orchestrator.config.schema import SFlow
from orchestrator.errors import NotConfirmed, OrderNotPermitted, Refused
from orchestrator.memory import Memory
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch
from orchestrator.pool import Pool
from orchestrator.report import Report
from orchestrator.session import Session
from orchestrator.sflow.collector import Collector
from orchestrator.snapshot import take_status
from orchestrator.status import BlockStatus, ChainStatus, MemberStatus
from orchestrator.store import Store
from orchestrator.witness import Witness, dropped_headers, dropping_matches

log = logging.getLogger(__name__)

# Loads in a snapshot are at most this old. Changes of order or state are published at once.
STATUS_S = 0.15

CONFIRM_TIMEOUT_S = 5.0

# Longer than any member's queue. If an instance is not empty by then, the answer says so.
DRAIN_TIMEOUT_S = 8.0


class Controller:
    def __init__(self, topology: Topology, store: Store, sflow: SFlow | None) -> None:
        self.topology, self._store = topology, store
        self._loop = asyncio.get_running_loop()
        self._governors = {name: Governor(chain) for name, chain in topology.chains.items()}
        blocks = Blocks(topology, store, self._blocks_changed)
        self._memory = Memory(self._governors, blocks, store.drains() & topology.function_of.keys())
        self._claimed: set[str] = set()
        self._sessions: dict[str, Session] = {}
        self.collector = Collector(sflow.allow, self._sessions) if sflow else None
        self._logged = dict.fromkeys(topology.chains, -inf)
        self._published_s = -inf
        for name, order in store.pins().items():
            if name in topology.chains and objection(topology.chains[name], order) is None:
                self._governors[name].pin(order, self._loop.time())
            else:
                log.warning("chain %r: the config no longer permits its pinned order, so the pin is removed", name)
                store.set_pin(name, None)
        self._publish(True)

    async def serve(self, switch: Switch) -> None:
        """Run a switch's chains for as long as it stays connected."""
        name = next((each.name for each in self.topology.switches.values() if each.dpid == switch.dpid), None)
        if name is None:
            raise NotConfirmed(f"no switch in the config has dpid {switch.dpid:#x}")
        if name in self._claimed:
            raise NotConfirmed(f"switch {name} is connected already")
        self._claimed.add(name)
        try:
            async with asyncio.timeout(CONFIRM_TIMEOUT_S):
                await switch.read_ports()
                installed = await switch.read_rules()
                meters = await Meters.read(switch, installed)
            log.info("switch %s connected from %s, holding %d rules", name, switch.connection.host, len(installed))
            session = Session(self.topology, name, switch, installed, meters, self._memory, self._publish)
            self._sessions[name] = session
            await session.run()
        except NotConfirmed as error:
            log.warning("switch %s is lost, and keeps its last rules: %s", name, error)
        finally:
            self._claimed.remove(name)
            self._sessions.pop(name, None)
            self._publish(True)

    async def pin(self, name: str, order: Order) -> ChainStatus:
        governor = self._governors[name]
        if cause := objection(governor.chain, order):
            raise OrderNotPermitted(cause)
        self._connected(governor.chain.outside.switch)
        self._store.set_pin(name, order)
        governor.pin(order, self._loop.time())
        await self._confirmed([name])
        return self.status.chains[name]

    async def unpin(self, name: str) -> ChainStatus:
        self._store.set_pin(name, None)
        self._governors[name].unpin(self._loop.time())
        await self._confirmed([name])
        return self.status.chains[name]

    async def drain(self, name: str, *, force: bool) -> MemberStatus:
        function = self.topology.function_of[name]
        pool = self._connected(function.instances[0].outside.switch).pools[function.name]
        if pool.shares[name] or self._memory.drained >= pool.members.keys() - {name}:
            _require_relief(pool, name, force=force)
        self._memory.forced.discard(name)
        self._store.set_drain(name, True)
        self._memory.drained.add(name)
        await self._confirmed(chain.name for chain in self.topology.chains_through(function.name))
        ends_s = self._loop.time() + DRAIN_TIMEOUT_S
        while (status := self.status.members[name]).drained and not status.safe_to_stop and self._loop.time() < ends_s:
            await asyncio.sleep(STATUS_S / 3)
        return status

    async def resume(self, name: str, *, force: bool) -> MemberStatus:
        self._store.set_drain(name, False)
        self._memory.drained.discard(name)
        (self._memory.forced.add if force else self._memory.forced.discard)(name)
        await self._confirmed(
            chain.name for chain in self.topology.chains_through(self.topology.function_of[name].name)
        )
        return self.status.members[name]

    async def block(self, headers: Headers, chains: Sequence[str], lifetime_s: int, reason: str) -> BlockStatus:
        block = self._memory.blocks.add(headers, chains, lifetime_s, reason)
        await self._confirmed(chains, required=True)
        return BlockStatus.of(block)

    async def unblock(self, name: str) -> None:
        self._memory.blocks.remove(name)
        await self._confirmed(self.topology.chains)

    async def hear(self, name: str, report: Report) -> None:
        function, now_s = self.topology.function_of[name], self._loop.time()
        self._memory.blocks.respond(function, name, report.alerts)
        session, summary = self._sessions.get(function.instances[0].outside.switch), report.summary
        member = session.pools[function.name].members[name] if session else None
        if summary:
            witness = self._memory.witnesses.setdefault(name, Witness())
            witness.hear(summary, member.sent_pps(now_s - summary.interval_s, now_s) if member else 0.0, now_s)
            if member and witness.losing:
                member.press(Direction.INBOUND, now_s)
        if session and summary:
            headers, matches = dropped_headers(report), dropping_matches(summary)
            for chain in self.topology.chains_through(function.name):
                session.strategy.books[chain.name].hints.add(function.name, headers, matches, now_s)
        self._publish(False)

    def _connected(self, switch: str) -> Session:
        if switch not in self._sessions:
            raise NotConfirmed(f"switch {switch} is not connected; nothing was changed")
        return self._sessions[switch]

    async def _confirmed(self, chains: Iterable[str], *, required: bool = False) -> None:
        """Wait for the chains' switches. One that is away is an error only if it is `required`."""
        switches = dict.fromkeys(self.topology.chains[name].outside.switch for name in chains)
        try:
            for switch in switches:
                if session := self._sessions.get(switch):
                    session.replan()
                    await asyncio.wait_for(session.reconciler.confirmed(), CONFIRM_TIMEOUT_S)
                elif required:
                    raise NotConfirmed(f"switch {switch} is not connected")
        except (TimeoutError, NotConfirmed) as error:
            cause = str(error) or f"switch {switch} did not answer"
            raise NotConfirmed(f"{cause}; the change is kept, and will be applied as soon as it can be") from None
        finally:
            self._publish(True)

    def _blocks_changed(self) -> None:
        for session in self._sessions.values():
            session.install()
        self._publish(not self._sessions)

    def _publish(self, changed: bool) -> None:
        now_s = self._loop.time()
        if changed or now_s - self._published_s >= STATUS_S:
            self._published_s = now_s
            self.status = take_status(self.topology, self._memory, self._sessions, self.collector, now_s, time.time())
            self._log_decisions()

    def _log_decisions(self) -> None:
        for name, governor in self._governors.items():
            for decision in governor.journal.decisions:
                if decision.time_s > self._logged[name]:
                    gain = f"; expected gain {decision.expected_gain:.0%}" if decision.expected_gain else ""
                    log.info("chain %s: %s: %s%s", name, decision.change, decision.seen, gain)
            if governor.journal.decisions:
                self._logged[name] = governor.journal.decisions[-1].time_s


def _require_relief(pool: Pool, name: str, *, force: bool) -> None:
    others = [pool.members[each] for each in pool.usable if each != name]
    if not others:
        raise Refused(f"{name} is the last instance of {pool.function.name} that could serve; nothing was changed")
    if not force and not any(each.tracker.takes_live_traffic for each in others):
        cause = why_not_moved_onto(others[0].tracker.tracking, pool.function)
        raise Refused(f"open connections would break on {others[0].instance.name}: {cause}. Use force to drain anyway")
