"""What an agent tells the daemon. Every size and number is bounded, since the daemon does not trust it."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, IPvAnyNetwork, model_validator

from chains.headers import PORT_PROTOCOLS
from chains.model import Headers

MAX_REPORT_BYTES = 256 * 1024
MAX_RULES = 32
MAX_ALERTS = 128
MAX_PATTERNS = 16
MAX_NOTES = 32
MAX_PROCESSES = 64
MAX_TEXT = 300
MAX_DELAYS = 64

# An agent needs 15 a second at most.
MAX_REPORTS_PER_S = 50


def printable(text: str) -> str:
    """So that nothing from a rule or a packet can pose as a line of a log or command a terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else "\ufffd" for each in text)


Text = Annotated[str, AfterValidator(lambda text: printable(text[:MAX_TEXT]))]
Amount = Annotated[float, Field(ge=0, le=1e15)]
Share = Annotated[float, Field(ge=0, le=1)]
TransportPort = Annotated[int, Field(ge=0, le=65535)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Fields(Part):
    """The headers of one packet, or those that a rule matches. What is left out is unknown, or any."""

    protocol: Annotated[int, Field(ge=0, le=255)] | None = None
    src: IPvAnyNetwork | None = None
    dst: IPvAnyNetwork | None = None
    src_port: TransportPort | None = None
    dst_port: TransportPort | None = None

    @model_validator(mode="after")
    def _possible(self) -> "Fields":
        if self.src and self.dst and self.src.version != self.dst.version:
            raise ValueError("src and dst are of different IP versions")
        if (self.src_port, self.dst_port) != (None, None) and self.protocol not in PORT_PROTOCOLS:
            raise ValueError("ports need a protocol that has them")
        if any(getattr(each.network_address, "scope_id", None) for each in (self.src, self.dst) if each):
            raise ValueError("an address has a zone")
        return self

    @property
    def headers(self) -> Headers:
        return Headers(self.protocol, self.src, self.dst, self.src_port, self.dst_port)


class Alert(Fields):
    rule: Text
    dropped: bool


class FiringRule(Part):
    id: Text
    text: Text = ""
    rate_per_s: Amount
    """Packets for a kernel filter. For an IDS it is alerts, and one of those may stand for a whole flow."""
    drops: bool
    headers: Annotated[list[Fields], Field(max_length=MAX_PATTERNS)] = []
    """What a kernel filter's rule matches, or a few of the packets that an IDS's rule fired on."""
    is_match: bool = False
    """Which of the two `headers` holds."""


class Process(Part):
    name: Text
    pid: Annotated[int, Field(ge=0, le=1 << 32)]
    cpu_cores: Amount
    memory_bytes: Annotated[int, Field(ge=0, le=1 << 60)]


class Advice(Part):
    problem: Text
    mend: Text


class HostLoad(Part):
    cores: Annotated[list[Share], Field(max_length=1024)] = []
    processes: Annotated[list[Process], Field(max_length=MAX_PROCESSES)] = []
    memory_share: Share = 0.0
    nic_drops_pps: Amount = 0.0
    busy: Share = 0.0
    """Of whatever would run out first: an IDS's busiest thread or its CPU quota, or the busiest core's packet work."""
    busiest_thread: Share = 0.0


class Summary(HostLoad):
    interval_s: Annotated[float, Field(gt=0, le=1e6)]
    verdict_drops_pps: Amount | None = None
    overload_drops_pps: Amount | None = None
    alerts_per_s: Amount = 0.0
    detection_delays_s: Annotated[list[Annotated[float, Field(ge=0, le=1e3)]], Field(max_length=MAX_DELAYS)] = []
    """From packet to alert, for a sample of the alerts."""
    power_w: Amount | None = None
    """Of the CPU packages, where the host has RAPL."""
    frequency_hz: Amount | None = None
    """The cap that the agent has set."""
    speed: Annotated[float, Field(ge=0.01, le=1)] = 1.0
    """That cap, as a share of the highest frequency."""
    rules: Annotated[list[FiringRule], Field(max_length=MAX_RULES)] = []
    problems: Annotated[list[Text], Field(max_length=MAX_NOTES)] = []
    """Sources that cannot be read."""
    advice: Annotated[list[Advice], Field(max_length=MAX_NOTES)] = []


class Report(Part):
    summary: Summary | None = None
    """Left out when alerts are sent ahead of it."""
    alerts: Annotated[list[Alert], Field(max_length=MAX_ALERTS)] = []


class Instructions(Part):
    """The daemon's answer."""

    urgent_rules: list[str] = []
    """Alerts of these are sent at once."""
    mtu: int = 1500
    delay_target_s: Annotated[float, Field(gt=0)] | None = None
    """Given only while heartbeats show that it is held. The CPU may be slowed as far as it allows."""
