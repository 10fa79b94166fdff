"""Which links a fabric's traffic takes now, and which members and edges that leaves out of reach."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from chains.abilities import Ability
from chains.admission import State
from chains.model import Chain, Direction, Link, Span
from chains.paths import Trunk, find_paths
from chains.transit import Held, Transit, plan_transit
from orchestrator.attachment import Attachment
from orchestrator.lineup import Lineup
from orchestrator.member import Reach
from orchestrator.ports import Ports

# A link that has faltered, or whose switch does not answer, is taken only where there is no other way.
DETOUR = 1000

# A pool's first deal waits this long for switches that have yet to connect. Open vSwitch calls every 8 s at most.
LATECOMERS_S = 10.0


class Routes:
    def __init__(self, ports: Ports, now_s: float) -> None:
        self._ports, self._stranded = ports, set[str]()
        self.transit = Transit()
        self.lost_a_link = False
        """By the last change."""
        self._started_s = now_s
        self._sound: set[Link] = set()
        self._standing: object = None

    def replan(
        self, lineup: Lineup, attachments: Mapping[str, Attachment], held: Callable[[], Held], now_s: float
    ) -> None:
        """Also tells each member whether traffic can get to it."""
        lengths, hoped, alive, sound = {}, [], [], set[Link]()
        deaf = {name for name, each in attachments.items() if each.away or self._ports.stalled(name)}
        for link, cable in lineup.cables.items():
            ends = [attachments.get(port.switch) for port in link.ports]
            if cable.admission.trusted and all(end and Ability.TAGS not in end.lacking for end in ends):
                sound |= set() if cable.shunned(now_s) else {link}
                lengths[link] = 1 if link in sound and deaf.isdisjoint(port.switch for port in link.ports) else DETOUR
            expected = now_s - self._started_s < LATECOMERS_S
            if cable.admission.state is State.PROBING and all(not end.away if end else expected for end in ends):
                hoped.append(link)
            if not cable.admission.dead:
                alive.append(link)
        self.lost_a_link, self._sound = not self._sound <= sound, sound
        if (standing := (id(lineup), lengths, hoped, alive)) == self._standing:
            return
        self._standing, self._lineup = standing, lineup
        paths = dict(find_paths(lineup.topology, lengths))
        usable = {Trunk.of(link, way): link for link in lengths for way in Direction}
        for key, path in paths.items():
            # A switch that does not answer cannot be given the rules of a new path, and has those of the old.
            if any(port.switch in deaf for trunk in path for port in trunk) and (old := self.transit.paths.get(key)):
                paths[key] = (
                    old if all(trunk in usable and (usable[trunk].encrypted or not key[2]) for trunk in old) else path
                )
        transit = plan_transit(lineup.topology, lineup.labels, paths, held())
        self.transit = self.transit if transit == self.transit else transit
        self._judge_reach(lineup, [*lengths, *hoped], alive)

    def connects(self, chain: Chain) -> bool:
        return _joins(self.transit, chain, chain) and chain.name not in self._stranded

    def obstacles(self, chain: Chain) -> Iterator[str]:
        """The links that are out of service, if the chain has lost an edge or a whole function to them."""
        pools = (self._lineup.pools[name].members.values() for name in chain.functions)
        if not self.connects(chain) or any(all(each.reach is not Reach.OPEN for each in own) for own in pools):
            yield from (
                f"link {link.name}: {cable.cause}"
                for link, cable in self._lineup.cables.items()
                if not cable.admission.trusted and (link.encrypted or not chain.encrypted)
            )
        if not self.connects(chain):
            kind = "encrypted " if chain.encrypted else ""
            yield f"no {kind}path joins its edges and members"

    def _judge_reach(self, lineup: Lineup, hoped: Iterable[Link], alive: Iterable[Link]) -> None:
        @cache
        def over(links: tuple[Link, ...]) -> Transit:
            return Transit(find_paths(lineup.topology, dict.fromkeys(links, 1)))

        self._stranded = set()
        for name, pool in lineup.pools.items():
            # A chain that is cut in two, or from the whole pool, must not take an instance away from the others.
            users = lineup.topology.chains_through(name)
            whole = [chain for chain in users if _joins(self.transit, chain, chain)]
            if served := [
                chain for chain in whole if any(_joins(self.transit, chain, each) for each in pool.function.instances)
            ]:
                self._stranded |= {chain.name for chain in whole if chain not in served}
            users = served or whole or users
            for member in pool.members.values():
                if all(_joins(self.transit, chain, member.instance) for chain in users):
                    member.reach = Reach.OPEN
                elif all(_joins(over(tuple(hoped)), chain, member.instance) for chain in users):
                    member.reach = Reach.AWAITED
                elif any(_joins(over(tuple(alive)), chain, member.instance) for chain in users):
                    member.reach = Reach.SHUT
                else:
                    member.reach = Reach.GONE


def _joins(transit: Transit, chain: Chain, span: Span) -> bool:
    paths = (transit.path(chain.outside.switch, port.switch, encrypted=chain.encrypted) for port in span.ports)
    return None not in paths
