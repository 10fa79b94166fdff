"""Two daemons on a real etcd of three servers: the leader fails, or etcd does."""

import signal
from collections.abc import Sequence
from functools import partial

from testbed.faults.trial import ORDERS, PINNED, Trial
from testbed.lab.daemon import Daemon
from testbed.lab.etcd import Etcd
from testbed.lab.layout import Json
from testbed.waiting import wait_for


def _about(daemon: Daemon) -> Json:
    return daemon.call("GET", "/api/v1/daemon")


def _steers(daemon: Daemon) -> bool:
    return daemon.request("GET", "/readyz", token=False).is_success


def _has_switch(daemon: Daemon) -> bool:
    return daemon.metric("rechain_switch_connected") > 0


def _pair(trial: Trial, servers: Sequence[Sequence[int]]) -> tuple[Etcd, list[Daemon], list[Json]]:
    """The first leads."""
    lab, etcd = trial.lab, Etcd(trial.lab.switch)
    daemons, configs = [lab.daemon, Daemon(lab.switch, 1)], []
    for at, daemon in enumerate(daemons):
        listeners = {"openflow": daemon.openflow_port, "sflow": 6343 + at}
        config = lab.config() | {key: {"listen": f"127.0.0.1:{port}"} for key, port in listeners.items()}
        configs.append(config | {"standby": etcd.settings(servers[at])})
        daemon.start(configs[at], calling=not at)
        lab.daemon.wait_ready()
    lab.switch.call_all(each.openflow_port for each in daemons)
    wait_for(
        lambda: daemons[1].token == lab.daemon.token and daemons[1].request("GET", "/api/v1/daemon").is_success,
        "the standby to follow",
    )
    return etcd, daemons, configs


def _hand_over(trial: Trial, old: Daemon, new: Daemon) -> None:
    wait_for(lambda: _about(old)["leader"] == new.url, "the old leader to point to the new")
    referral = old.request("PUT", "/api/v1/chains/web/order?a=b", json={"order": PINNED})
    trial.expect(
        (referral.status_code, referral.headers["location"]) == (307, f"{new.url}/api/v1/chains/web/order?a=b"),
        "a referral",
    )


def leader_fails(trial: Trial) -> None:
    _, daemons, configs = _pair(trial, [(0, 1, 2), (2, 1, 0)])
    with trial.traffic():
        for turn in range(max(2, trial.repeats // 8)):
            at = turn % 2
            old, new, order = daemons[at], daemons[1 - at], trial.random.choice(ORDERS)
            old.pin(order)
            assert old.process
            old.process.send_signal(signal.SIGKILL if at else signal.SIGSTOP)
            trial.time(partial(_has_switch, new), "the takeover")
            new.wait_ready()
            trial.expect_kept(new)
            trial.expect(new.chain()["order"] == order, "the same order")
            new.pin(PINNED)
            before = trial.table()
            if at:
                old.start(configs[at], calling=False)
            else:
                old.process.send_signal(signal.SIGCONT)
            _hand_over(trial, old, new)
            trial.lab.switch.call_all([new.openflow_port])
            trial.lab.switch.call_all(each.openflow_port for each in daemons)
            trial.expect(trial.table() == before and _steers(new), "the old leader to change nothing")


def etcd_fails(trial: Trial) -> None:
    etcd, (first, second), _ = _pair(trial, [(0,), (1, 2)])
    with trial.traffic():
        before = trial.table()
        etcd.partition(0)
        trial.time(lambda: _steers(second), "the majority's daemon to take over")
        wait_for(lambda: _about(first)["role"] == "standby", "the switch to depose the first")
        trial.expect_kept(second)

        etcd.partition(0, 1, 2)
        wait_for(lambda: _about(second)["problems"], "the loss of etcd to be named")
        refused = second.request("PUT", "/api/v1/chains/web/order", json={"order": ORDERS[0]})
        trial.expect("nothing was changed" in refused.text, "a pin to be refused")
        trial.expect(_steers(second) and trial.table() == before, "the leader to go on as it was")
        etcd.partition()
        leader = wait_for(
            lambda: next((each for each in (first, second) if _steers(each) and not _about(each)["problems"]), None),
            "etcd to be back",
        )
        wait_for(
            lambda: any(
                each.request("PUT", "/api/v1/chains/web/order", json={"order": ORDERS[0]}).is_success
                for each in (leader, first, second)
            ),
            "a pin",
        )
