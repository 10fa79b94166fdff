"""The `rechain` command. Each subcommand imports what it needs, so that `check` does not wait for os-ken to load."""

import logging
import sys
from collections.abc import Callable
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from orchestrator import operating
from orchestrator.errors import RechainError

T = TypeVar("T")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config file.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rechain {version('rechain')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Steer traffic through security functions, in the order that suits the attack."""


@app.command()
def run(config: ConfigPath) -> None:
    """Run the daemon in the foreground."""
    from orchestrator.config import load_config

    loaded = load_config(config)
    from orchestrator.daemon import run_daemon

    _start_logging()
    run_daemon(loaded)


@app.command()
def agent(
    config: Annotated[Path, typer.Argument(metavar="AGENT_CONFIG", help="The agent's own YAML file.")],
    check: Annotated[bool, typer.Option("--check", help="Validate the file, and do not start.")] = False,
) -> None:
    """Run on a member's host, and tell the daemon its load, its drops and which rules fire."""
    from orchestrator.agent.loop import Agent
    from orchestrator.agent.settings import load_settings

    settings = load_settings(config)
    if check:
        print(f"ok: {settings.instance} reports to {settings.api}")
        return
    _start_logging()
    Agent(settings, config.parent).run()


@app.command()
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


def _start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("orchestrator").setLevel(logging.INFO)


@app.command()
def check(config: ConfigPath) -> None:
    """Validate a config without touching anything."""
    from orchestrator.config import load_config

    for chain in load_config(config).topology.chains.values():
        print(f"chain {chain.name}: {chain.outside} > {' > '.join(chain.functions)} > {chain.inside}")
    print("ok")


@app.command()
def trace(
    config: ConfigPath,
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
    """Show the stops that a packet would make, from the compiled rules."""
    from chains.headers import ARP, PORT_PROTOCOLS, prefix_pattern, versions
    from chains.model import Headers
    from chains.trace import Packet, ip_packet
    from orchestrator.config import load_config, values
    from orchestrator.tracing import trace_lines

    topology = load_config(config).topology
    port = _parse("--from", values.port, from_) or next(iter(topology.chains.values())).outside
    source, destination = _parse("--src", values.host, src), _parse("--dst", values.host, dst)
    if source and destination and source.version != destination.version:
        raise RechainError("--src and --dst are of different IP versions")
    number = None if protocol.lower() == "arp" else _parse("--protocol", values.protocol, protocol)
    if (src_port or dst_port) and number not in PORT_PROTOCOLS:
        raise RechainError("ports need a --protocol that has them: tcp, udp or sctp")
    headers = Headers(number, source, destination, src_port, dst_port)
    if number is None:
        packet = Packet({"eth_type": ARP, **prefix_pattern("arp_tpa", destination)})
    else:
        packet = ip_packet(headers, versions(headers)[0], fragment=fragment)
    names = tuple(name.strip() for name in order.split(",")) if order else None
    print("\n".join(trace_lines(topology, port, packet, vlan or (), names)))


@app.command()
def plan(
    mix: Annotated[Path, typer.Argument(metavar="MIX", help="A YAML file of capacities, users and floods.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and no table.")] = False,
) -> None:
    """Run the planner offline: what each of its steps would make of a described attack."""
    from orchestrator.planning import plan_report

    print(plan_report(mix, as_json=as_json))


def _parse(option: str, parse: Callable[[object], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise RechainError(f"{option}: {error}") from None


def main() -> None:
    app.add_typer(operating.commands)
    for plugin in entry_points(group="rechain.commands"):
        app.add_typer(plugin.load())
    try:
        app(prog_name="rechain")
    except RechainError as error:
        sys.exit(str(error))
