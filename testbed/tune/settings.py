"""An IDS's capture settings, written into the shipped config."""

import re
from dataclasses import dataclass

from testbed.lab.members import SNAP_BYTES, IdsKind, shipped_config

# The kernel's own header on each frame in the ring.
_RING_BYTES = 80

_SNORT_STOCK_MB = 128


@dataclass(frozen=True)
class Settings:
    """None is what the IDS does when it is told nothing."""

    mtu: int = 1500
    buffer_mb: int | None = None
    """For both ports and all threads together."""
    threads: int | None = None

    def __str__(self) -> str:
        buffer = f"{self.buffer_mb} MB of buffer" if self.buffer_mb else "its own buffer size"
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}" if self.threads else "its own thread count"
        return f"MTU {self.mtu}, {buffer}, {threads}"

    def config(self, kind: IdsKind) -> str:
        snaplen, threads, path = self.mtu + SNAP_BYTES, self.threads or 1, shipped_config(kind)
        text = re.sub(r"(snaplen[ =:]+|default-packet-size: )\d+", rf"\g<1>{snaplen}", path.read_text())
        text = text.replace("ports.sh outside", f"MTU={self.mtu + 4} ports.sh outside")
        if kind == "suricata":
            frames = ((self.buffer_mb or 0) << 20) // (2 * threads * (snaplen + _RING_BYTES))
            text = re.sub(r" +ring-size: \d+\n", f"    ring-size: {frames}\n" if frames else "", text)
            return re.sub(r"threads: \d+", f"threads: {self.threads or 'auto'}", text)
        each_mb = max(1, (self.buffer_mb or _SNORT_STOCK_MB) // threads)
        fanout = "', 'fanout_type=hash" * (threads > 1)
        text = re.sub(r"buffer_size_mb=\d+", f"buffer_size_mb={each_mb}{fanout}", text)
        return text + f"\nsnort = {{ ['-z'] = {threads} }}\n" * (threads > 1)
