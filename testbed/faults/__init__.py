"""The fault suite. Each case has a lab of its own, runs under numbered traffic, and is judged at the receiver."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from testbed.faults import crashes, host, standby, switches
from testbed.faults.trial import Trial
from testbed.lab.network import temporary_lab


class Case(NamedTuple):
    run: Callable[[Trial], None]
    cuts_the_path: bool = False


CASES = {
    "killed in an update": Case(crashes.in_an_update),
    "killed in a flood": Case(crashes.in_a_flood),
    "second daemon": Case(crashes.second_daemon),
    "switch restarts": Case(switches.restart, cuts_the_path=True),
    "rules deleted or altered": Case(switches.damaged_rules, cuts_the_path=True),
    "rules added": Case(switches.foreign_rules),
    "channel cut, delayed, half open": Case(switches.channel),
    "config changed while away": Case(switches.changed_while_away),
    "port renumbered": Case(switches.renumbered, cuts_the_path=True),
    "disk full": Case(host.full_disk),
    "store damaged": Case(host.damaged_store),
    "clock jumps": Case(host.clock_jumps),
    "agent and sFlow silent": Case(host.silence),
    "leader killed or frozen": Case(standby.leader_fails),
    "etcd partitioned or lost": Case(standby.etcd_fails),
}


def run_case(name: str, seed: int, repeats: int) -> Trial:
    """Raises `LabError` if the daemon does not do what the case expects of it."""
    with temporary_lab(pickup=True) as lab:
        trial = Trial(lab, Random(f"{name} {seed}"), repeats)
        CASES[name].run(trial)
        trial.expect(
            not any("Traceback" in each.read_text() for each in lab.switch.directory.glob("rechain*.log")),
            "no traceback",
        )
    return trial
