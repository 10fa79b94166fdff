"""What the daemon leans on fails: the disk, the store, the clock, the agents, sFlow."""

import shutil
from contextlib import suppress
from pathlib import Path

from testbed import LabError
from testbed.faults.trial import ORDERS, Trial
from testbed.lab.agents import Agents
from testbed.lab.host import run
from testbed.waiting import wait_for

_PAGE_BYTES = 4096


def _problems(trial: Trial) -> str:
    return " ".join(trial.lab.daemon.call("GET", "/api/v1/daemon")["problems"])


def full_disk(trial: Trial) -> None:
    lab, daemon = trial.lab, trial.lab.daemon
    daemon.state_dir.mkdir()
    lab.ledger.record("mount", str(daemon.state_dir))
    run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", daemon.state_dir)

    def fill(name: str) -> None:
        with suppress(OSError):
            (daemon.state_dir / name).write_bytes(bytes(2 << 20))

    def pinned() -> bool:
        return daemon.request("PUT", "/api/v1/chains/web/order", json={"order": trial.random.choice(ORDERS)}).is_success

    trial.start()
    with trial.traffic():
        fill("filler")
        wait_for(lambda: not pinned(), "a pin to be refused")
        wait_for(lambda: "disk is full" in _problems(trial), "the cause to be named")
        daemon.stop()
        fill("more")
        trial.start()
        trial.expect_kept()
        (daemon.state_dir / "filler").unlink()
        trial.time(lambda: not _problems(trial), "the store to recover")
        trial.expect(pinned(), "pins to work again")


def damaged_store(trial: Trial) -> None:
    daemon = trial.lab.daemon
    path = daemon.state_dir / "state.db"
    trial.start()
    with trial.traffic():
        daemon.stop()
        # The third page is the index of the facts, and the fourth holds the history.
        sound = path.read_bytes()
        path.write_bytes(damaged := sound[: 3 * _PAGE_BYTES] + trial.random.randbytes(len(sound) - 3 * _PAGE_BYTES))
        daemon.start(trial.lab.config())
        trial.time(lambda: daemon.chain()["ready"], "the chain to be ready")
        trial.expect_kept()
        trial.expect("was damaged" in _problems(trial), "the cause to be named")
        aside = [
            each.read_bytes()
            for each in path.parent.glob("state.db.damaged-*")
            if each.name[-4:] not in ("-wal", "-shm")
        ]
        trial.expect(aside == [damaged], "the file to be set aside as it was")


def clock_jumps(trial: Trial) -> None:
    lab, daemon = trial.lab, trial.lab.daemon
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None or not shutil.which("faketime"):
        raise LabError("this case needs faketime; `rechain lab setup` installs it")
    offset = lab.switch.directory / "faketime"

    def set_clock(text: str) -> None:
        offset.with_suffix(".new").write_text(text)
        offset.with_suffix(".new").replace(offset)

    set_clock("+0")
    daemon.environment = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": offset, "FAKETIME_NO_CACHE": 1}
    daemon.environment |= {"FAKETIME_DONT_FAKE_MONOTONIC": 1, "FAKETIME_FORCE_MONOTONIC_FIX": 0}
    trial.start()
    with trial.traffic():
        for text, words in (("+400d", "jumped by +"), ("-400d", "jumped by -")):
            set_clock(text)
            trial.wait_for_log(words)
            daemon.call("POST", "/api/v1/reload")
            trial.expect_kept()
        daemon.stop()
        trial.start()
        trial.expect_kept()
        trial.expect("holding 0 rules" in daemon.command("why", "-n", 100).stdout, "the history to be kept")
        trial.expect("ERROR" not in daemon.log, "no member to be blamed")


def silence(trial: Trial) -> None:
    lab, config = trial.lab, trial.lab.config()
    agents = Agents(lab, config)
    trial.start(config)
    agents.start("fw1")
    lab.daemon.wait_sampling()
    with trial.traffic():
        wait_for(lambda: lab.daemon.metric("rechain_sflow_samples_total") > 50, "samples")
        lab.switch.sample(None)
        agents.processes["fw1"].kill()
        for words in ("sFlow from switch s1 has stopped", "the agent of fw1 has fallen silent"):
            trial.wait_for_log(words)
        trial.expect(lab.daemon.pin(ORDERS[1])["ready"], "steering to go on")
