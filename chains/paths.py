"""The way from each switch to each other, over the links that may be used. Of equal ways, the first listed wins."""

from collections.abc import Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from chains.model import Direction, Link, Port, Topology


class Trunk(NamedTuple):
    """One direction of a link."""

    start: Port
    end: Port

    @classmethod
    def of(cls, link: Link, direction: Direction) -> "Trunk":
        return cls(link.entrance(direction), link.exit(direction))

    def __str__(self) -> str:
        return f"{self.start}>{self.end}"


Path = tuple[Trunk, ...]

Paths = Mapping[tuple[str, str, bool], Path]
"""By first switch, last switch, and whether every link must be encrypted."""


def find_paths(topology: Topology, lengths: Mapping[Link, int]) -> Paths:
    """Only links that have a length are used. Paths to one switch form a tree, so they share their tunnels."""
    paths: dict[tuple[str, str, bool], Path] = {}
    for encrypted in {chain.encrypted for chain in topology.chains.values()}:
        arriving: dict[str, list[tuple[int, Trunk]]] = {name: [] for name in topology.switches}
        for link in (each for each in topology.links if each in lengths and (each.encrypted or not encrypted)):
            for trunk in (Trunk.of(link, way) for way in Direction):
                arriving[trunk.end.switch].append((lengths[link], trunk))
        for last in topology.switches:
            waiting: list[tuple[int, int, str, Path]] = [(0, 0, last, ())]
            found = 0
            while waiting:
                length, _, first, path = heappop(waiting)
                if paths.setdefault((first, last, encrypted), path) is path:
                    for step, trunk in arriving[first]:
                        heappush(waiting, (length + step, found := found + 1, trunk.start.switch, (trunk, *path)))
    return paths
