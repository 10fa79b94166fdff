"""The lab's part of the `rechain` command. It loads with every command, so it imports the lab only when called."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from testbed import LabError
from testbed.traffic import MAX_DURATION_S, MAX_RATE_PPS

commands = typer.Typer()
lab = typer.Typer(no_args_is_help=True, help="A standing lab to play with. Needs root.")
commands.add_typer(lab, name="lab")

Testbed = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Other switches, or existing interfaces. Default: one switch.")
]


@contextmanager
def _in_the_lab() -> Iterator[None]:
    try:
        if missing := [name for name in ("matplotlib", "trustme") if not find_spec(name)]:
            raise LabError(
                f"the lab needs {', '.join(missing)}; install rechain with its lab extra: pip install '.[lab]'"
            )
        yield
    except LabError as error:
        sys.exit(str(error))


def _writable(path: Path | None) -> Path | None:
    """Checked before a run, so that its result is not lost after it."""
    if path is None:
        return None
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("the name must end in .png, .svg or .pdf")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise typer.BadParameter(f"cannot write {path}")
    return path


@commands.command()
def demo(
    plot: Annotated[Path, typer.Option(callback=_writable, help="Where to write the plot.")] = Path("rechain-demo.png"),
) -> None:
    """Build a lab, attack it, show the chain adapting, and tear it down. Needs root."""
    with _in_the_lab():
        from testbed.demo import run_demo

        run_demo(plot)


@commands.command()
def bench(
    name: Annotated[
        str,
        typer.Argument(
            help="sustained-attack, reaction, shifting, no-signature, paper, calm, controller, "
            "failover, pool, agent, api, fabric, links, faults, scale, soak, detection-latency or proportional."
        ),
    ],
    quick: Annotated[bool, typer.Option("--quick", help="One short run, in at most 3 minutes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and no table.")] = False,
    seed: Annotated[int, typer.Option(help="Floods are drawn from this; each repeat takes the next.")] = 1,
    repeats: Annotated[int | None, typer.Option(min=1, max=100, help="Default: 3, or 1 with --quick.")] = None,
    plot: Annotated[Path | None, typer.Option(callback=_writable, help="Default: rechain-NAME.png.")] = None,
    testbed: Testbed = None,
) -> None:
    """Measure rechain beside fixed orders and the published controller. Needs root."""
    with _in_the_lab():
        from testbed.bench import run_benchmark

        seeds = range(seed, seed + (repeats or (1 if quick else 3)))
        run_benchmark(name.lower(), seeds, testbed, quick=quick, as_json=as_json, plot=plot)


@commands.command()
def tune(
    rules: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Your own rules; repeat it for more files.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIRECTORY", help="For the config and the plot.")] = Path("rechain-tune"),
    max_mtu: Annotated[int, typer.Option(min=1500, max=9000, help="The most that your network can carry.")] = 9000,
    max_delay_ms: Annotated[int, typer.Option(min=1, max=10_000, help="The most that a full buffer may add.")] = 100,
    quick: Annotated[bool, typer.Option("--quick", help="Short bursts, in at most 3 minutes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object and no table.")] = False,
) -> None:
    """Find the highest loss-free rate of this machine's Snort or Suricata, and the settings for it. Needs root."""
    with _in_the_lab():
        from testbed.tune import run_tune

        run_tune(rules or [], out, max_mtu, max_delay_ms / 1000, quick=quick, as_json=as_json)


@lab.command()
def setup() -> None:
    """Install the programs that the lab needs, on Debian or Ubuntu. No service is left running."""
    os.execvp("sh", ["sh", str(Path(__file__).with_name("setup.sh")), "--all"])


@lab.command()
def up(
    monitoring: Annotated[
        bool, typer.Option("--monitoring", help="Start agents, Prometheus and, if installed, Grafana.")
    ] = False,
    testbed: Testbed = None,
) -> None:
    """Build the lab and start rechain in it."""
    with _in_the_lab():
        from testbed import standing

        standing.up(testbed, monitoring=monitoring)


@lab.command()
def down() -> None:
    """Remove all that `up` made, and nothing else."""
    with _in_the_lab():
        from testbed import standing

        standing.down()


@lab.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    host: Annotated[str, typer.Argument(help="switch, client, server, firewall, ids or ddos.")],
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
) -> None:
    """Run a command in one of the lab's hosts. The daemon runs in `switch`."""
    with _in_the_lab():
        from testbed import standing

        standing.execute(host, command[command[0] == "--" :])


@lab.command()
def flood(
    name: Annotated[str, typer.Argument(help="http, syn, ids or reflection.")],
    rate: Annotated[
        int | None, typer.Option(min=1, max=MAX_RATE_PPS, help="Packets a second. Default: as in the demo.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, max=MAX_DURATION_S - 1)] = 10,
    ipv4: Annotated[bool, typer.Option(help="Send IPv4 packets.")] = True,
    ipv6: Annotated[bool, typer.Option(help="Send IPv6 packets.")] = True,
) -> None:
    """Attack the standing lab, and watch what users get."""
    versions = [version for version, wanted in ((4, ipv4), (6, ipv6)) if wanted]
    if not versions:
        raise typer.BadParameter("leave at least one of IPv4 and IPv6 on")
    with _in_the_lab():
        from testbed import standing

        standing.flood(name, rate, seconds, versions)
