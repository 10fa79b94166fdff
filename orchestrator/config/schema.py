"""The shape of a config file. Checks that look at several entries at once are in `consistency`."""

from ipaddress import ip_address
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from chains import model
from chains.class_rules import MAX_CLASSES
from chains.headers import PORT_PROTOCOLS
from orchestrator.config import values
from orchestrator.config.values import Address
from orchestrator.kinds import KINDS

# The must_drop packet has to fit the smallest frame that a chain may be given.
MAX_PAYLOAD_BYTES = 1200

MAX_LIFETIME_S = 366 * 24 * 3600
MAX_BLOCKS = 4096

_NEVER_EMPTY = ("must_drop", "must_pass", "respond", "match", "tls", "sflow")
_LOOPBACK = ip_address("127.0.0.1")

Name = Annotated[str, PlainValidator(values.name)]
Port = Annotated[model.Port, PlainValidator(values.port)]
Prefix = Annotated[model.Prefix, PlainValidator(values.prefix)]
Listen = Annotated[Address, PlainValidator(values.address)]
Text = Annotated[str, PlainValidator(values.text), Field(min_length=1)]
VlanId = Annotated[int, PlainValidator(values.number(1, 4094))]
TransportPort = Annotated[int, PlainValidator(values.number(1, 65535))]
Lifetime = Annotated[int, PlainValidator(values.number(1, MAX_LIFETIME_S))]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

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


class OpenFlow(Section):
    listen: Listen = Address(_LOOPBACK, 6653)
    allow: Annotated[list[Prefix], OneOrMore] = []


class SFlow(Section):
    listen: Listen = Address(_LOOPBACK, 6343)
    allow: Annotated[list[Prefix], OneOrMore] = []


class Tls(Section):
    certificate: Text
    key: Text


class Api(Section):
    listen: Listen = Address(_LOOPBACK, 8080)
    tls: Tls | None = None


class Switch(Section):
    dpid: Annotated[int, PlainValidator(values.dpid)]


class Link(Section):
    ends: tuple[Port, Port]


def _one_version(src: model.Prefix | None, dst: model.Prefix | None) -> None:
    if src and dst and src.version != dst.version:
        raise ValueError("src and dst are of different IP versions, so no packet has both")


class Headers(Section):
    protocol: Annotated[int, PlainValidator(values.protocol)] | None = None
    src: Prefix | None = None
    dst: Prefix | None = None
    src_port: TransportPort | None = None
    dst_port: TransportPort | None = None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if (self.src_port or self.dst_port) and self.protocol not in PORT_PROTOCOLS:
            raise ValueError("ports need a protocol that has them: tcp, udp or sctp")
        _one_version(self.src, self.dst)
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
        _one_version(self.src, self.dst)
        return self


class Respond(Section):
    rules: Annotated[list[Annotated[str, PlainValidator(values.rule_id)]], Field(min_length=1), OneOrMore]
    lifetime_s: Lifetime = model.Response.lifetime_s
    budget: Annotated[int, PlainValidator(values.number(1, MAX_BLOCKS))] = model.Response.budget


class Instance(Section):
    outside: Port
    inside: Port
    weight: Annotated[int, PlainValidator(values.number(1, 1000))] = model.Instance.weight
    standby: bool = False


class Function(Section):
    kind: Annotated[str, PlainValidator(values.choice(KINDS))]
    must_drop: MustDrop | None = None
    must_pass: MustPass | None = None
    respond: Respond | None = None
    on_failure: Annotated[str, PlainValidator(values.choice(list(model.OnFailure)))] = model.OnFailure.BLOCK
    instances: Annotated[dict[Name, Instance], Field(min_length=1)]


class Vlan(Section):
    id: VlanId
    priority: Annotated[int, PlainValidator(values.number(0, 7))]


class Chain(Section):
    outside: Port
    inside: Port
    functions: Annotated[list[Name], Field(min_length=1)]
    before: list[tuple[Name, Name]] = []
    match: Annotated[list[Headers], Field(min_length=1), OneOrMore] = []
    vlans: list[Vlan] = []
    untagged: bool = True
    tag: VlanId | None = None
    mtu: Annotated[int, PlainValidator(values.number(1280, 9216))] = model.Chain.mtu
    shed: bool = model.Chain.shed
    max_classes: Annotated[int, PlainValidator(values.number(0, MAX_CLASSES))] = model.Chain.max_classes
    max_class_rules: Annotated[int, PlainValidator(values.number(0, 65535))] = model.Chain.max_class_rules


class File(Section):
    openflow: OpenFlow = OpenFlow()
    sflow: SFlow | None = None
    api: Api = Api()
    state_dir: Text = "/var/lib/rechain"
    switches: dict[Name, Switch] = {}
    links: list[Link] = []
    allowlist: Annotated[list[Prefix], OneOrMore] = []
    functions: dict[Name, Function] = {}
    chains: dict[Name, Chain] = {}


SECTIONS: dict[str, type[Section]] = {
    "": File,
    "openflow": OpenFlow,
    "sflow": SFlow,
    "api": Api,
    "tls": Tls,
    "switches": Switch,
    "links": Link,
    "functions": Function,
    "must_drop": MustDrop,
    "must_pass": MustPass,
    "respond": Respond,
    "instances": Instance,
    "chains": Chain,
    "match": Headers,
    "vlans": Vlan,
}
"""The section found under each key."""
