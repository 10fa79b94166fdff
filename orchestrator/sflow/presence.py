"""Tell whether one switch's samples are coming, by what its counters say should have been sampled."""

from collections.abc import Sequence
from math import inf

from chains.model import Port
from orchestrator.ports import Ports
from orchestrator.sflow.sorter import SampleSorter

# Samples have stopped when this many are missing, which is several datagrams' worth, and for most of a window.
MISSING_SAMPLES = 30
MISSING_S = 0.15


class Presence:
    def __init__(self, *, presumed: bool) -> None:
        self.sampling, self._sampled_s = presumed, -inf

    @property
    def stopped(self) -> bool:
        return not self.sampling and self._sampled_s > -inf

    def update(self, own: Sequence[Port], ports: Ports, sorter: SampleSorter, now_s: float) -> None:
        if any(port in sorter.sampled for port in own):
            self._sampled_s, self.sampling = now_s, True
        elif self.sampling and now_s - self._sampled_s >= MISSING_S:
            missed = sum(ports.received[port].between(self._sampled_s, now_s) for port in own)
            self.sampling = missed <= MISSING_SAMPLES * sorter.one_in
