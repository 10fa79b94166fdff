"""Hand each sample of inbound traffic to its chain, with the leg of the way that it was taken on."""

from collections import Counter
from collections.abc import Mapping
from itertools import product

from chains.classes import ClassBook
from chains.headers import versions
from chains.labels import Labels
from chains.model import Port, Topology
from chains.samples import Leg, Samples
from chains.signature import Signature


class SampleSorter:
    def __init__(
        self, topology: Topology, switch: str, labels: Mapping[str, Labels], books: Mapping[str, ClassBook]
    ) -> None:
        self.sampled: Counter[Port] = Counter()
        """The packets that each port's samples stand for, since they were last taken out."""
        self.one_in = max((book.samples.one_in for book in books.values()), default=1)
        self._legs: dict[tuple[Port, Port | None, int], list[tuple[int, int, Samples, Leg]]] = {}
        # Where chains share an edge and a first function, only their matches tell whose a frame is.
        for chain in sorted(topology.chains_on(switch), key=lambda chain: not chain.match):
            instances = [(name, each) for name in chain.functions for each in topology.functions[name].instances]
            sources = [(None, chain.outside), *((name, each.inside) for name, each in instances)]
            targets = [(None, chain.inside), *((name, each.outside) for name, each in instances)]
            claims = [Signature.of(each, version) for each in chain.match for version in versions(each)]
            for (source, came), (target, went), arrival in product(sources, targets, chain.arrivals):
                for vlan_id in labels[chain.name].vlan_ids(arrival) if source else [arrival.id if arrival else 0]:
                    self._legs.setdefault((came, went, vlan_id), []).extend(
                        (*claim, books[chain.name].samples, (source, target))
                        for claim in (claims if claims and source is None else [Signature()])
                    )

    def add(self, came: Port, went: Port | None, vlan_id: int, header: int, one_in: int, now_s: float) -> None:
        self.sampled[came] += one_in
        self.one_in = one_in
        for value, mask, samples, leg in self._legs.get((came, went, vlan_id), ()):
            if header & mask == value:
                samples.add(leg, header, one_in, now_s)
                return
