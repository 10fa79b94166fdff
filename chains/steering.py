"""Choose a packet's next stop. Only an empty owed set leaves the chain, so no mix of rankings can skip a function."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations

from chains.headers import ETH_TYPES, FRAGMENT
from chains.model import Chain, Direction, Order, Topology, Vlan
from chains.orders import next_function
from chains.plan import ChainPlan, Plan, Service
from chains.rules import VLAN_PRESENT, Action, Actions, Pattern, Priority, Purpose, Rule, Verb, owner_id, rule


@dataclass(frozen=True)
class Lane:
    """The frames of one chain that travel one way and arrived alike: untagged, or on one listed VLAN."""

    topology: Topology
    plan: Plan
    chain: Chain
    direction: Direction
    arrival: Vlan | None

    @property
    def chain_plan(self) -> ChainPlan:
        return self.plan.chains[self.chain.name]

    def entry_rule(
        self,
        priority: int,
        pattern: Pattern,
        *,
        fragment: bool = False,
        order: Order | None = None,
        meter: int | None = None,
    ) -> Rule:
        """Take frames in from the edge, owing every function. `order` and `meter` are a class's."""
        if any(self.plan.service[name] is Service.BLOCK for name in self.chain.functions):
            return rule(Purpose.CLOSED, priority, pattern)
        held = fragment and self.chain_plan.hold_fragments
        actions = self._onward(self.chain.functions, self.chain.functions if held else order)
        if self.arrival is None:
            tag = self.chain_plan.labels.vlan_id(None)
            actions = (Action(Verb.PUSH_TAG), Action(Verb.SET_VLAN, tag), *actions)
        if meter:
            actions = (Action(Verb.METER, meter), *actions)
        purpose = Purpose.CLASS if order else Purpose.ENTRY
        return rule(purpose, priority, pattern, actions, owner=owner_id(self.chain.name), slot=held)

    def hop_rules(self) -> Iterator[Rule]:
        """A rule for every state that a packet can come back in, whether or not today's order leads there."""
        for name in self.chain.functions:
            others = [other for other in self.chain.functions if other != name]
            for size in range(len(others) + 1):
                for owed in combinations(others, size):
                    yield self.hop_rule(Priority.HOP, name, owed, {})
                    for eth_type in ETH_TYPES.values() if self.chain_plan.hold_fragments and size > 1 else ():
                        fragments = {"eth_type": eth_type, **FRAGMENT}
                        yield self.hop_rule(Priority.FRAGMENT_HOP, name, owed, fragments, self.chain.functions)

    def hop_rule(
        self, priority: int, name: str, owed: Collection[str], pattern: Pattern, order: Order | None = None
    ) -> Rule:
        """Coming back from `name` and owing `owed`, go on by `order`, or by the chain's."""
        labels = self.chain_plan.labels
        state = {
            "in_port": self.topology.functions[name].instance.exit(self.direction).id,
            "vlan_vid": VLAN_PRESENT | labels.vlan_id(self.arrival),
            "vlan_pcp": labels.encode(name, owed),
        }
        # What comes out of a member that is not trusted has not been inspected, so it goes no further.
        actions = self._onward(owed, order) if self.plan.service[name] is Service.SERVE else ()
        owner = owner_id(self.chain.name, name)
        return rule(Purpose.HOP, priority, {**state, **pattern}, actions, owner=owner, slot=labels.slots[name])

    def _onward(self, owed: Collection[str], order: Order | None) -> Actions:
        due = {name for name in owed if self.plan.service[name] is not Service.BYPASS}
        stop = next_function(self.direction.along(order or self.chain_plan.order), due)
        if stop is None:
            restore = Action(Verb.SET_PRIORITY, self.arrival.priority) if self.arrival else Action(Verb.POP_TAG)
            return restore, Action(Verb.OUTPUT, self.chain.exit(self.direction).id)
        if self.plan.service[stop] is Service.BLOCK:
            return ()
        return (
            Action(Verb.SET_PRIORITY, self.chain_plan.labels.encode(stop, due - {stop})),
            Action(Verb.OUTPUT, self.topology.functions[stop].instance.entrance(self.direction).id),
        )
