"""Prepare one switch for a new config. What the config asks anew of a member is proved while the old one still runs."""

from collections.abc import Iterator

from chains.admission import State
from chains.model import Function, Instance, Topology
from chains.plan import Service
from orchestrator.lineup import Labelling, Lineup
from orchestrator.member import Member, demands
from orchestrator.memory import Memory
from orchestrator.pool import Pool
from orchestrator.ports import Ports


class Succession:
    def __init__(self, old: Lineup, topology: Topology, switch: str, ports: Ports, memory: Memory) -> None:
        self._old, self._ports, self._memory = old, ports, memory
        self._labelling = Labelling.after(old.labels, topology, switch)
        self._functions = topology.functions_on(switch)
        self.candidates: dict[str, Member] = {}
        for function in self._functions:
            for instance in function.instances:
                former = self._former(function, instance)
                free = not any(
                    ports.number_of(port) in ports.owned or port in ports.configured for port in instance.ports
                )
                if not self._unchanged(function, instance) and (
                    free or (former and former.instance.ports == instance.ports)
                ):
                    self.candidates[instance.name] = self._labelling.member(
                        function, instance, ports, memory, trusted=False
                    )

    @property
    def decided(self) -> bool:
        return all(each.admission.state is not State.PROBING for each in self.candidates.values())

    def objections(self) -> Iterator[str]:
        """Functions that would close a chain which is carrying traffic now."""
        for function in self._functions:
            was = self._old.pools.get(function.name)
            tried = [
                self.candidates.get(each.name) for each in function.instances if each.name not in self._memory.drained
            ]
            failed = [each for each in tried if each and each.admission.state is State.FAILED]
            serving = any(self._is_open(chain.name) for chain, _ in self._labelling.users(function))
            if serving and len(failed) == len(tried) and not (was and was.plan.service is not Service.SERVE):
                causes = "; ".join(f"{each.instance.name}: {each.cause}" for each in failed) or "all are drained"
                yield f"no instance of {function.name} could serve: {causes}"

    def lineup(self) -> Lineup:
        pools = {
            function.name: Pool(
                function,
                {instance.name: self._member(function, instance) for instance in function.instances},
                *(self._ports, self._memory, self._old.pools.get(function.name)),
            )
            for function in self._functions
        }
        return Lineup(self._labelling.topology, self._labelling.labels, pools)

    def _is_open(self, name: str) -> bool:
        functions = self._old.topology.chains[name].functions if name in self._old.labels else ()
        return bool(functions) and all(self._old.pools[each].plan.service is not Service.BLOCK for each in functions)

    def _former(self, function: Function, instance: Instance) -> Member | None:
        """The member that did this function's work on the same two ports, however they are named."""
        pool, numbers = self._old.pools.get(function.name), list(map(self._ports.number_of, instance.ports))
        for each in pool.members.values() if pool else ():
            if each.instance.ports == instance.ports or (
                None not in numbers and numbers == list(map(self._ports.number_of, each.instance.ports))
            ):
                return each
        return None

    def _unchanged(self, function: Function, instance: Instance) -> Member | None:
        former = self._former(function, instance)
        same = former and former.demands == demands(function, instance, self._labelling.users(function))
        return former if same and self._labelling.legible(function) else None

    def _member(self, function: Function, instance: Instance) -> Member:
        if unchanged := self._unchanged(function, instance):
            return unchanged
        former, candidate = self._former(function, instance), self.candidates.get(instance.name)
        if (
            candidate
            and self._labelling.legible(function)
            and not (former and candidate.admission.state is State.PROBING)
        ):
            return candidate
        trusted = former is not None and former.admission.trusted
        return self._labelling.member(function, instance, self._ports, self._memory, trusted=trusted)
