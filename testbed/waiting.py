"""Wait for a condition, never for a guessed length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

from testbed import LabError

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str, timeout_s: float = 20.0, every_s: float = 0.02) -> T:
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            raise LabError(f"gave up after {timeout_s:g} s waiting for {what}")
        time.sleep(every_s)
    return value
