"""Networks that the lab did not build: existing interfaces, someone else's switches, Mininet."""

import json
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from testbed import CONFIGS, RECHAIN, LabError
from testbed.lab import members
from testbed.lab.host import Host
from testbed.lab.layout import Layout, Port
from testbed.lab.network import temporary_lab
from testbed.waiting import wait_for


def on(host, *words):
    """As a user would on that machine. Only the network is the host's, so a lab can be built there."""
    with host.entered():
        return subprocess.run([*RECHAIN, *map(str, words)], capture_output=True, text=True, cwd=host.directory)


@contextmanager
def standing(machine, description):
    (machine.directory / "testbed.yaml").write_text(yaml.safe_dump(description))
    up = on(machine, "lab", "up", "--testbed", "testbed.yaml")
    assert up.returncode == 0, up.stderr
    try:
        yield (
            lambda: on(machine, "lab", "exec", "client", "curl", "-sm5", "--noproxy", "*", "http://198.18.0.2/").stdout
        )
    finally:
        on(machine, "lab", "down")


def state(machine, *names):
    links = {each["ifname"]: each for each in json.loads(machine.run("ip", "-json", "link"))}
    return [(links[name]["mtu"], links[name]["address"], machine.run("ethtool", "-k", name)) for name in names]


@pytest.mark.alone
def test_named_interfaces_serve_as_ports_and_are_put_back_and_one_in_use_is_refused(lab):
    machine, box = Host(lab.ledger, "machine"), Host(lab.ledger, "box")
    machine.create()
    box.create()
    for name, side in (("nic0", "outside"), ("nic1", "inside")):
        machine.ip(f"link add {name} type veth peer name {side} netns {box.namespace}")
    machine.ip("link add nic2 type veth peer name nic3", "address add 198.18.9.1/24 dev nic0")
    members.start_firewall(box)
    description = {"ports": {"s1:3": "nic0", "s1:4": "nic1", "s1:1": "nic2"}, "hosts": {"client": "nic3"}}
    (machine.directory / "testbed.yaml").write_text(yaml.safe_dump(description))
    assert "nic0 has the address 198.18.9.1" in on(machine, "lab", "up", "--testbed", "testbed.yaml").stderr
    machine.ip("address flush dev nic0")
    before = state(machine, "nic0", "nic1", "nic2", "nic3")
    with standing(machine, description) as fetch:
        assert "served through" in fetch()
        assert "policy DROP 0 " not in box.run("iptables", "-vL", "FORWARD")
    assert state(machine, "nic0", "nic1", "nic2", "nic3") == before


@pytest.mark.alone
def test_an_external_testbed_is_driven_over_mutual_tls():
    with temporary_lab(Layout.shipped("paper.yaml")) as theirs:
        machine, config = theirs.switch, theirs.config()
        for number, name in ((1, "to-client"), (2, "to-server")):
            machine.ip(f"link add {name} type veth peer name edge{number}")
            machine.plug(Port("s1", number), f"edge{number}", 1500)
        config["chains"]["web"] |= {"outside": "s1:1", "inside": "s1:2"}
        (path := machine.directory / "theirs.yaml").write_text(yaml.safe_dump(config))
        advice = on(machine, "keys", path, "--share", "s1,s2,s3,s4").stdout
        config["openflow"] |= yaml.safe_load(next(line for line in advice.splitlines() if "tls:" in line))
        path.write_text(yaml.safe_dump(config))
        keys = machine.directory / "keys"
        machine.vsctl("set-ssl", keys / "switches/s1.key", keys / "switches/s1.crt", keys / "daemon.crt")
        machine.call("ssl:127.0.0.1:6653", *machine.targets)
        description = {
            "config": "theirs.yaml",
            "external": True,
            "hosts": {"client": "to-client", "server": "to-server"},
        }
        with standing(machine, description) as fetch:
            assert "served through" in fetch()
            assert (
                "requests were served" in on(machine, "lab", "flood", "http", "--seconds", 1, "--rate", 20_000).stdout
            )
        assert "needs a lab of its own" in on(machine, "bench", "pool", "--testbed", "testbed.yaml").stderr


def test_the_mininet_example_runs(lab):
    machine, example = lab.switch, CONFIGS / "mininet"
    machine.vsctl("del-br", "s1")
    machine.targets.clear()
    lab.daemon.start(yaml.safe_load((example / "rechain.yaml").read_bytes()) | {"api": {}})
    pipes = {"stdin": subprocess.PIPE}
    mininet = machine.start("mininet", f"HOME={machine.directory}", "/usr/bin/python3", example / "network.py", **pipes)
    try:
        lab.daemon.wait_ready()
        mininet.stdin.write(b"client ping -c 1 -w 10 server\nfw iptables -vL FORWARD\n")
    finally:
        mininet.communicate(b"exit\n", timeout=30)
        print(machine.log("mininet"))
    wait_for(lambda: " 1 received" in machine.log("mininet"), "the ping")
    assert mininet.returncode == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ports: {s1:3: eth1}", "name both ports of fw1"),
        ("ports: {s1:30: eth1}", "s1:30 is no edge or member port"),
        ("ports: {s1:1: eth1, s1:2: eth1}", "eth1 is named twice"),
        ("ports: {s1:1: eth1, s1:1: eth2}", "a key is given twice"),
        ("ports: {s1:1: --help}", "ports.s1:1"),
        ("hosts: {client: eth1}", "name one for s1:1 under ports"),
        ("# nothing yet", "the file is empty"),
        ("external: true", "external needs both hosts"),
        ("config: nowhere.yaml", "nowhere.yaml: cannot read it"),
    ],
)
def test_a_testbed_that_makes_no_sense_is_refused(tmp_path, text, cause):
    (tmp_path / "testbed.yaml").write_text(text)
    with pytest.raises(LabError, match=cause):
        Layout.read(tmp_path / "testbed.yaml")


def test_the_shipped_testbeds_read():
    assert [Layout.read(path).external for path in sorted(CONFIGS.glob("testbeds/*.yaml"))] == [True, False, False]
