"""The shape of a config file. Checks that look at several entries at once are in `consistency`."""

from collections.abc import Collection
from ipaddress import ip_address
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue

from chains import model
from chains.class_rules import MAX_CLASSES
from chains.headers import PORT_PROTOCOLS
from chains.pools import MAX_INSTANCES
from orchestrator.config import values
from orchestrator.config.values import Address
from orchestrator.kinds import KINDS

# The must_drop packet has to fit the smallest frame that a chain may be given.
MAX_PAYLOAD_BYTES = 1200

MAX_LIFETIME_S = 366 * 24 * 3600
MAX_BLOCKS = 4096
MAX_MIGRATIONS = 1024

_NEVER_EMPTY = ("must_drop", "must_pass", "respond", "parking", "match", "tls", "sflow", "standby")
_LOOPBACK = ip_address("127.0.0.1")


def _number(low: int, high: int) -> PlainValidator:
    return PlainValidator(values.number(low, high), Annotated[int, Field(ge=low, le=high)])


def _seconds(low: float, high: float) -> PlainValidator:
    return PlainValidator(values.seconds(low, high), Annotated[float, Field(ge=low, le=high)])


def _choice(choices: Collection[str]) -> PlainValidator:
    return PlainValidator(values.choice(choices), Annotated[str, Field(json_schema_extra={"enum": [*choices]})])


class _OneOrMore(BeforeValidator):
    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        several = handler(schema)
        return {"anyOf": [several["items"], several]}


Name = Annotated[str, PlainValidator(values.name, Annotated[str, Field(pattern=f"^{values.NAME.pattern}$")])]
Port = Annotated[
    model.Port, PlainValidator(values.port, Annotated[str, Field(pattern="^[^:]+:.+$", examples=["s1:3"])])
]
Prefix = Annotated[model.Prefix, PlainValidator(values.prefix, Annotated[str, Field(examples=["198.19.0.0/16"])])]
Listen = Annotated[Address, PlainValidator(values.address, Annotated[str, Field(examples=["127.0.0.1:8080"])])]
Text = Annotated[str, PlainValidator(values.text, str), Field(min_length=1)]
Url = Annotated[str, PlainValidator(values.url, Annotated[str, Field(examples=["https://192.0.2.1:2379"])])]
VlanId = Annotated[int, _number(1, 4094)]
TransportPort = Annotated[int, _number(1, 65535)]
Lifetime = Annotated[int, _number(1, MAX_LIFETIME_S)]
OneOrMore = _OneOrMore(lambda value: value if isinstance(value, list) else [value])


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: object) -> object:
        if not isinstance(data, dict):
            return {} if data is None else data
        # An empty value is left for its own parser to judge where absence would switch something off.
        return {
            key: {} if value is None and key in _NEVER_EMPTY else value
            for key, value in data.items()
            if value is not None or key in _NEVER_EMPTY or key not in cls.model_fields
        }


class Tls(Section):
    certificate: Text
    key: Text


class MutualTls(Tls):
    authority: Text
    """The certificate that has signed the other side's own."""


class OpenFlow(Section):
    listen: Listen = Address(_LOOPBACK, 6653)
    allow: Annotated[list[Prefix], OneOrMore] = []
    tls: MutualTls | None = None
    """`rechain keys` makes the files. Beyond loopback, this or `allow` is required."""


class SFlow(Section):
    listen: Listen = Address(_LOOPBACK, 6343)
    allow: Annotated[list[Prefix], OneOrMore] = []


class Api(Section):
    listen: Listen = Address(_LOOPBACK, 8080)
    tls: Tls | None = None
    """Required beyond loopback."""


class Standby(Section):
    etcd: Annotated[list[Url], Field(min_length=1, max_length=16), OneOrMore]
    """The servers' client URLs."""
    cluster: Name = "rechain"
    """Daemons with the same name stand in for each other."""
    url: Url | None = None
    """Where clients reach this daemon's API. Default: from api.listen."""
    tls: MutualTls | None = None


class Switch(Section):
    dpid: Annotated[int, PlainValidator(values.dpid, int | str)]


class Link(Section):
    ends: tuple[Port, Port]
    encrypted: bool = False
    """Your word that a tunnel or MACsec protects it."""


def one_version(src: model.Prefix | None, dst: model.Prefix | None) -> None:
    if src and dst and src.version != dst.version:
        raise ValueError("src and dst are of different IP versions, so no packet has both")


class Headers(Section):
    protocol: Annotated[int, PlainValidator(values.protocol, int | str)] | None = None
    src: Prefix | None = None
    dst: Prefix | None = None
    src_port: TransportPort | None = None
    dst_port: TransportPort | None = None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if (self.src_port or self.dst_port) and self.protocol not in PORT_PROTOCOLS:
            raise ValueError("ports need a protocol that has them: tcp, udp or sctp")
        one_version(self.src, self.dst)
        if self.headers == model.Headers():
            raise ValueError("give at least one of protocol, src, dst, src_port and dst_port")
        return self

    @property
    def headers(self) -> model.Headers:
        return model.Headers(self.protocol, self.src, self.dst, self.src_port, self.dst_port)


class MustDrop(Headers):
    payload: str = ""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.payload.encode()) > MAX_PAYLOAD_BYTES:
            raise ValueError(f"the payload is longer than {MAX_PAYLOAD_BYTES} bytes")
        return self


class MustPass(Section):
    src: Prefix | None = None
    dst: Prefix | None = None
    dst_port: TransportPort

    @model_validator(mode="after")
    def _possible(self) -> Self:
        one_version(self.src, self.dst)
        return self


class Respond(Section):
    rules: Annotated[list[Annotated[str, PlainValidator(values.rule_id, int | str)]], Field(min_length=1), OneOrMore]
    lifetime_s: Lifetime = model.Response.lifetime_s
    budget: Annotated[int, _number(1, MAX_BLOCKS)] = model.Response.budget


class Parking(Section):
    delay_target_s: Annotated[float, _seconds(0.0005, 1)]
    """The time that a packet may spend in an instance."""
    min_active: Annotated[int, _number(1, MAX_INSTANCES)] = model.Parking.min_active
    after_s: Annotated[float, _seconds(0.5, 3600)] = model.Parking.after_s
    """For how long an instance must have been spare."""


class Instance(Section):
    outside: Port
    inside: Port
    weight: Annotated[int, _number(1, 1000)] = model.Instance.weight
    standby: bool = False
    """It gets traffic only in place of an absent instance."""
    lane: Annotated[str, _choice(list(model.Lane))] = model.Lane.PRIORITY
    """`bulk` takes the connections that have grown large."""


class Function(Section):
    kind: Annotated[str, _choice(KINDS)]
    must_drop: MustDrop | None = None
    """A packet that the member drops: the proof that it inspects."""
    must_pass: MustPass | None = None
    """A TCP connection that the member allows, to try its flow tracking with."""
    respond: Respond | None = None
    """The IDS rules whose alerts block a connection at the switch."""
    on_failure: Annotated[str, _choice(list(model.OnFailure))] = model.OnFailure.BLOCK
    """What happens when no instance is left."""
    parking: Parking | None = None
    """Give no traffic to instances that the load does not need."""
    max_migrations: Annotated[int, _number(1, MAX_MIGRATIONS)] = model.Function.max_migrations
    """Connections that may be in the bulk lane at once."""
    instances: Annotated[dict[Name, Instance], Field(min_length=1)]


class Vlan(Section):
    id: VlanId
    priority: Annotated[int, _number(0, 7)]


class Chain(Section):
    outside: Port
    inside: Port
    functions: Annotated[list[Name], Field(min_length=1)]
    """The order to start from and to return to, from the outside in."""
    before: list[tuple[Name, Name]] = []
    """Pairs whose first always stands nearer the outside."""
    match: Annotated[list[Headers], Field(min_length=1), OneOrMore] = []
    """The packets that the chain takes, as they look inbound. Default: all."""
    vlans: list[Vlan] = []
    """Tagged frames to accept, and the priority that they leave with."""
    untagged: bool = True
    tag: VlanId | None = None
    """The VLAN id that untagged frames carry inside the chain."""
    mtu: Annotated[int, _number(1280, 9216)] = model.Chain.mtu
    shed: bool = model.Chain.shed
    """Whether meters may hold floods back."""
    max_classes: Annotated[int, _number(0, MAX_CLASSES)] = model.Chain.max_classes
    max_class_rules: Annotated[int, _number(0, 65535)] = model.Chain.max_class_rules
    mode: Annotated[str, _choice(list(model.Mode))] = model.Mode.ADAPTIVE
    """`observe` plans and explains, and changes no order."""
    steering: Annotated[str, _choice(list(model.Steering))] = model.Steering.TAG
    """`port` needs no tag, and closes the chain for a moment at each reorder."""
    require_encrypted: bool = False
    """It crosses only links that are declared encrypted, and closes if there is none."""


class File(Section):
    openflow: OpenFlow = OpenFlow()
    sflow: SFlow | None = None
    api: Api = Api()
    standby: Standby | None = None
    """Elect one of several daemons through etcd."""
    state_dir: Text = "/var/lib/rechain"
    switches: dict[Name, Switch] = {}
    links: list[Link] = []
    allowlist: Annotated[list[Prefix], OneOrMore] = []
    """Sources that are never shed, nor blocked on an alert. They are still inspected."""
    functions: dict[Name, Function] = {}
    chains: dict[Name, Chain] = {}


SECTIONS: dict[str, type[Section]] = {
    "": File,
    "openflow": OpenFlow,
    "sflow": SFlow,
    "api": Api,
    "standby": Standby,
    "standby.tls": MutualTls,
    "tls": Tls,
    "openflow.tls": MutualTls,
    "switches": Switch,
    "links": Link,
    "functions": Function,
    "must_drop": MustDrop,
    "must_pass": MustPass,
    "respond": Respond,
    "parking": Parking,
    "instances": Instance,
    "chains": Chain,
    "match": Headers,
    "vlans": Vlan,
}
"""The section found under each key."""
