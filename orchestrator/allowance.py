"""A token bucket, to keep work within bounds whatever is thrown at it."""


class Allowance:
    def __init__(self, per_s: float, burst: int) -> None:
        self._per_s, self._burst = per_s, burst
        self._left, self._time_s = float(burst), 0.0

    def take(self, wanted: int, now_s: float) -> int:
        self._left = min(self._burst, self._left + (now_s - self._time_s) * self._per_s)
        taken, self._time_s = min(wanted, int(self._left)), now_s
        self._left -= taken
        return taken
