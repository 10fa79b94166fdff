"""An IDS between two ports of one generator host, with no switch to be the limit. The sender has a core to itself."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from testbed import LabError
from testbed.addresses import SERVER
from testbed.lab import members
from testbed.lab.host import Host
from testbed.lab.ledger import LABS, Ledger
from testbed.lab.requirements import require_machine
from testbed.traffic import MAX_RATE_PPS
from testbed.traffic.sender import Burst, send
from testbed.tune.settings import Settings

# The IDS is taken to be empty when nothing has come out of it for this long.
QUIET_S = 0.1

WARMING_TRIES = 50
MAX_RULE_BYTES = 256 << 20

# Public rule sets speak of what is not at home, and do not load while everything is.
_HOME = f"[{SERVER[4]},{SERVER[6]}]"

_LINKS = {"outside": "source", "inside": "sink"}


class Passage(NamedTuple):
    sent: int
    arrived: int
    meanwhile: int
    """Those that arrived while the sender ran."""
    drain_s: float


class Rig:
    def __init__(self, ledger: Ledger, rules: str) -> None:
        self.kind, self.settings = members.installed_ids(), Settings()
        self._ends, self._ids = Host(ledger, "ends"), Host(ledger, "ids")
        self._process: subprocess.Popen[bytes] | None = None
        *others, self._core = sorted(os.sched_getaffinity(0))
        self.cores = others or [self._core]
        self._ends.create()
        self._ids.create()
        self._ends.ip(*(f"link add {b} type veth peer name {a} netns {self._ids.namespace}" for a, b in _LINKS.items()))
        (self._ids.directory / "ids.rules").write_text(rules, errors="surrogateescape")
        with self._ends.entered():
            self._link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            self._counters = os.open("/proc/thread-self/net/dev", os.O_RDONLY)
        self._link.bind(("source", 0))

    def run(self, settings: Settings) -> None:
        if self._process and settings == self.settings:
            return
        if self._process:
            self._process.kill()
            self._process.wait()
        self.settings, config = settings, self._ids.directory / members.shipped_config(self.kind).name
        home = f'"{_HOME}"' if self.kind == "suricata" else _HOME
        config.write_text(re.sub(r"(HOME_NET[ :=']+)any", rf"\g<1>{home}", settings.config(self.kind)))
        self._ends.run("env", f"MTU={settings.mtu}", "sh", members.FILES / "ports.sh", *_LINKS.values())
        self._ids.environment = {"MTU": str(settings.mtu)}
        with _on(self.cores):
            self._process = members.start_ids(
                self._ids, self.kind, config=config, rules=self._ids.directory / "ids.rules"
            )
        if refused := re.findall(r'error parsing signature "(.{0,100})', self._ids.log(self.kind)):
            raise LabError(
                f"suricata cannot load {len(refused)} of the rules; take them out. The first: {refused[0]!r}"
            )

    def warm(self, frames: Sequence[bytes]) -> None:
        """Every flow is then known, and every thread has started."""
        for _ in range(WARMING_TRIES):
            if (seen := self.offer(frames, len(frames) / 0.1, 0.1)).arrived >= seen.sent:
                return
        raise LabError(
            f"{self.kind} passes {seen.arrived} of {seen.sent} test packets at a trickle; "
            "take out the rule that drops UDP to port 443, or its fragments"
        )

    def offer(self, frames: Sequence[bytes], rate_pps: float, duration_s: float, *, frozen: bool = False) -> Passage:
        """`frozen` stops the IDS meanwhile, so that what arrives is what its buffer holds."""
        assert self._process
        with _on([self._core]):
            if frozen:
                self._process.send_signal(signal.SIGSTOP)
            before = self._arrived()
            sent = send(self._link, Burst(list(frames), min(rate_pps, MAX_RATE_PPS), None, duration_s))
            self._process.send_signal(signal.SIGCONT)
            meanwhile = arrived = self._arrived()
            ended_s = moved_s = time.monotonic()
            while time.monotonic() - moved_s < QUIET_S and arrived - before < sent:
                time.sleep(0.001)
                if (now := self._arrived()) > arrived:
                    arrived, moved_s = now, time.monotonic()
        self._ids.check_running(self.kind, self._process)
        for log in self._ids.directory.glob(f"*{members.ALERT_LOGS[self.kind]}"):  # Snort has one for each thread.
            os.truncate(log, 0)
        return Passage(sent, arrived - before, meanwhile - before, moved_s - ended_s)

    def _arrived(self) -> int:
        return int(re.findall(rb"sink: *\d+ +(\d+)", os.pread(self._counters, 1 << 16, 0))[0])


@contextmanager
def _on(cores: Sequence[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def temporary_rig(rule_files: Sequence[Path]) -> Iterator[Rig]:
    rules = "\n".join(map(_read, rule_files or [members.FILES / "ids.rules"]))
    require_machine()
    ledger = Ledger(LABS / f"{os.getpid()}.tune")
    try:
        ledger.open()
        yield Rig(ledger, rules)
    finally:
        ledger.abandon()


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            text = stream.read(MAX_RULE_BYTES + 1)
    except OSError as error:
        raise LabError(f"{path}: cannot read it: {error.strerror}") from None
    if len(text) > MAX_RULE_BYTES:
        raise LabError(f"{path}: a rule file may have {MAX_RULE_BYTES >> 20} MB")
    if "\0" in text:
        raise LabError(f"{path}: it is not UTF-8 text; unpack it, or save it as that")
    if not re.search(r"^\s*\w+\s.*\(", text, re.MULTILINE):
        raise LabError(f"{path}: there is no rule in it")
    return text
