"""The rules of a fabric's migrations, as far as its switches have room. Every other rule comes first."""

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
        self._signatures: Mapping[str, object] = {}
        self.in_force: tuple[Migration, ...] = ()

    def follow(self, topology: Topology, plan: Plan, numbers: Mapping[str, Mapping[PortId, int]]) -> None:
        """`numbers` has the ports of each switch."""
        moulds = {name: (migration_moulds(topology, plan, name), own) for name, own in numbers.items()}
        signatures = {name: [one.signature for one in each.classes] for name, each in plan.chains.items()}
        same = {name for name, own in signatures.items() if own == self._signatures.get(name)}
        kept = self._rules if moulds == self._moulds else {}
        self._rules = {each: rules for each, rules in kept.items() if each.chain in same}
        self._plan, self._moulds, self._signatures = plan, moulds, signatures

    def rules(self, migrations: Iterable[Migration], room: Mapping[str, float]) -> dict[str, list[Rule]]:
        """By switch. A migration has all of its rules or none."""
        self._rules = {each: self._rules[each] if each in self._rules else self._make(each) for each in migrations}
        tables: dict[str, list[Rule]] = {name: [] for name in room}
        fitting = []
        for each, own in self._rules.items():
            if own and all(len(tables.get(name, ())) + len(rules) <= room.get(name, 0) for name, rules in own.items()):
                fitting.append(each)
                for name, rules in own.items():
                    tables[name] += rules
        self.in_force = tuple(fitting)
        return tables

    def _make(self, migration: Migration) -> dict[str, list[Rule]]:
        return {
            name: rules
            for name, (moulds, numbers) in self._moulds.items()
            if (rules := bind(migration_rules(moulds, self._plan, migration), numbers))
        }
