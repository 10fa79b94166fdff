"""The commands that set rechain up, run it, or work from files alone."""

import gc
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.remote import Remote, calls_daemon
from orchestrator.errors import RechainError
from orchestrator.service import start_logging

commands = typer.Typer()

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config file.")]


@commands.command()
def run(config: ConfigPath) -> None:
    """Run the daemon in the foreground."""
    gc.disable()  # What is loaded lives for good, and looking through it takes a fifth of the start.
    from orchestrator.config import load_config

    loaded = load_config(config)
    from orchestrator.daemon import run_daemon

    start_logging()
    run_daemon(loaded)


@commands.command()
def agent(
    config: Annotated[Path, typer.Argument(metavar="AGENT_CONFIG", help="The agent's own YAML file.")],
    check: Annotated[bool, typer.Option("--check", help="Validate the file, and do not start.")] = False,
) -> None:
    """Run on a member's host, and tell the daemon its load, its drops and which rules fire."""
    from orchestrator.agent.loop import Agent
    from orchestrator.agent.settings import load_settings

    settings = load_settings(config)
    if check:
        print(f"ok: {settings.instance} reports to {' or '.join(settings.api)}")
        return
    start_logging()
    Agent(settings, config.parent).run()


@commands.command()
def doctor(
    config: Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="The daemon's config file.")] = None,
    ports: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Examine this host, as the member between two ports.")
    ] = None,
    mtu: Annotated[int, typer.Option(min=1280, max=9216, help="The chain's mtu, for --ports.")] = 1500,
    ovsdb: Annotated[
        list[str] | None, typer.Option(metavar="tcp:HOST:PORT", help="A switch's database. Default: this host's.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Examine switches and members, and say what is wrong and how to mend it. Exits 1 if anything is."""
    from orchestrator.config import load_config
    from orchestrator.doctor.host import examine_host
    from orchestrator.doctor.network import Examination, examine_network

    if not config and not ports:
        raise RechainError("give the daemon's CONFIG, or on a member's host its two ports: --ports A B")
    result = examine_network(load_config(config), ovsdb or []) if config else Examination()
    result.findings += [("this host", advice) for advice in examine_host(ports, mtu)] if ports else []
    print(result.as_json() if as_json else result)
    raise typer.Exit(bool(result.findings))


@commands.command()
def check(config: ConfigPath) -> None:
    """Validate a config without touching anything."""
    from orchestrator.config import load_config

    for chain in load_config(config).topology.chains.values():
        print(f"chain {chain.name}: {chain.outside} > {' > '.join(chain.functions)} > {chain.inside}")
    print("ok")


@commands.command()
@calls_daemon
def trace(
    remote: Remote,
    file: Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="Default: ask the running daemon.")] = None,
    from_: Annotated[
        str | None,
        typer.Option("--from", metavar="PORT", help="The edge to enter at. Default: the first chain's outside."),
    ] = None,
    protocol: Annotated[str, typer.Option(help="tcp, udp, icmp or another IP protocol; or arp.")] = "tcp",
    src: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Source address, IPv4 or IPv6.")] = None,
    dst: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Destination address.")] = None,
    src_port: Annotated[int | None, typer.Option(min=1, max=65535)] = None,
    dst_port: Annotated[int | None, typer.Option(min=1, max=65535)] = None,
    vlan: Annotated[list[int] | None, typer.Option(min=0, max=4095, help="A tag that it arrives with.")] = None,
    fragment: Annotated[bool, typer.Option("--fragment", help="It is an IP fragment.")] = False,
    order: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Trace this order, not the configured one.")
    ] = None,
) -> None:
    """Show the stops that a packet would make, by a config's rules or by those in force."""
    from pydantic import TypeAdapter, ValidationError

    from orchestrator.config import load_config
    from orchestrator.tracing import Described, Trace, plan_at_rest, trace_packet

    given = {"port": from_, "protocol": protocol, "src": src, "dst": dst, "src_port": src_port, "dst_port": dst_port}
    fields = {key: value for key, value in (given | {"vlan": vlan, "fragment": fragment}).items() if value}
    try:
        packet = Described.model_validate(fields)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        option = "".join(f"--{'from' if step == 'port' else step}: " for step in first["loc"][:1])
        raise RechainError(option + first["msg"].removeprefix("Value error, ")) from None
    if file:
        topology, names = load_config(file).topology, tuple(order.replace(",", " ").split()) if order else None
        found = trace_packet(topology, plan_at_rest(topology, packet.edge(topology), names), packet)
    elif order:
        raise typer.BadParameter("--order needs a CONFIG; the daemon traces the plan in force")
    else:
        found = TypeAdapter(Trace).validate_python(remote.call("GET", "trace", params=fields))
    remote.show(asdict(found), lambda: found)


@commands.command()
def plan(
    mix: Annotated[Path, typer.Argument(metavar="MIX", help="A YAML file of capacities, users and floods.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and no table.")] = False,
) -> None:
    """Run the planner offline: what each of its steps would make of a described attack."""
    from orchestrator.planning import plan_report

    print(plan_report(mix, as_json=as_json))


@commands.command()
def init(
    output: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: print the draft.")] = None,
    listen: Annotated[str, typer.Option(metavar="ADDRESS:PORT", help="Where the switches call.")] = "127.0.0.1:6653",
    allow: Annotated[list[str] | None, typer.Option(metavar="PREFIX", help="Their addresses, beyond loopback.")] = None,
    wait: Annotated[float, typer.Option(min=0.1, max=600, help="Seconds to wait for the first.")] = 20,
    force: Annotated[bool, typer.Option("--force", help="Write over FILE.")] = False,
) -> None:
    """List the switches that connect and their ports, and draft a config. Stop the daemon first."""
    import asyncio

    from orchestrator import drafting
    from orchestrator.config import values

    try:
        address, prefixes = values.address(listen), [values.prefix(each) for each in allow or ()]
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not address.host.is_loopback and not prefixes:
        raise typer.BadParameter("beyond loopback, name the switches' addresses with --allow")
    if output and output.exists() and not force:
        raise RechainError(f"{output} exists; give another name, or --force")
    print(f"Waiting for switches on {address}", file=sys.stderr)
    seen = asyncio.run(drafting.survey(address, prefixes, wait))
    text = "\n".join(drafting.draft(seen, address, prefixes))
    if output is None:
        return print(text)
    try:
        output.write_text(text + "\n")
    except OSError as error:
        raise RechainError(f"cannot write {output}: {error.strerror}") from None
    return print(*drafting.listing(seen), f"The draft is in {output}. Check its guesses.", sep="\n")


@commands.command()
def install(
    agent: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="Install the agent: iptables, nftables, snort2, snort3 or suricata."),
    ] = None,
    root: Annotated[Path, typer.Option(help="Write under this folder, as for a package.")] = Path("/"),
) -> None:
    """Install the systemd unit and a starter config. It starts nothing, and keeps a config that is there."""
    from orchestrator import installing

    for line in installing.install(root, agent and agent.lower()):
        print(line)


@commands.command()
def keys(
    config: ConfigPath,
    directory: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: `keys` beside the config.")] = None,
    share: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Bridges of one Open vSwitch, which has one key for all of them."),
    ] = None,
) -> None:
    """Make the keys for mutual TLS between the daemon and each switch. Those that exist are kept."""
    from orchestrator.config import load_config
    from orchestrator.keys import make_keys

    groups = [each.replace(",", " ").split() for each in share or ()]
    for line in make_keys(load_config(config, only=("switches",)), directory or config.parent / "keys", groups):
        print(line)


@commands.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from orchestrator.config.published import json_schema

    print(json_schema())
