"""Find out, before anything is made, whether this machine can run the lab, and say what to do if it cannot."""

import os
import shutil
import subprocess
from collections.abc import Sequence

from testbed import LabError

_PROGRAMS = (
    "ip", "tc", "ethtool", "sysctl", "unshare", "nsenter", "nginx", "nft", "iptables-restore", "ip6tables-restore",
    "ovsdb-tool", "ovsdb-server", "ovs-vswitchd", "ovs-vsctl", "ovs-ofctl",
)  # fmt: skip

# Each is tried in a namespace that ends with the command.
_KERNEL_FEATURES = {
    "veth": "ip link add one type veth peer name two",
    "bridge": "ip link add one type bridge",
    "tun": "ip tuntap add one mode tap",
    "sch_tbf": "tc qdisc add dev lo root tbf rate 1mbit burst 10k limit 10k",
    "nf_tables": "nft add table bridge a",
    "br_netfilter": "test -e /proc/sys/net/bridge/bridge-nf-filter-vlan-tagged",
    "ipv6": "test -e /proc/sys/net/ipv6",
}


def require_root() -> None:
    if os.geteuid() != 0:
        raise LabError("the lab makes network namespaces, which needs root; run the same command with sudo")
    # `su` and some sudo settings leave these out.
    path = os.environ.get("PATH", "").split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*path, "/usr/sbin", "/sbin"]))


def require_machine(also: Sequence[str] = ()) -> None:
    require_root()
    missing = [program for program in (*_PROGRAMS, *also) if not shutil.which(program)]
    if not shutil.which("snort") and not shutil.which("suricata"):
        missing.append("suricata (or snort)")
    if missing:
        raise LabError(f"the lab needs {', '.join(missing)}; on Debian or Ubuntu, `rechain lab setup` installs them")
    if not _works("true"):
        raise LabError("this root cannot make network namespaces; use a virtual machine or a privileged container")
    for module, trial in _KERNEL_FEATURES.items():
        if not _works(trial) and not (_works(f"modprobe {module}") and _works(trial)):
            raise LabError(
                f"the lab needs the kernel module {module}, and `modprobe {module}` did not provide it; "
                "install your kernel's extra modules (on Ubuntu, linux-modules-extra-$(uname -r))"
            )


def _works(command: str) -> bool:
    return subprocess.run(["unshare", "--net", *command.split()], capture_output=True, check=False).returncode == 0
