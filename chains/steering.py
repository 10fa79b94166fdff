"""Choose a packet's next stop. Only an empty owed set leaves the chain, so no mix of rankings can skip a function."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations

from chains.headers import ETH_TYPES, FRAGMENT
from chains.model import Chain, Direction, Topology, Vlan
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

    def entry_rule(self, priority: int, pattern: Pattern, *, fragment: bool = False) -> Rule:
        """Take frames in from the edge, owing every function."""
        if any(self.plan.service[name] is Service.BLOCK for name in self.chain.functions):
            return rule(Purpose.CLOSED, priority, pattern)
        actions = self._onward(self.chain.functions, fragment)
        if self.arrival is None:
            tag = self.chain_plan.labels.vlan_id(None)
            actions = (Action(Verb.PUSH_TAG), Action(Verb.SET_VLAN, tag), *actions)
        held = fragment and self.chain_plan.hold_fragments
        return rule(Purpose.ENTRY, priority, pattern, actions, owner=owner_id(self.chain.name), slot=held)

    def hop_rules(self) -> Iterator[Rule]:
        """A rule for every state that a packet can come back in, whether or not today's order leads there."""
        for name in self.chain.functions:
            others = [other for other in self.chain.functions if other != name]
            owner = owner_id(self.chain.name, name)
            for size in range(len(others) + 1):
                for owed in combinations(others, size):
                    yield from self._coming_back(name, owed, owner)

    def _coming_back(self, name: str, owed: Collection[str], owner: int) -> Iterator[Rule]:
        labels = self.chain_plan.labels
        state: Pattern = {
            "in_port": self.topology.functions[name].instance.exit(self.direction).id,
            "vlan_vid": VLAN_PRESENT | labels.vlan_id(self.arrival),
            "vlan_pcp": labels.encode(name, owed),
        }
        variants = [(Priority.HOP, state, False)]
        if self.chain_plan.hold_fragments and len(owed) > 1:
            variants += [
                (Priority.FRAGMENT_HOP, {**state, "eth_type": t, **FRAGMENT}, True) for t in ETH_TYPES.values()
            ]
        # What comes out of a member that is not trusted has not been inspected, so it goes no further.
        trusted = self.plan.service[name] is Service.SERVE
        for priority, pattern, fragment in variants:
            actions = self._onward(owed, fragment) if trusted else ()
            yield rule(Purpose.HOP, priority, pattern, actions, owner=owner, slot=labels.slots[name])

    def _onward(self, owed: Collection[str], fragment: bool) -> Actions:
        order = self.chain.functions if fragment and self.chain_plan.hold_fragments else self.chain_plan.order
        due = {name for name in owed if self.plan.service[name] is not Service.BYPASS}
        stop = next_function(self.direction.along(order), due)
        if stop is None:
            restore = Action(Verb.SET_PRIORITY, self.arrival.priority) if self.arrival else Action(Verb.POP_TAG)
            return restore, Action(Verb.OUTPUT, self.chain.exit(self.direction).id)
        if self.plan.service[stop] is Service.BLOCK:
            return ()
        return (
            Action(Verb.SET_PRIORITY, self.chain_plan.labels.encode(stop, due - {stop})),
            Action(Verb.OUTPUT, self.topology.functions[stop].instance.entrance(self.direction).id),
        )
