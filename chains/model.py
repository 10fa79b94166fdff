"""The network as the operator describes it. A topology never changes; a new config is a new topology."""

from collections.abc import Mapping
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

    def entrance(self, direction: Direction) -> Port:
        return self.outside if direction is Direction.INBOUND else self.inside

    def exit(self, direction: Direction) -> Port:
        return self.inside if direction is Direction.INBOUND else self.outside


@dataclass(frozen=True)
class Instance(Span):
    """One two-port host that does a function's work."""

    weight: int = 1
    standby: bool = False


@dataclass(frozen=True)
class Response:
    """The IDS rules whose alerts block a connection at the switch, each as gid:sid."""

    rules: frozenset[str]
    lifetime_s: int = 300
    budget: int = 256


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
    links: tuple[tuple[Port, Port], ...] = ()
    allowlist: tuple[Prefix, ...] = ()
    """Addresses that are never put in a class, and so never shed, nor blocked on an alert."""

    @cached_property
    def function_of(self) -> Mapping[str, Function]:
        """By the name of any of its instances."""
        return {each.name: function for function in self.functions.values() for each in function.instances}

    def chains_on(self, switch: str) -> list[Chain]:
        return [chain for chain in self.chains.values() if chain.outside.switch == switch]

    def chains_through(self, function: str) -> list[Chain]:
        return [chain for chain in self.chains.values() if function in chain.functions]

    def functions_on(self, switch: str) -> list[Function]:
        """The functions that the switch's chains use. One that no chain uses is left alone."""
        names = dict.fromkeys(name for chain in self.chains_on(switch) for name in chain.functions)
        return [self.functions[name] for name in names]

    def ports_on(self, switch: str) -> list[Port]:
        spans = [
            *self.chains_on(switch),
            *(each for function in self.functions_on(switch) for each in function.instances),
        ]
        return list(dict.fromkeys(port for span in spans for port in span.ports))
