"""Load a config file: all of it is sound, or every problem is reported with its file, line and cause."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from chains import model
from chains.headers import PROTOCOLS
from orchestrator.config import schema
from orchestrator.config.consistency import Consistency
from orchestrator.config.salvage import salvage
from orchestrator.config.source import MAX_BYTES, Problem, Source, Unreadable, read_source
from orchestrator.errors import RechainError


class ConfigError(RechainError):
    def __init__(self, path: Path, problems: list[tuple[int, str]]) -> None:
        lines = (f"{path}:{line}: {message}" for line, message in sorted(set(problems)))
        super().__init__("\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines))


@dataclass(frozen=True)
class Config:
    topology: model.Topology
    openflow: schema.OpenFlow
    sflow: schema.SFlow | None
    api: schema.Api
    state_dir: Path
    path: Path
    standby: schema.Standby | None = None

    @property
    def directory(self) -> Path:
        """Relative paths in the file start here."""
        return self.path.parent


def read_file(path: Path) -> Source:
    try:
        with path.open("rb") as stream:
            return read_source(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise RechainError(f"{path}: cannot read it: {error.strerror}") from None
    except Unreadable as error:
        raise ConfigError(path, [(error.line, str(error))]) from None


def refuse_if_any(path: Path, source: Source, problems: list[Problem]) -> None:
    if problems or source.repeats:
        raise ConfigError(path, source.repeats + [(source.line(where), message) for where, message in problems])


def load_config(path: Path, *, only: Collection[str] = ()) -> Config:
    """With `only`, mistakes under other keys are passed over, and what they spoil is left out."""
    source = read_file(path)
    file, problems = salvage(source.data)
    topology = _topology(file)
    if only:
        refuse_if_any(path, replace(source, repeats=[]), [each for each in problems if set(each.where[:1]) & set(only)])
    else:
        refuse_if_any(path, source, [*problems, *Consistency(file, topology, source.lines).problems()])
    return Config(topology, file.openflow, file.sflow, file.api, path.parent / file.state_dir, path, file.standby)


def _topology(file: schema.File) -> model.Topology:
    return model.Topology(
        switches={name: model.Switch(name, switch.dpid) for name, switch in file.switches.items()},
        functions={name: _function(name, function) for name, function in file.functions.items()},
        chains={name: _chain(name, chain) for name, chain in file.chains.items()},
        links=tuple(model.Link.between(*link.ends, encrypted=link.encrypted) for link in file.links),
        allowlist=tuple(dict.fromkeys(file.allowlist)),
    )


def _function(name: str, function: schema.Function) -> model.Function:
    must_drop, must_pass, respond = function.must_drop, function.must_pass, function.respond
    return model.Function(
        name,
        function.kind,
        tuple(
            model.Instance(label, each.outside, each.inside, each.weight, each.standby, model.Lane(each.lane))
            for label, each in function.instances.items()
        ),
        model.MustDrop(must_drop.headers, must_drop.payload.encode()) if must_drop else None,
        model.OnFailure(function.on_failure),
        model.Headers(PROTOCOLS["tcp"], must_pass.src, must_pass.dst, None, must_pass.dst_port) if must_pass else None,
        model.Response(frozenset(respond.rules), respond.lifetime_s, respond.budget) if respond else None,
        model.Parking(**dict(function.parking)) if function.parking else None,
        function.max_migrations,
    )


def _chain(name: str, chain: schema.Chain) -> model.Chain:
    return model.Chain(
        name,
        chain.outside,
        chain.inside,
        functions=tuple(chain.functions),
        before=tuple(chain.before),
        match=tuple(each.headers for each in chain.match),
        vlans=tuple(model.Vlan(vlan.id, vlan.priority) for vlan in chain.vlans),
        untagged=chain.untagged,
        tag=chain.tag,
        mtu=chain.mtu,
        shed=chain.shed,
        max_classes=chain.max_classes,
        max_class_rules=chain.max_class_rules,
        mode=model.Mode(chain.mode),
        steering=model.Steering(chain.steering),
        encrypted=chain.require_encrypted,
    )
