"""Parse the single values of a config. Each error says what was written and what is expected."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_interface
from typing import NamedTuple
from urllib.parse import urlsplit

from chains.headers import PROTOCOLS
from chains.model import Port, Prefix

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
LAST_PORT = 0xFFFFFF00
_PORT_NAME_BYTES = 15


class Address(NamedTuple):
    host: IPv4Address | IPv6Address
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"


def suggestion(word: str, known: Iterable[str]) -> str:
    by_lower_case = {each.lower(): each for each in known}
    close = get_close_matches(word.lower()[:100], by_lower_case, n=1)
    if close:
        return f"; did you mean {by_lower_case[close[0]]}?"
    return f"; expected one of {', '.join(list(by_lower_case.values())[:20])}" if by_lower_case else ""


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected a single value, not {'nothing' if value is None else 'a list or keys'}")
    return value.strip()


def name(value: object) -> str:
    word = text(value)
    if not NAME.fullmatch(word):
        raise ValueError(f"{word[:80]!r} cannot be a name; use up to 63 letters, digits, '_', '-' and '.'")
    return word


def choice(choices: Iterable[str]) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = text(value)
        if word.lower() not in choices:
            raise ValueError(f"{word[:80]!r} is not known{suggestion(word, choices)}")
        return word.lower()

    return parse


def number(low: int, high: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        word = text(value).lower()
        if not re.fullmatch(r"[0-9]{1,20}|0x[0-9a-f]{1,16}", word):
            raise ValueError(f"{word[:80]!r} is not a whole number from {low} to {high}")
        parsed = int(word, 16 if word.startswith("0x") else 10)
        if not low <= parsed <= high:
            raise ValueError(f"{word} is out of range; use {low} to {high}")
        return parsed

    return parse


def seconds(low: float, high: float) -> Callable[[object], float]:
    def parse(value: object) -> float:
        word = text(value).lower()
        if not re.fullmatch(r"([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(e[-+]?[0-9]{1,2})?", word):
            raise ValueError(f"{word[:80]!r} is not a number of seconds; write it with no unit, such as 0.005")
        if not low <= float(word) <= high:
            raise ValueError(f"{word} is out of range; use {low:g} to {high:g} seconds")
        return float(word)

    return parse


def dpid(value: object) -> int:
    word = text(value).lower()
    # Switches print a dpid as 16 hex digits, with or without colons.
    if re.fullmatch(r"[0-9a-f]{16}|([0-9a-f]{2}:){7}[0-9a-f]{2}", word) and (word[0] == "0" or not word.isdigit()):
        return int(word.replace(":", ""), 16)
    if re.fullmatch(r"0+[1-9][0-9]+", word):
        raise ValueError(f"{word[:80]} could be decimal or hex; drop the leading zeros, or write 0x before it")
    return number(0, 2**64 - 1)(word)


def protocol(value: object) -> int:
    word = text(value)
    return number(0, 255)(word) if word[:1].isdigit() else PROTOCOLS[choice(PROTOCOLS)(word)]


def rule_id(value: object) -> str:
    word = text(value)
    if not (parts := re.fullmatch(r"(?:([0-9]{1,10}):)?([0-9]{1,10})", word)):
        raise ValueError(f"{word[:80]!r} is not a rule; write its sid, or gid:sid, such as 1:2034647")
    return f"{int(parts[1] or 1)}:{int(parts[2])}"


def prefix(value: object) -> Prefix:
    word = text(value)
    try:
        interface = ip_interface(word)
    except ValueError:
        raise ValueError(f"{word[:80]!r} is not an IP address or prefix") from None
    if int(interface.ip) != int(interface.network.network_address):
        raise ValueError(f"{word!r} has host bits set; write {interface.network} or {interface.ip}")
    return interface.network


def host(value: object) -> Prefix:
    if (parsed := prefix(value)).num_addresses > 1:
        raise ValueError(f"give one address, not the prefix {parsed}")
    return parsed


def port(value: object) -> Port:
    switch, _, port_id = (part.strip() for part in text(value).partition(":"))
    if not switch or not port_id or not port_id.isprintable():
        raise ValueError(f"{text(value)[:80]!r} is not a port; write SWITCH:NUMBER or SWITCH:NAME, such as s1:3")
    if port_id.isdigit():
        return Port(name(switch), number(1, LAST_PORT)(port_id))
    if len(port_id.encode()) > _PORT_NAME_BYTES:
        raise ValueError(f"OpenFlow cuts port names at {_PORT_NAME_BYTES} bytes; give {port_id[:80]!r} by its number")
    return Port(name(switch), port_id)


def address(value: object) -> Address:
    word = text(value)
    ip, _, port_number = word.rpartition(":")
    try:
        parsed = ip_address("127.0.0.1" if ip.lower() == "localhost" else ip.strip("[]"))
    except ValueError:
        raise ValueError(f"{word[:80]!r} is not ADDRESS:PORT, such as 127.0.0.1:8080 or [::1]:8080") from None
    return Address(parsed, number(1, 65535)(port_number))


def url(value: object) -> str:
    word = text(value)
    try:
        parts = urlsplit(word)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        sound = False
    if not sound or not word.isprintable():
        raise ValueError("write a URL, such as https://controller:8080")
    if parts.scheme == "http" and not re.fullmatch(r"localhost|::1|127(\.[0-9]+){3}", parts.hostname or ""):
        raise ValueError(f"secrets would cross the network in the clear to {parts.hostname}; use https")
    return word
