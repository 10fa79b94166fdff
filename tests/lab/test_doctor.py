import json
import subprocess

from testbed.lab.agents import Agents
from testbed.lab.daemon import RECHAIN
from testbed.lab.members import FILES
from testbed.waiting import wait_for


def findings(done):
    assert done.returncode == 1, done.stderr
    return [f"{each['subject']}: {each['problem']} -> {each['mend']}" for each in json.loads(done.stdout)["findings"]]


def missing(found, *wanted):
    return [words for words in wanted if not any(all(each in line for each in words) for line in found)]


def on_host(host):
    command = host.command(*RECHAIN, "doctor", "--ports", "outside", "inside", "--json")
    return findings(subprocess.run(command, capture_output=True, text=True))


def test_the_shipped_set_up_is_sound_and_an_agent_brings_its_hosts_faults(lab):
    config = lab.config()
    agents = Agents(lab, config)
    lab.daemon.start(config)
    agents.start("ddos1", "fw1", "ids1")
    lab.daemon.wait_ready()
    lab.daemon.wait_sampling()
    sound = lab.daemon.command("doctor", lab.daemon.config_path)
    assert (sound.returncode, sound.stdout) == (0, "nothing wrong was found\n")

    lab.ddos.ip("link set outside type bridge_slave learning on")
    agents.start("ddos1", alert_fast="nowhere.log")
    found = findings(lab.daemon.command("doctor", lab.daemon.config_path, "--json"))
    assert missing(found, ("ddos1: MAC learning", "learning off"), ("ddos1", "nowhere.log")) == []


def test_each_fault_of_the_switch_and_each_that_probes_show_is_named_with_its_remedy(lab):
    config = lab.config()
    config["functions"]["ddos"]["on_failure"] = "bypass"
    lab.ddos.run("nft", "insert rule bridge ddos forward tcp flags & syn == 0 tcp sequence > 1000000 drop")
    lab.firewall.run("ip6tables", "-P", "FORWARD", "ACCEPT")
    lab.switch.sample(None)
    lab.daemon.start(config)
    lab.daemon.wait_ready()
    lab.daemon.wait_tracking()
    lab.switch.vsctl("del-fail-mode", "s1", "--", "set", "interface", "ids-in", "mtu_request=1500")
    lab.switch.run("ethtool", "-K", "ddos-in", "gro", "on")
    lab.processes["ids1"].kill()
    wait_for(lambda: not lab.daemon.chain()["ready"], "the IDS to be missed")
    found = findings(lab.daemon.command("doctor", lab.daemon.config_path, "--json"))
    wanted = [
        ("s1: its fail mode", "set-fail-mode s1 secure"),
        ("s1: it sends no sFlow", "create sflow"),
        ("s1: ids-in has MTU 1500", "mtu_request=1504"),
        ("s1: ddos-in has offloads", "gro off"),
        ("ddos1: its flow tracking", "mid-stream"),
        ("fw1: its must_drop packet comes through as IPv6",),
        ("ids1: no inbound or outbound heartbeat", "is running"),
    ]
    assert missing(found, *wanted) == []


def test_each_fault_of_a_host_is_named_with_its_remedy_with_no_daemon(lab):
    lab.firewall.run("sysctl", "net.bridge.bridge-nf-filter-vlan-tagged=0")
    lab.firewall.run("iptables", "-I", "FORWARD", "-p", "udp", "--dport", "69", "-j", "DROP")
    lab.firewall.run("iptables", "-I", "FORWARD", "-s", "198.19.9.0/24", "-j", "DROP")
    lab.firewall.run("ethtool", "-K", "inside", "gro", "on")
    lab.firewall.ip("link set outside mtu 1500")
    wanted = [("filter-vlan-tagged=1",), ("1 of the IPv4 rules", "--dport 69"), ("gro off",), ("outside mtu 1504",)]
    assert missing(on_host(lab.firewall), *wanted) == []

    lab.ddos.run("nft", "add rule bridge ddos forward ip protocol udp udp dport 69 drop")
    lab.ddos.run("nft", "add rule bridge ddos forward ether type ip6 udp dport 70 counter")
    lab.ddos.run("nft", "add rule bridge ddos forward ip saddr 198.19.9.1-198.19.9.7 drop")
    lab.ddos.run("iptables-restore", stdin="*filter\n:ssh -\n-A INPUT -j ssh\n-A ssh -p tcp -j DROP\nCOMMIT\n")
    found = on_host(lab.ddos)
    assert (len(found), missing(found, ("no IPv6 twin",), ("meta protocol",))) == (2, [])

    shipped = FILES / ("suricata.yaml" if lab.ids_kind == "suricata" else "snort.lua")
    (lab.ids.directory / shipped.name).write_text(shipped.read_text().replace("1522", "1514"))
    lab.start_ids("ids1", *(("-c", shipped.name) if lab.ids_kind == "suricata" else ("-s", 1514)))
    lab.ids.run("sh", FILES / "bridge.sh", "outside", "inside")
    assert missing(on_host(lab.ids), ("beside the IDS", "nomaster"), ("snaplen of 1514", "1522")) == []
    if lab.ids_kind == "suricata":
        with (lab.ids.directory / shipped.name).open("a") as config:
            config.write("stream:\n  midstream: true\n")
        assert missing(on_host(lab.ids), ("cannot parse", "error-policy: ignore")) == []
