"""Choose a packet's next stop. Only an empty owed set leaves the chain, so no mix of rankings can skip a function.

A stop with one instance takes one rule. A pool takes further rules one priority above it, which pick out the shares of
the other instances. They have the same form, so they too may be there or not.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from chains.headers import ETH_TYPES, FRAGMENT, intersection
from chains.labels import Tag
from chains.model import Chain, Direction, Instance, Order, Port, Topology, Vlan
from chains.orders import next_function
from chains.plan import ChainPlan, Gate, Plan, Service
from chains.pools import selections
from chains.rules import VLAN_PRESENT, Action, Actions, Pattern, Priority, Purpose, Rule, Verb, owner_id, rule
from chains.signature import Signature
from chains.transit import Delivery

SPARED = 2
"""In the slot of a class's entry rule."""

State = tuple[str, frozenset[str]]
"""The function that a packet comes back from, and those that it still owes."""

Branch = tuple[int, Pattern, Actions]
"""A rule without its cookie."""


@dataclass(frozen=True)
class Course:
    """The frames of one chain that travel one way and arrived alike, untagged or on one listed VLAN, at one switch."""

    topology: Topology
    plan: Plan
    chain: Chain
    direction: Direction
    arrival: Vlan | None
    switch: str

    @cached_property
    def chain_plan(self) -> ChainPlan:
        return self.plan.chains[self.chain.name]

    @property
    def edge(self) -> Port:
        return self.chain.entrance(self.direction)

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
        spared: bool = False,
    ) -> list[Rule]:
        """Take frames in from the edge, owing every function. The last three are a class's."""
        blocked = any(self.plan.pools[name].service is Service.BLOCK for name in self.chain.functions)
        if blocked or self.chain_plan.gate is not Gate.OPEN:
            return [rule(Purpose.CLOSED, priority, pattern)]
        held = fragment and self.chain_plan.hold_fragments
        first: Actions = ()
        if signature and (meter := self.plan.meters.get((self.chain.name, signature))):
            first += (Action(Verb.METER, meter),)
        ranking = self.chain.functions if held else order or self.chain_plan.order
        purpose = Purpose.CLASS if signature else Purpose.ENTRY
        owner = class_owner(self.chain.name, signature) if signature else owner_id(self.chain.name)
        return [
            rule(
                purpose,
                rank,
                match,
                actions and first + self._entering(actions),
                owner=owner,
                slot=held + SPARED * spared,
            )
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
        if not self.instances_here(name):
            return
        tag = labels.tag_for(self.arrival, name, owed)
        purpose = Purpose.SURVIVOR if counted else Purpose.HOP
        owner = class_owner(self.chain.name, counted) if counted else owner_id(self.chain.name, name)
        label = {"vlan_vid": VLAN_PRESENT | tag.vlan_id, "vlan_pcp": tag.priority, **pattern}
        branches = self._onward(priority, label, owed, order)
        for instance in self.instances_here(name):
            port = {"in_port": instance.exit(self.direction).id}
            # What comes out of a member that is not trusted has not been inspected, so it goes no further.
            trusted = instance.name in self.plan.pools[name].trusted
            for rank, match, actions in branches if trusted else [(priority, label, ())]:
                yield rule(purpose, rank, {**match, **port}, actions, owner=owner, slot=labels.slots[name])

    def instances_here(self, name: str) -> list[Instance]:
        """Those that hand this course's frames back to this switch."""
        instances = self.topology.functions[name].instances
        return [each for each in instances if each.exit(self.direction).switch == self.switch]

    def _onward(self, priority: int, pattern: Pattern, owed: Collection[str], order: Order) -> list[Branch]:
        due = frozenset(owed) - self._bypassed
        stop = next_function(self.direction.along(order), due)
        if stop is None:
            return [(priority, pattern, self._leave())]
        pool = self.plan.pools[stop]
        if pool.service is Service.BLOCK:
            return [(priority, pattern, ())]
        tag, ports = self.chain_plan.labels.tag_for(self.arrival, stop, due - {stop}), self._entrances
        branches = [(priority, pattern, self._visit(ports[pool.holders[0]], tag))]
        end = "src" if self.direction is Direction.INBOUND else "dst"
        for name, bits in selections(pool.holders):
            for version, eth_type in ETH_TYPES.items():
                if part := intersection(pattern, {"eth_type": eth_type, f"ipv{version}_{end}": bits}):
                    branches.append((priority + 1, part, self._visit(ports[name], tag)))
        return branches

    def _entering(self, actions: Actions) -> Actions:
        if self.arrival or actions[0].verb is Verb.POP_TAG:
            return actions[not self.arrival :]
        renumber = Action(Verb.SET_VLAN, self.chain_plan.labels.vlan_id(None))
        return Action(Verb.PUSH_TAG), *(() if actions[0].verb is Verb.SET_VLAN else (renumber,)), *actions

    def _leave(self) -> Actions:
        port = self.chain.exit(self.direction)
        if self.arrival:
            return self._visit(port, Tag(self.arrival.id, self.arrival.priority))
        if port.switch == self.switch:
            return Action(Verb.POP_TAG), Action(Verb.OUTPUT, port.id)
        return self._across(Delivery(port, self.chain_plan.labels.vlan_id(None), untags=True))

    def _visit(self, port: Port, tag: Tag) -> Actions:
        label = Action(Verb.SET_PRIORITY, tag.priority)
        if port.switch != self.switch:
            return self._across(Delivery(port, tag.vlan_id), label)
        renumber = (Action(Verb.SET_VLAN, tag.vlan_id),) if self.chain_plan.labels.id_count > 1 else ()
        return *renumber, label, Action(Verb.OUTPUT, port.id)

    def _across(self, delivery: Delivery, *also: Action) -> Actions:
        """Into the tunnel that ends at another switch's port. With no path there, the frame is dropped."""
        if tunnel := self.plan.transit.tunnel(self.switch, delivery, encrypted=self.chain.encrypted):
            return Action(Verb.SET_VLAN, self.plan.transit.ids[tunnel]), *also, Action(Verb.OUTPUT, tunnel.start.id)
        return ()

    @cached_property
    def _entrances(self) -> dict[str, Port]:
        instances = (each for name in self.chain.functions for each in self.topology.functions[name].instances)
        return {each.name: each.entrance(self.direction) for each in instances}


def class_owner(chain: str, signature: Signature) -> int:
    return owner_id(chain, f"{signature.value:x}", f"{signature.mask:x}")
