"""Change one thing at a time, keep the best of each, and set the outcome against the IDS as it comes."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import mean

from testbed.lab.members import shipped_config
from testbed.tune.rig import Rig
from testbed.tune.search import Row, measure
from testbed.tune.settings import Settings

VERSIONS = (6, 4)
STOCK = Settings()
PACKET_BYTES = (128, 512, 1500, 2100, 9000)
MTUS = (1500, 3000, 9000)
BUFFERS_MB = (8, 32, 128, 512)

# More threads, or a larger MTU, must gain this much to be recommended.
WORTH = 1.1

COMPARED, BURSTS = "stock and tuned", "burst length"


@dataclass(frozen=True)
class Effort:
    burst_s: float
    """Of the sweeps' trials."""
    long_burst_s: float
    steps: int


FULL, QUICK = Effort(1.0, 10.0, 6), Effort(0.2, 2.0, 4)


@dataclass
class Tuning:
    rig: Rig
    effort: Effort
    tables: dict[str, dict[str, list[Row]]] = field(default_factory=dict)
    """By sweep and by what was changed, a row for each IP version."""
    tuned: Settings = STOCK

    def run(self, max_mtu: int, max_delay_s: float) -> None:
        for size in PACKET_BYTES:
            self._rows("packet size", f"{size} bytes{', in fragments' * (size > STOCK.mtu)}", STOCK, size)
        mtus = sorted({max_mtu, *(each for each in MTUS if each < max_mtu)})
        self._keep_best(self._rows("MTU", str(each), replace(STOCK, mtu=each)) for each in mtus)
        most = 1 if shipped_config(self.rig.kind).suffix == ".conf" else max(2, len(self.rig.cores))
        counts = sorted({most, *(1 << each for each in range(most.bit_length()))})
        self._keep_best(self._rows("threads", str(each), replace(self.tuned, threads=each)) for each in counts)
        buffers = [self._rows("buffer", f"{each} MB", replace(self.tuned, buffer_mb=each)) for each in BUFFERS_MB]
        prompt = [rows for rows in buffers if all(row.buffer_delay_s <= max_delay_s for row in rows)]
        self.tuned = (prompt or buffers[:1])[-1][0].settings

        long_s = self.effort.long_burst_s
        for name, settings in (("stock", STOCK), ("tuned", self.tuned)):
            for burst_s in (long_s / 100, long_s / 10):
                self._rows(BURSTS, f"{name}, {burst_s:g} s", settings, burst_s=burst_s)
            rows = self._rows(BURSTS, f"{name}, {long_s:g} s", settings, burst_s=long_s)
            self.tables.setdefault(COMPARED, {})[name] = rows
        if self.tuned.mtu != STOCK.mtu:
            self._rows(COMPARED, f"tuned, {STOCK.mtu}-byte packets", self.tuned, STOCK.mtu, long_s)

    def gains(self) -> dict[str, float]:
        """Of IPv6, over stock."""
        (stock, *_), *others = self.tables[COMPARED].values()
        names = [f"loss-free over {self.effort.long_burst_s:g} s", "sustained"]
        return {
            f"{name}, {row.packet_bytes}-byte packets": tuned / was if was else float("inf")
            for row, *_ in others
            for name, tuned, was in zip(
                names,
                (row.loss_free_mbps, row.sustained_mbps),
                (stock.loss_free_mbps, stock.sustained_mbps),
                strict=True,
            )
        }

    def _rows(self, sweep: str, label: str, settings: Settings, size: int = 0, burst_s: float = 0.0) -> list[Row]:
        """Packets fill the MTU unless a size is given."""
        terms = size or settings.mtu, burst_s or self.effort.burst_s, self.effort.steps
        rows = self.tables.setdefault(sweep, {})[label] = [
            measure(self.rig, settings, each, *terms) for each in VERSIONS
        ]
        rates = ", ".join(f"IPv{row.version} {row.loss_free_mbps:,.0f}" for row in rows)
        print(f"{sweep}: {label}: {rates} Mbit/s", file=sys.stderr, flush=True)
        return rows

    def _keep_best(self, candidates: Iterable[list[Row]]) -> None:
        """By sustained rate, which one pause of the machine does not upset."""
        rates = {rows[0].settings: mean(row.sustained_mbps for row in rows) for rows in candidates}
        self.tuned = next(each for each, rate in rates.items() if rate * WORTH >= max(rates.values()))
