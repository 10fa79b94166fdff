"""See each alert of the lab's IDS instances as it is written."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from testbed.lab.members import ALERT_LOGS
from testbed.lab.network import Lab
from testbed.traffic.judged import repeating

# A delay is overstated by up to this.
POLL_S = 0.0005

_ALERT = re.compile(rb":(\d\d\.\d{6}) .*\[\d+:(\d+):\d+\].*:(\d+) -> \S+:(\d+)\n")


@contextmanager
def watched_alerts(lab: Lab, rule: int) -> Iterator[dict[int, float]]:
    """By the client's port, the time from the capture of the packet to the rule's first alert."""
    delays_s: dict[int, float] = {}
    with ExitStack() as stack:
        paths = (lab.instances[name].directory / ALERT_LOGS[lab.ids_kind] for name in lab.processes)
        logs = [stack.enter_context(path.open("rb", buffering=0)) for path in paths]
        unfinished = dict.fromkeys(logs, b"")

        def poll(number: int) -> None:
            if number == 0:  # On a busy machine, waiting for a core would count as the IDS's delay.
                with suppress(PermissionError):
                    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(2))
            for log in logs:
                lines, end, unfinished[log] = (unfinished[log] + log.read()).rpartition(b"\n")
                for second, sid, *ports in _ALERT.findall(lines + end):
                    if int(sid) == rule:
                        delays_s.setdefault(max(map(int, ports)), (time.time() - float(second)) % 60)

        poll(-1)
        delays_s.clear()
        with repeating(poll, POLL_S):
            yield delays_s
        poll(-1)
