"""Hand each sample that goes into or comes out of a priority instance, either way, to its pool's migrator."""

from collections.abc import Callable, Mapping

from chains.migration import Migration, Sighting
from chains.model import Direction, Port
from orchestrator.lineup import Lineup
from orchestrator.pool import Pool
from orchestrator.sflow.datagram import Sample


class Lookout:
    def __init__(self, lineup: Lineup, on_migration: Callable[[Pool, str, Migration], None]) -> None:
        """`on_migration` is also told the instance that the connection leaves."""
        self._on_migration = on_migration
        self._entrances: dict[Port | None, tuple[Pool, str, Direction]] = {}
        self._exits: dict[Port, tuple[Pool, str, Direction, Mapping[int, str]]] = {}
        for name, pool in lineup.pools.items():
            users = lineup.topology.chains_through(name)
            chains = {vlan_id: each.name for each in users for vlan_id in lineup.labels[each.name].used_ids(each)}
            for each in (each for each in pool.function.instances if pool.function.bulk_lane and not each.bulk):
                self._entrances |= {each.entrance(way): (pool, each.name, way) for way in Direction}
                self._exits |= {each.exit(way): (pool, each.name, way, chains) for way in Direction}

    @property
    def watching(self) -> bool:
        return bool(self._exits)

    def add(self, came: Port, went: Port | None, sample: Sample, now_s: float) -> None:
        """A packet has two chances to be sampled, so each sample stands for half as much."""
        _, _, one_in, frame_bytes, vlan_id, header, numbers = sample
        sightings = [(*self._entrances[went], None)] if went in self._entrances else []
        exits = [(*own[:3], own[3].get(vlan_id))] if (own := self._exits.get(came)) else []
        for pool, name, way, chain in (*sightings, *exits):
            seen = Sighting(way, header, frame_bytes * one_in / 2, numbers, chain)
            if begun := pool.staffing.migrator.sight(seen, now_s):
                self._on_migration(pool, name, begun)
