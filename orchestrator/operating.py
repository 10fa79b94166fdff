"""The commands that drive a running daemon from its own host. They find it, and the token, through its config."""

import json
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from orchestrator.errors import RechainError

commands = typer.Typer()

DEFAULT_CONFIG = Path("/etc/rechain/rechain.yaml")

ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="RECHAIN_CONFIG", help="The daemon's config file.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the daemon's answer as JSON.")]
InstanceName = Annotated[str, typer.Argument(help="The instance's name in the config.")]
Force = Annotated[bool, typer.Option("--force", help="Move traffic even if open connections may break.")]


def _call(config: Path, method: str, path: str, **options: Any) -> Any:
    from orchestrator.client import Client
    from orchestrator.config import load_config

    return Client.for_config(load_config(config)).call(method, path, **options)


def _quoted(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E")


@commands.command()
def drain(
    instance: InstanceName, config: ConfigOption = DEFAULT_CONFIG, force: Force = False, as_json: JsonOption = False
) -> None:
    """Move an instance's traffic to the others, and wait until it is safe to stop."""
    member = _call(config, "PUT", f"/instances/{_quoted(instance)}/drain", params={"force": force})
    if as_json:
        print(json.dumps(member))
    if not member["safe_to_stop"]:
        raise RechainError(f"{instance} gets no more traffic but is not empty yet; run this again before you stop it")
    if not as_json:
        print(f"{instance} is drained, and it is safe to stop it")


@commands.command()
def resume(
    instance: InstanceName, config: ConfigOption = DEFAULT_CONFIG, force: Force = False, as_json: JsonOption = False
) -> None:
    """Put a drained instance back. It takes its share as soon as it is admitted."""
    member = _call(config, "DELETE", f"/instances/{_quoted(instance)}/drain", params={"force": force})
    serving = f"serves {member['share']:.0%} of {member['function']}'s traffic"
    waiting = f"is no longer drained, but has no traffic yet: {member['cause']}"
    print(json.dumps(member) if as_json else f"{instance} {serving if member['share'] else waiting}")


@commands.command()
def block(
    src: Annotated[str | None, typer.Option(metavar="PREFIX", help="The outside address.")] = None,
    dst: Annotated[str | None, typer.Option(metavar="PREFIX", help="The inside address.")] = None,
    protocol: Annotated[str | None, typer.Option(help="tcp, udp or another IP protocol.")] = None,
    src_port: Annotated[int | None, typer.Option()] = None,
    dst_port: Annotated[int | None, typer.Option()] = None,
    seconds: Annotated[int | None, typer.Option(help="Its lifetime. Default: 300.")] = None,
    chain: Annotated[list[str] | None, typer.Option(help="Block at this chain's edges. Default: at all.")] = None,
    reason: Annotated[str | None, typer.Option()] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Drop packets at the switch, both ways, for a time."""
    body = {"src": src, "dst": dst, "protocol": protocol, "src_port": src_port, "dst_port": dst_port}
    made = _call(
        config, "POST", "/blocks", json=body | {"lifetime_s": seconds, "chains": chain or None, "reason": reason}
    )
    print(json.dumps(made) if as_json else _block_line(made))


@commands.command()
def blocks(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List the blocks in force."""
    listing = _call(config, "GET", "/blocks")
    print(json.dumps(listing) if as_json else "\n".join(map(_block_line, listing["blocks"])) or "no blocks")


@commands.command()
def unblock(name: Annotated[str, typer.Argument(metavar="ID")], config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Remove a block."""
    _call(config, "DELETE", f"/blocks/{_quoted(name)}")
    print(f"{name} is removed")


def _block_line(made: Any) -> str:
    fields = " ".join(
        f"{key}={made[key]}" for key in ("protocol", "src", "src_port", "dst", "dst_port") if made[key] is not None
    )
    return f"{made['id']}  {fields}  until {made['expires']}  {made['reason']}"
