"""The rules of a fabric's migrations, as far as its switches have room. Every other rule comes first."""

from collections import Counter
from collections.abc import Iterable, Mapping

from chains.migration import Migration
from chains.migration_rules import Moulds, migration_moulds, migration_rules
from chains.model import PortId, Topology
from chains.plan import Plan
from chains.rules import Rule, bind


class Migrated:
    def __init__(self) -> None:
        self._moulds: dict[str, tuple[Moulds, Mapping[PortId, int]]] = {}
        self._rules: dict[Migration, dict[str, list[Rule]]] = {}
        self.in_force: tuple[Migration, ...] = ()

    def follow(self, topology: Topology, plan: Plan, numbers: Mapping[str, Mapping[PortId, int]]) -> None:
        """`numbers` has the ports of each switch."""
        self._plan, self._rules = plan, {}
        self._moulds = {name: (migration_moulds(topology, plan, name), own) for name, own in numbers.items()}

    def rules(self, migrations: Iterable[Migration], room: Mapping[str, float]) -> dict[str, list[Rule]]:
        """By switch. A migration has all of its rules or none."""
        self._rules = {each: self._rules.get(each) or self._make(each) for each in migrations}
        tables: dict[str, list[Rule]] = {name: [] for name in room}
        fitting = []
        for each, own in self._rules.items():
            needed = Counter({name: len(rules) for name, rules in own.items() if name in room})
            if needed.total() and all(len(tables[name]) + count <= room[name] for name, count in (+needed).items()):
                fitting.append(each)
                for name in needed:
                    tables[name] += own[name]
        self.in_force = tuple(fitting)
        return tables

    def _make(self, migration: Migration) -> dict[str, list[Rule]]:
        return {
            name: bind(migration_rules(moulds, self._plan, migration), numbers)
            for name, (moulds, numbers) in self._moulds.items()
        }
