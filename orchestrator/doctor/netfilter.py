"""Examine the rules of a host that filters on a bridge."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from chains.headers import PROTOCOLS
from orchestrator.agent import iptables, nftables
from orchestrator.agent.netfilter import EVERYWHERE
from orchestrator.report import Advice

_ONLY_IPV4 = re.compile(r"(?:^| )(?:-[sdf]|-p icmp|--match-set|--(?:src|dst)-range|-m ttl)(?: |$)")


def sysctl(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", name).read_text().strip()
    return None


def examine_netfilter() -> Iterator[Advice]:
    has_iptables = bool(shutil.which("iptables-save"))
    saved = list(iptables.saved_rules()) if has_iptables else []
    listed = (
        [each for each in nftables.listed_rules(beside_iptables=has_iptables) if each.drops]
        if shutil.which("nft")
        else []
    )
    if any(each.drops for each in saved) or any(each.family in ("ip", "ip6", "inet") for each in listed):
        yield from _bridge_netfilter()
    yield from _iptables_twins(saved)
    yield from _nftables_twins(listed)


def _bridge_netfilter() -> Iterator[Advice]:
    if sysctl("net/bridge/bridge-nf-call-iptables") is None:
        yield Advice(
            problem="br_netfilter is not loaded, so IP rules see no bridged frame", mend="modprobe br_netfilter"
        )
        return
    unseen = {"call-iptables": "IPv4", "call-ip6tables": "IPv6", "filter-vlan-tagged": "tagged"}
    for name, frames in unseen.items():
        if sysctl(f"net/bridge/bridge-nf-{name}") != "1":
            yield Advice(
                problem=f"br_netfilter hides {frames} frames from the rules",
                mend=f"sysctl net.bridge.bridge-nf-{name}=1",
            )


def _iptables_twins(saved: Sequence[iptables.SavedRule]) -> Iterator[Advice]:
    def shape(rule: iptables.SavedRule) -> tuple[str, str, str]:
        return rule.table, rule.chain, re.sub(r"-j (DROP|REJECT).*", "", rule.text)

    six = [each for each in saved if each.version == 6]
    twins = {shape(each) for each in six if each.drops}
    if ("filter", "FORWARD", "") in twins and not any("-j ACCEPT" in each.text for each in six if each.number):
        return
    lone = [each for each in saved if each.drops and shape(each) not in twins and not _ONLY_IPV4.search(each.text)]
    if lone:
        example = f"-A {lone[0].chain} {lone[0].text}" if lone[0].number else f"-P {lone[0].chain} DROP"
        yield Advice(
            problem=f"{len(lone)} of the IPv4 rules that drop have no IPv6 twin, such as {example}",
            mend="give ip6tables the same rules",
        )


def _nftables_twins(listed: Sequence[nftables.ListedRule]) -> Iterator[Advice]:
    """Rules that name addresses have no twin to look for. The others are compared by what they match."""

    def shape(rule: nftables.ListedRule) -> str:
        return repr({name: values for name, values in nftables.choices(rule).items() if name != "src"})

    twins = Counter(shape(each) for each in listed if each.version == 6)
    for rule in (each for each in listed if each.version == 4):
        fields = nftables.choices(rule)
        if (
            "dst" in fields
            or set(fields.get("src", ())) - {EVERYWHERE[4]}
            or fields.get("protocol") == [PROTOCOLS["icmp"]]
        ):
            continue
        twins[shape(rule)] -= 1
        if twins[shape(rule)] < 0:
            yield Advice(
                problem=f"rule {rule.handle} of {rule.family} {rule.table} {rule.chain} has no IPv6 twin",
                mend="add the same rule for ip6, or write it so that it matches both",
            )
