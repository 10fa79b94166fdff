"""All that outlasts a switch's connection: what was learned, what operators asked for, what agents said."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from chains.capacity import Capacity
from chains.governor import Governor
from chains.labels import Labels
from chains.plan import Plan
from chains.pools import Holders
from chains.renames import Renames
from orchestrator.blocks import Blocks
from orchestrator.errors import RechainError
from orchestrator.history import History
from orchestrator.store import Store
from orchestrator.witness import Witness


@dataclass
class Memory:
    store: Store
    history: History
    blocks: Blocks
    identity: bytes
    governors: Mapping[str, Governor] = field(default_factory=dict)
    pins_end_s: dict[str, float] = field(default_factory=dict)
    """By chain, since the epoch, for the pins that have a lifetime."""
    forced: set[str] = field(default_factory=set)
    """Instances that are to take their share, whatever that does to connections."""
    dealt: set[str] = field(default_factory=set)
    """The functions that have served under this daemon."""
    witnesses: dict[str, Witness] = field(default_factory=dict)
    capacities: dict[tuple[str, str | None], Capacity] = field(default_factory=dict)
    """By function and instance; with no instance, the whole pool's."""

    def __post_init__(self) -> None:
        self.load()

    def load(self) -> None:
        self.drained = set(self.store.facts("drains"))
        self.labels: dict[str, Labels] = dict(self.store.facts("labels"))
        self.holders: dict[str, Holders] = dict(self.store.facts("holders"))
        """By function, the last that were in force."""

    def rename(self, renames: Renames) -> None:
        """What was asked of a thing, or dealt to it, follows it to its new name."""
        pins, modes = self.store.facts("pins"), self.store.facts("mode")
        for old, new in renames.chains.items():
            for name, pin, mode in ((new, pins.get(old), modes.get(old)), (old, None, None)):
                self.store.set_fact("pins", name, pin)
                self.store.set_fact("mode", name, mode)
        for old, new in renames.instances.items():
            if old in self.drained:
                self.store.set_fact("drains", new, True)
                self.store.set_fact("drains", old, None)
                self.drained ^= {old, new}
        self.blocks.rename(renames.chains)
        self.holders |= {
            renames.functions.get(name, name): tuple(renames.instances.get(each, each) for each in holders)
            for name, holders in sorted(self.holders.items(), key=lambda item: item[0] in renames.functions)
        }

    def keep(self, plan: Plan) -> None:
        """Labels and holders depend on what went before. Kept, they give an emptied switch the same rules again."""
        self.labels |= {name: each.labels for name, each in plan.chains.items()}
        with suppress(RechainError):  # Steering goes on whatever the disk does.
            for name, chain in plan.chains.items():
                self.store.set_fact("labels", name, chain.labels)
            for name, pool in plan.pools.items():
                if pool.holders:
                    self.store.set_fact("holders", name, pool.holders)
