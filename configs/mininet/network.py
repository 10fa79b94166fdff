"""A Mininet network for rechain.yaml beside this file: two switches, a DDoS filter, a firewall, a client and a server.

Run it with the Python that has Mininet, while `rechain run rechain.yaml` runs in another terminal.
"""

from functools import partial
from pathlib import Path

from mininet.cli import CLI
from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import OVSSwitch, RemoteController

MEMBERS = Path(__file__).resolve().parent.parent / "members"


def build():
    # The userspace datapath needs no kernel module. With `secure`, a switch forwards only what rechain asks.
    switch = partial(OVSSwitch, datapath="user", protocols="OpenFlow13", failMode="secure")
    net = Mininet(switch=switch, controller=None)
    net.addController(RemoteController("rechain", ip="127.0.0.1", port=6653))
    s1, s2 = net.addSwitch("s1"), net.addSwitch("s2")
    client, server = net.addHost("client", ip="198.18.0.1/24"), net.addHost("server", ip="198.18.0.2/24")
    ddos, firewall = net.addHost("ddos", ip=None), net.addHost("fw", ip=None)
    for near, host, member in ((s1, client, ddos), (s2, server, firewall)):
        net.addLink(near, host)
        for side in ("outside", "inside"):
            net.addLink(near, member, intfName2=side)
    net.addLink(s1, s2)
    net.start()

    for each in (s1, s2):
        each.cmd("sh", MEMBERS / "ports.sh", *(name for name in each.intfNames() if name != "lo"))
    for host in (client, server):  # A userspace switch does not finish checksums or cut segments.
        host.cmd("ethtool", "-K", host.defaultIntf(), "tx off tso off gso off")
    for member in (ddos, firewall):
        member.cmd("sh", MEMBERS / "bridge.sh", "outside", "inside")
    ddos.cmd("nft", "-f", MEMBERS / "ddos.nft")
    firewall.cmd("sysctl", "-p", MEMBERS / "iptables-sysctl.conf")
    for restore in ("iptables-restore", "ip6tables-restore"):
        firewall.cmd(restore, MEMBERS / "iptables.rules")
    return net


if __name__ == "__main__":
    setLogLevel("info")
    network = build()
    try:
        CLI(network)
    finally:
        network.stop()
