"""What every case of the fault suite works with."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import permutations
from random import Random

from testbed import LabError
from testbed.addresses import USERS
from testbed.lab.daemon import Daemon
from testbed.lab.layout import STANDARD_FUNCTIONS, Json
from testbed.lab.network import Lab
from testbed.traffic.judged import ATTACK, Verdict, benign, judged
from testbed.waiting import wait_for

ORDERS = [list(each) for each in permutations(STANDARD_FUNCTIONS)]
PINNED = ORDERS[4]

_BLOCKED_USER = 20


@dataclass
class Trial:
    lab: Lab
    random: Random
    repeats: int
    verdict: Verdict | None = None
    times_s: list[float] = field(default_factory=list)
    """How long each recovery took."""

    def start(self, config: Json | None = None) -> None:
        self.lab.daemon.start(config or self.lab.config())
        self.lab.daemon.wait_ready()

    @contextmanager
    def traffic(self, daemon: Daemon | None = None, *, pinned: bool = True) -> Iterator[None]:
        """With a block and a pin in force, which have to outlast the fault."""
        daemon = daemon or self.lab.daemon
        daemon.call("POST", "/api/v1/blocks", json={"src": USERS[4][_BLOCKED_USER], "lifetime_s": 3600})
        if pinned:
            daemon.call("PUT", "/api/v1/chains/web/order", json={"order": PINNED, "lifetime_s": 3600})
        with judged(self.lab, 0.005, [benign(4, ATTACK, _BLOCKED_USER)]) as self.verdict:
            yield

    def expect_kept(self, daemon: Daemon | None = None) -> None:
        daemon = daemon or self.lab.daemon
        self.expect(daemon.chain()["mode"] == "pinned", "the pin to be kept")
        self.expect(len(daemon.call("GET", "/api/v1/blocks")["blocks"]) == 1, "the block to be kept")

    def expect(self, fact: object, what: str) -> None:
        if not fact:
            raise LabError(f"expected {what}; the daemon said:\n{self.lab.daemon.log[-3000:]}")

    def wait_for_log(self, words: str, daemon: Daemon | None = None) -> None:
        wait_for(lambda: words in (daemon or self.lab.daemon).log, f"the log to say {words!r}")

    def time(self, condition: Callable[[], object], what: str) -> None:
        start_s = time.monotonic()
        wait_for(condition, what, every_s=0.005)
        self.times_s.append(time.monotonic() - start_s)

    def table(self) -> list[str]:
        """Blocks are left out, since their rules carry the time."""
        return sorted(
            each
            for each in self.lab.switch.ofctl("dump-flows", "--no-stats").splitlines()
            if "priority=63500" not in each
        )
