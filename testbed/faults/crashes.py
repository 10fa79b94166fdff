"""The daemon dies at a random moment, or a second one is started by mistake."""

import signal
import time
from contextlib import suppress

from testbed import LabError
from testbed.faults.trial import ORDERS, Trial
from testbed.lab.daemon import Daemon
from testbed.lab.network import Capacities
from testbed.scenario import Phase, play
from testbed.traffic import MAX_DURATION_S
from testbed.traffic.floods import FLOODS, mixed
from testbed.traffic.judged import repeating
from testbed.traffic.load import LEAD_S, Sending
from testbed.traffic.sender import Burst
from testbed.waiting import wait_for

FLOOD_PPS, MEMBER_PPS = 24_000, 6000

# Longer than adopted meters are left as they are.
_SETTLED_S = 2.5


def _restart(trial: Trial) -> None:
    trial.lab.daemon.start(trial.lab.config())
    trial.time(lambda: trial.lab.daemon.request("GET", "/readyz").is_success, "the chain to be ready")


def in_an_update(trial: Trial) -> None:
    daemon, random = trial.lab.daemon, trial.random

    def reorder(_: int) -> None:
        with suppress(LabError):
            daemon.pin(random.choice(ORDERS))

    trial.start()
    with trial.traffic():
        for _ in range(trial.repeats):
            delay_s, early = random.uniform(0.02, 0.2), random.random() < 0.2
            with repeating(reorder, every_s=0):
                time.sleep(delay_s)
                daemon.stop(signal.SIGKILL)
            if early:  # Once more, while it is taking the switch over.
                daemon.start(trial.lab.config())
                time.sleep(delay_s * 2)
                daemon.stop(signal.SIGKILL)
            _restart(trial)
            trial.expect_kept()


def in_a_flood(trial: Trial) -> None:
    lab = trial.lab

    def shed() -> set[str]:
        return {each["name"] for each in lab.daemon.chain()["classes"] if each["limit_pps"]}

    def coping() -> bool:
        return not any(each["load"]["overloaded"] for each in lab.daemon.chain()["members"])

    lab.limit(Capacities(MEMBER_PPS, MEMBER_PPS))
    trial.start()
    lab.daemon.wait_sampling()
    play(lab, [Phase("calm", 1.5)])
    frames = mixed((FLOODS[name].frames(trial.random.randrange(1000), [4]) for name in ("http", "reflection")), 0)
    flood = Sending(lab.client, [Burst(frames, FLOOD_PPS, time.monotonic() + LEAD_S, MAX_DURATION_S)])
    try:
        wait_for(lambda: len(shed()) >= 2 and coping(), "the floods to be shed")
        with trial.traffic(pinned=False):
            for _ in range(trial.repeats):
                time.sleep(trial.random.uniform(0, 1.5 * _SETTLED_S))
                before = shed()
                lab.daemon.stop(signal.SIGKILL)
                _restart(trial)
                trial.expect(shed() == before, f"{before} to be shed still")
    finally:
        flood.stop()


def second_daemon(trial: Trial) -> None:
    lab, config = trial.lab, trial.lab.config()
    trial.start()
    other = Daemon(lab.switch, 1)
    config |= {"openflow": {"listen": f"127.0.0.1:{other.openflow_port}"}, "sflow": {"listen": "127.0.0.1:6344"}}
    config["chains"]["web"]["functions"] = ["ddos"]
    with trial.traffic():
        before = trial.table()
        trial.expect(
            "another rechain is running" in lab.daemon.command("run", lab.daemon.config_path).stderr, "a refusal"
        )
        other.start(config, calling=False)
        lab.switch.call_all(each.openflow_port for each in (lab.daemon, other))
        trial.time(lambda: "is run by another rechain" in (other.chain()["cause"] or ""), "the second to hold off")
        lab.daemon.pin(ORDERS[1])
        trial.expect_kept()
        lab.daemon.pin(lab.daemon.chain()["order"])
        trial.expect(len(trial.table()) == len(before), "the table to stay the first daemon's")
        trial.expect("is lost" not in lab.daemon.log, "the first daemon to keep its switch")
