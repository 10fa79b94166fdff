"""What an operator can ask of the controller. Each is stored first, then carried out, and answered once confirmed."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from chains.model import Chain, Function, Headers, Mode, Order
from chains.orders import objection
from chains.signature import headers_words
from orchestrator.causes import why_fixed, why_not_moved_onto
from orchestrator.controller import Controller
from orchestrator.errors import NotConfirmed, NotFound, NotPermitted, Refused
from orchestrator.status import BlockStatus, ChainStatus, MemberStatus
from orchestrator.tokens import Holder, Role

# Longer than any member's queue. If an instance is not empty by then, the answer says so.
DRAIN_TIMEOUT_S = 8.0
DRAIN_POLL_S = 0.05

T = TypeVar("T")


@dataclass(frozen=True)
class Commands:
    controller: Controller
    actor: str

    async def pin(self, name: str, order: Order, lifetime_s: int | None) -> ChainStatus:
        chain = _still(self.controller.topology.chains, name)
        if cause := objection(chain, order):
            raise NotPermitted(cause)
        session = self.controller.connected(self._serving(chain))
        if session.fits[name].fixed and order != chain.functions:
            raise Refused(f"{name} must keep its configured order: {why_fixed(session.lineup.reassemblers(chain))}")
        self.controller.pins.pin(name, order, lifetime_s, self.actor)
        return await self._chain(name)

    async def unpin(self, name: str) -> ChainStatus:
        self.controller.pins.unpin(_still(self.controller.topology.chains, name).name, self.actor)
        return await self._chain(name)

    async def set_mode(self, name: str, mode: Mode) -> ChainStatus:
        self.controller.pins.set_mode(_still(self.controller.topology.chains, name).name, mode, self.actor)
        return await self._chain(name)

    async def drain(self, name: str, *, force: bool) -> MemberStatus:
        controller, memory = self.controller, self.controller.memory
        function = _still(controller.topology.function_of, name)
        pool = _still(
            controller.connected(
                [chain.outside.switch for chain in controller.topology.chains_through(function.name)]
                or [function.instances[0].outside.switch]
            ).pools,
            function.name,
        )
        if (pool.shares[name] or memory.drained >= pool.members.keys() - {name}) and set(pool.usable) <= {name}:
            raise Refused(f"{name} is the last instance of {function.name} that could serve; nothing was changed")
        for heir in () if force else pool.heirs(name):
            if not (tracker := pool.members[heir].tracker).takes_live_traffic:
                cause = why_not_moved_onto(tracker.tracking, function)
                raise Refused(f"open connections would break on {heir}: {cause}. Use force to drain anyway")
        await self._set_drain(function, name, drained=True, force=False)
        for _ in range(round(DRAIN_TIMEOUT_S / DRAIN_POLL_S)):
            if (status := _still(controller.status.members, name)).safe_to_stop or not status.drained:
                break
            await asyncio.sleep(DRAIN_POLL_S)
        return status

    async def resume(self, name: str, *, force: bool) -> MemberStatus:
        await self._set_drain(_still(self.controller.topology.function_of, name), name, drained=False, force=force)
        return _still(self.controller.status.members, name)

    async def block(self, headers: Headers, chains: Sequence[str], lifetime_s: int, reason: str) -> BlockStatus:
        switches = [port.switch for name in chains for port in _still(self.controller.topology.chains, name).ports]
        block = self.controller.memory.blocks.add(headers, chains, lifetime_s, reason)
        self._note("block", f"{headers_words(headers)} is blocked for {lifetime_s} s, as {block.id}", reason)
        await self._confirmed(switches, required=True)
        return BlockStatus.of(block)

    async def unblock(self, name: str) -> None:
        self.controller.memory.blocks.remove(name)
        self._note("block", f"block {name} is removed")
        await self._confirmed(self.controller.topology.switches)

    async def make_token(self, name: str, role: Role, instance: str | None) -> str:
        token = self.controller.tokens.make(name, role, instance)
        self._note("token", f"the {role} token {name} is made")
        await self.controller.shared()
        return token

    async def revoke(self, holder: Holder) -> None:
        self.controller.tokens.revoke(holder)
        self._note(
            "token", f"the token {holder.name} is revoked", f"a new one is in {holder.file}" if holder.file else ""
        )
        await self.controller.shared()

    async def _set_drain(self, function: Function, name: str, *, drained: bool, force: bool) -> None:
        memory = self.controller.memory
        memory.store.set_fact("drains", name, drained or None)
        (memory.drained.add if drained else memory.drained.discard)(name)
        (memory.forced.add if force else memory.forced.discard)(name)
        self._note("drain", f"{name} is {'drained' if drained else 'resumed'}")
        await self._confirmed(self.controller.topology.fabric_of(function.instances[0].outside.switch).switches)

    async def _chain(self, name: str) -> ChainStatus:
        topology = self.controller.topology
        await self._confirmed(topology.switches_of(topology.chains[name]))
        return _still(self.controller.status.chains, name)

    async def _confirmed(self, switches: Iterable[str], *, required: bool = False) -> None:
        try:
            await self.controller.confirmed(switches, required=required)
        except NotConfirmed as error:
            raise NotConfirmed(f"{error}; the change is kept, and will be applied as soon as it can be") from None
        await self.controller.shared()

    def _serving(self, chain: Chain) -> list[str]:
        """The switches of its edges, and of the instances that have its traffic."""
        session = self.controller.fabrics.sessions.get(chain.outside.switch)
        return list(session.needed_switches(chain)) if session else [port.switch for port in chain.ports]

    def _note(self, cause: str, change: str, seen: str = "") -> None:
        self.controller.history.note(cause, change, seen, actor=self.actor)


def _still(known: Mapping[str, T], name: str) -> T:
    if name not in known:
        raise NotFound(f"{name} has just been removed by a reload")
    return known[name]
