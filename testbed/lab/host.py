"""A host is a network namespace with no uplink. Nothing that runs in one can reach beyond the lab."""

import ctypes
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from testbed import LabError
from testbed.lab.ledger import Ledger

_CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)

Word = str | int | Path


@dataclass
class Host:
    ledger: Ledger
    name: str
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def namespace(self) -> str:
        return f"rechain-{self.ledger.directory.name}-{self.name}"

    @property
    def directory(self) -> Path:
        return self.ledger.directory / self.name

    def create(self) -> None:
        if Path("/run/netns", self.namespace).exists():
            raise LabError(f"the network namespace {self.namespace} exists and is not this lab's; remove or rename it")
        self.directory.mkdir()
        self.ledger.record("namespace", self.namespace)
        run("ip", "netns", "add", self.namespace)
        self.ip("link set lo up")

    def command(self, *words: Word) -> list[str]:
        settings = [f"{key}={value}" for key, value in self.environment.items()]
        return ["ip", "netns", "exec", self.namespace, "env", *settings, *map(str, words)]

    def run(self, *words: Word, stdin: str | None = None) -> str:
        return run(*self.command(*words), stdin=stdin)

    def ip(self, *commands: str) -> None:
        run("ip", "-n", self.namespace, "-batch", "-", stdin="\n".join(commands))

    def start(self, label: str, *words: Word, **pipes: Any) -> "subprocess.Popen[bytes]":
        """Start a program that the teardown will end. What it prints goes to `log(label)`."""
        with self._log_path(label).open("ab") as log:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **pipes}
            process = subprocess.Popen(self.command(*words), start_new_session=True, cwd=self.directory, **streams)
        self.ledger.record_process(process.pid)
        return process

    def log(self, label: str) -> str:
        return self._log_path(label).read_text(errors="replace")

    def check_running(self, label: str, process: "subprocess.Popen[bytes]") -> None:
        if process.poll() is not None:
            log = self.log(label)  # Snort ends with tables, far below its errors.
            errors = "\n".join(line for line in log.splitlines() if line.startswith(("ERROR", "FATAL")))
            raise LabError(f"{label} stopped with status {process.returncode}:\n{(errors or log)[-2000:]}")

    def _log_path(self, label: str) -> Path:
        return self.directory / f"{label}.log"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Move this thread into the host. Sockets opened meanwhile stay there."""
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.namespace).open() as there:
            enter_namespace(there.fileno())
            try:
                yield
            finally:
                enter_namespace(home.fileno())


def run(*words: Word, stdin: str | None = None) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, input=stdin or "", capture_output=True, text=True, check=False, timeout=60)
    if done.returncode:
        raise LabError(f"`{shlex.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def enter_namespace(descriptor: int) -> None:
    if libc.setns(descriptor, _CLONE_NEWNET):
        raise LabError(f"cannot enter a network namespace: {os.strerror(ctypes.get_errno())}")
