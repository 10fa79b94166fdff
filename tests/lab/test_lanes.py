"""The bulk lane and parking, judged by what each instance's port sees."""

import http.client
import signal
from contextlib import closing

import pytest

from testbed.addresses import SERVER
from testbed.lab.network import Capacities
from testbed.traffic.floods import datagrams
from testbed.traffic.judged import ATTACK, MARK, benign, repeating
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for
from tests.lab.floods import flood_until
from tests.lab.taps import connections, numbered_traffic
from tests.lab.test_hardware import limit_table
from tests.lab.test_pools import STRICT, start


def connect(lab, version):
    connection = http.client.HTTPConnection(SERVER[version], 80, timeout=10)
    with lab.client.entered():
        connection.connect()
    connection.auto_open = False
    return closing(connection)


def download(connection):
    connection.request("GET", "/bulk", headers={"Range": "bytes=1-200000"})
    assert connection.getresponse().read() == bytes(200_000)


def carriers(lab, connection):
    """The instances that a request went into, and those that its answer did."""
    taps = [{name: Tap(lab.instances[name], side) for name in lab.processes} for side in ("outside", "inside")]
    connection.request("GET", "/")
    assert connection.getresponse().read() == b"served through the chain\n"
    marks = b"Accept-Encoding", b"served through"
    return [[name for name, tap in own.items() if tap.frames(mark)] for own, mark in zip(taps, marks, strict=True)]


def migrations(lab):
    return lab.daemon.instance("ids2")["migrations"]


def with_bulk_lane(lab):
    config = lab.config()
    lab.add_instance(config, "ids", "ids2", lane="bulk")
    lab.switch.sample(8)
    return config


def test_a_large_connection_migrates_both_ways_and_outlives_a_reorder_a_restart_and_its_instance(pickup_lab):
    lab = pickup_lab
    start(lab, config := with_bulk_lane(lab))
    with connect(lab, 4) as four, connect(lab, 6) as six, connect(lab, 4) as small:

        def wait_for_lanes(large):
            wanted = [[[large]] * 2, [[large]] * 2, [["ids1"]] * 2]
            wait_for(lambda: [carriers(lab, each) for each in (four, six, small)] == wanted, f"the lanes, {large}")

        wait_for(lambda: download(four) or download(six) or migrations(lab) == 2, "the migrations", every_s=0)
        wait_for_lanes("ids2")
        lab.daemon.pin(["ids", "firewall", "ddos"])
        wait_for_lanes("ids2")
        port = four.sock.getsockname()[1]
        packet = "--src", "198.18.0.1", "--dst", SERVER[4], "--src-port", port, "--dst-port", 80
        assert "1. ids (ids2)" in lab.daemon.command("trace", *packet).stdout
        wait_for_lanes("ids2")
        lab.daemon.stop()
        start(lab, config)
        wait_for_lanes("ids2")
        assert lab.daemon.metric("rechain_switch_rule_changes_total") == 0
        lab.processes["ids2"].send_signal(signal.SIGKILL)
        wait_for_lanes("ids1")
        download(four)


def test_a_migrated_flow_is_still_inspected_and_its_rules_go_when_it_idles_or_the_table_is_full(pickup_lab):
    lab = pickup_lab
    start(lab, with_bulk_lane(lab))
    client, server, bulk = Tap(lab.client), Tap(lab.server), Tap(lab.instances["ids2"], "outside")
    rules = len(lab.switch.ofctl("dump-flows", "--no-stats").splitlines())
    limit_table(lab, rules + 5)
    flow = benign(payload=MARK.ljust(1400))
    with repeating(lambda _: client.send(flow), every_s=0.0005):
        wait_for(lambda: bulk.frames(MARK), "the flow to migrate")
    client.send(benign(payload=b"${jndi:" + ATTACK))
    flush(client, server)
    wait_for(lambda: bulk.frames(ATTACK), "the attack to reach the bulk instance")
    assert server.frames(ATTACK) == []
    flows = [benign(payload=MARK.ljust(1400), src_port=41000 + each) for each in range(3)]
    with repeating(lambda _: client.send(*flows), every_s=0.001):
        wait_for(lambda: lab.daemon.metric("rechain_sflow_samples_total") > 4000, "all three to pass the cutoff")
    assert lab.daemon.pin(["ids", "firewall", "ddos"])["ready"]
    wait_for(lambda: "tp_src=4" not in lab.switch.ofctl("dump-flows"), "the rules to go")


def test_connections_migrate_across_switches_but_not_while_one_of_them_is_away(ring):
    lab, config = ring, ring.config()
    lab.add_instance(config, "ids", "ids2", "s2", lane="bulk")
    lab.switch.sample(8)
    start(lab, config)
    with connect(lab, 6) as first, connect(lab, 4) as second:
        wait_for(lambda: download(first) or carriers(lab, first) == [["ids2"]] * 2, "the migration", every_s=0)
        lab.switch.call("tcp:127.0.0.1:9", "s3")
        wait_for(
            lambda: "switch s3 is not connected" in (lab.daemon.instance("ids2")["cause"] or ""), "s3 to be missed"
        )
        for _ in range(20):
            download(second)
        assert carriers(lab, second) == [["ids1"]] * 2


def test_a_bulk_instance_is_no_excuse_for_draining_onto_one_that_would_break_connections(lab):
    config = lab.config()
    lab.add_instance(config, "firewall", "fw2")
    lab.add_instance(config, "firewall", "fw3", lane="bulk")
    lab.firewall.run("iptables", "-I", "FORWARD", *STRICT.split())
    start(lab, config)
    assert "would break on fw1" in lab.daemon.request("PUT", "/api/v1/instances/fw2/drain").text


def test_no_standby_stands_in_for_a_parked_instance_and_the_bulk_lanes_parking_is_recorded(lab):
    config = lab.config()
    for name, settings in {
        "fw2": {},
        "spare": {"standby": True},
        "b1": {"lane": "bulk"},
        "b2": {"lane": "bulk"},
    }.items():
        lab.add_instance(config, "firewall", name, **settings)
    config["functions"]["firewall"]["parking"] = {"delay_target_s": 1, "after_s": 0.5}
    start(lab, config)
    wait_for(lambda: lab.daemon.instance("fw2")["parked"], "fw2 to be parked")
    assert lab.daemon.call("PUT", "/api/v1/instances/fw2/drain")["safe_to_stop"]
    assert lab.daemon.instance("fw1")["share"] == 1
    wait_for(lambda: "b2 (firewall) is parked: the others can" in lab.daemon.command("why").stdout, "the record")


@pytest.mark.alone
def test_a_spare_instance_is_parked_with_nothing_lost_and_wakes_for_load_and_for_a_failure(pickup_lab):
    lab, config = pickup_lab, pickup_lab.config()
    lab.add_instance(config, "ids", "ids2")
    start(lab, config)
    config["functions"]["ids"]["parking"] = {"delay_target_s": 0.05, "after_s": 0.5}
    lab.daemon.write(config)

    def wait_for_parking():
        wait_for(lambda: lab.daemon.instance("ids2")["parked"], "ids2 to be parked")

    with connections(lab) as use_all:
        with numbered_traffic(lab, every_s=0.02):
            lab.daemon.call("POST", "/api/v1/reload")
            wait_for_parking()
            use_all(beyond_window=True)
            lab.daemon.stop()
            start(lab, config)
            assert "it is parked" in lab.daemon.instance("ids2")["cause"]
        lab.processes["ids1"].send_signal(signal.SIGSTOP)
        wait_for(lambda: lab.daemon.instance("ids2")["share"] == 1, "ids2 to stand in")
        use_all()
        lab.processes["ids1"].send_signal(signal.SIGCONT)
        wait_for_parking()
    lab.limit(Capacities(ids_cores=0.05))
    woken = Tap(lab.instances["ids2"], "outside")
    flood_until(
        lab,
        datagrams(1),
        25_000,
        lambda chain: woken.frames(datagrams(1)[0][30:34]) and chain["members"][3]["share"],
        served=0,
        before=(),
    )
