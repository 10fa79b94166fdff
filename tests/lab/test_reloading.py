"""A reload is all or nothing, loses no packet and skips no function."""

import json
import signal
from copy import deepcopy

import pytest

from testbed.lab.network import Capacities
from testbed.traffic.floods import FLOODS
from testbed.traffic.judged import MARK, benign
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for
from tests.lab.floods import flood_until
from tests.lab.taps import connections, numbered_traffic


def reload(lab, config):
    lab.daemon.write(config)
    return lab.daemon.request("POST", "/api/v1/reload")


def table(lab):
    return sorted(lab.switch.ofctl("dump-flows", "--no-stats").splitlines())


def with_function(lab, config, name):
    config = deepcopy(config)
    config["functions"][name] = {**config["functions"]["ddos"], "instances": {}}
    lab.add_instance(config, name, f"{name}1")
    config["chains"]["web"]["functions"].insert(1, name)
    return config


def test_functions_instances_and_chains_come_and_go_with_nothing_lost(pickup_lab):
    lab, plain = pickup_lab, pickup_lab.config()
    with_a, with_b, pooled = with_function(lab, plain, "a"), with_function(lab, plain, "b"), deepcopy(plain)
    lab.add_instance(pooled, "ids", "ids2")
    replaced, renamed, two_chains = deepcopy(pooled), deepcopy(plain), deepcopy(plain)
    del replaced["functions"]["ids"]["instances"]["ids1"]
    renamed["functions"]["ddos"]["instances"] = {"scrubber": {"outside": "s1:ddos-out", "inside": "s1:ddos-in"}}
    two_chains["chains"] = {
        "ssh": {**plain["chains"]["web"], "match": {"protocol": "tcp", "dst_port": 80}},
        **plain["chains"],
    }
    five = deepcopy(with_a)
    five["functions"]["b"] = with_b["functions"]["b"]
    five["chains"]["web"]["functions"].append("b")
    lab.daemon.start(plain)
    lab.daemon.wait_ready()
    first = table(lab)
    with connections(lab) as use_all, numbered_traffic(lab, every_s=0.004):
        for config in (with_a, with_b, five, plain, pooled, replaced, renamed, two_chains, plain):
            answer = reload(lab, config)
            assert answer.status_code == 200, answer.text
            lab.daemon.wait_ready()
            use_all()
        assert table(lab) == first
        lab.daemon.write(with_b)
        lab.daemon.process.send_signal(signal.SIGHUP)
        wait_for(
            lambda: "function b is added; instance b1 is added; asked for by SIGHUP" in lab.daemon.log, "the reload"
        )
    assert "ERROR" not in lab.daemon.log

    client, server, added = Tap(lab.client), Tap(lab.server), Tap(lab.instances["b1"], "outside")
    client.send(benign())
    flush(client, server)
    assert len(added.frames(MARK)) == 1
    reloaded = table(lab)
    lab.daemon.stop()
    lab.switch.ofctl("del-flows")
    lab.daemon.start(with_b)
    lab.daemon.wait_ready()
    wait_for(lambda: table(lab) == reloaded, "a fresh start to give the same table")


def test_a_config_that_cannot_work_leaves_the_old_one_running_and_says_why(ready):
    lab, plain = ready, ready.config()
    broken, sound = with_function(lab, plain, "a"), with_function(lab, plain, "b")
    lab.instances["a1"].run("nft", "flush ruleset")
    leaking = deepcopy(plain)
    leaking["functions"]["firewall"]["must_drop"]["dst_port"] = 80
    before = table(lab)
    with numbered_traffic(lab, every_s=0.004):
        for config, cause in (
            (plain | {"oops": 1}, "unknown key 'oops'"),
            (plain | {"openflow": {"listen": "127.0.0.1:6654"}}, "openflow.listen can change only with a restart"),
            (broken, "no instance of a could serve: a1: its must_drop packet came through"),
            (leaking, "no instance of firewall could serve"),
        ):
            answer = reload(lab, config)
            assert (answer.status_code, cause in answer.json()["detail"]) == (422, True)
            wait_for(lambda: table(lab) == before, "the table to be as it was")
        limit = f"--id=@t create flow_table flow_limit={len(before) + 12} overflow_policy=refuse"
        lab.switch.vsctl("--", *limit.split(), "--", "set", "bridge", "s1", "flow_tables=0=@t")
        assert "TABLE_FULL" in reload(lab, sound).text
        wait_for(lambda: table(lab) == before, "the table to be put back")
    status = lab.daemon.command("status")
    assert (status.returncode, "the last reload was refused" in status.stdout) == (0, True)
    assert json.loads(lab.daemon.command("status", "--json").stdout)["chains"][0]["order"] == [
        "ddos",
        "firewall",
        "ids",
    ]


def test_what_is_only_renamed_keeps_its_labels_block_and_drain_and_the_last_healthy_instance_stays(lab):
    config = lab.config()
    config["chains"]["web"]["tag"] = 100
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    config = with_function(lab, config, "a")
    lab.add_instance(config, "firewall", "fw2")
    reload(lab, config)
    wait_for(lambda: lab.daemon.instance("fw2")["share"], "the new instance to serve")
    lab.daemon.call("PUT", "/api/v1/instances/fw2/drain")
    lab.daemon.call("POST", "/api/v1/blocks", json={"src": "198.19.0.0/24", "chains": "web"})
    before = [rule.partition(", ")[2] for rule in table(lab)]
    text = json.dumps(config)
    renamed = json.loads(text.replace('"web"', '"shop"').replace('"ddos"', '"scrub"').replace('"fw2"', '"second"'))
    with numbered_traffic(lab, every_s=0.004):
        assert reload(lab, renamed).status_code == 200
        assert sorted(rule.partition(", ")[2] for rule in table(lab)) == sorted(before)
        assert lab.daemon.instance("second")["drained"]

        del renamed["functions"]["firewall"]["instances"]["fw1"]
        assert "no instance of firewall could serve" in reload(lab, renamed).text
        assert "no instance of ids could serve" in reload(lab, json.loads(text.replace('"s1:6"', '"s1:66"'))).text


@pytest.mark.alone
def test_a_reload_in_the_middle_of_an_attack_keeps_its_classes(lab):
    config, later = lab.config(), lab.config()
    lab.add_instance(later, "ddos", "ddos2")
    lab.limit(Capacities(12_000, 12_000, 0.15))
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    lab.daemon.wait_sampling()
    after = []

    def reloaded(chain):
        if after:
            after.append(chain)
        elif chain["classes"]:
            after.append(reload(lab, later).is_success and lab.daemon.chain())
        return after and len(chain["members"]) == 4

    flood_until(lab, FLOODS["http"].frames(1), 60_000, reloaded)
    assert all(chain["classes"] for chain in after)
