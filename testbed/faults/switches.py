"""The switch restarts, its table is tampered with, or its control channel fails."""

from testbed.faults.trial import ORDERS, Trial
from testbed.lab.channel import Channel
from testbed.lab.switch import BRIDGE, CONTROLLER
from testbed.waiting import wait_for

_NOBODY = "tcp:127.0.0.1:9"


def restart(trial: Trial) -> None:
    switch = trial.lab.switch
    trial.start()
    with trial.traffic():
        before = trial.table()
        switch.forwarder.kill()
        switch.forwarder.wait()
        trial.wait_for_log("switch s1 is lost")
        switch.start_forwarding()
        wait_for(
            lambda: (switch.directory / "s1.mgmt").exists() and trial.lab.daemon.metric("rechain_switch_connected"),
            "the switch to be back",
        )
        trial.time(lambda: trial.table() == before, "the same table")


def _tamper(trial: Trial, *changes: tuple[str, str]) -> None:
    trial.start()
    with trial.traffic():
        before = trial.table()
        for number, change in enumerate(changes, 1):
            trial.lab.switch.ofctl(*change)
            trial.time(lambda: trial.table() == before, "the repair")
            trial.expect(trial.lab.daemon.log.count("changed by someone else") >= number, "a report")


def damaged_rules(trial: Trial) -> None:
    _tamper(trial, ("del-flows", "in_port=6"), ("mod-flows", "in_port=4,actions=drop"), ("del-flows", ""))


def foreign_rules(trial: Trial) -> None:
    """Each would take some traffic round the functions, though not that which the suite sends."""
    ways = (
        "in_port=1,tcp,tp_dst=443,actions=output:2",
        "tcp,tp_dst=8443,actions=output:2",
        "in_port=8,sctp,actions=output:2",
    )
    _tamper(trial, *(("add-flow", f"priority=65535,{way}") for way in ways))


def channel(trial: Trial) -> None:
    lab, relay = trial.lab, Channel(trial.lab.switch, BRIDGE)
    trial.start()
    with trial.traffic():
        relay.delay_s = 0.15
        for order in ORDERS[:3]:
            lab.daemon.pin(order)
        relay.delay_s = 0
        relay.passing.clear()
        trial.wait_for_log("it has not answered for 3 s")
        with lab.switch.calling_afterwards():
            relay.passing.set()
        trial.time(lambda: lab.daemon.request("GET", "/readyz").is_success, "the switch to be back")
        with lab.switch.calling_afterwards():
            trial.wait_for_log("the connection ended")
        trial.time(lambda: lab.daemon.request("GET", "/readyz").is_success, "the switch to be back")
        trial.expect("ERROR" not in lab.daemon.log, "no member to be blamed")


def changed_while_away(trial: Trial) -> None:
    lab, config = trial.lab, trial.lab.config()
    trial.start()
    lab.add_instance(config, "firewall", "fw2")
    with trial.traffic():
        lab.switch.call(_NOBODY, BRIDGE)
        trial.wait_for_log("switch s1 is lost")
        lab.daemon.write(config)
        lab.daemon.call("POST", "/api/v1/reload")
        lab.switch.call(CONTROLLER, BRIDGE)
        trial.time(lambda: lab.daemon.instance("fw2")["share"] and lab.daemon.chain()["ready"], "fw2 to serve")
        trial.expect_kept()


def renumbered(trial: Trial) -> None:
    lab, config = trial.lab, trial.lab.config()
    config["chains"]["web"]["outside"] = "s1:client"
    config["functions"]["firewall"]["instances"]["fw1"]["inside"] = "s1:firewall-in"
    trial.start(config)
    with trial.traffic():
        for name, number in (("client", 41), ("firewall-in", 1)):
            lab.switch.vsctl("del-port", name)
            wait_for(lambda: "has no port" in (lab.daemon.chain()["cause"] or ""), "the port to be missed")
            lab.switch.vsctl("add-port", BRIDGE, name, "--", "set", "interface", name, f"ofport_request={number}")

            def steered(number: int = number) -> bool:
                used = any(f"in_port={number}," in rule and "output" in rule for rule in trial.table())
                return used and bool(lab.daemon.chain()["ready"])

            trial.time(steered, "the port to be used")
