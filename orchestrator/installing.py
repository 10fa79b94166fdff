"""`rechain install`: put the systemd units, a starter config and the shipped files in place. It starts nothing."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from orchestrator.agent.source import output_of
from orchestrator.errors import RechainError

SHIPPED = Path(__file__).resolve().parents[1] / "configs"

ETC, SHARE, UNITS = Path("etc/rechain"), Path("usr/local/share/rechain"), Path("etc/systemd/system")
COMMAND = Path("usr/local/bin/rechain")

# The sandbox hides these, and they are seldom open to a service's user anyway.
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def install(root: Path, agent: str | None) -> Iterator[str]:
    """`agent` is the kind of member on this host, or None for the daemon's host. Yields what was done."""
    live = root == Path("/")
    if live:
        _require_visible()
    name, starter = (
        ("rechain-agent", SHIPPED / f"agents/{agent}.yaml") if agent else ("rechain", SHIPPED / "rechain.yaml")
    )
    kinds = sorted(each.stem for each in SHIPPED.glob("agents/*.yaml"))
    if agent and agent not in kinds:
        raise RechainError(f"--agent: use one of {', '.join(kinds)}")
    config = ETC / ("agent.yaml" if agent else "rechain.yaml")
    unit = (
        (SHIPPED / f"systemd/{name}.service")
        .read_text()
        .replace("@RECHAIN@", f"{_quoted(sys.executable)} -P -m orchestrator")
    )
    try:
        yield _write(root, UNITS / f"{name}.service", unit)
        yield _write(root, Path(f"etc/sysusers.d/{name}.conf"), f'u {name} - "{name} service"\n')
        yield f"kept /{config}" if (root / config).exists() else _write(root, config, starter.read_text())
        shutil.copytree(
            SHIPPED, root / SHARE, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__", "systemd", "*.py")
        )
        yield f"wrote /{SHARE}: members' configs, Prometheus rules, Grafana dashboards and the config's schema"
        script, link = Path(sys.executable).with_name("rechain"), root / COMMAND
        if script.exists() and not link.exists() and not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(script)
            yield f"linked /{COMMAND}"
    except OSError as error:
        hint = "; run it with sudo" if isinstance(error, PermissionError) else ""
        raise RechainError(f"cannot write {error.filename or root}: {error.strerror or error}{hint}") from None
    if live:
        output_of("systemd-sysusers", f"{name}.conf")
        if Path("/run/systemd/system").exists():
            output_of("systemctl", "daemon-reload")
    yield f"Next, edit /{config} and run: systemctl enable --now {name}"


def _require_visible() -> None:
    for path in (Path(sys.executable), Path(sys.executable).resolve(), SHIPPED):
        if any(path.is_relative_to(each) for each in _HIDDEN):
            raise RechainError(
                f"the service could not read {path}; install rechain where it can, with the system's Python: "
                "/usr/bin/python3 -m venv /opt/rechain && /opt/rechain/bin/pip install ."
            )


def _quoted(word: str) -> str:
    """For a unit's command line."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    return f'"{escaped}"'


def _write(root: Path, path: Path, text: str) -> str:
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)
    (root / path).chmod(0o644)
    return f"wrote /{path}"
