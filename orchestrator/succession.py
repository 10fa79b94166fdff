"""Prepare one switch for a new config. What it asks anew of a member is proved while the old one still runs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from chains.admission import State
from chains.labels import Labels
from chains.model import Function, Instance, Link, Port, Topology
from chains.plan import Service
from chains.renames import Renames
from orchestrator.cable import Cable
from orchestrator.lineup import Labelling, Lineup, link_mtu
from orchestrator.member import Member, demands
from orchestrator.memory import Memory
from orchestrator.pool import Pool
from orchestrator.ports import Ports


class Succession:
    def __init__(
        self, old: Lineup, topology: Topology, ports: Ports, memory: Memory, is_open: Callable[[str], bool]
    ) -> None:
        self._old, self._ports, self._memory = old, ports, memory
        self._renames = renames = Renames.between(old.topology, topology)
        self._old_pools = {renames.functions.get(name, name): pool for name, pool in old.pools.items()}
        self._open = {renames.chains.get(name, name) for name in old.labels if is_open(name)}
        labelling = Labelling.after(renames.labels(old.labels), topology)
        self._labelling = replace(labelling, mistakable=frozenset(self._mistakable(topology, labelling.labels)))
        self._functions = topology.used_functions
        self._member_ports = {port for member in old.members for port in member.instance.ports}
        self.candidates = {
            instance.name: self._labelling.member(function, instance, ports, memory, trusted=False)
            for function in self._functions
            for instance in function.instances
            if not self._unchanged(function, instance) and self._can_try(instance)
        }

    @property
    def decided(self) -> bool:
        return all(each.admission.state is not State.PROBING for each in self.candidates.values())

    def objections(self) -> Iterator[str]:
        """Functions that would go out of service in a chain which is carrying traffic now."""
        drained = {self._renames.instances.get(name, name) for name in self._memory.drained}
        for function in self._functions:
            was = self._old_pools.get(function.name)
            wanted = [each for each in function.instances if each.name not in drained]
            known = [(each.name, self.candidates.get(each.name) or self._unchanged(function, each)) for each in wanted]
            failed = [f"{name}: {each.cause}" for name, each in known if each and each.admission.state is State.FAILED]
            serving = any(chain.name in self._open for chain, _ in self._labelling.users(function))
            if serving and len(failed) == len(wanted) and not (was and was.plan.service is not Service.SERVE):
                yield f"no instance of {function.name} could serve: {'; '.join(failed) or 'all are drained'}"

    def lineup(self) -> Lineup:
        pools = {
            function.name: Pool(
                function,
                {instance.name: self._member(function, instance) for instance in function.instances},
                *(self._ports, self._memory, self._old_pools.get(function.name)),
            )
            for function in self._functions
        }
        topology = self._labelling.topology
        cables = {link: self._cable(link, link_mtu(topology)) for link in topology.links}
        return Lineup(
            topology, self._labelling.labels, pools, cables, all(map(self._labelling.legible, self._functions))
        )

    def _cable(self, link: Link, mtu: int) -> Cable:
        ends = {self._ports.locate(port) or port for port in link.ports}
        for former in self._old.cables.values():
            if ends == {self._ports.locate(port) or port for port in former.span.ports}:
                same = (former.span.ports, former.mtu) == (link.ports, mtu)
                return former if same else Cable(link, mtu, self._ports, trusted=former.admission.trusted)
        return Cable(link, mtu, self._ports, trusted=False)

    def _mistakable(self, topology: Topology, labels: Mapping[str, Labels]) -> Iterator[str]:
        """The chains that take over a VLAN id on which another chain's packets may still be inside a shared member."""
        for name, own in labels.items():
            chain = topology.chains[name]
            for other, held in self._old.labels.items():
                former = self._old.topology.chains[other]
                shared = {self._renames.functions.get(each, each) for each in former.functions} & set(chain.functions)
                same = self._renames.chains.get(other, other) == name
                if shared and (
                    chain.by_port != former.by_port
                    or (not same and (chain.by_port or own.used_ids(chain) & held.used_ids(former)))
                ):
                    yield name

    def _can_try(self, instance: Instance) -> bool:
        """Probes may go only to ports that are free, or that are a member's under the same name."""
        ports = self._ports
        if any(port.switch not in ports.switches for port in instance.ports):
            return False
        owned = {Port(name, number) for name, numbers in ports.owned.items() for number in numbers}
        taken = (port for port in instance.ports if ports.locate(port) in owned or port in ports.configured)
        return all(port in self._member_ports for port in taken)

    def _former(self, function: Function, instance: Instance) -> Member | None:
        """The member that did this function's work on the same two ports, however they are named."""
        pool, numbers = self._old_pools.get(function.name), list(map(self._ports.locate, instance.ports))
        for each in pool.members.values() if pool else ():
            same_numbers = None not in numbers and numbers == list(map(self._ports.locate, each.instance.ports))
            if same_numbers or each.instance.ports == instance.ports:
                return each
        return None

    def _unchanged(self, function: Function, instance: Instance) -> Member | None:
        former = self._former(function, instance)
        same = former and former.demands == demands(function, instance, self._labelling.users(function))
        return former if same and self._labelling.legible(function) else None

    def _member(self, function: Function, instance: Instance) -> Member:
        """One that holds packets which would be misread starts untrusted, so that they are dropped."""
        if unchanged := self._unchanged(function, instance):
            return unchanged
        former, candidate = self._former(function, instance), self.candidates.get(instance.name)
        clean = self._labelling.legible(function) and (former or self._member_ports.isdisjoint(instance.ports))
        member = candidate
        if not (member and clean) or (former and member.admission.state is State.PROBING):
            trusted = former is not None and former.admission.trusted
            member = self._labelling.member(function, instance, self._ports, self._memory, trusted=trusted)
        if former and former.tracker.stale:
            member.tracker.lost_traffic()
        return member
