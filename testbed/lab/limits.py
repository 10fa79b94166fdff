"""Scale members down, so that they fill up before the software switch does. The daemon is never told."""

import os
import socket
import stat
from pathlib import Path

from testbed import LabError
from testbed.lab.host import Host, libc
from testbed.lab.ledger import Ledger
from testbed.traffic.sockets import SO_RCVBUFFORCE

CPU_PERIOD_US = 20_000

# The kernel takes no shorter quota, so a smaller share of a core gets a longer period.
_LEAST_QUOTA_US = 1000

# With the 90 full frames that it has by default, the switch loses bursts before any queue can form in an IDS.
_DEEP_BUFFER_BYTES = 2 << 20

_PIDFD_GETFD = 438

# Every frame is charged as this many bytes, which turns tbf's limit on bits into one on packets.
FRAME_BYTES = 2048

# Queued frames count against the one socket that Open vSwitch sends to every port by, which holds about 270. A longer
# queue on one link would lose frames on all of them.
_QUEUE_FRAMES = 64

# What the bucket lets through at once: an IDS under a CPU quota hands over a whole period's packets in one burst.
_BURST_S = CPU_PERIOD_US / 1e6


def limit_link(host: Host, interface: str, rate_pps: int | None, least_bytes: int = FRAME_BYTES) -> None:
    """Kernel filters have no process to cap, so the link that feeds them is narrowed instead.

    Frames longer than `least_bytes` cost more, as they do on a link that is short of bandwidth.
    """
    host.run("tc", "qdisc", "replace", "dev", interface, "root", "noqueue")
    if rate_pps is None:
        return
    rate = rate_pps * least_bytes
    shape = (
        f"stab mpu {least_bytes} tbf rate {rate}bps burst {int(rate * _BURST_S)} limit {_QUEUE_FRAMES * least_bytes}"
    )
    host.run("tc", "qdisc", "replace", "dev", interface, "root", "handle", "1:", *shape.split())
    # On two cores a user's packet is sent while the flood's sender is off its core, and so finds room in a queue that
    # is otherwise full. Dropping from the head takes that luck away: a link at twice its capacity loses half of both.
    # Where frames cost by size it would let the small ones through first, so there the queue drops from the tail.
    queue = f"parent 1:1 {'pfifo_head_drop' if least_bytes == FRAME_BYTES else 'pfifo'} limit {_QUEUE_FRAMES}"
    host.run("tc", "qdisc", "add", "dev", interface, *queue.split())


def deepen_buffers(pid: int) -> None:
    """Give each port of the userspace switch a receive buffer like a real switch's. It has no setting for that."""
    process = os.pidfd_open(pid)
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        if (copy := libc.syscall(_PIDFD_GETFD, process, int(entry.name), 0)) < 0:
            continue
        if not stat.S_ISSOCK(os.fstat(copy).st_mode):
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as own:
            if own.family == socket.AF_PACKET:
                own.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, _DEEP_BUFFER_BYTES)
    os.close(process)


def limit_cpu(ledger: Ledger, name: str, pid: int, cores: float | None, mounts: Path = Path("/proc/mounts")) -> None:
    """Hold a process to a share of one core, under cgroup v1 or v2."""
    root, unified = _cpu_hierarchy(mounts)
    group = root / name
    quota_us = cores and max(_LEAST_QUOTA_US, round(cores * CPU_PERIOD_US))
    period_us = round(_LEAST_QUOTA_US / cores) if cores and quota_us == _LEAST_QUOTA_US else CPU_PERIOD_US
    try:
        if not group.exists():
            if unified and "cpu" not in (root / "cgroup.subtree_control").read_text().split():
                (root / "cgroup.subtree_control").write_text("+cpu")
            ledger.record("cgroup", str(group))
            group.mkdir()
        if unified:
            (group / "cpu.max").write_text(f"{quota_us or 'max'} {period_us}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(period_us))
            (group / "cpu.cfs_quota_us").write_text(str(quota_us or -1))
        (group / "cgroup.procs").write_text(str(pid))
    except OSError as error:
        raise LabError(f"cannot set a CPU quota in {root}: {error.strerror}; the lab needs writable cgroups") from None


def _cpu_hierarchy(mounts: Path) -> tuple[Path, bool]:
    for line in mounts.read_text().splitlines():
        _, place, kind, options, *_ = line.split()
        if kind == "cgroup" and "cpu" in options.split(","):
            return Path(place), False
        if kind == "cgroup2" and "cpu" in Path(place, "cgroup.controllers").read_text().split():
            return Path(place), True
    raise LabError("no cgroup hierarchy has the cpu controller, which the lab needs to scale the IDS down")
