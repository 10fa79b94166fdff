"""Decide when a chain's order changes. Evidence must outlast noise, and changes that do not pay slow the next ones."""

from itertools import combinations
from math import inf

from chains.decisions import JUDGE_AFTER_S, Decision, Journal, estimate_seen, loads_pps, order_change
from chains.estimate import Estimate
from chains.model import Chain, Direction, Order
from chains.planner import SAFE, TIE, Cause, Proposal, forecast, propose, propose_trial

# How long a proposal must stand before it is carried out. Users are being hurt during overload, so it is short then.
CONFIRM_OVERLOADED_S = 0.04
CONFIRM_S = 0.25
CONFIRM_TRIAL_S = 0.3

# The first change that does not pay may be undone at once. Each further one doubles the wait for the next.
FIRST_WAIT_S = 1.0
LONGEST_WAIT_S = 16.0

# The calm needed before the configured order returns. A flood that is soon back doubles it, so pulses move nothing.
CALM_S = 5.0
LONGEST_CALM_S = 20.0

# Where a reorder closes the chain, what it saves within this time must exceed what is lost meanwhile.
PAYBACK_S = 2.0


class Governor:
    def __init__(self, chain: Chain, journal: Journal | None = None) -> None:
        self.chain = chain
        self.order = chain.functions
        self.pinned = self.observing = False
        self.journal = journal or Journal()
        self.gap_s = 0.0
        """For how long a reorder closes the chain."""
        self._advised: set[str] = set()
        self._last: Decision | None = None
        self._previous = self.order
        self._estimate: Estimate | None = None
        self._standing: tuple[str, float] | None = None
        self._misses = 0
        self._flooded_s = -inf
        self._calm_needed_s = CALM_S
        self._seen_ahead: set[tuple[str, str]] = set()

    def resume(self, order: Order, now_s: float) -> None:
        """Carry on with the order that the switch holds, as if the flood that led to it had just been seen."""
        if not self.pinned and not self.observing:
            self.order, self._flooded_s = order, now_s

    def pin(self, order: Order, now_s: float, seen: str = "it was pinned", actor: str | None = None) -> None:
        self.pinned = True
        if order != self.order:
            self._change(Proposal(order, Cause.PIN), seen, now_s, actor)

    def unpin(self, now_s: float, seen: str = "the pin was removed", actor: str | None = None) -> None:
        """Under a flood the planner takes over from the pinned order; otherwise the configured one returns now."""
        self.pinned, self._misses = False, 0
        if self.order != self.chain.functions and (self.observing or not (self._estimate and self._estimate.flooded)):
            self._change(Proposal(self.chain.functions, Cause.CALM), seen, now_s, actor)

    def observe(self, observing: bool, now_s: float, actor: str) -> None:
        self.observing = observing
        self._advised.clear()
        if observing and not self.pinned:
            self.unpin(now_s, "the chain only observes", actor)

    def consider(self, estimate: Estimate, now_s: float) -> None:
        """Take in an estimate made wholly under the present order."""
        self._estimate = estimate
        self._remember(estimate, now_s)
        changed_s = self._last.time_s if self._last else -inf
        if now_s - changed_s >= JUDGE_AFTER_S:
            self._judge(estimate)
        proposal = None if self.pinned else self._proposal(estimate, now_s)
        if proposal is None:
            self._standing = None
            return
        # The lead is what matters; the rest of a proposal may still be settling as the flood fills the window.
        if self._standing is None or self._standing[0] != proposal.order[0]:
            self._standing = proposal.order[0], now_s
        confirm_s = CONFIRM_OVERLOADED_S if estimate.overloaded else CONFIRM_S
        if now_s - self._standing[1] >= (CONFIRM_TRIAL_S if proposal.cause is Cause.TRIAL else confirm_s):
            self._judge(estimate)
            if self.observing:
                self._advise(proposal, estimate, now_s)
            elif now_s - changed_s >= self._wait_s():
                self._change(proposal, estimate_seen(estimate), now_s)

    def _remember(self, estimate: Estimate, now_s: float) -> None:
        if estimate.flooded or self._needs_trunks_spared(estimate):
            self._flooded_s = now_s
        elif now_s - self._flooded_s >= CALM_S:
            self._seen_ahead.clear()
            self._advised.clear()
            self._misses = 0
        self._seen_ahead.update(
            pair for pair in combinations(self.order, 2) if estimate.demands[pair[1]].floods_pps[Direction.INBOUND]
        )

    def _needs_trunks_spared(self, estimate: Estimate) -> bool:
        """The configured order would fill a trunk that this one does not."""
        if not estimate.carriage.trunks or self.order == self.chain.functions:
            return bool(estimate.congested)
        now, configured = (forecast(estimate, order).fullest_trunk for order in (self.order, self.chain.functions))
        return configured > max(SAFE, now * (1 + TIE))

    def _proposal(self, estimate: Estimate, now_s: float) -> Proposal | None:
        if estimate.flooded or estimate.congested:
            if self.chain.by_port:
                return self._if_worth_the_gap(propose(self.chain, estimate), estimate)
            return propose(self.chain, estimate) or propose_trial(self.chain, estimate, self._seen_ahead)
        calm_needed_s = LONGEST_CALM_S if self.chain.by_port else self._calm_needed_s
        if self.order != self.chain.functions and now_s - self._flooded_s >= calm_needed_s:
            return Proposal(self.chain.functions, Cause.CALM)
        return None

    def _if_worth_the_gap(self, proposal: Proposal | None, estimate: Estimate) -> Proposal | None:
        if proposal is None or proposal.cause is not Cause.RELIEF:
            return None
        now, then = (1 / max(1.0, forecast(estimate, order).busiest) for order in (self.order, proposal.order))
        return proposal if (then - now) * PAYBACK_S > now * min(self.gap_s, PAYBACK_S / 2) else None

    def _wait_s(self) -> float:
        return min(LONGEST_WAIT_S, FIRST_WAIT_S * 2.0 ** min(self._misses - 2, 16)) if self._misses > 1 else 0.0

    def _judge(self, estimate: Estimate) -> None:
        """Work out the last change's gain again, from what is measured in the new order."""
        last = self._last
        if last is None or last.loads_after_pps is not None:
            return
        gain = None
        if estimate.flooded or last.cause is Cause.RELIEF:
            gain = forecast(estimate, self.order).gain_over(forecast(estimate, self._previous), last.cause)
            if last.expected_gain is not None:
                self._misses = 0 if gain > TIE else self._misses + 1
        self.journal.judge(last, loads_pps(estimate), gain)

    def _advise(self, proposal: Proposal, estimate: Estimate, now_s: float) -> None:
        """Say once in an attack that a function should lead."""
        if proposal.order[0] not in self._advised:
            self._advised.add(proposal.order[0])
            change, seen = order_change(proposal.order, applied=False), estimate_seen(estimate)
            self.journal.add(
                Decision(now_s, proposal.cause, change, seen, proposal.gain, loads_pps(estimate), applied=False)
            )

    def _change(self, proposal: Proposal, seen: str, now_s: float, actor: str | None = None) -> None:
        if self._last and self._last.cause is Cause.CALM and proposal.gain is not None:
            came_back = proposal.order == self._previous and now_s - self._last.time_s < LONGEST_CALM_S
            self._calm_needed_s = min(LONGEST_CALM_S, 2 * self._calm_needed_s) if came_back else CALM_S
        if proposal.cause is Cause.TRIAL:
            self._seen_ahead.update(combinations(proposal.order, 2))
        change = order_change(proposal.order)
        self._last = Decision(
            now_s, proposal.cause, change, seen, proposal.gain, loads_pps(self._estimate), actor=actor
        )
        self.journal.add(self._last)
        self._previous, self.order, self._standing = self.order, proposal.order, None
