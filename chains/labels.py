"""Write the set of functions that a packet still owes into the priority bits of its tag.

Each function of a chain holds one of four slots. A packet never owes the function that it is visiting, so three bits
cover the other three slots. A function keeps its slot for as long as it is in the chain: packets that are inside a
member while the config changes are then read as they were written.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import count
from zlib import crc32

from chains.model import Chain, Topology, Vlan

MAX_FUNCTIONS = 4
LABEL_VALUES = range(8)

# Clear of the low ids that sites hand out first, and of the high ones that switches reserve.
AUTOMATIC_TAGS = range(2000, 3900)


@dataclass(frozen=True)
class Labels:
    """How one chain marks its frames: the VLAN id given to untagged ones, and each function's slot."""

    tag: int | None = None
    slots: Mapping[str, int] = field(default_factory=dict)

    def vlan_id(self, arrival: Vlan | None) -> int:
        vlan_id = arrival.id if arrival else self.tag
        assert vlan_id is not None, "a chain that accepts untagged frames is always assigned a tag"
        return vlan_id

    def encode(self, visiting: str, owed: Collection[str]) -> int:
        own = self.slots[visiting]
        return sum(1 << (slot - (slot > own)) for slot in (self.slots[name] for name in owed))


def assign_labels(topology: Topology, switch: str, held: Mapping[str, Labels]) -> dict[str, Labels]:
    """Label the switch's chains, keeping all that they already hold."""
    chains = sorted(topology.chains_on(switch), key=lambda chain: chain.name)
    tags = {chain.name: chain.tag for chain in chains if chain.tag}
    taken = {vlan.id for chain in chains for vlan in chain.vlans} | set(tags.values())
    for name, labels in held.items():
        if name not in tags and labels.tag and labels.tag not in taken:
            tags[name] = labels.tag
            taken.add(labels.tag)
    for chain in chains:
        if chain.name not in tags:
            tags[chain.name] = _free_tag(chain, taken)
            taken.add(tags[chain.name])
    return {chain.name: Labels(tags[chain.name], _slots(chain, held.get(chain.name, Labels()))) for chain in chains}


def _free_tag(chain: Chain, taken: Collection[int]) -> int:
    # The id is part of an IDS's flow key. Taking it from the name keeps it the same after the switch restarts.
    candidates = (AUTOMATIC_TAGS[n % len(AUTOMATIC_TAGS)] for n in count(crc32(chain.name.encode())))
    return next(tag for tag in candidates if tag not in taken)


def _slots(chain: Chain, held: Labels) -> dict[str, int]:
    holders = {slot: name for name, slot in held.slots.items() if name in chain.functions and slot < MAX_FUNCTIONS}
    free = (slot for slot in range(MAX_FUNCTIONS) if slot not in holders)
    slots = {name: slot for slot, name in holders.items()}
    return slots | {name: next(free) for name in sorted(chain.functions) if name not in slots}
