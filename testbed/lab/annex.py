"""Many switches on two Open vSwitch processes. One thread visits every port in turn, so with hundreds it is slow."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from testbed.lab.layout import Port
from testbed.lab.ledger import Ledger
from testbed.lab.switch import Switch

# These carry the traffic, and have the quick process to themselves.
FRONT = 2


class _Annex(Switch):
    def __init__(self, main: Switch) -> None:
        super().__init__(main.ledger, "annex")
        self._main = main

    @property
    def namespace(self) -> str:
        return self._main.namespace

    def create(self) -> None:
        self.directory.mkdir()


class TwoProcesses(Switch):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._annex = _Annex(self)

    def boot(self, dpids: Mapping[str, int]) -> None:
        names = list(dpids)
        super().boot({name: dpids[name] for name in names[:FRONT]})
        if names[FRONT:]:
            self.ip("link set ovs-netdev name ovs-front")  # Each process makes a device of that name.
            self._annex.boot({name: dpids[name] for name in names[FRONT:]})
            os.sched_setscheduler(self._annex.forwarder.pid, os.SCHED_OTHER, os.sched_param(0))

    def plug(self, port: Port, name: str, mtu: int) -> None:
        (super().plug if port.switch in self.targets else self._annex.plug)(port, name, mtu)

    def wipe(self) -> None:
        super().wipe()
        self._annex.wipe()

    @contextmanager
    def calling_afterwards(self) -> Iterator[None]:
        with super().calling_afterwards(), self._annex.calling_afterwards():
            yield
