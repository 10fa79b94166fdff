"""The time of day, kept steady. When the system's clock is set, this follows in one step that its users are told of."""

import time

# Slewing stays far below this.
JUMP_S = 1.0


def _running_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


_first_offset_s = _offset_s = time.time() - _running_s()


def now_s() -> float:
    """Since the epoch."""
    return _running_s() + _offset_s


def earliest_s() -> float:
    """The same, leaving out any jump forward since the start. Nothing is thrown away for its age by a later time."""
    return _running_s() + min(_offset_s, _first_offset_s)


def catch_up() -> float:
    """Follow the system's clock. Gives how far it has jumped, or 0."""
    global _offset_s
    step_s = time.time() - now_s()
    if abs(step_s) < JUMP_S:
        return 0.0
    _offset_s += step_s
    return step_s
