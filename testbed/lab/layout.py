"""What a lab is made of: the daemon's config, which says how things are cabled, and the existing interfaces to use."""

from collections import Counter
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from testbed import CONFIGS, RECHAIN, LabError
from testbed.lab.host import run

Json = dict[str, Any]

CHAIN = "web"
STANDARD_FUNCTIONS = ("ddos", "firewall", "ids")

_MAX_BYTES = 1 << 16

Interface = Annotated[str, Field(pattern=r"^[\w.][\w.-]{0,14}$")]


class Port(NamedTuple):
    switch: str
    number: int

    @classmethod
    def of(cls, text: str) -> "Port":
        switch, _, number = text.partition(":")
        if not number.isdecimal():
            raise LabError(f"the lab makes the port {text}, so the config must give it by number")
        return cls(switch, int(number))


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid")
    config: str | None = None
    external: bool = False
    ports: dict[str, Interface] = {}
    hosts: dict[Literal["client", "server"], Interface] = {}


class Layout(BaseModel):
    config: Json
    external: bool = False
    """The switches and members are someone else's."""
    ports: dict[str, str] = {}
    """Existing interfaces that serve as ports of the lab's switches. Whatever is behind them is someone else's."""
    hosts: dict[str, str] = {}
    """Existing interfaces that the lab's client and server are behind."""

    @classmethod
    def shipped(cls, name: str = "rechain.yaml") -> "Layout":
        return cls(config=yaml.safe_load((CONFIGS / name).read_bytes()))

    @classmethod
    def read(cls, path: Path) -> "Layout":
        try:
            if path.stat().st_size > _MAX_BYTES:
                raise LabError(f"{path}: a testbed file may have {_MAX_BYTES} bytes")
            text = path.read_bytes()
            if (data := yaml.load(text, _Loader)) is None:
                raise LabError(f"{path}: the file is empty")
            if isinstance(data, dict) and "chains" in data:  # A config by itself.
                data = {"config": path.name}
            described = _Description.model_validate(data)
            source = path.parent / described.config if described.config else CONFIGS / "rechain.yaml"
            config = yaml.safe_load(text := _checked(source))
            config["switches"] = yaml.load(text, yaml.BaseLoader)[
                "switches"
            ]  # A dpid with zeros in front is not octal.
        except OSError as error:
            raise LabError(f"{error.filename}: cannot read it: {error.strerror}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise LabError(f"{path}: {' '.join(str(error).split())}") from None
        except ValidationError as invalid:
            lines = (
                f"{path}: {'.'.join(map(str, each['loc'])) or 'the file'}: {each['msg']}" for each in invalid.errors()
            )
            raise LabError("\n".join(lines)) from None
        if tls := (config.get("openflow") or {}).get("tls"):
            tls |= {key: str(source.parent.absolute() / value) for key, value in tls.items()}
        layout = cls(
            config=config, external=described.external, ports=described.ports, hosts=dict(described.hosts.items())
        )
        if problem := layout._problem():
            raise LabError(f"{path}: {problem}")
        return layout

    @property
    def chain(self) -> Json:
        return dict(self.config["chains"][CHAIN])

    @property
    def instances(self) -> dict[str, tuple[str, Json]]:
        """Each with its function."""
        functions = self.config["functions"].items()
        return {name: (function, each) for function, own in functions for name, each in own["instances"].items()}

    @property
    def is_standard(self) -> bool:
        return self == Layout.shipped()

    def builds(self, instance: str) -> bool:
        return not self.external and self.instances[instance][1]["outside"] not in self.ports

    def edge(self, host: str) -> str:
        return str(self.chain["outside" if host == "client" else "inside"])

    def fresh_config(self) -> Json:
        return deepcopy(self.config)

    def _problem(self) -> str | None:
        if CHAIN not in self.config["chains"] or not set(self.chain["functions"]) <= set(STANDARD_FUNCTIONS):
            return f"the lab needs a chain named {CHAIN}, with functions named {', '.join(STANDARD_FUNCTIONS)}"
        pairs = {name: [each["outside"], each["inside"]] for name, (_, each) in self.instances.items()}
        known = [self.edge("client"), self.edge("server"), *(port for pair in pairs.values() for port in pair)]
        if twice := [
            name for name, count in Counter([*self.ports.values(), *self.hosts.values()]).items() if count > 1
        ]:
            return f"the interface {twice[0]} is named twice"
        if self.external:
            return None if len(self.hosts) == 2 and not self.ports else "external needs both hosts, and no ports"
        if strangers := [port for port in self.ports if port not in known]:
            return f"ports: {strangers[0]} is no edge or member port of the config; use {', '.join(known)}"
        if halves := [name for name, pair in pairs.items() if len(self.ports.keys() & pair) == 1]:
            return f"ports: name both ports of {halves[0]}, or neither"
        if loose := [host for host in self.hosts if self.edge(host) not in self.ports]:
            return (
                f"hosts: {loose[0]} is behind an existing interface, so name one for {self.edge(loose[0])} under ports"
            )
        return None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError(f"a key is given twice in the entries from line {node.start_mark.line + 1}")
        return mapping


def _checked(config: Path) -> bytes:
    text = config.read_bytes()
    try:
        run(*RECHAIN, "check", config.absolute())
    except LabError as error:
        raise LabError(str(error).partition("` failed: ")[2]) from None
    return text
