"""What each source of counters gives, and how it runs a program."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from orchestrator.errors import RechainError
from orchestrator.report import FiringRule

COMMAND_TIMEOUT_S = 10


@dataclass(frozen=True)
class Drops:
    """None where the source does not know, or not yet."""

    verdict_pps: float | None = None
    overload_pps: float | None = None
    rules: Sequence[FiringRule] = ()


class Source(Protocol):
    def read(self, now_s: float) -> Drops:
        """Raises `RechainError` while it cannot be read."""


def output_of(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=COMMAND_TIMEOUT_S)
    except OSError as error:
        raise RechainError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise RechainError(f"{command[0]} did not finish in {COMMAND_TIMEOUT_S} s") from None
    if done.returncode:
        raise RechainError(f"{command[0]} failed: {done.stderr.strip().partition(chr(10))[0]}")
    return done.stdout
