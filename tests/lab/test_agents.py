"""Real agents beside real members, over TLS."""

import pytest

from testbed.addresses import USERS
from testbed.lab.agents import Agents
from testbed.lab.members import FILES
from testbed.lab.network import Capacities
from testbed.traffic.floods import FLOODS, datagrams, mixed
from testbed.traffic.judged import MARK, attacks, benign, repeating, reply
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for
from tests.lab.floods import flood_until, shed

EVE = "%YAML 1.1\n---\noutputs:\n  - eve-log: {enabled: yes, filename: eve.json, types: [alert, flow, stats]}\n"


def start(lab, config):
    agents = Agents(lab, config)
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    return agents


def wait_for_report(lab, name, condition):
    def seen():
        report = lab.daemon.instance(name)["agent"]["report"]
        return condition(report) and report

    return wait_for(seen, f"the report of {name}")


def firing(report, **headers):
    return [rule["id"] for rule in report["rules"] if any(headers.items() <= each.items() for each in rule["headers"])]


def test_each_source_shows_which_rules_fire_on_what_also_after_a_restart(lab):
    lab.firewall.run("iptables-restore", stdin="*filter\n:FORWARD ACCEPT\nCOMMIT\n")
    lab.firewall.run("iptables-legacy-restore", FILES / "iptables.rules")
    for tool in ("iptables-legacy", "ip6tables"):
        lab.firewall.run(
            tool, "-I", "FORWARD", "-p", "tcp", "--dport", "23", "-m", "comment", "--comment", "-p udp", "-j", "DROP"
        )
    agents = start(lab, lab.config())
    agents.start("ddos1", "fw1", "ids1")
    client, hostile = Tap(lab.client), attacks()
    with repeating(lambda _: client.send(*hostile), every_s=0.01):
        wait_for_report(lab, "ddos1", lambda report: firing(report, protocol=17, src_port=1900))
        firewall = wait_for_report(lab, "fw1", lambda report: len(firing(report, protocol=6, dst_port=23)) == 2)
        assert {rule["id"].split()[0] for rule in firewall["rules"]} >= {"iptables-legacy", "ip6tables-nft"}
        ids = wait_for_report(lab, "ids1", lambda report: (report["verdict_drops_pps"] or 0) > 50)
        assert (ids["overload_drops_pps"], ids["nic_drops_pps"], ids["problems"], ids["advice"]) == (0, 0, [], [])
        assert [each["pid"] for each in ids["processes"]] == [lab.processes["ids1"].pid]
        assert 0 < ids["memory_share"] < 1
        assert ids["cores"]
        wait_for(lambda: lab.daemon.metric("rechain_detection_delay_seconds_count") >= 10, "alerts to be timed")

        (lab.ids.directory / "eve.yaml").write_text(EVE)
        if lab.ids_kind == "suricata":
            agents.start("ids1", alert_fast=None, suricata_socket=None, eve="eve.json")
            lab.start_ids("ids1", "--include", lab.ids.directory / "eve.yaml")
        else:
            agents.start("ids1", alert_fast=None, alert_json="alert_json.txt")
            lab.start_ids("ids1", "--lua", "alert_json = { file = true }")
        wait_for_report(lab, "ids1", lambda report: firing(report, src_port=40002, dst_port=40003) == ["1:9000002"])
        wait_for_report(lab, "ids1", lambda report: report["verdict_drops_pps"] and report["processes"])
    assert lab.daemon.metric("rechain_member_agent_up") == 3
    agents.processes["fw1"].terminate()
    assert agents.processes["fw1"].wait(10) == 0


@pytest.mark.alone
def test_without_sflow_reports_give_floods_their_classes_and_meters(lab):
    config = lab.config()
    del config["sflow"]
    lab.limit(Capacities(12_000, 12_000, 0.1))
    start(lab, config).start("ddos1", "ids1")
    floods = mixed((FLOODS[name].frames(3) for name in ("ids", "reflection")), 3)
    chain = flood_until(
        lab, floods, 60_000, lambda chain: {each["order"][0] for each in shed(chain)} == {"ddos", "ids"}, before=()
    )
    assert chain["signatures"] == "on: from agents' reports, since there is no sFlow"


@pytest.mark.alone
def test_a_lying_agent_gets_no_traffic_shed_that_passes(lab):
    config = lab.config()
    del config["sflow"]
    lab.limit(Capacities(firewall_pps=10_000))
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    rule = {
        "id": "x",
        "rate_per_s": 1e9,
        "drops": True,
        "is_match": True,
        "headers": [{"protocol": 17}, {"protocol": 6}],
    }
    lie = {"summary": {"interval_s": 1, "busy": 1, "verdict_drops_pps": 1e9, "rules": [rule]}}
    token = {"Authorization": f"Bearer {(lab.daemon.state_dir / 'agents/fw1').read_text().strip()}"}
    server = Tap(lab.server)

    classes, heard = [], []

    def tell(chain):
        assert lab.daemon.request(
            "POST", "/api/v1/instances/fw1/reports", token=False, headers=token, json=lie
        ).is_success
        classes.extend(chain["classes"])
        heard.append(bool(chain["classes"]))
        return sum(heard) >= 20

    flood_until(lab, mixed([datagrams(1), FLOODS["reflection"].frames(1)], 1), 30_000, tell, served=0, before=())
    assert not any(each["limit_pps"] for each in classes)
    assert server.frames(b"upnp") == []


@pytest.fixture
def taps(lab):
    return Tap(lab.client), Tap(lab.server)


def arriving(taps, frames, outbound=False):
    near, far = taps[:: -1 if outbound else 1]
    before = len(far.frames(MARK))
    near.send(*frames)
    flush(near, far)
    return [frame in far.frames(MARK)[before:] for frame in frames]


def test_an_alert_blocks_that_connection_only_within_the_allowlist_and_the_budget(lab, taps):
    config = lab.config() | {"allowlist": [USERS[4][0]]}
    config["functions"]["ids"]["respond"] = {"rules": [9000001, 9000005], "budget": 2}
    start(lab, config).start("ids1")
    offenders = [(4, 0), (4, 1), (6, 1), (4, 2)]
    outcomes = ("allowlisted", 1), ("blocked", 1), ("blocked", 2), ("over_budget", 1)
    for (version, user), (outcome, count) in zip(offenders, outcomes, strict=True):
        taps[0].send(benign(version, b"/bin/sh -i", user))
        series = f'rechain_responses_total{{function="ids",outcome="{outcome}"}}'
        wait_for(lambda series=series, count=count: lab.daemon.metric(series) >= count, series)
    lab.daemon.pin(lab.daemon.chain()["order"])
    assert arriving(taps, [benign(version, user=user) for version, user in offenders]) == [True, False, False, True]
    assert arriving(taps, [reply(*each) for each in offenders], outbound=True) == [True, False, False, True]
    assert arriving(taps, [benign(4, user=1, src_port=40007)]) == [True]
    assert lab.daemon.command("blocks").stdout.count("rule 1:9000005 fired on ids1") == 2
    assert lab.daemon.metric("rechain_responses_total") == len(offenders)


def test_a_block_holds_both_ways_across_a_restart_and_ends_even_without_the_daemon(ready, taps):
    frames = [benign(4, user=0), benign(4, user=1), benign(6, user=1)]
    lasting = ready.daemon.command("block", "--src", USERS[4][0], "--seconds", 86400).stdout.split()[0]
    ready.daemon.call("POST", "/api/v1/blocks", json={"src": "2001:db8:1::/64", "protocol": "udp", "lifetime_s": 5})
    assert arriving(taps, frames) == [False, True, False]
    assert arriving(taps, [reply(4, 0), reply(4, 1)], outbound=True) == [False, True]
    ready.daemon.stop()
    wait_for(lambda: arriving(taps, frames) == [False, True, True], "the switch to end the block")
    ready.daemon.start(ready.config())
    ready.daemon.wait_ready()
    assert ready.daemon.metric("rechain_switch_rule_changes_total") == 0
    assert ready.daemon.command("unblock", lasting).returncode == 0
    wait_for(lambda: all(arriving(taps, frames)), "the block to be lifted")
