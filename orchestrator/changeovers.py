"""A fabric's chains that are steered by port: the order that each one's rules have, and the way to the next."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from itertools import permutations

from chains.abilities import Ability, Fit
from chains.adoption import Adopted
from chains.governor import Governor
from chains.model import Chain, Order, Port
from chains.plan import Gate
from chains.transit import Transit
from orchestrator.changeover import Changeover, Parts
from orchestrator.errors import NotConfirmed
from orchestrator.lineup import Lineup
from orchestrator.ports import Ports
from orchestrator.tables import Tables

# Until it has been measured.
USUAL_GAP_S = 0.05


class Changeovers:
    def __init__(
        self,
        ports: Ports,
        tables: Tables,
        apply: Callable[[Collection[str]], Awaitable[None]],
        adopted: Mapping[str, Adopted],
    ) -> None:
        self._ports, self._tables, self._apply = ports, tables, apply
        self._adopted: Mapping[str, Order | None] = {name: each.order for name, each in adopted.items()}
        self._used = {name for name, each in adopted.items() if each.trusted}
        self._chains: dict[str, Changeover] = {}
        self._transit = Transit()

    def follow(self, lineup: Lineup) -> None:
        self._lineup, former, self._chains = lineup, self._chains, {}
        for name, chain in ((name, each) for name, each in lineup.topology.chains.items() if each.by_port):
            was = former.get(name)
            if (
                was
                and (was.chain.ports, set(was.chain.functions)) == (chain.ports, set(chain.functions))
                and lineup.legible
            ):
                self._chains[name], was.chain = former.pop(name), chain
            else:
                parts, apply = partial(self._parts, name), partial(self._apply_to, name)
                self._chains[name] = Changeover(
                    chain, self._adopted.get(name), self._ports, parts, apply, self._tables.cut_tunnels
                )
        self._adopted = {}
        _cancel(former)

    def end(self) -> None:
        _cancel(self._chains)

    @property
    def marks(self) -> dict[Port, int]:
        return {port: mark for each in self._chains.values() for port, mark in each.marks.items()}

    def gap_s(self, name: str) -> float | None:
        return self._chains[name].gap_s if name in self._chains else None

    def obstacle(self, name: str) -> str | None:
        changeover = self._chains.get(name)
        stuck = changeover and changeover.gate is not Gate.OPEN and not (changeover.task and changeover.order)
        return "it is closed until its members are empty" if stuck else None

    def steer(self, governor: Governor, wanted: Order, transit: Transit, fit: Fit) -> tuple[Order, Gate]:
        """What the chain's rules are to say now."""
        self._transit, chain = transit, governor.chain
        changeover, pools = self._chains[chain.name], self._lineup.pools
        governor.gap_s = USUAL_GAP_S + sum(pools[name].observation.delay_s for name in chain.functions)
        if changeover.is_due(wanted) and all(map(self._ports.present, self._switches(chain))):
            changeover.begin(wanted)
            if chain.name in self._used and Ability.FRAGMENTS not in fit.lacking:
                # A fragment that a member has held back would go on by an order that it did not come by.
                members = (each for name in self._lineup.reassemblers(chain) for each in pools[name].members.values())
                ports = (port for each in members for port in each.span.ports)
                self._tables.quarantine(port for port in ports if port.switch in self._ports.switches)
        if changeover.gate is Gate.OPEN and all(pools[name].plan.trusted for name in chain.functions):
            self._used.add(chain.name)
        return changeover.order or chain.functions, changeover.gate

    async def done(self, switches: Collection[str], wanted: Callable[[str], Order], fits: Mapping[str, Fit]) -> None:
        for name, each in list(self._chains.items()):
            if each.chain.outside.switch in switches:
                while each.task and not each.task.done():
                    await asyncio.wait([each.task])
                    await self._apply(())
                if self._chains.get(name) is each and each.order != wanted(name) and not fits[name].fixed:
                    raise NotConfirmed(f"chain {name} could not be emptied")

    def _switches(self, chain: Chain) -> list[str]:
        """One that has never connected holds no rule that is in use."""
        crossed = (port.switch for each in self._parts(chain.name).cables for port in each.span.ports)
        names = dict.fromkeys([*self._lineup.topology.switches_of(chain), *crossed])
        return [name for name in names if name in self._ports.switches]

    async def _apply_to(self, name: str) -> None:
        await self._apply(self._switches(self._lineup.topology.chains[name]))

    def _parts(self, name: str) -> Parts:
        lineup = self._lineup
        chain = lineup.topology.chains[name]
        members = (each for function in chain.functions for each in lineup.pools[function].members.values())
        pairs = permutations(lineup.topology.switches_of(chain), 2)
        paths = [self._transit.path(*pair, encrypted=chain.encrypted) or () for pair in pairs]
        crossed = {trunk.start for path in paths for trunk in path}
        cables = (each for link, each in lineup.cables.items() if not crossed.isdisjoint(link.ports))
        return Parts(
            [each for each in members if each.admission.trusted],
            [each for each in cables if each.admission.trusted],
            max(map(len, paths), default=0),
        )


def _cancel(changeovers: Mapping[str, Changeover]) -> None:
    for each in changeovers.values():
        if each.task:
            each.task.cancel()
