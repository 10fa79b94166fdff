"""The agent's config file: where the daemon is, who the agent is, and what it reads."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import httpx
from pydantic import Field, PlainValidator

from orchestrator.config import read_file, refuse_if_any, values
from orchestrator.config.salvage import schema_problems
from orchestrator.config.schema import Name, OneOrMore, Section, Text
from orchestrator.config.source import Problem

_ALERT_LOGS = ("alert_fast", "alert_json", "eve")


def _url(value: object) -> str:
    word = values.text(value)
    try:
        url = httpx.URL(word)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or not 0 < (url.port or 1) < 65536:
        raise ValueError("write the daemon's address as a URL, such as https://controller:8080")
    if url.scheme == "http" and not _is_loopback(url.host):
        raise ValueError(f"the token would cross the network in the clear to {url.host}; use https")
    return word


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _log(value: object) -> str:
    if (word := values.text(value)).endswith("*") or not word or not word.isprintable():
        raise ValueError("give a path or a pattern that does not end in *, which would take in rotated copies too")
    return word


Logs = Annotated[list[Annotated[str, PlainValidator(_log)]], OneOrMore]


class Settings(Section):
    api: Annotated[str, PlainValidator(_url)]
    ca: Text | None = None
    instance: Name
    token_file: Text
    ports: tuple[Text, Text] = ("outside", "inside")
    alert_fast: Logs = Field(default_factory=list)
    alert_json: Logs = Field(default_factory=list)
    eve: Logs = Field(default_factory=list)
    perf_monitor: Logs = Field(default_factory=list)
    suricata_socket: Text | None = None
    iptables: bool = False
    nftables: bool = False


def load_settings(path: Path) -> Settings:
    source = read_file(path)
    refuse_if_any(path, source, schema_problems({"": Settings}, source.data))
    settings = Settings.model_validate(source.data)
    logs = [key for key in _ALERT_LOGS if getattr(settings, key)]
    twice = [Problem((key,), f"{logs[0]} and {key} hold the same alerts; give one of them") for key in logs[1:]]
    refuse_if_any(path, source, twice)
    return settings
