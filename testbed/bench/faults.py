"""The whole fault suite: what each fault lets through, what it loses, and how long the recovery takes."""

from testbed.bench.arena import Arena
from testbed.bench.result import Measure, Result, Target
from testbed.faults import CASES, run_case

# For each of the two cases that kill the daemon.
KILLS, QUICK_KILLS = 50, 2

_DRIFT = ("switch restarts", "rules deleted or altered", "rules added")


def run(arena: Arena) -> Result:
    leaked, lost = Measure("attack packets through", "in all"), Measure("benign packets lost or doubled", "in all")
    took = Measure("recovery", "s")
    for seed in arena.seeds[:1]:
        for name in CASES:
            trial = run_case(name, seed, QUICK_KILLS if arena.quick else KILLS)
            assert trial.verdict
            arena.record(leaked, name, trial.verdict.leaked)
            arena.record(lost, name, len(trial.verdict.lost + trial.verdict.extra))
            if trial.times_s:
                took.runs[name] += trial.times_s
    needless = sum(sum(lost.runs[name]) for name, case in CASES.items() if not case.cuts_the_path)
    clean = [
        not sum(leaked.runs[name]) and (case.cuts_the_path or not sum(lost.runs[name])) for name, case in CASES.items()
    ]
    return Result(
        [leaked, lost, took],
        [
            Target("share of cases with nothing let through and nothing lost needlessly", sum(clean) / len(clean), 1),
            Target("benign packets lost where the path was not cut", needless, 0, at_least=False),
            Target("longest repair of a table, s", max(max(took.runs[name]) for name in _DRIFT), 1, at_least=False),
            Target("longest takeover, s", max(took.runs["leader killed or frozen"]), 3, at_least=False),
        ],
    )
