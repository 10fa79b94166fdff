"""Tell what a new config has only renamed. Such a thing is the same on the wire, and keeps all that it had."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeVar

from chains.labels import Labels
from chains.model import Instance, Topology

T = TypeVar("T")


class Renames(NamedTuple):
    """Each from the old name to the new."""

    chains: Mapping[str, str]
    functions: Mapping[str, str]
    instances: Mapping[str, str]

    @classmethod
    def between(cls, old: Topology, new: Topology) -> "Renames":
        return cls(
            _paired(old.chains, new.chains, lambda chain: (chain.ports, chain.match, chain.arrivals)),
            _paired(old.functions, new.functions, lambda each: frozenset(one.ports for one in each.instances)),
            _paired(_instances(old), _instances(new), lambda instance: instance.ports),
        )

    def labels(self, held: Mapping[str, Labels]) -> dict[str, Labels]:
        return {
            self.chains.get(name, name): Labels(
                each.tag, {self.functions.get(one, one): slot for one, slot in each.slots.items()}
            )
            for name, each in held.items()
        }


def _instances(topology: Topology) -> dict[str, Instance]:
    return {each.name: each for each in topology.instances(topology.functions.values())}


def _paired(old: Mapping[str, T], new: Mapping[str, T], identity: Callable[[T], Hashable]) -> dict[str, str]:
    gone = {identity(each): name for name, each in old.items() if name not in new}
    return {gone[identity(each)]: name for name, each in new.items() if name not in old and identity(each) in gone}
