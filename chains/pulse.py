"""Tell within a fifth of a second that a member has stopped altogether.

A flood fills one direction's queue, while heartbeats still get through the other. A process that is frozen or gone
lets nothing at all out of either port. Silence is counted in answers from the switch, each worth one tick at most, so
a daemon or a switch that was paused raises no alarm.
"""

from collections import deque
from itertools import pairwise

# With one more quick tick and the time to change the rules, this stays within 250 ms.
PATIENCE_S = 0.19
QUIET_S = 0.07
LONGEST_TICK_S = 0.06

# A member that is short of CPU works in fits. It is given this many times its longest recent pause.
PAUSE_FACTOR = 3
PAUSE_MEMORY_TICKS = 200


class Pulse:
    def __init__(self) -> None:
        self.alive_s: float | None = None
        """The last moment at which it is known to have been at work."""
        self._tick_s = self._silent_s = 0.0
        self._pauses_s: deque[float] = deque(maxlen=PAUSE_MEMORY_TICKS)

    @property
    def quiet(self) -> bool:
        """It has missed a heartbeat both ways."""
        return self._silent_s >= QUIET_S

    @property
    def alive(self) -> bool:
        return self.alive_s is not None and self._silent_s < PATIENCE_S

    def felt(self, now_s: float) -> None:
        if self.alive_s is None or now_s > self.alive_s:
            self.alive_s, self._silent_s = now_s, 0.0

    def tick(self, now_s: float, *, came_out: bool) -> None:
        """The switch has answered, having sent every heartbeat before. `came_out`: it counted new packets."""
        if came_out:
            self.felt(self._tick_s)
        if self.alive_s is not None:
            self._silent_s += min(now_s - max(self._tick_s, self.alive_s), LONGEST_TICK_S)
            self._pauses_s.append(self._silent_s)
        self._tick_s = now_s

    def stopped(self, *, overloaded: bool) -> bool:
        if self._silent_s < PATIENCE_S:
            return False
        ended_s = [a for a, b in pairwise(self._pauses_s) if b <= a]
        return not overloaded or self._silent_s >= PAUSE_FACTOR * max(ended_s, default=0.0)
