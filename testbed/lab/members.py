"""Start the members, from the same files in configs/members that real hosts use."""

import shutil
import subprocess
from typing import Literal

from testbed import CONFIGS
from testbed.lab.host import Host, Word, run
from testbed.waiting import wait_for

FILES = CONFIGS / "members"
SURICATA_SOCKET = "suricata-command.socket"

IdsKind = Literal["snort", "suricata"]


def installed_ids() -> IdsKind:
    return "snort" if shutil.which("snort") else "suricata"


def snort_version() -> int:
    return 3 if "Snort++" in run("sh", "-c", "snort -V 2>&1") else 2


def start_firewall(host: Host) -> None:
    host.run("sh", FILES / "bridge.sh", "outside", "inside")
    host.run("sysctl", "-p", FILES / "iptables-sysctl.conf")
    for restore in ("iptables-restore", "ip6tables-restore"):
        host.run(restore, FILES / "iptables.rules")


def start_ddos_filter(host: Host) -> None:
    host.run("sh", FILES / "bridge.sh", "outside", "inside")
    host.run("nft", "-f", FILES / "ddos.nft")


def start_ids(host: Host, kind: IdsKind, *options: Word, pickup: bool = False) -> "subprocess.Popen[bytes]":
    """With `pickup` it runs the config for pools, bypass and long chains, and without it stock flow tracking."""
    host.run("sh", FILES / "ports.sh", "outside", "inside")
    rules, suffix = FILES / "ids.rules", "-pickup" if pickup else ""
    if kind == "suricata":
        socket = f"unix-command.filename={host.directory / SURICATA_SOCKET}"
        words: list[Word] = ["-c", FILES / f"suricata{suffix}.yaml", "-S", rules, "--af-packet", "--set", socket]
    elif snort_version() == 3:
        words = ["-Q", "-c", FILES / f"snort{suffix}.lua", "-R", rules, "-i", "outside:inside"]
    else:
        words = ["-Q", "-N", "-c", FILES / f"snort2{suffix}.conf", "-i", "outside:inside"]
    process = host.start(kind, kind, *words, "-l", host.directory, *options)

    def capturing() -> bool:
        host.check_running(kind, process)
        return len(host.run("cat", "/proc/net/packet").splitlines()) > 2

    wait_for(capturing, f"{kind} to open both ports", timeout_s=60)
    return process
