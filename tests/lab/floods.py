"""Flood a lab until something has come about. How soon it does is for the benchmarks."""

from testbed.scenario import USERS_RPS, Phase, play

# The daemon must have seen users before it can tell that a flood is not them.
CALM = Phase("calm", 1.5)
LIMIT_S = 30


def flood_until(lab, frames, rate_pps, condition=lambda chain: True, *, served=0.9, before=(CALM,), **options):
    """Gives the chain as the API showed it, once it meets the condition and users have had a second of good service."""
    phases = [*before, Phase("flood", LIMIT_S, frames, rate_pps)]
    onset_s = sum(phase.duration_s for phase in before)

    def good(recording):
        at_s, chain = recording.samples[-1]
        start_s = recording.start_s + at_s - 1.1
        answered = sum(each.served and start_s <= each.due_s < start_s + 1 for each in recording.requests)
        return condition(chain) and at_s >= onset_s + (1.1 if served else 0) and answered >= served * USERS_RPS

    recording = play(lab, phases, good, **options)
    assert recording.stopped_early, (
        f"served {recording.served(onset_s, onset_s + LIMIT_S):.0%}, with {recording.samples[-1]}"
    )
    return recording.samples[-1][1]


def shed(chain):
    return [each for each in chain["classes"] if each["limit_pps"]]
