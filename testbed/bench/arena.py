"""The lab as a benchmark uses it: scaled to known capacities, and handed to one contender at a time."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from chains.model import Order
from testbed.bench.port_steering import PublishedController, steer
from testbed.bench.result import Measure, words
from testbed.lab.layout import STANDARD_FUNCTIONS, Json
from testbed.lab.network import Capacities, Lab
from testbed.lab.switch import SAMPLING
from testbed.scenario import USERS_RPS, Phase, Recording, play
from testbed.traffic.floods import datagrams
from testbed.traffic.load import LEAD_S, Sending
from testbed.traffic.sender import Burst

FUNCTIONS = STANDARD_FUNCTIONS
MEMBER_PPS = 18_000

PUBLISHED, ORACLE, NO_SHEDDING, RECHAIN = "published controller", "oracle", "rechain, shedding off", "rechain"
_PINNED = "On this testbed the fixed orders and the oracle are pins of the daemon."

Player = Callable[[Sequence[Phase]], Recording]


def fixed_orders(functions: Order = FUNCTIONS) -> dict[str, Order]:
    return {f"fixed: {', '.join(order)}": order for order in permutations(functions)}


@dataclass
class Arena:
    lab: Lab
    seeds: Sequence[int]
    quick: bool
    note: str = "Capacities are not scaled down."
    ids_pps: float = 0.0

    def everyone(self, functions: Order = FUNCTIONS) -> list[str]:
        """The published controller steers by input port and reads members' counters: it needs the standard lab."""
        published = [PUBLISHED] if self.lab.layout.is_standard else []
        return [*fixed_orders(functions), *published, ORACLE, NO_SHEDDING, RECHAIN]

    def say(self, progress: str) -> None:
        print(progress, file=sys.stderr, flush=True)

    def record(self, measure: Measure, contender: str, value: float) -> None:
        measure.runs[contender].append(value)
        self.say(f"{measure.title}: {contender}: {words(value)} {measure.unit}")

    def scale(
        self,
        ddos_pps: int | None = MEMBER_PPS,
        firewall_pps: int | None = MEMBER_PPS,
        ids_pps: int = MEMBER_PPS,
        carried_pps: Callable[[Player], float] | None = None,
    ) -> None:
        """Find the CPU quota at which the IDS carries `ids_pps` on this machine, and narrow the other two's links.

        What a packet costs an IDS depends on the packet, so a benchmark may give its own way to measure that.
        """
        if not self.lab.processes:
            self.lab.limit(Capacities(ddos_pps, firewall_pps))
            shaped = f"the lab's own members carry {MEMBER_PPS // 1000} kpps, and yours are not scaled down"
            self.note = f"Capacities: {shaped if self.lab.instances else 'as they are'}. {_PINNED}"
            return
        cores, measured_pps = ids_pps / 150_000, 0.0
        with self.contender("the IDS alone", ("ids",)) as player:
            for _ in range(2 if carried_pps and self.quick else 4):
                cores = min(0.9, cores * (ids_pps / measured_pps) ** 0.9) if measured_pps else cores
                self.lab.limit(Capacities(ids_cores=cores))
                measured_pps = carried_pps(player) if carried_pps else self.throughput_pps(2 * ids_pps)
                if 0.95 < measured_pps / ids_pps < 1.08:
                    break
        capacities = Capacities(ddos_pps, firewall_pps, cores)
        self.lab.limit(capacities)
        self.ids_pps, self.note = measured_pps, f"{str(capacities)[:-1]} ({measured_pps / 1000:.1f} kpps)."
        self.note += "" if self.lab.layout.is_standard else f" {_PINNED}"
        self.say(self.note)

    def throughput_pps(self, offered_pps: float, duration_s: float = 1.0) -> float:
        """Benign packets delivered to the server, once the queues on the way have filled."""
        frames, start_s = datagrams(0), time.monotonic() + LEAD_S
        sending = Sending(self.lab.client, [Burst(frames, offered_pps, start_s, duration_s + 0.6)])
        readings = []
        for at_s in (start_s + 0.4, start_s + 0.4 + duration_s):
            time.sleep(max(0.0, at_s - time.monotonic()))
            readings.append((self.lab.delivered(), time.monotonic()))
        sending.wait()
        (before, then_s), (after, now_s) = readings
        return (after - before) / (now_s - then_s)

    @contextmanager
    def contender(
        self, name: str, functions: Order = FUNCTIONS, users_rps: float = USERS_RPS, config: Json | None = None
    ) -> Iterator[Player]:
        """In the standard lab the baselines have no daemon, tag or sampling, so they pay for nothing of rechain's."""
        lab = self.lab
        fix = partial(steer, lab) if lab.layout.is_standard else lab.daemon.pin
        lab.switch.wipe()
        lab.switch.sample(SAMPLING if name in (NO_SHEDDING, RECHAIN) else None)

        def foresee(phase: Phase) -> None:
            if name == ORACLE and phase.dropped_by:
                fix((*phase.dropped_by, *(each for each in functions if each not in phase.dropped_by)))

        def player(phases: Sequence[Phase]) -> Recording:
            return play(lab, phases, on_phase=foresee, users_rps=users_rps)

        if name in (NO_SHEDDING, RECHAIN) or not lab.layout.is_standard:
            config = config or lab.config()
            config["chains"]["web"] |= {"functions": list(functions), "shed": name == RECHAIN}
            lab.daemon.start(config)
            lab.daemon.wait_ready()
            if name in (NO_SHEDDING, RECHAIN):
                lab.daemon.wait_sampling()
                yield player
            else:
                fix(fixed_orders(functions).get(name, functions))
                yield player
                lab.daemon.unpin()
            lab.daemon.stop()
        elif name == PUBLISHED:
            with PublishedController(lab, functions):
                yield player
        else:
            steer(lab, fixed_orders(functions).get(name, functions))
            yield player
