"""A packet counter over the last few seconds, readable at any moment between its samples."""

from array import array
from bisect import bisect_right
from typing import TypeVar

# Longer than the queue of any member: Snort's default buffer holds a few seconds of overload.
HISTORY_S = 15.0

Count = TypeVar("Count", int, float)


def growth(total: Count, before: Count) -> Count:
    """A counter that went back was reset, and has counted from zero."""
    return total - before if total >= before else total


class Series:
    def __init__(self) -> None:
        self._times, self._counts = array("d"), array("d")

    def add(self, time_s: float, packets: float) -> None:
        """Record the packets counted since the previous sample."""
        self._counts.append(packets + (self._counts[-1] if self._counts else 0))
        self._times.append(time_s)
        if time_s - self._times[0] > 2 * HISTORY_S:
            stale = bisect_right(self._times, time_s - HISTORY_S) - 1
            del self._times[:stale], self._counts[:stale]

    @property
    def total(self) -> float:
        return self._counts[-1] if self._counts else 0.0

    def between(self, start_s: float, end_s: float) -> float:
        return max(0.0, self._at(end_s) - self._at(start_s))

    def next_sample_s(self, time_s: float) -> float:
        """The first time after this one at which the count is known and not interpolated."""
        return self._times[min(bisect_right(self._times, time_s), len(self._times) - 1)] if self._times else time_s

    def rate_pps(self, start_s: float, end_s: float) -> float:
        return self.between(start_s, end_s) / (end_s - start_s) if end_s > start_s else 0.0

    def _at(self, time_s: float) -> float:
        times, counts = self._times, self._counts
        after = bisect_right(times, time_s)
        if after == 0:
            return counts[0] if counts else 0.0
        if after == len(times):
            return counts[-1]
        part = (time_s - times[after - 1]) / (times[after] - times[after - 1])
        return counts[after - 1] + part * (counts[after] - counts[after - 1])
