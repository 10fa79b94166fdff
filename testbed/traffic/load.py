"""Start the generators in a lab host, and collect what they report. All times are on the machine's monotonic clock."""

import math
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from testbed import LabError
from testbed.lab.ends import INTERFACE
from testbed.lab.host import Host
from testbed.lab.switch import SWITCH_CORE
from testbed.traffic import MAX_DURATION_S, MAX_RATE_PPS
from testbed.traffic.connections import Connection
from testbed.traffic.sender import Burst

# Time for a generator's process to start before its first packet is due.
LEAD_S = 0.4


class Generator:
    def __init__(self, host: Host, module: str, orders: object, *words: str) -> None:
        self._host, self._module = host, module
        command = sys.executable, "-P", "-m", f"testbed.traffic.{module}", *words
        self._process = host.start(module, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        os.sched_setaffinity(self._process.pid, os.sched_getaffinity(0) - {SWITCH_CORE} or {SWITCH_CORE})
        self._lines: list[bytes] = []
        self._reader = threading.Thread(target=self._converse, args=(orders,), daemon=True)
        self._reader.start()

    def _converse(self, orders: object) -> None:
        assert self._process.stdin
        assert self._process.stdout
        with self._process.stdin as stdin:
            pickle.dump(orders, stdin)
        with self._process.stdout as stdout:
            for line in stdout:
                self._lines.append(line)

    @property
    def running(self) -> bool:
        return self._reader.is_alive()

    def wait(self) -> None:
        self._reader.join()
        if self._process.wait() > 0:
            self._host.check_running(self._module, self._process)

    def stop(self) -> None:
        self._process.kill()
        self.wait()


class Sending(Generator):
    """Frames sent from a host, one burst after another."""

    def __init__(self, host: Host, bursts: Sequence[Burst]) -> None:
        if sum(each.duration_s for each in bursts) > MAX_DURATION_S or any(
            each.rate_pps > MAX_RATE_PPS for each in bursts
        ):
            raise LabError(f"a flood may last {MAX_DURATION_S} s, at up to {MAX_RATE_PPS} packets a second")
        super().__init__(host, "sender", [tuple(burst) for burst in bursts], INTERFACE)

    @property
    def sent(self) -> list[int]:
        """The frames that really went out in each burst that has ended."""
        return [int(line) for line in self._lines]


class Request(NamedTuple):
    due_s: float
    took_s: float

    @property
    def served(self) -> bool:
        return not math.isnan(self.took_s)


class Browsing(Generator):
    """Benign requests to the web server, IPv4 and IPv6 in turn."""

    def __init__(self, host: Host, times_s: Sequence[float]) -> None:
        super().__init__(host, "client", list(times_s))

    @property
    def requests(self) -> list[Request]:
        """Those that have ended so far."""
        return [Request(*map(float, line.split())) for line in self._lines[:]]


class Connecting(Generator):
    def __init__(self, host: Host, plans: Sequence[Connection]) -> None:
        super().__init__(host, "connections", [tuple(each) for each in plans])

    def outcomes(self) -> dict[int, float]:
        """Once all have ended: how long each took, by its port, and nan for one that broke."""
        self.wait()
        return {int(port): float(took_s) for port, took_s in map(bytes.split, self._lines)}


def evenly(rate_rps: float, start_s: float, duration_s: float) -> list[float]:
    return [start_s + number / rate_rps for number in range(round(rate_rps * min(duration_s, MAX_DURATION_S)))]


def served_share(requests: Sequence[Request], start_s: float = -math.inf, end_s: float = math.inf) -> float:
    """Of the requests that were due in the interval; nan if there were none."""
    outcomes = [request.served for request in requests if start_s <= request.due_s < end_s]
    return sum(outcomes) / len(outcomes) if outcomes else math.nan


class Reading(Generator):
    """Clients of the daemon's API. With `every_s` at 0, each asks again as soon as it has its answer."""

    def __init__(self, host: Host, path: str, token: str, clients: int, duration_s: float, every_s: float) -> None:
        timing = time.monotonic() + LEAD_S, min(duration_s, MAX_DURATION_S), every_s
        super().__init__(host, "readers", (path, token, clients, *timing))

    @property
    def answered_s(self) -> list[float]:
        """How long each request took that was not refused."""
        return [float(took_s) for status, took_s in map(bytes.split, self._lines[:]) if status == b"200"]
