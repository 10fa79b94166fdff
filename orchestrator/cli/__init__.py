"""The `rechain` command. Each subcommand imports what it needs, so that `check` does not wait for os-ken to load."""

import sys
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from orchestrator.cli import changing, local, watching
from orchestrator.errors import RechainError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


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


def main() -> None:
    panels = {
        "Set up and run": local.commands,
        "Watch a running daemon": watching.commands,
        "Change it": changing.commands,
    }
    panels |= {f"The {plugin.name}": plugin.load() for plugin in entry_points(group="rechain.commands")}
    for title, commands in panels.items():
        for each in (*commands.registered_commands, *commands.registered_groups):
            each.rich_help_panel = title  # type: ignore[attr-defined]
        app.add_typer(commands)
    try:
        app(prog_name="rechain")
    except RechainError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
