"""Learn what a packet costs an instance. Nothing is configured.

An overloaded instance is working all of the time, so what it handles then adds up to one second of work each second.
One that keeps up shows only that its costs are no higher. Passing and dropping are priced apart: an IDS drops a packet
of a flow that it has already blocked for much less than it passes one.
"""

from dataclasses import dataclass, replace

# A reading below the believed capacity moves it this part of the way, and one above it more: the edges of an overload
# make readings too low, and a capacity that is too low is never put to the test.
FALLING_STEP = 0.15
RISING_STEP = 0.35

# Costs depend on the traffic and on the member's rules, so old evidence must not keep a function from being tried.
MEMORY_S = 600.0


@dataclass(frozen=True)
class Costs:
    pass_s: float
    drop_s: float

    @classmethod
    def flat(cls, rate_pps: float) -> "Costs":
        cost_s = 1 / max(rate_pps, 1.0)
        return cls(cost_s, cost_s)

    def utilisation(self, passed_pps: float, dropped_pps: float) -> float:
        return passed_pps * self.pass_s + dropped_pps * self.drop_s

    def faster(self, factor: float) -> "Costs":
        return Costs(self.pass_s / factor, self.drop_s / factor)

    def fitted(self, passed_pps: float, dropped_pps: float, step: float) -> "Costs":
        """Move towards costs at which this load is exactly full, most of all the cost that makes up most of it."""
        utilisation = self.utilisation(passed_pps, dropped_pps)
        if utilisation <= 0:
            return self
        passing = passed_pps * self.pass_s / utilisation
        return Costs(
            self.pass_s * utilisation ** (-step * (1 + passing) / 2),
            self.drop_s * utilisation ** (-step * (2 - passing) / 2),
        )


@dataclass(frozen=True)
class Capacity:
    proven_pps: float = 0.0
    """The most that the instance has surely handled."""
    costs: Costs | None = None
    """None until it has been seen overloaded."""
    learned_s: float = 0.0

    def times(self, factor: float) -> "Capacity":
        """For a pool that has grown or shrunk."""
        return Capacity(self.proven_pps * factor, self.costs and self.costs.faster(factor), self.learned_s)

    def after_keeping_up(self, passed_pps: float, dropped_pps: float, now_s: float) -> "Capacity":
        costs = self.costs if now_s - self.learned_s < MEMORY_S else None
        if costs and costs.utilisation(passed_pps, dropped_pps) > 1:
            costs = costs.fitted(passed_pps, dropped_pps, 1.0)
        return Capacity(max(self.proven_pps, passed_pps + dropped_pps), costs, self.learned_s)

    def after_overload(self, passed_pps: float, dropped_pps: float, now_s: float) -> "Capacity":
        costs = self.costs or Costs.flat(passed_pps + dropped_pps)
        step = RISING_STEP if costs.utilisation(passed_pps, dropped_pps) > 1 else FALLING_STEP
        return replace(self, costs=costs.fitted(passed_pps, dropped_pps, step), learned_s=now_s)
