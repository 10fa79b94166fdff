"""Pools, standbys, maintenance and long chains."""

import json
import signal
from itertools import permutations
from random import Random

import pytest
from scapy.layers.inet import UDP

from testbed.addresses import USERS
from testbed.traffic.floods import to_server
from testbed.traffic.judged import MARK, benign, reply
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for
from tests.lab.taps import connections, fragments, numbered_traffic

STRICT = "-p tcp ! --syn -m conntrack --ctstate NEW,INVALID -j DROP"


def start(lab, config):
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    lab.daemon.wait_tracking()


def shares(lab, function="ids"):
    return {each["name"]: each["share"] for each in lab.daemon.chain()["members"] if each["function"] == function}


def wait_for_shares(lab, **wanted):
    wait_for(lambda: shares(lab) == wanted, f"the shares {wanted}")
    lab.daemon.pin(lab.daemon.chain()["order"])  # Answers once the switch holds them.
    for near, far in permutations((Tap(lab.client), Tap(lab.server))):
        flush(near, far)


def holders(lab, names, make=lambda user: [benign(4, user=user), benign(6, user=user)], outbound=False):
    """The instances at which each user's frames show up."""
    near, far = (Tap(host) for host in (lab.client, lab.server)[:: -1 if outbound else 1])
    taps = {name: Tap(lab.instances[name], "inside" if outbound else "outside") for name in names}
    sent = [make(user) for user in range(len(USERS[4]))]
    for frames in sent:
        near.send(*frames)
        wait_for(lambda frames=frames: set(frames) <= set(far.frames(MARK)), "the frames", every_s=0.001)
    seen = {name: {frame[:12] + frame[16:] for frame in tap.frames(MARK)} for name, tap in taps.items()}
    return [{name for name in names for frame in frames if frame in seen[name]} for frames in sent]


def test_a_connection_keeps_its_instance_and_only_the_share_that_must_move_does(pickup_lab):
    lab, config = pickup_lab, pickup_lab.config()
    lab.add_instance(config, "ids", "ids2", weight=3)
    lab.add_instance(config, "ids", "spare", standby=True)
    lab.add_instance(config, "firewall", "fw2")
    start(lab, config)
    pool = ["ids1", "ids2", "spare"]
    usual = holders(lab, pool)
    assert [usual.count({name}) for name in pool] == [16, 48, 0]
    for number, order in enumerate((["ids", "firewall", "ddos"], ["firewall", "ids", "ddos"]), 1):
        lab.daemon.pin(order)
        assert holders(lab, pool, lambda user, number=number: fragments(number, MARK * 200, user)) == usual
        assert holders(lab, pool, lambda user: [reply(4, user), reply(6, user)], outbound=True) == usual

    with connections(lab) as use_all:
        lab.processes["ids1"].send_signal(signal.SIGSTOP)
        wait_for_shares(lab, ids1=0, ids2=0.75, spare=0.25)
        assert holders(lab, pool) == [{"spare"} if each == {"ids1"} else each for each in usual]
        assert lab.daemon.request("GET", "/readyz").status_code == 200
        use_all(beyond_window=True)

        lab.daemon.stop()
        lab.daemon.start(config)
        lab.daemon.wait_ready()
        assert lab.daemon.metric("rechain_switch_rule_changes_total") == 0
        lab.processes["ids1"].send_signal(signal.SIGCONT)
        wait_for_shares(lab, ids1=0.25, ids2=0.75, spare=0)
        assert holders(lab, pool) == usual

    lab.firewall.run("iptables", "-P", "FORWARD", "ACCEPT")
    wait_for(lambda: shares(lab, "firewall") == {"fw1": 0, "fw2": 1}, "the leaking firewall to lose its share")
    assert "fw1: its must_drop packet came through" in lab.daemon.chain()["decisions"][-1]["seen"]


def test_each_instance_is_drained_restarted_and_resumed_with_nothing_lost(pickup_lab):
    lab, config = pickup_lab, pickup_lab.config()
    lab.add_instance(config, "ids", "ids2")
    start(lab, config)
    with connections(lab) as use_all, numbered_traffic(lab):
        for name, other in permutations(("ids1", "ids2")):
            assert lab.daemon.command("drain", name).stdout == f"{name} is drained, and it is safe to stop it\n"
            assert "is the last instance" in lab.daemon.request("PUT", f"/api/v1/instances/{other}/drain").text
            if name == "ids1":
                lab.start_ids(name)
            else:
                lab.daemon.stop()
                start(lab, config)
            use_all(beyond_window=True)
            assert shares(lab) == {name: 0, other: 1}
            assert not json.loads(lab.daemon.command("resume", name, "--json").stdout)["drained"]
            wait_for(lambda: set(shares(lab).values()) == {0.5}, "it to take its share")
            use_all()
    assert "ERROR" not in lab.daemon.log


def test_live_traffic_is_not_moved_by_choice_onto_an_instance_that_would_break_it(lab):
    config = lab.config()
    lab.add_instance(config, "firewall", "fw2")
    lab.firewall.run("iptables", "-I", "FORWARD", *STRICT.split())
    start(lab, config)
    learned = {each["name"]: each["tracking"]["picks_up"] for each in lab.daemon.chain()["members"]}
    assert learned == {"ddos1": True, "fw1": False, "fw2": True, "ids1": lab.ids_kind == "snort"}

    refused = lab.daemon.request("PUT", "/api/v1/instances/fw2/drain")
    assert (refused.status_code, "fw1: it does not pick up connections" in refused.text) == (409, True)
    with connections(lab) as use_all:
        assert lab.daemon.call("PUT", "/api/v1/instances/fw1/drain")["safe_to_stop"]
        use_all()
        idle = lab.daemon.call("DELETE", "/api/v1/instances/fw1/drain")
        assert (idle["service"], "does not pick up" in idle["cause"]) == ("idle", True)
    assert lab.daemon.call("DELETE", "/api/v1/instances/fw1/drain?force=true")["share"] == 0.5


@pytest.mark.parametrize("pickup", [False, True])
def test_a_chain_of_eight_needs_members_that_ignore_the_vlan_id_and_then_loses_nothing(lab, pickup):
    config = lab.config()
    functions = config["chains"]["web"]["functions"]
    for name in "abcde"[: 5 if pickup else 2]:
        config["functions"][name] = {**config["functions"]["ddos"], "instances": {}}
        lab.add_instance(config, name, f"{name}1")
        functions.append(name)
    if not pickup:
        lab.daemon.start(config)
        wait_for(lambda: "tracks flows by VLAN id" in lab.daemon.log, "stock tracking to be refused")
        if lab.ids_kind == "suricata":  # It then passes the TCP probes, and still keeps one flow for each id.
            lab.daemon.stop()
            lab.start_ids("ids1", "--set", "stream.midstream=true", "--set", "stream.drop-invalid=no")
            lab.daemon.start(config)
            wait_for(lambda: lab.daemon.log.count("tracks flows by VLAN id") == 2, "it to be refused again")
        assert "push_vlan" not in lab.switch.ofctl("dump-flows")
        return
    lab.start_ids(pickup=True)
    start(lab, config)
    random = Random(8)
    with connections(lab) as use_all, numbered_traffic(lab, every_s=0.005):
        for _ in range(20):
            lab.daemon.pin(random.sample(functions, len(functions)))
            use_all()
    client, server = Tap(lab.client), Tap(lab.server)
    taps = [Tap(host, "outside") for host in lab.instances.values()]
    client.send(once := to_server(4, USERS[4][0], UDP(sport=40000, dport=443) / MARK))
    flush(client, server)
    assert [len(tap.frames(once[26:])) for tap in (*taps, server)] == [1] * 9
