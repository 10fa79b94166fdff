"""The fault suite, with few repeats. `rechain bench faults` runs it in full, and times it."""

import pytest

from testbed.faults import CASES, run_case

ALONE = ("killed in a flood", "leader killed or frozen", "etcd partitioned or lost")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.alone] * (name in ALONE)) for name in CASES])
def test_no_attack_gets_through_and_nothing_is_lost_unless_the_path_is_cut(name):
    verdict = run_case(name, seed=7, repeats=2).verdict
    assert verdict.rounds > 0
    assert (verdict.leaked, verdict.extra) == (0, [])
    assert CASES[name].cuts_the_path or verdict.lost == []
