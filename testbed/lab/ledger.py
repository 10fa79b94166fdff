"""Record what the lab makes, and remove that and nothing else.

The record is on disk, and a janitor process holds a pipe to the lab's owner. However the owner ends, the pipe closes
and the janitor tears the lab down.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

LABS = Path("/run/rechain-lab")

Kind = Literal["namespace", "cgroup", "process", "interface", "mount"]

_KEEP = b"keep"
_EXIT_S = 5.0


class Ledger:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._file = directory / "ledger"
        self._janitor: subprocess.Popen[bytes] | None = None

    def open(self) -> None:
        """Start a new record. Raises FileExistsError if there is one."""
        self.directory.mkdir(parents=True)
        self._file.touch()
        # Its own session keeps it out of reach of the terminal's Ctrl-C.
        self._janitor = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def record(self, kind: Kind, name: str) -> None:
        with self._file.open("a") as file:
            file.write(json.dumps([kind, name]) + "\n")

    def record_process(self, pid: int) -> None:
        """With its start time, so that a later process with the same id is never taken for it."""
        self.record("process", f"{pid}@{_start_time(pid)}")

    def leave_standing(self) -> None:
        self._dismiss_janitor(_KEEP)

    def abandon(self) -> None:
        """Have the janitor remove the lab, if this process made it and has not left it standing."""
        self._dismiss_janitor(b"")

    def _dismiss_janitor(self, word: bytes) -> None:
        if self._janitor:
            self._janitor.communicate(word)
            self._janitor = None

    def tear_down(self) -> None:
        entries = [json.loads(line) for line in self._file.read_text().splitlines()] if self._file.exists() else []
        processes = [name.split("@") for kind, name in entries if kind == "process"]
        leaders = [int(pid) for pid, start in processes if _start_time(int(pid)) == start]
        for pid in leaders:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        deadline_s = time.monotonic() + _EXIT_S
        while any(_start_time(pid) for pid in leaders) and time.monotonic() < deadline_s:
            time.sleep(0.01)
        for loan in (json.loads(name) for kind, name in entries if kind == "interface"):
            _give_back(*loan)
        for kind, name in entries:
            if kind == "namespace":
                subprocess.run(["ip", "netns", "delete", name], capture_output=True, check=False)
            if kind == "mount":
                subprocess.run(["umount", "--lazy", name], capture_output=True, check=False)
            while kind == "cgroup" and Path(name).exists() and time.monotonic() < deadline_s:
                try:
                    Path(name).rmdir()
                except OSError:  # Busy until its last thread has gone.
                    time.sleep(0.01)
        shutil.rmtree(self.directory, ignore_errors=True)
        with suppress(OSError):
            LABS.rmdir()


def _give_back(namespace: str, borrowed_as: str, name: str, settings: list[str], offloads: list[str]) -> None:
    for command in (
        ["ip", "-n", namespace, "link", "set", "dev", borrowed_as, "netns", str(os.getpid()), "name", name],
        ["ip", "link", "set", "dev", name, *settings],
        ["ethtool", "-K", name, *offloads],
    ):
        if subprocess.run(command, capture_output=True, check=False).returncode:
            return


def _start_time(pid: int) -> str | None:
    """None if the process has ended."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]


if __name__ == "__main__" and sys.stdin.buffer.read() != _KEEP:
    Ledger(Path(sys.argv[1])).tear_down()
