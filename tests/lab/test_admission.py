import pytest

from testbed.traffic.judged import ATTACK, MARK, attacks, benign, repeating
from testbed.traffic.taps import Tap, flush
from testbed.waiting import wait_for

PROBE_MAC = bytes.fromhex("027263686e")
FILTER_TAGGED = "net.bridge.bridge-nf-filter-vlan-tagged"


def member(lab, function):
    return next(each for each in lab.daemon.chain()["members"] if each["function"] == function)


def wait_for_cause(lab, function, words):
    wait_for(lambda: words in (member(lab, function)["cause"] or ""), f"{function} to fail with {words!r}")
    assert member(lab, function)["state"] == "failed"
    assert words in lab.daemon.log
    assert lab.daemon.request("GET", "/readyz").status_code == 503


def wait_for_closed_chain(lab):
    client = Tap(lab.client)
    wait_for(lambda: client.send(benign()) or lab.daemon.chain()["dropped"]["closed"], "the chain to drop frames")


def test_a_firewall_that_ignores_tagged_frames_lets_no_attack_through_and_is_named(lab):
    lab.firewall.run("sysctl", f"{FILTER_TAGGED}=0")
    client, server, firewall, hostile = Tap(lab.client), Tap(lab.server), Tap(lab.firewall, "outside"), attacks()
    with repeating(lambda _: client.send(*hostile)):
        lab.daemon.start(lab.config())
        wait_for_cause(lab, "firewall", "bridge-nf-filter-vlan-tagged")
        wait_for(lambda: lab.daemon.chain()["dropped"]["closed"] > 3000, "the attack to go on")
        assert firewall.frames(MARK) == []
        lab.firewall.run("sysctl", f"{FILTER_TAGGED}=1")
        lab.daemon.wait_ready()
        flush(client, server)
    assert server.frames(ATTACK) == []
    assert server.frames(PROBE_MAC) == client.frames(PROBE_MAC) == []

    lab.firewall.run("sysctl", f"{FILTER_TAGGED}=0")
    wait_for_cause(lab, "firewall", "bridge-nf-filter-vlan-tagged")


def nft(rule):
    return "nft", f"table bridge t {{ chain c {{ type filter hook forward priority 0; {rule}; }}; }}"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("nft", "flush ruleset"), "tagged and untagged"),
        (("ip", "link", "set", "inside", "mtu", "1400"), "raise the MTU"),
        (("ip", "link", "set", "inside", "down"), "link on port s1:8 is down"),
        (nft("iifname inside drop"), "no outbound heartbeat"),
        (nft("vlan pcp 6 drop"), "with priority 6"),
        (nft("vlan id set 5"), "must forward frames and their tag unchanged"),
    ],
    ids=["no-rules", "mtu", "link", "one-way", "drops-label", "rewrites-label"],
)
def test_a_member_that_goes_wrong_closes_the_chain_and_the_cause_is_named(ready, command, cause):
    ready.ddos.run(*command)
    wait_for_cause(ready, "ddos", cause)
    wait_for_closed_chain(ready)


def test_crossed_cables_and_missing_ports_are_named(lab):
    config = lab.config()
    config["functions"]["firewall"]["instances"]["fw1"]["inside"] = "s1:8"
    config["functions"]["ddos"]["instances"]["ddos1"]["inside"] = "s1:4"
    config["functions"]["ids"]["instances"]["ids1"]["inside"] = "s1:eth9"
    lab.daemon.start(config)
    wait_for_cause(lab, "firewall", "s1:4, a port of ddos1")
    wait_for_cause(lab, "ids", "no port s1:eth9")


def test_a_probe_replayed_from_an_edge_fools_nobody(ready):
    client, server, firewall = Tap(ready.client), Tap(ready.server), Tap(ready.firewall, "outside")
    wait_for(lambda: len(firewall.frames(PROBE_MAC)) > 30, "probes to copy")
    copies = [frame for probe in firewall.frames(PROBE_MAC)[:30] for frame in (probe, probe[:12] + probe[16:])]
    client.send(*copies)
    wait_for(lambda: ready.daemon.chain()["dropped"]["forged_probe"] == len(copies), "the copies to be dropped")
    assert server.frames(PROBE_MAC) == []
    assert "ERROR" not in ready.daemon.log


def test_a_dead_ids_closes_the_chain_until_it_is_back(ready):
    ready.processes["ids1"].kill()
    wait_for_cause(ready, "ids", "heartbeat")
    wait_for_closed_chain(ready)
    ready.start_ids()
    ready.daemon.wait_ready()
    flush(Tap(ready.client), Tap(ready.server))
