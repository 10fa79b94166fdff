"""Write the set of functions that a packet still owes into its tag.

Each function of a chain holds a slot. A packet never owes the function that it is visiting, so the three priority bits
cover a chain of four. In a longer chain the further bits are added to the VLAN id. A function keeps its slot for as
long as it is in the chain: packets that are inside a member while the config changes are read as they were written.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from zlib import crc32

from chains.model import Chain, Topology, Vlan

MAX_FUNCTIONS = 8
PRIORITY_BITS = 3
LABEL_VALUES = range(1 << PRIORITY_BITS)
LAST_VLAN_ID = 4094
TAG_BYTES = 4

# Clear of the low ids that sites hand out first, and of the high ones that switches reserve.
AUTOMATIC_TAGS = range(2000, 3900)


class Tag(NamedTuple):
    vlan_id: int
    priority: int


def id_count(slots: int) -> int:
    """The consecutive VLAN ids that each way of arriving takes up."""
    return 1 << max(0, slots - 1 - PRIORITY_BITS)


@dataclass(frozen=True)
class Labels:
    """How one chain marks its frames: the VLAN id given to untagged ones, and each function's slot."""

    tag: int | None = None
    slots: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def id_count(self) -> int:
        return id_count(max(self.slots.values(), default=0) + 1)

    def vlan_id(self, arrival: Vlan | None) -> int:
        vlan_id = arrival.id if arrival else self.tag
        assert vlan_id is not None, "a chain that accepts untagged frames is always assigned a tag"
        return vlan_id

    def vlan_ids(self, arrival: Vlan | None) -> range:
        return range(self.vlan_id(arrival), self.vlan_id(arrival) + self.id_count)

    def used_ids(self, chain: Chain) -> set[int]:
        return {vlan_id for arrival in chain.arrivals for vlan_id in self.vlan_ids(arrival)}

    def tag_for(self, arrival: Vlan | None, visiting: str, owed: Collection[str]) -> Tag:
        own = self.slots[visiting]
        bits = sum(1 << (slot - (slot > own)) for slot in (self.slots[name] for name in owed))
        further, priority = divmod(bits, len(LABEL_VALUES))
        return Tag(self.vlan_id(arrival) + further, priority)


def stated_ids(chain: Chain, slots: int) -> list[int]:
    """The ids that follow from a chain's listed VLANs and stated tag, with repeats where they run into each other."""
    firsts = [*(vlan.id for vlan in chain.vlans), *([chain.tag] if chain.tag else [])]
    return [first + offset for first in firsts for offset in range(id_count(slots))]


def assign_labels(topology: Topology, held: Mapping[str, Labels]) -> dict[str, Labels]:
    """Label one fabric's chains, keeping all that they already hold."""
    chains = sorted(topology.chains.values(), key=lambda chain: chain.name)
    stated = {chain.name: stated_ids(chain, len(chain.functions)) for chain in chains}
    taken = {vlan_id for ids in stated.values() for vlan_id in ids}
    slots = {}
    for chain in chains:
        # A chain that has lost functions may hold slots beyond its length, and with them more ids than were checked.
        kept = _slots(chain, held.get(chain.name, Labels()), MAX_FUNCTIONS)
        ids = stated_ids(chain, max(kept.values()) + 1)
        further = set(ids).difference(stated[chain.name])
        if len(set(ids)) < len(ids) or further & taken or max(ids, default=0) > LAST_VLAN_ID:
            kept = _slots(chain, held.get(chain.name, Labels()), len(chain.functions))
        else:
            taken |= further
        slots[chain.name] = kept
    labels = {chain.name: Labels(chain.tag, slots[chain.name]) for chain in chains if chain.tag}

    def claim(chain: Chain, tags: Iterable[int]) -> None:
        for each in (Labels(tag, slots[chain.name]) for tag in tags if chain.name not in labels):
            if taken.isdisjoint(ids := each.vlan_ids(None)) and ids[-1] <= LAST_VLAN_ID:
                labels[chain.name] = each
                return taken.update(ids)
        return None

    for chain in chains:
        claim(chain, filter(None, [held.get(chain.name, Labels()).tag]))
    for chain in chains:
        if chain.name not in labels:
            # The id is part of an IDS's flow key. Taking it from the name keeps it the same after the switch restarts.
            first = crc32(chain.name.encode()) % len(AUTOMATIC_TAGS)
            claim(chain, [*AUTOMATIC_TAGS[first:], *AUTOMATIC_TAGS[:first], *range(1, LAST_VLAN_ID)])
    return labels


def _slots(chain: Chain, held: Labels, limit: int) -> dict[str, int]:
    holders = {slot: name for name, slot in held.slots.items() if name in chain.functions and slot < limit}
    free = (slot for slot in range(limit) if slot not in holders)
    slots = {name: slot for slot, name in holders.items()}
    return slots | {name: next(free) for name in sorted(chain.functions) if name not in slots}
