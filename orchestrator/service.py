"""Behave as a service: tell systemd that the daemon is ready and alive, and log as the journal likes it."""

import logging
import os
import socket
import sys
import time
from contextlib import suppress
from math import inf

# The watchdog is fed this many times within its timeout.
FEEDS = 4

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class Supervisor:
    """The protocol of sd_notify(3). Outside systemd it does nothing."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._feed_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / FEEDS or inf
        self._fed_s, self._status = -inf, ""

    def tell(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
                notifier.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)

    def alive(self, status: str) -> None:
        """To be called by the loop that does the work, so that the watchdog bites when that loop hangs."""
        if status != self._status or time.monotonic() - self._fed_s >= self._feed_s:
            self._fed_s, self._status = time.monotonic(), status
            self.tell(f"WATCHDOG=1\nSTATUS={status}")


class _ForJournal(logging.Formatter):
    """The journal adds the time itself, and takes the level from a prefix on each line."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(f"<{_PRIORITIES.get(record.levelno, 2)}>{line}" for line in super().format(record).split("\n"))


def start_logging() -> None:
    stream, handler = os.fstat(sys.stderr.fileno()), logging.StreamHandler()
    in_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    handler.setFormatter(_ForJournal() if in_journal else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("orchestrator").setLevel(logging.INFO)
