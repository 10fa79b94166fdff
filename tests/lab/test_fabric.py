"""Several real switches: reorders, failed and miscabled links, a full trunk, a switch that is away, encryption."""

import json
import os
import signal
from itertools import permutations
from random import Random

import pytest

from testbed.lab.channel import Channel
from testbed.lab.layout import Layout, Port
from testbed.lab.limits import limit_link
from testbed.lab.network import Capacities
from testbed.lab.tunnel import WIRE
from testbed.traffic.floods import FLOODS, mixed
from testbed.traffic.judged import ATTACK, MARK, attacks, benign
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for
from tests.lab.floods import flood_until, shed
from tests.lab.taps import connections, numbered_traffic
from tests.lab.test_steering import every_sort_of_frame

ORDERS = list(permutations(["ddos", "firewall", "ids"]))


def start(lab, config=None):
    lab.daemon.start(config or lab.config())
    lab.daemon.wait_ready()


def links(lab):
    return {each["name"]: each for each in lab.daemon.call("GET", "/api/v1/links")["links"]}


def tables(lab):
    return [
        sorted(lab.switch.ofctl("dump-flows", "--no-stats", bridge=name).splitlines()) for name in lab.switch.targets
    ]


def crosses(lab):
    for near, far in permutations((Tap(lab.client), Tap(lab.server))):
        flush(near, far)


@pytest.mark.alone
def test_switches_that_update_at_different_times_lose_nothing_across_reorders_a_restart_and_a_reload(ring):
    lab, random, config = ring, Random(6), ring.config()
    slow = [Channel(lab.switch, name) for name in ("s2", "s4")]
    start(lab)
    with connections(lab) as use_all, numbered_traffic(lab, every_s=0.01):
        for _ in range(25):
            for channel in slow:
                channel.delay_s = random.choice([0, 0.01, 0.03])
            lab.daemon.pin(random.choice(ORDERS))
            use_all()
        slow[0].delay_s, slow[1].delay_s = 0.03, 0
        lab.add_instance(config, "firewall", "fw2", "s2", inside="s4:10")
        lab.daemon.write(config)
        lab.daemon.call("POST", "/api/v1/reload")
        wait_for(lambda: lab.daemon.instance("fw2")["share"] == 0.5, "the new instance to serve")
        order = lab.daemon.pin(ORDERS[3])["order"]
        lab.daemon.stop(signal.SIGKILL)
        start(lab, config)
        assert lab.daemon.pin(order)["ready"]
    assert "ERROR" not in lab.daemon.log
    client, server, ids = Tap(lab.client), Tap(lab.server), Tap(lab.ids, "outside")
    client.send(*(frames := every_sort_of_frame(1)))
    wait_for(lambda: sorted(server.frames(MARK)) == sorted(frames), "every sort of frame")
    assert sorted(seen[:12] + seen[16:] for seen in ids.frames(MARK)) == sorted(frames)
    traced = json.loads(lab.daemon.command("trace", "--json").stdout)
    assert [stop["function"] for stop in traced["stops"]] == order
    assert all(stop["links"] for stop in traced["stops"][:1])


def test_a_failed_link_is_routed_around_and_a_member_out_of_reach_closes_the_chain(ring):
    lab = ring
    start(lab)
    server = Tap(lab.server)
    for fault, repair, cause in (
        ("ip link set s2-28 down", "ip link set s2-28 up", "is down"),
        ("tc qdisc replace dev s3-27 root pfifo limit 0", "tc qdisc replace dev s3-27 root noqueue", "no heartbeat"),
    ):
        lab.switch.run(*fault.split())
        wait_for(lambda cause=cause: cause in (links(lab)["s2:28-s3:27"]["cause"] or ""), "the link to fail")
        crosses(lab)
        assert lab.daemon.request("GET", "/readyz").status_code == 200
        with numbered_traffic(lab, every_s=0.01):
            lab.switch.run(*repair.split())
            wait_for(lambda: links(lab)["s2:28-s3:27"]["in_use"], "the link to be used again")
            lab.daemon.pin(ORDERS[0])
    lab.switch.ip("link set s3-27 down", "link set s3-28 down")
    wait_for(lambda: "fw1: no link leads to it" in (lab.daemon.chain()["cause"] or ""), "the chain to close")
    client = Tap(lab.client)
    wait_for(lambda: client.send(*attacks()) or lab.daemon.chain()["dropped"]["closed"], "frames to be dropped")
    assert server.frames(ATTACK) == []
    assert "FAILED" in lab.daemon.command("links").stdout
    assert lab.daemon.metric("rechain_link_up") == 2


def test_miscabled_links_are_named_and_get_no_traffic(ring):
    lab, config = ring, ring.config()
    config["links"][0]["ends"][1], config["links"][1]["ends"][0] = "s2:28", "s2:27"
    config["links"][3]["ends"][1] = "s1:30"
    lab.daemon.start(config)
    for name, cause in (
        ("s1:28-s2:28", ", a port of s2:27-s3:27; check the cabling"),
        ("s4:28-s1:30", "a heartbeat came back on s1:27; check the cabling"),
    ):
        wait_for(lambda name=name, cause=cause: cause in (links(lab)[name]["cause"] or ""), f"{name} to be named")
    assert "link s4:28-s1:30: a heartbeat came back on s1:27" in lab.daemon.chain()["cause"]
    assert not any("push_vlan" in rule for table in tables(lab) for rule in table)


def test_with_one_switch_away_the_rest_carry_on_and_a_new_daemon_touches_nothing(ring):
    lab = ring
    start(lab)
    with numbered_traffic(lab, every_s=0.01):
        lab.switch.call("tcp:127.0.0.1:9", "s3")
        wait_for(lambda: lab.daemon.chain()["cause"] == "switch s3 is not connected", "the switch to be missed")
        assert lab.daemon.request("PUT", "/api/v1/chains/web/order", json={"order": ORDERS[1]}).status_code == 503
        assert lab.daemon.instance("ids1")["state"] == "admitted"
        lab.daemon.stop()
        before = tables(lab)
        lab.daemon.start(lab.config())
        wait_for(lambda: lab.daemon.metric("rechain_switch_connected") == 3, "the other switches")
        assert (lab.daemon.chain()["cause"], tables(lab)) == ("switch s3 is not connected", before)
        lab.switch.call("tcp:127.0.0.1:6653", "s3")
        lab.daemon.wait_ready()
        lab.daemon.pin(ORDERS[1])
    assert "ERROR" not in lab.daemon.log


def two_switches(encrypted=False, **chain):
    """The configured order crosses the link twice each way, where once would do."""
    config = Layout.shipped().config
    config["switches"]["s2"] = {"dpid": 2}
    config["links"] = [{"ends": ["s1:20", "s2:20"], "encrypted": encrypted}]
    config["functions"]["ddos"]["instances"]["ddos1"] = {"outside": "s2:7", "inside": "s2:8"}
    config["functions"]["ids"]["instances"]["ids1"] = {"outside": "s2:5", "inside": "s2:6"}
    config["chains"]["web"] |= chain
    return config


@pytest.mark.alone
@pytest.mark.parametrize("laid_out", [two_switches()], indirect=True, ids=[""])
def test_the_planner_relieves_a_full_trunk_and_sheds_floods_on_other_switches(laid_out):
    lab = laid_out
    limit_link(lab.switch, "s1-20", 10_000)
    start(lab)
    lab.daemon.wait_sampling()
    surge = [benign(user=user) for user in range(64)]
    chain = flood_until(lab, surge, 6000, lambda chain: chain["order"].index("firewall") != 1, before=())
    assert any("s1:20>s2:20 is overloaded" in each["seen"] for each in chain["decisions"])

    lab.limit(Capacities(firewall_pps=10_000))
    floods = mixed((FLOODS[name].frames(5, [4]) for name in ("http", "reflection")), 5)
    flood_until(lab, floods, 40_000, lambda chain: {each["order"][0] for each in shed(chain)} == {"ddos", "firewall"})


@pytest.mark.parametrize("laid_out", [two_switches(encrypted=True, require_encrypted=True)], indirect=True, ids=[""])
def test_an_encrypted_link_shows_no_plaintext_drops_altered_frames_and_has_no_plain_stand_in(laid_out):
    lab, config = laid_out, laid_out.config()
    (tunnel,) = lab.tunnels
    lab.link(Port("s1", 21), Port("s2", 21))
    config["links"].insert(0, {"ends": ["s1:21", "s2:21"]})
    start(lab, config)
    client, server = Tap(lab.client), Tap(lab.server)
    wires, plain = [Tap(end, WIRE) for end in tunnel.ends], [Tap(lab.switch, name) for name in ("s1-21", "s2-21")]
    client.send(*(frames := every_sort_of_frame(1)))
    wait_for(lambda: sorted(server.frames(MARK)) == sorted(frames), "every sort of frame")
    assert all(len(wire.frames()) >= 2 * len(frames) and not wire.frames(MARK) for wire in wires)

    # Of a size that no probe has. One byte of it is changed on the wire, and the checksum is put right.
    alter = "udp dport 1194 udp length 700-800 counter @th,4000,8 set @th,4000,8 ^ 1 udp checksum set 0"
    tunnel.ends[1].run("nft", f"table ip t {{ chain c {{ type filter hook input priority 0; {alter}; }}; }}")
    client.send(benign(payload=(MARK + b"-altered").ljust(650)))
    flush(client, server)
    assert "counter packets 1 " in tunnel.ends[1].run("nft", "list ruleset")
    assert server.frames(b"-altered") == []

    os.kill(tunnel.processes[0].pid, signal.SIGSTOP)
    wait_for(lambda: "link s1:20-s2:20: no heartbeat" in (lab.daemon.chain()["cause"] or ""), "the tunnel to be missed")
    wait_for(lambda: client.send(benign()) or lab.daemon.chain()["dropped"]["closed"], "frames to be dropped")
    assert links(lab)["s1:21-s2:21"]["state"] == "admitted"
    assert [tap.frames(MARK) for tap in plain] == [[], []]
