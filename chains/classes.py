"""Keep one chain's classes: find candidates in the samples, admit those that a function drops, and let them lapse.

A wrong guess is harmless to inspection, because a class only ever changes the order of the same functions.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import inf, sqrt

from chains.abilities import Ability, Fit, mask_needed
from chains.class_rules import rule_count
from chains.counting import weigh_by_counts
from chains.crossings import Leg
from chains.discovery import MIN_SAMPLES, discover
from chains.estimate import Observation
from chains.evidence import Evidence
from chains.gauge import FLOOD_MIN_PPS, Upstream, Window
from chains.headers import PORT_PROTOCOLS
from chains.hints import Hints
from chains.model import Chain, Direction, Headers, Order, Prefix
from chains.routing import droppers
from chains.samples import Batch, Samples
from chains.signature import DST_PORT, IPV4_SHIFT, IS_FRAGMENT, IS_IPV6, PROTOCOL, SRC, SRC_PORT, Signature
from chains.streams import BUCKETS
from chains.weighing import Class, Scale, Sorted

# Candidates weighed at once, and how long each has to prove itself.
MAX_CANDIDATES = 16
CANDIDATE_S = 3.0

# A class outlives its flood by this long, so that pulses find it in place.
LAPSE_S = 10.0

# A class that has been quiet for this long when its like appears was left behind by a flood that rotates a field.
ROTATED_S = 0.1

# "Nearly all": the share of a class that one function must drop before it may be shed, and the most that may be
# passing when luck is counted against it.
NEARLY_ALL = 0.9
SHED_MOST_PASS_SHARE = 0.4

_FAMILY = IS_IPV6.mask | IS_FRAGMENT.mask | PROTOCOL.mask


class ClassBook:
    def __init__(self, chain: Chain, allowlist: Sequence[Prefix]) -> None:
        self.chain, self.fit = chain, Fit()
        self._room, self._cramped_s = inf, -inf
        self.samples, self.hints = Samples(), Hints()
        self.samples.is_flood = lambda header: any(header & mask == value for value, mask in self._floods)
        self.classes: list[Class] = []
        """The narrowest first: a packet belongs to the first that matches."""
        self.rest = Class(Signature(), -inf, -inf)
        self._exempt = [Signature.of(Headers(src=prefix), prefix.version) for prefix in allowlist]
        self._candidates: list[Class] = []
        self._floods: list[Signature] = []
        self._updated_s = -inf
        self._batches: Mapping[Leg, Batch] = {}

    def keep(self, classes: Iterable[Class]) -> None:
        self.classes = sorted(classes, key=lambda each: (not each.signature.fragment, -each.signature.mask.bit_count()))
        self._floods = [each.signature for each in self.classes if not each.has_users]

    @property
    def rules(self) -> int:
        return sum(rule_count(each.plan) for each in self.classes)

    def give_up(self, rules: int) -> None:
        """A switch has no room for them. More is tried again when a class would have lapsed."""
        self._room, self._cramped_s = self.rules - rules, self._updated_s
        self.keep_within_rule_budget()

    def keep_within_rule_budget(self) -> None:
        """The oldest stay, so that a stream of new floods cannot make the rules churn."""
        room = self.chain.max_class_rules // (len(self.chain.arrivals) * max(1, len(self.chain.match)))
        fitting, room = [], int(min(room, self._room if self._updated_s - self._cramped_s < LAPSE_S else inf))
        for each in sorted(self.classes, key=lambda each: each.seen_s):
            if (needed := rule_count(each.plan)) <= room:
                fitting.append(each)
                room -= needed
        if len(fitting) < len(self.classes):
            self.keep(fitting)

    def flooded(self, now_s: float) -> set[str]:
        """The functions that a class is taking a flood to."""
        return {
            name for each in self.classes if each.route and each.flooding_s == now_s for name in droppers(each.drops)
        }

    def sheddable(self, each: Class) -> bool:
        name = each.dropper
        if not self.chain.shed or name is None or each.has_users:
            return False
        evidence = each.evidence.get(name, Evidence())
        if evidence.seen >= 1 and self.samples.may_have_users(each.signature):
            return False
        # Once shed or paused, a class shows too little to prove itself anew, and a rate limiter passes a larger share
        # of it. It stays sheddable for as long as its function drops most of it.
        proved = each.drops[name] >= NEARLY_ALL and evidence.most_pass_share <= SHED_MOST_PASS_SHARE
        return proved or each.over_limit_s > -inf

    def sampled_upstream(self, name: str) -> Upstream:
        """What the last window's samples say was sent towards a function."""
        shed_pps = sum(
            each.rate_pps * (1 - each.admitted_share)
            for each in self.classes
            if each.route and each.route[0][0][0] == name and (None, name) in self._batches
        )
        batches = [batch for leg, batch in self._batches.items() if leg[1] == name]
        likely_pps = max(0.0, sum(len(each.headers) * each.each_pps for each in batches) - shed_pps)
        noise_pps = 2.5 * sqrt(sum(len(each.headers) * each.each_pps**2 for each in batches))
        return Upstream(likely_pps, max(0.0, likely_pps - noise_pps))

    def update(
        self, observations: Mapping[str, Observation], window: Window, order: Order, *, seeking: bool, needed: bool
    ) -> None:
        """`seeking`: the chain may have classes. `needed`: another chain's plan depends on this one's rate."""
        self.keep(each for each in self.classes if seeking and not each.reported)
        if not seeking:
            self._candidates = []
        now_s, elapsed_s = window.end_s, min(window.end_s - self._updated_s, window.end_s - window.start_s)
        self._updated_s = now_s
        troubled = _troubled(observations)
        if not (troubled and seeking) and not needed:
            self._candidates, self._batches = [], {}
            return
        self._batches = self.samples.window(window.start_s, now_s)
        groups = self._sort()
        scale = Scale(self._batches, groups, observations, window, elapsed_s, self.samples.one_in)
        for each, legs in groups.items():
            scale.weigh(each, legs, each, order)
            if each.dropper is None and len(each.route) <= 1 and each is not self.rest:
                each.split_by = _split_field(each.signature, _at_edge(legs), self.fit)
        if troubled and seeking:
            self._propose(groups, now_s)
        self._try_candidates(groups, scale, order, now_s)
        self.keep(each for each in self.classes if now_s - each.flooding_s < LAPSE_S)

    def update_unsampled(
        self, observations: Mapping[str, Observation], entering_pps: float, now_s: float, *, seeking: bool
    ) -> None:
        """With no samples, classes come from what agents report, and all are weighed by their rules' counters."""
        self._candidates, self._batches, self._updated_s = [], {}, now_s
        for signature, name in self.hints.take(now_s) if seeking and _troubled(observations) else ():
            trial_s = now_s - LAPSE_S + CANDIDATE_S
            if same := next((each for each in self.classes if each.signature == signature), None):
                same.flooding_s = max(same.flooding_s, trial_s)
            elif not any(each.signature.covers(signature) and each.dropper == name for each in self.classes):
                new = Class(signature, now_s, trial_s, True, drops={name: 1.0}, reported=True)
                self.keep([*self.classes, new] if len(self.classes) < self.chain.max_classes else self.classes)
        for each in self.classes:
            weigh_by_counts(each, observations, entering_pps, now_s)
        self.keep(
            each
            for each in self.classes
            if seeking and (now_s - each.flooding_s < LAPSE_S or (each.route and not each.counts))
        )
        flooded = self.flooded(now_s)
        floods_pps = {name: seen.dropped_pps for name, seen in observations.items() if name not in flooded}
        passed_pps = min(seen.readings[Direction.INBOUND].passed_pps for seen in observations.values())
        self.rest.rate_pps = self.rest.steady_pps = rest_pps = passed_pps + sum(floods_pps.values())
        self.rest.drops = {name: rate_pps / rest_pps for name, rate_pps in floods_pps.items() if rate_pps}

    def _sort(self) -> dict[Class, Sorted]:
        groups: dict[Class, dict[Leg, Sequence[int]]] = {each: {} for each in (*self.classes, self.rest)}
        for leg, batch in self._batches.items():
            left, exempt = batch.headers, []
            for value, mask in self._exempt:
                exempt += [header for header in left if header & mask == value]
                left = [header for header in left if header & mask != value]
            for each in self.classes:
                value, mask = each.signature
                if members := [header for header in left if header & mask == value]:
                    groups[each][leg] = members
                    left = [header for header in left if header & mask != value]
            groups[self.rest][leg] = [*left, *exempt]
        return dict(groups)

    def _propose(self, groups: Mapping[Class, Sorted], now_s: float) -> None:
        for parent, legs in groups.items():
            if parent is not self.rest and self.sheddable(parent):
                continue
            headers = _at_edge(legs)
            for value, mask in self._exempt:
                headers = [header for header in headers if header & mask != value]
            if Ability.FRAGMENTS in self.fit.lacking:
                headers = [header for header in headers if not header & IS_FRAGMENT.mask]
            kinds = Ability.TCP_FLAGS not in self.fit.lacking
            for signature, samples in discover(headers, lambda each: self.samples.has_users(each, now_s), kinds=kinds):
                known = [each.signature for each in (*self.classes, *self._candidates)]
                narrower = parent is self.rest or (
                    parent.signature.covers(signature) and (samples < 0.8 * len(headers) or parent.has_users)
                )
                if narrower and signature not in known and len(self._candidates) < MAX_CANDIDATES:
                    self._candidates.append(Class(signature, now_s, -inf, self.samples.has_users(signature, now_s)))

    def _try_candidates(self, groups: Mapping[Class, Sorted], scale: Scale, order: Order, now_s: float) -> None:
        waiting, made = [], False
        for each in self._candidates:
            value, mask = each.signature
            parent = next((other for other in groups if other.signature.covers(each.signature)), self.rest)
            legs = {
                leg: [header for header in headers if header & mask == value] for leg, headers in groups[parent].items()
            }
            scale.weigh(each, legs, parent, order)
            alike = parent is not self.rest and each.dropper in (None, parent.dropper)
            if len(_at_edge(legs)) < MIN_SAMPLES / 2 or (alike and self.sheddable(parent)):
                continue
            if each.flooding_s == now_s and (not alike or (each.dropper and parent.has_users and not each.has_users)):
                if not any(other.signature.covers(each.signature) for other in self.classes if other not in groups):
                    self._admit(each, now_s)
                    made = True
            elif now_s - each.seen_s < CANDIDATE_S:
                waiting.append(each)
        self._candidates = waiting
        if made:
            self.keep(
                sorted(self.classes, key=lambda each: (-each.flooding_s, -each.steady_pps))[: self.chain.max_classes]
            )

    def _admit(self, new: Class, now_s: float) -> None:
        self.samples.forget_onset(new.signature, new.seen_s)
        for old in self.classes:
            related = (
                new.dropper
                and old.dropper == new.dropper
                and (old.signature.value ^ new.signature.value) & _FAMILY == 0
            )
            if (
                related
                and old.signature.mask & _FAMILY == new.signature.mask & _FAMILY
                and now_s - old.flooding_s >= ROTATED_S
            ):
                wider = new.signature.joined(old.signature)
                if not self.samples.has_users(wider, old.seen_s):
                    new.signature, new.over_limit_s = wider, max(new.over_limit_s, old.over_limit_s)
        absorbed = [old for old in self.classes if new.signature.covers(old.signature) and old.dropper == new.dropper]
        kept = [
            old for old in self.classes if old.signature != new.signature and (old not in absorbed or new.has_users)
        ]
        self.keep([*kept, new])


def _troubled(observations: Mapping[str, Observation]) -> bool:
    readings = [seen.readings[Direction.INBOUND] for seen in observations.values()]
    return any(each.overloaded or each.offered_pps - each.passed_pps >= FLOOD_MIN_PPS for each in readings)


def _at_edge(legs: Sorted) -> list[int]:
    return [header for leg, headers in legs.items() if leg[0] is None for header in headers]


def _split_field(signature: Signature, headers: Sequence[int], fit: Fit) -> str | None:
    """The OpenFlow field whose low bits deal the class most evenly, if any does."""
    version, protocol = signature.version, signature.fixed(PROTOCOL)
    shifts = {f"ipv{version}_src": SRC.shift + (IPV4_SHIFT if version == 4 else 0)}
    if protocol in PORT_PROTOCOLS and not signature.fragment:
        shifts |= {f"{PORT_PROTOCOLS[protocol]}_src": SRC_PORT.shift, f"{PORT_PROTOCOLS[protocol]}_dst": DST_PORT.shift}
    for name, shift in ((name, shift) for name, shift in shifts.items() if mask_needed(name) not in fit.lacking):
        if len({header >> shift & BUCKETS - 1 for header in headers}) >= min(0.85 * BUCKETS, max(len(headers) / 3, 6)):
            return name
    return None
