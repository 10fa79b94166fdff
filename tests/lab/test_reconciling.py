import os
import signal

import pytest

from testbed.waiting import wait_for
from tests.lab.taps import numbered_traffic

PINNED = ["ids", "firewall", "ddos"]


def table(lab):
    return sorted(lab.switch.ofctl("dump-flows", "--no-stats").splitlines())


def rules_sent(lab):
    return lab.daemon.metric("rechain_switch_rule_changes_total")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_the_network_does_not_need_the_daemon_and_a_restart_changes_no_rule(ready, how):
    ready.daemon.pin(PINNED)
    before, token = table(ready), ready.daemon.token
    with numbered_traffic(ready) as arrived:
        assert ready.daemon.stop(how) == (0 if how is signal.SIGTERM else -how)
        so_far = arrived()
        wait_for(lambda: arrived() > so_far + 200, "traffic with no daemon")
        assert table(ready) == before
        ready.daemon.start(ready.config())
        ready.daemon.wait_ready()
    assert (table(ready), rules_sent(ready), ready.daemon.token) == (before, 0, token)
    assert (ready.daemon.chain()["order"], ready.daemon.chain()["mode"]) == (PINNED, "pinned")
    assert ready.daemon.unpin()["mode"] == "adaptive"


def test_every_sort_of_rule_reads_back_as_it_was_written(lab):
    config = lab.config()
    matches = [
        {"dst": "198.18.0.0/24", "protocol": "sctp", "dst_port": 1},
        {"src": "2001:db8::1", "dst": "2001:db8::/33"},
    ]
    config["chains"]["web"] |= {"match": [*matches, {"dst": "0.0.0.0/0"}], "vlans": [{"id": 9, "priority": 0}]}
    config["chains"]["other"] = {"outside": "s1:1", "inside": "s1:20", "functions": ["ids"], "match": {"protocol": 50}}
    lab.switch.vsctl("add-port", "s1", "spare", "--", "set", "interface", "spare", "type=internal", "ofport_request=20")
    for _ in range(2):
        lab.daemon.stop()
        lab.daemon.start(config)
        lab.daemon.wait_ready()
    assert rules_sent(lab) == 0


def test_drift_is_repaired_and_rules_for_other_ports_are_left(ready):
    ready.switch.ofctl("add-flow", "priority=65535,in_port=99,actions=drop")
    right = table(ready)

    def tamper():
        ready.switch.ofctl("add-flow", "priority=65535,in_port=1,ip,reg3=0,actions=output:2")
        ready.switch.ofctl("mod-flows", "in_port=4,actions=output:2")
        ready.switch.ofctl("del-flows", "in_port=6")

    tamper()
    wait_for(lambda: table(ready) == right, "the running daemon to repair the table")
    assert "changed by someone else" in ready.daemon.log
    ready.daemon.stop()
    tamper()
    ready.daemon.start(ready.config())
    wait_for(lambda: table(ready) == right, "a new daemon to repair the table")


def test_a_refused_rule_is_reported_and_the_chain_stays_closed(lab):
    limit = "--id=@t create flow_table flow_limit=20 overflow_policy=refuse -- set bridge s1 flow_tables=0=@t"
    lab.switch.vsctl("--", *limit.split())
    lab.daemon.start(lab.config())
    wait_for(lambda: "TABLE_FULL" in lab.daemon.chain()["cause"], "the refusal to be reported")
    assert lab.daemon.request("PUT", "/api/v1/chains/web/order", json={"order": PINNED}).status_code == 503
    assert not any("push_vlan" in rule for rule in table(lab))
    lab.switch.vsctl("clear", "bridge", "s1", "flow_tables")
    lab.daemon.wait_ready()


def test_a_paused_daemon_blames_no_member(ready):
    with numbered_traffic(ready) as arrived:
        os.kill(ready.daemon.process.pid, signal.SIGSTOP)
        wait_for(lambda: arrived() > 2000, "seconds of traffic")
        os.kill(ready.daemon.process.pid, signal.SIGCONT)
        wait_for(lambda: arrived() > 3000, "more traffic")
    assert "ERROR" not in ready.daemon.log
