"""Read the rules of iptables and ip6tables, legacy and nft, as their `-save` programs print them."""

import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from chains.headers import PROTOCOL_SPELLINGS
from orchestrator.agent.netfilter import EVERYWHERE, Choices, DroppingRule, reachable
from orchestrator.agent.source import output_of
from orchestrator.errors import RechainError

_RULE = re.compile(r"\[(\d+):\d+\] -A (\S+) ?(.*)")
_POLICY = re.compile(r":(\S+) (\S+) \[(\d+):")
_DROPS = re.compile(r"(?:^| )-j (?:DROP|REJECT(?: --reject-with \S+)?)$")
_OPTIONS = {
    "-s": "src",
    "-d": "dst",
    "--sport": "src_port",
    "--sports": "src_port",
    "--dport": "dst_port",
    "--dports": "dst_port",
}

_JUMP = re.compile(r"(?:^| )-[jg] (\S+)$")
_FORWARDING = ("PREROUTING", "FORWARD", "POSTROUTING")


@dataclass(frozen=True)
class SavedRule:
    """A chain's policy is its rule 0."""

    program: str
    version: int
    table: str
    chain: str
    number: int
    text: str
    packets: int

    @property
    def drops(self) -> bool:
        return bool(_DROPS.search(self.text))


def saved_rules() -> Iterator[SavedRule]:
    programs = [
        (version, name, flavour)
        for version, name in ((4, "iptables"), (6, "ip6tables"))
        for flavour in [each for each in ("-nft", "-legacy") if shutil.which(f"{name}{each}-save")] or [""]
    ]
    if not any(shutil.which(f"{name}{flavour}-save") for _, name, flavour in programs):
        raise RechainError("cannot run iptables-save: it is not on PATH")
    for version, name, flavour in programs:
        # The legacy tables exist only once they have been used.
        if flavour != "-legacy" or _legacy_tables(version):
            yield from _forwarding(
                list(_parse(name + flavour, version, output_of(f"{name}{flavour}-save", "--counters")))
            )


def _legacy_tables(version: int) -> bool:
    try:
        return bool(Path("/proc/net", "ip_tables_names" if version == 4 else "ip6_tables_names").read_bytes())
    except OSError:
        return False


def _forwarding(rules: list[SavedRule]) -> list[SavedRule]:
    jumps: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for rule in rules:
        jumps.setdefault((rule.table, rule.chain), []).extend((rule.table, each) for each in _JUMP.findall(rule.text))
    chains = reachable((each for each in jumps if each[1] in _FORWARDING), jumps)
    return [rule for rule in rules if (rule.table, rule.chain) in chains]


def _parse(program: str, version: int, saved: str) -> Iterator[SavedRule]:
    table, numbers = "", Counter[tuple[str, str]]()
    for line in saved.split("\n"):
        if line.startswith("*"):
            table = line[1:]
        elif policy := _POLICY.match(line):
            yield SavedRule(program, version, table, policy[1], 0, f"-j {policy[2]}", int(policy[3]))
        elif rule := _RULE.match(line):
            numbers[table, rule[2]] += 1
            yield SavedRule(program, version, table, rule[2], numbers[table, rule[2]], rule[3], int(rule[1]))


def dropping_rules() -> Iterator[DroppingRule]:
    repeats: Counter[str] = Counter()
    for rule in (each for each in saved_rules() if each.drops):
        where = f"{rule.program} {rule.table} {rule.chain}"
        repeats[key := f"{where} {bool(rule.number)} {rule.text}"] += 1
        name = f"{where} {rule.number or 'policy'}"
        yield DroppingRule(name, f"{key} {repeats[key]}", rule.packets, rule.text, partial(choices, rule))


def choices(rule: SavedRule) -> Choices:
    try:
        words = ["", *shlex.split(rule.text)]
    except ValueError:  # A comment with a line break in it.
        return {}
    found: dict[str, list[object]] = {}
    for before, option, value in zip(words, words[1:], words[2:], strict=False):
        if before in ("!", "--comment"):
            continue
        if option == "-p" and (protocol := int(value) if value.isdigit() else PROTOCOL_SPELLINGS.get(value)):
            found["protocol"] = [protocol]
        elif option in _OPTIONS and not (_OPTIONS[option].endswith("port") and ":" in value):
            found[_OPTIONS[option]] = [*value.split(",")]
    return {"src": [EVERYWHERE[rule.version]], **found} if found else {}
