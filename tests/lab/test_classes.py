"""Signatures, splitting and shedding. How much and how fast are for the benchmarks; these show that each happens."""

import socket

from testbed.addresses import ATTACKERS
from testbed.lab.network import Capacities
from testbed.scenario import Phase, play
from testbed.traffic.floods import FLOODS, datagrams, disguised, mixed
from testbed.waiting import wait_for
from tests.lab.taps import Tap

MEMBER_PPS = 12_000
CALM = Phase("calm", 2)
THREE = mixed((FLOODS[name].frames(5) for name in ("http", "ids", "reflection")), 5)


def start(lab, top=None, **chain):
    config = lab.config() | (top or {})
    config["chains"]["web"] |= chain
    lab.limit(Capacities(MEMBER_PPS, MEMBER_PPS, 0.15))
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    lab.daemon.wait_sampling()


def attack(lab, *phases):
    """The recording, and the chain as it was half a second before the end."""
    recording = play(lab, [CALM, *phases], lambda _: None)
    return recording, min(recording.samples, key=lambda sample: abs(sample[0] - recording.duration_s + 0.5))[1]


def test_three_floods_beyond_every_function_are_shed_and_then_released_without_a_trace(lab):
    start(lab)
    calm_table, server = sorted(lab.switch.ofctl("dump-flows", "--no-stats").splitlines()), Tap(lab.server)
    recording, chain = attack(lab, Phase("three", 4, THREE, 90_000))
    assert recording.served(4, 6) >= 0.9
    forged = [frame for frame in server.frames() if frame[26:28] == b"\xc6\x13" or frame[26:28] == b"\x0b\xad"]
    assert forged == [], "no packet from 198.19.0.0/16 or 2001:db8:bad::/48 may arrive"
    shed = {(each["name"][:4], each["order"][0]) for each in chain["classes"] if each["limit_pps"]}
    assert shed >= {(version, name) for version in ("ipv4", "ipv6") for name in ("ddos", "firewall")}
    assert all(each["seen"] and each["change"] for each in chain["decisions"])
    assert "changed by someone else" not in lab.daemon.log

    wait_for(lambda: "meter=" not in lab.switch.ofctl("dump-meters"), "the meters to go")
    wait_for(
        lambda: sorted(lab.switch.ofctl("dump-flows", "--no-stats").splitlines()) == calm_table, "the classes to lapse"
    )


def test_floods_that_no_header_tells_from_users_are_split_and_never_shed(lab):
    lab.ddos.run("nft", "flush", "chain", "bridge", "ddos", "syn")
    start(lab)
    lab.limit(Capacities(MEMBER_PPS, MEMBER_PPS, 0.1))
    floods = mixed((disguised(name, 1) for name in ("ddos", "firewall", "ids")), 1)
    recording, _ = attack(lab, Phase("disguised", 5, floods, 24_000), Phase("one", 2, disguised("ddos", 2), 40_000))
    classes = [each for _, chain in recording.samples for each in chain["classes"]]
    assert any(len({part["order"][0] for part in each["split"]}) > 1 for each in classes)
    assert not any(each["limit_pps"] for each in classes)
    assert any("users share its headers" in each["cause"] for each in classes)


def test_a_surge_of_users_is_not_shed_even_beside_a_flood_that_is(lab):
    start(lab)
    _, chain = attack(lab, Phase("surge", 2, datagrams(1), 30_000))
    assert chain["decisions"] == []
    _, chain = attack(lab, Phase("both", 4, mixed([datagrams(1), FLOODS["http"].frames(1)], 1), 60_000))
    assert {each["name"].split()[1] for each in chain["classes"] if each["limit_pps"]} == {"tcp"}


def test_a_flood_that_rotates_its_port_gets_one_wider_class(lab):
    start(lab)
    phases = [Phase("rotating", 0.7, FLOODS["ids"].frames(seed, [4]), 60_000) for seed in range(7)]
    recording, chain = attack(lab, *phases)
    assert any("port" not in each["name"] and each["limit_pps"] for each in chain["classes"])
    assert recording.served(recording.duration_s - 1.4, recording.duration_s) >= 0.9


def test_shedding_goes_on_when_samples_stop_in_mid_attack(lab):
    start(lab)
    phases = [CALM, *[Phase(title, 2, FLOODS["http"].frames(1), 60_000) for title in ("seen", "blind", "blind")]]
    recording = play(lab, phases, on_phase=lambda phase: phase.title == "blind" and lab.switch.sample(None))
    assert recording.served(7.2, 8) >= 0.9
    wait_for(lambda: "meter=" not in lab.switch.ofctl("dump-meters"), "the meters to go with the flood")


def test_the_allowlist_the_budget_and_a_pin_are_honoured(lab):
    start(lab, {"allowlist": [str(ATTACKERS[6])]}, max_classes=2)
    _, chain = attack(lab, Phase("three", 3, THREE, 90_000))
    assert [each["name"][:4] for each in chain["classes"]] == ["ipv4", "ipv4"]
    assert lab.daemon.pin(chain["order"])["classes"] == []
    assert "meter" not in lab.switch.ofctl("dump-flows")


def test_a_strangers_or_a_broken_datagram_costs_a_counter(ready):
    for source, counter in (("127.0.0.9", "refused"), ("127.0.0.1", "malformed")):
        name = f"rechain_sflow_{counter}_datagrams_total"
        wanted = ready.daemon.metric(name) + 50
        with ready.switch.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.bind((source, 0))
            for size in range(50):
                sender.sendto(b"\x00\x00\x00\x05\x00\x00\x00\x01" + b"\xff" * size, ("127.0.0.1", 6343))
        wait_for(lambda name=name, wanted=wanted: ready.daemon.metric(name) == wanted, "the datagrams to be counted")
    assert ready.daemon.chain()["ready"]
