"""The network as the operator describes it. A topology never changes; a new config is a new topology."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

Order = tuple[str, ...]
"""Function names, from the outside in."""

Prefix = IPv4Network | IPv6Network
PortId = int | str


class Direction(StrEnum):
    INBOUND = "inbound"
    OUTBOUND = "outbound"

    @property
    def back(self) -> "Direction":
        return Direction.OUTBOUND if self is Direction.INBOUND else Direction.INBOUND

    def along(self, order: Order) -> Order:
        """Return traffic meets the functions in reverse, as it would if they were cabled in a row."""
        return order if self is Direction.INBOUND else order[::-1]


class OnFailure(StrEnum):
    BLOCK = "block"
    BYPASS = "bypass"


class Mode(StrEnum):
    ADAPTIVE = "adaptive"
    OBSERVE = "observe"
    """Plan and explain, and change no order."""


class Steering(StrEnum):
    TAG = "tag"
    PORT = "port"
    """With no tag. The entrances close for each reorder."""


class Lane(StrEnum):
    PRIORITY = "priority"
    BULK = "bulk"
    """For connections that have passed the cutoff."""


class Port(NamedTuple):
    switch: str
    id: PortId

    def __str__(self) -> str:
        return f"{self.switch}:{self.id}"


@dataclass(frozen=True)
class Headers:
    """A set of IP packets. A field that is None allows any value."""

    protocol: int | None = None
    src: Prefix | None = None
    dst: Prefix | None = None
    src_port: int | None = None
    dst_port: int | None = None


@dataclass(frozen=True)
class MustDrop:
    headers: Headers
    payload: bytes = b""


@dataclass(frozen=True)
class Span:
    """Anything that traffic crosses between two switch ports."""

    name: str
    outside: Port
    inside: Port

    @property
    def ports(self) -> tuple[Port, Port]:
        return self.outside, self.inside

    @property
    def switches(self) -> tuple[str, str]:
        return self.outside.switch, self.inside.switch

    def entrance(self, direction: Direction) -> Port:
        return self.outside if direction is Direction.INBOUND else self.inside

    def exit(self, direction: Direction) -> Port:
        return self.inside if direction is Direction.INBOUND else self.outside


@dataclass(frozen=True)
class Instance(Span):
    """One two-port host that does a function's work."""

    weight: int = 1
    standby: bool = False
    lane: Lane = Lane.PRIORITY

    @property
    def bulk(self) -> bool:
        return self.lane is Lane.BULK


@dataclass(frozen=True)
class Link(Span):
    """A cable between two switches. Which end counts as outside means nothing."""

    encrypted: bool = False

    @classmethod
    def between(cls, one: Port, other: Port, *, encrypted: bool = False) -> "Link":
        return cls(f"{one}-{other}", one, other, encrypted)


@dataclass(frozen=True)
class Response:
    """The IDS rules whose alerts block a connection at the switch, each as gid:sid."""

    rules: frozenset[str]
    lifetime_s: int = 300
    budget: int = 256


@dataclass(frozen=True)
class Parking:
    """The terms on which instances that the load does not need get no traffic."""

    delay_target_s: float
    min_active: int = 1
    after_s: float = 10.0


@dataclass(frozen=True)
class Function:
    name: str
    kind: str
    instances: tuple[Instance, ...]
    must_drop: MustDrop | None = None
    on_failure: OnFailure = OnFailure.BLOCK
    must_pass: Headers | None = None
    """A TCP connection that the function allows, to test its flow tracking with."""
    response: Response | None = None
    parking: Parking | None = None
    max_migrations: int = 256

    @cached_property
    def bulk_lane(self) -> list[str]:
        return [each.name for each in self.instances if each.bulk]


@dataclass(frozen=True)
class Vlan:
    """A VLAN that a chain accepts, and the priority that its frames leave with."""

    id: int
    priority: int


@dataclass(frozen=True)
class Chain(Span):
    functions: Order
    before: tuple[tuple[str, str], ...] = ()
    match: tuple[Headers, ...] = ()
    vlans: tuple[Vlan, ...] = ()
    untagged: bool = True
    tag: int | None = None
    mtu: int = 1500
    shed: bool = True
    max_classes: int = 32
    max_class_rules: int = 256
    mode: Mode = Mode.ADAPTIVE
    steering: Steering = Steering.TAG
    encrypted: bool = False
    """It may cross only links that are."""

    @property
    def by_port(self) -> bool:
        return self.steering is Steering.PORT

    @property
    def arrivals(self) -> tuple[Vlan | None, ...]:
        """The ways in which a frame may arrive: untagged (None) or on a listed VLAN."""
        return (None, *self.vlans) if self.untagged else self.vlans


@dataclass(frozen=True)
class Switch:
    name: str
    dpid: int


@dataclass(frozen=True)
class Topology:
    switches: Mapping[str, Switch]
    functions: Mapping[str, Function]
    chains: Mapping[str, Chain]
    links: tuple[Link, ...] = ()
    allowlist: tuple[Prefix, ...] = ()
    """Addresses that are never put in a class, and so never shed, nor blocked on an alert."""

    @cached_property
    def function_of(self) -> Mapping[str, Function]:
        """By the name of any of its instances."""
        return {each.name: function for function in self.functions.values() for each in function.instances}

    @cached_property
    def used_functions(self) -> list[Function]:
        """One that no chain uses is left alone."""
        return [self.functions[name] for name in dict.fromkeys(n for c in self.chains.values() for n in c.functions)]

    @cached_property
    def ports(self) -> list[Port]:
        spans = [*self.chains.values(), *self.instances(self.used_functions), *self.links]
        return list(dict.fromkeys(port for span in spans for port in span.ports))

    @cached_property
    def far_ends(self) -> Mapping[Port, Port]:
        return {link.entrance(way): link.exit(way) for link in self.links for way in Direction}

    @cached_property
    def linked_switches(self) -> list[set[str]]:
        return joined(self.switches, (link.switches for link in self.links))

    @cached_property
    def fabrics(self) -> list["Topology"]:
        """The parts that links hold together. No packet goes from one to another, so each is run by itself."""
        parts = []
        for group in self.linked_switches:
            chains = {name: each for name, each in self.chains.items() if each.outside.switch in group}
            functions = {name: self.functions[name] for chain in chains.values() for name in chain.functions}
            links = tuple(each for each in self.links if each.outside.switch in group)
            switches = {name: each for name, each in self.switches.items() if name in group}
            parts.append(Topology(switches, functions, chains, links, self.allowlist))
        return parts

    def fabric_of(self, switch: str) -> "Topology":
        return next(each for each in self.fabrics if switch in each.switches)

    def chains_through(self, function: str) -> list[Chain]:
        return self._users.get(function, [])

    def switches_of(self, chain: Chain) -> list[str]:
        """Those with its edges and members. Its packets may cross others on their way."""
        return self._switches[chain.name]

    @cached_property
    def _users(self) -> dict[str, list[Chain]]:
        users: dict[str, list[Chain]] = {}
        for chain in self.chains.values():
            for name in chain.functions:
                users.setdefault(name, []).append(chain)
        return users

    @cached_property
    def _switches(self) -> dict[str, list[str]]:
        switches = {}
        for chain in self.chains.values():
            spans = [chain, *self.instances(self.functions[name] for name in chain.functions if name in self.functions)]
            switches[chain.name] = list(dict.fromkeys(name for span in spans for name in span.switches))
        return switches

    @staticmethod
    def instances(functions: Iterable[Function]) -> list[Instance]:
        return [each for function in functions for each in function.instances]


def joined(names: Iterable[str], ties: Iterable[Iterable[str]]) -> list[set[str]]:
    """The groups of names that the ties connect."""
    groups = {name: {name} for name in names}
    for tie in ties:
        whole = set().union(*(groups.get(name, ()) for name in tie))
        groups |= dict.fromkeys(whole, whole)
    return list({id(group): group for group in groups.values()}.values())
