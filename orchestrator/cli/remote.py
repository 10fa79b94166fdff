"""What the commands that call a daemon share: the options that find it, `--json`, and completion of its names."""

import inspect
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from orchestrator.errors import RechainError, Unreachable

if TYPE_CHECKING:
    from orchestrator.client import Client

DEFAULT_CONFIG = Path("/etc/rechain/rechain.yaml")
NOT_READY = 5

_PANEL = "Finding the daemon"


@dataclass(frozen=True)
class Remote:
    config: Annotated[
        Path, typer.Option("--config", "-c", envvar="RECHAIN_CONFIG", rich_help_panel=_PANEL, help="Its config file.")
    ] = DEFAULT_CONFIG
    api: Annotated[
        str | None, typer.Option(envvar="RECHAIN_API", rich_help_panel=_PANEL, help="Its URL, from another host.")
    ] = None
    token_file: Annotated[
        Path | None, typer.Option(envvar="RECHAIN_TOKEN_FILE", rich_help_panel=_PANEL, help="Default: the admin's.")
    ] = None
    ca: Annotated[
        Path | None, typer.Option(envvar="RECHAIN_CA", rich_help_panel=_PANEL, help="What signed its certificate.")
    ] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print the daemon's answer as JSON.")] = False

    @cached_property
    def client(self) -> "Client":
        from orchestrator.client import Client
        from orchestrator.config import load_config, values

        if self.api is None:
            if self.config == DEFAULT_CONFIG and not self.config.exists():
                raise Unreachable(f"there is no {DEFAULT_CONFIG}; say where the daemon is with --config or --api")
            # A mistake elsewhere in the file must not cut the operator off from the daemon that still runs.
            return Client.for_config(load_config(self.config, only=("api", "state_dir")), self.token_file)
        if self.token_file is None:
            raise typer.BadParameter("--api needs --token-file")
        try:
            return Client(values.url(self.api), self.token_file, self.ca)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--api") from None

    def call(self, method: str, *steps: str, **options: Any) -> Any:
        return self.client.call(method, path_of(*steps), **options)

    def show(self, answer: object, words: Callable[[], object]) -> None:
        print(json.dumps(answer) if self.as_json else words())

    def sole_chain(self, name: str | None) -> str:
        names = [name] if name else [each["name"] for each in self.client.listing("chains")]
        if len(names) > 1:
            raise typer.BadParameter(f"name one of {', '.join(names)}", param_hint="CHAIN")
        return names[0]


def path_of(*steps: str) -> str:
    return "".join(f"/{quote(step, safe=':').replace('.', '%2E')}" for step in steps)


def calls_daemon(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `Remote`, in place of its first parameter."""
    shared = inspect.signature(Remote).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def wrapped(**arguments: Any) -> None:
        command(Remote(**{name: arguments.pop(name) for name in shared}), **arguments)

    wrapped.__signature__ = signature = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    wrapped.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    return wrapped


def names_of(key: str, field: str = "name") -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        paths = {
            name: Path(value)
            for name in ("config", "token_file", "ca")
            if (value := os.environ.get(f"RECHAIN_{name.upper()}"))
        }
        with suppress(RechainError, typer.BadParameter):
            listed = Remote(api=os.environ.get("RECHAIN_API"), **paths).client.listing(key)  # type: ignore[arg-type]
            return [each[field] for each in listed if each[field].startswith(incomplete)]
        return []

    return complete


ChainName = Annotated[
    str | None, typer.Argument(autocompletion=names_of("chains"), help="Needed only if there are several.")
]
