"""Keep one session running for each fabric that has a switch connected.

Whenever a switch connects, its fabric's session starts again from the rules that all of them hold.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from chains.model import Topology
from orchestrator.attachment import Attachment
from orchestrator.lineup import Lineup
from orchestrator.memory import Memory
from orchestrator.routes import LATECOMERS_S
from orchestrator.session import Session

log = logging.getLogger(__name__)

COMPANY_S, COMPANY_POLL_S = 1.0, 0.005


class Fabrics:
    def __init__(self, topology: Topology, memory: Memory, on_tick: Callable[[bool], None]) -> None:
        self._topology, self._memory, self._on_tick = topology, memory, on_tick
        self.attachments: dict[str, Attachment] = {}
        """One that has gone stays while its fabric has a session, as the record of what it holds."""
        self.sessions: dict[str, Session] = {}
        """By the name of any of its switches."""
        self.held_off: dict[str, str] = {}
        """Switches that are connected and another daemon's, each with the words for that."""
        self.arriving: set[str] = set()
        """Switches that have connected, and are being read."""
        self.stopping = False
        self._vigils: dict[str, asyncio.Task[None]] = {}

    def __iter__(self) -> Iterator[Session]:
        return iter(dict.fromkeys(self.sessions.values()))

    async def await_company(self, switch: str) -> None:
        """Switches that connect together are attached together, so that their session starts once."""
        self.arriving.discard(switch)
        for _ in range(round(COMPANY_S / COMPANY_POLL_S)):
            if switch not in self._topology.switches or self.arriving.isdisjoint(
                self._topology.fabric_of(switch).switches
            ):
                return
            await asyncio.sleep(COMPANY_POLL_S)

    def attach(self, attachment: Attachment) -> None:
        self.attachments[attachment.name] = attachment
        if vigil := self._vigils.pop(attachment.name, None):
            vigil.cancel()
        if session := self.sessions.get(attachment.name):
            self._end(session)
        if len(self._topology.fabric_of(attachment.name).switches) > 1:
            asyncio.get_running_loop().call_later(2 * COMPANY_POLL_S, self.arrange)
        else:
            self.arrange()

    def let_go(self, cause: str) -> None:
        for each in self.attachments.values():
            each.switch.connection.close(cause)
        self.arrange()

    def successors(self, topology: Topology) -> dict[Session, Topology]:
        """The sessions that can go on under a new config, each with its fabric there."""
        kept = {name for name, each in topology.switches.items() if self._topology.switches.get(name) == each}
        pairs = [
            (session, fabric)
            for session in self
            for fabric in topology.fabrics
            if session.topology.chains and kept & session.topology.switches.keys() & fabric.switches.keys()
            if fabric.chains or fabric.switches.keys() >= session.topology.switches.keys()
        ]
        return {
            session: fabric
            for session, fabric in pairs
            if sum(other is session or part is fabric for other, part in pairs) == 1
            and kept >= session.topology.switches.keys() & fabric.switches.keys()
        }

    def switch_to(self, topology: Topology, lineups: Mapping[Session, Lineup]) -> None:
        """Other sessions start again, and a switch whose name or dpid has changed has to connect again."""
        for name in [name for name in self.attachments if topology.switches.get(name) != self._topology.switches[name]]:
            self.attachments.pop(name).switch.connection.close("the config has changed under it")
        self._topology, running = topology, list(self)
        self.sessions.clear()
        for session in running:
            if session in lineups:
                self.sessions |= dict.fromkeys(lineups[session].topology.switches, session)
            else:
                session.end()
        for session in self:
            session.take(lineups[session])
        self.arrange()

    def arrange(self) -> None:
        for fabric in self._topology.fabrics:
            own = [self.attachments[name] for name in fabric.switches if name in self.attachments]
            session = self.sessions.get(next(iter(fabric.switches)))
            if all(each.away for each in own) or self.stopping:
                if session:
                    self._end(session)
                for each in own:
                    del self.attachments[each.name]
            elif not session and any(self._awaited(fabric)):
                for each in own:
                    each.switch.on_ports_changed = self.arrange
                for name in set(self._awaited(fabric)).difference(self._vigils):
                    self._vigils[name] = asyncio.create_task(self._watch_for(name))
            elif not session:
                session = Session(fabric, self.attachments, self._memory, self._on_tick)
                self.sessions |= dict.fromkeys(fabric.switches, session)
                session.task.add_done_callback(partial(self._ended, session))
        self._on_tick(True)

    def missing(self, switches: Iterable[str]) -> list[str]:
        """Those of them that are not connected, and those that their fabrics are waiting for."""
        names = dict.fromkeys(switches)
        away = [name for name in names if name not in self.attachments or self.attachments[name].away]
        idle = (self._topology.fabric_of(name) for name in names if name not in self.sessions and name not in away)
        return list(dict.fromkeys([*away, *(name for fabric in idle for name in [*self._awaited(fabric)] or names)]))

    def _awaited(self, fabric: Topology) -> Iterator[str]:
        """Switches that traffic is being sent to, and whose rules are not known. No rule is touched until they are."""
        for name in fabric.switches:
            given_up = name in self._vigils and self._vigils[name].done()
            if name not in self.attachments and not given_up and self._traffic(name)[0] is not None:
                yield name

    def _traffic(self, switch: str) -> tuple[int | None, int]:
        """The packets that its neighbours' rules have sent to it, if any rule does, and have taken from it."""
        sent, taken = [], 0
        for near, far in self._topology.far_ends.items():
            if far.switch == switch and (own := self.attachments.get(near.switch)):
                ports = own.switch.ports.items()
                numbers = [number for number, port in ports if near.id in (number, port.name) and port.up]
                for rule, packets in own.reconciler.installed.items():
                    sent += [packets] if rule.ours and rule.output in numbers else []
                    taken += packets if rule.carries_on and rule.in_port in numbers else 0
        return sum(sent) if sent else None, taken

    async def _watch_for(self, switch: str) -> None:
        """Until it connects, or shows that it is dead by swallowing all that it is sent."""
        before = self._traffic(switch)
        while True:
            await asyncio.sleep(LATECOMERS_S)
            before, (sent, taken) = (now := self._traffic(switch)), before
            if now[0] is None or (now[0] != sent and now[1] == taken):
                asyncio.get_running_loop().call_soon(self.arrange)
                return

    def _end(self, session: Session) -> None:
        session.end()
        for name in session.topology.switches:
            del self.sessions[name]

    def _ended(self, session: Session, task: "asyncio.Task[None]") -> None:
        if not task.cancelled():
            log.error("dropping the connections of %s", ", ".join(session.attachments), exc_info=task.exception())
            for each in session.attachments.values():
                each.switch.connection.close("the daemon met a fault of its own")
