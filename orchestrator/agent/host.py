"""The load of a member's host: its cores, its IDS's processes, its memory and its two ports."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

import psutil

from chains.counters import growth
from orchestrator.report import MAX_PROCESSES, HostLoad, Process

RESCAN_S = 2.0
CGROUPS = Path("/sys/fs/cgroup")

_IDS = re.compile("snort|suricata(?!sc|ctl|-update)", re.IGNORECASE)


def ids_processes() -> Iterator[psutil.Process]:
    """Snort and Suricata, but not those of other network namespaces."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if _IDS.match(process.name()) and _interfaces_file(process.pid) == _interfaces_file("self"):
                yield process


def _interfaces_file(pid: int | str) -> int:
    """Its inode is the same for all processes of one namespace, and anyone may look at it."""
    return Path("/proc", str(pid), "net/dev").stat().st_ino


def quota_cores(pid: int, proc: Path = Path("/proc"), cgroups: Path = CGROUPS) -> float:
    with suppress(OSError, ValueError):
        for line in (proc / str(pid) / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if "cpu" in controllers.split(","):
                group = cgroups / "cpu" / path.lstrip("/")
                quota, period = ((group / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
            elif not controllers and (limit := cgroups / path.lstrip("/") / "cpu.max").exists():
                quota, period = limit.read_text().replace("max", "-1").split()
            else:
                continue
            return int(quota) / int(period) if int(quota) > 0 else inf
    return inf


class Host:
    def __init__(self, ports: Sequence[str]) -> None:
        self._ports = ports
        self._processes: list[psutil.Process] = []
        self._scanned_s = -inf
        self._threads_s: dict[int, float] = {}
        self._drops: int | None = None
        psutil.cpu_times_percent(percpu=True)

    def packets(self) -> tuple[int, int]:
        """Those that have come in, and those of them that have not gone out again."""
        counters = self._counters()
        received = sum(each.packets_recv for each in counters)
        return received, received - sum(each.packets_sent for each in counters)

    def read(self, interval_s: float, now_s: float) -> HostLoad:
        if now_s - self._scanned_s >= RESCAN_S * (15 if self._processes else 1):
            self._scanned_s, self._processes = now_s, list(ids_processes())[:MAX_PROCESSES]
        cores = psutil.cpu_times_percent(percpu=True)
        drops = sum(each.dropout + each.errin for each in self._counters()) + sum(map(_missed, self._ports))
        before, self._drops = drops if self._drops is None else self._drops, drops
        processes, busy, busiest_thread = self._read_processes(interval_s)
        if not processes:
            busy = max(_part(core, core.softirq + core.irq) for core in cores)
        return HostLoad(
            cores=[_share(_part(core, sum(core[:8]) - core.idle - core.iowait)) for core in cores],
            processes=processes,
            memory_share=_share(psutil.virtual_memory().percent / 100),
            nic_drops_pps=round(growth(drops, before) / interval_s),
            busy=_share(busy),
            busiest_thread=_share(busiest_thread),
        )

    def _read_processes(self, interval_s: float) -> tuple[list[Process], float, float]:
        found, busy, busiest_thread, before, self._threads_s = [], 0.0, 0.0, self._threads_s, {}
        for process in self._processes:
            try:
                spent_s = {each.id: each.user_time + each.system_time for each in process.threads()}
                name, memory = process.name(), process.memory_info().rss
            except psutil.Error:
                memory = 0
            if not memory:  # It has ended.
                self._scanned_s = -inf
                continue
            self._threads_s |= spent_s
            uses = [max(0.0, total_s - before.get(key, total_s)) / interval_s for key, total_s in spent_s.items()]
            busiest_thread = max([busiest_thread, *uses])
            busy = max(busy, busiest_thread, sum(uses) / quota_cores(process.pid))
            found.append(Process(name=name, pid=process.pid, cpu_cores=round(sum(uses), 3), memory_bytes=memory))
        return found, busy, busiest_thread

    def _counters(self) -> list[Any]:
        counters = psutil.net_io_counters(pernic=True, nowrap=False)
        return [counters[port] for port in self._ports if port in counters]


def _missed(port: str) -> int:
    """psutil's `dropin` adds frames of a type that the kernel has no use for, as every heartbeat is on an IDS host."""
    with suppress(OSError, ValueError):
        return int(Path("/sys/class/net", port, "statistics/rx_missed_errors").read_text())
    return 0


def _part(core: Any, percent: float) -> float:
    """Over less than a second, psutil's percentages add up to less than 100. The last two are in the first two."""
    return percent / max(float(sum(core[:8])), 1e-9)


def _share(value: float) -> float:
    return round(min(1.0, max(0.0, value)), 3)
