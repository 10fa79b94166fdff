"""No switch sends traffic onto new rules until every switch of its fabric has them, and has had time to use them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf

from orchestrator.errors import NotConfirmed
from orchestrator.openflow.switch import Switch

# Open vSwitch goes on using cached copies of rules for some milliseconds after its barrier reply. New ground is given
# this long before traffic is sent onto it, unless traffic is being lost already.
CACHE_S = 0.1

# The longest that another switch is waited for.
PEER_S = 1.0
POLL_S = 0.001


class Ground:
    def __init__(self, name: str, switch: Switch) -> None:
        self._name, self._switch, self._loop = name, switch, asyncio.get_running_loop()
        self.peers: Sequence[Ground] = (self,)
        """Those of its fabric, itself among them."""
        self.expected = False
        """The switch has yet to begin an update that may lay some."""
        self._firm_s, self._refused = -inf, False

    @contextmanager
    def laying(self, any_new: bool) -> Iterator[None]:
        self.expected = self._refused = False
        self._firm_s = inf if any_new else self._firm_s
        try:
            yield
        except NotConfirmed:
            self._refused = any_new
            raise
        finally:
            self._firm_s = self._loop.time() + CACHE_S if any_new else self._firm_s

    async def firm(self, superseded: Callable[[], bool], *, urgent: bool) -> bool:
        """False if the wait was given up for a newer plan."""
        began_s, pause_s = self._loop.time(), 0.0
        while any(each._holds_up(began_s, urgent=urgent) for each in self._present()):
            if superseded():
                return False
            await asyncio.sleep(pause_s)
            pause_s = POLL_S
        for each in (each for each in self._present() if each._refused):
            raise NotConfirmed(f"it keeps its last rules, since switch {each._name} has refused some")
        return True

    def _present(self) -> Iterator["Ground"]:
        return (each for each in self.peers if not each._switch.closed.done())

    def _holds_up(self, began_s: float, *, urgent: bool) -> bool:
        if self.expected or self._firm_s == inf:
            return self._loop.time() - began_s < PEER_S
        return self._loop.time() < self._firm_s and not urgent
