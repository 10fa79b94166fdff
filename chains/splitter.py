"""Decide when the classes that several functions each drop a part of are shared anew among their orders."""

from collections.abc import Callable, Collection, Mapping
from math import inf

from chains.capacity import Costs
from chains.estimate import Observation
from chains.routing import Mixed, rerouted, split
from chains.streams import Stream, total_work, whole
from chains.weighing import Class

# A split is reconsidered no sooner than its effect can be measured.
SPLIT_EVERY_S = 0.4
MIN_SPLIT_GAIN = 0.02

# A function that was never overloaded is taken to carry this much more than it has, or as much as its peers.
UNKNOWN_HEADROOM = 1.25

# While others are overloaded, a function that is not is asked for this much more each second, up to that headroom.
HOPE_PER_S = 0.1

Streams = Callable[[Collection[Class]], list[Stream]]
"""All traffic as it is routed now, leaving some classes out."""


class Splitter:
    def __init__(self) -> None:
        self._split_s = -inf

    def step(
        self,
        mixed: Mapping[Class, Mixed],
        streams: Streams,
        observations: Mapping[str, Observation],
        costs: Mapping[str, Costs],
        now_s: float,
    ) -> None:
        if not mixed or now_s - self._split_s < SPLIT_EVERY_S:
            return
        self._split_s, present = now_s, streams(())
        ages_s = {name: now_s - seen.capacity.learned_s for name, seen in observations.items() if seen.capacity.costs}
        costs = {
            name: each.faster(min(UNKNOWN_HEADROOM, 1 + HOPE_PER_S * ages_s.get(name, 0)))
            for name, each in costs.items()
        }
        # Samples are noisy and buckets uneven. What the counters show beyond the model is taken to stay where it is.
        modelled_pps = total_work(present, dict.fromkeys(costs, Costs(1.0, 1.0)))
        errors = [
            Stream(seen.offered_pps - modelled_pps[name], whole((name,)))
            for name, seen in observations.items()
            if all(each.routed_s < now_s - SPLIT_EVERY_S / 2 for each in mixed)
        ]
        fixed = streams(mixed) + errors
        routes = split(list(mixed.values()), fixed, costs)
        now = total_work(present + errors, costs)
        then = total_work(fixed + rerouted(list(mixed.values()), routes), costs)
        if max(then.values()) < max(now.values()) * (1 - MIN_SPLIT_GAIN):
            for each, route in zip(mixed, routes, strict=True):
                if route != each.route:
                    each.route, each.routed_s = route, now_s
