"""What one config makes of one switch: its chains' labels and its pools. A session reads it from the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from chains.admission import Fault
from chains.adoption import Adopted, adopt
from chains.capacity import Capacity
from chains.labels import Labels, assign_labels
from chains.model import Chain, Direction, Function, Instance, Topology
from chains.plan import Service
from chains.pools import home
from chains.rules import Rule
from orchestrator.member import Member
from orchestrator.memory import Memory
from orchestrator.pool import Pool
from orchestrator.ports import Ports


@dataclass(frozen=True)
class Lineup:
    topology: Topology
    labels: Mapping[str, Labels]
    pools: Mapping[str, Pool]

    @property
    def members(self) -> list[Member]:
        return [member for pool in self.pools.values() for member in pool.members.values()]

    def is_open(self, chain: str) -> bool:
        return all(self.pools[name].plan.service is not Service.BLOCK for name in self.topology.chains[chain].functions)


@dataclass(frozen=True)
class Labelling:
    """A topology with its labels, given those that packets on their way may still carry."""

    topology: Topology
    labels: Mapping[str, Labels]
    held: Mapping[str, Labels]
    mistakable: frozenset[str] = frozenset()
    """The chains whose frames could be taken for those of another chain of the config before."""

    @classmethod
    def after(cls, held: Mapping[str, Labels], topology: Topology, switch: str) -> "Labelling":
        return cls(topology, assign_labels(topology, switch, held), held)

    def users(self, function: Function) -> list[tuple[Chain, Labels]]:
        return [(chain, self.labels[chain.name]) for chain in self.topology.chains_through(function.name)]

    def legible(self, function: Function) -> bool:
        """If a bit has had to change its meaning, what is inside a member must be dropped before it serves again."""
        return self.mistakable.isdisjoint(chain.name for chain, _ in self.users(function)) and all(
            labels.slots.get(name, slot) == slot
            for chain, labels in self.users(function)
            for name, slot in self.held.get(chain.name, labels).slots.items()
        )

    def member(self, function: Function, instance: Instance, ports: Ports, memory: Memory, *, trusted: bool) -> Member:
        capacity = memory.capacities.get((function.name, instance.name), Capacity())
        return Member(
            function, instance, self.users(function), ports, capacity, trusted=trusted and self.legible(function)
        )


def adopt_lineup(
    topology: Topology, switch: str, installed: Sequence[Rule], ports: Ports, memory: Memory, now_s: float
) -> tuple[Lineup, bool]:
    """Also tells whether the switch was letting listed VLANs in."""
    held = {chain.name: adopt(topology, chain, installed, ports.numbers) for chain in topology.chains_on(switch)}
    for name, each in held.items():
        memory.governors[name].resume(each.order, now_s)
    labels = {
        name: each.labels if each.labels.slots else memory.labels.get(name, each.labels) for name, each in held.items()
    }
    labelling = Labelling.after(labels, topology, switch)
    pools = {
        function.name: _pool(
            function, [held[chain.name] for chain, _ in labelling.users(function)], labelling, ports, memory
        )
        for function in topology.functions_on(switch)
    }
    return Lineup(topology, labelling.labels, pools), any(each.takes_vlans for each in held.values())


def _pool(function: Function, adopted: Sequence[Adopted], labelling: Labelling, ports: Ports, memory: Memory) -> Pool:
    members = {}
    for instance in function.instances:
        serving = [each for each in adopted if instance.name in each.trusted]
        member = members[instance.name] = labelling.member(function, instance, ports, memory, trusted=bool(serving))
        if any(function.name in each.bypassed for each in adopted):
            member.admission.fail(Fault.SILENT, " or ".join(Direction))
        member.prober.keeps_fragment_labels = any(not each.holds_fragments for each in serving)
    if holders := next(filter(None, (each.holders[function.name] for each in adopted)), None):
        memory.holders[function.name] = holders
        for own, holder in zip(home(function), holders, strict=True):
            if own != holder and members[own].admission.trusted:
                members[own].tracker.lost_traffic()  # Or it may have, under an earlier daemon.
    elif function.name not in memory.dealt:
        memory.forced.update(members)  # No connection is under way, so any instance can take its share.
    return Pool(function, members, ports, memory)
