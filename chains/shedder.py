"""Decide, tick by tick, which classes of one fabric are metered and at what rate."""

from collections.abc import Mapping, Sequence
from math import inf

from chains.capacity import Costs
from chains.estimate import Observation
from chains.planner import TIE
from chains.shedding import FILL, Budget, Strain, burdened, limits_pps
from chains.streams import Stream, total_work
from chains.weighing import Class

# Shedding begins when a function falls behind by this share of its load, or is forecast to be this far over capacity.
MIN_LOSS_SHARE = 0.1
FAR_OVER = 1.25

# A meter lets in at least this many times what the function passes, or a rate limiter would seem to drop nothing.
LEAST_OVER_PASSED = 5.0

# A meter stays on this long after its class last reached it.
RELEASE_S = 3.0


class Shedder:
    def __init__(self) -> None:
        self.strain = Strain()
        self._budgets: dict[str, Budget] = {}

    def resume(self, name: str, now_s: float) -> None:
        """An earlier daemon's meters hold traffic to this function's budget."""
        self._budgets[name] = Budget(FILL, now_s, now_s, 0.0, was_cut=True)

    def step(
        self,
        floods: Mapping[Class, Stream],
        others: Sequence[Stream],
        observations: Mapping[str, Observation],
        costs: Mapping[str, Costs],
        now_s: float,
    ) -> None:
        """`floods` are the classes that may be shed, at their full rates."""
        demand = total_work([*others, *floods.values()], costs)
        holding = {name for each, stream in floods.items() if each.limit_pps for name in burdened(stream)}
        budgets, strained = {}, self.strain.strained
        for name, seen in observations.items():
            losing = seen.lost_pps > MIN_LOSS_SHARE * seen.offered_pps
            if name in holding and name in self._budgets:
                budget = self._budgets[name]
                budgets[name] = budget.after(seen, now_s, strained=strained) if demand[name] > budget.fill else budget
            elif demand[name] > (FILL if losing else FAR_OVER if seen.capacity.costs else inf):
                budgets[name] = Budget.first(seen, now_s, strained=strained)
        self._budgets = budgets
        fills = {name: budget.fill for name, budget in budgets.items()}
        for each, limit_pps in zip(floods, limits_pps(list(floods.values()), others, costs, fills), strict=True):
            passed_pps = (each.limit_pps or 0.0) * (1 - max(each.drops.values()))
            limit_pps = max(limit_pps, LEAST_OVER_PASSED * passed_pps)
            if each.steady_pps > limit_pps:
                each.over_limit_s = now_s
            if now_s - each.over_limit_s >= RELEASE_S or limit_pps == inf:
                each.limit_pps = None
            elif each.over_limit_s == now_s and abs(limit_pps - (each.limit_pps or 0)) > TIE * limit_pps:
                each.limit_pps = limit_pps
