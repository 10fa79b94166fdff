"""Jumbo frames through the chain, and `rechain tune` with very short trials."""

import json
from pathlib import Path

import pytest
from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop, fragment6

from testbed import LabError, tune
from testbed.addresses import SERVER, USERS
from testbed.lab.layout import Layout
from testbed.traffic.judged import ATTACK, ETHER, MARK, benign
from testbed.traffic.taps import Tap, flush
from testbed.tune import sweeps
from tests.lab.test_steering import ORDERS


def jumbo():
    config = Layout.shipped().config
    config["chains"]["web"]["mtu"] = 9000
    return config


def awkward(number, payload, src_port=40000, dst_port=40001):
    """With the payload at the very end: of a jumbo frame, behind extension headers, and of a fragmented datagram."""
    ip = IPv6(src=USERS[6][number], dst=SERVER[6])
    udp = [UDP(sport=src_port + each * (src_port > 2000), dport=dst_port) for each in range(3)]
    extended = ip / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt()
    pieces = fragment6(extended / IPv6ExtHdrFragment(id=src_port + dst_port) / udp[2] / payload.rjust(12_000), 9000)
    return [bytes(ETHER / each) for each in (ip / udp[0] / payload.rjust(8952), extended / udp[1] / payload, *pieces)]


@pytest.mark.parametrize("laid_out", [jumbo()], indirect=True, ids=[""])
def test_jumbo_frames_extension_headers_and_fragments_cross_in_every_order_and_are_inspected(laid_out):
    lab = laid_out
    lab.daemon.start(lab.config())
    lab.daemon.wait_ready()
    for number, order in enumerate(ORDERS):
        lab.daemon.pin(order)
        client, server = Tap(lab.client), Tap(lab.server)
        wanted = [*awkward(number, MARK), benign(4, MARK.rjust(8972))]
        # For the IDS, the DDoS filter and the firewall. A datagram is harmless while one fragment is missing.
        hostile = [
            awkward(number, b"${jndi:" + ATTACK, 41000),
            awkward(number, ATTACK, 1900),
            awkward(number, ATTACK, dst_port=69),
        ]
        client.send(*wanted, *(frame for each in hostile for frame in each))
        flush(client, server)
        arrived = set(server.frames())
        assert arrived >= set(wanted)
        assert [[each[0] in arrived, each[1] in arrived, arrived >= set(each[2:])] for each in hostile] == [
            [False] * 3
        ] * 3


@pytest.mark.alone
def test_tuning_tells_buffer_from_capacity_and_writes_a_config(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tune, "QUICK", sweeps.Effort(0.02, 0.1, 1))
    for name, few in (("PACKET_BYTES", (2100,)), ("MTUS", ()), ("BUFFERS_MB", (8, 64)), ("VERSIONS", (6,))):
        monkeypatch.setattr(sweeps, name, few)
    tune.run_tune([], tmp_path, 3000, 10, quick=True, as_json=True)
    result = json.loads(capsys.readouterr().out)
    (small,), (large,) = result["sweeps"]["buffer"].values()
    assert large["buffer_packets"] == pytest.approx(8 * small["buffer_packets"], rel=0.3)
    assert (result["recommended"]["mtu"], result["recommended"]["buffer_mb"]) == (3000, 64)
    assert "3022" in Path(result["config"]).read_text()
    assert (tmp_path / "tune.png").exists()
    with pytest.raises(LabError, match="exists; remove it"):
        tune.run_tune([], tmp_path, 3000, 10, quick=True, as_json=True)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (b"# none\n", "there is no rule"),
        ("alert (".encode("utf-16"), "not UTF-8"),
        (b"alert udp any (oops)\n", "oops|Parse error"),
    ],
)
def test_rules_that_cannot_be_used_are_refused(tmp_path, rules, cause):
    (tmp_path / "my.rules").write_bytes(rules)
    with pytest.raises(LabError, match=cause):
        tune.run_tune([tmp_path / "my.rules"], tmp_path, 1500, 1, quick=True, as_json=False)
