"""Start the members, from the same files in configs/members that real hosts use."""

import shutil
import subprocess
from pathlib import Path
from typing import Literal

from testbed import CONFIGS
from testbed.lab.host import Host, Word, run
from testbed.waiting import wait_for

FILES = CONFIGS / "members"
SURICATA_SOCKET = "suricata-command.socket"
ALERT_LOGS = {"suricata": "fast.log", "snort": "alert_fast.txt"}

# Beyond the MTU: Ethernet's header and two tags.
SNAP_BYTES = 22

BALLAST_RULES = 300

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


def shipped_config(kind: IdsKind, *, pickup: bool = False) -> Path:
    """With `pickup` the one for pools, bypass and long chains, and without it the one with stock flow tracking."""
    stem, suffix = (
        ("suricata", "yaml") if kind == "suricata" else ("snort", "lua") if snort_version() == 3 else ("snort2", "conf")
    )
    return FILES / f"{stem}{'-pickup' * pickup}.{suffix}"


def with_ballast(directory: Path) -> Path:
    """The shipped rules, and more that match nothing. With so few, an IDS spends more on waking than on a packet."""
    rule = 'alert ip any any -> any any (msg:"ballast"; pcre:"/ballast-{0}-[0-9]+/"; sid:{0}; rev:1;)\n'
    ballast = "".join(rule.format(9_100_000 + number) for number in range(BALLAST_RULES))
    (path := directory / "ballast.rules").write_text((FILES / "ids.rules").read_text() + ballast)
    return path


def snaplen_options(kind: IdsKind, mtu: int) -> tuple[Word, ...]:
    if kind == "suricata":
        return "--set", f"default-packet-size={mtu + SNAP_BYTES}"
    return "--snaplen", mtu + SNAP_BYTES


def start_ids(host: Host, kind: IdsKind, *options: Word, config: Path, rules: Path) -> "subprocess.Popen[bytes]":
    """Snort 2.9 takes the ids.rules that is beside its config."""
    host.run("sh", FILES / "ports.sh", "outside", "inside")
    if kind == "suricata":
        socket = f"unix-command.filename={host.directory / SURICATA_SOCKET}"
        words: list[Word] = ["-c", config, "-S", rules, "--af-packet", "--set", socket]
    elif snort_version() == 3:
        words = ["-Q", "-c", config, "-R", rules, "-i", "outside:inside"]
    else:
        words = ["-Q", "-N", "-c", config, "-i", "outside:inside"]
    process = host.start(kind, kind, *words, "-l", host.directory, *options)

    def capturing() -> bool:
        host.check_running(kind, process)
        return len(host.run("cat", "/proc/net/packet").splitlines()) > 2

    wait_for(capturing, f"{kind} to open both ports", timeout_s=300)
    return process
