"""The commands that show what a running daemon is doing, and why."""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Annotated, Any

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from orchestrator.cli import words
from orchestrator.cli.remote import NOT_READY, ChainName, Remote, calls_daemon, names_of
from orchestrator.errors import Unreachable

commands = typer.Typer()

TOP_DECISIONS = 8

OfChain = Annotated[str | None, typer.Argument(autocompletion=names_of("chains"), help="Default: all.")]


def _draw(remote: Remote, answer: object, view: Callable[[], RenderableType]) -> None:
    if remote.as_json:
        print(json.dumps(answer))
    else:
        console = Console(highlight=False)
        console.width = console.width if console.is_terminal else 500
        console.print(view())


def _chains(remote: Remote, name: str | None) -> list[Any]:
    return [remote.call("GET", "chains", name)] if name else remote.client.listing("chains")


def _decisions(remote: Remote, chain: str | None, limit: int) -> list[Any]:
    params = {"limit": limit} | ({"chain": remote.call("GET", "chains", chain)["name"]} if chain else {})
    return list(remote.call("GET", "decisions", params=params)["decisions"][::-1])


@commands.command()
@calls_daemon
def status(remote: Remote, chain: OfChain = None) -> None:
    """Show each chain's order, members and classes. Exits 5 unless all are ready."""
    chains, daemon = _chains(remote, chain), remote.call("GET", "daemon")
    problem = daemon["reload_problem"]
    refused = [
        Text(each, "red")
        for each in (problem and f"the last reload was refused: {problem}", *daemon["problems"])
        if each
    ]
    _draw(remote, {"chains": chains}, lambda: Group(*map(words.chain_view, chains), *refused))
    raise typer.Exit(0 if all(each["ready"] for each in chains) else NOT_READY)


@commands.command()
@calls_daemon
def top(
    remote: Remote,
    chain: OfChain = None,
    interval: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between updates.")] = 0.5,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many. Default: at Ctrl-C.")] = None,
) -> None:
    """Watch the chains and the latest decisions, live."""

    def frame() -> tuple[object, RenderableType]:
        chains, decisions = _chains(remote, chain), _decisions(remote, chain, TOP_DECISIONS)
        lines = (Text(words.decision_line(each)) for each in decisions[::-1])
        return {"chains": chains, "decisions": decisions}, Group(*map(words.chain_view, chains), "", *lines)

    answer, view = frame()
    console = Console(highlight=False)
    live = (
        Live(console=console, auto_refresh=False, screen=True) if console.is_terminal and not remote.as_json else None
    )
    with suppress(KeyboardInterrupt), live or nullcontext():
        for left in reversed(range(count or 1 << 62)):
            live.update(view, refresh=True) if live else _draw(remote, answer, lambda: view)  # noqa: B023
            if left:
                time.sleep(interval)
                try:
                    answer, view = frame()
                except Unreachable as error:  # It may only be restarting.
                    answer, view = {"error": str(error)}, Text(str(error), "red")


@commands.command()
@calls_daemon
def why(
    remote: Remote,
    chain: OfChain = None,
    last: Annotated[int, typer.Option("--last", "-n", min=1, max=1000, help="How many.")] = 10,
) -> None:
    """Tell the latest changes, each in a sentence: what changed, who or what made it, and what it gained."""
    decisions = _decisions(remote, chain, last)
    remote.show(
        {"decisions": decisions}, lambda: "\n".join(map(words.decision_line, decisions)) or "nothing has changed"
    )


@commands.command()
@calls_daemon
def events(remote: Remote, chain: OfChain = None) -> None:
    """Print changes as they happen, until Ctrl-C."""
    params = {"chain": remote.call("GET", "chains", chain)["name"]} if chain else {}
    with suppress(KeyboardInterrupt):
        for each in remote.client.events(params):
            print(json.dumps(each) if remote.as_json else words.decision_line(each), flush=True)


@commands.command()
@calls_daemon
def classes(remote: Remote, chain: ChainName = None) -> None:
    """List the floods that have an order of their own."""
    found = remote.call("GET", "chains", remote.sole_chain(chain), "classes")["classes"]
    _draw(remote, {"classes": found}, lambda: words.classes_view(found) if found else "no classes")


@commands.command()
@calls_daemon
def functions(remote: Remote) -> None:
    """List the functions, each with its load in all."""
    found = remote.client.listing("functions")
    _draw(remote, {"functions": found}, lambda: words.functions_view(found))


@commands.command()
@calls_daemon
def instances(
    remote: Remote, name: Annotated[str | None, typer.Argument(autocompletion=names_of("instances"))] = None
) -> None:
    """List the instances, or show one with the rules that fire on it."""
    if name:
        member = remote.call("GET", "instances", name)
        _draw(remote, member, lambda: Group(words.instances_view([member]), words.rules_view(member)))
    else:
        found = remote.client.listing("instances")
        _draw(remote, {"instances": found}, lambda: words.instances_view(found))


@commands.command()
@calls_daemon
def switches(remote: Remote) -> None:
    """List the switches and their ports."""
    found = remote.client.listing("switches")
    _draw(remote, {"switches": found}, lambda: words.switches_view(found))


@commands.command()
@calls_daemon
def links(remote: Remote) -> None:
    """List the links between switches, each with its state and its load."""
    found = remote.client.listing("links")
    _draw(remote, {"links": found}, lambda: words.links_view(found) if found else "no links")


@commands.command()
@calls_daemon
def blocks(remote: Remote) -> None:
    """List the blocks in force."""
    found = remote.client.listing("blocks")
    remote.show({"blocks": found}, lambda: "\n".join(map(words.block_line, found)) or "no blocks")
