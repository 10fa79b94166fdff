"""Whether a function drops a class by verdict: it is seen going in, and not coming out.

Samples say only what share of a function's input is the class. How much the function got to judge, and how much it
passed in all, come from its gauge. So overload, which loses every class alike, is never taken for a verdict.
"""

from dataclasses import dataclass
from math import exp, sqrt

from chains.gauge import Reading

# Evidence fades over about this long, so that it follows a flood that changes.
MEMORY_S = 1.5

# With fewer samples expected than this, nothing is concluded either way.
MIN_EXPECTED = 5.0
MANY_EXPECTED = 60.0

# A verdict is proved when no more than this share can be passing, luck included.
PROVED_PASS_SHARE = 0.8

# A class this large a part of a function's load is likely to fare as the whole of it does.
TYPICAL_SHARE = 0.25


@dataclass(frozen=True)
class Evidence:
    """Counted in samples at the function's exit."""

    entered: float = 0.0
    """Samples of the class at the entrance, which bound how well its share is known."""
    expected: float = 0.0
    """Had the function passed all of the class that it handled."""
    surely_expected: float = 0.0
    seen: float = 0.0
    ceiling: float = 0.0
    """Had all that the function passed been of this class."""
    typical: float = 0.0
    """Had the class fared like the function's traffic as a whole."""

    @classmethod
    def of(cls, reading: Reading, share: float, entered: int, seen: float, each_pps: float) -> "Evidence":
        expected, ceiling = share * reading.handled_pps / each_pps, reading.passed_pps / each_pps
        # The class cannot be missing more than the port counters miss in all.
        seen = min(seen, ceiling)
        expected = min(expected, seen + reading.handled_pps * reading.drop_share / each_pps)
        surely = min(expected, share * reading.surely_handled_pps / each_pps)
        typical = expected * (1 - reading.drop_share) if share >= TYPICAL_SHARE else seen
        return cls(entered, expected, surely, seen, ceiling, typical)

    @property
    def pass_share(self) -> float:
        return min(1.0, self.seen / self.expected) if self.expected else 1.0

    @property
    def likely_pass_share(self) -> float:
        """Port counters are exact and samples are not, so a class is typical until its samples show otherwise."""
        alike = abs(self.seen - self.typical) < 2.5 * sqrt(self.seen + self.typical + 1)
        return min(1.0, self.typical / self.expected) if alike and self.seen >= 2 * MIN_EXPECTED else self.pass_share

    @property
    def most_pass_share(self) -> float:
        """An upper bound, with the luck of sampling at both ports against it."""
        surely = self.surely_expected * (1 - 1.5 / sqrt(self.entered)) if self.entered else 0.0
        return min(1.0, min(self.ceiling, self.seen + 2 * sqrt(self.seen) + 3) / surely) if surely > 0 else 1.0

    @property
    def telling(self) -> bool:
        return self.expected >= MIN_EXPECTED

    @property
    def plentiful(self) -> bool:
        return self.expected >= MANY_EXPECTED

    @property
    def proves_verdict(self) -> bool:
        return self.telling and self.most_pass_share <= PROVED_PASS_SHARE

    @property
    def suggests_verdict(self) -> bool:
        """Whether many samples put the class nearer to faring as the rest does than to passing whole."""
        return self.plentiful and self.seen < (self.typical + self.expected) / 2 < 0.9 * self.expected

    def updated(self, new: "Evidence", elapsed_s: float, window_s: float) -> "Evidence":
        """Windows overlap, so each counts only for the time that it adds. One that contradicts the past replaces it."""
        passes_now = new.seen > 2 * self.pass_share * new.expected + 2 * sqrt(new.seen) + 2
        drops_now = new.proves_verdict and new.most_pass_share < self.pass_share / 2
        if passes_now or drops_now or (new.expected > self.expected and new.entered > self.entered):
            return new
        keep, weight = exp(-elapsed_s / MEMORY_S), min(1.0, elapsed_s / window_s)
        return Evidence(
            self.entered * keep + new.entered * weight,
            self.expected * keep + new.expected * weight,
            self.surely_expected * keep + new.surely_expected * weight,
            self.seen * keep + new.seen * weight,
            self.ceiling * keep + new.ceiling * weight,
            self.typical * keep + new.typical * weight,
        )
