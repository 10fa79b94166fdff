"""What the daemon knows, as an immutable snapshot. The API and the metrics read this and never the live state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from chains.admission import State
from chains.blocks import Block
from chains.model import Order
from chains.plan import Service
from chains.planner import Cause
from orchestrator.report import Summary
from orchestrator.tracking import Tracking


@dataclass(frozen=True)
class Load:
    offered_pps: int = 0
    verdict_drops_pps: int = 0
    overload_drops_pps: int = 0
    overloaded: bool = False
    delay_s: float = 0.0
    capacity_pps: int | None = None
    utilisation: float | None = None


@dataclass(frozen=True)
class AgentStatus:
    silent: bool
    age_s: float
    report: Summary


@dataclass(frozen=True)
class MemberStatus:
    name: str
    function: str
    kind: str
    state: State | Literal["unknown"]
    cause: str | None
    weight: int
    standby: bool
    drained: bool
    agent: AgentStatus | None
    service: Service | Literal["idle"] | None = None
    share: float = 0.0
    safe_to_stop: bool = False
    tracking: Tracking | None = None
    load: Load = Load()


@dataclass(frozen=True)
class BlockStatus:
    id: str
    protocol: int | None
    src: str | None
    dst: str | None
    src_port: int | None
    dst_port: int | None
    chains: tuple[str, ...]
    expires: datetime
    automatic: bool
    reason: str

    @classmethod
    def of(cls, block: Block) -> "BlockStatus":
        fields, expires = block.headers, datetime.fromtimestamp(round(block.expires_s, 3), UTC)
        src, dst = (str(each) if each else None for each in (fields.src, fields.dst))
        return cls(
            *(block.id, fields.protocol, src, dst, fields.src_port, fields.dst_port),
            *(block.chains, expires, block.function is not None, block.cause),
        )


@dataclass(frozen=True)
class SplitStatus:
    order: Order
    share: float


@dataclass(frozen=True)
class ClassStatus:
    name: str
    order: Order
    cause: str
    rate_pps: int | None = None
    split: tuple[SplitStatus, ...] = ()
    limit_pps: int | None = None
    shed_pps: int = 0


@dataclass(frozen=True)
class DecisionStatus:
    time: datetime
    cause: Cause
    change: str
    seen: str
    expected_gain: float | None
    measured_gain: float | None
    loads_before_pps: Mapping[str, int]
    loads_after_pps: Mapping[str, int] | None


@dataclass(frozen=True)
class ChainStatus:
    name: str
    order: Order
    mode: Literal["adaptive", "pinned"]
    configured_order: Order
    ready: bool
    cause: str | None
    tag: int | None
    classes: tuple[ClassStatus, ...]
    signatures: str
    shedding: str
    members: tuple[MemberStatus, ...]
    dropped: Mapping[str, int]
    changes: Mapping[Cause, int]
    decisions: tuple[DecisionStatus, ...]


@dataclass(frozen=True)
class SwitchStatus:
    connected: bool = False
    rules: int = 0
    rules_sent: int = 0
    dropped: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """By port and cause."""


@dataclass(frozen=True)
class Status:
    chains: Mapping[str, ChainStatus]
    members: Mapping[str, MemberStatus]
    switches: Mapping[str, SwitchStatus]
    sflow: Mapping[str, int]
    blocks: tuple[Block, ...]
    responses: Mapping[tuple[str, str], int]
    """By function and outcome."""
