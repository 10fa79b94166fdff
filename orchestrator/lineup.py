"""What one config makes of one fabric: its labels, its pools and its links. A session reads it from the rules."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from chains.abilities import Ability
from chains.admission import Fault, State
from chains.adoption import Adopted, adopt, gather
from chains.capacity import Capacity
from chains.class_adoption import adopt_classes
from chains.labels import Labels, assign_labels
from chains.migration import Migration
from chains.migration_rules import adopt_migrations
from chains.model import Chain, Direction, Function, Instance, Link, Port, Topology
from chains.plan import Service
from chains.pools import home
from chains.rules import Purpose
from orchestrator.attachment import Attachment
from orchestrator.cable import Cable
from orchestrator.history import History
from orchestrator.member import Member
from orchestrator.memory import Memory
from orchestrator.pool import Pool
from orchestrator.ports import Ports
from orchestrator.probed import Probed


@dataclass(frozen=True)
class Lineup:
    topology: Topology
    labels: Mapping[str, Labels]
    pools: Mapping[str, Pool]
    cables: Mapping[Link, Cable]
    legible: bool = True
    """Whether frames that were labelled under the config before read the same under this one."""

    @cached_property
    def members(self) -> list[Member]:
        return [member for pool in self.pools.values() for member in pool.members.values()]

    @cached_property
    def probed(self) -> list[Probed]:
        return [*self.members, *self.cables.values()]

    def migrations(self) -> list[Migration]:
        return [each for pool in self.pools.values() for each in pool.staffing.migrator.migrations.values()]

    def reassemblers(self, chain: Chain) -> list[str]:
        """The functions with an instance that has not shown that it hands fragments back as they came."""
        pools = (self.pools[name] for name in chain.functions)
        return [
            pool.function.name
            for pool in pools
            if pool.plan.service is not Service.BYPASS
            and not all(pool.members[name].prober.keeps_fragment_labels for name in pool.plan.trusted or pool.members)
        ]

    def without_trust_in(self, switches: Collection[str], ports: Ports) -> "Lineup":
        """Their links have to be proved again."""
        touching = (link for link in self.cables if any(port.switch in switches for port in link.ports))
        anew = {link: Cable(link, link_mtu(self.topology), ports, trusted=False) for link in touching}
        return replace(self, cables={**self.cables, **anew})

    def report(self, history: History) -> bool:
        """Record each change of state, and tell whether there was one."""
        changed = [pool.report() for pool in self.pools.values()]
        for link, cable in self.cables.items():
            state = cable.admission.state
            if (now := (state, cable.finding, None)) != cable.reported:
                cable.reported = now
                changed.append(True)
                if state is State.FAILED:
                    history.note("link", f"link {link.name} gets no traffic", cable.cause or "", level=logging.ERROR)
                else:
                    history.note("link", f"link {link.name} is verified")
        return any(changed)


def link_mtu(topology: Topology) -> int:
    spanning = (chain for chain in topology.chains.values() if len(topology.switches_of(chain)) > 1)
    return max((chain.mtu for chain in spanning), default=Chain.mtu)


@dataclass(frozen=True)
class Labelling:
    """A topology with its labels, given those that packets on their way may still carry."""

    topology: Topology
    labels: Mapping[str, Labels]
    held: Mapping[str, Labels]
    mistakable: frozenset[str] = frozenset()
    """The chains whose frames could be taken for those of another chain of the config before."""

    @classmethod
    def after(cls, held: Mapping[str, Labels], topology: Topology) -> "Labelling":
        return cls(topology, assign_labels(topology, held), held)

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
    topology: Topology, attachments: Mapping[str, Attachment], ports: Ports, memory: Memory, now_s: float
) -> tuple[Lineup, dict[str, Adopted]]:
    tables = {name: each.reconciler.installed for name, each in attachments.items()}
    found, held = gather(topology, tables, ports.by_number), {}
    for name, chain in topology.chains.items():
        each = adopt(topology, chain, found)
        order = each.order or chain.functions
        memory.governors[name].resume(order, now_s)
        own = (attachments[switch] for switch in topology.switches_of(chain) if switch in attachments)
        if any(Ability.FRAGMENTS in one.lacking for one in own):  # No rule says so, but the order may.
            each = replace(each, holds_fragments=order == chain.functions)
        kept = memory.labels.get(name, Labels())
        labels = Labels(each.labels.tag or kept.tag, each.labels.slots or kept.slots)
        held[name] = replace(each, labels=labels, classes=adopt_classes(topology, chain, found))
    labelling = Labelling.after({name: each.labels for name, each in held.items()}, topology)
    pools = {
        function.name: _pool(
            function, [held[chain.name] for chain, _ in labelling.users(function)], labelling, ports, memory
        )
        for function in topology.used_functions
    }
    for migration in adopt_migrations(topology, found):
        pools[topology.function_of[migration.instance].name].staffing.migrator.resume([migration], now_s)
    # A link that one end sends traffic into, and the other expects it from, serves while it is proved again.
    ours = [(name, rule) for name, rules in tables.items() for rule in rules if rule.ours]
    fed = {ports.by_number.get(Port(name, rule.output or 0)) for name, rule in ours}
    expecting = {
        Port(name, rule.in_port)
        for name, rule in ours
        if rule.purpose == Purpose.TRANSIT and isinstance(rule.in_port, int)
    }
    used = {near for near, far in topology.far_ends.items() if near in fed and ports.locate(far) in expecting}
    cables = {
        link: Cable(link, link_mtu(topology), ports, trusted=not used.isdisjoint(link.ports)) for link in topology.links
    }
    return Lineup(topology, labelling.labels, pools, cables), held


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
    pool = Pool(function, members, ports, memory)
    pool.staffing.resume(function, holders or ())
    return pool
