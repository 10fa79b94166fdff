"""All that outlasts a switch's connection: what was learned, what operators asked for, what agents said."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from chains.capacity import Capacity
from chains.governor import Governor
from chains.pools import Holders
from orchestrator.blocks import Blocks
from orchestrator.witness import Witness


@dataclass
class Memory:
    governors: Mapping[str, Governor]
    blocks: Blocks
    drained: set[str]
    forced: set[str] = field(default_factory=set)
    """Instances that an operator has told to take their share, whatever that does to connections."""
    witnesses: dict[str, Witness] = field(default_factory=dict)
    holders: dict[str, Holders] = field(default_factory=dict)
    """By function, the last that were in force."""
    capacities: dict[tuple[str, str | None], Capacity] = field(default_factory=dict)
    """By function and instance; with no instance, the whole pool's."""
