"""Read the rules of nftables from its JSON. Only a rule with a `counter` can be seen to fire."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from chains.headers import PORT_PROTOCOLS, PROTOCOL_SPELLINGS, PROTOCOLS
from orchestrator.agent.netfilter import EVERYWHERE, Choices, DroppingRule, reachable
from orchestrator.agent.source import output_of
from orchestrator.errors import RechainError

_FIELDS = {"saddr": "src", "daddr": "dst", "sport": "src_port", "dport": "dst_port"}
_VERSIONS = {"ip": 4, "ip6": 6, "ipv4": 4, "ipv6": 6}

_TARGET = re.compile(r'"(?:jump|goto)": \{"target": "([^"]*)"')

# Only iptables-nft gives base chains these names, and its tables are read as iptables.
_IPTABLES_CHAINS = ("PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING")


@dataclass(frozen=True)
class ListedRule:
    """A chain's policy is its rule 0."""

    family: str
    table: str
    chain: str
    handle: int
    statements: list[Any]
    comment: str
    packets: int | None

    @property
    def name(self) -> str:
        return f"{self.family} {self.table} {self.chain} {f'handle {self.handle}' if self.handle else 'policy'}"

    @property
    def drops(self) -> bool:
        return any("drop" in each or "reject" in each for each in self.statements)

    @property
    def matches(self) -> list[tuple[Any, Any]]:
        found = (each["match"] for each in self.statements if "match" in each)
        return [(each["left"], each["right"]) for each in found if each["op"] in ("==", "in")]

    @property
    def version(self) -> int | None:
        """The one IP version that it can match, if there is only one."""
        named = (
            right
            for left, right in self.matches
            if left in ({"meta": {"key": "protocol"}}, {"meta": {"key": "nfproto"}})
        )
        text = json.dumps(self.statements)
        read = (name for name in _VERSIONS if f'"protocol": "{name}"' in text)
        return next((_VERSIONS[each] for each in (self.family, *map(str, named), *read) if each in _VERSIONS), None)


def listed_rules(*, beside_iptables: bool) -> Iterator[ListedRule]:
    """Without the elements of named sets, which a flood fills."""
    try:
        items = json.loads(output_of("nft", "--json", "--terse", "list", "ruleset"), strict=False)["nftables"]
    except (ValueError, KeyError):
        raise RechainError("nft did not print a ruleset in JSON") from None
    chains, counters, rules = ([each[kind] for each in items if kind in each] for kind in ("chain", "counter", "rule"))
    named = {(each["family"], each["table"], each["name"]): each for each in counters}
    jumps: dict[tuple[str, str, str], list[tuple[str, str, str]]] = {}
    for rule in rules:
        table, targets = (rule["family"], rule["table"]), _TARGET.findall(json.dumps(rule["expr"]))
        jumps.setdefault((*table, rule["chain"]), []).extend((*table, target) for target in targets)
    bases = {
        (each["family"], each["table"], each["name"]): each.get("policy")
        for each in chains
        if each.get("hook") not in (None, "input", "output")
        and not (beside_iptables and each["family"] in ("ip", "ip6") and each["name"] in _IPTABLES_CHAINS)
    }
    yield from (
        ListedRule(*chain, 0, [{"drop": None}], "", None) for chain, policy in bases.items() if policy == "drop"
    )
    forwarding = reachable(bases, jumps)
    for rule in rules:
        if (chain := (rule["family"], rule["table"], rule["chain"])) in forwarding:
            statements = [each for each in rule["expr"] if isinstance(each, dict)]
            counter = next((each["counter"] for each in reversed(statements) if "counter" in each), None)
            counter = named.get((*chain[:2], counter)) if isinstance(counter, str) else counter
            yield ListedRule(
                *chain, rule["handle"], statements, rule.get("comment", ""), (counter or {}).get("packets")
            )


def dropping_rules(*, beside_iptables: bool) -> Iterator[DroppingRule]:
    for rule in listed_rules(beside_iptables=beside_iptables):
        if rule.drops and rule.packets is not None:
            yield DroppingRule(rule.name, rule.name, rule.packets, rule.comment, partial(choices, rule))


def choices(rule: ListedRule) -> Choices:
    found: dict[str, list[object]] = {}
    for left, right in rule.matches:
        values = right["set"] if isinstance(right, dict) and "set" in right else [right]
        payload = left.get("payload", {}) if isinstance(left, dict) else {}
        layer, field = payload.get("protocol", ""), payload.get("field")
        if layer in PORT_PROTOCOLS.values():
            found["protocol"] = [PROTOCOLS[layer]]
        if left == {"meta": {"key": "l4proto"}} or (layer, field) in (("ip", "protocol"), ("ip6", "nexthdr")):
            name, values = (
                "protocol",
                [PROTOCOL_SPELLINGS.get(each) if isinstance(each, str) else each for each in values],
            )
        elif field in _FIELDS and layer != "ether":
            name, values = _FIELDS[field], [_prefix(each) for each in values]
        else:
            continue
        if all(isinstance(each, int | str) and not str(each).startswith("@") for each in values):
            found[name] = values
    return {"src": [EVERYWHERE[rule.version]], **found} if found and rule.version else found


def _prefix(value: Any) -> Any:
    return (
        f"{value['prefix']['addr']}/{value['prefix']['len']}"
        if isinstance(value, dict) and "prefix" in value
        else value
    )
