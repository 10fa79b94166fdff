"""Read one line of an IDS's alert log. Any bytes give an alert or None."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

from chains.headers import PORT_PROTOCOLS, PROTOCOL_SPELLINGS, PROTOCOLS
from orchestrator.report import Alert

# Snort's lines are read with patterns, since it does not escape the quotes in a message.
MAX_SNORT_LINE_BYTES = 8192
_FAST = re.compile(
    r"\d\s+(?:\[(\w+)\]\s+)?\[\*\*\] \[(\d+:\d+):\d+\] (.*)\[\*\*\] (?:\[[^]]*\] )*\{(\S+)\} (\S+) -> (\S+)$"
)
_SNORT_FIELD = re.compile(r'"(\w+)" : (?:"(.*?)"|(\d+))(?=, "\w+" : | \}$)')

_TIME = re.compile(rb"\d\d:(\d\d):(\d\d\.\d{6})")

# Every time zone differs from UTC by a multiple of this.
_ZONE_S = 900

_DROPPING = {"drop", "block", "reset", "reject", "react", "blocked"}


class Entry(NamedTuple):
    alert: Alert
    message: str


@dataclass(frozen=True)
class Format:
    read: Callable[[str], Entry | None]
    marker: bytes
    """Found once in each alert."""
    before_sid: tuple[bytes, ...]
    """Patterns for what may stand ahead of a rule's sid. Each begins with plain bytes, which makes the search fast."""
    connection: re.Pattern[bytes]
    """Finds the addresses and ports as they are written, to know a repeat without parsing it."""
    longest: int

    def parse(self, line: bytes) -> Entry | None:
        if len(line) <= self.longest:
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                return self.read(line.decode(errors="replace").strip("\0 \r"))
        return None

    def finders(self, rules: Collection[str]) -> list[re.Pattern[bytes]]:
        """Quick searches for lines that may be of these rules."""
        sids = b"|".join(re.escape(rule.partition(":")[2].encode()) for rule in rules)
        return [re.compile(each + rb"(?:" + sids + rb")\b") for each in self.before_sid if rules]


def delay_s(line: bytes, written_s: float) -> float | None:
    """From the capture of a packet, which is the time that every format gives first, to the writing of its alert.

    Some formats have no year and no zone, so only the time within a quarter of an hour is used.
    """
    if not (parts := _TIME.search(line, 0, 64)):
        return None
    late_s = (written_s - 60 * int(parts[1]) - float(parts[2]) + _ZONE_S / 2) % _ZONE_S - _ZONE_S / 2
    return round(max(0.0, late_s), 4) if late_s > -1 else None


End = tuple[str, str | int | None]
"""An address and a port."""


def _entry(rule: str, action: str, message: str, protocol: int | None, src: End, dst: End) -> Entry:
    if protocol == PROTOCOLS["icmp"] and ":" in src[0]:  # Snort 3 has one name for both.
        protocol = PROTOCOLS["icmpv6"]
    fields: dict[str, object] = {"protocol": protocol, "src": src[0], "dst": dst[0]}
    if protocol in PORT_PROTOCOLS:
        fields |= {"src_port": src[1], "dst_port": dst[1]}
    return Entry(
        Alert.model_validate({"rule": rule, "dropped": action.lower().removeprefix("force_") in _DROPPING, **fields}),
        message,
    )


def _protocol(text: str) -> int | None:
    name = text.lower().removeprefix("proto:")
    return int(name) if name.isdigit() else PROTOCOL_SPELLINGS.get(name)


def _end(text: str, *, expect_port: bool) -> End:
    """A bare colon joins address and port, also in IPv6. A fragment has no port, and Suricata gives ICMP one."""
    address, _, port = text.rpartition(":")
    likelier, other = [(address, port), (text, None)][:: 1 if expect_port else -1]
    try:
        ip_address(likelier[0])
    except ValueError:
        return other
    return likelier


def _fast(line: str) -> Entry | None:
    if not (parts := _FAST.search(line)):
        return None
    action, rule, message, name, src, dst = parts.groups("")
    message, protocol = message.strip(), _protocol(name)
    ends = (_end(each, expect_port=protocol in PORT_PROTOCOLS) for each in (src, dst))
    return _entry(rule, action, message[1:-1] if message[:1] == message[-1:] == '"' else message, protocol, *ends)


def _snort_json(line: str) -> Entry:
    fields = {key: text or number for key, text, number in _SNORT_FIELD.findall(line)}
    rule = fields["rule"].rpartition(":")[0] if "rule" in fields else f"{fields.get('gid', 1)}:{fields['sid']}"
    ends = (
        _end(fields[f"{end}_ap"], expect_port=True)
        if f"{end}_ap" in fields
        else (fields[f"{end}_addr"], fields.get(f"{end}_port"))
        for end in ("src", "dst")
    )
    return _entry(rule, fields.get("action", ""), fields.get("msg", ""), _protocol(fields["proto"]), *ends)


def _eve(line: str) -> Entry:
    record = json.loads(line)
    alert, ends = record["alert"], ((record[f"{end}_ip"], record.get(f"{end}_port")) for end in ("src", "dest"))
    rule = f"{alert['gid']}:{alert['signature_id']}"
    return _entry(rule, alert["action"], str(alert["signature"]), _protocol(record["proto"]), *ends)


FAST = Format(_fast, b"\n", (rb"\*\] \[\d+:",), re.compile(rb"\{[^{]*$"), MAX_SNORT_LINE_BYTES)
SNORT_JSON = Format(
    _snort_json, b"\n", (rb'rule" : "\d+:', b'sid" : '), re.compile(rb'_(?:ap|addr|port)" : \S+'), MAX_SNORT_LINE_BYTES
)
EVE = Format(_eve, b'event_type":"alert"', (b'signature_id":',), re.compile(rb'_(?:ip|port)":[^,]+'), 256 << 10)
