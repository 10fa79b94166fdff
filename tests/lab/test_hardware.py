"""Open vSwitch held to a hardware switch's limits, and steering by port."""

from itertools import permutations
from random import Random

import pytest

from testbed.lab.channel import FEATURES, Channel
from testbed.lab.network import Capacities
from testbed.scenario import Phase, play
from testbed.traffic.floods import FLOODS, mixed
from testbed.traffic.judged import ATTACK, MARK, attacks, benign, numbered, repeating
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for
from tests.lab.floods import CALM, flood_until
from tests.lab.taps import fragments
from tests.lab.test_steering import every_sort_of_frame

ORDERS = list(permutations(["ddos", "firewall", "ids"]))
THREE = mixed((FLOODS[name].frames(5) for name in ("http", "ids", "reflection")), 5)
CONNTRACK = "iptables", "-I", "FORWARD", "-m", "conntrack", "--ctstate", "ESTABLISHED", "-j", "ACCEPT"


def limit_table(lab, rules):
    script = f"-- --id=@t create flow_table flow_limit={rules} overflow_policy=refuse -- set bridge s1 flow_tables=0=@t"
    lab.switch.vsctl(*script.split())


def by_port(lab):
    config = lab.config()
    config["chains"]["web"]["steering"] = "port"
    return config


def reorders_under_attack(lab, count):
    """No attack may get through, and whatever else does must have met every member."""
    client, server, hostile, random = Tap(lab.client), Tap(lab.server), attacks(), Random(2)
    members = [Tap(host, "outside") for host in (lab.ddos, lab.firewall, lab.ids)]
    template, order = benign(payload=MARK + b"-number-" + bytes(8)), ORDERS[0]

    def send(number):
        client.send(numbered(template, number), *hostile)

    with repeating(send, every_s=0.0005):
        for _ in range(count):
            order = random.choice([each for each in ORDERS if each != order])
            assert lab.daemon.pin(order)["reorder_gap_s"] > 0
            flush(client, server)
    flush(client, server)
    arrived = server.frames(b"-number-")
    assert server.frames(ATTACK) == []
    assert len(arrived) == len(set(arrived)) > 0
    assert all(set(arrived) <= set(tap.frames(b"-number-")) for tap in members)


def test_a_switch_with_no_tags_is_told_to_steer_by_port_and_then_no_packet_skips(lab):
    Channel(lab.switch, "s1", without=FEATURES)
    limit_table(lab, 64)
    lab.daemon.start(lab.config())
    wait_for(lambda: "give web `steering: port`" in lab.daemon.chain()["cause"], "the advice")
    switch = lab.daemon.call("GET", "/api/v1/switches/s1")
    assert (switch["table_size"], len(switch["limits"])) == (64, 8)
    lab.daemon.write(by_port(lab))
    lab.daemon.call("POST", "/api/v1/reload")
    lab.daemon.wait_ready()
    lab.limit(Capacities(ids_cores=0.1))  # It then holds packets for up to 20 ms.
    reorders_under_attack(lab, 30)
    client, server, ids = Tap(lab.client), Tap(lab.server), Tap(lab.ids, "outside")
    client.send(*(frames := every_sort_of_frame(1)))
    flush(client, server)
    assert sorted(server.frames(MARK)) == sorted(ids.frames(MARK)) == sorted(frames)

    lab.daemon.pin(ORDERS[4])
    lab.daemon.stop()
    lab.daemon.start(by_port(lab))
    lab.daemon.wait_ready()
    assert lab.daemon.metric("rechain_switch_rule_changes_total") == 0
    lab.firewall.run(*CONNTRACK)
    wait_for(lambda: lab.daemon.chain()["order"] == list(ORDERS[0]), "the reassembly to be noticed")
    assert lab.daemon.request("PUT", "/api/v1/chains/web/order", json={"order": ORDERS[1]}).status_code == 409


@pytest.mark.alone
def test_steering_by_port_crosses_links_adapts_and_lets_no_held_fragment_skip(ring):
    lab = ring
    lab.daemon.start(by_port(lab))
    lab.daemon.wait_ready()
    reorders_under_attack(lab, 10)
    lab.daemon.pin(ORDERS[0])  # So soon after an attack, a pinned order stays when the pin goes.
    lab.daemon.unpin()
    # Little enough that the one thread that plays all four switches is not the bottleneck.
    lab.limit(Capacities(ddos_pps=5000))
    chain = flood_until(lab, FLOODS["http"].frames(1), 12_000, lambda chain: chain["order"][0] != "ddos", before=())
    assert chain["order"].index("firewall") < chain["order"].index("ddos")

    lab.daemon.pin(["firewall", "ids", "ddos"])
    lab.firewall.run(*CONNTRACK)
    wait_for(lambda: lab.daemon.chain()["classes"], "the reassembly to be noticed")
    client, server, (first, second, *_) = Tap(lab.client), Tap(lab.server), fragments(1)
    for frame, order in ((first, ["ids", "firewall", "ddos"]), (second, ["ids", "firewall", "ddos"])):
        client.send(frame)
        flush(client, server)
        lab.daemon.pin(order)
    assert server.frames(MARK) == []


@pytest.mark.alone
def test_with_tags_and_little_else_classes_fit_the_table_and_a_full_one_keeps_the_plan(lab):
    Channel(lab.switch, "s1", without=("masks", "extensions", "meters"))
    config = lab.config()
    lab.add_instance(config, "firewall", "fw2")
    lab.limit(Capacities(12_000, 12_000, 0.15))
    limit_table(lab, 78)
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    lab.daemon.wait_sampling()
    assert "so it stands by" in lab.daemon.instance("fw2")["cause"]
    assert lab.daemon.chain()["shedding"] == "off: switch s1 has no meters that count packets"
    calm = lab.daemon.call("GET", "/api/v1/switches/s1")["rules"]
    server = Tap(lab.server)
    chain = flood_until(
        lab,
        THREE,
        24_000,
        lambda chain: chain["classes"],
        served=0,
        before=(CALM, Phase("three", 1, THREE, 24_000)),
    )
    assert len(chain["classes"]) <= (78 - calm) // 2 < 6
    limit_table(lab, calm + 2)
    play(lab, [Phase("another", 1.5, FLOODS["http"].frames(6), 24_000)])
    assert [frame for frame in server.frames() if frame[26:28] == b"\xc6\x13" and frame[23] == 17] == []
    assert lab.daemon.pin(ORDERS[2])["ready"]
    flush(Tap(lab.client), server)
