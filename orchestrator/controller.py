"""Own all mutable state, on one loop. Other threads send it commands and read its snapshots."""

import asyncio
import logging
import time
from math import inf

from chains.capacity import Capacity
from chains.governor import Governor
from chains.model import Order, Topology
from chains.orders import objection
from orchestrator.config.schema import SFlow
from orchestrator.errors import NotConfirmed, OrderNotPermitted
from orchestrator.meters import Meters
from orchestrator.openflow.switch import Switch
from orchestrator.session import Session
from orchestrator.sflow.collector import Collector
from orchestrator.status import ChainStatus, take_status
from orchestrator.store import Store

log = logging.getLogger(__name__)

# Loads in a snapshot are at most this old. Changes of order or state are published at once.
STATUS_S = 0.15

CONFIRM_TIMEOUT_S = 5.0


class Controller:
    def __init__(self, topology: Topology, store: Store, sflow: SFlow | None) -> None:
        self._topology, self._store = topology, store
        self._loop = asyncio.get_running_loop()
        self._governors = {name: Governor(chain) for name, chain in topology.chains.items()}
        self._capacities: dict[str, Capacity] = {}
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
        name = next((each.name for each in self._topology.switches.values() if each.dpid == switch.dpid), None)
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
            session = Session(
                self._topology, name, switch, installed, meters, self._governors, self._capacities, self._publish
            )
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
        switch = governor.chain.outside.switch
        if switch not in self._sessions:
            raise NotConfirmed(f"switch {switch} is not connected; nothing was changed")
        self._store.set_pin(name, order)
        governor.pin(order, self._loop.time())
        return await self._confirmed(name)

    async def unpin(self, name: str) -> ChainStatus:
        self._store.set_pin(name, None)
        self._governors[name].unpin(self._loop.time())
        return await self._confirmed(name)

    async def _confirmed(self, name: str) -> ChainStatus:
        switch = self._topology.chains[name].outside.switch
        try:
            if session := self._sessions.get(switch):
                session.replan()
                await asyncio.wait_for(session.reconciler.confirmed(), CONFIRM_TIMEOUT_S)
        except (TimeoutError, NotConfirmed) as error:
            cause = str(error) or f"switch {switch} did not answer"
            raise NotConfirmed(f"{cause}; the change is kept, and will be applied as soon as it can be") from None
        finally:
            self._publish(True)
        return self.status.chains[name]

    def _publish(self, changed: bool) -> None:
        now_s = self._loop.time()
        if changed or now_s - self._published_s >= STATUS_S:
            self._published_s = now_s
            self.status = take_status(
                self._topology, self._governors, self._sessions, self.collector, time.time() - now_s
            )
            self._log_decisions()

    def _log_decisions(self) -> None:
        for name, governor in self._governors.items():
            for decision in governor.journal.decisions:
                if decision.time_s > self._logged[name]:
                    gain = f"; expected gain {decision.expected_gain:.0%}" if decision.expected_gain else ""
                    log.info("chain %s: %s: %s%s", name, decision.change, decision.seen, gain)
            if governor.journal.decisions:
                self._logged[name] = governor.journal.decisions[-1].time_s
