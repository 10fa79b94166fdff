"""Examine the rules of a host that filters on a bridge."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.agent import iptables, nftables
from orchestrator.report import Advice

# A rule that says any of this has no twin to look for.
_IPTABLES_ONLY_IPV4 = re.compile(r"(?:^| )(?:-[sdf]|-p icmp|--match-set|--(?:src|dst)-range|-m ttl)(?: |$)")
_NFTABLES_ONLY_IPV4 = re.compile(r'"protocol": "ip", "field": "(?!protocol)|"icmp"')

# Twins may differ in this.
_INCIDENTAL = re.compile(
    r'-m comment --comment (?:"(?:\\.|[^"\\])*"|\S+) ?|--(?:hashlimit-)?name \S+ ?|-j (?:DROP|REJECT).*'
)

_ETHER_TYPE = {"payload": {"protocol": "ether", "field": "type"}}


def sysctl(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", name).read_text().strip()
    return None


def examine_netfilter() -> Iterator[Advice]:
    has_iptables = bool(shutil.which("iptables-save"))
    saved = list(iptables.saved_rules()) if has_iptables else []
    listed = list(nftables.listed_rules(beside_iptables=has_iptables)) if shutil.which("nft") else []
    dropping = [each for each in listed if each.drops]
    if any(each.drops for each in saved) or any(each.family in ("ip", "ip6", "inet") for each in dropping):
        yield from _bridge_netfilter()
    yield from _iptables_twins(saved)
    yield from _nftables_twins(dropping)
    for rule in listed:
        if any(left == _ETHER_TYPE and right in ("ip", "ip6") for left, right in rule.matches):
            yield Advice(
                problem=f"{rule.name} matches `ether type`, which misses tagged frames", mend="write `meta protocol`"
            )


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
    def shape(rule: iptables.SavedRule) -> tuple[str, str]:
        return rule.table, _INCIDENTAL.sub("", rule.text)

    six = [each for each in saved if each.version == 6]
    twins = {shape(each) for each in six if each.drops}
    if ("filter", "") in twins and not any("-j ACCEPT" in each.text for each in six if each.number):
        return
    lone = [
        each for each in saved if each.drops and shape(each) not in twins and not _IPTABLES_ONLY_IPV4.search(each.text)
    ]
    if lone:
        example = f"-A {lone[0].chain} {lone[0].text}" if lone[0].number else f"-P {lone[0].chain} DROP"
        yield Advice(
            problem=f"{len(lone)} of the IPv4 rules that drop have no IPv6 twin, such as {example}",
            mend="give ip6tables the same rules",
        )


def _nftables_twins(dropping: Sequence[nftables.ListedRule]) -> Iterator[Advice]:
    def shape(rule: nftables.ListedRule) -> str:
        return repr({name: values for name, values in nftables.choices(rule).items() if name != "src"})

    twins = Counter(shape(each) for each in dropping if each.version == 6)
    for rule in (each for each in dropping if each.version == 4):
        if not _NFTABLES_ONLY_IPV4.search(json.dumps([each for each in rule.statements if "match" in each])):
            twins[shape(rule)] -= 1
            if twins[shape(rule)] < 0:
                mend = "add the same rule for ip6, or write it so that it matches both"
                yield Advice(problem=f"{rule.name} has no IPv6 twin", mend=mend)
