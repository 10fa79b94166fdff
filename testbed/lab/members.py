"""Start the members, from the same files in configs/members that real hosts use."""

import shutil
import subprocess
from typing import Literal

from testbed import CONFIGS
from testbed.lab.host import Host, run
from testbed.waiting import wait_for

FILES = CONFIGS / "members"

IdsKind = Literal["snort", "suricata"]


def installed_ids() -> IdsKind:
    return "snort" if shutil.which("snort") else "suricata"


def start_firewall(host: Host) -> None:
    host.run("sh", FILES / "bridge.sh", "outside", "inside")
    host.run("sysctl", "-p", FILES / "iptables-sysctl.conf")
    for restore in ("iptables-restore", "ip6tables-restore"):
        host.run(restore, FILES / "iptables.rules")


def start_ddos_filter(host: Host) -> None:
    host.run("sh", FILES / "bridge.sh", "outside", "inside")
    host.run("nft", "-f", FILES / "ddos.nft")


def start_ids(host: Host, kind: IdsKind) -> "subprocess.Popen[bytes]":
    host.run("sh", FILES / "ports.sh", "outside", "inside")
    rules, logs = FILES / "ids.rules", ("-l", host.directory)
    if kind == "suricata":
        process = host.start(kind, kind, "-c", FILES / "suricata.yaml", "-S", rules, "--af-packet", *logs)
    elif "Snort++" in run("sh", "-c", "snort -V 2>&1"):
        process = host.start(kind, kind, "-Q", "-c", FILES / "snort.lua", "-R", rules, "-i", "outside:inside", *logs)
    else:
        process = host.start(kind, kind, "-Q", "-N", "-c", FILES / "snort2.conf", "-i", "outside:inside", *logs)

    def capturing() -> bool:
        host.check_running(kind, process)
        return len(host.run("cat", "/proc/net/packet").splitlines()) > 2

    wait_for(capturing, f"{kind} to open both ports", timeout_s=60)
    return process
