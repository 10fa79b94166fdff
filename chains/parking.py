"""Keep only as many of a lane's instances at work as its load needs, to hold a delay target.

An instance is taken as an M/M/1 queue, whose delay is 1 / (capacity - load). Real members are not, so the load at which
heartbeats came back late is remembered, and overrules the model. Waking is quick, and parking slow and one at a time.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import exp, inf
from statistics import median

from chains.capacity import MEMORY_S
from chains.model import Parking
from chains.streams import rate_words

# However loose the target, no instance is planned to be fuller than this: a queue must not be far from being empty.
FULLEST = 0.9

# An instance is parked only if the others would stay this far below their limits.
MARGIN = 0.9

# Load is carried forward by its trend for this long, which is several times what a wake takes.
LEAD_S = 0.5

# Heartbeats are late when their median over LATE_S is this share of the target.
LATE_SHARE, LATE_S = 0.7, 0.3

# An agent may slow its CPU until the delay is this share of the target, which is well short of late.
SLOWED_SHARE = 0.5

# Measurements reflect a change after this long.
SETTLE_S = 0.25

# Parking that had to be undone at once makes the next try wait twice as long, up to this many times.
LONGEST_PATIENCE = 32

# No member answers sooner, whatever the clocks say.
_LEAST_DELAY_S = 1e-5


@dataclass(frozen=True)
class Duty:
    """One instance that could serve."""

    weight: int
    load_pps: float
    delay_s: float
    overloaded: bool = False
    losing: bool = False
    """It takes in more than it gets through."""
    capacity_pps: float | None = None
    proven_pps: float = 0.0


class Roster:
    def __init__(self) -> None:
        self.parked: set[str] = set()
        self.woken: set[str] = set()
        """By the last wake, until that has been recorded."""
        self.seen = ""
        """What led to the last change."""
        self._delays_s: defaultdict[str, deque[tuple[float, float]]] = defaultdict(deque)
        self._usual_pps: dict[str, float] = {}
        self._late_spells: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        """The last two loads at which an instance was late, and when."""
        self._stepped_s = self._changed_s = self._parked_s = -inf
        self._spare_since_s, self._patience = inf, 1

    def wake_all(self, seen: str) -> None:
        if self.parked:
            self.parked, self.woken, self.seen, self._spare_since_s = set(), self.parked, seen, inf

    def step(self, terms: Parking, duties: Mapping[str, Duty], movable: Collection[str], now_s: float) -> None:
        """`movable` are those that may be parked."""
        self.parked &= duties.keys()
        active = {name: each for name, each in duties.items() if name not in self.parked}
        ahead_pps, delays_s = self._forecast(duties, now_s), self._typical_delays_s(duties, now_s)
        # What delays a parked instance's heartbeats too is the switch or the daemon, and no wake would mend it.
        noise_s = min((delays_s[name] for name in self.parked), default=0.0)
        late = [name for name in active if delays_s[name] > max(LATE_SHARE * terms.delay_target_s, 2 * noise_s)]
        swamped = [name for name, each in active.items() if each.losing]
        settled = now_s - self._changed_s >= SETTLE_S
        judged = now_s - self._changed_s >= SETTLE_S + LATE_S
        for name, each in active.items() if judged else ():
            self._learn(name, each.load_pps, now_s, late=name in late)
        limits_pps = {name: self._limit_pps(name, each, terms) for name, each in duties.items()}
        full = [name for name in active if ahead_pps[name] > limits_pps[name]]
        if self.parked and (swamped or len(active) < terms.min_active):
            self._wake(self.parked, f"{swamped[0]} is overloaded" if swamped else "too few are at work", now_s)
        elif self.parked and settled and full:
            name = full[0]
            seen = f"{name} is nearing {rate_words(limits_pps[name])}, the most at which it holds the delay target"
            excess = ahead_pps[name] / max(limits_pps[name], 1.0) - 1
            self._wake([each for each in duties if each in self.parked][: 1 + int(excess * len(active))], seen, now_s)
        elif self.parked and judged and late:
            self._wake([next(each for each in duties if each in self.parked)], f"{late[0]} answers late", now_s)
        elif late or not settled or any(each.overloaded for each in active.values()):
            self._spare_since_s = inf
        else:
            safe_pps = {
                name: min(limits_pps[name], _assured_pps(each, delays_s[name], terms)) for name, each in active.items()
            }
            self._park(terms, active, movable, sum(ahead_pps[name] for name in active), safe_pps, now_s)

    def _park(
        self,
        terms: Parking,
        active: Mapping[str, Duty],
        movable: Collection[str],
        load_pps: float,
        safe_pps: Mapping[str, float],
        now_s: float,
    ) -> None:
        """The last listed, once the others have had room for its load for long enough."""
        spare = next((name for name in reversed(list(active)) if name in movable), None)
        weights = {name: each.weight for name, each in active.items() if name != spare}
        total = sum(weights.values())
        fits = len(weights) >= terms.min_active and all(
            load_pps * weight / total < MARGIN * safe_pps[name] for name, weight in weights.items()
        )
        self._spare_since_s = min(self._spare_since_s, now_s) if spare and fits else inf
        if spare and now_s - self._spare_since_s >= terms.after_s * self._patience:
            self.parked.add(spare)
            self.seen = f"the others can carry {rate_words(load_pps)} within the delay target"
            self._changed_s, self._parked_s, self._spare_since_s = now_s, now_s, inf

    def _learn(self, name: str, load_pps: float, now_s: float, *, late: bool) -> None:
        """One late spell may have any cause. It is forgotten when the instance carries more on time."""
        spells = self._late_spells[name]
        if not late:
            spells[:] = [each for each in spells if each[0] >= load_pps and now_s - each[1] < MEMORY_S]
        elif self.parked:
            spells[:] = [*spells[-1:], (load_pps, now_s)]

    def _wake(self, names: Collection[str], seen: str, now_s: float) -> None:
        undone = self._parked_s == self._changed_s and now_s - self._parked_s < 2 * (SETTLE_S + LATE_S)
        self._patience = min(LONGEST_PATIENCE, 2 * self._patience) if undone else 1
        self.parked, self.woken, self.seen = self.parked.difference(names), set(names), seen
        self._changed_s, self._spare_since_s = now_s, inf

    def _limit_pps(self, name: str, duty: Duty, terms: Parking) -> float:
        """The load at which it just holds the target, as far as that is known."""
        spells = self._late_spells[name]
        capacity_pps = duty.capacity_pps or inf
        modelled_pps = min(FULLEST * capacity_pps, capacity_pps - 1 / terms.delay_target_s)
        return min(modelled_pps, MARGIN * max(spells)[0] if len(spells) > 1 else inf)

    def _forecast(self, duties: Mapping[str, Duty], now_s: float) -> dict[str, float]:
        """A step that a change of the roster made is no trend."""
        keep = exp((self._stepped_s - now_s) / LEAD_S) if now_s - self._changed_s >= 2 * SETTLE_S else 0.0
        self._usual_pps = {
            name: keep * self._usual_pps.get(name, each.load_pps) + (1 - keep) * each.load_pps
            for name, each in duties.items()
        }
        self._stepped_s = now_s
        return {name: max(each.load_pps, 2 * each.load_pps - self._usual_pps[name]) for name, each in duties.items()}

    def _typical_delays_s(self, duties: Mapping[str, Duty], now_s: float) -> dict[str, float]:
        for name, each in duties.items():
            (kept := self._delays_s[name]).append((now_s, each.delay_s))
            while kept[0][0] < now_s - LATE_S:
                kept.popleft()
        return {name: median(delay_s for _, delay_s in self._delays_s[name]) for name in duties}


def _assured_pps(duty: Duty, delay_s: float, terms: Parking) -> float:
    """With its capacity unknown: what it has carried before, or what the model makes of its delay now."""
    if duty.capacity_pps:
        return inf
    return max(duty.proven_pps, duty.load_pps + 1 / max(delay_s, _LEAST_DELAY_S)) - 1 / terms.delay_target_s
