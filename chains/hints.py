"""What agents say their rules drop, as signatures to try where there are no samples. Memory is fixed."""

from collections import deque
from collections.abc import Iterable, Iterator

from chains.discovery import discover
from chains.samples import SAMPLES_PER_LEG
from chains.signature import Signature

# An IDS may alert once on a flow and then drop it in silence, so an alert stays of use for a while.
MEMORY_S = 3.0

MAX_PATTERNS = 32


class Hints:
    def __init__(self) -> None:
        self._alerts: dict[str, deque[tuple[float, int]]] = {}
        self._patterns: dict[str, tuple[float, list[Signature]]] = {}
        self._fresh: set[str] = set()

    def add(self, function: str, headers: Iterable[int], patterns: list[Signature], now_s: float) -> None:
        """`headers` are of single packets that it dropped; `patterns` are the matches of rules that are dropping."""
        self._alerts.setdefault(function, deque(maxlen=SAMPLES_PER_LEG)).extend((now_s, each) for each in headers)
        if patterns:
            self._patterns[function] = now_s, patterns[:MAX_PATTERNS]
        self._fresh.add(function)

    def take(self, now_s: float) -> Iterator[tuple[Signature, str]]:
        """Signatures with their function, for the functions that have reported since the last time."""
        while self._fresh:
            function = self._fresh.pop()
            headers = [header for time_s, header in self._alerts[function] if now_s - time_s < MEMORY_S]
            yield from ((signature, function) for signature, _ in discover(headers, lambda _: False, kinds=False))
            time_s, patterns = self._patterns.get(function, (now_s, []))
            yield from ((signature, function) for signature in patterns if now_s - time_s < MEMORY_S)
