"""What the daemon knows, as an immutable snapshot. The API and the metrics read this and never the live state."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from chains.admission import State
from chains.blocks import Block
from chains.migration import Migration
from chains.model import Lane, OnFailure, Order, Steering, Topology
from chains.plan import Plan, Service
from chains.planner import Cause
from orchestrator.report import Summary
from orchestrator.tracking import Tracking
from orchestrator.witness import Delays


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
    lane: Lane = Lane.PRIORITY
    migrations: int = 0
    """The connections that it has taken from the priority lane."""
    parked: bool = False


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
    protocol: int | None = None


@dataclass(frozen=True)
class DecisionStatus:
    """It is stored as JSON, so a new field needs a default."""

    id: int
    time: datetime
    chain: str | None
    actor: str
    cause: str
    change: str
    seen: str
    sentence: str
    applied: bool = True
    expected_gain: float | None = None
    measured_gain: float | None = None
    loads_before_pps: Mapping[str, int] | None = None
    loads_after_pps: Mapping[str, int] | None = None


@dataclass(frozen=True)
class ChainStatus:
    name: str
    order: Order
    mode: Literal["adaptive", "pinned", "observe"]
    pin_expires: datetime | None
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
    steering: Steering = Steering.TAG
    reorder_gap_s: float | None = None
    """With `steering: port`, for how long the entrances were closed the last time."""


@dataclass(frozen=True)
class FunctionStatus:
    name: str
    kind: str
    on_failure: OnFailure
    chains: tuple[str, ...]
    instances: tuple[str, ...]
    service: Service | None = None
    load: Load = Load()
    cutoff_bytes: int | None = None
    """With a bulk lane, the size at which a connection migrates."""
    parking: str | None = None
    """Where the config asks for it: `on`, or `off` and the cause."""


@dataclass(frozen=True)
class PortStatus:
    number: int
    name: str
    up: bool
    used_as: str | None
    dropped: Mapping[str, int]


@dataclass(frozen=True)
class SwitchStatus:
    name: str
    dpid: str
    connected: bool = False
    address: str | None = None
    problem: str | None = None
    rules: int = 0
    rules_sent: int = 0
    has_meters: bool | None = None
    ports: tuple[PortStatus, ...] = ()
    table_size: int | None = None
    limits: tuple[str, ...] = ()
    """What it cannot do, and what is lost by that."""
    drifted_rules: int = 0
    """Changed by someone else, and repaired."""


@dataclass(frozen=True)
class LinkStatus:
    name: str
    ends: tuple[str, str]
    encrypted: bool
    state: State | Literal["unknown"] = "unknown"
    cause: str | None = None
    in_use: bool = False
    loads: tuple[Load, Load] = (Load(), Load())
    """Of what each end sends."""


@dataclass(frozen=True)
class DaemonStatus:
    loop_lag_s: float
    reloads: Mapping[str, int]
    reload_problem: str | None
    lost_records: int
    role: Literal["alone", "leader", "standby"] = "alone"
    leader: str | None = None
    """The URL of its API."""
    problems: tuple[str, ...] = ()
    """With the store or with etcd. Steering goes on."""


@dataclass(frozen=True)
class Status:
    topology: Topology
    plans: Mapping[str, Plan]
    daemon: DaemonStatus
    functions: Mapping[str, FunctionStatus]
    chains: Mapping[str, ChainStatus]
    members: Mapping[str, MemberStatus]
    switches: Mapping[str, SwitchStatus]
    links: Mapping[str, LinkStatus]
    sflow: Mapping[str, int]
    blocks: tuple[Block, ...]
    responses: Mapping[tuple[str, str], int]
    """By function and outcome."""
    migrations: tuple[Migration, ...]
    detection_delays: Mapping[str, Delays]
    """By instance, for each IDS."""
