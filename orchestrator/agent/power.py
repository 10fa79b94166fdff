"""A member host's power: the watts that RAPL counts, and a cap on its CPU frequency. In any doubt it runs flat out."""

import threading
from contextlib import suppress
from math import inf
from pathlib import Path

from chains.gauge import FLOOD_MIN_PPS
from orchestrator.errors import RechainError

SYSFS = Path("/sys")

# A slowed CPU is left this idle, and goes back to full speed when packets come this much faster.
FULLEST = 0.5
SURGE = 1.5

# After a surge, or the daemon's word that the target is missed, it is not slowed for this long.
CAUTION_S = 10.0


class Wattmeter:
    def __init__(self, sysfs: Path = SYSFS) -> None:
        self._zones = sorted(sysfs.glob("class/powercap/intel-rapl:*"))
        self._last: tuple[dict[Path, int], float] = {}, -inf

    def watts(self, now_s: float) -> float | None:
        """Of the CPU packages, whose counters take in their cores'. Since Linux 5.10 only root can read them."""
        try:
            packages = [zone for zone in self._zones if (zone / "name").read_text().startswith("package")]
            used_uj = {zone: _number(zone / "energy_uj") for zone in packages}
            ranges_uj = {zone: _number(zone / "max_energy_range_uj") + 1 for zone in packages}
        except (OSError, ValueError):
            return None
        (before_uj, then_s), self._last = self._last, (used_uj, now_s)
        if not used_uj or before_uj.keys() != used_uj.keys():
            return None
        return round(
            sum((used_uj[zone] - before_uj[zone]) % ranges_uj[zone] for zone in packages) / 1e6 / (now_s - then_s), 1
        )


class Throttle:
    """It sets `scaling_max_freq`, which every cpufreq driver and governor obeys."""

    def __init__(self, sysfs: Path = SYSFS) -> None:
        self.speed = 1.0
        """As a share of the highest frequency."""
        self._load_pps, self._hurried_s = inf, -inf
        self.problem: str | None = None
        self._lock = threading.RLock()
        self._steps_khz = {}
        for policy in sorted(sysfs.glob("devices/system/cpu/cpufreq/policy*")):
            with suppress(OSError, ValueError):  # That of a CPU which is offline cannot be read.
                self._steps_khz[policy] = _steps_khz(policy)
        if not self._steps_khz:
            raise RechainError("cpufreq: this host has none; remove that key")
        self._set(1.0)
        if self.problem:
            raise RechainError(self.problem)

    @property
    def frequency_hz(self) -> float:
        return 1000 * self.speed * max(steps[-1] for steps in self._steps_khz.values())

    def settle(self, busy: float, load_pps: float, target_s: float | None, now_s: float) -> None:
        """At the least speed at which an M/M/1 queue holds the target. `busy` is at the present speed."""
        with self._lock:
            if target_s is None:
                self.hurry(now_s)
            elif now_s - self._hurried_s >= CAUTION_S:
                self._load_pps = load_pps
                self._set(self.speed * max(busy / FULLEST, busy + busy / max(load_pps, FLOOD_MIN_PPS) / target_s))

    def glance(self, load_pps: float, now_s: float) -> None:
        if load_pps > SURGE * self._load_pps + FLOOD_MIN_PPS:
            self.hurry(now_s)

    def hurry(self, now_s: float) -> None:
        with self._lock:
            self._hurried_s, self._load_pps = now_s, inf
            if self.speed < 1 or self.problem:
                self._set(1.0)

    def _set(self, share: float) -> None:
        chosen = {
            policy: next((each for each in steps if each >= share * steps[-1]), steps[-1])
            for policy, steps in self._steps_khz.items()
        }
        refusals = []
        for policy, frequency_khz in chosen.items():
            try:
                (policy / "scaling_max_freq").write_text(f"{frequency_khz}\n")
            except OSError as error:
                refusals.append(f"cpufreq: cannot write {error.filename}: {error.strerror}; see docs/agent.md")
        self.speed = min(frequency_khz / self._steps_khz[policy][-1] for policy, frequency_khz in chosen.items())
        self.problem = next(iter(refusals), None)


def _steps_khz(policy: Path) -> list[int]:
    """Drivers such as intel_pstate list no steps, and take any frequency. None may lie under the operator's floor."""
    lowest, highest = _number(policy / "scaling_min_freq"), _number(policy / "cpuinfo_max_freq")
    listed = policy / "scaling_available_frequencies"
    steps = map(int, listed.read_text().split()) if listed.exists() else range(lowest, highest, 100_000)
    return sorted({highest, *(each for each in steps if lowest <= each < highest)})


def _number(path: Path) -> int:
    return int(path.read_text())
