"""A plan is all that the compiler needs besides the topology. Equal plans give equal rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from chains.labels import Labels
from chains.model import Function, Order, Port
from chains.pools import Holders, home
from chains.signature import Signature
from chains.streams import Route
from chains.transit import Transit


class Service(StrEnum):
    """What happens to a packet that owes a function."""

    SERVE = "serve"
    BLOCK = "block"
    BYPASS = "bypass"


class Gate(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    """Nothing enters, and what is inside goes on."""
    EMPTYING = "emptying"
    """Nothing enters, and what comes out of a member is dropped."""


@dataclass(frozen=True)
class PoolPlan:
    service: Service
    holders: Holders = ()
    trusted: frozenset[str] = frozenset()
    """The instances whose output goes on. One that has just lost its shares is still handing packets back."""

    @classmethod
    def at_full_strength(cls, function: Function) -> "PoolPlan":
        return cls(Service.SERVE, home(function), frozenset(each.name for each in function.instances))


@dataclass(frozen=True)
class ClassPlan:
    signature: Signature
    route: Route
    split_by: str | None = None
    """The field whose low bits pick the bucket, where the route has several orders."""
    spared: bool = False
    """Users share its headers. Its rules say so, for a later daemon to know."""


@dataclass(frozen=True)
class ChainPlan:
    order: Order
    labels: Labels
    hold_fragments: bool = False
    """Keep IP fragments to the configured order.

    A member that reassembles a datagram hands back one label for all of its fragments. Had they come by different
    orders, one of them would leave with another's label and skip what it still owed.
    """
    classes: tuple[ClassPlan, ...] = ()
    """The narrowest first."""
    gate: Gate = Gate.OPEN


@dataclass(frozen=True)
class Plan:
    chains: Mapping[str, ChainPlan]
    pools: Mapping[str, PoolPlan]
    sees_stacked_tags: bool = True
    """Whether the switch can tell two tags from one. Listed VLANs are let in only if it can."""
    meters: Mapping[tuple[str, Signature], int] = field(default_factory=dict)
    """The meter that each shed class goes through, by chain and signature. A meter's rate is no part of any rule."""
    transit: Transit = field(default_factory=Transit)
    marks: Mapping[Port, int] = field(default_factory=dict)
    """Numbers for the rules that catch probes to carry in their cookie, which shows when a change has taken hold."""
