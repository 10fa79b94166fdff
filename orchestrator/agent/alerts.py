"""Watch an IDS's alert log. Every alert is counted and only a sample is parsed, so a flood of them costs little."""

import random
import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from orchestrator.agent.follow import Follower, Lines
from orchestrator.agent.formats import Entry, Format, delay_s
from orchestrator.allowance import Allowance
from orchestrator.report import MAX_ALERTS, MAX_DELAYS, Alert, Fields, FiringRule

SAMPLES_PER_S = 200

# Lines of urgent rules that are parsed. A flood of them is cut short; the rest of them are still sampled.
URGENT_PER_S = 200

# Lines of urgent rules that are looked at, so that one noisy connection does not use up the above.
LOOKS_PER_S = 2500

# With this many lines in a row that are no alerts, the file is not in the format that the config says.
UNREADABLE_LINES = 20

# An urgent connection is sent once in this long, however often it alerts.
RESEND_S = 2.0

EXAMPLES = 3


class AlertLog:
    """`poll` and `take` may be called from different threads."""

    def __init__(self, patterns: Sequence[str], form: Format, on_data: Callable[[bytes, float], None] | None = None):
        self.follower, self._form, self._on_data = Follower(patterns), form, on_data
        self._sampling, self._searching = Allowance(SAMPLES_PER_S, MAX_ALERTS), Allowance(URGENT_PER_S, MAX_ALERTS)
        self._looking, self._unreadable = Allowance(LOOKS_PER_S, LOOKS_PER_S // 10), 0
        self._urgent_rules: Collection[str] = ()
        self._finders = form.finders(())
        self._sent_s: OrderedDict[bytes, float] = OrderedDict()
        self._lock = threading.Lock()
        self._samples: list[tuple[Entry, float]] = []
        self._unsampled = 0.0
        self._count = 0.0
        self._delays_s: deque[float] = deque(maxlen=MAX_DELAYS)

    @property
    def hurried(self) -> bool:
        return bool(self._finders)

    @property
    def problems(self) -> list[str]:
        wrong = ["no line of the alert log can be read; check that its key names its format"]
        return self.follower.problems + wrong * (self._unreadable >= UNREADABLE_LINES)

    def watch_for(self, rules: Collection[str]) -> None:
        if rules != self._urgent_rules:
            self._urgent_rules, self._finders = rules, self._form.finders(rules)

    def poll(self, now_s: float) -> list[Alert]:
        """Read what is new, and return the urgent alerts in it."""
        read = list(self.follower.read(now_s))
        data = b"".join(each.data for each in read)
        if self._on_data:
            self._on_data(data, now_s)
        if not (count := data.count(self._form.marker)):
            return []
        for each in (each for each in read if each.data):
            self._time(each)
        self._sample(data, count, count * (1 + sum(each.skipped_bytes for each in read) / len(data)), now_s)
        return list(self._urgent(data, now_s))

    def take(self, interval_s: float) -> tuple[float, list[FiringRule], list[Alert]]:
        """Alerts a second, the rules that fired, and a sample of the alerts."""
        with self._lock:
            count, samples, self._count, self._samples = self._count, self._samples, 0.0, []
        weights: Counter[tuple[str, bool]] = Counter()
        examples: dict[tuple[str, bool], list[Entry]] = {}
        for entry, weight in samples:
            key = entry.alert.rule, entry.alert.dropped
            weights[key] += weight  # type: ignore[assignment]
            examples.setdefault(key, []).append(entry)
        rules = [
            FiringRule(
                id=key[0],
                text=examples[key][-1].message,
                rate_per_s=round(weight / interval_s, 1),
                drops=key[1],
                headers=[Fields.model_validate(each.alert, from_attributes=True) for each in examples[key][-EXAMPLES:]],
            )
            for key, weight in weights.items()
        ]
        return count / interval_s, rules, [entry.alert for entry, _ in samples[-MAX_ALERTS:]]

    def take_delays_s(self) -> list[float]:
        return [self._delays_s.popleft() for _ in range(len(self._delays_s))]

    def _time(self, lines: Lines) -> None:
        """Only for the last line does the file say when it was written."""
        last = lines.data[lines.data.rfind(b"\n", 0, -1) + 1 :]
        if self._form.marker in last and (late_s := delay_s(last, lines.written_s)) is not None:
            self._delays_s.append(late_s)

    def _sample(self, data: bytes, count: int, total: float, now_s: float) -> None:
        wanted = self._sampling.take(count, now_s)
        starts = [0] if wanted == count else sorted(random.randrange(len(data)) for _ in range(wanted))
        lines = [line for start in starts for line in islice(self._lines(data, start), wanted // len(starts))]
        entries = list(filter(None, map(self._form.parse, lines)))
        self._unsampled += total
        self._unreadable = 0 if entries else self._unreadable + len(lines)
        with self._lock:
            self._count += total
            self._samples += [(entry, self._unsampled / len(lines)) for entry in entries]
            del self._samples[: -10 * SAMPLES_PER_S]
        if lines:
            self._unsampled = 0.0

    def _lines(self, data: bytes, start: int) -> Iterator[bytes]:
        while (at := data.find(self._form.marker, start)) >= 0:
            line = _line_at(data, at)
            yield data[line]
            start = line.stop + 1

    def _urgent(self, data: bytes, now_s: float) -> Iterator[Alert]:
        while self._sent_s and now_s - next(iter(self._sent_s.values())) > RESEND_S:
            self._sent_s.popitem(last=False)
        for found in (each for finder in self._finders for each in finder.finditer(data)):
            if not self._looking.take(1, now_s):
                return
            line = data[_line_at(data, found.start())]
            key = found[0] + b"".join(self._form.connection.findall(line, 0, self._form.longest))[:256]
            if key in self._sent_s:
                continue
            if not self._searching.take(1, now_s):
                return
            self._sent_s[key] = now_s
            if (entry := self._form.parse(line)) and entry.alert.rule in self._urgent_rules:
                yield entry.alert


def _line_at(data: bytes, at: int) -> slice:
    return slice(data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at))
