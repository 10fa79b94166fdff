"""Choose a packet's next stop. Only an empty owed set leaves the chain, so no mix of rankings can skip a function.

A stop with one instance takes one rule. A pool takes further rules one priority above it, which pick out the shares of
the other instances. They have the same form, so they too may be there or not.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from chains.headers import ETH_TYPES, FRAGMENT, intersection
from chains.model import Chain, Direction, Order, PortId, Topology, Vlan
from chains.orders import next_function
from chains.plan import ChainPlan, Plan, Service
from chains.pools import selections
from chains.rules import VLAN_PRESENT, Action, Actions, Pattern, Priority, Purpose, Rule, Verb, owner_id, rule
from chains.signature import Signature

State = tuple[str, frozenset[str]]
"""The function that a packet comes back from, and those that it still owes."""

Branch = tuple[int, Pattern, Actions]
"""A rule without its cookie."""


@dataclass(frozen=True)
class Lane:
    """The frames of one chain that travel one way and arrived alike: untagged, or on one listed VLAN."""

    topology: Topology
    plan: Plan
    chain: Chain
    direction: Direction
    arrival: Vlan | None

    @cached_property
    def chain_plan(self) -> ChainPlan:
        return self.plan.chains[self.chain.name]

    @cached_property
    def _bypassed(self) -> frozenset[str]:
        return frozenset(name for name in self.chain.functions if self.plan.pools[name].service is Service.BYPASS)

    def way(self, order: Order) -> list[State]:
        """The states of a packet that keeps to one order from the edge on."""
        stops = [name for name in self.direction.along(order) if name not in self._bypassed]
        return [(name, frozenset(stops[at + 1 :])) for at, name in enumerate(stops)]

    def entry_rules(
        self,
        priority: int,
        pattern: Pattern,
        *,
        fragment: bool = False,
        order: Order | None = None,
        signature: Signature | None = None,
    ) -> list[Rule]:
        """Take frames in from the edge, owing every function. `order` and `signature` are a class's."""
        if any(self.plan.pools[name].service is Service.BLOCK for name in self.chain.functions):
            return [rule(Purpose.CLOSED, priority, pattern)]
        held = fragment and self.chain_plan.hold_fragments
        first: Actions = ()
        if signature and (meter := self.plan.meters.get((self.chain.name, signature))):
            first += (Action(Verb.METER, meter),)
        if self.arrival is None:
            first += (Action(Verb.PUSH_TAG), Action(Verb.SET_VLAN, self.chain_plan.labels.vlan_id(None)))
        ranking = self.chain.functions if held else order or self.chain_plan.order
        purpose = Purpose.CLASS if signature else Purpose.ENTRY
        owner = class_owner(self.chain.name, signature) if signature else owner_id(self.chain.name)
        return [
            rule(purpose, rank, match, first + actions, owner=owner, slot=held)
            for rank, match, actions in self._onward(priority, pattern, self.chain.functions, ranking)
        ]

    def state_rules(self) -> Iterator[Rule]:
        """A rule for every state that a packet can come back in.

        Those that today's order does not lead to go on by the configured one, so a reorder rewrites only a few.
        """
        configured, current = self.chain.functions, self.way(self.chain_plan.order)
        for state in current:
            yield from self.hop_rules(Priority.HOP, state, {}, self.chain_plan.order)
        for name in configured:
            others = [other for other in configured if other != name]
            for owed in (frozenset(each) for size in range(len(configured)) for each in combinations(others, size)):
                if (name, owed) not in current:
                    yield from self.hop_rules(Priority.HOP, (name, owed), {}, configured)
        for state in self.way(configured)[:-2] if self.chain_plan.hold_fragments else ():
            for eth_type in ETH_TYPES.values():
                yield from self.hop_rules(Priority.FRAGMENT_HOP, state, {"eth_type": eth_type, **FRAGMENT}, configured)

    def hop_rules(
        self, priority: int, state: State, pattern: Pattern, order: Order, counted: Signature | None = None
    ) -> Iterator[Rule]:
        """Go on from a state by `order`. `counted` is the class that these rules count the survivors of."""
        (name, owed), labels = state, self.chain_plan.labels
        tag = labels.tag_for(self.arrival, name, owed)
        purpose = Purpose.SURVIVOR if counted else Purpose.HOP
        owner = class_owner(self.chain.name, counted) if counted else owner_id(self.chain.name, name)
        label = {"vlan_vid": VLAN_PRESENT | tag.vlan_id, "vlan_pcp": tag.priority, **pattern}
        branches = self._onward(priority, label, owed, order)
        for instance in self.topology.functions[name].instances:
            port = {"in_port": instance.exit(self.direction).id}
            # What comes out of a member that is not trusted has not been inspected, so it goes no further.
            trusted = instance.name in self.plan.pools[name].trusted
            for rank, match, actions in branches if trusted else [(priority, label, ())]:
                yield rule(purpose, rank, {**match, **port}, actions, owner=owner, slot=labels.slots[name])

    def _onward(self, priority: int, pattern: Pattern, owed: Collection[str], order: Order) -> list[Branch]:
        due, labels = frozenset(owed) - self._bypassed, self.chain_plan.labels
        stop = next_function(self.direction.along(order), due)
        if stop is None:
            restore = self._relabel(self.arrival.id, self.arrival.priority) if self.arrival else (Action(Verb.POP_TAG),)
            return [(priority, pattern, (*restore, Action(Verb.OUTPUT, self.chain.exit(self.direction).id)))]
        pool = self.plan.pools[stop]
        if pool.service is Service.BLOCK:
            return [(priority, pattern, ())]
        relabel, ports = self._relabel(*labels.tag_for(self.arrival, stop, due - {stop})), self._entrances
        branches = [(priority, pattern, (*relabel, Action(Verb.OUTPUT, ports[pool.holders[0]])))]
        end = "src" if self.direction is Direction.INBOUND else "dst"
        for name, bits in selections(pool.holders):
            for version, eth_type in ETH_TYPES.items():
                if part := intersection(pattern, {"eth_type": eth_type, f"ipv{version}_{end}": bits}):
                    branches.append((priority + 1, part, (*relabel, Action(Verb.OUTPUT, ports[name]))))
        return branches

    def _relabel(self, vlan_id: int, priority: int) -> Actions:
        renumber = (Action(Verb.SET_VLAN, vlan_id),) if self.chain_plan.labels.id_count > 1 else ()
        return *renumber, Action(Verb.SET_PRIORITY, priority)

    @cached_property
    def _entrances(self) -> dict[str, PortId]:
        instances = (each for name in self.chain.functions for each in self.topology.functions[name].instances)
        return {each.name: each.entrance(self.direction).id for each in instances}


def class_owner(chain: str, signature: Signature) -> int:
    return owner_id(chain, f"{signature.value:x}", f"{signature.mask:x}")
