"""The commands that change what a running daemon does."""

import sys
from typing import Annotated

import typer

from chains.model import Mode
from orchestrator.cli.remote import ChainName, Remote, calls_daemon, names_of
from orchestrator.cli.words import block_line, order_line
from orchestrator.errors import RechainError
from orchestrator.tokens import Role

commands = typer.Typer()
token = typer.Typer(no_args_is_help=True, help="Make, list and revoke tokens.")
commands.add_typer(token, name="token")

InstanceName = Annotated[str, typer.Argument(autocompletion=names_of("instances"), help="Its name in the config.")]
Force = Annotated[bool, typer.Option("--force", help="Move traffic even if open connections may break.")]


@commands.command()
@calls_daemon
def order(
    remote: Remote,
    chain: ChainName = None,
    pin: Annotated[str | None, typer.Option(metavar="A,B,C", help="Hold this order.")] = None,
    seconds: Annotated[int | None, typer.Option(help="The pin's lifetime. Default: until --unpin.")] = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Let it adapt again.")] = False,
) -> None:
    """Show a chain's order, pin it or unpin it."""
    if (pin is not None and unpin) or (seconds is not None and pin is None):
        raise typer.BadParameter("give --pin, perhaps with --seconds, or --unpin")
    name = remote.sole_chain(chain)
    if pin is not None:
        body = {"order": pin.replace(",", " ").split(), "lifetime_s": seconds}
        status = remote.call("PUT", "chains", name, "order", json=body)
    else:
        status = remote.call("DELETE", "chains", name, "order") if unpin else remote.call("GET", "chains", name)
    remote.show(status, lambda: order_line(status))


@commands.command()
@calls_daemon
def mode(remote: Remote, mode: Annotated[Mode, typer.Argument(case_sensitive=False)], chain: ChainName = None) -> None:
    """Let a chain adapt, or only observe: plan and explain, and change no order."""
    status = remote.call("PUT", "chains", remote.sole_chain(chain), "mode", json={"mode": mode})
    remote.show(status, lambda: order_line(status))


@commands.command()
@calls_daemon
def reload(remote: Remote) -> None:
    """Load the config again, all or nothing."""
    done = remote.call("POST", "reload")
    remote.show(done, lambda: f"reloaded: {'; '.join(done['changes']) or 'no chain changed'}")


@commands.command()
@calls_daemon
def drain(remote: Remote, instance: InstanceName, force: Force = False) -> None:
    """Move an instance's traffic to the others, and wait until it is safe to stop."""
    member = remote.call("PUT", "instances", instance, "drain", params={"force": force})
    remote.show(member, lambda: f"{instance} is drained{', and it is safe to stop it' * member['safe_to_stop']}")
    if not member["safe_to_stop"]:
        raise RechainError(f"{instance} is not empty yet; run this again before you stop it")


@commands.command()
@calls_daemon
def resume(remote: Remote, instance: InstanceName, force: Force = False) -> None:
    """Put a drained instance back. It takes its share as soon as it is admitted."""
    member = remote.call("DELETE", "instances", instance, "drain", params={"force": force})
    serving = f"serves {member['share']:.0%} of {member['function']}'s traffic"
    waiting = f"is no longer drained, but has no traffic yet: {member['cause']}"
    remote.show(member, lambda: f"{instance} {serving if member['share'] else waiting}")


@commands.command()
@calls_daemon
def block(
    remote: Remote,
    src: Annotated[str | None, typer.Option(metavar="PREFIX", help="The outside address.")] = None,
    dst: Annotated[str | None, typer.Option(metavar="PREFIX", help="The inside address.")] = None,
    protocol: Annotated[str | None, typer.Option(help="tcp, udp or another IP protocol.")] = None,
    src_port: Annotated[int | None, typer.Option()] = None,
    dst_port: Annotated[int | None, typer.Option()] = None,
    seconds: Annotated[int | None, typer.Option(help="Its lifetime. Default: 300.")] = None,
    chain: Annotated[list[str] | None, typer.Option(autocompletion=names_of("chains"), help="Default: all.")] = None,
    reason: Annotated[str | None, typer.Option()] = None,
) -> None:
    """Drop packets at the switch, both ways, for a time."""
    body = {"src": src, "dst": dst, "protocol": protocol, "src_port": src_port, "dst_port": dst_port}
    made = remote.call("POST", "blocks", json=body | {"lifetime_s": seconds, "chains": chain or None, "reason": reason})
    remote.show(made, lambda: block_line(made))


@commands.command()
@calls_daemon
def unblock(
    remote: Remote, name: Annotated[str, typer.Argument(metavar="ID", autocompletion=names_of("blocks", "id"))]
) -> None:
    """Remove a block."""
    remote.call("DELETE", "blocks", name)
    remote.show({"removed": name}, lambda: f"{name} is removed")


@token.command()
@calls_daemon
def make(
    remote: Remote,
    name: Annotated[str, typer.Argument(help="Decisions are signed with it.")],
    role: Annotated[Role, typer.Option(case_sensitive=False)] = Role.READ,
    instance: Annotated[str | None, typer.Option(autocompletion=names_of("instances"), help="For an agent.")] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    made = remote.call("POST", "tokens", json={"name": name, "role": role, "instance": instance})
    remote.show(made, lambda: made["token"])
    if sys.stdout.isatty() and not remote.as_json:
        print("Keep it in a file, and give that as --token-file. It cannot be shown again.", file=sys.stderr)


@token.command("list")
@calls_daemon
def list_tokens(remote: Remote) -> None:
    """List the tokens' names and roles."""
    tokens = remote.client.listing("tokens")
    lines = (
        f"{each['name']:24} {each['role']:6} {each['instance'] or '':12} {each['file'] or ''}".rstrip()
        for each in tokens
    )
    remote.show({"tokens": tokens}, lambda: "\n".join(lines))


@token.command()
@calls_daemon
def revoke(remote: Remote, name: Annotated[str, typer.Argument(autocompletion=names_of("tokens"))]) -> None:
    """End a token at once. One that lies in a file in state_dir is replaced there."""
    remote.call("DELETE", "tokens", name)
    remote.show({"revoked": name}, lambda: f"{name} is revoked")
