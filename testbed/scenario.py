"""Play a sequence of floods against a lab while users browse, and record what the users got."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from testbed.lab.layout import Json
from testbed.lab.network import Lab
from testbed.traffic.load import LEAD_S, Browsing, Request, Sending, evenly, served_share
from testbed.traffic.sender import Burst

USERS_RPS = 200

# How often the daemon is asked for the chain's state.
SAMPLE_S = 0.1


@dataclass(frozen=True)
class Phase:
    title: str
    duration_s: float
    frames: Sequence[bytes] = ()
    rate_pps: float = 0.0
    dropped_by: Sequence[str] = ()


@dataclass
class Recording:
    phases: Sequence[Phase]
    start_s: float
    requests: list[Request] = field(default_factory=list)
    samples: list[tuple[float, Json]] = field(default_factory=list)
    """The chain as the API showed it, by time since the start."""
    sent: list[int] = field(default_factory=list)
    stopped_early: bool = False

    @property
    def spans(self) -> list[tuple[Phase, float, float]]:
        """Each phase with its start and end, in time since the start."""
        ends_s = accumulate(phase.duration_s for phase in self.phases)
        return [(phase, end_s - phase.duration_s, end_s) for phase, end_s in zip(self.phases, ends_s, strict=True)]

    @property
    def duration_s(self) -> float:
        return sum(phase.duration_s for phase in self.phases)

    def served(self, start_s: float, end_s: float) -> float:
        return served_share(self.requests, self.start_s + start_s, self.start_s + end_s)


def play(
    lab: Lab,
    phases: Sequence[Phase],
    on_sample: Callable[[Recording], object] | None = None,
    on_phase: Callable[[Phase], None] = lambda phase: None,
    users_rps: float = USERS_RPS,
) -> Recording:
    """With `on_sample`, the daemon is asked for its state as the phases go by. A true answer ends the play."""
    recording = Recording(phases, time.monotonic() + LEAD_S)
    bursts = [
        Burst(list(phase.frames), phase.rate_pps, recording.start_s + start_s, phase.duration_s)
        for phase, start_s, _ in recording.spans
        if phase.frames
    ]
    users = Browsing(lab.client, evenly(users_rps, recording.start_s, recording.duration_s))
    attacker = Sending(lab.client, bursts)
    try:
        coming = recording.spans
        while users.running:
            now_s = time.monotonic() - recording.start_s
            if coming and coming[0][1] <= now_s:
                on_phase(coming.pop(0)[0])
            elif on_sample and now_s > 0:
                recording.samples.append((now_s, lab.daemon.chain()))
                recording.requests = users.requests
                if on_sample(recording):
                    recording.stopped_early = True
                    return recording
            lab.count_alerts()
            time.sleep(max(0.0, min(SAMPLE_S, coming[0][1] - now_s if coming else SAMPLE_S)))
        users.wait()
        attacker.wait()
    finally:
        users.stop()
        attacker.stop()
    recording.requests, recording.sent = users.requests, attacker.sent
    return recording
