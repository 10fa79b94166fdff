"""Hand each sample of inbound traffic to its chain, with the leg of the way that it was taken on."""

from collections import Counter
from collections.abc import Mapping
from itertools import product

from chains.classes import ClassBook
from chains.crossings import Leg
from chains.headers import versions
from chains.labels import Labels
from chains.model import Port, Topology
from chains.samples import ELSEWHERE, Samples
from chains.signature import Signature
from chains.transit import Transit


class SampleSorter:
    def __init__(self) -> None:
        self.sampled: Counter[Port] = Counter()
        """The packets that each port's samples stand for, since they were last taken out."""
        self.one_in = 1
        self._legs: dict[tuple[Port, Port | None, int], list[tuple[int, int, Samples, Leg]]] = {}

    def configure(
        self, topology: Topology, labels: Mapping[str, Labels], transit: Transit, books: Mapping[str, ClassBook]
    ) -> None:
        self._legs = {}
        arriving: dict[tuple[Port, int], list[tuple[Port, int]]] = {}
        for (delivery, path), vlan_id in transit.ids.items():
            if len(path) == 1:
                arriving.setdefault(delivery[:2], []).append((path[0].end, vlan_id))
        # Where chains share an edge and a first function, only their matches tell whose a frame is.
        for chain in sorted(topology.chains.values(), key=lambda chain: not chain.match):
            samples, own = books[chain.name].samples, labels[chain.name]
            instances = [(name, each) for name in chain.functions for each in topology.functions[name].instances]
            sources = [(None, chain.outside), *((name, each.inside) for name, each in instances)]
            targets = [(None, chain.inside), *((name, each.outside) for name, each in instances)]
            links = [(ELSEWHERE, port) for port in topology.far_ends] if len(topology.switches_of(chain)) > 1 else []
            claims = [Signature.of(each, version) for each in chain.match for version in versions(each)]
            for (source, came), (target, went), arrival in product(sources, targets + links, chain.arrivals):
                vlan_ids = own.vlan_ids(arrival) if source else [arrival.id if arrival else 0]
                for vlan_id in vlan_ids if came.switch == went.switch else ():
                    self._legs.setdefault((came, went, vlan_id), []).extend(
                        (*claim, samples, (source, target))
                        for claim in (claims if claims and source is None else [Signature()])
                    )
            for (target, went), vlan_id in product(targets, own.used_ids(chain)):
                for came, tunnel_id in arriving.get((went, vlan_id), ()):
                    self._legs[came, went, tunnel_id] = [(0, 0, samples, (ELSEWHERE, target))]

    def add(self, came: Port, went: Port | None, vlan_id: int, header: int, one_in: int, now_s: float) -> None:
        self.sampled[came] += one_in
        self.one_in = one_in
        for value, mask, samples, leg in self._legs.get((came, went, vlan_id), ()):
            if header & mask == value:
                samples.add(leg, header, one_in, now_s)
                return
