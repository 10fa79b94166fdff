"""Examine the member host that this runs on."""

import json
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from chains.labels import TAG_BYTES
from orchestrator.agent.host import ids_processes
from orchestrator.agent.source import output_of
from orchestrator.doctor.netfilter import examine_netfilter, sysctl
from orchestrator.doctor.ports import examine_mtu, examine_offloads
from orchestrator.errors import RechainError
from orchestrator.report import Advice

_ETHERNET_BYTES = 14
_SNAPLEN = re.compile(
    r"^(?:(?!#|--).)*?\b(?:snaplen|default-packet-size)\s*[=:]\s*(\d+)\b(?! ?[km]i?b)", re.MULTILINE | re.IGNORECASE
)
_SNORT_SNAPLEN = "1518"


def examine_host(ports: Sequence[str], mtu: int) -> Iterator[Advice]:
    """Each part goes ahead even if another cannot be examined."""
    parts: list[Callable[[], Iterator[Advice]]] = [
        lambda: _links(ports, mtu),
        lambda: (advice for link in _find(ports) for advice in examine_offloads(link["ifname"])),
        lambda: examine_netfilter() if any(map(_in_bridge, _find(ports))) else iter(()),
        lambda: _ids_configs(mtu),
    ]
    for part in parts:
        try:
            yield from part()
        except (RechainError, OSError, ValueError, KeyError) as error:
            yield Advice(
                problem=f"a part of this host was not examined: {error}",
                mend="run as root, with ip and ethtool installed",
            )


def _find(names: Sequence[str]) -> list[Any]:
    present = [name for name in names if name in psutil.net_if_stats()]
    listings = (output_of("ip", "-json", "-details", "link", "show", "dev", name) for name in present)
    return [json.loads(each, strict=False)[0] for each in listings]


def _in_bridge(link: Any) -> bool:
    return bool(link.get("linkinfo", {}).get("info_slave_kind") == "bridge")


def _links(ports: Sequence[str], mtu: int) -> Iterator[Advice]:
    links = _find(ports)
    for port in (each for each in ports if each not in [link["ifname"] for link in links]):
        yield Advice(problem=f"this host has no interface {port}", mend="name the member's two ports")
    for link in links:
        port = link["ifname"]
        if "UP" not in link["flags"]:
            yield Advice(problem=f"{port} is down", mend=f"ip link set dev {port} up")
        elif "LOWER_UP" not in link["flags"]:
            yield Advice(problem=f"{port} has no carrier", mend="check its cable and the switch's port")
        yield from examine_mtu(port, link["mtu"], mtu, f"ip link set dev {port} mtu ")
        if _in_bridge(link) and link["linkinfo"]["info_slave_data"]["learning"]:
            yield Advice(
                problem=f"MAC learning is on for {port}, so the bridge discards frames when the order changes",
                mend=f"ip link set dev {port} type bridge_slave learning off",
            )
    if len(links) < len(ports):
        return
    bridged = all(map(_in_bridge, links)) and links[0]["master"] == links[1]["master"]
    captured = {line.split()[4] for line in Path("/proc/net/packet").read_text().splitlines()[1:]}
    inline = any(ids_processes()) and all(str(link["ifindex"]) in captured for link in links)
    if bridged and not psutil.net_if_stats()[bridge := links[0]["master"]].flags.startswith("up"):
        yield Advice(problem=f"the bridge {bridge} is down", mend=f"ip link set dev {bridge} up")
    if not bridged and any(map(_in_bridge, links)):
        yield Advice(
            problem=f"{' and '.join(ports)} are not in one bridge", mend="put both in it, or on an IDS host neither"
        )
    if inline and bridged:
        yield Advice(
            problem=f"the kernel bridges {' and '.join(ports)} beside the IDS, so frames get through uninspected",
            mend="; ".join(f"ip link set dev {port} nomaster" for port in ports),
        )
    for port in ports if inline else ():
        for family, number in (("ipv4", socket.AF_INET), ("ipv6", socket.AF_INET6)):
            addressed = any(each.family == number for each in psutil.net_if_addrs().get(port, ()))
            if addressed and sysctl(f"net/{family}/conf/{port}/forwarding") == "1":
                yield Advice(
                    problem=f"the kernel routes {family} from {port} beside the IDS",
                    mend=f"ip address flush dev {port}; sysctl net/{family}/conf/{port}/forwarding=0",
                )


def _ids_configs(mtu: int) -> Iterator[Advice]:
    """From the command line, or the config file that it names. Files that one includes are left to the probes."""
    needed = mtu + _ETHERNET_BYTES + TAG_BYTES
    for process in ids_processes():
        with suppress(psutil.Error, OSError):
            words, is_snort = process.cmdline(), "snort" in process.name().lower()
            given = dict(pairwise(words))
            text = Path(process.cwd(), given["-c"]).read_text(errors="replace") if "-c" in given else ""
            stated = [given.get(each, "") for each in ("-s", "--snaplen", "-P") if is_snort] + _SNAPLEN.findall(text)
            stated += [_SNORT_SNAPLEN] if is_snort and text and not re.search("include|dofile", text) else []
            snaplen = next((int(each) for each in stated if each.isdigit()), None)
            if snaplen is not None and snaplen < needed:
                yield Advice(
                    problem=f"{process.name()} has a snaplen of {snaplen}, less than a full frame and its tag",
                    mend=f"raise {'snaplen' if is_snort else 'default-packet-size'} to {needed + TAG_BYTES}",
                )
            if re.search(r"^\s*midstream: *(true|yes)", text, re.MULTILINE) and "error-policy" not in text:
                yield Advice(
                    problem="Suricata picks connections up mid-stream, and may then drop those that it cannot parse",
                    mend="set app-layer.error-policy: ignore",
                )
