"""Load the config again, all or nothing. The old one is kept, or put back, unless the new is proved and confirmed."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from chains.admission import State
from chains.model import Topology
from chains.renames import Renames
from orchestrator.config import Config, load_config
from orchestrator.controller import Controller
from orchestrator.errors import NotConfirmed, NotPermitted, RechainError
from orchestrator.lineup import Lineup
from orchestrator.report import printable
from orchestrator.session import Session
from orchestrator.succession import Succession

# Longer than the admission of any member that is not overloaded.
TRIAL_S = 3.0
TRIAL_POLL_S = 0.02

# Rules that packets inside the members still need are kept this long, and twice the longest delay of any member.
LINGER_S = 0.3

Rehearsal = Callable[[Config], Callable[[], None]]
"""Raises `RechainError` if the rest of the daemon could not take the config, and else returns the way to make it."""


class Reloader:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._lock = controller, asyncio.Lock()
        self.rehearse: Rehearsal = lambda config: lambda: None

    async def on_signal(self) -> None:
        with suppress(RechainError):  # It is in the log.
            await self.reload("SIGHUP")

    async def reload(self, actor: str) -> list[str]:
        """What has changed, in words."""
        controller = self._controller
        async with self._lock:
            try:
                changes = await self._reload()
            except RechainError as error:
                controller.reloads["refused"] += 1
                controller.reload_problem = cause = printable(str(error).replace("\n", "; "))
                controller.history.note("reload", "the old config stays", cause, actor=actor, level=logging.ERROR)
                raise NotPermitted(f"the old config stays: {cause}") from None
            else:
                controller.reloads["applied"] += 1
                controller.reload_problem = None
                controller.history.note(
                    "reload", "the config is reloaded", "; ".join(changes) or "no chain changed", actor=actor
                )
                return changes
            finally:
                controller.publish()

    async def _reload(self) -> list[str]:
        controller, old = self._controller, self._controller.config
        new = await asyncio.to_thread(load_config, old.path)
        if fixed := list(_needing_a_restart(old, new)):
            raise RechainError(f"{' and '.join(fixed)} can change only with a restart")
        take_over = self.rehearse(new)
        successions = {each: each.try_out(part) for each, part in controller.fabrics.successors(new.topology).items()}
        renames = Renames.between(old.topology, new.topology)
        try:
            await self._prove(successions)
            if successions.keys() != controller.fabrics.successors(new.topology).keys():
                raise RechainError("a switch connected or left meanwhile; try again")
            controller.tokens.provide_for(old.topology.function_of.keys() | new.topology.function_of.keys())
            if not controller.standing_by:  # The leader's own reload sees to that.
                controller.memory.rename(renames)
        except BaseException:
            for session in successions:
                session.end_trial()
            raise
        lineups = {session: session.lineup for session in successions}
        were_open = [
            renames.chains.get(name, name) for each in lineups for name in each.topology.chains if each.is_open(name)
        ]
        self._switch_to(new, {session: each.lineup() for session, each in successions.items()})
        try:
            await controller.confirmed(new.topology.switches)
            await self._reopened(were_open)
        except RechainError:
            with suppress(RechainError):
                controller.memory.rename(Renames.between(new.topology, old.topology))
            self._switch_to(old, lineups)
            await self._let_go()
            raise
        changes = [*_changes(old.topology, new.topology), *self._settle(old.topology, take_over)]
        await self._let_go()
        return changes

    async def _prove(self, successions: Mapping[Session, Succession]) -> None:
        for _ in range(round(TRIAL_S / TRIAL_POLL_S)):
            if all(each.decided for each in successions.values()):
                break
            await asyncio.sleep(TRIAL_POLL_S)
        for session, succession in successions.items():
            if objections := list(succession.objections()):
                raise RechainError("; ".join(objections))
            for name, each in session.attachments.items() if succession.candidates else ():
                if each.reconciler.problem and not each.away:
                    raise RechainError(f"switch {name}: {each.reconciler.problem}")

    async def _reopened(self, chains: Sequence[str]) -> None:
        """A member on ports that were in use for something else can be proved only now, with its chain closed."""
        for left in reversed(range(round(TRIAL_S / TRIAL_POLL_S))):
            sessions = list(self._controller.fabrics)
            closed = [
                name for each in sessions for name in chains if name in each.topology.chains and not each.is_open(name)
            ]
            if not closed:
                return
            if not left or all(
                each.admission.state is not State.PROBING for one in sessions for each in one.lineup.probed
            ):
                self._controller.publish()
                raise RechainError(f"{closed[0]} closed: {self._controller.status.chains[closed[0]].cause}")
            await asyncio.sleep(TRIAL_POLL_S)

    def _switch_to(self, config: Config, lineups: Mapping[Session, Lineup]) -> None:
        """In one step, so that nothing sees half of each config."""
        controller = self._controller
        controller.config, controller.memory.blocks.topology = config, config.topology
        controller.pins.govern(config.topology)
        if controller.collector and config.sflow:
            controller.collector.allow(config.sflow.allow)
        controller.fabrics.switch_to(config.topology, lineups)
        controller.publish()

    async def _let_go(self) -> None:
        if waiting := [session for session in self._controller.fabrics if session.tables.lingers]:
            delays_s = (pool.observation.delay_s for session in waiting for pool in session.pools.values())
            await asyncio.sleep(LINGER_S + min(TRIAL_S, 2 * max(delays_s, default=0.0)))
            for session in waiting:
                session.let_go()
            with suppress(NotConfirmed):
                await self._controller.confirmed(name for session in waiting for name in session.attachments)

    def _settle(self, old: Topology, take_over: Callable[[], None]) -> Iterator[str]:
        """The new config stays, whatever goes wrong now. Yields what the operator should know."""
        controller, memory, new = self._controller, self._controller.memory, self._controller.topology
        for step in (take_over, lambda: controller.tokens.provide_for(new.function_of)):
            try:
                step()
            except RechainError as error:
                yield str(error)
        if controller.standing_by:
            return
        yield from (f"the pin of {name} is removed" for name in controller.pins.forget_the_impossible())
        yield from (f"block {name} is removed" for name in memory.blocks.forget_orphans())
        for name in old.function_of.keys() - new.function_of.keys():
            memory.witnesses.pop(name, None)
            memory.drained.discard(name)
            with suppress(RechainError):
                memory.store.set_fact("drains", name, None)


def _needing_a_restart(old: Config, new: Config) -> Iterator[str]:
    fixed: dict[str, Callable[[Config], object]] = {
        "openflow.listen": lambda config: config.openflow.listen,
        "sflow.listen": lambda config: config.sflow and config.sflow.listen,
        "api.listen": lambda config: config.api.listen,
        "whether there is api.tls": lambda config: config.api.tls is None,
        "standby": lambda config: config.standby,
        "state_dir": lambda config: config.state_dir,
    }
    return (key for key, read in fixed.items() if read(old) != read(new))


def _changes(old: Topology, new: Topology) -> Iterator[str]:
    def parts(topology: Topology) -> dict[str, object]:
        return {
            **{f"switch {name}": each for name, each in topology.switches.items()},
            **{f"chain {name}": each for name, each in topology.chains.items()},
            **{f"function {name}": each for name, each in topology.functions.items()},
            **{
                f"instance {each.name}": each for function in topology.functions.values() for each in function.instances
            },
            **{f"link {each.name}": each for each in topology.links},
            "the allowlist": topology.allowlist,
        }

    before, after = parts(old), parts(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name} is {'added' if name not in before else 'removed' if name not in after else 'changed'}"
