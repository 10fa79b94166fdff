"""Read the rules of nftables from its JSON. Only a rule with a `counter` can be seen to fire."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from chains.headers import PORT_PROTOCOLS, PROTOCOL_SPELLINGS, PROTOCOLS
from orchestrator.agent.netfilter import EVERYWHERE, Choices, DroppingRule
from orchestrator.agent.source import output_of
from orchestrator.errors import RechainError

_FIELDS = {"saddr": "src", "daddr": "dst", "sport": "src_port", "dport": "dst_port"}
_VERSIONS = {"ip": 4, "ip6": 6, "ipv4": 4, "ipv6": 6}

# The tables that iptables-nft keeps, which are read as iptables.
_IPTABLES = {(family, table) for family in ("ip", "ip6") for table in ("filter", "raw", "mangle", "nat", "security")}


@dataclass(frozen=True)
class ListedRule:
    family: str
    table: str
    chain: str
    handle: int
    statements: list[Any]
    comment: str
    packets: int | None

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
    chains, counters = ([each[kind] for each in items if kind in each] for kind in ("chain", "counter"))
    local = {
        (each["family"], each["table"], each["name"]) for each in chains if each.get("hook") in ("input", "output")
    }
    named = {(each["family"], each["table"], each["name"]): each for each in counters}
    for rule in (each["rule"] for each in items if "rule" in each):
        table = rule["family"], rule["table"]
        if (*table, rule["chain"]) not in local and not (beside_iptables and table in _IPTABLES):
            statements = [each for each in rule["expr"] if isinstance(each, dict)]
            counter = next((each["counter"] for each in reversed(statements) if "counter" in each), None)
            counter = named.get((*table, counter)) if isinstance(counter, str) else counter
            packets = (counter or {}).get("packets")
            yield ListedRule(*table, rule["chain"], rule["handle"], statements, rule.get("comment", ""), packets)


def dropping_rules(*, beside_iptables: bool) -> Iterator[DroppingRule]:
    for rule in listed_rules(beside_iptables=beside_iptables):
        if rule.drops and rule.packets is not None:
            name = f"{rule.family} {rule.table} {rule.chain} handle {rule.handle}"
            yield DroppingRule(name, name, rule.packets, rule.comment, partial(choices, rule))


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
