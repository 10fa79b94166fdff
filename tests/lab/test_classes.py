"""Signatures, splitting and shedding. How much and how fast are for the benchmarks; these show that each happens."""

import socket
import time

import pytest

from chains.shedder import RELEASE_S
from testbed.addresses import ATTACKERS
from testbed.lab.network import Capacities
from testbed.scenario import Phase, play
from testbed.traffic.floods import FLOODS, datagrams, disguised, mixed
from testbed.traffic.taps import Tap
from testbed.waiting import wait_for
from tests.lab.floods import CALM, flood_until, shed

pytestmark = pytest.mark.alone

MEMBER_PPS = 12_000
THREE = mixed((FLOODS[name].frames(5) for name in ("http", "ids", "reflection")), 5)


def start(lab, top=None, **chain):
    config = lab.config() | (top or {})
    config["chains"]["web"] |= chain
    lab.limit(Capacities(MEMBER_PPS, MEMBER_PPS, 0.15))
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    lab.daemon.wait_sampling()


def test_three_floods_beyond_every_function_are_shed_and_then_released_without_a_trace(lab):
    start(lab)
    calm_table, server = sorted(lab.switch.ofctl("dump-flows", "--no-stats").splitlines()), Tap(lab.server)
    wanted = {(version, name) for version in ("ipv4", "ipv6") for name in ("ddos", "firewall")}
    chain = flood_until(
        lab, THREE, 90_000, lambda chain: {(each["name"][:4], each["order"][0]) for each in shed(chain)} >= wanted
    )
    forged = [frame for frame in server.frames() if frame[26:28] == b"\xc6\x13" or frame[26:28] == b"\x0b\xad"]
    assert forged == [], "no packet from 198.19.0.0/16 or 2001:db8:bad::/48 may arrive"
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
    seen = []

    def noting(condition):
        return lambda chain: seen.extend(chain["classes"]) or any(map(condition, chain["classes"]))

    flood_until(
        lab, floods, 24_000, noting(lambda each: len({part["order"][0] for part in each["split"]}) > 1), served=0
    )
    spared = noting(lambda each: "users share its headers" in each["cause"])
    flood_until(
        lab, disguised("ddos", 2), 40_000, spared, served=0, before=[Phase("one", 1, disguised("ddos", 2), 40_000)]
    )
    assert not any(each["limit_pps"] for each in seen)


def test_a_surge_of_users_is_not_shed_even_beside_a_flood_that_is(lab):
    start(lab)
    play(lab, [CALM, Phase("surge", 1.5, datagrams(1), 30_000)])
    assert lab.daemon.chain()["decisions"] == []
    both = mixed([datagrams(1), FLOODS["http"].frames(1)], 1)
    flood_until(lab, both, 60_000, shed, served=0, before=[Phase("both", 2, both, 60_000)])
    changes = [each["change"] for each in lab.daemon.chain()["decisions"] if each["cause"] == "shed"]
    assert {change.split()[1] for change in changes} == {"tcp"}


def test_a_flood_that_rotates_its_port_gets_one_wider_class(lab):
    start(lab)
    phases = [Phase("rotating", 0.7, FLOODS["ids"].frames(seed, [4]), 60_000) for seed in range(20)]
    recording = play(
        lab, [CALM, *phases], lambda so_far: any("port" not in each["name"] for each in shed(so_far.samples[-1][1]))
    )
    assert recording.stopped_early
    flood_until(lab, FLOODS["ids"].frames(99, [4]), 60_000, lambda chain: len(shed(chain)) == 1, before=())


def test_shedding_goes_on_when_samples_stop_in_mid_attack(lab):
    start(lab)
    frames, blind = FLOODS["http"].frames(1), []

    def outlasts_samples(chain):
        if shed(chain) and not blind:
            lab.switch.sample(None)
        if shed(chain) or blind:
            blind.append(time.monotonic())
        return blind and blind[-1] - blind[0] > RELEASE_S + 0.5 and shed(chain)

    flood_until(lab, frames, 60_000, outlasts_samples)
    wait_for(lambda: "meter=" not in lab.switch.ofctl("dump-meters"), "the meters to go with the flood")


def test_the_allowlist_the_budget_and_a_pin_are_honoured(lab):
    start(lab, {"allowlist": [str(ATTACKERS[6])]}, max_classes=2)
    before = CALM, Phase("three", 1.5, THREE, 90_000)
    chain = flood_until(lab, THREE, 90_000, lambda chain: len(chain["classes"]) >= 2, served=0, before=before)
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
